//! Expiry. A delivery never hands out an expired message; sweeps find those that no consumer reaches.

use super::backlog::{Backlog, BacklogKey, Kind, Place, Span, is_unsynced};
use super::dead_letters::Cause;
use super::upkeep::Timer;
use super::{Engine, FeedKey};
use crate::message::Message;
use alloc::vec::Vec;

/// The shortest pause between two sweeps of a backlog.
const PAUSE_MS: u64 = 20;
/// The pause grows by a millisecond for this many messages that a sweep left, which bounds the time spent sweeping.
const SURVIVORS_A_MS: u64 = 100;
/// The shortest pause between two sweeps of all a feed's subscriptions.
const FEED_PAUSE_MS: u64 = 250;

#[derive(Debug, Default)]
pub(crate) struct Sweep {
    /// When the next one starts.
    at_ms: Option<u64>,
    not_before_ms: u64,
    /// Where the one that is under way has got to.
    next: Option<Place>,
    survivors: u64,
    earliest_ms: Option<u64>,
}

/// When a message expires, where messages live for `ttl_ms` at most.
#[inline]
pub(super) fn expiry(message: &Message<'_>, ttl_ms: Option<u64>) -> Option<u64> {
    // A time of 0 counts as 1 ms, which `is_now_or_never` looks for.
    let by_ttl = ttl_ms.map(|ttl| message.timestamp_ms.saturating_add(ttl.max(1)));
    match (message.expires_at_ms, by_ttl) {
        (Some(own), Some(by_ttl)) => Some(own.min(by_ttl)),
        (own, by_ttl) => own.or(by_ttl),
    }
}

/// Whether a message has a time to live of 0: it is for a consumer who is waiting, however long its sync takes.
#[inline]
pub(super) fn is_now_or_never(message: &Message<'_>, expires_at_ms: u64) -> bool {
    expires_at_ms == message.timestamp_ms + 1
}

impl Backlog {
    /// A delayed message expires only once it is published.
    #[inline]
    pub(super) fn expiry_of(&self, message: &Message<'_>) -> Option<u64> {
        expiry(message, self.settings.message_ttl_ms).filter(|_| !matches!(self.kind, Kind::Scheduled | Kind::Retained))
    }
}

impl Engine {
    /// Has a backlog swept soon, if any of its messages can expire.
    pub(super) fn recheck_expiry(&mut self, key: BacklogKey) {
        let backlog = &self.backlogs[key];
        if backlog.settings.message_ttl_ms.is_some()
            || backlog.lanes.iter().any(|lane| self.log.stream(lane.stream).has_expiring)
        {
            self.plan_sweep(key, self.now.unix_ms);
        }
    }

    /// As `recheck_expiry`, for messages that are ready again. It spares a sweep if they are at hand to look at.
    pub(super) fn recheck_expiry_of(&mut self, span: &Span) {
        let stream = self.backlogs[span.backlog].lanes[usize::from(span.lane)].stream;
        for position in span.positions.clone() {
            let Some(message) = self.log.peek(stream, position) else { return self.recheck_expiry(span.backlog) };
            if let Some(at) = self.backlogs[span.backlog].expiry_of(&message) {
                self.plan_sweep(span.backlog, at);
            }
        }
    }

    #[inline]
    pub(super) fn plan_sweep(&mut self, key: BacklogKey, at_ms: u64) {
        let sweep = &mut self.backlogs[key].sweep;
        let at_ms = at_ms.max(sweep.not_before_ms);
        if sweep.next.is_some() {
            sweep.earliest_ms = Some(sweep.earliest_ms.map_or(at_ms, |earliest| earliest.min(at_ms)));
        } else if sweep.at_ms.is_none_or(|planned| at_ms < planned) {
            sweep.at_ms = Some(at_ms);
            self.upkeep.set_timer(at_ms, Timer::Sweep(key));
        }
    }

    pub(super) fn plan_feed_sweep(&mut self, key: FeedKey, at_ms: u64) {
        let (feed, at_ms) = (&mut self.feeds[key], at_ms.max(self.now.unix_ms + FEED_PAUSE_MS));
        if feed.name.is_durable && feed.sweep_at_ms.is_none_or(|planned| at_ms < planned) {
            feed.sweep_at_ms = Some(at_ms);
            self.upkeep.set_timer(at_ms, Timer::SweepFeed(key));
        }
    }

    pub(super) fn start_feed_sweep(&mut self, key: FeedKey, timer_ms: u64) {
        let Some(feed) = self.feeds.get_mut(key).filter(|feed| feed.sweep_at_ms == Some(timer_ms)) else { return };
        feed.sweep_at_ms = None;
        for backlog in self.readers[feed.transient].backlogs.iter().copied().collect::<Vec<_>>() {
            self.plan_sweep(backlog, timer_ms);
        }
    }

    pub(super) fn start_sweep(&mut self, key: BacklogKey, timer_ms: u64) {
        if let Some(backlog) = self.backlogs.get_mut(key).filter(|backlog| backlog.sweep.at_ms == Some(timer_ms)) {
            backlog.sweep = Sweep { next: Some(Place { lane: 0, position: 0 }), ..Sweep::default() };
            self.wake(key);
        }
    }

    /// Takes a sweep that is under way some steps further.
    pub(super) fn sweep_expired(&mut self, key: BacklogKey, steps: &mut u32) {
        while *steps > 0
            && let Some(mut place) = self.backlogs[key].sweep.next
        {
            *steps -= 1;
            let backlog = &self.backlogs[key];
            let Some(lane) = backlog.lanes.get(usize::from(place.lane)) else { return self.finish_sweep(key) };
            place.position = lane.taken.next_absent(place.position);
            let next_lane = Place { lane: place.lane + 1, position: 0 };
            let mut next = Place { position: place.position + 1, ..place };
            if place.position >= lane.end(&self.log) {
                next = next_lane;
            } else if let Some(message) = self.log.peek(lane.stream, place.position) {
                match backlog.expiry_of(&message) {
                    Some(at) if at <= self.now.unix_ms && !is_unsynced(&message, &self.log) => {
                        if !self.bury(key, place, Cause::Expired) {
                            return;
                        }
                    }
                    at => {
                        // Under one time to live, those behind it expire later still.
                        if !self.log.stream(lane.stream).has_expiring {
                            next = next_lane;
                        }
                        self.backlogs[key].sweep.survivors += 1;
                        at.inspect(|&at| self.plan_sweep(key, at));
                    }
                }
            } else if !self.fetch(key, place, true) {
                return;
            }
            self.backlogs[key].sweep.next = Some(next);
        }
    }

    fn finish_sweep(&mut self, key: BacklogKey) {
        let Sweep { survivors, earliest_ms, .. } = self.backlogs[key].sweep;
        let not_before_ms = self.now.unix_ms + PAUSE_MS.max(survivors / SURVIVORS_A_MS);
        self.backlogs[key].sweep = Sweep { not_before_ms, ..Sweep::default() };
        earliest_ms.inspect(|&at| self.plan_sweep(key, at));
    }
}
