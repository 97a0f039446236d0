//! Durable subscriptions: who they belong to, who may use them, and their removal.

use super::Engine;
use super::backlog::{BacklogKey, Kind};
use super::feeds::FeedName;
use super::quotas::Quota;
use super::subscribe::SubscribeRequest;
use super::subscription::SubscriptionKey;
use crate::ConnectionId;
use crate::excerpt::Excerpt;
use crate::refusal::{Code, Refusal};
use alloc::{boxed::Box, format, string::String};
use serde::{Deserialize, Serialize};

/// What tells one durable subscription from all others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct DurableName {
    /// Empty where the broker has no users.
    pub user: String,
    pub scope: Scope,
    pub name: String,
}

/// Among what a durable subscription's name is unique, beside its user.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Scope {
    /// It takes one consumer at a time.
    ClientId(String),
    /// Its consumers share its messages. The destination is canonical, or empty in a removal that does not say.
    Destination(String),
    /// Its consumers share its messages.
    Shared,
}

impl Engine {
    /// The user and the client id of a connection.
    pub fn identity(&self, id: ConnectionId) -> (&str, Option<&str>) {
        (self.clients[id].user(), self.clients[id].client_id.as_deref())
    }

    /// The durable subscription with this name. One that was to another topic or selector starts afresh.
    pub(super) fn open_durable(
        &mut self,
        id: ConnectionId,
        name: &DurableName,
        feed: FeedName,
        request: &SubscribeRequest<'_>,
    ) -> Result<BacklogKey, Refusal> {
        request.arguments.map_or(Ok(()), |arguments| self.check_dead_letter_target(id, arguments))?;
        if let Some(&key) = self.durables.get(name) {
            let backlog = &self.backlogs[key];
            let is_same = backlog
                .feed()
                .is_some_and(|existing| self.feeds[existing].is_equivalent_to(&feed, request.selector.as_ref()));
            if !backlog.consumers.is_empty() && (!is_same || matches!(name.scope, Scope::ClientId(_))) {
                return Err(in_use(name));
            }
            if is_same {
                self.clients[id].ticket = self.clients[id].ticket.max(backlog.created_ticket);
                return Ok(key);
            }
            self.discard_backlog(key, "its subscriber came back with another destination, selector or no-local");
        }
        let owner = self.clients[id].account;
        self.quotas.check(owner, Quota::Durables, &self.config.limits)?;
        let key = self.create_subscriber(feed, request, |feed| Kind::Durable { name: Box::new(name.clone()), feed });
        self.durables.insert(name.clone(), key);
        self.set_owner(key, owner);
        self.note_redefined(key);
        self.backlogs[key].created_ticket = self.log.touch();
        self.depend_on_all(id);
        Ok(key)
    }

    /// Ends the subscription with the id `subscription`, if there is one, and removes the durable subscription that
    /// it used or that is `named`, with its messages.
    pub fn remove_durable(
        &mut self,
        id: ConnectionId,
        subscription: &str,
        named: Result<DurableName, Refusal>,
    ) -> Result<(), Refusal> {
        self.clients[id].check_not_expired()?;
        let live = self.clients[id].subscriptions.get(subscription).copied();
        let is_by_id = named.as_ref().is_ok_and(|name| matches!(name.scope, Scope::Destination(_)));
        let key = match live.map(|live| (live, self.durable_used_by(live))) {
            Some((_, Some(key))) if is_by_id || self.backlogs[key].queue().is_some() => key,
            // A durable name means nothing on a subscription to a queue.
            Some((live, None))
                if self.subscriptions[live].sources.iter().all(|(space, _)| *space == crate::pattern::Space::Queue) =>
            {
                self.unsubscribe(id, subscription);
                return Ok(());
            }
            _ => self.find_durable(&named?)?,
        };
        let backlog = &self.backlogs[key];
        if backlog.consumers.iter().any(|&consumer| Some(self.consumers[consumer].subscription) != live) {
            return Err(match &backlog.kind {
                Kind::Durable { name, .. } => in_use(name),
                _ => Code::InUse.because("the subscription's queue is in use by another consumer"),
            });
        }
        self.unsubscribe(id, subscription);
        if self.backlogs.contains_key(key) {
            self.discard_backlog(key, "its subscriber removed it");
        }
        self.depend_on_all(id);
        Ok(())
    }

    /// Removes the durable subscriptions that have no consumer, and whose names `keep` says false of.
    pub fn retain_durables(&mut self, keep: &dyn Fn(&str) -> bool) {
        // A removal moves only the last entry, which has been looked at.
        for index in (0..self.durables.len()).rev() {
            let Some((name, &key)) = self.durables.get_index(index) else { continue };
            if !keep(&name.name) && self.backlogs[key].consumers.is_empty() {
                self.discard_backlog(key, "the application no longer uses it");
            }
        }
    }

    /// What keeps a topic's messages for this subscription: a durable subscription, or a named queue.
    fn durable_used_by(&self, key: SubscriptionKey) -> Option<BacklogKey> {
        let subscription = &self.subscriptions[key];
        let backlog = self.consumers[*subscription.consumers.front()?].backlog;
        let is_to_topic = subscription.sources.first().is_some_and(|(space, _)| *space != crate::pattern::Space::Queue);
        (is_to_topic && matches!(self.backlogs[backlog].kind, Kind::Durable { .. } | Kind::Queue(_))).then_some(backlog)
    }

    fn find_durable(&self, wanted: &DurableName) -> Result<BacklogKey, Refusal> {
        let name = Excerpt(&wanted.name);
        let missing = || Code::NotFound.because(format!("there is no durable subscription {name} to remove"));
        if wanted.scope != Scope::Destination(String::new()) {
            return self.durables.get(wanted).copied().ok_or_else(missing);
        }
        let mut candidates = self.durables.iter().filter(|(other, _)| {
            other.user == wanted.user && other.name == wanted.name && matches!(other.scope, Scope::Destination(_))
        });
        match (candidates.next(), candidates.next()) {
            (Some((_, &key)), None) => Ok(key),
            (None, _) => Err(missing()),
            _ => {
                Err(Code::Invalid
                    .because(format!("several durable subscriptions have the id {name}; add a destination")))
            }
        }
    }
}

fn in_use(name: &DurableName) -> Refusal {
    Code::InUse.because(format!("the durable subscription {} is in use by another consumer", Excerpt(&name.name)))
}
