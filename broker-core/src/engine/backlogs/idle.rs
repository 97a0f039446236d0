//! Finds the backlogs that have gone unused for too long.

use super::backlog::{Backlog, Kind};
use super::{Backlogs, Timer};
use crate::Time;
use crate::config::Settings;
use crate::engine::commit::Commit;
use crate::engine::keys::BacklogKey;
use crate::engine::timers::Deadline;

/// How long an empty queue that was made by its first use is kept once nobody uses it.
const IDLE_MS: u64 = 600_000;

impl Backlog {
    #[inline]
    pub(super) fn mark_used(&mut self, now: Time) {
        self.used_at_ms = if matches!(self.kind, Kind::Durable(..)) { now.unix_ms } else { now.monotonic_ms };
    }

    /// When it will have gone unused for too long, if it ever can.
    fn idle_deadline(&self) -> Option<Deadline> {
        let after = |limit_ms: u64| self.used_at_ms.saturating_add(limit_ms);
        let is_plain = || !self.is_bound && !self.is_paused && *self.arguments == Settings::default();
        match (&self.kind, self.settings.expires_ms) {
            _ if self.has_consumers => None,
            (Kind::Durable(..), Some(limit_ms)) => Some(Deadline::Wall(after(limit_ms))),
            (Kind::Queue(_), Some(limit_ms)) => Some(Deadline::Monotonic(after(limit_ms))),
            (Kind::Queue(queue), None) if !queue.is_declared && is_plain() => Some(Deadline::Monotonic(after(IDLE_MS))),
            _ => None,
        }
    }
}

impl Backlogs {
    pub(super) fn watch_idleness(&mut self, key: BacklogKey) {
        let backlog = &mut self.backlogs[key];
        let deadline = backlog.idle_deadline();
        self.timers.reset(&mut backlog.idle_timer, deadline, Timer::Idle(key));
    }

    /// Notes that a client has shown that it still wants a queue.
    pub fn mark_used(&mut self, commit: &Commit, key: BacklogKey) {
        self.backlogs[key].mark_used(commit.now());
    }

    pub fn set_bound(&mut self, key: BacklogKey, is_bound: bool) {
        self.backlogs[key].is_bound = is_bound;
        self.watch_idleness(key);
    }

    /// Whether a backlog whose timer is due is to be removed. Only a limit that was set for it takes messages too.
    pub(super) fn is_idle(&mut self, commit: &Commit, key: BacklogKey) -> bool {
        let backlog = &mut self.backlogs[key];
        if backlog.settings.expires_ms.is_none() && backlog.depth(commit.log()).messages() > 0 {
            backlog.mark_used(commit.now());
        }
        let is_idle = backlog.idle_deadline().is_some_and(|deadline| deadline.is_due(commit.now()));
        if !is_idle {
            self.watch_idleness(key);
        }
        is_idle
    }
}
