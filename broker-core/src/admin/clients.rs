//! What clients bring about: connections and durable subscriptions.

use super::listing::{Listing, Rank, Sieve};
use super::queues::{describe_backlog, oldest_age_ms};
use super::{Connection, Driver, Operator, Page, Result, Subscription};
use crate::engine::backlogs::Kind;
use crate::engine::{BacklogKey, DurableScope, Engine};
use crate::excerpt::Excerpt;
use crate::refusal::Code;
use crate::{Broker, ConnectionId};
use alloc::format;
use alloc::string::{String, ToString};
use slotmap::{Key, KeyData};
#[cfg(feature = "openapi")]
use std::prelude::rust_2024::*;

/// What to sort connections by: a field of theirs.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ConnectionSort {
    #[default]
    Peer,
    User,
    ClientId,
    Subscriptions,
    Unacked,
    AgeMs,
}

/// What to sort durable subscriptions by: a field of theirs.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum SubscriptionSort {
    #[default]
    Name,
    Destination,
    Online,
    Lag,
    Bytes,
    OldestAgeMs,
}

impl<D: Driver> Operator<D> {
    /// Lists the clients' connections.
    pub async fn connections(&self, listing: Listing, sort: ConnectionSort) -> Result<Page<Connection>> {
        let rank = move |broker: &Broker, &id: &ConnectionId, sieve: &mut Sieve| {
            let Connection { peer, user, client_id, subscriptions, unacked, age_ms, .. } =
                describe_connection(broker, id)?;
            let client_id = client_id.unwrap_or_default();
            sieve.within(&[&peer, "\n", &user, "\n", &client_id])?;
            match sort {
                ConnectionSort::Peer => sieve.by_text(&peer),
                ConnectionSort::User => sieve.by_text(&user),
                ConnectionSort::ClientId => sieve.by_text(&client_id),
                ConnectionSort::Subscriptions => sieve.by_number(subscriptions, &peer),
                ConnectionSort::Unacked => sieve.by_number(unacked, &peer),
                ConnectionSort::AgeMs => sieve.by_number(age_ms, &peer),
            }
        };
        self.list(listing, self.step(|broker| broker.client_connections()).await?, rank, describe_connection).await
    }

    /// Ends a client's connection with an ERROR.
    pub async fn close_connection(&self, id: String) -> Result<()> {
        self.step(move |broker| {
            let key = id.parse().ok().map(|number| ConnectionId::from(KeyData::from_ffi(number)));
            let key = key.filter(|key| broker.client_connections().contains(key));
            let key = key.ok_or_else(|| Code::NotFound.because(format!("there is no connection {}", Excerpt(&id))))?;
            broker.engine.evict(key, Code::Closed.because("an operator closed the connection"));
            Ok(())
        })
        .await?
    }

    /// Lists the durable subscriptions.
    pub async fn subscriptions(&self, listing: Listing, sort: SubscriptionSort) -> Result<Page<Subscription>> {
        let keys = self.step(|broker| durable_keys(&broker.engine).collect()).await?;
        self.list(
            listing,
            keys,
            move |broker, &key, sieve| rank_durable(&broker.engine, key, sort, sieve),
            describe_durable,
        )
        .await
    }

    /// Removes a durable subscription that nobody is using, with its messages.
    pub async fn remove_subscription(&self, id: String) -> Result<()> {
        self.step(move |broker| {
            let (engine, number) = (&broker.engine, id.parse().ok());
            let key = durable_keys(engine).find(|&key| Some(engine.backlogs()[key].id()) == number);
            let missing = || Code::NotFound.because(format!("there is no durable subscription {}", Excerpt(&id)));
            let key = key.ok_or_else(missing)?;
            if let Some((_, subscription)) = engine.consumers().of(key).next() {
                let who = connection_name(broker, subscription.client());
                return Err(Code::InUse.because(format!("{who} is using it; close that connection first")));
            }
            broker.engine.discard(key, "an operator removed it");
            Ok(())
        })
        .await??;
        self.sync().await
    }
}

pub(super) fn durable_keys(engine: &Engine) -> impl Iterator<Item = BacklogKey> {
    engine.catalog().durables().map(|(_, key)| key)
}

fn rank_durable(engine: &Engine, key: BacklogKey, sort: SubscriptionSort, sieve: &mut Sieve) -> Option<Rank> {
    let backlog = engine.backlogs().get(key)?;
    let Kind::Durable(name, feed) = backlog.kind() else { return None };
    let (space, source) = engine.backlogs().feed(*feed).name().source.subject()?;
    let client_id = client_id_of(&name.scope).unwrap_or_default();
    sieve.within(&[&name.name, "\n", space.prefix(), &source, "\n", &name.user, "\n", client_id])?;
    let number = match sort {
        SubscriptionSort::Name => return sieve.by_text(&name.name),
        SubscriptionSort::Destination => return sieve.by_text(&[space.prefix(), &source].concat()),
        SubscriptionSort::Online => backlog.has_consumers().into(),
        SubscriptionSort::Lag => backlog.depth(engine.log()).messages(),
        SubscriptionSort::Bytes => backlog.depth(engine.log()).bytes(),
        SubscriptionSort::OldestAgeMs => oldest_age_ms(engine, backlog).unwrap_or(0),
    };
    sieve.by_number(number, &name.name)
}

fn client_id_of(scope: &DurableScope) -> Option<&str> {
    if let DurableScope::ClientId(client_id) = scope { Some(client_id) } else { None }
}

pub(super) fn describe_durable(broker: &Broker, key: BacklogKey) -> Option<Subscription> {
    let state = broker.engine.backlogs().get(key)?;
    let Kind::Durable(name, feed) = state.kind() else { return None };
    let (feed, backlog) = (broker.engine.backlogs().feed(*feed).name(), describe_backlog(broker, key));
    let (space, source) = feed.source.subject()?;
    Some(Subscription {
        id: state.id().to_string(),
        name: name.name.clone(),
        destination: [space.prefix(), &source].concat(),
        user: String::from(&*name.user),
        client_id: client_id_of(&name.scope).map(String::from),
        selector: feed.selector.as_deref().map(String::from),
        online: state.has_consumers(),
        lag: backlog.ready + backlog.unacked,
        backlog,
    })
}

fn describe_connection(broker: &Broker, id: ConnectionId) -> Option<Connection> {
    let (engine, port) = (&broker.engine, broker.port(id)?);
    let client = engine.clients().get(id);
    let subscriptions = || engine.consumers().subscriptions_of(id).map(|id| engine.consumers().subscription(id));
    Some(Connection {
        id: id.data().as_ffi().to_string(),
        peer: port.peer.clone(),
        protocol: broker.protocol_of(id)?.into(),
        user: client.map(|client| client.user().into()).unwrap_or_default(),
        client_id: client.and_then(|client| client.client_id().map(String::from)),
        subscriptions: subscriptions().count() as u64,
        unacked: subscriptions().map(|subscription| u64::from(subscription.in_flight())).sum(),
        age_ms: engine.now().monotonic_ms - port.opened_at_ms,
        blocked: broker.blockage(id).map(|refusal| refusal.message.clone()),
    })
}

/// A connection as an operator knows it: its address, and its client id or else its user.
pub(super) fn connection_name(broker: &Broker, id: ConnectionId) -> String {
    let peer = broker.port(id).map_or("", |port| &port.peer);
    match broker.engine.clients().get(id).map(|client| client.client_id().unwrap_or(client.user())) {
        None | Some("") => peer.into(),
        Some(known_as) => format!("{peer} {}", Excerpt(known_as)),
    }
}
