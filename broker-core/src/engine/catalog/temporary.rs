//! The queues that are private to one connection, and go with it.
//!
//! A temporary queue has no name that others know; they reach it through an unguessable [`ReplyName`]. An exclusive
//! queue has an ordinary name, and others may send to it.

use super::Catalog;
use crate::ConnectionId;
use crate::engine::accounts::Quota;
use crate::engine::backlogs::{Backlogs, Kind};
use crate::engine::clients::Client;
use crate::engine::commit::Commit;
use crate::engine::keys::BacklogKey;
use crate::map::{Map, Secret};
use crate::message::{Address, Name};
use crate::pattern::check_name;
use crate::refusal::{Code, Refusal};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{boxed::Box, format};

/// The name by which others send to a temporary queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplyName([u8; 16]);

impl ReplyName {
    fn new(token: u64) -> Self {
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
pub(super) struct PrivateQueues {
    /// Each one's connection, and for a temporary one its name.
    owners: Map<BacklogKey, (ConnectionId, Option<ReplyName>)>,
    by_connection: BTreeMap<ConnectionId, BTreeSet<BacklogKey>>,
    by_own_name: Map<(ConnectionId, Box<str>), BacklogKey>,
    by_reply_name: Map<ReplyName, BacklogKey>,
}

impl PrivateQueues {
    pub fn new(secret: Secret) -> Self {
        Self {
            owners: secret.map(),
            by_connection: BTreeMap::new(),
            by_own_name: secret.map(),
            by_reply_name: secret.map(),
        }
    }

    pub fn add_exclusive(&mut self, client: ConnectionId, key: BacklogKey) {
        self.add(client, key, None);
    }

    fn add(&mut self, client: ConnectionId, key: BacklogKey, name: Option<ReplyName>) {
        self.owners.push(key, (client, name));
        self.by_connection.entry(client).or_default().insert(key);
    }

    pub fn remove(&mut self, key: BacklogKey, kind: &Kind) {
        let Some((client, reply_name)) = self.owners.remove(&key) else { return };
        if self.by_connection.get_mut(&client).is_some_and(|own| own.remove(&key) && own.is_empty()) {
            self.by_connection.remove(&client);
        }
        if let (Kind::Temporary(name), Some(reply_name)) = (kind, reply_name) {
            self.by_own_name.remove(&(client, name.clone()));
            self.by_reply_name.remove(&reply_name);
        }
    }

    pub fn find_by_reply_name(&self, name: &ReplyName) -> Option<BacklogKey> {
        self.by_reply_name.get(name).copied()
    }
}

impl Catalog {
    /// The connection that a queue is private to.
    pub fn private_to(&self, key: BacklogKey) -> Option<ConnectionId> {
        self.private.owners.get(&key).map(|(client, _)| *client)
    }

    /// One of the queues that are private to a connection.
    pub fn any_private_queue(&self, client: ConnectionId) -> Option<BacklogKey> {
        self.private.by_connection.get(&client)?.last().copied()
    }

    pub fn temporary_queue(&self, client: ConnectionId, name: &str) -> Option<BacklogKey> {
        self.private.by_own_name.get(&(client, name.into())).copied()
    }

    /// A client's temporary queue with this name, which is made if need be.
    pub fn open_temporary_queue(
        &mut self,
        backlogs: &mut Backlogs,
        commit: &mut Commit,
        client: &Client,
        name: &str,
    ) -> Result<(BacklogKey, ReplyName), Refusal> {
        let (id, limits) = (client.id(), &self.config.limits);
        if let Some(key) = self.temporary_queue(id, name) {
            return Ok((key, self.private.owners[&key].1.expect("a temporary queue has a reply name")));
        }
        check_name(name)?;
        if self.private.by_connection.get(&id).map_or(0, BTreeSet::len) >= limits.subscriptions {
            let limit = limits.subscriptions;
            return Err(Code::Limit.because(format!("this connection has {limit} temporary queues, the limit")));
        }
        client.account().map_or(Ok(()), |owner| owner.check(Quota::Destinations, 1, limits))?;
        let reply_name = ReplyName::new(commit.random());
        let key = backlogs.create(commit, Kind::Temporary(name.into()), client.account().cloned());
        self.private.add(id, key, Some(reply_name));
        self.private.by_own_name.push((id, name.into()), key);
        self.private.by_reply_name.insert(reply_name, key);
        Ok((key, reply_name))
    }
}
