//! The list of topics, which exist only as far as they are sent to or subscribed to.

use super::listing::{Listing, Sieve};
use super::{Driver, Operator, Page, Result, Topic};
use crate::Broker;
use crate::engine::exchanges::TOPICS;
use crate::engine::retained::topic_of_fact;
use crate::engine::routing::Target;
use crate::engine::{Engine, LedgerTopic};
use crate::pattern::{Space, has_wildcard};
use alloc::{format, string::String, vec::Vec};
#[cfg(feature = "openapi")]
use std::prelude::rust_2024::*;

/// What to sort topics by: a field of theirs.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum TopicSort {
    #[default]
    Name,
    Subscribers,
    Durables,
    Published,
}

impl<D: Driver> Operator<D> {
    /// Lists the topics that were sent to lately or keep a message, and the patterns that are subscribed to.
    pub async fn topics(&self, listing: Listing, sort: TopicSort) -> Result<Page<Topic>> {
        let start = |Broker { engine, .. }: &mut Broker| {
            let prefix = LedgerTopic::Retained.key(&[]);
            let retained = engine.recall_all(&prefix).filter_map(|(key, _)| topic_of_fact(key)).map(String::from);
            (engine.feeds.keys().collect(), engine.topics.keys().cloned().chain(retained).collect::<Vec<_>>())
        };
        let (feeds, names) = self.step(start).await?;
        let add_pattern = |broker: &Broker, feed, names: &mut Vec<String>| {
            let subject = broker.engine.feeds.get(feed).and_then(|feed| feed.name.source.subject());
            names.extend(subject.filter(|(space, _)| *space == Space::Topic).map(|(_, name)| name.into()));
        };
        let mut names = self.fold(feeds, names, add_pattern).await?;
        names.sort_unstable();
        names.dedup();
        let rank = move |Broker { engine, .. }: &Broker, name: &String, sieve: &mut Sieve| {
            sieve.within(&[Space::Topic.prefix(), name])?;
            let number = match sort {
                TopicSort::Name => return sieve.by_text(name),
                TopicSort::Subscribers => engine.audience(name).0,
                TopicSort::Durables => engine.audience(name).1,
                TopicSort::Published => engine.published_to(name),
            };
            sieve.by_number(number, name)
        };
        self.list(listing, names, rank, |broker, name| Some(broker.engine.describe_topic(&name))).await
    }
}

impl Engine {
    fn describe_topic(&self, name: &str) -> Topic {
        let (subscribers, durables) = self.audience(name);
        let retained = self.recall(&LedgerTopic::Retained.key(&[name.as_bytes()])).is_some();
        Topic { name: format!("/topic/{name}"), subscribers, durables, published: self.published_to(name), retained }
    }

    fn published_to(&self, topic: &str) -> u64 {
        self.topics.get(topic).map_or(0, |traffic| traffic.published)
    }

    /// How many plain and how many durable subscriptions would get a topic's messages, or have this very pattern.
    fn audience(&self, name: &str) -> (u64, u64) {
        let mut targets = Vec::new();
        self.exchanges[TOPICS].collect(name, &mut targets);
        let is_pattern = has_wildcard(name);
        targets.into_iter().fold((0, 0), |(plain, durable), target| {
            let Target::Feed(feed) = target else { return (plain, durable + u64::from(!is_pattern)) };
            let feed = &self.feeds[feed];
            let count = self.readers.get(feed.transient).map_or(0, |readers| readers.backlogs.len() as u64);
            match feed.name.source.subject() {
                Some((_, pattern)) if is_pattern && pattern != name => (plain, durable),
                _ if feed.name.is_durable => (plain, durable + count),
                _ => (plain + count, durable),
            }
        })
    }
}
