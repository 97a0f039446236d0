//! The list of topics, which exist only as far as they are sent to or subscribed to.

use super::listing::{Listing, Sieve};
use super::{Driver, Operator, Page, Result, Topic};
use crate::Broker;

use crate::engine::Engine;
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
    Entries,
}

impl<D: Driver> Operator<D> {
    /// Lists the topics that were sent to lately or keep a message, and the patterns that are subscribed to.
    pub async fn topics(&self, listing: Listing, sort: TopicSort) -> Result<Page<Topic>> {
        let start = |Broker { engine, .. }: &mut Broker| {
            let (catalog, retained) = (engine.catalog(), engine.tables().topics());
            (catalog.feeds().collect(), catalog.counted_topics().chain(retained).map(String::from).collect::<Vec<_>>())
        };
        let (feeds, names) = self.step(start).await?;
        let add_pattern = |broker: &Broker, feed, names: &mut Vec<String>| {
            let subject = broker.engine.backlogs().get_feed(feed).and_then(|feed| feed.name().source.subject());
            names.extend(subject.filter(|(space, _)| *space == Space::Topic).map(|(_, name)| name.into()));
        };
        let mut names = self.fold(feeds, names, add_pattern).await?;
        names.sort_unstable();
        names.dedup();
        let rank = move |Broker { engine, .. }: &Broker, name: &String, sieve: &mut Sieve| {
            sieve.within(&[Space::Topic.prefix(), name])?;
            let number = match sort {
                TopicSort::Name => return sieve.by_text(name),
                TopicSort::Subscribers => audience(engine, name).0,
                TopicSort::Durables => audience(engine, name).1,
                TopicSort::Published => engine.catalog().published_to(name),
                TopicSort::Entries => engine.tables().len_of(name),
            };
            sieve.by_number(number, name)
        };
        self.list(listing, names, rank, |broker, name| Some(describe_topic(&broker.engine, &name))).await
    }
}

fn describe_topic(engine: &Engine, name: &str) -> Topic {
    let ((subscribers, durables), published) = (audience(engine, name), engine.catalog().published_to(name));
    let entries = engine.tables().len_of(name);
    Topic { name: format!("/topic/{name}"), subscribers, durables, published, retained: entries > 0, entries }
}

/// How many plain and how many durable subscriptions would get a topic's messages, or have this very pattern.
fn audience(engine: &Engine, name: &str) -> (u64, u64) {
    let ((feeds, bindings), is_pattern) = (engine.catalog().audience_of(name), has_wildcard(name));
    let others = if is_pattern { (0, 0) } else { (engine.consumers().watchers_of(name), bindings) };
    feeds.into_iter().fold(others, |(plain, durable), key| {
        let (feed, count) = (engine.backlogs().feed(key), engine.backlogs().subscribers(key) as u64);
        match feed.name().source.subject() {
            Some((_, pattern)) if is_pattern && pattern != name => (plain, durable),
            _ if feed.is_durable() => (plain, durable + count),
            _ => (plain + count, durable),
        }
    })
}
