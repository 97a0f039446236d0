//! Takes a message from a client, and puts it in every stream that should have it.

use super::Engine;
use super::backlog::BacklogKey;
use super::plugins::Amendment;
use super::producers::{Claim, Producer};
use super::quotas::Charge;
use super::routing::{Route, Target};
use super::temporary::OWN_PREFIX;
use crate::ConnectionId;
use crate::config::Settings;
use crate::excerpt::Excerpt;
use crate::log::{Keeping, Pressure, StreamKey};
use crate::message::{Flags, Message};
use crate::refusal::{Code, Refusal};
use alloc::{boxed::Box, format, vec::Vec};

/// A start skips this many sequence numbers, so that it never reuses one that was given out but not stored.
pub(super) const SEQ_RESERVE: u64 = 1 << 32;

/// A message as a client sent it, with what the client asks for besides.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Draft<'a> {
    pub message: Message<'a>,
    pub producer: Option<Producer<'a>>,
    /// Refuse it if it has nowhere to go.
    pub is_mandatory: bool,
    /// For the queue that it is sent to.
    pub arguments: Option<&'a Settings>,
}

/// Whether a request would be undone if the store refused the open batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    No,
    Yes,
}

/// Buffers that each publish reuses.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    /// The targets that the message at hand has been matched to.
    pub chosen: Vec<Target>,
    streams: Vec<StreamKey>,
    /// If the last send was so plain that another with the same headers can go to the same streams, how it ended.
    last_send: Option<Stored>,
    /// Whether the last message from a client counted against its user's quota.
    was_charged: bool,
}

impl Engine {
    #[inline]
    pub(super) fn take_seq(&mut self) -> u64 {
        self.next_seq += 1;
        if self.next_seq.is_multiple_of(SEQ_RESERVE / 4) {
            self.log.request_snapshot();
        }
        self.next_seq - 1
    }

    /// Publishes a client's message, or stages it in one of its transactions.
    #[inline]
    pub fn send(&mut self, id: ConnectionId, draft: &Draft<'_>, transaction: Option<&[u8]>) -> Result<Stored, Refusal> {
        self.scratch.last_send = None;
        self.clients[id].check_not_expired()?;
        match transaction {
            Some(name) => self.stage_send(id, name, draft).map(|()| Stored::No),
            None if memchr::memchr(b',', draft.message.destination).is_some() => self.send_atomically(id, draft),
            None => self.with_route(id, |engine, route| engine.send_one(id, draft, route)),
        }
    }

    #[inline]
    pub(super) fn with_route<T>(&mut self, id: ConnectionId, work: impl FnOnce(&mut Self, &mut Route) -> T) -> T {
        let mut route = self.clients[id].route.take().unwrap_or_default();
        let result = work(self, &mut route);
        self.clients[id].route = Some(route);
        result
    }

    #[inline]
    fn send_one(&mut self, id: ConnectionId, draft: &Draft<'_>, route: &mut Route) -> Result<Stored, Refusal> {
        self.resolve(route, Some(id), draft.message.destination)?;
        let claim = draft.producer.as_ref().map(|producer| self.claim(id, producer, draft.message.destination));
        if let Some(claim) = &claim {
            self.check_claim(id, claim)?;
            // It was judged when it first came.
            if self.is_duplicate(claim) {
                self.honour_claim(id, claim.clone());
                return Ok(Stored::Yes);
            }
        }
        let amendment = self.screen(id, draft, route, &mut false)?;
        if let Some(amendment) = amendment {
            return self.place(id, &Draft { message: amendment.apply(&draft.message), ..*draft }, claim, route);
        }
        let stored = self.place(id, draft, claim, route)?;
        let is_plain = |target: &Target| match *target {
            Target::Backlog(key) => key != self.retained && !self.backlogs[key].settings.is_bounded(),
            Target::Feed(key) => self.feeds[key].bounded.is_empty(),
        };
        if draft.producer.is_none() && !draft.is_mandatory && self.scratch.chosen.iter().all(is_plain) {
            self.scratch.last_send = Some(stored);
        }
        Ok(stored)
    }

    /// Admits and deposits a message that has been screened.
    #[inline]
    fn place(
        &mut self,
        id: ConnectionId,
        draft: &Draft<'_>,
        claim: Option<Claim>,
        route: &Route,
    ) -> Result<Stored, Refusal> {
        self.choose(Some(id), &draft.message, route);
        self.admit_from(id, draft, &mut Vec::new())?;
        let is_claimed = claim.is_some_and(|claim| self.honour_claim(id, claim));
        Ok(self.deposit_from(id, &draft.message, route, is_claimed))
    }

    /// Has the plugins judge a repeated message. Gives `None` if they leave it as it is, and else how its send ended.
    fn judge_again(&mut self, id: ConnectionId, message: &Message<'_>) -> Option<Result<Stored, Refusal>> {
        self.with_route(id, |engine, route| {
            let amendment = engine.consult_plugins(id, message, route, &mut false).transpose()?;
            engine.scratch.last_send = None;
            Some(amendment.and_then(|amendment| {
                engine.place(id, &Draft { message: amendment.apply(message), ..Draft::default() }, None, route)
            }))
        })
    }

    /// Whether `send_again` can follow the last call to `send`.
    pub fn can_send_again(&self) -> bool {
        self.scratch.last_send.is_some()
    }

    /// Publishes a message that differs only in its body from the one that this client has just sent, with no other
    /// call between them. But for plugins, all that was decided for that one holds, so it is only appended. Gives
    /// `None`, and does nothing, when a limit is near enough to need a look.
    #[inline]
    pub fn send_again(&mut self, id: ConnectionId, mut message: Message<'_>) -> Option<Result<Stored, Refusal>> {
        let (stored, client) = (self.scratch.last_send?, &mut self.clients[id]);
        let has_room = match stored {
            Stored::Yes => !self.log.is_busy() && !self.log.is_store_full(),
            Stored::No => self.log.pressure() == Pressure::Low,
        };
        let bytes = message.encoded_len() as u64;
        if !has_room || (self.scratch.was_charged && !client.charge.try_add(bytes, &self.config.limits)) {
            return None;
        }
        let (topic, is_watched) = client.route.as_ref().map(|route| (route.topic, !route.watchers.is_empty()))?;
        if is_watched && let Some(ended) = self.judge_again(id, &message) {
            return Some(ended);
        }
        if let Some(traffic) = topic.and_then(|index| self.topics.get_index_mut(index)) {
            traffic.published += 1;
        }
        self.counters.published += 1;
        self.counters.unroutable += u64::from(self.scratch.chosen.is_empty());
        for target in &self.scratch.chosen {
            if let Target::Backlog(key) = *target {
                self.backlogs[key].counters.published += 1;
            }
        }
        (message.seq, message.timestamp_ms) = (self.take_seq(), self.now.unix_ms);
        message.flags.set(Flags::AWAITS_SYNC, stored == Stored::Yes);
        self.log.append(&message, &self.scratch.streams);
        Some(Ok(stored))
    }

    /// The checks that do not depend on how full anything is. Each message from a client passes here, with its route.
    #[inline]
    pub(super) fn screen(
        &mut self,
        id: ConnectionId,
        draft: &Draft<'_>,
        route: &mut Route,
        has_met_plugins: &mut bool,
    ) -> Result<Option<Box<Amendment>>, Refusal> {
        if draft.message.schedule.is_some() && draft.message.destination.starts_with(OWN_PREFIX.as_bytes()) {
            return Err(Code::Invalid.because("a message to one's own /temp-queue/ cannot be delayed"));
        }
        let amendment = match route.watchers.is_empty() {
            true => None,
            false => self.consult_plugins(id, &draft.message, route, has_met_plugins)?,
        };
        if let Some((queue, arguments)) = route.queue.zip(draft.arguments)
            && amendment.as_ref().is_none_or(|amendment| !amendment.is_rerouted())
        {
            self.apply_arguments(id, queue, arguments)?;
        }
        Ok(amendment)
    }

    /// Picks the targets of a route that want this message, into `scratch.chosen`.
    #[inline]
    pub(super) fn choose(&mut self, sender: Option<ConnectionId>, message: &Message<'_>, route: &Route) {
        let chosen = &mut self.scratch.chosen;
        chosen.clear();
        if message.schedule.is_some() {
            return chosen.push(Target::Backlog(self.scheduler.backlog));
        }
        chosen.extend(route.targets.iter().filter(|target| match **target {
            Target::Backlog(_) => true,
            Target::Feed(feed) => self.feeds[feed].accepts(message, sender.map_or("", |id| &self.clients[id].identity)),
        }));
        if message.flags.has(Flags::RETAIN) && super::retained::topic_of(message).is_some() {
            chosen.push(Target::Backlog(self.retained));
        }
    }

    #[inline]
    pub(super) fn check_routed(&self, draft: &Draft<'_>) -> Result<(), Refusal> {
        if !draft.is_mandatory || !self.scratch.chosen.is_empty() {
            return Ok(());
        }
        let destination = Excerpt(draft.message.destination());
        Err(Code::Unroutable.because(format!("the message is mandatory, and {destination} has no route for it")))
    }

    #[inline]
    pub(super) fn deposit_from(
        &mut self,
        id: ConnectionId,
        message: &Message<'_>,
        route: &Route,
        hold: bool,
    ) -> Stored {
        if let Some(traffic) = route.topic.and_then(|index| self.topics.get_index_mut(index)) {
            (traffic.published, traffic.used_at_ms) = (traffic.published + 1, self.now.unix_ms);
        }
        self.counters.published += 1;
        self.counters.unroutable += u64::from(self.scratch.chosen.is_empty());
        if !self.clients[id].held_acks.is_empty() && (self.log.is_store_full() || self.log.is_temp_full()) {
            self.upkeep.excess_bytes += super::settle::MESSAGE_OVERHEAD + message.body.len() as u64;
        }
        let account = self.clients[id].account;
        let stored = self.deposit(message, hold, account);
        if stored == Stored::Yes {
            self.clients[id].ticket = self.log.touch();
        }
        let charge = account.and_then(|account| Some((account, self.last_charge(message)?)));
        self.scratch.was_charged = charge.is_some();
        if let Some((account, charge)) = charge {
            self.quotas.gather(account, &mut self.clients[id].charge, charge, &self.config.limits);
        }
        stored
    }

    /// What the message that was just deposited costs. Of its streams, the fullest is likely to hold it longest.
    #[inline]
    pub(super) fn last_charge(&self, message: &Message<'_>) -> Option<Charge> {
        let is_kept = |key: &StreamKey| self.log.stream(*key).keeping != Keeping::MemoryOnly;
        let stream = match self.scratch.streams[..] {
            [only] => Some(only).filter(is_kept),
            _ => self.fullest(self.scratch.streams.iter().copied().filter(is_kept)),
        }?;
        Some(Charge { stream, bytes: message.encoded_len() as u64 })
    }

    #[inline(never)]
    fn fullest(&self, streams: impl Iterator<Item = StreamKey>) -> Option<StreamKey> {
        streams.max_by_key(|&key| self.log.stream(key).footprint())
    }

    /// Appends a message to the targets in `scratch.chosen`, past all limits. With `hold`, even a non-persistent one
    /// stands or falls with the open batch.
    #[inline]
    pub(super) fn deposit(
        &mut self,
        message: &Message<'_>,
        hold: bool,
        sender: Option<super::quotas::AccountKey>,
    ) -> Stored {
        let mut message = Message { seq: self.take_seq(), timestamp_ms: self.now.unix_ms, ..*message };
        let mut awaits_sync = hold;
        self.scratch.streams.clear();
        for index in 0..self.scratch.chosen.len() {
            let stream = match self.scratch.chosen[index] {
                Target::Backlog(key) => self.own_stream(key, &message),
                Target::Feed(key) => self.feeds[key].stream_for(&message),
            };
            awaits_sync |= self.log.stream(stream).keeping == Keeping::Journal;
            self.scratch.streams.push(stream);
        }
        message.flags.set(Flags::AWAITS_SYNC, awaits_sync);
        self.log.append(&message, &self.scratch.streams);
        for index in 0..self.scratch.chosen.len() {
            match self.scratch.chosen[index] {
                Target::Backlog(key) if key == self.retained => {
                    self.retain(&message, self.scratch.streams[index], sender)
                }
                Target::Backlog(key) => self.announce(key, &message),
                Target::Feed(key) => self.announce_to_feed(key, &message),
            }
        }
        if awaits_sync { Stored::Yes } else { Stored::No }
    }

    #[inline]
    fn announce(&mut self, key: BacklogKey, message: &Message<'_>) {
        let backlog = &mut self.backlogs[key];
        backlog.counters.published += 1;
        backlog.used_at_ms = self.now.unix_ms;
        let (expires_at_ms, has_limit) = (backlog.expiry_of(message), backlog.settings.memory_bytes.is_some());
        if let Some(at) = expires_at_ms {
            self.plan_sweep(key, at);
        }
        if has_limit {
            self.keep_under_high_water(key);
        }
        self.wake(key);
    }

    #[inline]
    fn announce_to_feed(&mut self, key: super::FeedKey, message: &Message<'_>) {
        if let Some(at) = super::expiry::expiry(message, self.feeds[key].ttl_ms) {
            self.plan_feed_sweep(key, at);
        }
        // Subscriptions share the feed's streams, so one of them stands for all.
        if let Some(&first) = self.feeds[key].bounded.first() {
            self.keep_under_high_water(first);
        }
        self.wake_feed(key);
    }
}
