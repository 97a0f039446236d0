//! Takes in what comes down a mirror, and acks it only once it is safe here.

use super::loans::Step;
use super::{ACKED, FORGET_AFTER_MS, Live, Mirrors};
use crate::engine::{Arrival, Engine, LedgerTopic, Stored, is_temporary, to_reply_address};
use crate::link::dialect::Dialect;
use crate::link::outbox::put_via;
use crate::link::patience::BEAT_MS;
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
            let (reply, _) = self.read_message(frame, cx.engine, block);
            return cx.engine.receive_reply(&Message { destination: &address, headers: block, ..reply });
        }
        if frame.escaped("redelivered") == Some(b"true") {
            self.expect_redeliveries(cx.now_ms());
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
            if is_loan {
                self.after_outbox(cx, Step::Ack(id.into()));
                return true;
            }
            ticket = cx.engine.log.latest_ticket();
        } else if !is_echo {
            let block = &mut cx.wires.header_block;
            let (message, destination) = self.read_message(frame, cx.engine, block);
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

    /// Puts off forgetting the ids of earlier connections, since the upstream is still sending again.
    pub fn expect_redeliveries(&mut self, now_ms: u64) {
        self.forget.iter_mut().for_each(|(_, at_ms)| *at_ms = now_ms + FORGET_AFTER_MS);
    }

    /// Gives when to be called again, if time alone can change anything.
    pub fn advance(&mut self, cx: &mut Context<'_>, is_upstream_stuck: bool) -> Option<u64> {
        while let Some(raw) = self.held.pop_front() {
            if !self.receive(cx, &Frame::reread(&raw)) {
                self.held.push_front(raw);
                break;
            }
        }
        self.return_loans(cx, is_upstream_stuck);
        self.send_acks(cx);
        self.make_wanted(cx, |_| false);
        self.remove_unwanted(cx);
        if let Some((began_at_ms, _)) = self.forget.take_if(|(_, at_ms)| *at_ms <= cx.now_ms()) {
            let has_answered =
                self.held.is_empty() && self.returns.is_empty() && self.acks.is_empty() && self.acked.is_empty();
            // Silence, or a frame that has begun, may be a large redelivery.
            let is_between_frames = cx.port.decoder.buffered() == 0 && cx.now_ms() < cx.port.heard_at_ms + BEAT_MS;
            let is_caught_up = has_answered && is_between_frames && self.is_settled();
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

    /// A MESSAGE's message and destination, with its headers in `block`. A header that cannot be read loses only its
    /// meaning, since the upstream has accepted the message.
    fn read_message<'a>(&self, frame: &Frame<'a>, engine: &Engine, block: &mut Vec<u8>) -> (Message<'a>, Vec<u8>) {
        block.clear();
        let envelope = Envelope::read(frame, block);
        frame.get("reply-to").inspect(|address| self.put_reply_to(block, address, frame, engine));
        frame.escaped("user-id").inspect(|user| put_header(block, b"user-id", user));
        put_via(block, frame.escaped(VIA), &engine.store_id);
        // Only a Mantou's silence on it means that a message is not persistent.
        let is_persistent = self.dialect != Dialect::Mantou;
        let message = envelope.message(frame, is_persistent, engine.now.unix_ms).unwrap_or_else(|_| {
            let mut plain = Message { body: frame.body, ..Message::default() };
            plain.flags.set(crate::message::Flags::PERSISTENT, true);
            plain
        });
        let mut destination = self.dialect.destination(envelope.destination(frame).unwrap_or_default()).into_owned();
        destination.truncate(u16::MAX.into());
        (Message { schedule: None, ..message }, destination)
    }

    /// A reply to a shared destination goes up like any message, and one to a request of this store's own stays here.
    fn put_reply_to(&self, block: &mut Vec<u8>, address: &[u8], frame: &Frame<'_>, engine: &Engine) {
        let is_own = frame.escaped(VIA).is_some_and(|via| has_been_through(via, &engine.store_id));
        let is_foreign = str::from_utf8(address).is_ok_and(is_temporary) || !(is_own || engine.is_shared(address));
        let wrapped = is_foreign.then(|| engine.wrap_reply_address(self.link, address)).flatten();
        headers::put(block, "reply-to", wrapped.as_ref().map_or(address, |wrapped| wrapped.as_bytes()));
    }
}

pub(super) fn write_verdict(bytes: &mut Vec<u8>, command: &[u8], id: &[u8], more_headers: &[u8]) {
    bytes.extend_from_slice(command);
    bytes.push(b'\n');
    headers::put_escaped(bytes, b"id", id);
    bytes.extend_from_slice(more_headers);
    frame::finish(bytes, b"");
}
