//! The frames that the broker sends to clients.

use super::values::{Version, put_hex};
use crate::engine::{ConsumerKey, Delivery};
use crate::headers::{self, put_escaped};
use crate::message::Flags;
use crate::pattern::split_destination;
use crate::refusal::Refusal;
use alloc::{borrow::ToOwned, vec::Vec};

const ORIGIN: &str = "original-destination";

/// How a connection's last MESSAGE began, which is nearly always how its next one does.
#[derive(Debug, Default)]
pub(super) struct MessageHead {
    about: Option<About>,
    destination: Vec<u8>,
    /// Up to the start of the message's id.
    bytes: Vec<u8>,
}

/// All that a [`MessageHead`] says, beside the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct About {
    consumer: ConsumerKey,
    timestamp_ms: u64,
    body_bytes: usize,
    flags: Flags,
    is_redelivered: bool,
}

impl MessageHead {
    fn rewrite(&mut self, version: Version, delivery: &Delivery<'_>, about: About) {
        self.about = Some(about);
        delivery.destination.clone_into(&mut self.destination);
        let bytes = &mut self.bytes;
        bytes.clear();
        bytes.extend_from_slice(b"MESSAGE\nsubscription:");
        headers::escape(bytes, delivery.subscription.as_bytes());
        bytes.extend_from_slice(b"\ndestination:");
        put_destination(bytes, delivery.destination);
        bytes.extend_from_slice(if about.is_redelivered { b"\nredelivered:true\n" } else { b"\nredelivered:false\n" });
        if about.flags.has(Flags::PERSISTENT) {
            bytes.extend_from_slice(b"persistent:true\n");
        }
        if !about.flags.has(Flags::OWN_TIMESTAMP) {
            headers::put_number(bytes, "timestamp", about.timestamp_ms);
        }
        headers::put_number(bytes, "content-length", about.body_bytes as u64);
        version.adapt(bytes, "MESSAGE\n".len());
        bytes.extend_from_slice(b"message-id:");
    }
}

#[inline]
pub(super) fn message(bytes: &mut Vec<u8>, version: Version, delivery: &Delivery<'_>, head: &mut MessageHead) {
    let &Delivery { consumer, message, is_redelivered, .. } = delivery;
    let (timestamp_ms, body_bytes, flags) = (message.timestamp_ms, message.body.len(), message.flags);
    let about = About { consumer, timestamp_ms, body_bytes, flags, is_redelivered };
    if head.about != Some(about) || head.destination != delivery.destination {
        head.rewrite(version, delivery, about);
    }
    bytes.extend_from_slice(&head.bytes);
    let id_start = bytes.len();
    put_hex(bytes, delivery.id.seq);
    bytes.push(b'-');
    put_hex(bytes, delivery.id.backlog);
    if delivery.needs_ack {
        let id = id_start..bytes.len();
        bytes.extend_from_slice(b"\nack:");
        bytes.extend_from_within(id);
    }
    bytes.push(b'\n');
    // A dead letter has one already.
    if let Some(topic) = delivery.virtual_topic.filter(|_| headers::get(message.headers, ORIGIN).is_none()) {
        let start = bytes.len();
        bytes.extend_from_slice(ORIGIN.as_bytes());
        bytes.push(b':');
        put_destination(bytes, topic);
        bytes.push(b'\n');
        version.adapt(bytes, start);
    }
    if !message.headers.is_empty() {
        let start = bytes.len();
        bytes.extend_from_slice(message.headers);
        version.adapt(bytes, start);
    }
    version.finish(bytes, message.body);
}

/// A message keeps its sender's spelling, which an upstream may need, but consumers see the canonical one.
fn put_destination(bytes: &mut Vec<u8>, destination: &[u8]) {
    if !destination.starts_with(b"/queue/")
        && !destination.starts_with(b"/topic/")
        && let Some((space, name)) = str::from_utf8(destination).ok().and_then(|text| split_destination(text).ok())
    {
        bytes.extend_from_slice(space.prefix().as_bytes());
        return headers::escape(bytes, name.as_bytes());
    }
    headers::escape(bytes, destination);
}

pub(super) fn end_of_browsing(bytes: &mut Vec<u8>, version: Version, subscription: &str, destination: &str) {
    let all = [
        ("subscription", subscription),
        ("destination", destination),
        ("message-id", "0"),
        ("ack", "0"),
        ("browser", "end"),
    ];
    write(bytes, version, b"MESSAGE\n", b"", |bytes| {
        all.into_iter().for_each(|(name, value)| headers::put(bytes, name, value));
        headers::put_number(bytes, "content-length", 0);
    });
}

/// `id` is escaped. `is_new` tells a link that the durable subscription which it asked for was not there.
#[inline]
pub(super) fn receipt(bytes: &mut Vec<u8>, version: Version, id: &[u8], is_new: bool) {
    write(bytes, version, b"RECEIPT\n", b"", |bytes| {
        put_escaped(bytes, b"receipt-id", id);
        if is_new {
            bytes.extend_from_slice(b"created:true\n");
        }
    });
}

pub(super) fn error(bytes: &mut Vec<u8>, version: Version, receipt: Option<&[u8]>, refusal: &Refusal, is_fatal: bool) {
    write(bytes, version, b"ERROR\n", refusal.message.as_bytes(), |bytes| {
        headers::put(bytes, "message", &refusal.message);
        headers::put(bytes, "code", refusal.code.name());
        headers::put(bytes, "retry", if refusal.code.is_retryable() { "true" } else { "false" });
        if is_fatal {
            headers::put(bytes, "fatal", "true");
        }
        receipt.into_iter().for_each(|id| put_escaped(bytes, b"receipt-id", id));
        if refusal.message.starts_with(super::connect::NO_COMMON_VERSION) {
            headers::put(bytes, "version", "1.0,1.1,1.2");
        }
        headers::put(bytes, "content-type", "text/plain;charset=utf-8");
        headers::put_number(bytes, "content-length", refusal.message.len() as u64);
    });
}

#[inline(always)]
fn write(
    bytes: &mut Vec<u8>,
    version: Version,
    command_line: &[u8],
    body: &[u8],
    put_headers: impl FnOnce(&mut Vec<u8>),
) {
    bytes.extend_from_slice(command_line);
    let head = bytes.len();
    put_headers(bytes);
    version.adapt(bytes, head);
    version.finish(bytes, body);
}
