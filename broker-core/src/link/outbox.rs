//! Sends a link's outbox upstream, a window at a time, and deletes each message on its receipt.
//!
//! After a refusal it lets the window drain, then starts again from the oldest message that is left. The upstream
//! refuses what follows a refused message meanwhile, so order holds.

use super::dialect::{Dialect, reason};
use crate::engine::{Delivery, Engine, MessageId, Verdict, to_own_queue};
use crate::log::Ticket;
use crate::map::{Map, Secret};
use crate::message::Flags;
use crate::stomp::Context;
use crate::stomp::frame::{self, Frame, parse_decimal};
use crate::stomp::send::VIA;
use crate::{Event, LinkEvent, headers};
use alloc::{collections::VecDeque, string::String, vec::Vec};

/// What the receipt ids of SENDs begin with.
pub(super) const RECEIPT: u8 = b's';
const SHORTEST_PAUSE_MS: u64 = 50;
const LONGEST_PAUSE_MS: u64 = 5000;
/// Another broker's ERROR counts as for good once one message has drawn this many in a row.
const STRIKES: u8 = 3;

/// What is known, across connections, of the message that makes another broker send ERRORs.
#[derive(Debug, Default)]
pub(super) struct Suspicion {
    /// Messages up to this sequence number go one at a time, so that an ERROR can only be about one.
    through_seq: u64,
    seq: u64,
    strikes: u8,
}

#[derive(Debug)]
struct Sent {
    id: MessageId,
    destination: Vec<u8>,
    publish_id: Option<String>,
}

#[derive(Debug)]
enum Flow {
    Sending {
        is_careful: bool,
    },
    /// Something was refused, and more may yet be. `pauses` if that was for want of room.
    Draining {
        pauses: bool,
    },
    /// A dead letter must be stored before later messages go, or after a crash it would pass for their duplicate.
    Waiting {
        ticket: Ticket,
        until_ms: u64,
    },
}

#[derive(Debug)]
pub(super) struct Outbox {
    link: usize,
    dialect: Dialect,
    store_id: String,
    flow: Flow,
    in_flight: VecDeque<Sent>,
    /// The destinations where the upstream is holding out for a message that it refused.
    barred: Map<Vec<u8>, ()>,
    pause_ms: u64,
    pub has_progressed: bool,
}

impl Outbox {
    pub fn new(link: usize, dialect: Dialect, secret: Secret, engine: &mut Engine) -> Self {
        Self {
            link,
            dialect,
            store_id: engine.store_id.clone(),
            flow: wait(engine, 0),
            in_flight: VecDeque::new(),
            barred: secret.map(),
            pause_ms: SHORTEST_PAUSE_MS,
            has_progressed: false,
        }
    }

    pub fn is_sending(&self) -> bool {
        matches!(self.flow, Flow::Sending { .. })
    }

    /// Gives when to be called again, if time alone can change anything.
    pub fn advance(&mut self, cx: &mut Context<'_>, may_send: bool, suspicion: &Suspicion) -> Option<u64> {
        let is_careful = suspicion.through_seq > 0;
        match self.flow {
            Flow::Draining { pauses } if self.in_flight.is_empty() => {
                self.flow = wait(cx.engine, if pauses { self.pause_ms } else { 0 });
                self.pause_ms = if pauses { LONGEST_PAUSE_MS.min(2 * self.pause_ms) } else { self.pause_ms };
            }
            Flow::Sending { is_careful: true } if !is_careful => self.flow = Flow::Draining { pauses: false },
            _ => {}
        }
        let Flow::Waiting { ticket, until_ms } = self.flow else {
            return (matches!(self.flow, Flow::Draining { .. }) && self.in_flight.is_empty()).then_some(0);
        };
        // A store that is too full to write is emptied by sending.
        if until_ms <= cx.now_ms() && may_send && (cx.engine.log.is_synced(ticket) || cx.engine.log.stuck().is_some()) {
            self.flow = Flow::Sending { is_careful };
            cx.engine.open_outbox(cx.id, self.link, is_careful.then_some(1));
        }
        Some(until_ms).filter(|&at| at > cx.now_ms())
    }

    pub fn write_send(&mut self, bytes: &mut Vec<u8>, delivery: &Delivery<'_>) {
        let message = delivery.message;
        let mut seq = itoa::Buffer::new();
        let seq = seq.format(message.seq).as_bytes();
        bytes.extend_from_slice(b"SEND\n");
        headers::put(bytes, "destination", message.destination);
        bytes.extend_from_slice(b"receipt:");
        bytes.push(RECEIPT);
        bytes.extend_from_slice(seq);
        bytes.extend_from_slice(if message.is_persistent() { b"\npersistent:true\n" } else { b"\npersistent:false\n" });
        if self.dialect == Dialect::Mantou {
            headers::put_escaped(bytes, b"producer-id", self.store_id.as_bytes());
            headers::put_escaped(bytes, b"producer-seq", seq);
            if !self.barred.is_empty() && self.barred.remove(message.destination).is_some() {
                bytes.extend_from_slice(b"producer-skip:true\n");
            }
            if !message.flags.has(Flags::OWN_TIMESTAMP) {
                headers::put_number(bytes, "timestamp", message.timestamp_ms);
            }
        }
        let (mut via, mut publish_id) = (None, None);
        for (name, value) in headers::lines(message.headers) {
            match name {
                _ if name == VIA.as_bytes() => via = Some(value),
                // The upstream stamps the link's login, and RabbitMQ refuses any other.
                b"user-id" => {}
                // ActiveMQ would deliver a reply only to an explicit subscription.
                b"reply-to" if self.dialect != Dialect::ActiveMq => {
                    headers::put_escaped(bytes, name, to_own_queue(value).as_deref().unwrap_or(value));
                }
                _ => headers::put_escaped(bytes, name, value),
            }
            publish_id = publish_id.or((name == b"publish-id").then_some(value));
        }
        put_via(bytes, via, &self.store_id);
        // ActiveMQ gives a message with a length to its Java consumers as bytes, and one without as text.
        if self.dialect != Dialect::ActiveMq || message.body.contains(&0) || str::from_utf8(message.body).is_err() {
            headers::put_number(bytes, "content-length", message.body.len() as u64);
        }
        frame::finish(bytes, message.body);
        let publish_id = publish_id.map(|id| String::from_utf8_lossy(&headers::unescape(id)).into_owned());
        self.in_flight.push_back(Sent { id: delivery.id, destination: message.destination.into(), publish_id });
    }

    fn take(&mut self, seq: &[u8]) -> Option<Sent> {
        let seq = parse_decimal(seq)?;
        self.in_flight.remove(self.in_flight.iter().position(|sent| sent.id.seq == seq)?)
    }

    pub fn confirm(&mut self, cx: &mut Context<'_>, seq: &[u8], suspicion: &mut Suspicion) {
        let Some(sent) = self.take(seq) else { return };
        cx.engine.acknowledge(cx.id, sent.id, Verdict::Ack, false);
        cx.wires.events.extend(sent.publish_id.map(|id| Event::Link(self.link, LinkEvent::Synced(id))));
        (self.has_progressed, self.pause_ms) = (true, SHORTEST_PAUSE_MS);
        if sent.id.seq >= suspicion.through_seq {
            *suspicion = Suspicion::default();
        }
    }

    /// Takes a Mantou's refusal of one message.
    pub fn refuse(&mut self, cx: &mut Context<'_>, seq: &[u8], error: &Frame<'_>) {
        let Some(sent) = self.take(seq) else { return };
        self.barred.insert(sent.destination.clone(), ());
        let is_for_good = error.escaped("retry") == Some(b"false");
        let pauses = !is_for_good && error.escaped("code") != Some(b"out-of-order");
        self.flow = Flow::Draining { pauses: pauses || matches!(self.flow, Flow::Draining { pauses: true }) };
        if is_for_good {
            self.dead_letter(cx, sent, reason(error));
        }
    }

    /// Takes another broker's ERROR, which is about the message with this sequence number or about any.
    pub fn suspect(&mut self, cx: &mut Context<'_>, seq: Option<&[u8]>, error: &Frame<'_>, suspicion: &mut Suspicion) {
        suspicion.through_seq = self.in_flight.back().map_or(0, |last| last.id.seq).max(suspicion.through_seq);
        let sent = match seq {
            Some(seq) => self.take(seq),
            None if matches!(self.flow, Flow::Sending { is_careful: true }) => self.in_flight.pop_front(),
            None => None,
        };
        let Some(sent) = sent else { return };
        suspicion.strikes = if suspicion.seq == sent.id.seq { suspicion.strikes + 1 } else { 1 };
        suspicion.seq = sent.id.seq;
        if suspicion.strikes >= STRIKES {
            self.has_progressed = true;
            self.dead_letter(cx, sent, reason(error));
        }
    }

    fn dead_letter(&self, cx: &mut Context<'_>, sent: Sent, reason: String) {
        cx.engine.reject(cx.id, sent.id, &reason);
        let (id, destination) =
            (sent.publish_id.unwrap_or_default(), String::from_utf8_lossy(&sent.destination).into_owned());
        cx.wires.events.push_back(Event::Link(self.link, LinkEvent::DeadLettered { id, destination, reason }));
    }
}

fn wait(engine: &mut Engine, pause_ms: u64) -> Flow {
    Flow::Waiting { ticket: engine.log.hurry_all(), until_ms: engine.now.monotonic_ms + pause_ms }
}

/// Appends the header that lists where a message has been, with this store at its end.
pub(super) fn put_via(bytes: &mut Vec<u8>, before: Option<&[u8]>, store_id: &str) {
    let before = before.map_or([&b""[..]; 2], |before| [before, b","]);
    for part in [VIA.as_bytes(), b":", before[0], before[1], store_id.as_bytes(), b"\n"] {
        bytes.extend_from_slice(part);
    }
}
