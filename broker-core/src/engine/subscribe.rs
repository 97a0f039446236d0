//! Opens and closes subscriptions: finds or makes the backlogs that each asks for.

use super::backlog::{BacklogKey, Kind, QueueBinding};
use super::durables::DurableName;
use super::exchanges::exchange_and_key;
use super::feeds::{FeedName, Source};
use super::lane::Lane;
use super::queues::{is_system_queue, virtual_topic};
use super::routing::{check_spaces, parse_destination, split_composite};
use super::subscription::{AckMode, DEFAULT_PREFETCH_BYTES, Subscription, SubscriptionKey, prefetch};
use super::temporary::{OWN_PREFIX, reply_token};
use super::{Engine, Notice};
use crate::ConnectionId;
use crate::config::{ExchangeKind, Settings};
use crate::excerpt::Excerpt;
use crate::pattern::{self, Space};
use crate::refusal::{Code, Refusal};
use crate::selector::Selector;
use alloc::{collections::VecDeque, format, string::String, vec::Vec};

/// Whether a subscription to a topic goes on collecting while its subscriber is away.
#[derive(Clone, Debug, Default)]
pub(crate) enum Durability {
    #[default]
    No,
    Named(DurableName),
    /// It was asked for, but cannot be had. That matters only if the destination is a topic.
    Impossible(Refusal),
}

#[derive(Debug, Default)]
pub(crate) struct SubscribeRequest<'a> {
    pub name: &'a str,
    pub destination: &'a str,
    pub ack: AckMode,
    /// 0 is as many as the broker allows.
    pub prefetch: Option<u32>,
    /// How many messages of a topic may wait for it, if it is not durable.
    pub max_pending: Option<u64>,
    pub selector: Option<Selector>,
    pub durability: Durability,
    /// Be durable only here, and collect nothing upstream while a link is down.
    pub has_plain_mirrors: bool,
    /// Collect the topic in this ordinary queue.
    pub queue_name: Option<&'a str>,
    pub arguments: Option<&'a Settings>,
    /// Whether a queue that this creates goes with its last consumer. By default only one that collects a topic for
    /// a subscription that is not durable does.
    pub auto_delete: Option<bool>,
    pub is_exclusive: bool,
    pub is_no_local: bool,
    pub is_browser: bool,
    /// Begin with the topics' retained messages.
    pub is_retroactive: bool,
    /// The broker made it, for replies.
    pub is_implicit: bool,
}

impl<'a> SubscribeRequest<'a> {
    pub fn new(name: &'a str, destination: &'a str) -> Self {
        Self { name, destination, ..Self::default() }
    }
}

impl Engine {
    /// Says whether that created a durable subscription.
    pub fn subscribe(&mut self, id: ConnectionId, request: SubscribeRequest<'_>) -> Result<bool, Refusal> {
        self.end_implicit_subscription(id, request.destination);
        let (client, limit) = (&self.clients[id], self.config.limits.subscriptions);
        client.check_not_expired()?;
        if client.subscriptions.contains_key(request.name) {
            let name = Excerpt(request.name);
            return Err(Code::Invalid.because(format!("this connection already has a subscription with the id {name}")));
        }
        // A wildcard counts once for each queue that it takes from.
        if client.subscriptions.len().max(client.consumers) >= limit {
            return Err(Code::Limit.because(format!("this connection has {limit} subscriptions, the limit")));
        }
        let parts = split_composite(request.destination)?;
        let key = self.create_subscription(id, &request);
        let first_new_id = self.next_seq;
        let opened = parts.iter().try_for_each(|part| self.subscribe_to(key, part, &request, parts.len() > 1));
        opened.inspect_err(|_| self.close_subscription(key))?;
        self.clients[id].subscriptions.insert(request.name.into(), key);
        if let Some((text, hint)) = request.selector.as_ref().and_then(|it| Some((Excerpt(it.text()), it.hint()?))) {
            let destination = Excerpt(request.destination);
            self.notices
                .push_back(Notice::Warning(format!("the selector {text} on {destination} may never match: {hint}")));
        }
        let subscription = &mut self.subscriptions[key];
        let first = subscription.consumers.front().map(|&consumer| &self.backlogs[self.consumers[consumer].backlog]);
        subscription.prefetch = prefetch(request.prefetch.or(first.and_then(|backlog| backlog.settings.prefetch)));
        Ok(first.is_some_and(|backlog| backlog.id >= first_new_id && matches!(backlog.kind, Kind::Durable { .. })))
    }

    pub(super) fn create_subscription(&mut self, id: ConnectionId, request: &SubscribeRequest<'_>) -> SubscriptionKey {
        self.subscriptions.insert(Subscription {
            client: id,
            name: request.name.into(),
            sources: Vec::new(),
            ack: if request.is_browser { AckMode::Auto } else { request.ack },
            prefetch: 0,
            prefetch_bytes: if request.prefetch.is_some() { u64::MAX } else { DEFAULT_PREFETCH_BYTES },
            selector: request.selector.clone(),
            is_exclusive: request.is_exclusive,
            is_implicit: request.is_implicit,
            consumers: VecDeque::new(),
            parked: Vec::new(),
            unacked: VecDeque::new(),
            in_flight: 0,
            in_flight_bytes: 0,
            has_ack_timer: false,
        })
    }

    fn subscribe_to(
        &mut self,
        key: SubscriptionKey,
        destination: &str,
        request: &SubscribeRequest<'_>,
        is_composite: bool,
    ) -> Result<(), Refusal> {
        let id = self.subscriptions[key].client;
        check_spaces(destination).or_else(|refusal| self.exists(destination, request).then_some(()).ok_or(refusal))?;
        if destination.starts_with(OWN_PREFIX) {
            let queue = self.open_temporary_queue(id, destination)?;
            self.attach(key, queue);
            return Ok(());
        }
        if reply_token(destination).is_some() {
            return Err(Code::Invalid.because("a reply address can only be sent to; its owner reads a /temp-queue/"));
        }
        let (space, name) = parse_destination(destination)?;
        self.clients[id].check_subscribe(space, name)?;
        self.subscriptions[key].sources.push((space, name.into()));
        if request.is_browser && (space != Space::Queue || is_composite || pattern::has_wildcard(name)) {
            return Err(
                Code::Invalid.because(format!("only one queue can be browsed, not {}", Excerpt(request.destination)))
            );
        }
        if space == Space::Queue {
            return self.subscribe_to_queue(key, name, request);
        }
        if name.starts_with("ActiveMQ.Advisory.") && self.links_sharing(space, name).next().is_none() {
            return Err(Code::Invalid.because("there are no advisory topics; use the admin API or the metrics"));
        }
        let (exchange, binding_key) = exchange_and_key(space, name);
        if self.links_sharing(space, name).next().is_none() && self.router(exchange)?.kind == ExchangeKind::Fanout {
            // It ignores keys, so a permission for some keys only must not open it.
            self.clients[id].check_subscribe(space, exchange)?;
        }
        request.arguments.map_or(Ok(()), |arguments| self.clients[id].check_veto(arguments, exchange, binding_key))?;
        if let Some(queue) = request.queue_name {
            let binding = QueueBinding { exchange: exchange.into(), key: binding_key.into(), is_implied: false };
            return self.subscribe_through_queue(key, queue, binding, request);
        }
        let mut feed = FeedName {
            source: Source::Exchange { exchange: exchange.into(), key: binding_key.into() },
            selector: request.selector.as_ref().map(|selector| selector.text().into()),
            except: request.is_no_local.then(|| self.clients[id].identity.clone()),
            is_durable: false,
            has_plain_mirrors: false,
        };
        let backlog = match &request.durability {
            Durability::No => {
                let backlog = self.create_subscriber(feed, request, |feed| Kind::Plain { feed });
                self.add_arguments(backlog, &Settings { max_pending: request.max_pending, ..Settings::default() });
                backlog
            }
            Durability::Impossible(refusal) => return Err(refusal.clone()),
            Durability::Named(_) if is_composite => {
                return Err(Code::Invalid.because("a durable subscription takes one destination, not a list"));
            }
            // Each connection would be another client to leave out, and so would start afresh.
            Durability::Named(_) if request.is_no_local && self.clients[id].client_id.is_none() => {
                return Err(Code::Invalid.because("a durable subscription with no-local needs a client-id on CONNECT"));
            }
            Durability::Named(name) => {
                (feed.is_durable, feed.has_plain_mirrors) = (true, request.has_plain_mirrors);
                self.open_durable(id, name, feed, request)?
            }
        };
        self.attach(key, backlog);
        request.arguments.map_or(Ok(()), |arguments| self.apply_arguments(id, backlog, arguments))
    }

    /// Whether a request is for a queue or a durable subscription that is there already, and so must be drainable.
    fn exists(&self, destination: &str, request: &SubscribeRequest<'_>) -> bool {
        match (parse_destination(destination), &request.durability) {
            (Ok((Space::Queue, name)), _) => self.queues.contains_key(name),
            (Ok((space, name)), Durability::Named(durable)) => {
                let feed = self.durables.get(durable).and_then(|&key| self.backlogs[key].feed());
                feed.is_some_and(|feed| self.feeds[feed].name.source.subject() == Some((space, name.into())))
            }
            _ => false,
        }
    }

    /// Makes a backlog that reads a feed from now on.
    pub(super) fn create_subscriber(
        &mut self,
        name: FeedName,
        request: &SubscribeRequest<'_>,
        kind: impl FnOnce(super::FeedKey) -> Kind,
    ) -> BacklogKey {
        let feed = self.open_feed(name, request.selector.clone(), None);
        let key = self.create_backlog(kind(feed));
        self.join_feed(feed, key);
        if request.is_retroactive {
            self.add_retained_lanes(key, feed);
        }
        key
    }

    fn subscribe_to_queue(
        &mut self,
        key: SubscriptionKey,
        name: &str,
        request: &SubscribeRequest<'_>,
    ) -> Result<(), Refusal> {
        let id = self.subscriptions[key].client;
        if self.link_lending(name).is_some() {
            let backlog = self.borrow_from(name, request)?;
            self.attach(key, backlog);
        } else if request.is_browser {
            let view = self.create_view(self.queues.get(name).copied());
            self.attach(key, view);
        } else if is_system_queue(name) {
            return Err(Code::Invalid.because(format!("{} is an outbox, which can only be browsed", Excerpt(name))));
        } else if pattern::has_wildcard(name) && virtual_topic(name).is_none() {
            self.queue_patterns.insert(name, key);
            let matching = self.queues.iter().filter(|(queue, _)| pattern::matches(name, queue));
            for queue in matching.map(|(_, &queue)| queue).collect::<Vec<_>>() {
                self.attach_by_pattern(key, queue);
            }
        } else {
            let queue = self.open_queue_for(id, name, request.auto_delete == Some(true), request.arguments)?;
            self.attach(key, queue);
        }
        Ok(())
    }

    fn open_queue_for(
        &mut self,
        id: ConnectionId,
        name: &str,
        auto_delete: bool,
        arguments: Option<&Settings>,
    ) -> Result<BacklogKey, Refusal> {
        let is_new = !self.queues.contains_key(name);
        let key = self.open_queue(name, self.clients[id].account)?;
        if let Some(queue) = self.backlogs[key].queue_mut().filter(|_| is_new) {
            queue.auto_delete = auto_delete;
        }
        // A bound queue collects from now on, and whoever made it may still be waiting for it to be stored.
        let is_bound = self.backlogs[key].queue().is_some_and(|queue| !queue.bindings.is_empty());
        if (is_new || is_bound) && self.backlogs[key].is_stored {
            self.depend_on_all(id);
        }
        arguments.map_or(Ok(()), |arguments| self.apply_arguments(id, key, arguments))?;
        Ok(key)
    }

    fn subscribe_through_queue(
        &mut self,
        key: SubscriptionKey,
        name: &str,
        binding: QueueBinding,
        request: &SubscribeRequest<'_>,
    ) -> Result<(), Refusal> {
        let id = self.subscriptions[key].client;
        pattern::check_name(name)?;
        if !self.queues.contains_key(name) {
            check_spaces(name)?;
        }
        self.clients[id].check_subscribe(Space::Queue, name)?;
        if name.is_empty() || is_system_queue(name) {
            return Err(Code::Invalid.because(format!("{} is no name for a queue", Excerpt(name))));
        }
        self.check_binding(id, name, &binding)?;
        let auto_delete = request.auto_delete.unwrap_or(matches!(request.durability, Durability::No));
        let queue = self.open_queue_for(id, name, auto_delete, request.arguments)?;
        if self.backlogs[queue].queue().is_some_and(|queue| !queue.bindings.contains(&binding)) {
            self.clients[id].check_veto(&self.backlogs[queue].arguments, &binding.exchange, &binding.key)?;
        }
        self.bind(queue, binding);
        self.attach(key, queue);
        self.depend_on_all(id);
        Ok(())
    }

    /// A backlog that has what a queue has now, and whose consumers take nothing from the queue.
    pub(super) fn create_view(&mut self, of: Option<BacklogKey>) -> BacklogKey {
        let lanes = of.into_iter().flat_map(|queue| &self.backlogs[queue].lanes).map(|lane| Lane {
            priority: lane.priority,
            until: lane.end(&self.log),
            ..Lane::new(lane.stream, lane.settled.clone(), 0)
        });
        let lanes: Vec<_> = lanes.collect();
        let view = self.create_backlog(Kind::View);
        lanes.into_iter().for_each(|lane| self.add_lane(view, lane));
        view
    }

    /// Ends a subscription, if there is one with this name. A durable one goes on collecting.
    pub fn unsubscribe(&mut self, id: ConnectionId, name: &str) {
        if let Some(key) = self.clients[id].subscriptions.remove(name) {
            self.close_subscription(key);
        }
    }

    /// The names of a client's subscriptions to a destination.
    pub fn subscriptions_to(&self, id: ConnectionId, destination: &str) -> Vec<String> {
        let source = parse_destination(destination).ok();
        let is_to = |key: SubscriptionKey| {
            self.subscriptions[key].sources.iter().any(|(space, name)| Some((*space, name.as_str())) == source)
        };
        let all = self.clients[id].subscriptions.iter();
        all.filter(|(name, key)| *name == destination || is_to(**key)).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn close_subscription(&mut self, key: SubscriptionKey) {
        for (_, name) in self.subscriptions[key].sources.iter().filter(|(space, _)| *space == Space::Queue) {
            self.queue_patterns.remove(name, key);
        }
        for unacked in core::mem::take(&mut self.subscriptions[key].unacked).iter().filter(|unacked| !unacked.is_done) {
            self.release(&unacked.span(), true);
        }
        while let Some(&consumer) = self.subscriptions[key].consumers.back() {
            self.detach(consumer);
        }
        self.subscriptions.remove(key);
    }
}
