//! Timers, and the tick that reclaims memory and disk while the broker is in use.

use super::backlog::{BacklogKey, Place, Span};
use super::subscription::SubscriptionKey;
use super::{Engine, FeedKey};
use crate::log::StreamKey;
use alloc::collections::{BinaryHeap, VecDeque};
use core::cmp::Reverse;

const TICK_MS: u64 = 100;
/// Ticks go on for this long after the last change, until the log has come to rest.
const LINGER_MS: u64 = 4000;
/// How often the tables that are looked through whole are.
const AUDIT_MS: u64 = 1000;
/// How long a topic is still listed after its last message, when room is short.
const TOPIC_IDLE_MS: u64 = 600_000;
const STEPS_A_TURN: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A back-off is over, for the message at this place with so many body bytes.
    Redeliver(BacklogKey, Place, u32),
    Sweep(BacklogKey),
    SweepFeed(FeedKey),
    Idle(BacklogKey),
    Ack(SubscriptionKey),
}

#[derive(Debug, Default)]
pub(super) struct Upkeep {
    /// On the wall clock. A timer that no longer applies does nothing.
    timers: BinaryHeap<Reverse<(u64, Timer)>>,
    /// The streams of which more has been settled than the log knows.
    pub untidy: VecDeque<StreamKey>,
    /// How many of them the tick that is under way has still to tidy.
    left_to_tidy: usize,
    /// On the monotonic clock, as are the next two.
    pub tick_at_ms: Option<u64>,
    tick_until_ms: u64,
    audit_at_ms: u64,
    pub transaction_bytes: u64,
    /// What held acks have let into a full store or temp store, less what has been settled since.
    pub excess_bytes: u64,
}

impl Upkeep {
    pub fn set_timer(&mut self, unix_ms: u64, timer: Timer) {
        self.timers.push(Reverse((unix_ms, timer)));
    }

    pub fn next_timer_ms(&self) -> Option<u64> {
        self.timers.peek().map(|Reverse((at, _))| *at)
    }
}

impl Engine {
    #[inline]
    pub(super) fn plan_tick(&mut self) {
        self.upkeep.tick_at_ms.get_or_insert(self.now.monotonic_ms + TICK_MS);
        self.upkeep.tick_until_ms = self.now.monotonic_ms + LINGER_MS;
    }

    pub(super) fn run_timers(&mut self) {
        for _ in 0..STEPS_A_TURN {
            if self.upkeep.next_timer_ms().is_none_or(|at| at > self.now.unix_ms) {
                break;
            }
            let Some(Reverse((at, timer))) = self.upkeep.timers.pop() else { break };
            match timer {
                Timer::Redeliver(key, place, body_bytes) => {
                    self.release(&Span::one(key, place, body_bytes.into()), true)
                }
                Timer::Sweep(key) => self.start_sweep(key, at),
                Timer::SweepFeed(key) => self.start_feed_sweep(key, at),
                Timer::Idle(key) => self.remove_if_idle(key, at),
                Timer::Ack(key) => self.check_ack_timeout(key),
            }
        }
        if self.upkeep.tick_at_ms.is_some_and(|at| at <= self.now.monotonic_ms) {
            self.tick();
        }
    }

    fn tick(&mut self) {
        if self.upkeep.left_to_tidy == 0 {
            self.upkeep.left_to_tidy = self.upkeep.untidy.len();
        }
        let mut steps = 0;
        while self.upkeep.left_to_tidy > 0 {
            if steps >= STEPS_A_TURN {
                return;
            }
            self.upkeep.left_to_tidy -= 1;
            steps += 1 + self.upkeep.untidy.pop_front().map_or(0, |stream| self.tidy(stream));
        }
        self.log.reclaim();
        if !self.log.is_store_full() && !self.log.is_temp_full() {
            self.upkeep.excess_bytes = 0;
        }
        self.expire_facts();
        let now_ms = self.now.monotonic_ms;
        if now_ms >= self.upkeep.audit_at_ms || self.quotas.charges.len() < 256 {
            self.upkeep.audit_at_ms = now_ms + AUDIT_MS;
            self.quotas.refund(&self.log);
            self.forget_topics_before(self.now.unix_ms.saturating_sub(TOPIC_IDLE_MS));
        }
        self.has_freed_room = true;
        let goes_on = now_ms < self.upkeep.tick_until_ms || !self.upkeep.untidy.is_empty();
        self.upkeep.tick_at_ms = goes_on.then_some(now_ms + TICK_MS);
    }
}
