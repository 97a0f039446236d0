//! The queues and topics that are private to one connection, and go with it.
//!
//! An exclusive queue has an ordinary name, and others may send to it. A temporary queue or topic is reached through
//! an unguessable [`ReplyName`].

use super::Catalog;
use super::advisories::Temporary;
use crate::ConnectionId;
use crate::engine::accounts::Quota;
use crate::engine::backlogs::{Backlogs, Kind};
use crate::engine::clients::Client;
use crate::engine::commit::Commit;
use crate::engine::keys::{BacklogKey, FeedKey};
use crate::excerpt::Excerpt;
use crate::map::{Map, Secret};
use crate::message::{Address, Name};
use crate::pattern::check_name;
use crate::refusal::{Code, Refusal};
use alloc::collections::{BTreeSet, VecDeque};
use alloc::{boxed::Box, format, rc::Rc};

/// The name by which others send to a temporary queue or topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplyName([u8; 16]);

impl ReplyName {
    pub(super) fn new(token: u64) -> Self {
        Self(format!("{token:016x}").as_bytes().try_into().expect("64 bits are 16 digits"))
    }

    /// Reads a name that is spelt as these are.
    pub(super) fn parse(name: Name<'_>) -> Option<Self> {
        name.0.try_into().ok().filter(|digits: &[u8; 16]| digits.iter().all(u8::is_ascii_hexdigit)).map(Self)
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        Name(&self.0).as_str()
    }

    /// Where to send to it.
    pub fn address(&self) -> Address<'_> {
        Address::Reply(Name(&self.0))
    }
}

#[derive(Debug)]
pub(super) struct Private {
    client: ConnectionId,
    /// `None` for an exclusive queue.
    pub temporary: Option<Rc<Temporary>>,
    /// Those of a temporary topic's subscribers. Its own backlog stays empty, and only ties it to its owner.
    pub feeds: VecDeque<FeedKey>,
}

#[derive(Debug)]
pub(super) struct PrivateQueues {
    all: Map<BacklogKey, Private>,
    by_connection: Map<ConnectionId, BTreeSet<BacklogKey>>,
    by_own_name: Map<(ConnectionId, Box<str>), BacklogKey>,
    /// By reply name, and by alias.
    by_token: Map<ReplyName, BacklogKey>,
}

impl PrivateQueues {
    pub fn new(secret: Secret) -> Self {
        Self { all: secret.map(), by_connection: secret.map(), by_own_name: secret.map(), by_token: secret.map() }
    }

    pub fn add(&mut self, client: ConnectionId, key: BacklogKey, temporary: Option<Rc<Temporary>>) {
        if let Some(temporary) = &temporary {
            self.by_own_name.push((client, temporary.own_name.clone()), key);
            [temporary.reply_name, temporary.alias].into_iter().for_each(|token| _ = self.by_token.insert(token, key));
        }
        self.all.push(key, Private { client, temporary, feeds: VecDeque::new() });
        self.by_connection.get_or_default(client).insert(key);
    }

    /// Gives it, if it was a temporary one.
    pub fn remove(&mut self, key: BacklogKey) -> Option<Rc<Temporary>> {
        let Private { client, temporary, .. } = self.all.remove(&key)?;
        if self.by_connection.get_mut(&client).is_some_and(|own| own.remove(&key) && own.is_empty()) {
            self.by_connection.remove(&client);
        }
        temporary.inspect(|temporary| {
            self.by_own_name.remove(&(client, temporary.own_name.clone()));
            [temporary.reply_name, temporary.alias].iter().for_each(|token| _ = self.by_token.remove(token));
        })
    }

    pub fn temporaries(&self) -> impl Iterator<Item = &Rc<Temporary>> {
        self.all.values().filter_map(|private| private.temporary.as_ref())
    }

    pub fn find_by_token(&self, token: &ReplyName) -> Option<(BacklogKey, &Temporary)> {
        let key = *self.by_token.get(token)?;
        Some((key, self.all[&key].temporary.as_deref()?))
    }

    pub fn find_by_reply_name(&self, name: &ReplyName) -> Option<(BacklogKey, &Temporary)> {
        self.find_by_token(name).filter(|(_, temporary)| temporary.reply_name == *name)
    }

    pub fn feeds(&self, key: BacklogKey) -> &VecDeque<FeedKey> {
        &self.all[&key].feeds
    }

    /// The feeds of the temporary topic with this reply name.
    pub fn feeds_mut(&mut self, reply_name: &str) -> Option<&mut VecDeque<FeedKey>> {
        let key = self.by_token.get(&ReplyName::parse(reply_name.into())?)?;
        Some(&mut self.all[key].feeds)
    }
}

impl Catalog {
    /// The connection that a queue is private to.
    pub fn private_to(&self, key: BacklogKey) -> Option<ConnectionId> {
        self.private.all.get(&key).map(|private| private.client)
    }

    /// One of the queues that are private to a connection.
    pub fn any_private_queue(&self, client: ConnectionId) -> Option<BacklogKey> {
        self.private.by_connection.get(&client)?.last().copied()
    }

    /// A client's temporary queue or topic with this name.
    pub fn own_temporary(&self, client: ConnectionId, name: &str) -> Option<(BacklogKey, &Temporary)> {
        let key = *self.private.by_own_name.get(&(client, name.into()))?;
        Some((key, self.private.all[&key].temporary.as_deref()?))
    }

    pub fn has_reply_name(&self, name: Name<'_>) -> bool {
        ReplyName::parse(name).is_some_and(|name| self.private.find_by_reply_name(&name).is_some())
    }

    /// Whether a temporary queue or topic has a consumer.
    pub fn is_temporary_used(&self, backlogs: &Backlogs, key: BacklogKey) -> bool {
        backlogs[key].has_consumers() || !self.private.feeds(key).is_empty()
    }

    /// A client's temporary destination with this name. If it has none, that is made as a queue.
    pub fn open_temporary(
        &mut self,
        backlogs: &mut Backlogs,
        commit: &mut Commit,
        client: &Client,
        name: &str,
    ) -> Result<(BacklogKey, &Temporary), Refusal> {
        if self.own_temporary(client.id(), name).is_none() {
            let temporary = Temporary::private(commit, client.user(), name);
            self.add_temporary(backlogs, commit, client, temporary)?;
        }
        Ok(self.own_temporary(client.id(), name).expect("it was just found or made"))
    }

    pub fn add_temporary(
        &mut self,
        backlogs: &mut Backlogs,
        commit: &mut Commit,
        client: &Client,
        temporary: Temporary,
    ) -> Result<(), Refusal> {
        let (id, limits, name) = (client.id(), &self.config.limits, &*temporary.own_name);
        check_name(name)?;
        if self.private.by_token.contains_key(&temporary.reply_name) {
            let name = Excerpt(name);
            return Err(Code::InUse.because(format!("another connection has the temporary destination {name}")));
        }
        if self.private.by_connection.get(&id).map_or(0, BTreeSet::len) >= limits.subscriptions {
            let limit = limits.subscriptions;
            return Err(Code::Limit.because(format!("this connection has {limit} temporary queues, the limit")));
        }
        client.account().map_or(Ok(()), |owner| owner.check(Quota::Destinations, 1, limits))?;
        let key = backlogs.create(commit, Kind::Temporary(name.into()), client.account().cloned());
        // Its reply name may have had a route to nowhere, if it is back after a reconnection.
        self.generation += u64::from(temporary.is_named_for_user);
        let temporary = Rc::new(temporary);
        self.private.add(id, key, Some(temporary.clone()));
        self.advise(temporary, true);
        Ok(())
    }
}
