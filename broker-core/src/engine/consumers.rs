//! Attaches subscriptions to backlogs, and keeps track of whose turn it can be.

use super::Engine;
use super::backlog::{BacklogKey, Kind};
use super::lane::Lane;
use super::queues::is_system_queue;
use super::subscription::{Consumer, ConsumerKey, Standing, SubscriptionKey};
use crate::lists;
use crate::pattern::Space;
use alloc::vec::Vec;

impl Engine {
    pub(super) fn attach(&mut self, subscription: SubscriptionKey, key: BacklogKey) {
        let (client, backlog) = (self.subscriptions[subscription].client, &mut self.backlogs[key]);
        let (attached, own) = (self.ack_routes.get_or_default((client, backlog.id)), &self.subscriptions[subscription]);
        // Either list would tell, and either may be long.
        let is_attached = match attached.len() <= own.consumers.len() {
            true => attached.contains(&subscription),
            false => own.consumers.iter().any(|&consumer| self.consumers[consumer].backlog == key),
        };
        if is_attached {
            return;
        }
        attached.push_back(subscription);
        let consumer = Consumer {
            subscription,
            backlog: key,
            passed: Vec::new(),
            standing: Standing::InTurn,
            since_seq: self.next_seq,
        };
        self.clients[client].consumers += 1;
        let consumer = self.consumers.insert(consumer);
        self.subscriptions[subscription].consumers.push_back(consumer);
        backlog.consumers.push_back(consumer);
        backlog.turns.push_back(consumer);
        let wants_exclusive = self.subscriptions[subscription].is_exclusive || backlog.settings.exclusive == Some(true);
        if backlog.consumers.len() == 1 {
            self.go_online(key);
        }
        if wants_exclusive {
            self.choose_exclusive(key);
        }
        self.wake(key);
    }

    /// Attaches a wildcard subscription to a queue that it matches.
    pub(super) fn attach_by_pattern(&mut self, subscription: SubscriptionKey, key: BacklogKey) {
        let client = &self.clients[self.subscriptions[subscription].client];
        let name = self.backlogs[key].queue().map_or("", |queue| &queue.name);
        if !is_system_queue(name) && client.may_subscribe(Space::Queue, name) {
            self.attach(subscription, key);
        }
    }

    /// After a crash, `redelivered` is right only if the store knew of the consumer before it got anything.
    fn go_online(&mut self, key: BacklogKey) {
        let backlog = &self.backlogs[key];
        if let Some(feed) = backlog.feed() {
            self.feeds[feed].online.insert(key);
        }
        let has_unseen = |lane: &Lane| {
            lane.is_persistent(&self.log) && lane.end(&self.log) > lane.settled.floor().max(lane.seen_before)
        };
        if backlog.is_stored {
            if backlog.lanes.iter().any(has_unseen) {
                let ticket = self.log.touch();
                self.log.hurry(ticket);
                self.backlogs[key].attach_ticket = ticket;
            }
            self.note_redefined(key);
        }
    }

    /// Ends a consumer, and with the last one whatever lasts only while it is used.
    pub(super) fn detach(&mut self, consumer: ConsumerKey) {
        let key = self.consumers[consumer].backlog;
        self.unlink_consumer(consumer);
        let backlog = &mut self.backlogs[key];
        if !backlog.consumers.is_empty() {
            return self.wake(key);
        }
        if matches!(backlog.kind, Kind::Plain { .. } | Kind::View) {
            return self.remove_backlog(key);
        }
        if backlog.queue().is_some_and(|queue| queue.auto_delete) {
            return self.discard_backlog(key, "it is auto-delete, and its last consumer left");
        }
        backlog.used_at_ms = self.now.unix_ms;
        backlog.turns.clear();
        if let Some(feed) = backlog.feed() {
            self.feeds[feed].online.remove(&key);
        }
        if backlog.is_stored {
            self.note_redefined(key);
        }
        self.watch_idleness(key);
    }

    pub(super) fn unlink_consumer(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.remove(key) else { return };
        let (subscription, backlog) =
            (&mut self.subscriptions[consumer.subscription], &mut self.backlogs[consumer.backlog]);
        lists::remove(&mut subscription.consumers, &key);
        lists::remove(&mut backlog.consumers, &key);
        if consumer.standing == Standing::InTurn {
            lists::remove(&mut backlog.turns, &key);
        }
        self.clients[subscription.client].consumers -= 1;
        let route = (subscription.client, backlog.id);
        if let Some(attached) = self.ack_routes.get_mut(&route) {
            lists::remove(attached, &consumer.subscription);
            if attached.is_empty() {
                self.ack_routes.remove(&route);
            }
        }
        if let Some(groups) = &mut backlog.groups {
            // Its groups are free again, so the others must look again at what they passed over.
            groups.retain(|_, (owner, _)| *owner != key);
            backlog.consumers.iter().for_each(|&other| self.consumers[other].passed.clear());
        }
        if backlog.exclusive == Some(key) {
            self.choose_exclusive(consumer.backlog);
        }
    }

    /// The first consumer that asked to be exclusive gets all, or under a policy simply the first.
    pub(super) fn choose_exclusive(&mut self, key: BacklogKey) {
        let backlog = &mut self.backlogs[key];
        let asked = |&&consumer: &&ConsumerKey| self.subscriptions[self.consumers[consumer].subscription].is_exclusive;
        let by_policy = backlog.consumers.front().filter(|_| backlog.settings.exclusive == Some(true));
        let chosen = by_policy.or_else(|| backlog.consumers.iter().find(asked)).copied();
        if core::mem::replace(&mut backlog.exclusive, chosen) == chosen {
            return;
        }
        backlog.groups = None;
        for &key in &backlog.consumers {
            let consumer = &mut self.consumers[key];
            consumer.passed.clear();
            if consumer.standing == Standing::Standby {
                consumer.standing = Standing::InTurn;
                backlog.turns.push_back(key);
            }
        }
        self.wake(key);
    }

    /// Gives a consumer that waited for room its turns again.
    pub(super) fn unpark(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get_mut(key) else { return };
        (consumer.standing, consumer.since_seq) = (Standing::InTurn, self.next_seq);
        let backlog = consumer.backlog;
        self.backlogs[backlog].turns.push_back(key);
        self.wake(backlog);
    }
}
