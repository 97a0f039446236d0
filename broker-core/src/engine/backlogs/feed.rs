//! The streams that all subscriptions with one pattern and selector share.

use super::borrowed::Borrowed;
use super::lane::Lane;
use super::{Backlogs, Timer};
use crate::engine::commit::Commit;
use crate::engine::definitions::FeedName;
use crate::engine::keys::{BacklogKey, FeedKey};
use crate::engine::timers::Deadline;
use crate::log::{Keeping, StreamKey};
use crate::message::{Codecs, Message};
use crate::pattern::{self, Space};
use crate::selector::Selector;
use alloc::{boxed::Box, collections::BTreeSet, rc::Rc};

#[derive(Debug)]
pub(crate) struct Feed {
    pub(super) name: Rc<FeedName>,
    selector: Option<Rc<Selector>>,
    /// Only a durable feed has one.
    pub(super) persistent: Option<StreamKey>,
    pub(super) transient: StreamKey,
    /// Its subscriptions that have a consumer.
    online: BTreeSet<BacklogKey>,
    /// Its subscriptions that have a limit, which a publish must look at one by one.
    pub(super) bounded: BTreeSet<BacklogKey>,
    /// The shortest time to live that any of its subscriptions has had.
    pub(super) ttl_ms: Option<u64>,
    pub(super) sweep_timer: Option<Deadline>,
    pub(super) borrowed: Option<Box<Borrowed>>,
    is_awake: bool,
}

impl Feed {
    pub fn name(&self) -> &Rc<FeedName> {
        &self.name
    }

    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_deref()
    }

    #[inline]
    pub fn is_durable(&self) -> bool {
        self.persistent.is_some()
    }

    /// The stream that lasts as long as the feed does.
    pub fn main_stream(&self) -> StreamKey {
        self.persistent.unwrap_or(self.transient)
    }

    pub fn online(&self) -> &BTreeSet<BacklogKey> {
        &self.online
    }

    #[inline]
    pub fn bounded(&self) -> &BTreeSet<BacklogKey> {
        &self.bounded
    }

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
        same_source && same_selector && rest == *self.name
    }

    /// Whether it may leave out some of the messages that are routed to it.
    pub fn is_selective(&self) -> bool {
        self.selector.is_some() || self.name.except.is_some()
    }

    /// `sender` is the identity of the client that the message comes from, or empty.
    pub fn accepts(&self, message: &Message<'_>, codecs: &Codecs, sender: &str) -> bool {
        self.name.except.as_deref() != Some(sender)
            && self.selector.as_ref().is_none_or(|selector| selector.selects(&message.view(codecs)))
    }

    #[inline]
    pub fn stream_for(&self, message: &Message<'_>) -> StreamKey {
        self.persistent.filter(|_| message.is_persistent()).unwrap_or(self.transient)
    }

    pub(super) fn set_online(&mut self, key: BacklogKey, is_online: bool) {
        if is_online {
            self.online.insert(key);
        } else if self.online.remove(&key) && self.online.is_empty() {
            // An emptied set keeps its last node.
            self.online = BTreeSet::new();
        }
    }
}

impl Backlogs {
    #[inline]
    pub fn feed(&self, key: FeedKey) -> &Feed {
        &self.feeds[key]
    }

    pub fn get_feed(&self, key: FeedKey) -> Option<&Feed> {
        self.feeds.get(key)
    }

    /// How many subscriptions read a feed.
    pub fn subscribers(&self, key: FeedKey) -> usize {
        self.streams.get(self.feeds[key].transient).map_or(0, |stream| stream.readers.len())
    }

    /// Makes a feed, which a subscription must join at once. A durable one continues the `stored` stream, if given.
    pub fn create_feed(
        &mut self,
        commit: &mut Commit,
        name: Rc<FeedName>,
        selector: Option<Rc<Selector>>,
        stored: Option<StreamKey>,
    ) -> FeedKey {
        let log = commit.log_mut();
        self.feeds.insert(Feed {
            persistent: name.is_durable.then(|| stored.unwrap_or_else(|| log.create_stream(Keeping::Journal))),
            transient: log.create_stream(if name.is_durable { Keeping::Temp } else { Keeping::MemoryOnly }),
            name,
            selector,
            online: BTreeSet::new(),
            bounded: BTreeSet::new(),
            ttl_ms: None,
            sweep_timer: None,
            borrowed: None,
            is_awake: false,
        })
    }

    /// Gives a subscription the lanes of its feed that it lacks. They start at the feed's end.
    pub fn join_feed(&mut self, commit: &Commit, key: BacklogKey) {
        let feed = &self.feeds[self.backlogs[key].feed().expect("only a subscription joins a feed")];
        for stream in feed.persistent.into_iter().chain([feed.transient]) {
            if self.backlogs[key].lanes.iter().all(|lane| lane.stream != stream) {
                self.add_lane(key, Lane::at_end(stream, commit.log()));
            }
        }
    }

    /// Forgets a subscription whose lanes are gone. Removes and gives the feed if that was its last.
    pub(super) fn leave_feed(&mut self, key: FeedKey, subscription: BacklogKey) -> Option<Feed> {
        self.feeds[key].bounded.remove(&subscription);
        if self.subscribers(key) > 0 {
            return None;
        }
        self.timers.reset(&mut self.feeds[key].sweep_timer, None, Timer::SweepFeed(key));
        self.feeds.remove(key)
    }

    #[inline]
    pub(super) fn wake_feed(&mut self, key: FeedKey) {
        if !core::mem::replace(&mut self.feeds[key].is_awake, true) {
            self.awake_feeds.push_back(key);
        }
    }

    /// Wakes the subscriptions of the next feed that has had a message, and gives that feed.
    #[inline]
    pub fn wake_next_feed(&mut self) -> Option<FeedKey> {
        loop {
            let key = self.awake_feeds.pop_front()?;
            let Some(feed) = self.feeds.get_mut(key) else { continue };
            feed.is_awake = false;
            for &subscription in feed.online.iter().chain(&feed.bounded) {
                if !core::mem::replace(&mut self.backlogs[subscription].is_awake, true) {
                    self.awake.push_back(subscription);
                }
            }
            return Some(key);
        }
    }
}
