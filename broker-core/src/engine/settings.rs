//! Works out a backlog's settings from the policies that match it and its own arguments.

use super::Engine;
use super::backlog::{BacklogKey, Kind};
use super::queues::is_system_queue;
use crate::config::{Overflow, Settings};
use crate::pattern::Space;
use alloc::sync::Arc;

const DELIVERY_LIMIT: u32 = 10;
const REDELIVERY_DELAY_MS: u64 = 100;
const MAX_REDELIVERY_DELAY_MS: u64 = 10_000;

impl Settings {
    /// These settings, with `base` for what they leave open.
    pub(crate) fn over(&self, base: &Self) -> Self {
        Self {
            memory_bytes: self.memory_bytes.or(base.memory_bytes),
            high_water_percent: self.high_water_percent.or(base.high_water_percent),
            max_messages: self.max_messages.or(base.max_messages),
            max_bytes: self.max_bytes.or(base.max_bytes),
            overflow: self.overflow.or(base.overflow),
            message_ttl_ms: self.message_ttl_ms.or(base.message_ttl_ms),
            expires_ms: self.expires_ms.or(base.expires_ms),
            max_priority: self.max_priority.or(base.max_priority),
            delivery_limit: self.delivery_limit.or(base.delivery_limit),
            redelivery_delay_ms: self.redelivery_delay_ms.or(base.redelivery_delay_ms),
            max_redelivery_delay_ms: self.max_redelivery_delay_ms.or(base.max_redelivery_delay_ms),
            ack_timeout_ms: self.ack_timeout_ms.or(base.ack_timeout_ms),
            dead_letter: self.dead_letter.as_ref().or(base.dead_letter.as_ref()).cloned(),
            prefetch: self.prefetch.or(base.prefetch),
            exclusive: self.exclusive.or(base.exclusive),
            max_pending: self.max_pending.or(base.max_pending),
        }
    }

    /// These settings for a subscriber that is not durable, whom only limits that drop the oldest can bound.
    fn with_pending_limit(&self, limit: u64) -> Self {
        let dropping = |limit: Option<u64>| limit.filter(|_| self.drops_oldest());
        Self {
            max_messages: Some(dropping(self.max_messages).map_or(limit, |other| other.min(limit))),
            max_bytes: dropping(self.max_bytes),
            overflow: Some(Overflow::DropOldest),
            ..self.clone()
        }
    }

    /// Whether a publish has to look at how much the backlog holds.
    #[inline]
    pub(crate) fn is_bounded(&self) -> bool {
        self.max_messages.is_some() || self.max_bytes.is_some() || self.memory_bytes.is_some()
    }

    #[inline]
    pub(crate) fn drops_oldest(&self) -> bool {
        self.overflow == Some(Overflow::DropOldest)
    }

    pub(crate) fn is_past_length_limit(&self, messages: u64, bytes: u64) -> bool {
        self.max_messages.is_some_and(|limit| messages > limit) || self.max_bytes.is_some_and(|limit| bytes > limit)
    }

    pub(crate) fn is_past_delivery_limit(&self, nacks: u32) -> bool {
        (1..=nacks).contains(&self.delivery_limit.unwrap_or(DELIVERY_LIMIT))
    }

    /// How long a message waits after this many NACKs. After the first it does not.
    pub(crate) fn back_off_ms(&self, nacks: u32) -> u64 {
        let first = self.redelivery_delay_ms.unwrap_or(REDELIVERY_DELAY_MS);
        let longest = self.max_redelivery_delay_ms.unwrap_or(MAX_REDELIVERY_DELAY_MS.max(first));
        nacks.checked_sub(2).map_or(0, |doublings| first.saturating_mul(1 << doublings.min(32)).min(longest))
    }
}

impl Engine {
    /// Lays `arguments` over those that a backlog has.
    pub(super) fn add_arguments(&mut self, key: BacklogKey, arguments: &Settings) {
        self.set_arguments(key, arguments.over(&self.backlogs[key].arguments));
    }

    pub(super) fn set_arguments(&mut self, key: BacklogKey, arguments: Settings) {
        let backlog = &mut self.backlogs[key];
        if arguments != *backlog.arguments {
            (backlog.arguments, backlog.is_refusing) = (Arc::new(arguments), false);
            self.has_freed_room = true;
            self.apply_settings(key);
            self.recheck_expiry(key);
            self.note_redefined(key);
            self.wake(key);
        }
    }

    pub(super) fn apply_settings(&mut self, key: BacklogKey) {
        let backlog = &self.backlogs[key];
        let subject = match &backlog.kind {
            Kind::Queue(queue) if !is_system_queue(&queue.name) => Some((Space::Queue, queue.name.as_str().into())),
            _ => backlog.feed().and_then(|feed| self.feeds[feed].name.source.subject()),
        };
        let mut settings = backlog.arguments.clone();
        if let Some((space, name)) = subject {
            for policy in self.config.policies.iter().rev().filter(|policy| policy.destination.covers(space, &name)) {
                settings = Arc::new(settings.over(&policy.settings));
            }
        }
        if let Some(limit) = settings.max_pending.filter(|_| matches!(backlog.kind, Kind::Plain { .. })) {
            settings = Arc::new(settings.with_pending_limit(limit));
        }
        self.backlogs[key].settings = settings;
        self.choose_exclusive(key);
        self.watch_idleness(key);
        if let Some(feed) = self.backlogs[key].feed() {
            self.tell_feed_of_settings(feed, key);
        }
    }
}
