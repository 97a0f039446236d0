//! What a client adds to the core's frame codec.

use mantou_core::{message::headers, stomp::frame::Frame};
use std::{borrow::Cow, str::FromStr};

/// Makes `ack` the frame that acknowledges `message`.
#[inline]
pub fn write_ack(ack: &mut Vec<u8>, message: &Frame) {
    ack.clear();
    ack.extend_from_slice(b"ACK\n");
    match message.escaped("ack") {
        Some(id) => headers::put_escaped(ack, b"id", id),
        // STOMP 1.1
        None => ["message-id", "subscription"].iter().for_each(|name| {
            headers::put_escaped(ack, name.as_bytes(), message.escaped(name).unwrap_or_default());
        }),
    }
    ack.extend_from_slice(b"\n\0");
}

/// What the name or the value of a header says.
pub fn text(escaped: &[u8]) -> Cow<'_, str> {
    match headers::unescape(escaped) {
        Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}

/// The command and headers of a frame, without the blank line that ends them.
pub fn frame_head(command: &str, headers: &[Header]) -> Vec<u8> {
    let mut head = format!("{command}\n").into_bytes();
    headers.iter().for_each(|header| headers::put(&mut head, &header.name, &header.value));
    head
}

/// A header to send.
#[derive(Clone)]
pub struct Header {
    pub name: String,
    pub value: String,
}

impl Header {
    pub fn new(name: &str, value: impl ToString) -> Self {
        Self { name: name.into(), value: value.to_string() }
    }

    /// The headers that every SUBSCRIBE needs.
    pub fn subscription(id: &str, destination: &str) -> Vec<Self> {
        vec![Self::new("id", id), Self::new("destination", destination)]
    }

    /// Those for an ack mode and its window, in the words of RabbitMQ and ActiveMQ at once.
    pub fn acknowledged(mode: &str, prefetch: u64) -> [Self; 3] {
        [Self::new("ack", mode), Self::new("prefetch-count", prefetch), Self::new("activemq.prefetchSize", prefetch)]
    }

    /// Those that make it durable, in the words of both. ActiveMQ also needs a `client-id` on CONNECT.
    pub fn durable(name: &str) -> [Self; 3] {
        [Self::new("durable", true), Self::new("auto-delete", false), Self::new("activemq.subscriptionName", name)]
    }
}

impl FromStr for Header {
    type Err = &'static str;

    /// Takes `name:value`, and curl's `name: value`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some((name, value)) if !name.trim().is_empty() => Ok(Self::new(name.trim(), value.trim_start())),
            _ => Err("a header is NAME:VALUE"),
        }
    }
}
