//! Timers on both of the host's clocks.

use crate::Time;
use alloc::collections::BTreeSet;

/// The wall clock may be set at any time, so a wait for it is never longer than this.
const WALL_WAIT_MS: u64 = 60_000;

/// When a timer is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    /// For a wait that ends with the broker.
    Monotonic(u64),
    /// For a time that is stored, in milliseconds since the Unix epoch.
    Wall(u64),
}

impl Deadline {
    pub fn is_due(self, now: Time) -> bool {
        self.wake_at_ms(now) <= now.monotonic_ms
    }

    /// When, on the monotonic clock, it is due or must be looked at again.
    pub fn wake_at_ms(self, now: Time) -> u64 {
        match self {
            Self::Monotonic(at_ms) => at_ms,
            Self::Wall(at_ms) => now.monotonic_ms + at_ms.saturating_sub(now.unix_ms).min(WALL_WAIT_MS),
        }
    }
}

/// A cancelled timer takes no memory.
#[derive(Debug)]
pub(super) struct Timers<T> {
    /// The monotonic ones, then those of the wall clock.
    clocks: [BTreeSet<(Deadline, T)>; 2],
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { clocks: [BTreeSet::new(), BTreeSet::new()] }
    }
}

impl<T: Copy + Ord> Timers<T> {
    fn clock(&mut self, deadline: Deadline) -> &mut BTreeSet<(Deadline, T)> {
        &mut self.clocks[usize::from(matches!(deadline, Deadline::Wall(_)))]
    }

    pub fn set(&mut self, deadline: Deadline, timer: T) {
        self.clock(deadline).insert((deadline, timer));
    }

    /// Moves, sets or cancels a timer whose owner keeps its deadline in `slot`.
    pub fn reset(&mut self, slot: &mut Option<Deadline>, deadline: Option<Deadline>, timer: T) {
        if let Some(old) = core::mem::replace(slot, deadline) {
            self.clock(old).remove(&(old, timer));
        }
        deadline.into_iter().for_each(|deadline| self.set(deadline, timer));
    }

    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        let clock = self.clocks.iter_mut().find(|clock| clock.first().is_some_and(|(first, _)| first.is_due(now)))?;
        clock.pop_first().map(|(_, timer)| timer)
    }

    /// On the monotonic clock.
    pub fn wake_at_ms(&self, now: Time) -> Option<u64> {
        self.clocks.iter().filter_map(BTreeSet::first).map(|(first, _)| first.wake_at_ms(now)).min()
    }
}
