//! What each frame of an open session asks of the engine.

use super::frame::{Frame, quote};
use super::send::{Envelope, VIA, has_been_through, put_header, read_producer};
use super::session::{Context, Session};
use super::values::{self, missing};
use super::{arguments, options, subscribe};
use crate::engine::{Draft, Stored};
use crate::headers;
use crate::message::Message;
use crate::refusal::{Code, Refusal, Wait};
use alloc::{format, vec::Vec};

/// A SEND to this renews the connection's token.
const RENEW: &[u8] = b"/auth/renew";

impl Session {
    /// Carries out a frame whose headers are escaped as in 1.2. A refused one has had no effect.
    #[inline]
    pub(super) fn execute(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> Result<(), Refusal> {
        let (mut stored, mut is_new) = (Stored::No, false);
        let transaction = || frame.escaped("transaction").ok_or_else(|| missing(frame, "transaction"));
        if matches!(frame.command, b"SUBSCRIBE" | b"BEGIN") {
            frame.check_names()?;
        }
        match frame.command {
            b"SEND" if frame.escaped("destination") == Some(RENEW) => return self.renew(cx, frame),
            b"SEND" => stored = self.send(cx, frame)?,
            b"ACK" if frame.receipt().is_some() && frame.flag(&["unhurried"])? => {
                let stored = self.acknowledge(cx, frame)?;
                self.confirm_in_time(cx, frame.receipt(), stored);
                return Ok(());
            }
            b"ACK" | b"NACK" => stored = self.acknowledge(cx, frame)?,
            b"SUBSCRIBE" => {
                let name;
                (name, is_new) = subscribe::subscribe(cx.engine, cx.id, frame)?;
                if let Some(receipt) = frame.escaped("mirror-receipt") {
                    self.awaiting_mirrors.push((name, receipt.into()));
                    self.ask_for_attention(cx);
                }
            }
            b"UNSUBSCRIBE" => subscribe::unsubscribe(cx.engine, cx.id, frame)?,
            b"BEGIN" => cx.engine.begin(cx.id, transaction()?)?,
            b"COMMIT" => {
                let committed = cx.engine.commit(cx.id, transaction()?, self.has_unsynced_send(cx))?;
                stored = self.note_sent(cx, committed);
            }
            b"ABORT" => cx.engine.abort(cx.id, transaction()?)?,
            b"DISCONNECT" => {
                // Its receipt also covers the `ack:auto` messages that have been written.
                cx.engine.depend_on_all(cx.id);
                self.confirm(cx, frame.receipt(), Stored::No, false);
                self.close(cx, None, None);
                return Ok(());
            }
            b"CONNECT" | b"STOMP" => return Err(Code::Invalid.because("this connection has sent its CONNECT already")),
            other => {
                let known = "SEND, SUBSCRIBE, UNSUBSCRIBE, ACK, NACK, BEGIN, COMMIT, ABORT or DISCONNECT";
                return Err(Code::Malformed.because(format!("{} is an unknown command; use {known}", quote(other))));
            }
        }
        self.confirm(cx, frame.receipt(), stored, is_new && self.is_link);
        Ok(())
    }

    /// Tells the client that a frame was refused, and keeps what it sends next from taking that frame's place.
    pub(super) fn reject(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>, refusal: Refusal) {
        match (frame.command, frame.escaped("transaction").filter(|_| cx.engine.is_connected(cx.id))) {
            (b"COMMIT", Some(name)) => cx.engine.fail_commit(cx.id, name),
            (b"SEND" | b"ACK" | b"NACK", Some(name)) => cx.engine.spoil(cx.id, name, &refusal),
            _ => {}
        }
        if let (b"SEND", Ok(Some(producer)), Some(destination)) =
            (frame.command, read_producer(frame), frame.get("destination"))
        {
            let destination = options::split(&destination).map_or(&destination[..], |(name, _)| name);
            cx.engine.bar_producer(cx.id, &producer, destination);
        }
        self.refuse(cx, frame.receipt(), refusal);
        if matches!(frame.command, b"SEND" | b"COMMIT") {
            self.void_acks(cx, self.replies.len());
        }
    }

    #[inline]
    fn send(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> Result<Stored, Refusal> {
        let block = &mut cx.wires.header_block;
        block.clear();
        let envelope = Envelope::read(frame, block);
        let spelt = envelope.destination(frame)?;
        // Options are for consumers, but a producer often shares their destination's text.
        let destination = options::split(&spelt).map_or(&spelt[..], |(name, _)| name);
        let message = envelope.message(frame, true, cx.engine.now.unix_ms)?;
        if let Some(reply_to) = envelope.reply_to {
            match cx.engine.reply_address(cx.id, &values::text("reply-to", reply_to)?)? {
                Some(address) => headers::put(block, "reply-to", address),
                None => put_header(block, b"reply-to", reply_to),
            }
        }
        if self.is_link {
            keep_via(frame, &cx.engine.store_id, block)?;
        }
        block.extend_from_slice(&self.stamp);
        let arguments = if envelope.has_arguments { arguments::read(frame)? } else { None };
        // A message that is sent on with its headers must not reconfigure the next queue. An upstream still needs them.
        if arguments.is_some() && !cx.engine.is_shared(destination) {
            let all = core::mem::take(block);
            headers::copy_without(block, &all, &arguments::NAMES);
        }
        let draft = Draft {
            message: Message { destination, headers: block, ..message },
            producer: envelope.producer(frame)?,
            is_mandatory: envelope.is_mandatory(frame)?,
            arguments: arguments.as_ref(),
        };
        let stored = cx.engine.send(cx.id, &draft, envelope.transaction)?;
        if cx.engine.can_send_again() && !self.version.needs_rewriting(frame) && destination.len() == spelt.len() {
            self.last_sent = Some(Message { destination: &[], headers: &[], body: &[], ..message });
        }
        Ok(self.note_sent(cx, stored))
    }

    /// Sends a frame that repeats the one before it the same way. Says false if it must be carried out in full.
    #[inline]
    pub(super) fn send_again(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> bool {
        let Some((last, destination)) = self.last_sent.as_ref().zip(frame.escaped("destination")) else { return false };
        let message = Message { destination, headers: &cx.wires.header_block, body: frame.body, ..*last };
        match cx.engine.send_again(cx.id, message) {
            Some(Ok(stored)) => {
                self.note_sent(cx, stored);
                self.confirm(cx, frame.receipt(), stored, false);
            }
            Some(Err(refusal)) if refusal.wait == Wait::No => {
                self.last_sent = None;
                self.reject(cx, frame, refusal);
            }
            Some(Err(_)) | None => return false,
        }
        true
    }
}

/// Only a link may say where a message has been. A client that forwards one with all its headers starts afresh.
fn keep_via(frame: &Frame<'_>, store_id: &str, block: &mut Vec<u8>) -> Result<(), Refusal> {
    let Some(via) = frame.escaped(VIA) else { return Ok(()) };
    if has_been_through(via, store_id) {
        return Err(Code::Invalid.because("this message has come back through a loop of links; remove one of them"));
    }
    put_header(block, VIA.as_bytes(), via);
    Ok(())
}
