//! Temporary queues, for replies: private to one connection, and reached by others through an unguessable address.

use super::Engine;
use super::backlog::{BacklogKey, Kind};
use super::quotas::Quota;
use super::subscribe::SubscribeRequest;
use crate::ConnectionId;
use crate::pattern::check_name;
use crate::refusal::{Code, Refusal};
use alloc::{format, string::String, vec::Vec};

/// How a connection names its own.
pub(super) const OWN_PREFIX: &str = "/temp-queue/";
/// How others address it: as ActiveMQ spells it, and as RabbitMQ does.
const REPLY_PREFIXES: [&str; 2] = ["/remote-temp-queue/", "/reply-queue/"];

/// The token in a reply address. One that the broker never gave out is 0, which no queue has.
pub(super) fn reply_token(destination: &str) -> Option<u64> {
    let token = REPLY_PREFIXES.iter().find_map(|prefix| destination.strip_prefix(prefix))?;
    Some(u64::from_str_radix(token, 16).unwrap_or(0))
}

/// What a link puts upstream for a reply address: a temporary queue of its own there, named after the token.
pub(crate) fn to_own_queue(reply_to: &[u8]) -> Option<Vec<u8>> {
    Some([OWN_PREFIX.as_bytes(), reply_to.strip_prefix(REPLY_PREFIXES[0].as_bytes())?].concat())
}

/// The reverse of [`to_own_queue`].
pub(crate) fn to_reply_address(own_queue: &[u8]) -> Option<Vec<u8>> {
    Some([REPLY_PREFIXES[0].as_bytes(), own_queue.strip_prefix(OWN_PREFIX.as_bytes())?].concat())
}

impl Engine {
    pub(super) fn open_temporary_queue(&mut self, id: ConnectionId, name: &str) -> Result<BacklogKey, Refusal> {
        let (client, limit) = (&self.clients[id], self.config.limits.subscriptions);
        if let Some(&queue) = client.temporary_queues.get(name) {
            return Ok(queue);
        }
        check_name(name)?;
        if client.temporary_queues.len() >= limit {
            return Err(Code::Limit.because(format!("this connection has {limit} temporary queues, the limit")));
        }
        let owner = client.account;
        self.quotas.check(owner, Quota::Destinations, &self.config.limits)?;
        let token = self.secret.token("reply", self.next_seq).max(1);
        let queue = self.create_backlog(Kind::Temporary { token });
        self.backlogs[queue].shown_as = Some(name.into());
        self.set_owner(queue, owner);
        self.temporary_queues.insert(token, queue);
        self.clients[id].temporary_queues.insert(name.into(), queue);
        Ok(queue)
    }

    /// Checks a client's `reply-to`, and gives the address to put in its place if it names a temporary queue.
    ///
    /// Replies reach a client that has not subscribed to that queue under a subscription named after it.
    pub fn reply_address(&mut self, id: ConnectionId, reply_to: &str) -> Result<Option<String>, Refusal> {
        // It may be any text, so only what looks like a destination is checked.
        if reply_to.trim_start().starts_with('/') {
            super::routing::check_spaces(reply_to)?;
        }
        if !reply_to.starts_with(OWN_PREFIX) {
            return self.clients[id].check_reply_to(reply_to).map(|()| None);
        }
        let queue = self.open_temporary_queue(id, reply_to)?;
        if self.backlogs[queue].consumers.is_empty() && !self.clients[id].subscriptions.contains_key(reply_to) {
            self.subscribe(id, SubscribeRequest { is_implicit: true, ..SubscribeRequest::new(reply_to, reply_to) })?;
        }
        let Kind::Temporary { token } = self.backlogs[queue].kind else { return Ok(None) };
        Ok(Some(format!("{}{token:016x}", REPLY_PREFIXES[0])))
    }

    /// Ends the implicit subscription to a temporary queue, since an explicit one takes its place.
    pub(super) fn end_implicit_subscription(&mut self, id: ConnectionId, destination: &str) {
        let implicit = self.clients[id].subscriptions.get(destination);
        if implicit.is_some_and(|&subscription| self.subscriptions[subscription].is_implicit) {
            self.unsubscribe(id, destination);
        }
    }
}
