//! Who may send and subscribe where. Every route to a message asks here.

use super::backlog::{Backlog, QueueBinding};
use super::client::Client;
use super::feeds::subject_of;
use super::queues::virtual_topic;
use super::{Engine, Notice};
use crate::config::{ExchangeKind, Overflow, Settings};
use crate::excerpt::Excerpt;
use crate::pattern::{Space, split_destination};
use crate::refusal::{Code, Refusal};
use crate::{ConnectionId, Principal};
use alloc::format;

impl Client {
    #[inline]
    pub fn check_not_expired(&self) -> Result<(), Refusal> {
        if self.is_expired { Err(expired()) } else { Ok(()) }
    }

    pub fn may_send(&self, space: Space, name: &str) -> bool {
        self.principal.as_ref().is_none_or(|user| user.send.iter().any(|allowed| allowed.matches(space, name)))
    }

    /// `name` may be a pattern, and all that it matches must be allowed.
    pub fn may_subscribe(&self, space: Space, name: &str) -> bool {
        let covered = |user: &Principal| user.subscribe.iter().any(|allowed| allowed.covers(space, name));
        // A virtual topic's queue is only another way to read the topic.
        let topic = virtual_topic(name).filter(|_| space == Space::Queue);
        self.principal.as_ref().is_none_or(covered) && topic.is_none_or(|topic| self.may_subscribe(Space::Topic, topic))
    }

    /// `pattern` may have wildcards, and all that it matches must be allowed.
    pub fn may_send_to_all(&self, space: Space, pattern: &str) -> bool {
        self.principal.as_ref().is_none_or(|user| user.send.iter().any(|allowed| allowed.covers(space, pattern)))
    }

    fn may_send_to_any(&self, space: Space, pattern: &str) -> bool {
        self.principal.as_ref().is_none_or(|user| user.send.iter().any(|allowed| allowed.overlaps(space, pattern)))
    }

    /// A subscriber that has sends refused when it is full can stop a topic, which only its senders may.
    pub fn check_veto(&self, arguments: &Settings, exchange: &str, key: &str) -> Result<(), Refusal> {
        let (space, name) = subject_of(exchange, key);
        let is_allowed = arguments.overflow != Some(Overflow::Reject) || self.may_send_to_all(space, &name);
        self.check(is_allowed, "ask for reject-publish on (which needs send on)", space, &name)
    }

    pub fn check_send(&self, space: Space, name: &str) -> Result<(), Refusal> {
        self.check(self.may_send(space, name), "send to", space, name)
    }

    pub fn check_subscribe(&self, space: Space, name: &str) -> Result<(), Refusal> {
        self.check(self.may_subscribe(space, name), "subscribe to", space, name)
    }

    /// A responder sends wherever `reply-to` points, with its own permissions, so it must be a place of the sender's.
    pub fn check_reply_to(&self, address: &str) -> Result<(), Refusal> {
        for (space, name) in address.split(',').filter_map(|part| split_destination(part.trim()).ok()) {
            // A queue's consumer may as well have its replies there. A topic's other subscribers would get them too.
            let is_allowed = self.may_send(space, name) || (space == Space::Queue && self.may_subscribe(space, name));
            self.check(is_allowed, "ask for replies to", space, name)?;
        }
        Ok(())
    }

    pub fn check(&self, is_allowed: bool, action: &str, space: Space, name: &str) -> Result<(), Refusal> {
        if is_allowed {
            return Ok(());
        }
        let (user, destination) = (Excerpt(self.user()), format!("{}{name}", space.prefix()));
        Err(Code::Forbidden.because(format!("the user {user} has no permission to {action} {}", Excerpt(&destination))))
    }
}

fn expired() -> Refusal {
    Code::Expired.because("the token has expired; renew it with a SEND to /auth/renew, or connect again")
}

impl Engine {
    /// Whether a client may give the queue of this name a binding, which outlasts its subscription.
    pub(super) fn check_binding(&self, id: ConnectionId, name: &str, binding: &QueueBinding) -> Result<(), Refusal> {
        let (client, limit) = (&self.clients[id], self.config.limits.subscriptions);
        let backlog = self.queues.get(name).map(|&key| &self.backlogs[key]);
        let bindings = backlog.and_then(Backlog::queue).map_or(&[][..], |queue| &queue.bindings);
        if bindings.contains(binding) {
            return Ok(());
        }
        if bindings.len() >= limit {
            let reason = format!("the queue {} has {limit} bindings, the limit on subscriptions", Excerpt(name));
            return Err(Code::Limit.because(reason));
        }
        // It is as good as sending if it fills someone else's queue, or lets the client's own messages in.
        let is_own = backlog.is_none_or(|backlog| backlog.owner == client.account);
        let key = if self.router(&binding.exchange).is_ok_and(|it| it.kind == ExchangeKind::Fanout) {
            "#"
        } else {
            &binding.key
        };
        let (space, pattern) = subject_of(&binding.exchange, key);
        if is_own && !client.may_send_to_any(space, &pattern) { Ok(()) } else { client.check_send(Space::Queue, name) }
    }

    /// Stops serving a client whose credentials have lapsed, and gives the refusal to tell it.
    pub fn expire(&mut self, id: ConnectionId) -> Refusal {
        self.clients[id].is_expired = true;
        expired()
    }

    /// Replaces a client's permissions. It is evicted if it has a subscription that they no longer allow.
    pub fn reauthorize(&mut self, id: ConnectionId, principal: Principal) -> Result<(), Refusal> {
        let client = &mut self.clients[id];
        if client.principal.is_some() && client.user() != principal.name {
            return Err(Code::Unauthorized.because("a connection cannot change its user"));
        }
        (client.principal, client.is_expired) = (Some(principal), false);
        self.generation += 1;
        if let Err(refusal) = self.check_subscriptions(&self.clients[id]) {
            self.end_session(id);
            self.notices.push_back(Notice::Evict(id, refusal));
        }
        self.resume_client(id);
        Ok(())
    }

    fn check_subscriptions(&self, client: &Client) -> Result<(), Refusal> {
        let subscriptions = client.subscriptions.values().map(|&key| &self.subscriptions[key]);
        let queues = subscriptions.clone().flat_map(|subscription| &subscription.consumers);
        let queues = queues.filter_map(|&consumer| self.backlogs[self.consumers[consumer].backlog].queue());
        let asked = subscriptions.flat_map(|subscription| &subscription.sources).map(|(space, name)| (*space, name));
        let mut all = asked.chain(queues.map(|queue| (Space::Queue, &queue.name)));
        all.try_for_each(|(space, name)| client.check_subscribe(space, name))
    }
}
