//! Durable subscriptions: who may use them, and their removal.

use super::subscribing::Opening;
use crate::ConnectionId;
use crate::engine::accounts::Quota;
use crate::engine::backlogs::Kind;
use crate::engine::definitions::FeedName;
use crate::engine::{BacklogKey, DurableName, DurableScope, Engine, SubscriptionId};
use crate::excerpt::Excerpt;
use crate::message::Address;
use crate::pattern::Space;
use crate::refusal::{Code, Refusal};
use alloc::{format, string::String, vec::Vec};

impl Engine {
    /// The durable subscription with this name. One that was to another topic or selector starts afresh.
    pub(super) fn open_durable(
        &mut self,
        Opening { client, request, .. }: Opening<'_>,
        name: &DurableName,
        feed: FeedName,
    ) -> Result<BacklogKey, Refusal> {
        assert!(*name.user == *self.clients[client].user(), "a session names only its own user's");
        if let Some(key) = self.catalog.durable(name) {
            let backlog = &self.backlogs[key];
            let existing = self.backlogs.feed(backlog.feed().expect("a durable subscription has a feed"));
            let is_same = existing.is_equivalent_to(&feed, request.selector.as_deref());
            if backlog.has_consumers() && (!is_same || !backlog.can_be_shared()) {
                return Err(in_use(name));
            }
            if is_same {
                self.clients[client].depend_on(backlog.defined_in());
                return Ok(key);
            }
            self.discard(key, "its subscriber came back with another destination, selector or no-local");
        }
        let Self { catalog, backlogs, commit, .. } = self;
        let owner = self.clients[client].account();
        owner.map_or(Ok(()), |owner| owner.check(Quota::Durables, 1, &self.config.limits))?;
        let feed = catalog.open_feed(backlogs, commit, feed, request.selector.clone(), None);
        let key = catalog.add_durable(backlogs, commit, name.clone(), feed, owner.cloned());
        self.join_feed(key, request);
        self.backlogs.note_redefined(&mut self.commit, key);
        self.depend_on_all(client);
        Ok(key)
    }

    /// Ends the subscription `through`, and removes the durable subscription that it used or that is `named`.
    pub fn remove_durable(
        &mut self,
        client: ConnectionId,
        named: Result<DurableName, Refusal>,
        through: Option<SubscriptionId>,
    ) -> Result<(), Refusal> {
        self.clients[client].check_not_expired()?;
        let through = through.filter(|&id| self.consumers.is_own(client, id));
        let is_by_id = named.as_ref().is_ok_and(|name| matches!(name.scope, DurableScope::Destination(_)));
        let is_to_queues =
            |id| self.consumers.subscription(id).sources().iter().all(|(space, _)| *space == Space::Queue);
        let key = match through.map(|id| (id, self.durable_used_by(id))) {
            Some((_, Some(key))) if is_by_id || self.backlogs[key].queue().is_some() => key,
            // A durable name means nothing on a subscription to a queue.
            Some((id, None)) if is_to_queues(id) => {
                self.unsubscribe(client, id);
                return Ok(());
            }
            _ => self.find_durable(&named?)?,
        };
        if !self.consumers.has_none_but(key, through) {
            return Err(match self.backlogs[key].kind() {
                Kind::Durable(name, _) => in_use(name),
                _ => Code::InUse.because("the subscription's queue is in use by another consumer"),
            });
        }
        through.into_iter().for_each(|id| self.unsubscribe(client, id));
        if self.backlogs.get(key).is_some() {
            self.discard(key, "its subscriber removed it");
        }
        self.depend_on_all(client);
        Ok(())
    }

    /// Removes the durable subscriptions that have no consumer, and whose names `keep` says false of.
    pub fn retain_durables(&mut self, keep: &dyn Fn(&str) -> bool) {
        let unwanted =
            self.catalog.durables().filter(|(name, key)| !keep(&name.name) && !self.backlogs[*key].has_consumers());
        for key in unwanted.map(|(_, key)| key).collect::<Vec<_>>() {
            self.discard(key, "the application no longer uses it");
        }
    }

    /// Whether this is a queue, or the source of this durable subscription, that exists already.
    pub fn exists(&self, address: Address<'_>, durable: Option<&DurableName>) -> bool {
        if let Address::Queue(name) = address {
            return self.catalog.queue(name.as_str()).is_some();
        }
        if let Address::Reply(name) = address {
            return self.catalog.has_reply_name(name);
        }
        let feed = durable.and_then(|name| self.backlogs[self.catalog.durable(name)?].feed());
        feed.is_some_and(|feed| self.backlogs.feed(feed).name().source.subject() == address.subject())
    }

    /// What keeps a topic's messages for this subscription: a durable subscription, or a named queue.
    fn durable_used_by(&self, id: SubscriptionId) -> Option<BacklogKey> {
        let is_to_topic =
            self.consumers.subscription(id).sources().first().is_some_and(|(space, _)| *space != Space::Queue);
        let key = self.consumers.backlogs_of(id).next().filter(|_| is_to_topic)?;
        matches!(self.backlogs[key].kind(), Kind::Durable(..) | Kind::Queue(_)).then_some(key)
    }

    fn find_durable(&self, wanted: &DurableName) -> Result<BacklogKey, Refusal> {
        let name = Excerpt(&wanted.name);
        let missing = || Code::NotFound.because(format!("there is no durable subscription {name} to remove"));
        if wanted.scope != DurableScope::Destination(String::new()) {
            return self.catalog.durable(wanted).ok_or_else(missing);
        }
        let mut candidates = self.catalog.durables().filter(|(other, _)| {
            other.user == wanted.user
                && other.name == wanted.name
                && matches!(other.scope, DurableScope::Destination(_))
        });
        match (candidates.next(), candidates.next()) {
            (Some((_, key)), None) => Ok(key),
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
