//! Writes the SEND that takes a message upstream.

use super::RECEIPT;
use crate::engine::FOLLOWS;
use crate::link::dialect::Dialect;
use crate::link::spelling::to_own_queue;
use crate::message::headers;
use crate::message::{Flags, Message};
use crate::stomp::envelope::VIA;
use crate::stomp::frame;
use alloc::vec::Vec;

/// `ID,SEQ`: how a message went up from the store that a page has moved it out of.
const FIRST_PRODUCER: &[u8] = b"mantou-producer";

pub(super) struct Send<'a> {
    pub message: &'a Message<'a>,
    pub destination: &'a [u8],
    /// Its properties as text, and its body as other protocols see it.
    pub block: &'a [u8],
    pub body: &'a [u8],
    pub dialect: Dialect,
    pub store_id: &'a str,
    pub producer_id: &'a str,
    /// Whether the upstream is holding out for a message that it refused.
    pub skips: bool,
    /// The oldest message that may yet be sent again, if the upstream needs to know.
    pub oldest_seq: Option<u64>,
    /// Whether its sender is trusted to say how it went up before.
    pub may_name_producer: bool,
}

impl Send<'_> {
    pub fn write(&self, bytes: &mut Vec<u8>) {
        let (message, dialect) = (self.message, self.dialect);
        let mut seq = itoa::Buffer::new();
        let seq = seq.format(message.seq).as_bytes();
        bytes.extend_from_slice(b"SEND\n");
        headers::put(bytes, "destination", self.destination);
        bytes.extend_from_slice(b"receipt:");
        bytes.push(RECEIPT);
        bytes.extend_from_slice(seq);
        bytes.extend_from_slice(if message.is_persistent() { b"\npersistent:true\n" } else { b"\npersistent:false\n" });
        let (mut via, mut producer) = (None, (self.producer_id.as_bytes(), seq));
        for (name, value) in headers::lines(self.block) {
            match name {
                _ if name == VIA.as_bytes() => via = Some(value),
                _ if name == FOLLOWS.as_bytes() => {}
                FIRST_PRODUCER if self.may_name_producer => {
                    producer = memchr::memrchr(b',', value).map_or(producer, |at| (&value[..at], &value[at + 1..]));
                }
                // The upstream stamps the link's login, and RabbitMQ refuses any other.
                b"user-id" => {}
                // ActiveMQ would deliver a reply only to an explicit subscription.
                b"reply-to" if dialect != Dialect::ActiveMq => {
                    headers::put_escaped(bytes, name, to_own_queue(value).as_deref().unwrap_or(value));
                }
                _ => headers::put_escaped(bytes, name, value),
            }
        }
        if dialect == Dialect::Mantou {
            headers::put_escaped(bytes, b"producer-id", producer.0);
            headers::put_escaped(bytes, b"producer-seq", producer.1);
            if self.skips {
                bytes.extend_from_slice(b"producer-skip:true\n");
            }
            self.oldest_seq.inspect(|&oldest| headers::put_number(bytes, "producer-oldest", oldest));
            if !message.flags.has(Flags::OWN_TIMESTAMP) {
                headers::put_number(bytes, "timestamp", message.timestamp_ms);
            }
        }
        put_via(bytes, via, self.store_id);
        // ActiveMQ gives a message with a length to its Java consumers as bytes, and one without as text.
        if dialect != Dialect::ActiveMq || self.body.contains(&0) || str::from_utf8(self.body).is_err() {
            headers::put_number(bytes, "content-length", self.body.len() as u64);
        }
        frame::finish(bytes, self.body);
    }
}

/// Appends the header that lists where a message has been, with this store at its end.
pub(crate) fn put_via(bytes: &mut Vec<u8>, before: Option<&[u8]>, store_id: &str) {
    let before = before.map_or([&b""[..]; 2], |before| [before, b","]);
    for part in [VIA.as_bytes(), b":", before[0], before[1], store_id.as_bytes(), b"\n"] {
        bytes.extend_from_slice(part);
    }
}
