//! One client's conversation: the order of its frames, and those that wait for room.

use super::acks;
use super::connect::Hello;
use super::frame::{Decoded, Frame};
use super::output;
use super::replies::{ReceiptId, Reply};
use super::values::Version;
use crate::engine::{Delivery, Engine, Stored, Verdict, WAITING_BYTES};
use crate::log::Ticket;
use crate::message::Message;
use crate::port::{Port, Wires};
use crate::refusal::{Refusal, Wait};
use crate::{ConnectionId, headers};
use alloc::{boxed::Box, collections::VecDeque, string::String, vec::Vec};

/// Not `size_of`, so that 32-bit and 64-bit builds count alike.
const WAITING_OVERHEAD_BYTES: usize = 80;
/// A connection is not read while it is owed this many replies.
const REPLIES_OWED: usize = 1 << 17;

/// What a session works on.
pub(crate) struct Context<'a> {
    pub id: ConnectionId,
    pub engine: &'a mut Engine,
    pub port: &'a mut Port,
    pub wires: &'a mut Wires,
    /// The ids of the stores upstream of this one, with commas between them.
    pub upstreams: &'a str,
}

impl Context<'_> {
    pub fn now_ms(&self) -> u64 {
        self.engine.now.monotonic_ms
    }

    /// Appends a frame that is not a delivery.
    #[inline]
    pub fn reply(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.port.reply_bytes += self.port.write(self.id, self.wires, write);
    }
}

#[derive(Debug, Default)]
pub(super) enum State {
    #[default]
    Connecting,
    Authenticating(Box<Hello>),
    /// While a renewal awaits its verdict, this has its `receipt` header.
    Open {
        renewal: Option<Option<ReceiptId>>,
    },
    Closing {
        until_ms: u64,
    },
    Closed,
}

/// Something that must not overtake a SEND that waits for room.
#[derive(Debug)]
enum Waiting {
    Frame(Box<[u8]>),
    /// The head of a frame whose body was too large.
    Oversized(Box<[u8]>, Refusal),
    /// An ack that the engine holds, with its `receipt`.
    Ack(Option<ReceiptId>),
    /// The answer to a NACK that did overtake it, or to an ack that is void.
    Answer(Option<ReceiptId>, Option<Refusal>),
}

#[derive(Debug, Default)]
pub(crate) struct Session {
    pub(super) state: State,
    pub version: Version,
    pub(super) login: String,
    /// The `user-id` header line for its messages.
    pub(super) stamp: Vec<u8>,
    pub(super) is_recoverable: bool,
    pub(super) waits_for_room: bool,
    /// Whether the client is another broker's link.
    pub(super) is_link: bool,
    pub(super) downlink: Option<Box<super::downlink::Downlink>>,
    pub(super) is_expired: bool,
    pub(super) sends_beat_ms: u64,
    pub(super) expects_beat_ms: u64,
    pub(super) probed_at_ms: u64,
    pub(super) replies: VecDeque<Reply>,
    /// The batch of its last stored message that asked for no receipt.
    pub(super) unconfirmed: Ticket,
    /// The batch of its last stored message.
    pub(super) sent: Ticket,
    /// How many replies must leave before the client can know that a message was refused. Acks are void until then.
    pub(super) replies_until_refusal: usize,
    /// Subscriptions, each with the receipt to send once the upstream has it.
    pub(super) awaiting_mirrors: Vec<(String, ReceiptId)>,
    /// The message of the frame that was read last, without its bytes, if another like it can take its path.
    pub(super) last_sent: Option<Message<'static>>,
    message_head: output::MessageHead,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    /// The limit that the first waiting frame is held at, and since when.
    pub blocked: Option<(Refusal, u64)>,
    has_held_acks: bool,
    pub(super) has_ended_input: bool,
    wants_attention: bool,
}

impl Session {
    #[inline]
    pub fn handle(&mut self, cx: &mut Context<'_>, decoded: Decoded<'_>) {
        if self.downlink.is_some() {
            return self.handle_from_link(cx, decoded);
        }
        if let Decoded::Frame(frame) = decoded
            && frame.is_repeat
            && self.send_again(cx, frame)
        {
            return;
        }
        self.last_sent = None;
        self.handle_in_full(cx, decoded);
    }

    pub(super) fn handle_in_full(&mut self, cx: &mut Context<'_>, decoded: Decoded<'_>) {
        match decoded {
            Decoded::Frame(frame) if self.waiting.is_empty() && self.can_execute(cx) => {
                if !self.try_frame(cx, frame) {
                    self.hold(cx, Waiting::Frame(frame.raw.into()));
                }
            }
            Decoded::Frame(frame) if self.blocked.is_some() && overtakes(frame) => {
                self.overtake(cx, frame);
                // The room that an ack makes goes to its own connection's sends first.
                if self.blocked.as_ref().is_some_and(|(refusal, _)| refusal.wait == Wait::ForRoom) {
                    self.retry_waiting(cx);
                    self.last_sent = None;
                }
            }
            Decoded::Frame(frame) => {
                self.has_held_acks |= overtakes(frame);
                self.hold(cx, Waiting::Frame(frame.raw.into()));
            }
            Decoded::Oversized(frame, refusal) if self.waiting.is_empty() && self.can_execute(cx) => {
                self.reject(cx, frame, refusal)
            }
            Decoded::Oversized(frame, refusal) => {
                let mut head = [frame.command, b"\n"].concat();
                let kept = frame.headers.iter().filter(|(name, _)| *name != b"content-length");
                kept.for_each(|(name, value)| headers::put_escaped(&mut head, name, value));
                super::frame::finish(&mut head, b"");
                self.hold(cx, Waiting::Oversized(head.into(), refusal));
            }
            Decoded::Bad(frame, refusal) => {
                self.close(cx, frame.escaped("receipt").filter(|_| self.waiting.is_empty()), Some(refusal));
            }
        }
    }

    #[inline]
    fn can_execute(&self, cx: &Context<'_>) -> bool {
        match self.state {
            State::Open { renewal: None } => true,
            State::Connecting => cx.engine.is_ready(),
            _ => false,
        }
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Closing { .. } | State::Closed)
    }

    /// Whether it has yet to send a whole CONNECT.
    pub fn is_unknown(&self) -> bool {
        matches!(self.state, State::Connecting) && self.waiting.is_empty()
    }

    /// Whether its login awaits the host's verdict.
    pub fn is_authenticating(&self) -> bool {
        matches!(self.state, State::Authenticating(_))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Carries out or refuses a frame. Says false if it has to wait instead.
    #[inline]
    fn try_frame(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> bool {
        if matches!(self.state, State::Connecting) {
            self.connect(cx, frame).unwrap_or_else(|refusal| self.close(cx, frame.escaped("receipt"), Some(refusal)));
            return true;
        }
        if !self.version.needs_rewriting(frame) {
            return self.try_canonical(cx, frame);
        }
        match self.version.rewrite(frame) {
            Ok(block) => self.try_canonical(cx, &frame.with_headers(headers::lines(&block))),
            Err(refusal) => {
                self.reject(cx, frame, refusal);
                true
            }
        }
    }

    #[inline]
    fn try_canonical(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> bool {
        let Err(refusal) = self.execute(cx, frame) else { return true };
        let since_ms = self.blocked.as_ref().map_or(cx.now_ms(), |(_, since_ms)| *since_ms);
        let waits = refusal.wait == Wait::ForStore || (refusal.wait == Wait::ForRoom && self.waits_for_room);
        if waits && cx.now_ms() < since_ms + cx.engine.config.limits.producer_wait_ms {
            self.blocked = Some((refusal, since_ms));
            return false;
        }
        self.reject(cx, frame, refusal);
        true
    }

    /// The engine hears of acks at once, or a client that consumes from a full queue could never make room in it.
    fn overtake(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) {
        let block = self.version.rewrite(frame);
        let frame = frame.with_headers(block.iter().flat_map(|block| headers::lines(block)));
        let receipt = frame.escaped("receipt").map(ReceiptId::from_slice);
        let waiting = match block.as_ref().map_err(Clone::clone).and_then(|_| acks::read(&frame)) {
            Ok((id, verdict)) if verdict != Verdict::Requeue && self.replies_until_refusal == 0 && !self.is_link => {
                cx.engine.hold_ack(cx.id, id, verdict);
                Waiting::Ack(receipt)
            }
            Ok(_) => Waiting::Answer(receipt, self.acknowledge(cx, &frame).err()),
            Err(refusal) => Waiting::Answer(receipt, Some(refusal)),
        };
        if !matches!(waiting, Waiting::Answer(None, None)) {
            self.hold(cx, waiting);
        }
    }

    /// Voids the acks that are held, and those that come before this many `replies` have told of a refused message.
    pub(super) fn void_acks(&mut self, cx: &mut Context<'_>, replies: usize) {
        self.replies_until_refusal = if self.is_link { 0 } else { replies };
        if !cx.engine.void_held_acks(cx.id) {
            return;
        }
        for waiting in &mut self.waiting {
            if let Waiting::Ack(receipt) = waiting {
                *waiting = Waiting::Answer(receipt.take(), Some(acks::void()));
            }
        }
    }

    fn hold(&mut self, cx: &mut Context<'_>, waiting: Waiting) {
        if !self.is_over() {
            self.waiting_bytes += waiting.footprint();
            self.waiting.push_back(waiting);
            self.ask_for_attention(cx);
            self.plan_timer(cx);
        }
    }

    pub(super) fn drop_waiting(&mut self) {
        (self.waiting, self.waiting_bytes, self.blocked) = (VecDeque::new(), 0, None);
    }

    pub(super) fn retry_waiting(&mut self, cx: &mut Context<'_>) {
        while self.can_execute(cx)
            && let Some(waiting) = self.waiting.pop_front()
        {
            match &waiting {
                Waiting::Frame(raw) if !self.try_frame(cx, &Frame::reread(raw)) => {
                    self.waiting.push_front(waiting);
                    self.let_acks_overtake(cx);
                    return self.plan_timer(cx);
                }
                Waiting::Frame(_) => {}
                Waiting::Oversized(head, refusal) => self.reject(cx, &Frame::reread(head), refusal.clone()),
                Waiting::Ack(id) => {
                    let hold = self.has_unsynced_send(cx);
                    cx.engine.apply_held_ack(cx.id, hold);
                    self.confirm(cx, id.as_deref(), if hold { Stored::Yes } else { Stored::No }, false);
                }
                Waiting::Answer(id, None) => self.confirm(cx, id.as_deref(), Stored::No, false),
                Waiting::Answer(id, Some(refusal)) => self.refuse(cx, id.as_deref(), refusal.clone()),
            }
            self.waiting_bytes = self.waiting_bytes.saturating_sub(waiting.footprint());
            self.blocked = None;
        }
        if self.waiting.is_empty() {
            self.waiting.shrink_to_fit();
            if self.has_ended_input && !matches!(self.state, State::Authenticating(_)) {
                self.close(cx, None, None);
            }
        }
    }

    /// Acks that came while the session waited for a verdict, and are now behind a SEND that waits for room.
    fn let_acks_overtake(&mut self, cx: &mut Context<'_>) {
        if !core::mem::take(&mut self.has_held_acks) {
            return;
        }
        self.waiting_bytes = 0;
        for waiting in core::mem::take(&mut self.waiting) {
            match &waiting {
                Waiting::Frame(raw) if overtakes(&Frame::reread(raw)) => self.overtake(cx, &Frame::reread(raw)),
                _ => self.hold(cx, waiting),
            }
        }
    }

    pub fn end_input(&mut self, cx: &mut Context<'_>) {
        self.has_ended_input = true;
        self.retry_waiting(cx);
    }

    /// While this is false, its heart-beats are not timed.
    pub fn wants_input(&self) -> bool {
        self.waiting_bytes < WAITING_BYTES && self.replies.len() < REPLIES_OWED
    }

    /// What its waiting frames take.
    pub fn buffered(&self) -> usize {
        self.waiting_bytes
    }

    #[inline]
    pub(super) fn ask_for_attention(&mut self, cx: &mut Context<'_>) {
        if !core::mem::replace(&mut self.wants_attention, true) {
            cx.wires.attention.push(cx.id);
        }
    }

    /// Does what was waiting for the store or for room. Says whether something still is.
    pub fn attend(&mut self, cx: &mut Context<'_>, retries: bool) -> bool {
        if !self.waiting.is_empty() && (retries || self.blocked.is_none()) {
            self.retry_waiting(cx);
        }
        self.send_replies(cx);
        let (id, version) = (cx.id, self.version);
        self.awaiting_mirrors.retain(|(subscription, receipt)| {
            let is_mirrored = cx.engine.is_mirrored(id, subscription);
            if is_mirrored == Some(true) && self.replies.is_empty() && cx.engine.log.is_synced(cx.engine.ticket(id)) {
                cx.reply(|bytes| output::receipt(bytes, version, receipt, false));
                return false;
            }
            is_mirrored.is_some()
        });
        self.wants_attention = !(self.waiting.is_empty()
            && self.replies.is_empty()
            && self.awaiting_mirrors.is_empty()
            && cx.engine.log.is_synced(self.unconfirmed));
        self.wants_attention
    }

    #[inline]
    pub fn write_delivery(&mut self, bytes: &mut Vec<u8>, delivery: &Delivery<'_>) {
        output::message(bytes, self.version, delivery, &mut self.message_head);
    }

    pub fn write_end_of_browsing(&self, bytes: &mut Vec<u8>, subscription: &str, destination: &str) {
        output::end_of_browsing(bytes, self.version, subscription, destination);
    }
}

impl Waiting {
    fn footprint(&self) -> usize {
        WAITING_OVERHEAD_BYTES + if let Self::Frame(raw) | Self::Oversized(raw, _) = self { raw.len() } else { 0 }
    }
}

fn overtakes(frame: &Frame<'_>) -> bool {
    matches!(frame.command, b"ACK" | b"NACK") && frame.escaped("transaction").is_none()
}
