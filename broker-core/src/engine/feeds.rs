//! The streams that all subscriptions with one pattern and selector share.

use super::backlog::BacklogKey;
use super::exchanges::TOPICS;
use super::lane::Lane;
use super::routing::Target;
use super::sharing::Mirror;
use super::{Engine, Notice};
use crate::log::{Keeping, Pressure, StreamKey};
use crate::map::Map;
use crate::message::Message;
use crate::pattern::{self, Space};
use crate::refusal::Code;
use crate::selector::Selector;
use alloc::collections::BTreeSet;
use alloc::{borrow::Cow, format, string::String, vec::Vec};
use serde::{Deserialize, Serialize};

slotmap::new_key_type! { pub(crate) struct FeedKey; }

/// Where a feed's messages come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Source {
    Exchange {
        exchange: String,
        key: String,
    },
    /// A queue upstream, which one subscription borrows from.
    Loans {
        queue: String,
        subscription: u64,
        prefetch: u32,
        is_exclusive: bool,
    },
}

impl Source {
    /// What policies and permissions know it as.
    pub fn subject(&self) -> Option<(Space, Cow<'_, str>)> {
        match self {
            Self::Exchange { exchange, key } => Some(subject_of(exchange, key)),
            Self::Loans { .. } => None,
        }
    }
}

/// What policies and permissions know an exchange's key as.
pub(super) fn subject_of<'a>(exchange: &str, key: &'a str) -> (Space, Cow<'a, str>) {
    if exchange == TOPICS { (Space::Topic, key.into()) } else { (Space::Exchange, format!("{exchange}/{key}").into()) }
}

/// All that decides which messages a feed gets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FeedName {
    pub source: Source,
    pub selector: Option<String>,
    /// The identity of a client whose own messages it leaves out.
    pub except: Option<String>,
    pub is_durable: bool,
    /// Whether links mirror it as a plain subscription, although it is durable here.
    pub has_plain_mirrors: bool,
}

#[derive(Debug)]
pub(crate) struct Feed {
    pub name: FeedName,
    pub selector: Option<Selector>,
    /// Only a durable feed has one.
    pub persistent: Option<StreamKey>,
    pub transient: StreamKey,
    /// Its subscriptions that have a consumer.
    pub online: BTreeSet<BacklogKey>,
    /// Its subscriptions that have a limit, which a publish must look at one by one.
    pub bounded: BTreeSet<BacklogKey>,
    /// The shortest time to live that any of its subscriptions has had.
    pub ttl_ms: Option<u64>,
    pub sweep_at_ms: Option<u64>,
    pub mirrors: Vec<Mirror>,
    /// The upstream's id for each position that is on loan.
    pub loans: Map<u64, Vec<u8>>,
    pub is_awake: bool,
}

impl Feed {
    /// Whether it gets the same messages as a feed with this name and selector would, however those are spelt.
    pub fn is_equivalent_to(&self, name: &FeedName, selector: Option<&Selector>) -> bool {
        let same_source = match (self.name.source.subject(), name.source.subject()) {
            (Some((Space::Topic, own)), Some((Space::Topic, other))) => pattern::are_equivalent(&own, &other),
            _ => self.name.source == name.source,
        };
        let same_selector = match (&self.selector, selector) {
            (Some(own), Some(other)) => own.is_equivalent_to(other),
            (own, other) => own.is_none() && other.is_none(),
        };
        let rest = FeedName { source: self.name.source.clone(), selector: self.name.selector.clone(), ..name.clone() };
        same_source && same_selector && rest == self.name
    }

    #[inline]
    pub fn accepts(&self, message: &Message<'_>, sender: &str) -> bool {
        self.name.except.as_deref() != Some(sender)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&|name| message.header(name)))
    }

    #[inline]
    pub fn stream_for(&self, message: &Message<'_>) -> StreamKey {
        self.persistent.filter(|_| message.is_persistent()).unwrap_or(self.transient)
    }
}

impl Engine {
    /// The feed with this name. A new durable one continues the `stored` stream, if there is one.
    pub(super) fn open_feed(
        &mut self,
        name: FeedName,
        selector: Option<Selector>,
        stored: Option<StreamKey>,
    ) -> FeedKey {
        if let Some(&key) = self.feed_names.get(&name) {
            return key;
        }
        let persistent = name.is_durable.then(|| stored.unwrap_or_else(|| self.log.create_stream(Keeping::Journal)));
        let transient = self.log.create_stream(if name.is_durable { Keeping::Temp } else { Keeping::MemoryOnly });
        let mirrors = self.mirrors_for(&name, persistent.unwrap_or(transient));
        let has_mirrors = !mirrors.is_empty();
        let key = self.feeds.insert(Feed {
            name: name.clone(),
            selector,
            persistent,
            transient,
            online: BTreeSet::new(),
            bounded: BTreeSet::new(),
            ttl_ms: None,
            sweep_at_ms: None,
            mirrors,
            loans: self.secret.map(),
            is_awake: false,
        });
        if let Source::Exchange { exchange, key: binding_key } = &name.source
            && let Some(router) = self.exchanges.get_mut(exchange)
        {
            router.insert(binding_key, Target::Feed(key));
            self.generation += 1;
        }
        self.feed_names.insert(name, key);
        self.notices.extend(has_mirrors.then_some(Notice::FeedAdded(key)));
        key
    }

    /// Gives a new subscription its lanes, which start at the feed's end.
    pub(super) fn join_feed(&mut self, feed: FeedKey, key: BacklogKey) {
        for stream in self.feeds[feed].persistent.into_iter().chain([self.feeds[feed].transient]) {
            self.add_lane(key, Lane::at_end(stream, &self.log));
        }
        self.apply_settings(key);
    }

    /// Forgets a subscription whose lanes are gone, and the feed with its last one.
    pub(super) fn leave_feed(&mut self, feed: FeedKey, key: BacklogKey) {
        let state = &mut self.feeds[feed];
        state.online.remove(&key);
        state.bounded.remove(&key);
        if self.readers.contains_key(state.transient) {
            return;
        }
        let Some(state) = self.feeds.remove(feed) else { return };
        if let Source::Exchange { exchange, key } = &state.name.source
            && let Some(router) = self.exchanges.get_mut(exchange)
        {
            router.remove(key, Target::Feed(feed));
            self.generation += 1;
        }
        self.feed_names.remove(&state.name);
        self.notices.extend((!state.mirrors.is_empty()).then_some(Notice::FeedRemoved(feed)));
    }

    pub(super) fn tell_feed_of_settings(&mut self, feed: FeedKey, key: BacklogKey) {
        let (feed, settings) = (&mut self.feeds[feed], &self.backlogs[key].settings);
        feed.ttl_ms = feed.ttl_ms.into_iter().chain(settings.message_ttl_ms).min();
        // A plain subscriber never holds a producer back.
        if settings.is_bounded() && (feed.name.is_durable || settings.drops_oldest()) {
            feed.bounded.insert(key);
        }
    }

    #[inline]
    pub(super) fn wake_feed(&mut self, key: FeedKey) {
        if !core::mem::replace(&mut self.feeds[key].is_awake, true) {
            self.awake_feeds.push(key);
        }
    }

    pub(super) fn wake_feeds(&mut self) {
        while let Some(key) = self.awake_feeds.pop() {
            let Some(feed) = self.feeds.get_mut(key) else { continue };
            feed.is_awake = false;
            for &key in feed.online.iter().chain(&feed.bounded) {
                if !core::mem::replace(&mut self.backlogs[key].is_awake, true) {
                    self.awake.push_back(key);
                }
            }
            if !feed.name.is_durable && matches!(feed.name.source, Source::Exchange { .. }) {
                self.evict_laggards(key);
            }
        }
    }

    /// A plain feed lives in memory alone, so a subscriber that holds too much of it has to go.
    fn evict_laggards(&mut self, key: FeedKey) {
        let (limits, stream) = (&self.config.limits, self.feeds[key].transient);
        let usual = limits.subscriber_lag_bytes.min(limits.memory_bytes / 2);
        // Many feeds can fill memory between them, each within its own bound.
        let bound = if self.log.pressure() == Pressure::Low { usual } else { usual / 16 };
        let is_over = |engine: &Self| engine.log.stream(stream).resident_bytes() > bound;
        if !is_over(self) {
            return;
        }
        self.tidy(stream);
        let behind = |key: BacklogKey| self.backlogs[key].depth(&self.log).messages();
        let most = self.feeds[key].online.iter().map(|&key| behind(key)).max().filter(|_| is_over(self));
        // A subscriber with room for more has only not had its turn, as after one very large message.
        let is_laggard = |&&key: &&BacklogKey| {
            let backlog = &self.backlogs[key];
            let is_holding = backlog.turns.is_empty() || backlog.depth(&self.log).taken_bytes > bound;
            most.is_some_and(|most| behind(key) > (most / 2).max(2)) && is_holding
        };
        for &backlog in self.feeds[key].online.iter().filter(is_laggard) {
            for &consumer in &self.backlogs[backlog].consumers {
                let reason = format!(
                    "this subscriber fell more than {bound} bytes behind its topic, the limit on subscriber lag; \
                     read faster, or use a durable subscription"
                );
                let client = self.subscriptions[self.consumers[consumer].subscription].client;
                self.notices.push_back(Notice::Evict(client, Code::SlowConsumer.because(reason)));
            }
        }
    }
}
