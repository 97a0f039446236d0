//! Takes in what comes down a mirror, and acks it only once it is safe here.

use super::{ACKED, FORGET_AFTER_MS, Live, Mirrors};
use crate::engine::{Arrival, Engine, LedgerTopic, Stored, Verdict, to_reply_address};
use crate::link::dialect::Dialect;
use crate::link::outbox::put_via;
use crate::log::Ticket;
use crate::message::Message;
use crate::refusal::Wait;
use crate::stomp::Context;
use crate::stomp::frame::{self, Frame};
use crate::stomp::send::{Envelope, VIA, has_been_through, put_header};
use crate::{Event, LinkEvent, headers};
use alloc::{format, vec::Vec};

impl Mirrors {
    pub fn handle_message(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) {
        if let Some(address) = frame.escaped("subscription").and_then(to_reply_address) {
            let block = &mut cx.wires.header_block;
            let (reply, _) = read_message(frame, self.dialect, cx.engine, block);
            return cx.engine.receive_reply(&Message { destination: &address, headers: block, ..reply });
        }
        // Only a durable mirror can lack room, and the others need not wait behind it.
        let is_durable = self.live_of(frame).is_some_and(|live| live.mirror.is_durable);
        if (is_durable && !self.held.is_empty()) || !self.receive(cx, frame) {
            self.held.push_back(frame.raw.into());
        }
    }

    fn live_of(&self, frame: &Frame<'_>) -> Option<&Live> {
        self.live.get(str::from_utf8(frame.escaped("subscription")?).ok()?)
    }

    /// Says false if the message has to wait for room.
    fn receive(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> bool {
        let Some(Live { feed, mirror, .. }) = self.live_of(frame) else {
            let is_of_queue = frame.escaped("destination").is_some_and(|sent| sent.starts_with(b"/queue/"));
            self.has_stranded |= self.dialect == Dialect::RabbitMq && is_of_queue;
            return true;
        };
        let id = frame.escaped("ack").or(frame.escaped("message-id")).unwrap_or_default();
        let (is_loan, needs_ack) = (mirror.loans.is_some(), mirror.loans.is_some() || mirror.is_durable);
        let key = (needs_ack && self.dialect == Dialect::Mantou).then(|| self.received_key(id));
        let via = frame.escaped(VIA);
        let is_echo = !is_loan && via.is_some_and(|via| has_been_through(via, &cx.engine.store_id));
        let mut ticket = Ticket::default();
        if key.as_ref().is_some_and(|key| cx.engine.recall(key).is_some()) {
            ticket = cx.engine.log.latest_ticket();
        } else if !is_echo {
            let block = &mut cx.wires.header_block;
            let (message, destination) = read_message(frame, self.dialect, cx.engine, block);
            let arrival = Arrival {
                message: Message { destination: &destination, headers: block, ..message },
                id,
                memory: key.as_deref().map(|key| (key, cx.engine.now.unix_ms)),
                is_redelivered: frame.escaped("redelivered") == Some(b"true"),
            };
            match cx.engine.receive(*feed, mirror, &arrival) {
                Ok(Stored::Yes) => ticket = cx.engine.log.touch(),
                Ok(Stored::No) if is_loan => {
                    self.borrowed.insert(id.into(), *feed);
                    return true;
                }
                Ok(Stored::No) => {}
                Err(refusal) if refusal.wait == Wait::No && !refusal.code.is_retryable() => {
                    let reason = format!("a message from upstream was not kept: {refusal}");
                    cx.wires.events.push_back(Event::Link(self.link, LinkEvent::Gap(reason)));
                }
                Err(_) => return false,
            }
        }
        self.acks.extend(needs_ack.then(|| (ticket, id.into())));
        self.has_progressed = true;
        true
    }

    pub fn end_loan(&mut self, cx: &mut Context<'_>, id: &[u8], verdict: Verdict) {
        // One that was borrowed on an earlier connection is settled when it comes again.
        if self.borrowed.remove(id).is_none() {
            return;
        }
        match verdict {
            Verdict::Ack => self.acks.push_back((Ticket::default(), id.into())),
            Verdict::Requeue => cx.reply(|bytes| write_verdict(bytes, b"NACK", id, b"")),
            Verdict::Reject => cx.reply(|bytes| write_verdict(bytes, b"NACK", id, b"requeue:false\n")),
        }
    }

    /// Gives when to be called again, if time alone can change anything.
    pub fn advance(&mut self, cx: &mut Context<'_>) -> Option<u64> {
        while let Some(raw) = self.held.pop_front() {
            if !self.receive(cx, &Frame::reread(&raw)) {
                self.held.push_front(raw);
                break;
            }
        }
        self.send_acks(cx);
        self.make_wanted(cx, |_| false);
        self.remove_unwanted(cx);
        if let Some((began_at_ms, _)) = self.forget.take_if(|(_, at_ms)| *at_ms <= cx.now_ms()) {
            let is_caught_up =
                self.held.is_empty() && self.acks.is_empty() && self.acked.is_empty() && self.is_settled();
            match is_caught_up {
                true => {
                    self.forget_where(cx.engine, LedgerTopic::Received, |received_at_ms| received_at_ms < began_at_ms)
                }
                false => self.forget = Some((began_at_ms, cx.now_ms() + FORGET_AFTER_MS)),
            }
        }
        let retry = (!self.held.is_empty()).then(|| cx.now_ms() + 100);
        retry.or(self.forget.map(|(_, at_ms)| at_ms))
    }

    /// Acks what is synced. One receipt, on the last, covers them all.
    pub(super) fn send_acks(&mut self, cx: &mut Context<'_>) {
        let due = self.acks.iter().take_while(|(ticket, _)| cx.engine.log.is_synced(*ticket)).count();
        for (index, (_, id)) in self.acks.drain(..due).enumerate() {
            self.acks_sent += 1;
            let receipt = (index + 1 == due).then(|| format!("receipt:{}{}\n", char::from(ACKED), self.acks_sent));
            cx.reply(|bytes| write_verdict(bytes, b"ACK", &id, receipt.unwrap_or_default().as_bytes()));
            self.acked.push_back((self.acks_sent, id));
        }
    }
}

fn write_verdict(bytes: &mut Vec<u8>, command: &[u8], id: &[u8], more_headers: &[u8]) {
    bytes.extend_from_slice(command);
    bytes.push(b'\n');
    headers::put_escaped(bytes, b"id", id);
    bytes.extend_from_slice(more_headers);
    frame::finish(bytes, b"");
}

/// A MESSAGE's message and destination, with its headers in `block`. A header that cannot be read loses only its
/// meaning, since the upstream has accepted the message.
fn read_message<'a>(
    frame: &Frame<'a>,
    dialect: Dialect,
    engine: &Engine,
    block: &mut Vec<u8>,
) -> (Message<'a>, Vec<u8>) {
    block.clear();
    let envelope = Envelope::read(frame, block);
    for name in ["reply-to", "user-id"] {
        frame.escaped(name).into_iter().for_each(|value| put_header(block, name.as_bytes(), value));
    }
    put_via(block, frame.escaped(VIA), &engine.store_id);
    // Only a Mantou's silence on it means that a message is not persistent.
    let is_persistent = dialect != Dialect::Mantou;
    let message = envelope.message(frame, is_persistent, engine.now.unix_ms).unwrap_or_else(|_| {
        let mut plain = Message { body: frame.body, ..Message::default() };
        plain.flags.set(crate::message::Flags::PERSISTENT, true);
        plain
    });
    let mut destination = dialect.destination(envelope.destination(frame).unwrap_or_default()).into_owned();
    destination.truncate(u16::MAX.into());
    (Message { schedule: None, ..message }, destination)
}
