//! Delayed and repeated messages. They wait in a backlog of their own, on disk if need be; memory holds only when
//! each is due.

use super::Engine;
use super::backlog::{BacklogKey, Next, Place, Span};
use super::queues::DEAD_LETTER_QUEUE;
use super::routing::{Route, Target};
use crate::message::{Message, Schedule};
use crate::refusal::Wait;
use alloc::{collections::BinaryHeap, vec::Vec};
use core::cmp::Reverse;

const STEPS_A_TURN: usize = 4096;
const PREFETCHED: usize = 256;
/// How long a message that is due waits for room in its destination before it tries again.
const RETRY_MS: u64 = 250;

/// When a message is due, and its place packed into one word, so that a million of them take 16 MB.
type Entry = Reverse<(u64, u64)>;

fn entry(due_at_ms: u64, place: Place) -> Entry {
    Reverse((due_at_ms, place.position << 1 | u64::from(place.lane)))
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    pub backlog: BacklogKey,
    /// The messages that it has taken from its backlog.
    due: BinaryHeap<Entry>,
    /// Whether it waits for the store. Its backlog is then woken, as any other would be.
    is_waiting: bool,
    has_more: bool,
}

impl Scheduler {
    pub fn footprint(&self) -> u64 {
        (self.due.len() * size_of::<Entry>()) as u64
    }

    pub fn wake(&mut self) {
        (self.is_waiting, self.has_more) = (false, true);
    }
}

impl Engine {
    /// When the scheduler has work again, on the wall clock.
    pub(super) fn next_due_ms(&self) -> Option<u64> {
        let Scheduler { due, is_waiting, has_more, .. } = &self.scheduler;
        let next = if *has_more { Some(0) } else { due.peek().map(|Reverse((at, _))| *at) };
        next.filter(|_| !is_waiting)
    }

    pub(super) fn run_scheduler(&mut self) {
        for _ in 0..STEPS_A_TURN {
            if self.next_due_ms().is_none_or(|at| at > self.now.unix_ms) {
                return;
            }
            // All that is stored is indexed first, so that what is overdue after a restart goes out in order.
            self.scheduler.is_waiting = !if self.scheduler.has_more { self.index_next() } else { self.publish_next() };
        }
    }

    fn index_next(&mut self) -> bool {
        let key = self.scheduler.backlog;
        match self.backlogs[key].next(&self.log, &[]) {
            Next::At(place, message) => {
                self.scheduler.due.push(entry(message.schedule.map_or(0, |schedule| schedule.due_at_ms), place));
                self.backlogs[key].take(place, message.body.len() as u64);
            }
            Next::Absent(place) => return self.fetch(key, place, true),
            Next::Unsynced(place) => {
                self.wait_for(key, place);
                self.scheduler.has_more = false;
            }
            Next::Nothing => self.scheduler.has_more = false,
        }
        true
    }

    fn publish_next(&mut self) -> bool {
        let key = self.scheduler.backlog;
        let Some(&Reverse((_, packed))) = self.scheduler.due.peek() else { return true };
        let place = Place { lane: packed as u16 & 1, position: packed >> 1 };
        let lane = &self.backlogs[key].lanes[usize::from(place.lane)];
        if !lane.settled.contains(place.position) {
            let Some(encoded) = self.log.peek_encoded(lane.stream, place.position) else {
                let is_gone = self.fetch(key, place, false);
                self.prefetch_due();
                return is_gone;
            };
            let copy = encoded.to_vec();
            match Message::decode(&copy).map(|message| self.publish_due(place, &message)) {
                Some(Err(Wait::ForStore)) if self.log.is_busy() => {
                    self.held.insert(key);
                    return false;
                }
                Some(Err(_)) => self.scheduler.due.push(entry(self.now.unix_ms + RETRY_MS, place)),
                Some(Ok(())) | None => {}
            }
        }
        self.scheduler.due.pop();
        if self.scheduler.due.capacity() > 4 * self.scheduler.due.len() + 1024 {
            self.scheduler.due.shrink_to_fit();
        }
        true
    }

    /// Has the messages that are due next read together, since each may lie anywhere in the log.
    fn prefetch_due(&mut self) {
        let (due, lanes) = (&mut self.scheduler.due, &self.backlogs[self.scheduler.backlog].lanes);
        let mut next = Vec::new();
        while let Some(&Reverse((at, packed))) = due.peek()
            && at <= self.now.unix_ms
            && next.len() < PREFETCHED
            && self.log.prefetch(lanes[packed as usize & 1].stream, packed >> 1)
        {
            next.extend(due.pop());
        }
        due.extend(next);
    }

    fn publish_due(&mut self, place: Place, waiting: &Message<'_>) -> Result<(), Wait> {
        // Its time to live starts now, as in ActiveMQ.
        let waited_ms = self.now.unix_ms.saturating_sub(waiting.timestamp_ms);
        let expires_at_ms = waiting.expires_at_ms.map(|at| at.saturating_add(waited_ms));
        let (message, mut route) = (Message { schedule: None, expires_at_ms, ..*waiting }, Route::default());
        if self.resolve(&mut route, None, message.destination).is_err() {
            // Its exchange is gone, and it has had its receipt.
            route.targets = [Target::Backlog(self.open_unowned_queue(DEAD_LETTER_QUEUE))].into();
        }
        self.choose(None, &message, &route);
        let repeat = waiting.schedule.filter(|schedule| schedule.repeats > 0);
        // A full store must not keep a message from the consumers that would empty it, but repeats would overfill it.
        match self.admit(&message, &mut Vec::new()) {
            Err(refusal) if refusal.code == crate::refusal::Code::TooLarge => {}
            Err(_) if self.log.is_store_full() && !self.log.is_busy() && repeat.is_none() => {}
            admitted => admitted.map_err(|refusal| refusal.wait)?,
        }
        let span = Span::one(self.scheduler.backlog, place, message.body.len() as u64);
        let Some(Schedule { period_ms, repeats, .. }) = repeat else {
            self.move_message(span, &message);
            return Ok(());
        };
        let sender = self.sender_of(&message);
        self.admit_to_quota(sender, &message).map_err(|refusal| refusal.wait)?;
        self.deposit_again(&message, message.is_persistent());
        let schedule =
            Schedule { due_at_ms: self.now.unix_ms.saturating_add(period_ms), period_ms, repeats: repeats - 1 };
        let next = Message { schedule: Some(schedule), ..message };
        self.choose(None, &next, &route);
        self.move_message(span, &next);
        Ok(())
    }
}
