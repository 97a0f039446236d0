//! What the clients have done and seen, and what the broker may therefore do.
//!
//! The model is not a second broker. It keeps what is certain and what is in doubt, since a client that is cut off
//! cannot know whether its last frames took effect, and it objects only to what no outcome could explain.

mod delivery;
mod final_check;
mod message;
mod refusal;
mod restore;

use std::{collections::BTreeMap, ops::RangeInclusive, rc::Rc};

pub use final_check::Work;
pub use message::{Fate, LONG_TTL_MS, Message, Stream, Tick, numbers_in};

use crate::{
    Node, Tally, Wire,
    catalogue::{DELIVERY_LIMIT, HUB, Kind, MAX_MESSAGES, Sink, Trait},
    wire::Objection,
};

/// A message in a sink: the sink's index and the message's number.
pub type CopyId = (usize, usize);

#[derive(Default)]
pub struct Model {
    pub messages: Vec<Message>,
    pub subscriptions: Vec<Subscription>,
    pub transactions: Vec<Vec<Effect>>,
    pub connections: usize,
    pub tally: Tally,
    pub results: Vec<Work>,
    /// The true time.
    pub now_ms: u64,
    /// How long either end of the link has been online, in all.
    pub online_ms: u64,
    /// The hub has delivered a message of the edge's.
    pub has_synced: bool,
    /// A wall clock has been set, which moves the deadlines that are stored.
    pub has_clock_stepped: bool,
    /// What each user may have stored.
    pub user_bytes: Option<u64>,
    sinks: Vec<SinkState>,
    copies: BTreeMap<CopyId, CopyState>,
    /// The `message-id` of each dead letter, by message.
    dead_letters: BTreeMap<usize, Vec<String>>,
    /// The message that each `message-id` of each store has named, in a run with restores.
    message_ids: BTreeMap<String, usize>,
    /// When a store was last restored.
    restored: Tick,
    tick: Tick,
}

struct SinkState {
    sink: Sink,
    /// Since when it has certainly existed.
    since: Option<Tick>,
    /// When its removal was last asked for.
    removal_asked: Tick,
    /// It has no message that was taken before this.
    emptied: Tick,
    /// A restore may bring back what was sent before this.
    rewound: Tick,
    /// The subscription that each group is pinned to. An exclusive queue is one group.
    pins: BTreeMap<Option<u64>, usize>,
}

#[derive(Debug, Default)]
struct CopyState {
    message_id: Option<String>,
    /// The subscription that got it last, unless it has been given back.
    holder: Option<usize>,
    nacks: u32,
    /// How often an ack was sent, or it went to an `ack:auto` subscription.
    acks: u32,
    maybe_dead: bool,
    /// Its ack, or the NACK that rejected it, has a receipt.
    gone: bool,
}

pub struct Subscription {
    /// Empty for the dead-letter queue, and several for a wildcard.
    pub sinks: Vec<usize>,
    pub mode: Mode,
    pub red_only: bool,
    pub prefetch: usize,
    pub client: usize,
    pub node: usize,
    pub wire: Rc<Wire>,
    pub life: u32,
    pub began: Tick,
    pub began_ms: u64,
    /// The client has asked to end it.
    pub left: bool,
    /// What it has been given, in order.
    pub seen: Vec<CopyId>,
    /// What the client has yet to answer, with its `ack` header.
    pub held: Vec<(CopyId, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Auto,
    Cumulative,
    Individual,
    Browse,
}

/// What a frame asks for, which becomes certain with its receipt.
#[derive(Clone, Debug)]
pub enum Effect {
    Nothing,
    Send(usize),
    /// A SEND inside a transaction.
    Stage {
        transaction: usize,
        message: usize,
    },
    Settle(Vec<CopyId>),
    Commit(usize),
    Subscribe(usize),
    Renew {
        until_ms: u64,
    },
    /// Something that the user may not do.
    Trespass,
    Remove {
        sink: usize,
        asked: Tick,
    },
}

impl Subscription {
    /// Once it is not, what still arrives on it may already have gone to someone else.
    pub fn is_live(&self) -> bool {
        !self.left && self.wire.is_live()
    }

    /// Notes something that is wrong unless the broker has ended this session, or the other, and has yet to say so.
    fn expect_closing(&self, other: &Self, text: String) {
        if self.is_live() {
            self.wire.objection.get_or_init(|| Objection::new(text, &other.wire));
        }
    }
}

impl Model {
    pub fn tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }

    pub fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    pub fn add_sink(&mut self, sink: Sink) -> usize {
        // Nobody can reply before a temporary queue exists. A reply on its way down a link is lost if that is cut.
        let is_certain = if sink.is(Trait::Temporary) { sink.node == HUB } else { sink.kind == Kind::Queue };
        let since = (is_certain && !sink.is(Trait::Virtual)).then_some(0);
        self.sinks.push(SinkState { sink, since, removal_asked: 0, emptied: 0, rewound: 0, pins: BTreeMap::new() });
        self.sinks.len() - 1
    }

    /// Adds a message, followed by one for each of its repeats. Returns its number.
    pub fn add_message(&mut self, mut message: Message) -> usize {
        let original = self.messages.len();
        (message.original, message.sent, message.sent_ms) = (original, self.tick(), self.now_ms);
        message.online_ms_before = self.online_ms;
        let accepting = (0..self.sinks.len()).filter(|&sink| self.accepts(sink, &message));
        message.bound_for = accepting.filter_map(|sink| Some((sink, self.sinks[sink].since?))).collect();
        for (turn, mut repeat) in std::iter::repeat_n(message.clone(), message.repeats + 1).enumerate() {
            repeat.number = original + turn;
            repeat.delay_ms = repeat.delay_ms.map(|first_ms| first_ms + turn as u64 * repeat.period_ms);
            self.messages.push(repeat);
        }
        original
    }

    /// The numbers of a message and of its repeats.
    fn series(&self, original: usize) -> RangeInclusive<usize> {
        original..=original + self.messages[original].repeats
    }

    fn accepts(&self, index: usize, message: &Message) -> bool {
        let sink = &self.sinks[index].sink;
        sink.fed_by.contains(&message.destination)
            && (message.red || !sink.is(Trait::RedOnly))
            && message.answers.is_none_or(|queue| queue == index)
            && !message.bounces
    }

    /// Whether the copy is in a queue or durable subscription of its consumer's own broker.
    pub fn is_stored(&self, (sink, _): CopyId) -> bool {
        self.sinks[sink].sink.kind != Kind::Plain && !self.sinks[sink].sink.is(Trait::Borrowed)
    }

    pub fn ack_sent(&mut self, copies: &[CopyId]) {
        copies.iter().for_each(|&copy| self.copies.entry(copy).or_default().acks += 1);
    }

    pub fn may_come_back(&mut self, copies: &[CopyId]) {
        copies.iter().for_each(|&copy| self.copies.entry(copy).or_default().holder = None);
    }

    pub fn nack_sent(&mut self, copy: CopyId, requeue: bool) {
        let state = self.copies.entry(copy).or_default();
        (state.holder, state.nacks) = (None, state.nacks + 1);
        state.maybe_dead |= !requeue || state.nacks >= DELIVERY_LIMIT;
    }

    pub fn commit_sent(&mut self, transaction: usize, acked: Vec<CopyId>) {
        let fate = if self.must_refuse(&Effect::Commit(transaction)) { Fate::Refused } else { Fate::InDoubt };
        for message in self.messages.iter_mut().filter(|message| message.stream == Stream::Transaction(transaction)) {
            if message.fate == Fate::Uncommitted {
                message.fate = fate;
            }
        }
        self.ack_sent(&acked);
        // They come back if the COMMIT is refused.
        self.may_come_back(&acked);
        self.transactions[transaction].push(Effect::Settle(acked));
    }

    pub fn removal_sent(&mut self, sink: usize) -> Effect {
        let asked = self.tick();
        (self.sinks[sink].since, self.sinks[sink].removal_asked) = (None, asked);
        Effect::Remove { sink, asked }
    }

    /// The frame with this effect, or a later one on its connection, has its receipt.
    pub fn confirm(&mut self, effect: &Effect, nodes: &[Node]) {
        let now = self.tick();
        match *effect {
            Effect::Nothing | Effect::Renew { .. } | Effect::Trespass => {}
            Effect::Send(number) => self.series(number).for_each(|number| self.message_taken(number, nodes)),
            Effect::Stage { transaction, message } => self.transactions[transaction].push(Effect::Send(message)),
            Effect::Settle(ref copies) => {
                copies.iter().for_each(|&copy| self.copies.entry(copy).or_default().gone = true)
            }
            Effect::Commit(transaction) => {
                std::mem::take(&mut self.transactions[transaction])
                    .iter()
                    .for_each(|effect| self.confirm(effect, nodes));
            }
            Effect::Subscribe(subscription) => {
                let Subscription { sinks, began, .. } = &self.subscriptions[subscription];
                for &sink in sinks {
                    if self.sinks[sink].removal_asked < *began {
                        self.sinks[sink].since.get_or_insert(now);
                    }
                }
            }
            Effect::Remove { sink, asked } => self.sinks[sink].emptied = asked,
        }
    }

    fn message_taken(&mut self, number: usize, nodes: &[Node]) {
        if self.messages[number].fate != Fate::InDoubt {
            return;
        }
        self.messages[number].fate = Fate::Taken(self.tick());
        self.messages[number].taken_ms = Some(self.now_ms);
        let message = &self.messages[number];
        for &(sink, _) in message.bound_for.iter().filter(|(sink, _)| self.is_owed((*sink, number), nodes)) {
            let state = &self.sinks[sink].sink;
            let synced = nodes[message.node].disk.synced_messages.contains(&message.original);
            let needs_sync = message.persistent && state.kind != Kind::Plain && !self.may_lapse((sink, number));
            // The edge has yet to hear that a restored hub has lost its mirror.
            let may_be_gone = self.has_restored() && state.node != message.node;
            assert!(synced || !needs_sync || may_be_gone, "a receipt or a delivery before the sync: {message:?}");
            if state.is(Trait::Bounded) {
                let waiting = |copy: &CopyId| self.is_waiting(*copy, nodes) && !self.copies.contains_key(copy);
                let prefetched = self.subscriptions.iter().any(|subscription| subscription.sinks.contains(&sink));
                let length = (0..self.messages.len()).map(|number| (sink, number)).filter(waiting).count();
                assert!(prefetched || length <= MAX_MESSAGES, "{} holds {length} messages", state.destination);
            }
        }
        self.check_quota(nodes);
    }

    /// Whether the sink certainly got the message, and could not have lost it by a restart or a removal.
    fn is_owed(&self, copy: CopyId, nodes: &[Node]) -> bool {
        self.messages[copy.1].taken_before(Tick::MAX) && self.is_owed_if_taken(copy, nodes)
    }

    fn is_owed_if_taken(&self, (sink, number): CopyId, nodes: &[Node]) -> bool {
        let (message, state) = (&self.messages[number], &self.sinks[sink]);
        state.since.is_some_and(|since| message.bound_for.contains(&(sink, since)))
            && (message.persistent || nodes[message.node].life == message.life)
            && !message.is_forfeit
    }

    /// Whether a policy that its user set may take the copy away.
    fn may_lapse(&self, (sink, number): CopyId) -> bool {
        let sink = &self.sinks[sink].sink;
        sink.is(Trait::DropsOldest) || sink.is(Trait::Brief) || self.messages[number].may_expire()
    }

    /// Whether the copy is certainly in its sink, with nothing to keep it from being delivered in its turn.
    fn is_waiting(&self, copy: CopyId, nodes: &[Node]) -> bool {
        self.is_owed(copy, nodes)
            && !self.may_lapse(copy)
            && self.messages[copy.1].delay_ms.is_none()
            && self.copies.get(&copy).is_none_or(|state| state.acks == 0 && state.nacks == 0)
    }
}
