//! Sends a link's outbox upstream, a window at a time, and deletes each message on its receipt.
//!
//! After a refusal, that destination starts again from its oldest message. The upstream refuses what follows a refused
//! message meanwhile, so order holds.

mod holds;
mod poison;
mod send;

pub(super) use poison::PoisonSearch;
pub(super) use send::put_via;

use super::dialect::{Dialect, error_of, reason};
use super::spelling::destination_of;
use crate::engine::{Delivery, Effect, Engine, FOLLOWS, MessageId, Runs, Settle, Settlement};
use crate::log::BatchId;
use crate::map::{Map, Secret};
use crate::message::entry::{EntryId, Keyed};
use crate::message::{Flags, headers};
use crate::pattern::Space;
use crate::pieces::{Progress, Sender, lifetime};
use crate::port::Writer;
use crate::session::Context;
use crate::stomp::frame::{Frame, parse_decimal};
use crate::{Event, LinkError, LinkEvent};
use alloc::{
    collections::{BTreeMap, VecDeque},
    string::String,
    vec::Vec,
};
use holds::{Hold, accepts, would_pass};
use send::Send;

/// What the receipt ids of SENDs begin with.
pub(super) const RECEIPT: u8 = b's';
const SHORTEST_PAUSE_MS: u64 = 50;
const LONGEST_PAUSE_MS: u64 = 5000;
/// How many messages may await their receipts or their turns, and how many bytes.
const WINDOW: usize = 8192;
const WINDOW_BYTES: u64 = 4 << 20;
/// With pieces, the pace bounds what is on its way. This is how far to look for messages that can pass large ones.
const LOOKAHEAD_BYTES: u64 = 256 << 20;
/// A body that a slow link needs seconds for.
const SLOW_BODY_BYTES: usize = 4 << 10;

/// A message that the engine has delivered, and that has no answer yet.
#[derive(Debug)]
struct Entry {
    id: MessageId,
    destination: Vec<u8>,
    publish_id: Option<String>,
    keyed: Option<EntryId>,
    body_bytes: usize,
    /// The name of its body, if that went in pieces.
    pieces: Option<u64>,
    /// The message before it in its transaction.
    follows_seq: Option<u64>,
    is_deferred: bool,
}

/// A message that the upstream has no room for.
#[derive(Debug)]
pub(super) struct Blockage {
    seq: u64,
    pub since_ms: u64,
    pub error: LinkError,
    pause_ms: u64,
}

#[derive(Debug)]
pub(super) struct Outbox {
    link: usize,
    dialect: Dialect,
    store_id: String,
    runs: Runs,
    may_name_producers: bool,
    /// `None` unless the upstream takes pieces.
    pub sender: Option<Sender>,
    /// What must be stored before anything goes; `None` once sending has begun.
    start: Option<BatchId>,
    is_careful: bool,
    /// By sequence number.
    entries: BTreeMap<u64, Entry>,
    entry_bytes: u64,
    /// The batches that will delete receipted messages here, each with the oldest of those. A crash would resend them.
    deletions: VecDeque<(BatchId, u64)>,
    holds: Map<Vec<u8>, Hold>,
    /// The last of the messages that were recalled, until it has come again.
    recalled_seq: Option<u64>,
    /// The destinations where the upstream is holding out for a message that it refused.
    barred: Map<Vec<u8>, ()>,
    pub blockage: Option<Blockage>,
    pub has_progressed: bool,
}

impl Outbox {
    pub fn new(link: usize, dialect: Dialect, sender: Option<Sender>, secret: Secret, engine: &mut Engine) -> Self {
        Self {
            link,
            dialect,
            store_id: engine.store_id().into(),
            runs: Runs::read(engine.commit()),
            may_name_producers: engine.config().is_personal,
            sender,
            start: Some(engine.commit_mut().log_mut().hurry_all()),
            is_careful: false,
            entries: BTreeMap::new(),
            entry_bytes: 0,
            deletions: VecDeque::new(),
            holds: secret.map(),
            recalled_seq: None,
            barred: secret.map(),
            blockage: None,
            has_progressed: false,
        }
    }

    /// Whether it takes another message from the engine.
    pub fn has_room(&self) -> bool {
        let (window, bytes) =
            (if self.is_careful { 1 } else { WINDOW }, self.sender.as_ref().map_or(WINDOW_BYTES, |_| LOOKAHEAD_BYTES));
        let fits = self.recalled_seq.is_some() || (self.entries.len() < window && self.entry_bytes < bytes);
        fits && self.sender.as_ref().is_none_or(Sender::has_room)
    }

    /// Whether a frame is on its way that the upstream may take for silence.
    pub fn is_sending_large_frame(&self) -> bool {
        self.sender.is_none() && self.entries.values().any(|entry| entry.body_bytes > SLOW_BODY_BYTES)
    }

    /// Gives when to be called again, if time alone can change anything.
    pub fn advance(&mut self, cx: &mut Context<'_>, may_start: bool, poison: &PoisonSearch) -> Option<u64> {
        self.is_careful = poison.is_careful();
        // A store that is too full to write is emptied by sending.
        let is_stored = |batch| cx.engine.is_synced(batch) || cx.engine.log().stuck().is_some();
        self.deletions.retain(|&(batch, _)| !is_stored(batch));
        if self.start.take_if(|batch| may_start && is_stored(*batch)).is_some() {
            cx.engine.open_outbox(cx.id, self.link);
        }
        let deadline_ms = self.recall(cx);
        // The message that found no room has gone up, been refused for good, or expired.
        let is_back = self.recalled_seq.is_none();
        self.blockage.take_if(|blockage| is_back && !self.entries.contains_key(&blockage.seq));
        if self.has_room() {
            cx.engine.resume_client(cx.id);
        }
        deadline_ms
    }

    /// Sends a message, or defers it.
    pub fn deliver(&mut self, writer: &mut Writer<'_>, delivery: &Delivery<'_>) {
        let (message, seq) = (delivery.message, delivery.id.seq);
        let (destination, block, body) =
            (&destination_of(message)[..], delivery.view().headers(), delivery.view().body());
        let body_bytes = body.len();
        self.recalled_seq.take_if(|last| *last <= seq);
        let (mut publish_id, mut follows_seq) = (None, None);
        for (name, value) in headers::lines(&block) {
            if name == b"publish-id" {
                publish_id.get_or_insert_with(|| String::from_utf8_lossy(&headers::unescape(value)).into_owned());
            } else if name == FOLLOWS.as_bytes() {
                follows_seq = parse_decimal(value).filter(|&earlier| earlier < seq);
            }
        }
        let is_held = self.is_held(destination, seq)
            || would_pass(&self.entries, follows_seq)
            || !accepts(self.sender.as_ref(), destination, body_bytes);
        // The upstream may forget an id once a later one has reached the same destination.
        let first_seq = if self.dialect == Dialect::Mantou && !is_held { self.runs.of(seq).0 } else { 0 };
        let older = self.last_sent(destination, first_seq);
        let deletion = self.deletions.iter().rfind(|(_, oldest)| *oldest < first_seq).map(|&(batch, _)| batch);
        let is_deferred = is_held || older.is_some() || deletion.is_some();
        let pieces = if is_deferred { None } else { self.send(writer, delivery, [destination, &block, &body]) };
        let entry = Entry {
            id: delivery.id,
            destination: destination.into(),
            publish_id,
            keyed: message.flags.has(Flags::RETAIN).then(|| Keyed::of(message, &delivery.view()).id),
            body_bytes,
            pieces,
            follows_seq,
            is_deferred,
        };
        self.entries.insert(seq, entry);
        self.entry_bytes += body_bytes as u64;
        if is_deferred {
            let hold = self.defer(destination, seq);
            hold.awaits_seq = hold.awaits_seq.max(older);
            hold.batch = hold.batch.max(deletion.unwrap_or_default());
        }
    }

    /// Gives the name of the body, if that goes in pieces.
    fn send(
        &mut self,
        writer: &mut Writer<'_>,
        delivery: &Delivery<'_>,
        [destination, block, body]: [&[u8]; 3],
    ) -> Option<u64> {
        let message = delivery.message;
        let (first_seq, producer_id) = self.runs.of(message.seq);
        let unfinished = self.entries.keys().take(1).chain(self.deletions.iter().map(|(_, oldest)| oldest));
        let oldest_seq = unfinished.copied().fold(message.seq, u64::min);
        // Unless it is told, the upstream takes earlier ids for finished, and this one for unfinished.
        let tells = self.sender.is_some() && (oldest_seq < first_seq || self.blockage.is_some());
        let send = Send {
            message,
            destination,
            block,
            body,
            dialect: self.dialect,
            store_id: &self.store_id,
            producer_id,
            skips: !self.barred.is_empty() && self.barred.remove(destination).is_some(),
            oldest_seq: tells.then_some(oldest_seq),
            may_name_producer: self.may_name_producers,
        };
        if let Some(sender) = &mut self.sender {
            return sender.send(writer, destination, delivery, |bytes| send.write(bytes));
        }
        let left_ms = message.expires_at_ms.map(|at_ms| at_ms.saturating_sub(writer.now.unix_ms));
        // ActiveMQ reads only `expires`.
        let relative = (self.dialect != Dialect::ActiveMq).then_some("expiration");
        writer.write(|bytes| {
            let start = bytes.len();
            send.write(bytes);
            left_ms.inspect(|&left_ms| lifetime::put_time_left(bytes, start, left_ms, relative));
        });
        None
    }

    fn take(&mut self, seq: u64) -> Option<Entry> {
        self.entries.remove(&seq).inspect(|entry| self.entry_bytes -= entry.body_bytes as u64)
    }

    /// The sequence number in a receipt id, if that message is on its way.
    pub fn sent(&self, id: &[u8]) -> Option<u64> {
        parse_decimal(id).filter(|seq| self.entries.get(seq).is_some_and(|entry| !entry.is_deferred))
    }

    /// Takes a message that will not be sent again.
    fn finish(&mut self, cx: &mut Context<'_>, seq: u64) -> Option<Entry> {
        let entry = self.take(seq)?;
        if let Some((sender, name)) = self.sender.as_mut().zip(entry.pieces) {
            sender.drop_body(&mut cx.writer(), name);
        }
        Some(entry)
    }

    /// Reports a piece that has arrived. The last one is reported with the receipt.
    pub fn report(&self, cx: &mut Context<'_>, Progress { seq, sent, total }: Progress) {
        if let Some(id) = self.entries.get(&seq).and_then(|entry| entry.publish_id.clone()).filter(|_| sent < total) {
            self.tell(cx, LinkEvent::Progress { id, sent: sent as u64, total: total as u64 });
        }
    }

    /// The topic in whose table a message on its way is an entry or a removal.
    pub fn table_of(&self, seq: u64) -> Option<&str> {
        let entry = self.entries.get(&seq).filter(|entry| entry.keyed.is_some())?;
        str::from_utf8(&entry.destination).ok()?.strip_prefix(Space::Topic.prefix())
    }

    pub fn confirm(&mut self, cx: &mut Context<'_>, seq: u64, poison: &mut PoisonSearch) {
        let Some(entry) = self.finish(cx, seq) else { return };
        let replaced = entry.keyed.map(|id| cx.engine.tables_mut().take_replaced(id, seq));
        replaced.into_iter().flatten().for_each(|id| self.tell(cx, LinkEvent::Synced(id)));
        cx.engine.settle(cx.id, &Settle::new(entry.id, Settlement::Ack), Effect::Final);
        match (cx.engine.log().latest_batch(), self.deletions.back_mut()) {
            (batch, Some((last, oldest))) if *last == batch => *oldest = entry.id.seq.min(*oldest),
            (batch, _) => self.deletions.push_back((batch, entry.id.seq)),
        }
        if let Some(id) = entry.publish_id {
            let total = entry.body_bytes as u64;
            entry.pieces.inspect(|_| self.tell(cx, LinkEvent::Progress { id: id.clone(), sent: total, total }));
            self.tell(cx, LinkEvent::Synced(id));
        }
        self.has_progressed = true;
        poison.confirm(entry.id.seq);
    }

    /// Takes a Mantou's refusal of one message.
    pub fn refuse(&mut self, cx: &mut Context<'_>, id: &[u8], error: &Frame<'_>) {
        let Some(seq) = self.sent(id) else { return };
        let Entry { destination, pieces, .. } = &self.entries[&seq];
        let (destination, pieces) = (destination.clone(), *pieces);
        if let Some(sender) = &mut self.sender {
            pieces.inspect(|&name| sender.note_whole(name));
            if let Some(later) = sender.cancel(&mut cx.writer(), &destination) {
                self.defer(&destination, later);
            }
        }
        if self.barred.insert(destination.clone(), ()).is_none() {
            self.hold(&destination).awaits_seq = self.last_sent(&destination, u64::MAX);
        }
        if error.escaped("retry") == Some(b"false") {
            self.dead_letter(cx, seq, reason(error));
            self.hold(&destination).batch = cx.engine.commit_mut().log_mut().hurry_all();
            return;
        }
        let is_blocked = error.escaped("code") != Some(b"out-of-order");
        let until_ms = if is_blocked { cx.now_ms() + self.block(seq, error, cx.now_ms()) } else { 0 };
        let hold = self.defer(&destination, seq);
        hold.until_ms = hold.until_ms.max(until_ms);
    }

    /// Notes that the upstream has no room for a message, and gives how long to pause.
    fn block(&mut self, seq: u64, error: &Frame<'_>, now_ms: u64) -> u64 {
        let first = || Blockage { seq, since_ms: now_ms, error: error_of(error), pause_ms: SHORTEST_PAUSE_MS / 2 };
        let blockage = self.blockage.get_or_insert_with(first);
        if blockage.seq == seq {
            (blockage.error, blockage.pause_ms) = (error_of(error), LONGEST_PAUSE_MS.min(2 * blockage.pause_ms));
        }
        blockage.pause_ms
    }

    /// Takes another broker's ERROR, which is about the message with this receipt id or about any.
    pub fn suspect(&mut self, cx: &mut Context<'_>, id: Option<&[u8]>, error: &Frame<'_>, poison: &mut PoisonSearch) {
        poison.suspect_through(self.entries.keys().next_back().map_or(0, |&last| last));
        let only = || self.entries.keys().next().copied().filter(|_| self.is_careful);
        if let Some(seq) = id.map_or_else(only, |id| self.sent(id)).filter(|&seq| poison.strike(seq)) {
            self.has_progressed = true;
            self.dead_letter(cx, seq, reason(error));
        }
    }

    fn dead_letter(&mut self, cx: &mut Context<'_>, seq: u64, reason: String) {
        let Some(Entry { id, destination, publish_id, .. }) = self.finish(cx, seq) else { return };
        cx.engine.settle(
            cx.id,
            &Settle { reason: Some(&reason), ..Settle::new(id, Settlement::Reject) },
            Effect::Final,
        );
        let destination = String::from_utf8_lossy(&destination).into();
        self.tell(cx, LinkEvent::DeadLettered { id: publish_id.unwrap_or_default(), destination, reason });
    }

    fn tell(&self, cx: &mut Context<'_>, event: LinkEvent) {
        cx.wires.events.push_back(Event::Link(self.link, event));
    }
}
