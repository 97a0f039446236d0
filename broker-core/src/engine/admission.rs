//! Flow control: decides whether there is room for a message, and if not which limit is in the way.

use super::Engine;
use super::acks::Unacked;
use super::backlog::{BacklogKey, Kind, MessageId};
use super::publish::Draft;
use super::routing::Target;
use crate::ConnectionId;
use crate::config::Overflow;
use crate::excerpt::Excerpt;
use crate::log::{Keeping, Pressure};
use crate::message::Message;
use crate::refusal::{Code, Refusal, Wait};
use alloc::{format, string::String, vec::Vec};

/// While memory is short, a destination that holds less than this part of it goes on.
const SMALL_PART_OF_MEMORY: u64 = 256;

/// What a transaction, so far, adds to a bounded backlog and takes from it: messages, then bytes.
#[derive(Debug)]
pub(super) struct Promised {
    backlog: BacklogKey,
    added: [u64; 2],
    freed: [u64; 2],
}

fn promise_for(promised: &mut Vec<Promised>, backlog: BacklogKey) -> &mut Promised {
    match promised.binary_search_by_key(&backlog, |promise| promise.backlog) {
        Ok(index) => &mut promised[index],
        Err(index) => promised.insert_mut(index, Promised { backlog, added: [0; 2], freed: [0; 2] }),
    }
}

impl Engine {
    /// Whether the targets in `scratch.chosen` can take a client's message.
    #[inline]
    pub(super) fn admit_from(
        &mut self,
        id: ConnectionId,
        draft: &Draft<'_>,
        promised: &mut Vec<Promised>,
    ) -> Result<(), Refusal> {
        self.check_routed(draft)?;
        let admitted = self.admit_to_quota(self.clients[id].account, &draft.message);
        self.waive_quota(admitted, id)?;
        if draft.producer.is_some() {
            self.admit_to_journal_from(Some(id))?;
        }
        self.admit_to_targets(Some(id), &draft.message, promised)
    }

    /// Whether the targets in `scratch.chosen` can take a message.
    #[inline]
    pub(super) fn admit(&mut self, message: &Message<'_>, promised: &mut Vec<Promised>) -> Result<(), Refusal> {
        self.admit_to_targets(None, message, promised)
    }

    #[inline]
    fn admit_to_targets(
        &mut self,
        sender: Option<ConnectionId>,
        message: &Message<'_>,
        promised: &mut Vec<Promised>,
    ) -> Result<(), Refusal> {
        for index in 0..self.scratch.chosen.len() {
            let target = self.scratch.chosen[index];
            match target {
                // Until this run's sequence numbers are reserved, a crash would reuse them. The upstream would then
                // take later messages for duplicates.
                Target::Backlog(key) if !self.log.is_synced(self.first_ticket) && self.outboxes.contains(&key) => {
                    self.admit_to_journal()?;
                }
                Target::Backlog(key) => {
                    if self.backlogs[key].settings.is_bounded() {
                        self.admit_to_bounded(sender, key, message, promised)?;
                    }
                }
                Target::Feed(key) if !self.feeds[key].name.is_durable => continue,
                Target::Feed(key) => {
                    for backlog in self.feeds[key].bounded.iter().copied().collect::<Vec<_>>() {
                        self.admit_to_bounded(sender, backlog, message, promised)?;
                    }
                }
            }
            let is_temporary = |key: BacklogKey| matches!(self.backlogs[key].kind, Kind::Temporary { .. });
            match message.is_persistent() && !matches!(target, Target::Backlog(key) if is_temporary(key)) {
                true => self.admit_to_journal_from(sender)?,
                false => {
                    let admitted = self.admit_to_memory(target, message);
                    self.waive_store_limit(admitted, sender, Keeping::Temp)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn admit_to_journal_from(&mut self, sender: Option<ConnectionId>) -> Result<(), Refusal> {
        let admitted = self.admit_to_journal();
        self.waive_store_limit(admitted, sender, Keeping::Journal)
    }

    #[inline]
    pub(super) fn admit_to_journal(&mut self) -> Result<(), Refusal> {
        if self.log.is_busy() {
            return Err(match self.log.stuck() {
                Some(cause) => store_refusal(cause),
                None => Code::Full.because("the store is not keeping up with its writes").after(Wait::ForStore),
            });
        }
        if self.log.is_store_full() {
            self.plan_tick();
            let limit = self.config.limits.store_bytes;
            return Err(Code::Full.because(format!("the store is at its limit of {limit} bytes")).after(Wait::ForRoom));
        }
        Ok(())
    }

    #[inline]
    fn admit_to_memory(&mut self, target: Target, message: &Message<'_>) -> Result<(), Refusal> {
        let pressure = self.log.pressure();
        if pressure == Pressure::Low {
            return Ok(());
        }
        let limit = self.config.limits.memory_bytes;
        let held = match target {
            Target::Backlog(key) => self.backlogs[key].resident_bytes(&self.log),
            Target::Feed(key) => self.log.stream(self.feeds[key].transient).resident_bytes(),
        };
        // An empty destination always takes one message, or one huge message would shut all others out.
        // Its own frame is counted in memory while it waits.
        if held == 0 && self.log.memory_bytes() < limit + limit / 4 + message.encoded_len() as u64
            || pressure == Pressure::High && held < limit / SMALL_PART_OF_MEMORY
        {
            return Ok(());
        }
        Err(self.memory_refusal(format!("memory is at its limit of {limit} bytes")))
    }

    fn memory_refusal(&mut self, reason: String) -> Refusal {
        self.plan_tick();
        if !self.log.is_temp_full() {
            return Code::Full.because(reason).after(Wait::ForStore);
        }
        let limit = self.config.limits.temp_bytes;
        Code::Full.because(format!("{reason}, and the temp store at its limit of {limit} bytes")).after(Wait::ForRoom)
    }

    fn admit_to_bounded(
        &mut self,
        sender: Option<ConnectionId>,
        key: BacklogKey,
        message: &Message<'_>,
        promised: &mut Vec<Promised>,
    ) -> Result<(), Refusal> {
        let backlog = &self.backlogs[key];
        let settings = &backlog.settings;
        if let Some(limit) = settings.memory_bytes.filter(|&limit| backlog.resident_bytes(&self.log) > limit) {
            self.keep_under_high_water(key);
            if self.backlogs[key].resident_bytes(&self.log) > limit {
                let reason = format!("{} is at its memory limit of {limit} bytes", self.describe(key));
                let refusal = match message.is_persistent() {
                    true => Code::Full.because(reason).after(Wait::ForStore),
                    false => self.memory_refusal(reason),
                };
                self.waive_store_limit(Err(refusal), sender, Keeping::Temp)?;
            }
        }
        let (backlog, body_bytes) = (&self.backlogs[key], message.body.len() as u64);
        let settings = &backlog.settings;
        if settings.drops_oldest() {
            return Ok(());
        }
        let (Promised { added, freed, .. }, depth) = (promise_for(promised, key), backlog.depth(&self.log));
        *added = [added[0] + 1, added[1] + body_bytes];
        let bounds = [
            (
                settings.max_messages,
                depth.messages().saturating_sub(freed[0] + backlog.leaving.messages),
                added[0],
                "messages",
            ),
            (settings.max_bytes, depth.bytes().saturating_sub(freed[1] + backlog.leaving.bytes), added[1], "bytes"),
        ];
        let has_room = bounds.iter().all(|&(limit, held, ..)| limit.is_none_or(|limit| held < limit));
        let waits = settings.overflow != Some(Overflow::Reject);
        let is_waived = waits && sender.is_some_and(|id| self.clients[id].held_acks.waive_length_limit(key, has_room));
        for (limit, held, added, unit) in bounds {
            let held = if is_waived { 0 } else { held };
            let Some(limit) = limit.filter(|&limit| held + added > limit) else { continue };
            let (name, unit) = (self.describe(key), if limit == 1 { unit.trim_end_matches('s') } else { unit });
            if added > limit {
                return Err(
                    Code::TooLarge.because(format!("this can never fit {name}, whose length limit is {limit} {unit}"))
                );
            }
            let wait = if waits { Wait::ForRoom } else { Wait::No };
            self.backlogs[key].is_refusing = true;
            return Err(Code::Full
                .because(format!("{name} is full, at its length limit of {limit} {unit}"))
                .after(wait));
        }
        Ok(())
    }

    /// Refuses a message that would push an older one out of a target in `scratch.chosen` that drops its oldest.
    pub(super) fn check_nothing_is_dropped(&self, message: &Message<'_>) -> Result<(), Refusal> {
        let check =
            |key: BacklogKey| {
                let (settings, depth) = (&self.backlogs[key].settings, self.backlogs[key].depth(&self.log));
                match settings.drops_oldest()
                    && settings.is_past_length_limit(depth.ready + 1, depth.ready_bytes + message.body.len() as u64)
                {
                    true => Err(Code::Full
                        .because(format!("{} is full, and would drop its oldest message", self.describe(key)))),
                    false => Ok(()),
                }
            };
        self.scratch.chosen.iter().try_for_each(|target| match *target {
            Target::Backlog(key) => check(key),
            Target::Feed(key) if self.feeds[key].name.is_durable => {
                self.feeds[key].bounded.iter().copied().try_for_each(check)
            }
            Target::Feed(_) => Ok(()),
        })
    }

    /// Counts a message that a transaction acks as room for those that it sends.
    pub(super) fn promise_room(&mut self, id: ConnectionId, message: MessageId, promised: &mut Vec<Promised>) {
        let Some((subscription, index)) = self.find_unacked(id, message) else { return };
        let Unacked { backlog, body_bytes, .. } = self.subscriptions[subscription].unacked[index];
        if self.backlogs.get(backlog).is_some_and(|backlog| backlog.settings.is_bounded()) {
            let Promised { freed, .. } = promise_for(promised, backlog);
            *freed = [freed[0] + 1, freed[1] + u64::from(body_bytes)];
        }
    }

    /// Moves a backlog's messages out of memory while it is past its own high-water mark.
    pub(super) fn keep_under_high_water(&mut self, key: BacklogKey) {
        let backlog = &self.backlogs[key];
        let Some(limit) = backlog.settings.memory_bytes else { return };
        let percent = backlog.settings.high_water_percent.unwrap_or(self.config.limits.high_water_percent);
        let high_water = limit / 100 * u64::from(percent.min(95));
        if backlog.resident_bytes(&self.log) > high_water {
            let keep = high_water / 2 / backlog.lanes.len() as u64;
            backlog.lanes.iter().for_each(|lane| self.log.shed(lane.stream, keep));
        }
    }

    /// Names a backlog in an error.
    fn describe(&self, key: BacklogKey) -> String {
        match &self.backlogs[key].kind {
            Kind::Queue(queue) => format!("the queue {}", Excerpt(&format!("/queue/{}", queue.name))),
            _ => "a subscription to this destination".into(),
        }
    }
}

pub(crate) fn store_refusal(cause: &str) -> Refusal {
    Code::StoreRefused.because(format!("the store has no room, so the message was not kept: {cause}"))
}
