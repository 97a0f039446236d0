//! Finds where a destination leads.

use super::Engine;
use super::backlog::BacklogKey;
use super::exchanges::exchange_and_key;
use super::feeds::FeedKey;
use super::plugins::Watcher;
use super::queues::is_system_queue;
use super::quotas::AccountKey;
use super::temporary::{OWN_PREFIX, reply_token};
use crate::ConnectionId;
use crate::config::{Overflow, Settings};
use crate::excerpt::Excerpt;
use crate::lists::sort;
use crate::pattern::{Space, check_name, split_destination};
use crate::refusal::{Code, Refusal};
use alloc::{format, string::String, vec::Vec};
use slotmap::Key;
use xxhash_rust::xxh3::xxh3_64;

/// The most destinations in a composite one.
const PARTS: usize = 100;
/// How many routes are kept for the clients that send to several destinations in turn.
const ROUTES_KEPT: usize = 2048;
/// How many topics have their traffic counted.
const TOPICS_COUNTED: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// One that has streams of its own, such as a queue.
    Backlog(BacklogKey),
    Feed(FeedKey),
}

/// Where one destination leads, as of one generation of the engine.
#[derive(Debug, Default)]
pub(super) struct Route {
    pub destination: Vec<u8>,
    generation: u64,
    /// Whose permissions it was found with.
    sender: Option<ConnectionId>,
    pub targets: Vec<Target>,
    /// For a topic, its index in the engine's `topics`.
    pub topic: Option<usize>,
    /// For a queue, which it is.
    pub queue: Option<BacklogKey>,
    pub watchers: Vec<Watcher>,
}

impl Route {
    fn clear(&mut self) {
        self.destination.clear();
        self.targets.clear();
        self.watchers.clear();
        (self.generation, self.topic, self.queue) = (0, None, None);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TopicTraffic {
    pub published: u64,
    pub used_at_ms: u64,
}

/// The distinct parts of a destination such as `/queue/a,/topic/b`.
pub(super) fn split_composite(destination: &str) -> Result<Vec<&str>, Refusal> {
    if !destination.contains(',') {
        return Ok([destination].into());
    }
    let mut parts = Vec::new();
    for part in destination.split(',').map(str::trim) {
        if parts.len() == PARTS {
            let destination = Excerpt(destination);
            return Err(Code::Invalid.because(format!("{destination} has more than {PARTS} parts, the limit")));
        }
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    Ok(parts)
}

/// The space and the name of a destination that is not temporary.
pub(super) fn parse_destination(destination: &str) -> Result<(Space, &str), Refusal> {
    let (space, name) = split_destination(destination)?;
    check_name(name)?;
    Ok((space, name))
}

/// Refuses a destination with a space around it or its name, which would make a look-alike of the one that was meant.
pub(super) fn check_spaces(destination: &str) -> Result<(), Refusal> {
    let name = match split_destination(destination) {
        Ok((_, name)) => name,
        Err(_) if destination.starts_with(OWN_PREFIX) || reply_token(destination).is_some() => destination,
        // It has a greater fault, which parsing it names.
        Err(_) => return Ok(()),
    };
    if destination.trim() == destination && name.trim() == name {
        return Ok(());
    }
    Err(Code::Invalid.because(format!(
        "the destination {} has a stray space; from STOMP 1.1 on, one after a header's colon is part of its value",
        Excerpt(destination)
    )))
}

impl Engine {
    /// Points `route` at a destination that is not composite, for a client or for the broker itself.
    #[inline]
    pub(super) fn resolve(
        &mut self,
        route: &mut Route,
        sender: Option<ConnectionId>,
        to: &[u8],
    ) -> Result<(), Refusal> {
        let generation = self.generation;
        let is_it = |route: &Route| route.generation == generation && route.sender == sender && route.destination == to;
        if is_it(route) {
            return Ok(());
        }
        if let Some(sender) = sender.filter(|_| route.generation == generation) {
            self.exchange_route(route, sender, to);
            if is_it(route) {
                return Ok(());
            }
        }
        route.clear();
        route.sender = sender;
        self.find_targets(route, sender, core::str::from_utf8(to).unwrap_or_default())?;
        route.destination.extend_from_slice(to);
        route.generation = self.generation;
        Ok(())
    }

    /// Puts a client's last route by, and takes out whatever is kept where its route to `to` would be.
    fn exchange_route(&mut self, route: &mut Route, sender: ConnectionId, to: &[u8]) {
        let slot = |to: &[u8]| (xxh3_64(to) ^ sender.data().as_ffi()) as usize % ROUTES_KEPT;
        self.kept_routes.resize_with(ROUTES_KEPT, Route::default);
        for slot in [slot(&route.destination), slot(to)] {
            core::mem::swap(route, &mut self.kept_routes[slot]);
        }
    }

    /// Like `resolve`. What `is_granted` by a plugin needs no permission, so is not cached for the sender's own use.
    pub(super) fn resolve_rerouted(
        &mut self,
        route: &mut Route,
        sender: ConnectionId,
        to: &[u8],
        is_granted: bool,
    ) -> Result<(), Refusal> {
        if !is_granted {
            return self.resolve(route, Some(sender), to);
        }
        route.clear();
        let destination = parse_destination(core::str::from_utf8(to).unwrap_or_default())?;
        self.find_permitted_targets(route, self.clients[sender].account, destination)
    }

    fn find_targets(&mut self, route: &mut Route, sender: Option<ConnectionId>, to: &str) -> Result<(), Refusal> {
        sender.map_or(Ok(()), |_| check_spaces(to))?;
        // Whoever knows a reply address was sent it, so needs no permission. A late reply goes nowhere.
        if let Some(token) = reply_token(to) {
            route.targets.extend(self.temporary_queues.get(&token).map(|&queue| Target::Backlog(queue)));
            return if route.targets.is_empty() { self.route_reply_upstream(route, sender, to) } else { Ok(()) };
        }
        if let Some(client) = sender.filter(|_| to.starts_with(OWN_PREFIX)) {
            route.targets.push(Target::Backlog(self.open_temporary_queue(client, to)?));
            return Ok(());
        }
        let (space, name) = parse_destination(to)?;
        let client = sender.map(|id| &self.clients[id]);
        client.map_or(Ok(()), |client| client.check_send(space, name))?;
        self.find_permitted_targets(route, client.and_then(|client| client.account), (space, name))
    }

    fn find_permitted_targets(
        &mut self,
        route: &mut Route,
        owner: Option<AccountKey>,
        (space, name): (Space, &str),
    ) -> Result<(), Refusal> {
        route.targets.extend(self.links_sharing(space, name).map(|link| Target::Backlog(self.outboxes[link])));
        if space != Space::Queue {
            let (exchange, key) = exchange_and_key(space, name);
            // A shared exchange need only exist upstream.
            match self.router(exchange) {
                Ok(router) => router.collect(key, &mut route.targets),
                Err(refusal) if route.targets.is_empty() => return Err(refusal),
                Err(_) => {}
            }
            sort(&mut route.targets);
            route.targets.dedup();
            route.topic = (space == Space::Topic).then(|| self.count_topic(name)).flatten();
        } else if is_system_queue(name) {
            return Err(
                Code::Invalid.because(format!("the queue {} is an outbox, which only its link fills", Excerpt(name)))
            );
        } else if route.targets.is_empty() && name.starts_with("ActiveMQ.Statistics.") {
            return Err(Code::Invalid.because("there is no statistics plugin; use the admin API or the metrics"));
        } else if route.targets.is_empty() {
            route.queue = Some(self.open_queue(name, owner)?);
            route.targets.extend(route.queue.map(Target::Backlog));
        } else {
            // A shared queue lives upstream, and only once.
            route.targets.truncate(1);
            route.targets[0] = self.stranded_queue(name).map_or(route.targets[0], Target::Backlog);
        }
        self.find_watchers(route, (space, name));
        Ok(())
    }

    fn count_topic(&mut self, name: &str) -> Option<usize> {
        self.topics.index_of(name).or_else(|| {
            let has_room = self.topics.len() < TOPICS_COUNTED;
            has_room.then(|| self.topics.push(String::from(name), TopicTraffic::default()))
        })
    }

    /// Makes room to count other topics, by forgetting those unused since `unix_ms`.
    pub(super) fn forget_topics_before(&mut self, unix_ms: u64) {
        if self.topics.len() == TOPICS_COUNTED && self.topics.values().any(|topic| topic.used_at_ms < unix_ms) {
            self.topics.retain(|_, topic| topic.used_at_ms >= unix_ms);
            self.generation += 1;
        }
    }

    /// Applies the arguments that a client sent for a queue or a subscription that it may read.
    pub(super) fn apply_arguments(&mut self, id: ConnectionId, key: BacklogKey, new: &Settings) -> Result<(), Refusal> {
        let (client, backlog) = (&self.clients[id], &self.backlogs[key]);
        if new.over(&backlog.arguments) == *backlog.arguments {
            return Ok(());
        }
        // Arguments can discard a queue's messages or send them elsewhere, which is as good as consuming them.
        if let Some(queue) = backlog.queue() {
            let is_allowed = client.may_subscribe(Space::Queue, &queue.name);
            client.check(is_allowed, "set the arguments of (which needs subscribe on)", Space::Queue, &queue.name)?;
            queue.bindings.iter().try_for_each(|binding| client.check_veto(new, &binding.exchange, &binding.key))?;
        }
        self.check_dead_letter_target(id, new)?;
        // A client's length limit drops the oldest, as in RabbitMQ, unless something has said otherwise.
        let drops_oldest = new.is_bounded() && backlog.settings.overflow.is_none();
        let implied = Settings { overflow: drops_oldest.then_some(Overflow::DropOldest), ..Settings::default() };
        self.add_arguments(key, &new.over(&implied));
        self.depend_on_all(id);
        Ok(())
    }
}
