//! Lists, creates, pauses, purges and deletes queues.

use super::clients::connection_name;
use super::listing::{Listing, Rank, Sieve};
use super::{Consumer, Driver, Operator, Page, Queue, QueueDetail, Result, one_destination, reports};
use crate::Broker;
use crate::config::{Binding, Settings};
use crate::engine::backlog::{Backlog, BacklogKey};
use crate::engine::queues::is_system_queue;
use crate::engine::routing::parse_destination;
use crate::engine::{Engine, Notice};
use crate::excerpt::Excerpt;
use crate::pattern::{Space, has_wildcard};
use crate::refusal::Code;
use alloc::{format, string::String};
#[cfg(feature = "openapi")]
use std::prelude::rust_2024::*;

/// How many consumers and bindings a queue's detail has.
const DETAILS: usize = 100;

/// What to sort queues by: a field of theirs.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum QueueSort {
    #[default]
    Name,
    Ready,
    Unacked,
    Consumers,
    Bytes,
    OldestAgeMs,
    Stuck,
}

impl<D: Driver> Operator<D> {
    /// Lists the queues.
    pub async fn queues(&self, listing: Listing, sort: QueueSort) -> Result<Page<Queue>> {
        let keys = self.step(|broker| broker.engine.queues.values().copied().collect()).await?;
        self.list(listing, keys, move |broker, &key, sieve| broker.engine.rank_queue(key, sort, sieve), describe_queue)
            .await
    }

    /// One queue, with what is attached to it.
    pub async fn queue(&self, queue: String) -> Result<QueueDetail> {
        self.step(move |broker| detail(broker, &queue)).await?
    }

    /// Makes a queue that stays even while it is empty and unused. `arguments` replace those that it has.
    pub async fn create_queue(&self, queue: String, arguments: Option<Settings>) -> Result<QueueDetail> {
        arguments.as_ref().map_or(Ok(()), check_arguments)?;
        let create = move |broker: &mut Broker| {
            let engine = &mut broker.engine;
            let key = engine.open_named_queue(&queue)?;
            engine.backlogs[key].queue_mut().into_iter().for_each(|queue| queue.is_declared = true);
            engine.note_redefined(key);
            arguments.into_iter().for_each(|arguments| engine.set_arguments(key, arguments));
            detail(broker, &queue)
        };
        let created = self.step(create).await??;
        self.sync().await.map(|()| created)
    }

    /// Stops a queue's deliveries, or lets them go on.
    pub async fn set_paused(&self, queue: String, is_paused: bool) -> Result<()> {
        self.change(move |engine| {
            let key = engine.find_queue(&queue)?;
            engine.backlogs[key].is_paused = is_paused;
            engine.note_redefined(key);
            engine.watch_idleness(key);
            engine.wake(key);
            Ok(())
        })
        .await
    }

    /// Discards a queue's messages, even those that consumers hold, and tells how many there were.
    pub async fn purge(&self, queue: String) -> Result<u64> {
        self.change(move |engine| {
            let key = engine.find_queue(&queue)?;
            let messages = engine.purge(key);
            engine.report_discard(key, messages, "an operator purged it");
            Ok(messages)
        })
        .await
    }

    /// Deletes a queue. Those who consume it by name are disconnected, or they would wait for ever.
    pub async fn delete_queue(&self, queue: String) -> Result<()> {
        self.change(move |engine| engine.delete_queue(&queue)).await
    }
}

impl Engine {
    pub(super) fn find_queue(&self, destination: &str) -> Result<BacklogKey> {
        let name = queue_name(parse_destination(destination)?, destination)?;
        let missing = || Code::NotFound.because(format!("there is no queue {}", Excerpt(&format!("/queue/{name}"))));
        self.queues.get(name).copied().ok_or_else(missing)
    }

    /// Finds or creates the queue that an operator names.
    pub(super) fn open_named_queue(&mut self, destination: &str) -> Result<BacklogKey> {
        let name = queue_name(one_destination(destination)?, destination)?;
        let invalid = |why| Err(Code::Invalid.because(format!("{} {why}", Excerpt(destination))));
        if has_wildcard(name) {
            invalid("has a wildcard, so it names no single queue")
        } else if is_system_queue(name) {
            invalid("is an outbox, which only its link sets up")
        } else {
            Ok(self.open_unowned_queue(name))
        }
    }

    fn delete_queue(&mut self, destination: &str) -> Result<()> {
        let (key, quoted) = (self.find_queue(destination)?, Excerpt(destination));
        if self.outboxes.contains(&key) {
            return Err(Code::InUse.because(format!("{quoted} is a link's outbox, which can only be purged")));
        }
        for &consumer in &self.backlogs[key].consumers {
            let subscription = &self.subscriptions[self.consumers[consumer].subscription];
            if subscription.sources.iter().any(|(space, name)| *space != Space::Queue || !has_wildcard(name)) {
                let refusal = Code::Closed.because(format!("an operator deleted the queue {quoted}"));
                self.notices.push_back(Notice::Evict(subscription.client, refusal));
            }
        }
        self.discard_backlog(key, "an operator deleted it");
        Ok(())
    }

    fn rank_queue(&self, key: BacklogKey, sort: QueueSort, sieve: &mut Sieve) -> Option<Rank> {
        let backlog = self.backlogs.get(key)?;
        let name = &backlog.queue()?.name;
        sieve.within(&[Space::Queue.prefix(), name])?;
        let depth = || backlog.depth(&self.log);
        let number = match sort {
            QueueSort::Name => return sieve.by_text(name),
            QueueSort::Ready => depth().ready,
            QueueSort::Unacked => depth().taken,
            QueueSort::Consumers => backlog.consumers.len() as u64,
            QueueSort::Bytes => depth().bytes(),
            QueueSort::OldestAgeMs => self.oldest_age_ms(backlog).unwrap_or(0),
            QueueSort::Stuck => self.diagnose(backlog, depth()).map_or(0, |_| 1 + depth().ready),
        };
        sieve.by_number(number, name)
    }

    pub(super) fn oldest_age_ms(&self, backlog: &Backlog) -> Option<u64> {
        let holding = backlog.lanes.iter().filter(|lane| lane.settled.floor() < lane.end(&self.log));
        let sent_ms = holding.filter_map(|lane| self.log.timestamp_ms(lane.stream, lane.settled.floor())).min()?;
        Some(self.now.unix_ms.saturating_sub(sent_ms))
    }
}

fn queue_name<'a>((space, name): (Space, &'a str), destination: &str) -> Result<&'a str> {
    let refusal = || Code::Invalid.because(format!("{} is not a queue", Excerpt(destination)));
    (space == Space::Queue).then_some(name).ok_or_else(refusal)
}

fn check_arguments(arguments: &Settings) -> Result<()> {
    if arguments.high_water_percent.is_some_and(|percent| !(1..=100).contains(&percent)) {
        return Err(Code::Invalid.because("high_water_percent must be from 1 to 100"));
    }
    if arguments.expires_ms == Some(0) {
        return Err(Code::Invalid.because("expires_ms is 0, which would remove the queue at once"));
    }
    let target = arguments.dead_letter.as_deref().filter(|target| !target.is_empty());
    target.map(one_destination).transpose().map(drop)
}

pub(super) fn describe_backlog(broker: &Broker, backlog: &Backlog) -> reports::Backlog {
    let (engine, depth) = (&broker.engine, backlog.depth(&broker.engine.log));
    reports::Backlog {
        ready: depth.ready,
        unacked: depth.taken,
        bytes: depth.bytes(),
        consumers: backlog.consumers.len() as u64,
        oldest_age_ms: engine.oldest_age_ms(backlog),
        stuck: engine.diagnose(backlog, depth).map(|diagnosis| diagnosis.explain(broker)),
    }
}

pub(super) fn describe_queue(broker: &Broker, key: BacklogKey) -> Option<Queue> {
    let backlog = broker.engine.backlogs.get(key)?;
    Some(Queue {
        name: format!("/queue/{}", backlog.queue()?.name),
        backlog: describe_backlog(broker, backlog),
        paused: backlog.is_paused,
        published: backlog.counters.published,
        acked: backlog.counters.acked,
    })
}

fn detail(broker: &Broker, destination: &str) -> Result<QueueDetail> {
    let engine = &broker.engine;
    let key = engine.find_queue(destination)?;
    let (backlog, queue) = (&engine.backlogs[key], describe_queue(broker, key).expect("the key is a queue's"));
    let attached = backlog.consumers.iter().take(DETAILS).map(|&consumer| {
        let subscription = &engine.subscriptions[engine.consumers[consumer].subscription];
        Consumer {
            connection: connection_name(broker, subscription.client),
            subscription: subscription.name.clone(),
            selector: subscription.selector.as_ref().map(|selector| selector.text().into()),
            unacked: subscription.in_flight.into(),
            prefetch: subscription.prefetch.into(),
        }
    });
    let bindings = backlog.queue().into_iter().flat_map(|queue| &queue.bindings).take(DETAILS);
    let bindings =
        bindings.map(|it| Binding { exchange: it.exchange.clone(), key: it.key.clone(), queue: queue.name.clone() });
    let (attached, bindings) = (attached.collect(), bindings.collect());
    Ok(QueueDetail { queue, attached, bindings, settings: Settings::clone(&backlog.settings) })
}
