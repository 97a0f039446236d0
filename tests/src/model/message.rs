//! What the model knows of one message.

use crate::{
    Frame,
    catalogue::{EDGE, HUB, REPLIES},
    plugin::{Ruling, seal},
    users::LINK_USER,
};

const MARK: &[u8] = b"<<message ";

/// Longer than any run, and shorter than a clock may be wrong by.
pub const LONG_TTL_MS: u64 = 10 * 3_600_000;

/// A moment in the order of all that the clients did and saw.
pub type Tick = u64;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub number: usize,
    /// The number in its frame: its own, unless it is one of the repeats that follow that message.
    pub original: usize,
    pub node: usize,
    /// Where its frame says that it goes.
    pub address: String,
    /// Where it goes, as the catalogue spells it.
    pub destination: &'static str,
    pub client: usize,
    pub user: Option<&'static str>,
    pub connection: usize,
    pub stream: Stream,
    pub padding: usize,
    pub persistent: bool,
    pub red: bool,
    pub retained: bool,
    pub priority: Option<u64>,
    pub group: Option<u64>,
    pub delay_ms: Option<u64>,
    pub repeats: usize,
    pub period_ms: u64,
    pub ttl_ms: Option<u64>,
    /// The end of that on its sender's clock, if it is sent as `expires` and not as `expiration`.
    pub expires: Option<u64>,
    /// For a request, the sink of its sender's temporary queue.
    pub reply_queue: Option<usize>,
    /// For a reply, that sink of its request.
    pub answers: Option<usize>,
    /// What it asks the plugin to do, which may not be watching.
    pub ruling: Option<Ruling>,
    pub is_rewritten: bool,
    /// Its own broker must refuse it.
    pub is_doomed: bool,
    /// The hub must refuse it, which makes it a dead letter at the edge.
    pub bounces: bool,
    /// An ack behind it may have let it past its sender's quota.
    pub may_pass_quota: bool,
    /// A restore may have lost it, or its sender's number for it.
    pub is_forfeit: bool,
    pub sent: Tick,
    pub sent_ms: u64,
    /// How long the link had been online by then.
    pub online_ms_before: u64,
    pub taken_ms: Option<u64>,
    /// Which life of its node took it.
    pub life: u32,
    pub fate: Fate,
    /// The sinks that certainly existed when it was sent, each with the moment since which it had.
    pub bound_for: Vec<(usize, Tick)>,
}

/// Messages of one stream to one destination keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    /// The connection that sent it.
    #[default]
    Connection,
    /// A client's `producer-id`, across its connections.
    Producer(usize),
    Transaction(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// The broker may have taken it, or not.
    #[default]
    InDoubt,
    /// In a transaction whose COMMIT has not been sent.
    Uncommitted,
    Refused,
    Taken(Tick),
}

impl Message {
    pub fn taken_before(&self, moment: Tick) -> bool {
        matches!(self.fate, Fate::Taken(taken) if taken < moment)
    }

    pub fn may_expire(&self) -> bool {
        self.ttl_ms.is_some_and(|ttl_ms| ttl_ms < LONG_TTL_MS)
    }

    /// The true time by which its own broker has certainly seen its life end.
    pub fn expired_by_ms(&self) -> Option<u64> {
        Some(if self.expires.is_some() { self.sent_ms } else { self.taken_ms? } + self.ttl_ms?)
    }

    /// Whether it must be delivered before `later`, other things being equal.
    pub fn precedes(&self, later: &Self) -> bool {
        let same_stream =
            self.stream == later.stream && (self.stream != Stream::Connection || self.connection == later.connection);
        self.number < later.number
            && (self.node, self.destination, &self.address) == (later.node, later.destination, &later.address)
            && (same_stream || self.taken_before(later.sent))
    }

    /// The `user-id` that it has at the hub.
    pub fn user_at_hub(&self) -> Option<&'static str> {
        self.user.map(|user| if self.node == EDGE { LINK_USER } else { user })
    }

    /// Its number, then bytes of every value, ending in a run of zeros that looks like a lost sector.
    fn body(&self) -> Vec<u8> {
        let mut body = [MARK, self.original.to_string().as_bytes(), b">>"].concat();
        let (length, zeros) = (body.len() + self.padding, self.original % 4 == 3);
        body.extend((0..if zeros { self.padding / 4 } else { self.padding }).map(|at| (at + self.original) as u8));
        body.resize(length, 0);
        body
    }

    /// The body that a consumer gets, from the hub's store or from the edge's alone.
    pub fn body_from(&self, store: usize) -> Vec<u8> {
        let mut body = self.body();
        if self.is_rewritten && store == HUB {
            body.extend(seal(self.user_at_hub().unwrap_or_default()));
        }
        body
    }

    pub fn frame(&self) -> Frame {
        Frame::new("SEND")
            .with("destination", &self.address)
            .with("n", self.number)
            .with("colour", self.colour())
            .with_some("persistent", (!self.persistent).then_some(false))
            .with_some("priority", self.priority)
            .with_some("JMSXGroupID", self.group)
            .with_some("AMQ_SCHEDULED_DELAY", self.delay_ms)
            .with_some("AMQ_SCHEDULED_REPEAT", (self.repeats > 0).then_some(self.repeats))
            .with_some("AMQ_SCHEDULED_PERIOD", (self.repeats > 0).then_some(self.period_ms))
            .with_some("reply-to", self.reply_queue.map(|_| REPLIES))
            .with_some("ruling", self.ruling.map(|ruling| format!("{ruling:?}")))
            .with_some("user-id", self.number.is_multiple_of(5).then_some("forged"))
            .with_some("expires", self.expires)
            .with_some("expiration", self.ttl_ms.filter(|_| self.expires.is_none()))
            .with_some("ActiveMQ.Retain", self.retained.then_some(true))
            .with_body(self.body())
    }

    pub fn colour(&self) -> &'static str {
        if self.red { "red" } else { "青\\c" }
    }
}

/// The numbers of the messages whose bodies are in these bytes.
pub fn numbers_in(bytes: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(bytes, MARK).filter_map(|start| {
        let digits = &bytes[start + MARK.len()..];
        str::from_utf8(&digits[..memchr::memchr(b'>', digits)?]).ok()?.parse().ok()
    })
}
