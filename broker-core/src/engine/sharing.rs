//! The engine's side of links: outboxes, the feeds that are mirrored upstream, and borrowed messages.

use super::backlog::{BacklogKey, Kind, Span};
use super::feeds::{FeedName, Source};
use super::ledger::{Fact, Topic};
use super::queues::{DEAD_LETTER_QUEUE, is_system_queue};
use super::routing::{Route, Target};
use super::subscribe::SubscribeRequest;
use super::subscription::{AckMode, prefetch};
use super::{Engine, FeedKey, Notice, Stored, Verdict};
use crate::excerpt::Excerpt;
use crate::log::StreamKey;
use crate::message::Message;
use crate::pattern::{self, Space, split_destination};
use crate::refusal::{Code, Refusal};
use crate::{ConnectionId, headers};
use alloc::{format, string::String, vec::Vec};

/// A feed that holds less than this part of a full store still takes what its mirror brings.
const TRICKLE_PARTS: u64 = 256;

/// A subscription that a link keeps upstream, for one feed.
#[derive(Clone, Debug)]
pub(crate) struct Mirror {
    pub link: usize,
    /// Unique in this store, and for a durable feed the same after a restart.
    pub name: String,
    pub destination: String,
    pub selector: Option<String>,
    pub is_durable: bool,
    /// For a queue, how many messages to borrow and whether as its only consumer.
    pub loans: Option<(u32, bool)>,
    /// Whether the upstream is known to have it.
    pub is_established: bool,
    /// Whether the upstream dead-letters whatever is NACKed, as ActiveMQ does.
    pub is_nack_final: bool,
    /// The shared pattern that it follows, where the feed's own is wider than what is shared.
    share: Option<usize>,
}

/// Where each of an outbox's lanes ended at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct OutboxMark(smallvec::SmallVec<[u64; 2]>);

/// On a message in an outbox, the sequence number of the one before it in its transaction, which it must not pass.
pub(crate) const FOLLOWS: &str = "mantou-follows";

/// The last message that a transaction has put in an outbox.
#[derive(Debug, Default)]
pub(super) struct Chain {
    last: Option<(u64, Vec<u8>)>,
    headers: Vec<u8>,
}

/// A message that came down a mirror.
#[derive(Debug)]
pub(crate) struct Arrival<'a> {
    pub message: Message<'a>,
    /// The upstream's id for it.
    pub id: &'a [u8],
    /// The ledger's key for that id, if a redelivery is to be recognised, and the value to store.
    pub memory: Option<(&'a [u8], u64)>,
    pub is_redelivered: bool,
}

impl Engine {
    /// The links that a message to this destination crosses.
    pub(super) fn links_sharing<'a>(&'a self, space: Space, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        let is_local = space == Space::Queue && (name == DEAD_LETTER_QUEUE || is_system_queue(name));
        let links = self.config.links.iter().enumerate().filter(move |_| !is_local);
        links
            .filter(move |(_, link)| link.share.iter().any(|shared| shared.matches(space, name)))
            .map(|(index, _)| index)
    }

    /// Whether a message to this destination crosses a link.
    pub fn is_shared(&self, destination: &[u8]) -> bool {
        let parts = str::from_utf8(destination).unwrap_or_default().split(',');
        let mut names = parts.filter_map(|part| split_destination(part.trim()).ok());
        names.any(|(space, name)| self.links_sharing(space, name).next().is_some())
    }

    /// The link whose upstream has every queue that a subscription's pattern matches.
    pub(super) fn link_lending(&self, queue: &str) -> Option<usize> {
        let covers =
            |link: &usize| self.config.links[*link].share.iter().any(|shared| shared.covers(Space::Queue, queue));
        self.links_sharing(Space::Queue, queue).find(covers)
    }

    /// Gives each link the outbox of its login. Another login's is set aside until that login is back.
    pub(super) fn open_outboxes(&mut self) {
        for link in self.config.links.clone() {
            let name = format!("mantou.outbox.{}", link.name);
            let aside = |login: &Option<String>| format!("{name}~{}", login.as_deref().unwrap_or_default());
            let filled_by = self.queues.get(name.as_str()).and_then(|&key| self.backlogs[key].queue());
            if let Some(other) = filled_by.map(|queue| &queue.login).filter(|login| **login != link.login) {
                self.rename_queue(&name, &aside(other));
            }
            self.rename_queue(&aside(&link.login), &name);
            let key = self.open_unowned_queue(&name);
            if let Some(queue) = self.backlogs[key].queue_mut() {
                (queue.is_declared, queue.login) = (true, link.login);
            }
            self.note_redefined(key);
            self.outboxes.push(key);
        }
    }

    fn rename_queue(&mut self, from: &str, to: &str) {
        let Some(key) = self.queues.remove(from) else { return };
        self.backlogs[key].queue_mut().into_iter().for_each(|queue| queue.name = to.into());
        self.queues.insert(to.into(), key);
    }

    pub fn outbox_len(&self, link: usize) -> u64 {
        self.outboxes.get(link).map_or(0, |&key| self.backlogs[key].depth(&self.log).messages())
    }

    pub fn unsent_messages(&self) -> u64 {
        let outboxes = self.queues.iter().filter(|(name, _)| is_system_queue(name));
        outboxes.map(|(_, &key)| self.backlogs[key].depth(&self.log).messages()).sum()
    }

    /// Adds [`FOLLOWS`] where it is needed to a transaction's message, which is the next to be deposited.
    pub(super) fn chain_in_outbox<'a>(&self, chain: &'a mut Chain, message: Message<'a>) -> Message<'a> {
        if !self.outboxes.iter().any(|&outbox| self.scratch.chosen.contains(&Target::Backlog(outbox))) {
            return message;
        }
        // Order within one destination holds anyway.
        let last = chain.last.replace((self.next_seq, message.destination.into()));
        let Some((seq, _)) = last.filter(|(_, destination)| destination != message.destination) else { return message };
        chain.headers.clear();
        headers::put_number(&mut chain.headers, FOLLOWS, seq);
        headers::copy_without(&mut chain.headers, message.headers, &[FOLLOWS]);
        Message { headers: &chain.headers, ..message }
    }

    pub fn has_ready_in_outbox(&self, link: usize) -> bool {
        self.backlogs[self.outboxes[link]].depth(&self.log).ready > 0
    }

    pub fn mark_outbox(&self, link: usize) -> OutboxMark {
        OutboxMark(self.backlogs[self.outboxes[link]].lanes.iter().map(|lane| lane.end(&self.log)).collect())
    }

    /// Whether all that an outbox held at a mark has left it.
    pub fn has_outbox_passed(&self, link: usize, mark: &OutboxMark) -> bool {
        self.backlogs[self.outboxes[link]].lanes.iter().zip(&mark.0).all(|(lane, &end)| lane.settled.floor() >= end)
    }

    /// The key of the fact that says as which user a link syncs.
    pub fn upstream_user_key(&self, link: usize) -> Vec<u8> {
        let config = &self.config.links[link];
        Topic::User.key(&[config.name.as_bytes(), config.login.as_deref().unwrap_or_default().as_bytes()])
    }

    /// Starts delivering a link's outbox to its client, from the oldest message. The link keeps its own window.
    pub fn open_outbox(&mut self, client: ConnectionId, link: usize) {
        let request = SubscribeRequest { ack: AckMode::Individual, ..SubscribeRequest::new("outbox", "") };
        let key = self.create_subscription(client, &request);
        let subscription = &mut self.subscriptions[key];
        (subscription.prefetch, subscription.prefetch_bytes) = (u32::MAX, u64::MAX);
        self.clients[client].subscriptions.insert(request.name.into(), key);
        self.attach(key, self.outboxes[link]);
    }

    /// What a new feed needs upstream. Its `stream` gives the names.
    pub(super) fn mirrors_for(&self, feed: &FeedName, stream: StreamKey) -> Vec<Mirror> {
        let mirror = |link: usize, destination: String, share: Option<usize>| {
            // A durable name follows from the shared pattern, and not from its place in a list that may be edited.
            let digest = xxhash_rust::xxh3::xxh3_64(destination.as_bytes()) as u32;
            let name = format!("{}-{}-{digest:x}", self.store_id, self.log.stream(stream).id);
            let known =
                Topic::Mirror.key(&[self.config.links[link].name.as_bytes(), name.as_bytes(), destination.as_bytes()]);
            let (selector, is_durable) = (feed.selector.clone(), feed.is_durable && !feed.has_plain_mirrors);
            let is_established = is_durable && self.recall(&known) > Some(0);
            Mirror {
                link,
                name,
                destination,
                selector,
                is_durable,
                loans: None,
                is_established,
                is_nack_final: false,
                share,
            }
        };
        if let Source::Loans { queue, prefetch, is_exclusive, .. } = &feed.source {
            let lent = self.link_lending(queue).map(|link| mirror(link, format!("/queue/{queue}"), None));
            return lent.map(|lent| Mirror { loans: Some((*prefetch, *is_exclusive)), ..lent }).into_iter().collect();
        }
        let Some((space, wanted)) = feed.source.subject() else { return Vec::new() };
        let mut mirrors = Vec::new();
        for (link, config) in self.config.links.iter().enumerate() {
            if config.share.iter().any(|shared| shared.covers(space, &wanted)) {
                mirrors.push(mirror(link, format!("{}{wanted}", space.prefix()), None));
                continue;
            }
            for (index, shared) in config.share.iter().enumerate().filter(|(_, shared)| shared.overlaps(space, &wanted))
            {
                mirrors.push(mirror(link, format!("{shared}"), Some(index)));
            }
        }
        mirrors
    }

    /// The feeds that have mirrors.
    pub fn mirrored_feeds(&self) -> Vec<FeedKey> {
        self.feeds.iter().filter(|(_, feed)| !feed.mirrors.is_empty()).map(|(key, _)| key).collect()
    }

    pub fn mirrors(&mut self, feed: FeedKey) -> &mut [Mirror] {
        self.feeds.get_mut(feed).map_or(&mut [], |feed| &mut feed.mirrors)
    }

    /// Whether the upstreams have all that a subscription needs of them; `None` if it has ended.
    pub fn is_mirrored(&self, client: ConnectionId, subscription: &str) -> Option<bool> {
        let consumers = &self.subscriptions[*self.clients.get(client)?.subscriptions.get(subscription)?].consumers;
        let feeds = consumers.iter().filter_map(|&consumer| self.backlogs[self.consumers[consumer].backlog].feed());
        Some(feeds.flat_map(|feed| &self.feeds[feed].mirrors).all(|mirror| mirror.is_established))
    }

    /// The id of the durable subscription that a client's subscription reads. One that is made anew has another.
    pub fn durable_id(&self, client: ConnectionId, subscription: &str) -> Option<u64> {
        let consumers = &self.subscriptions[*self.clients.get(client)?.subscriptions.get(subscription)?].consumers;
        let backlog = &self.backlogs[self.consumers[*consumers.front()?].backlog];
        matches!(backlog.kind, Kind::Durable { .. }).then_some(backlog.id)
    }

    /// Makes the backlog through which one subscription borrows from a queue upstream.
    pub(super) fn borrow_from(&mut self, queue: &str, request: &SubscribeRequest<'_>) -> Result<BacklogKey, Refusal> {
        if request.is_browser {
            return Err(Code::Invalid.because(format!("the queue {} lives upstream; browse it there", Excerpt(queue))));
        }
        let (subscription, prefetch) = (self.take_seq(), prefetch(request.prefetch));
        let source = Source::Loans { queue: queue.into(), subscription, prefetch, is_exclusive: request.is_exclusive };
        let selector = request.selector.as_ref().map(|selector| selector.text().into());
        let name = FeedName { source, selector, except: None, is_durable: false, has_plain_mirrors: false };
        Ok(self.create_subscriber(name, request, |feed| Kind::Plain { feed }))
    }

    /// Gives a feed what came down one of its mirrors. [`Stored::Yes`] means that the upstream's ack must wait for
    /// the open batch.
    pub fn receive(&mut self, key: FeedKey, mirror: &Mirror, arrival: &Arrival<'_>) -> Result<Stored, Refusal> {
        let Some(feed) = self.feeds.get(key) else { return Ok(Stored::No) };
        if mirror.loans.is_some() {
            self.lend(key, arrival);
            return Ok(Stored::No);
        }
        let message = &arrival.message;
        if !feed.accepts(message, "") || !self.is_own_mirror(key, mirror, message) {
            return Ok(Stored::No);
        }
        // An outbox that fills this store may be waiting for an upstream that this mirror fills. A trickle to a
        // feed that holds next to nothing keeps the two from waiting for each other for ever.
        let trickles = self.log.is_store_full()
            && !self.log.is_busy()
            && feed.bounded.is_empty()
            && self.log.stream(feed.stream_for(message)).footprint() <= self.config.limits.store_bytes / TRICKLE_PARTS;
        self.scratch.chosen.clear();
        self.scratch.chosen.push(Target::Feed(key));
        if !trickles {
            self.admit(message, &mut Vec::new())?;
            arrival.memory.map_or(Ok(()), |_| self.admit_to_journal())?;
        }
        if let Some((key, value)) = arrival.memory {
            self.store_tentative_fact(key, Some(Fact::lasting(value)));
        }
        self.counters.published += 1;
        Ok(self.deposit(message, arrival.memory.is_some(), None))
    }

    /// Takes the reply to a request that crossed a link. Like any late reply, one with no room goes nowhere.
    pub fn receive_reply(&mut self, message: &Message<'_>) {
        let mut route = Route::default();
        if self.resolve(&mut route, None, message.destination).is_ok() {
            self.choose(None, message, &route);
            if self.admit(message, &mut Vec::new()).is_ok() {
                self.deposit(message, false, None);
            }
        }
    }

    /// Where a feed follows several shared patterns, a message counts only from the first that matches it.
    fn is_own_mirror(&self, feed: FeedKey, mirror: &Mirror, message: &Message<'_>) -> bool {
        let (Some(own), Ok((space, name))) = (mirror.share, split_destination(message.destination())) else {
            return true;
        };
        let is_wanted =
            self.feeds[feed].name.source.subject().is_some_and(|(_, wanted)| pattern::matches(&wanted, name));
        is_wanted
            && self.config.links[mirror.link].share.iter().position(|shared| shared.matches(space, name)) == Some(own)
    }

    fn lend(&mut self, key: FeedKey, arrival: &Arrival<'_>) {
        let feed = &mut self.feeds[key];
        // After a cut the upstream sends again what a consumer may still be working on.
        if arrival.is_redelivered && feed.loans.values().any(|id| id == arrival.id) {
            return;
        }
        let position = self.log.stream(feed.transient).end;
        feed.loans.insert(position, arrival.id.into());
        for &backlog in feed.online.iter().filter(|_| arrival.is_redelivered) {
            self.backlogs[backlog].lanes[0].returned.insert(position, 0);
        }
        self.scratch.chosen.clear();
        self.scratch.chosen.push(Target::Feed(key));
        // It expires, if at all, upstream.
        self.deposit(&Message { expires_at_ms: None, ..arrival.message }, false, None);
    }

    /// Whether a NACKed message is one that was borrowed from an upstream that would not deliver it again, and that
    /// has tries left here.
    pub(super) fn retries_loan(&self, span: &Span) -> bool {
        let Some(backlog) = self.backlogs.get(span.backlog) else { return false };
        let mut mirrors = backlog.feed().into_iter().flat_map(|feed| &self.feeds[feed].mirrors);
        let nacks =
            || backlog.lanes[usize::from(span.lane)].returned.get(&span.positions.start).map_or(0, |nacks| *nacks);
        mirrors.any(|mirror| mirror.loans.is_some() && mirror.is_nack_final)
            && !backlog.is_condemned(nacks().saturating_add(1))
    }

    /// Tells the link of a consumer's verdict on borrowed messages. Says whether these were borrowed.
    #[inline]
    pub(super) fn end_loans(&mut self, span: &Span, verdict: Verdict) -> bool {
        if self.outboxes.is_empty() {
            return false;
        }
        let Some(key) = self.backlogs.get(span.backlog).and_then(|backlog| backlog.feed()) else { return false };
        let Some(link) = self.feeds[key].mirrors.iter().find(|mirror| mirror.loans.is_some()).map(|mirror| mirror.link)
        else {
            return false;
        };
        for position in span.positions.clone() {
            let Some(id) = self.feeds[key].loans.remove(&position) else { continue };
            if verdict == Verdict::Ack {
                // Stored with the consumer's ack, so that it settles the redelivery if the link is cut first.
                self.remember(
                    &Topic::Received.key(&[self.config.links[link].name.as_bytes(), &id]),
                    Some(self.now.unix_ms),
                );
            }
            self.notices.push_back(Notice::LoanEnded { link, id, verdict });
        }
        true
    }

    /// Discards a feed's borrowed messages that no consumer has been sent, since the upstream has taken them back.
    pub fn discard_loans(&mut self, key: FeedKey) {
        let Some(feed) = self.feeds.get_mut(key) else { return };
        let Some(&backlog) = feed.online.first().filter(|_| !feed.loans.is_empty()) else { return };
        let lane = &self.backlogs[backlog].lanes[0];
        let positions = lane.delivered_end..lane.end(&self.log);
        feed.loans.retain(|&position, _| position < positions.start);
        self.settle(&Span { backlog, lane: 0, positions, body_bytes: 0 });
    }
}
