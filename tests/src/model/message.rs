//! What the model knows of one message.

use crate::Frame;

const MARK: &[u8] = b"<<message ";

/// A moment in the order of all that the clients did and saw.
pub type Tick = u64;

#[derive(Debug, Default)]
pub struct Message {
    pub number: usize,
    pub node: usize,
    pub destination: &'static str,
    pub client: usize,
    pub connection: usize,
    pub stream: Stream,
    pub padding: usize,
    pub persistent: bool,
    pub red: bool,
    pub retained: bool,
    pub priority: Option<u64>,
    pub group: Option<u64>,
    pub delay_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    pub sent: Tick,
    pub sent_ms: u64,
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

    /// Whether it must be delivered before `later`, other things being equal.
    pub fn precedes(&self, later: &Self) -> bool {
        let same_stream =
            self.stream == later.stream && (self.stream != Stream::Connection || self.connection == later.connection);
        (self.node, self.destination) == (later.node, later.destination)
            && self.number < later.number
            && (same_stream || self.taken_before(later.sent))
    }

    /// Its number, then bytes of every value, ending in a run of zeros that looks like a lost sector.
    pub fn body(&self) -> Vec<u8> {
        let mut body = [MARK, self.number.to_string().as_bytes(), b">>"].concat();
        let zeros_from = if self.number % 4 == 3 { self.padding / 4 } else { self.padding };
        body.extend((0..self.padding).map(|at| if at < zeros_from { (at + self.number) as u8 } else { 0 }));
        body
    }

    pub fn frame(&self) -> Frame {
        Frame::new("SEND")
            .with("destination", self.destination)
            .with("n", self.number)
            .with("colour", self.colour())
            .with_some("persistent", (!self.persistent).then_some(false))
            .with_some("priority", self.priority)
            .with_some("JMSXGroupID", self.group)
            .with_some("AMQ_SCHEDULED_DELAY", self.delay_ms)
            .with_some("expires", self.expires_ms)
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
