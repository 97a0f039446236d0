//! Creates queues on first use, and removes the backlogs that nobody uses.

use super::Engine;
use super::backlog::{BacklogKey, Kind, Queue, QueueBinding};
use super::exchanges::TOPICS;
use super::lane::Lane;
use super::quotas::{AccountKey, Quota};
use super::upkeep::Timer;
use crate::log::{Keeping, StreamKey};
use crate::message::Message;
use crate::refusal::Refusal;
use alloc::{format, vec::Vec};

/// Where dead letters go by default.
pub(super) const DEAD_LETTER_QUEUE: &str = "DLQ";
/// How long an empty queue that nobody uses is kept.
const IDLE_MS: u64 = 600_000;

/// Whether the broker keeps this queue for itself. No policy or wildcard touches it, and nobody may send to it.
pub(super) fn is_system_queue(name: &str) -> bool {
    name.starts_with("mantou.outbox.")
}

/// The topic that a queue named `Consumer.NAME.VirtualTopic.T` collects.
pub(super) fn virtual_topic(queue: &str) -> Option<&str> {
    let (_, topic) = queue.strip_prefix("Consumer.")?.split_once('.')?;
    topic.starts_with("VirtualTopic.").then_some(topic)
}

impl Engine {
    /// The queue with this name. If it is new it counts against `owner`.
    pub(super) fn open_queue(&mut self, name: &str, owner: Option<AccountKey>) -> Result<BacklogKey, Refusal> {
        if let Some(&key) = self.queues.get(name) {
            return Ok(key);
        }
        self.quotas.check(owner, Quota::Destinations, &self.config.limits)?;
        Ok(self.create_queue(Queue { name: name.into(), ..Queue::default() }, owner))
    }

    /// The queue with this name, which counts against nobody.
    pub(super) fn open_unowned_queue(&mut self, name: &str) -> BacklogKey {
        let existing = self.queues.get(name).copied();
        existing.unwrap_or_else(|| self.create_queue(Queue { name: name.into(), ..Queue::default() }, None))
    }

    pub(super) fn create_queue(&mut self, mut queue: Queue, owner: Option<AccountKey>) -> BacklogKey {
        let (name, bindings) = (queue.name.clone(), core::mem::take(&mut queue.bindings));
        let key = self.create_backlog(Kind::Queue(queue));
        self.queues.insert(name.as_str().into(), key);
        self.set_owner(key, owner);
        self.apply_settings(key);
        bindings.into_iter().for_each(|binding| self.bind(key, binding));
        if let Some(topic) = virtual_topic(&name) {
            self.backlogs[key].shown_as = Some(format!("/queue/{name}").into());
            self.bind(key, QueueBinding { exchange: TOPICS.into(), key: topic.into(), is_implied: true });
        }
        let mut subscriptions = Vec::new();
        self.queue_patterns.collect(&name, &mut subscriptions);
        subscriptions.into_iter().for_each(|subscription| self.attach_by_pattern(subscription, key));
        key
    }

    pub(super) fn unregister_queue(&mut self, key: BacklogKey) {
        let Some(queue) = self.backlogs[key].queue().cloned() else { return };
        queue.bindings.iter().for_each(|binding| _ = self.unbind(key, &binding.exchange, &binding.key));
        self.queues.remove(queue.name.as_str());
    }

    /// The stream that takes this message, in a backlog that has streams of its own.
    #[inline]
    pub(super) fn own_stream(&mut self, key: BacklogKey, message: &Message<'_>) -> StreamKey {
        let backlog = &self.backlogs[key];
        let priority = backlog.settings.max_priority.map_or(0, |highest| message.priority.min(highest));
        let is_persistent = message.is_persistent() && !matches!(backlog.kind, Kind::Temporary { .. });
        let fits = |lane: &&Lane| lane.priority == priority && lane.is_persistent(&self.log) == is_persistent;
        match backlog.lanes.iter().find(fits) {
            Some(lane) => lane.stream,
            None => self.add_own_stream(key, priority, is_persistent),
        }
    }

    fn add_own_stream(&mut self, key: BacklogKey, priority: u8, is_persistent: bool) -> StreamKey {
        let stream = self.log.create_stream(if is_persistent { Keeping::Journal } else { Keeping::Temp });
        self.add_lane(key, Lane { priority, ..Lane::at_end(stream, &self.log) });
        if is_persistent {
            self.note_redefined(key);
        }
        stream
    }

    /// How long a backlog may go unused, and whether its messages go with it.
    fn idle_limit(&self, key: BacklogKey) -> Option<(u64, bool)> {
        let backlog = &self.backlogs[key];
        let is_casual = |queue: &Queue| {
            !queue.is_declared && queue.bindings.is_empty() && backlog.arguments == self.default_settings
        };
        match (&backlog.kind, backlog.settings.expires_ms) {
            (Kind::Queue(_) | Kind::Durable { .. }, Some(limit)) => Some((limit, true)),
            (Kind::Queue(queue), None) if is_casual(queue) && !backlog.is_paused => Some((IDLE_MS, false)),
            _ => None,
        }
    }

    pub(super) fn watch_idleness(&mut self, key: BacklogKey) {
        let Some((limit, is_set)) = self.idle_limit(key) else { return };
        let backlog = &mut self.backlogs[key];
        let at = backlog.used_at_ms.saturating_add(limit);
        // A timer that is running is soon enough, unless a setting has just shortened the limit.
        if backlog.consumers.is_empty() && backlog.idle_timer_ms.is_none_or(|running| is_set && at < running) {
            backlog.idle_timer_ms = Some(at);
            self.upkeep.set_timer(at, Timer::Idle(key));
        }
    }

    pub(super) fn remove_if_idle(&mut self, key: BacklogKey, timer_ms: u64) {
        let Some(backlog) = self.backlogs.get_mut(key).filter(|backlog| backlog.idle_timer_ms == Some(timer_ms)) else {
            return;
        };
        backlog.idle_timer_ms = None;
        let Some((limit, with_messages)) = self.idle_limit(key) else { return };
        let backlog = &mut self.backlogs[key];
        if !backlog.consumers.is_empty() || (!with_messages && backlog.depth(&self.log).messages() > 0) {
            backlog.used_at_ms = self.now.unix_ms;
        }
        if self.now.unix_ms >= backlog.used_at_ms.saturating_add(limit) && backlog.consumers.is_empty() {
            self.discard_backlog(key, "it went unused for longer than its `expires` setting");
        } else {
            self.watch_idleness(key);
        }
    }
}
