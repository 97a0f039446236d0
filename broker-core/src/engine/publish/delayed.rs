//! Delayed and repeated messages. They wait in a backlog of their own, on disk if need be; memory holds only when
//! each is due.

use super::{Origin, Parts, Plan, Publisher, admit, deposit};
use crate::Time;
use crate::engine::backlogs::{Next, Place, Span, Target, steps_for};
use crate::engine::commit::Effect;
use crate::engine::timers::Deadline;
use crate::message::{Message, Schedule};
use crate::refusal::{Code, Wait};
use alloc::{collections::BinaryHeap, vec::Vec};
use core::{cmp::Reverse, slice};

const MOST_PREFETCHED: usize = 256;
/// How long a message that is due waits for room in its destination before it tries again.
const RETRY_MS: u64 = 250;

/// When a message is due, and its place packed into one word, so that a million of them take 16 MB.
type Entry = Reverse<(u64, u64)>;

fn entry(due_at_ms: u64, place: Place) -> Entry {
    Reverse((due_at_ms, place.position << 1 | u64::from(place.lane)))
}

fn place_of(Reverse((_, packed)): Entry) -> Place {
    Place { lane: packed as u16 & 1, position: packed >> 1 }
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    /// The messages that it has taken from its backlog.
    due: BinaryHeap<Entry>,
    /// Whether it waits for the store. Its backlog is then woken, as any other would be.
    is_waiting: bool,
    /// Whether its backlog may have messages that are not in `due`.
    has_more: bool,
}

impl Scheduler {
    pub fn memory_bytes(&self) -> u64 {
        (self.due.capacity() * size_of::<Entry>()) as u64
    }

    /// When it has work again, on the monotonic clock.
    pub fn deadline_ms(&self, now: Time) -> Option<u64> {
        let next = if self.has_more { Some(0) } else { self.due.peek().map(|Reverse((at_ms, _))| *at_ms) };
        next.filter(|_| !self.is_waiting).map(|at_ms| Deadline::Wall(at_ms).wake_at_ms(now))
    }

    /// Says false if it has to wait for the store.
    fn index_next(&mut self, parts: &mut Parts<'_>) -> bool {
        let key = parts.backlogs.delayed();
        match parts.backlogs[key].next(parts.commit.log(), &[]) {
            Next::At(place, message) => {
                self.due.push(entry(message.schedule.map_or(0, |schedule| schedule.due_at_ms), place));
                parts.backlogs[key].take(place, message.body.len() as u64);
            }
            Next::Absent(place) => return parts.backlogs.fetch(parts.commit, key, place, true),
            Next::Unsynced(place) => {
                parts.backlogs.wait_for(key, place);
                self.has_more = false;
            }
            Next::Nothing => self.has_more = false,
        }
        true
    }

    /// Has the messages that are due next read together, since each may lie anywhere in the log.
    fn prefetch_due(&mut self, parts: &mut Parts<'_>) {
        let (backlog, mut next) = (&parts.backlogs[parts.backlogs.delayed()], Vec::new());
        while let Some(&first @ Reverse((at_ms, _))) = self.due.peek()
            && at_ms <= parts.commit.now().unix_ms
            && next.len() < MOST_PREFETCHED
            && parts.commit.log_mut().prefetch(backlog.lane(place_of(first)).stream(), place_of(first).position)
        {
            next.extend(self.due.pop());
        }
        self.due.extend(next);
    }
}

impl Publisher {
    /// Notes that the backlog of delayed messages has got more, or that the store has done what they waited for.
    pub fn wake_scheduler(&mut self) {
        (self.scheduler.is_waiting, self.scheduler.has_more) = (false, true);
    }

    /// Publishes the delayed messages that are due.
    pub fn run_scheduler(&mut self, parts: &mut Parts<'_>, steps: &mut u32) {
        let now = parts.commit.now();
        while *steps > 0 && self.scheduler.deadline_ms(now).is_some_and(|at_ms| at_ms <= now.monotonic_ms) {
            *steps -= 1;
            // All that is stored is indexed first, so that what is overdue after a restart goes out in order.
            let goes_on = match self.scheduler.has_more {
                true => self.scheduler.index_next(parts),
                false => self.publish_next(parts, steps),
            };
            self.scheduler.is_waiting = !goes_on;
        }
    }

    /// Says false if it has to wait for the store.
    fn publish_next(&mut self, parts: &mut Parts<'_>, steps: &mut u32) -> bool {
        let (key, place) = (parts.backlogs.delayed(), place_of(*self.scheduler.due.peek().expect("one is due")));
        let mut retry = None;
        if !parts.backlogs[key].lane(place).settled().contains(place.position) {
            let Some(copy) = parts.backlogs.copy(parts.commit, key, place) else {
                let is_gone = parts.backlogs.fetch(parts.commit, key, place, false);
                self.scheduler.prefetch_due(parts);
                return is_gone;
            };
            let message = copy.message();
            *steps = steps.saturating_sub(steps_for(&message));
            match self.publish_due(parts, Span::one(key, place, message.body.len() as u64), &message) {
                Err(_) if parts.commit.log().is_busy() => {
                    parts.backlogs.wake_after_sync(key);
                    return false;
                }
                Err(_) => retry = Some(entry(parts.commit.now().unix_ms + RETRY_MS, place)),
                Ok(()) => {}
            }
        }
        let due = &mut self.scheduler.due;
        due.pop();
        due.extend(retry);
        if due.capacity() > 4 * due.len() + 1024 {
            due.shrink_to_fit();
        }
        true
    }

    fn publish_due(&mut self, parts: &mut Parts<'_>, span: Span, waiting: &Message<'_>) -> Result<(), Wait> {
        // Its time to live starts now, as in ActiveMQ.
        let now_ms = parts.commit.now().unix_ms;
        let expires_at_ms =
            waiting.expires_at_ms.map(|at| at.saturating_add(now_ms.saturating_sub(waiting.timestamp_ms)));
        let message = Message { schedule: None, expires_at_ms, ..*waiting };
        let repeat = waiting.schedule.filter(|schedule| schedule.repeats > 0);
        let origin = if repeat.is_some() { Origin::COPY } else { Origin::RELAY };
        // Its exchange may be gone, and it has had its receipt.
        let planned = self.plan(parts, origin, message, true);
        let mut plan = planned.unwrap_or_else(|_| Plan::to_dead_letter_queue(parts, origin, message));
        match admit(parts, slice::from_ref(&plan), &[]) {
            Err(refusal) if refusal.code != Code::TooLarge => return Err(refusal.wait),
            _ => {}
        }
        let Some(Schedule { period_ms, repeats, .. }) = repeat else {
            plan.replace(parts, span);
            return Ok(());
        };
        let schedule = Some(Schedule { due_at_ms: now_ms.saturating_add(period_ms), period_ms, repeats: repeats - 1 });
        let next = Plan::to(parts, Origin::RELAY, Message { schedule, ..message }, Target::Backlog(span.backlog));
        if message.is_persistent() {
            super::admission::admit_to_journal(parts, &next.origin, false).map_err(|refusal| refusal.wait)?;
        }
        deposit(parts, &mut plan, if message.is_persistent() { Effect::Tentative } else { Effect::Final });
        next.replace(parts, span);
        Ok(())
    }
}
