//! The frames that the broker sends to clients.

use super::frame::Frame;
use super::values::{Version, put_hex};
use crate::message::headers::{self, put_escaped};
use crate::message::{Address, Flags};
use crate::refusal::Refusal;
use crate::session::{Delivery, Session};
use alloc::vec::Vec;
use smallvec::SmallVec;

const ORIGIN: &str = "original-destination";

/// The token of the RECEIPT that a frame asked for: a byte for its kind, then its id, escaped. Empty if none was.
#[derive(Debug, Default)]
pub(super) struct Receipt(SmallVec<[u8; 24]>);

impl Receipt {
    const PLAIN: u8 = 0;
    /// It tells a link that the durable subscription which it asked for was not there.
    const CREATED: u8 = 1;

    #[inline]
    pub fn new(id: Option<&[u8]>) -> Self {
        let mut token = SmallVec::new();
        if let Some(id) = id {
            token.push(Self::PLAIN);
            token.extend_from_slice(id);
        }
        Self(token)
    }

    #[inline]
    pub fn of(frame: &Frame<'_>) -> Self {
        Self::new(frame.receipt())
    }

    pub fn mark_created(&mut self) {
        self.0.iter_mut().take(1).for_each(|kind| *kind = Self::CREATED);
    }

    #[inline]
    pub fn token(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn owe(&self, session: &mut Session<'_>) {
        if !self.0.is_empty() {
            session.reply(&self.0);
        }
    }
}

#[inline]
pub(super) fn message(bytes: &mut Vec<u8>, version: Version, delivery: &Delivery<'_>) {
    let (message, view) = (delivery.message, delivery.view());
    let body = view.body();
    bytes.extend_from_slice(b"MESSAGE\nsubscription:");
    let head = bytes.len() - "subscription:".len();
    headers::escape(bytes, delivery.subscription_name.as_bytes());
    bytes.extend_from_slice(b"\ndestination:");
    put_address(bytes, delivery.address);
    match delivery.earlier_deliveries {
        0 => bytes.extend_from_slice(b"\nredelivered:false\n"),
        _ => bytes.extend_from_slice(b"\nredelivered:true\n"),
    }
    if message.is_persistent() {
        bytes.extend_from_slice(b"persistent:true\n");
    }
    if !message.flags.has(Flags::OWN_TIMESTAMP) {
        headers::put_number(bytes, "timestamp", message.timestamp_ms);
    }
    headers::put_number(bytes, "content-length", body.len() as u64);
    bytes.extend_from_slice(b"message-id:");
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
    // Only a virtual topic's queue shows a topic's message as its own. A dead letter has an origin already.
    if matches!((message.address, delivery.address), (Address::Topic(_), Address::Queue(_)))
        && view.own(ORIGIN).is_none()
    {
        headers::put(bytes, ORIGIN, message.address.to_bytes());
    }
    view.write_headers(bytes);
    version.adapt(bytes, head);
    version.finish(bytes, &body);
}

#[inline]
fn put_address(bytes: &mut Vec<u8>, address: Address<'_>) {
    let (prefix, parts) = address.spelling();
    bytes.extend_from_slice(prefix.as_bytes());
    parts.into_iter().filter(|part| !part.is_empty()).for_each(|part| headers::escape(bytes, part));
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

#[inline]
pub(super) fn receipt(bytes: &mut Vec<u8>, version: Version, token: &[u8]) {
    write(bytes, version, b"RECEIPT\n", b"", |bytes| {
        put_escaped(bytes, b"receipt-id", &token[1..]);
        if token[0] == Receipt::CREATED {
            bytes.extend_from_slice(b"created:true\n");
        }
    });
}

pub(super) fn error(bytes: &mut Vec<u8>, version: Version, token: &[u8], refusal: &Refusal, is_fatal: bool) {
    write(bytes, version, b"ERROR\n", refusal.message.as_bytes(), |bytes| {
        headers::put(bytes, "message", &refusal.message);
        headers::put(bytes, "code", refusal.code.name());
        headers::put(bytes, "retry", if refusal.code.is_retryable() { "true" } else { "false" });
        if is_fatal {
            headers::put(bytes, "fatal", "true");
        }
        token.get(1..).into_iter().for_each(|id| put_escaped(bytes, b"receipt-id", id));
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
