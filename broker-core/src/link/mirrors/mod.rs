//! Keeps a subscription upstream for each shared feed.

mod arrivals;
mod borrowed;

use super::dialect::{Dialect, error_of, reason};
use crate::engine::{Engine, FactKind, FeedKey, Mirror};
use crate::log::BatchId;
use crate::map::{Map, Secret};
use crate::session::Context;
use crate::stomp::frame::{self, Frame, parse_decimal};
use crate::{Event, LinkError, LinkEvent};
use alloc::string::{String, ToString};
use alloc::{boxed::Box, collections::VecDeque, format, vec::Vec};
use borrowed::{Return, Step};

// What receipt ids begin with.
const SUBSCRIBED: u8 = b'm';
const REMOVED: u8 = b'u';
const ACKED: u8 = b'a';
/// What is stored of a durable mirror whose upstream gives no id.
const NO_ID: u64 = 1;
/// An upstream drops a durable mirror that has been away for 90 days.
const EXPIRES_MS: &str = "7776000000";
/// Redeliveries come first, so an id that has not come again this long after the last of them never will.
const FORGET_AFTER_MS: u64 = 60_000;

#[derive(Debug)]
struct Live {
    feed: FeedKey,
    mirror: Mirror,
    is_confirmed: bool,
    /// Its id upstream, if it is durable and the upstream tells.
    upstream_id: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Mirrors {
    link: usize,
    /// The link's name, which its facts are kept under.
    name: String,
    dialect: Dialect,
    live: Map<String, Live>,
    /// The names and SUBSCRIBEs of the durable mirrors to make, each once its batch is synced.
    wanted: VecDeque<(BatchId, String, Vec<u8>)>,
    /// The names and destinations of the durable mirrors to remove, each once its batch is synced.
    unwanted: VecDeque<(BatchId, String, String)>,
    /// The keys of the stored facts of the mirrors that are being removed, by name.
    removing: Map<String, Vec<u8>>,
    /// MESSAGEs that wait for room here. The upstream's prefetch bounds them.
    held: VecDeque<Box<[u8]>>,
    /// The ids to ack, each once its batch is synced.
    acks: VecDeque<(BatchId, Vec<u8>)>,
    /// The ids to forget, each once the ack with this number has its receipt.
    acked: VecDeque<(u64, Vec<u8>)>,
    acks_sent: u64,
    /// The ids of the messages borrowed on this connection, each with its feed.
    borrowed: Map<Vec<u8>, FeedKey>,
    returns: VecDeque<Return>,
    /// Whether the upstream holds messages for a subscription that has ended. RabbitMQ frees them only at a close.
    has_stranded: bool,
    /// When this connection began on the wall clock, and when to forget earlier ids on the monotonic one.
    forget: Option<(u64, u64)>,
    pub has_progressed: bool,
}

impl Mirrors {
    pub fn new(link: usize, dialect: Dialect, secret: Secret, engine: &Engine) -> Self {
        Self {
            link,
            name: engine.config().links[link].name.clone(),
            dialect,
            live: secret.map(),
            wanted: VecDeque::new(),
            unwanted: VecDeque::new(),
            removing: secret.map(),
            held: VecDeque::new(),
            acks: VecDeque::new(),
            acked: VecDeque::new(),
            acks_sent: 0,
            borrowed: secret.map(),
            returns: VecDeque::new(),
            has_stranded: false,
            forget: Some((engine.now().unix_ms, engine.now().monotonic_ms + FORGET_AFTER_MS)),
            has_progressed: false,
        }
    }

    fn mirror_key(&self, name: &str, destination: &str) -> Vec<u8> {
        FactKind::Mirror.key(&[self.name.as_bytes(), name.as_bytes(), destination.as_bytes()])
    }

    fn received_key(&self, id: &[u8]) -> Vec<u8> {
        FactKind::Received.key(&[self.name.as_bytes(), id])
    }

    fn forget_where(&self, engine: &mut Engine, topic: FactKind, is_stale: impl Fn(u64) -> bool) {
        let prefix = topic.key(&[self.name.as_bytes()]);
        let stale =
            engine.commit().recall_all(&prefix).filter(|(_, value)| is_stale(*value)).map(|(key, _)| key.to_vec());
        stale.collect::<Vec<_>>().iter().for_each(|key| engine.commit_mut().remember(key, None));
    }

    /// Another store is behind the link's addresses, so nothing that was known of the last one holds.
    pub fn start_afresh(&self, cx: &mut Context<'_>) {
        self.forget_where(cx.engine, FactKind::Received, |_| true);
        self.forget_where(cx.engine, FactKind::Mirror, |_| true);
        let reason = "the upstream has another store than before, so what the last one held for this link is gone";
        cx.wires.events.push_back(Event::Link(self.link, LinkEvent::Gap(reason.into())));
    }

    /// Whether every SUBSCRIBE and UNSUBSCRIBE has had its answer.
    pub fn is_settled(&self) -> bool {
        self.removing.is_empty() && self.live.values().all(|live| live.is_confirmed)
    }

    pub fn has_any(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn removals(&self) -> usize {
        self.removing.len()
    }

    pub fn has_unsynced(&self, engine: &Engine) -> bool {
        self.acks.iter().any(|(batch, _)| !engine.is_synced(*batch))
    }

    /// Subscribes for every feed, and removes the durable mirrors whose feeds went while the link was down.
    pub fn open_all(&mut self, cx: &mut Context<'_>) {
        cx.engine.catalog().mirrored_feeds().into_iter().for_each(|feed| self.open(cx, feed));
        let prefix = FactKind::Mirror.key(&[self.name.as_bytes()]);
        let known = cx
            .engine
            .commit()
            .recall_all(&prefix)
            .map(|(key, _)| String::from_utf8_lossy(&key[prefix.len()..]).into_owned());
        for known in known.collect::<Vec<_>>() {
            let Some((name, destination)) = known.trim_end_matches('\0').split_once('\0') else { continue };
            if !self.live.contains_key(name) {
                // RabbitMQ removes only a subscription that is live.
                if self.dialect == Dialect::RabbitMq {
                    cx.write(|bytes| bytes.extend(self.subscription(name, destination, true, &[])));
                }
                self.remove_when_synced(cx, name, destination);
            }
        }
    }

    pub fn open(&mut self, cx: &mut Context<'_>, feed: FeedKey) {
        for mirror in cx.engine.mirrors_mut(feed).iter_mut().filter(|mirror| mirror.link == self.link) {
            mirror.is_nack_final = self.dialect == Dialect::ActiveMq;
        }
        for mirror in cx.engine.catalog().mirrors(feed).to_vec() {
            if mirror.link != self.link || self.live.contains_key(&mirror.name) {
                continue;
            }
            let (receipt, prefetch) = (
                format!("{}{}", char::from(SUBSCRIBED), mirror.name),
                mirror.borrows.map(|(count, _)| count.to_string()),
            );
            let mut extra = Vec::from([("receipt", receipt.as_str())]);
            extra.extend(mirror.wants_retained.then_some(("activemq.retroactive", "true")));
            extra.extend(mirror.selector.as_deref().map(|selector| ("selector", selector)));
            if let Some(prefetch) = &prefetch {
                extra.extend([
                    ("ack", "client-individual"),
                    ("prefetch-count", prefetch),
                    ("activemq.prefetchSize", prefetch),
                ]);
                extra.extend(
                    mirror.borrows.filter(|(_, is_exclusive)| *is_exclusive).map(|_| ("activemq.exclusive", "true")),
                );
            }
            let frame = self.subscription(&mirror.name, &mirror.destination, mirror.is_durable, &extra);
            let key = self.mirror_key(&mirror.name, &mirror.destination);
            if mirror.is_durable && cx.engine.commit().recall(&key) <= Some(0) {
                // Stored before it is asked for, so that it is removed even if a crash takes its feed.
                cx.engine.commit_mut().remember(&key, Some(0));
                self.wanted.push_back((cx.engine.commit_mut().log_mut().hurry_all(), mirror.name.clone(), frame));
            } else {
                cx.write(|bytes| bytes.extend(frame));
            }
            self.live.insert(mirror.name.clone(), Live { feed, mirror, is_confirmed: false, upstream_id: None });
        }
    }

    fn subscription(&self, name: &str, destination: &str, is_durable: bool, extra: &[(&str, &str)]) -> Vec<u8> {
        let destination = self.dialect.pattern(destination);
        let mut headers = Vec::from([("id", name), ("destination", &destination)]);
        if is_durable {
            headers.extend(self.durable_headers(name));
            headers.extend([("ack", "client-individual"), ("x-expires", EXPIRES_MS)]);
            headers.extend((self.dialect == Dialect::RabbitMq).then_some(("prefetch-count", "1000")));
        }
        let mut bytes = Vec::new();
        frame::write(&mut bytes, "SUBSCRIBE", headers.into_iter().chain(extra.iter().copied()), b"");
        bytes
    }

    fn durable_headers<'a>(&self, name: &'a str) -> Vec<(&'a str, &'a str)> {
        match self.dialect {
            Dialect::RabbitMq => [("durable", "true"), ("auto-delete", "false")].into(),
            Dialect::Mantou | Dialect::ActiveMq => [("activemq.subscriptionName", name)].into(),
        }
    }

    pub fn close(&mut self, cx: &mut Context<'_>, feed: FeedKey) {
        let borrowed = self.borrowed.len();
        self.borrowed.retain(|_, borrower| *borrower != feed);
        self.has_stranded |= self.dialect == Dialect::RabbitMq && self.borrowed.len() < borrowed;
        let last_of_feed = |live: &Map<String, Live>| live.values().rposition(|live| live.feed == feed);
        while let Some(index) = last_of_feed(&self.live) {
            let (name, Live { mirror, .. }) = self.live.remove_index(index);
            self.make_wanted(cx, |wanted| wanted == name);
            if mirror.borrows.is_some() {
                self.after_outbox(cx, Step::Unsubscribe(name));
                self.return_borrowed(cx, false);
                continue;
            }
            self.send_acks(cx);
            // ActiveMQ removes only a subscription that is detached.
            if !mirror.is_durable || self.dialect == Dialect::ActiveMq {
                cx.write(|bytes| frame::write(bytes, "UNSUBSCRIBE", [("id", name.as_str())], b""));
            }
            if mirror.is_durable {
                self.remove_when_synced(cx, &name, &mirror.destination);
            }
        }
    }

    /// Until the end of its feed is synced, a crash would bring the feed back with nothing collecting for it upstream.
    fn remove_when_synced(&mut self, cx: &mut Context<'_>, name: &str, destination: &str) {
        self.unwanted.push_back((cx.engine.commit_mut().log_mut().hurry_all(), name.into(), destination.into()));
    }

    /// Asks for the mirrors that are stored, or else `cannot_wait`.
    fn make_wanted(&mut self, cx: &mut Context<'_>, cannot_wait: impl Fn(&str) -> bool) {
        self.wanted.retain(|(batch, name, frame)| {
            // A store that is too full to write is emptied by sending, which may wait for the mirrors.
            let is_due = cx.engine.is_synced(*batch) || cx.engine.log().stuck().is_some() || cannot_wait(name);
            if is_due {
                cx.write(|bytes| bytes.extend_from_slice(frame));
            }
            !is_due
        });
    }

    fn remove_unwanted(&mut self, cx: &mut Context<'_>) {
        while let Some((_, name, to)) = self.unwanted.pop_front_if(|(batch, ..)| cx.engine.is_synced(*batch)) {
            self.remove(cx, &name, &to);
        }
    }

    fn remove(&mut self, cx: &mut Context<'_>, name: &str, destination: &str) {
        let (receipt, key) = (format!("{}{name}", char::from(REMOVED)), self.mirror_key(name, destination));
        let headers = [("id", name), ("receipt", &receipt)].into_iter().chain(self.durable_headers(name));
        cx.write(|bytes| frame::write(bytes, "UNSUBSCRIBE", headers, b""));
        // Another broker closes the connection if it has no such subscription, so it is asked only once.
        if self.dialect != Dialect::Mantou {
            cx.engine.commit_mut().remember(&key, None);
        }
        self.removing.insert(name.into(), key);
    }

    pub fn confirm(&mut self, cx: &mut Context<'_>, kind: u8, id: &[u8], receipt: &Frame<'_>) {
        let name = str::from_utf8(id).unwrap_or_default();
        match kind {
            ACKED => {
                while let Some((_, id)) = self.acked.pop_front_if(|(number, _)| Some(*number) <= parse_decimal(id)) {
                    cx.engine.commit_mut().remember(&self.received_key(&id), None);
                }
            }
            REMOVED => {
                self.removing.remove(name).into_iter().for_each(|key| cx.engine.commit_mut().remember(&key, None));
                cx.wires.events.push_back(Event::Link(self.link, LinkEvent::StatusChanged));
            }
            SUBSCRIBED => self.establish(cx, name, receipt.escaped("created").is_some()),
            _ => {}
        }
    }

    /// Takes a DURABLE, which comes before the receipt of its SUBSCRIBE.
    pub fn identify(&mut self, frame: &Frame<'_>) {
        if let Some(live) = frame.lossy("subscription").and_then(|name| self.live.get_mut(&name)) {
            live.upstream_id = frame.escaped("id").and_then(parse_decimal);
        }
    }

    fn establish(&mut self, cx: &mut Context<'_>, name: &str, is_new: bool) {
        let Some(Live { feed, mirror, is_confirmed, upstream_id }) = self.live.get_mut(name) else { return };
        *is_confirmed = true;
        let (feed, destination, found) = (*feed, mirror.destination.clone(), upstream_id.unwrap_or(NO_ID));
        let batch = mirror.is_durable.then(|| self.store_upstream_id(cx, name, &destination, found, is_new)).flatten();
        let mirrors = cx.engine.mirrors_mut(feed).iter_mut().filter(|own| own.name == name && own.link == self.link);
        for own in mirrors {
            (own.is_established, own.wants_retained) = (true, false);
            own.established_in = batch.unwrap_or(own.established_in);
        }
    }

    /// Reports a gap if the upstream had another durable subscription before. Gives the batch that stores a new one.
    fn store_upstream_id(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        destination: &str,
        found: u64,
        is_new: bool,
    ) -> Option<BatchId> {
        let key = self.mirror_key(name, destination);
        let known = cx.engine.commit().recall(&key).unwrap_or(0);
        if known > 0 && (is_new || (known != found && known.min(found) > NO_ID)) {
            let reason = format!("the upstream no longer had the durable subscription to {destination}");
            cx.wires.events.push_back(Event::Link(self.link, LinkEvent::Gap(reason)));
        }
        (known != found).then(|| {
            cx.engine.commit_mut().remember(&key, Some(found));
            cx.engine.commit_mut().log_mut().hurry_all()
        })
    }

    /// Takes a Mantou's refusal. An error is the reason to try a new connection.
    pub fn refuse(&mut self, cx: &mut Context<'_>, kind: u8, id: &[u8], error: &Frame<'_>) -> Result<(), LinkError> {
        if error.escaped("retry") != Some(b"false") {
            return Err(error_of(error));
        }
        let refused = self.live.get_mut(str::from_utf8(id).unwrap_or_default()).filter(|_| kind == SUBSCRIBED);
        match refused {
            Some(live) => {
                // Its messages cannot come again on this connection, so their ids stay.
                (live.is_confirmed, self.forget) = (true, None);
                let event =
                    LinkEvent::MirrorRefused { destination: live.mirror.destination.clone(), reason: reason(error) };
                cx.wires.events.push_back(Event::Link(self.link, event));
            }
            None if kind == REMOVED => self.confirm(cx, kind, id, error),
            None => {}
        }
        Ok(())
    }

    /// The upstream has taken back the messages that were borrowed, and dropped the mirrors that are not durable.
    pub fn lose(&self, engine: &mut Engine) {
        for live in self.live.values().filter(|live| !live.mirror.is_durable) {
            engine.discard_borrowed(live.feed);
            engine
                .mirrors_mut(live.feed)
                .iter_mut()
                .filter(|own| own.link == self.link)
                .for_each(|own| own.is_established = false);
        }
    }
}
