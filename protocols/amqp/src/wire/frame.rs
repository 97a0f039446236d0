//! Frames: a type, a channel, a size, the payload and an end marker.

use super::Method;
use crate::{Exception, ReplyCode};
use alloc::vec::Vec;

/// What a client sends first, and what it is answered if it asks for another version.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
/// The last byte of every frame.
pub(super) const FRAME_END: u8 = 0xce;
/// A whole heart-beat frame.
pub const HEARTBEAT: &[u8; 8] = &[Kind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];

/// What comes before a frame's payload.
pub const PREFIX_BYTES: usize = 7;
/// How a content header starts: the class `basic`, the only one with messages, and a weight of 0.
const BASIC_CONTENT: [u8; 4] = [0, 60, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Method = 1,
    ContentHeader = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub kind: Kind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The length of the frame that `bytes` start with, or of its prefix while that is incomplete.
    #[inline]
    pub fn length(bytes: &[u8]) -> usize {
        match bytes.first_chunk::<PREFIX_BYTES>() {
            Some(&[_, _, _, size @ ..]) => (u32::from_be_bytes(size) as usize).saturating_add(PREFIX_BYTES + 1),
            None => PREFIX_BYTES,
        }
    }

    /// Takes the first frame off `bytes`, if all of it is there. A bad prefix is refused without waiting for the rest.
    #[inline]
    pub fn take(bytes: &mut &'a [u8], max_payload: u32) -> Result<Option<Self>, Exception> {
        let Some((&[kind, high, low, size @ ..], rest)) = bytes.split_first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let (channel, size) = (u16::from_be_bytes([high, low]), u32::from_be_bytes(size));
        let kind = match kind {
            1 => Kind::Method,
            2 => Kind::ContentHeader,
            3 => Kind::Body,
            8 => Kind::Heartbeat,
            _ => return Err(ReplyCode::FrameError.because(format_args!("there is no frame of type {kind}"))),
        };
        if size > max_payload {
            let reason = format_args!("frame_too_large: it has {size} bytes, and the limit is {max_payload}");
            return Err(ReplyCode::FrameError.because(reason));
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [FRAME_END, rest @ ..])) => {
                *bytes = rest;
                Ok(Some(Self { kind, channel, payload }))
            }
            Some((_, [_, ..])) => Err(ReplyCode::FrameError.because("a frame lacks its end marker")),
            _ => Ok(None),
        }
    }

    /// The size of the body and the bytes of the properties, if it is a well-formed content header.
    #[inline]
    pub fn as_content_header(&self) -> Option<(u64, &'a [u8])> {
        let (size, properties) = self.payload.strip_prefix(&BASIC_CONTENT)?.split_first_chunk()?;
        (self.kind == Kind::ContentHeader).then_some((u64::from_be_bytes(*size), properties))
    }

    #[inline]
    pub fn write(&self, bytes: &mut Vec<u8>) {
        write_prefix(bytes, self.kind, self.channel, self.payload.len());
        bytes.extend_from_slice(self.payload);
        bytes.push(FRAME_END);
    }
}

#[inline]
fn prefix(kind: Kind, channel: u16, size: usize) -> [u8; PREFIX_BYTES] {
    let ([high, low], [a, b, c, d]) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    [kind as u8, high, low, a, b, c, d]
}

#[inline]
pub(super) fn write_prefix(bytes: &mut Vec<u8>, kind: Kind, channel: u16, size: usize) {
    bytes.extend_from_slice(&prefix(kind, channel, size));
}

/// Appends a frame whose size is known only once `write_payload` has run.
#[inline(always)]
fn write_frame(bytes: &mut Vec<u8>, kind: Kind, channel: u16, write_payload: impl FnOnce(&mut Vec<u8>)) {
    write_prefix(bytes, kind, channel, 0);
    let start = bytes.len();
    write_payload(bytes);
    let size = (bytes.len() - start) as u32;
    bytes[start - 4..start].copy_from_slice(&size.to_be_bytes());
    bytes.push(FRAME_END);
}

/// Appends a method frame.
#[inline(always)]
pub fn write_method(bytes: &mut Vec<u8>, channel: u16, method: Method) {
    write_frame(
        bytes,
        Kind::Method,
        channel,
        #[inline(always)]
        |bytes| method.write(bytes),
    );
}

/// Appends a `basic.deliver` as [`write_method`] would, in fewer steps. Each name must have 255 bytes at most.
#[inline]
pub(crate) fn write_deliver(bytes: &mut Vec<u8>, channel: u16, tag: u64, redelivered: bool, names: [&[u8]; 3]) {
    let [consumer_tag, exchange, routing_key] = names;
    let size = 16 + consumer_tag.len() + exchange.len() + routing_key.len();
    let [a, b, c, d, e, f, g] = prefix(Kind::Method, channel, size);
    bytes.extend_from_slice(&[a, b, c, d, e, f, g, 0, 60, 0, 60, consumer_tag.len() as u8]);
    bytes.extend_from_slice(consumer_tag);
    let [a, b, c, d, e, f, g, h] = tag.to_be_bytes();
    bytes.extend_from_slice(&[a, b, c, d, e, f, g, h, redelivered.into(), exchange.len() as u8]);
    if !exchange.is_empty() {
        bytes.extend_from_slice(exchange);
    }
    bytes.push(routing_key.len() as u8);
    bytes.extend_from_slice(routing_key);
    bytes.push(FRAME_END);
}

/// Appends the frame that follows a method with content. It is never split, however large the properties are.
#[inline]
pub fn write_content_header(
    bytes: &mut Vec<u8>,
    channel: u16,
    body_size: usize,
    write_properties: impl FnOnce(&mut Vec<u8>),
) {
    write_frame(bytes, Kind::ContentHeader, channel, |bytes| {
        let [a, b, c, d] = BASIC_CONTENT;
        let [e, f, g, h, i, j, k, l] = (body_size as u64).to_be_bytes();
        bytes.extend_from_slice(&[a, b, c, d, e, f, g, h, i, j, k, l]);
        write_properties(bytes);
    });
}

/// Appends a body, in frames of up to `frame_max` bytes each. An empty one takes no frame.
#[inline]
pub fn write_body(bytes: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: u32) {
    for payload in body.chunks(frame_max as usize - PREFIX_BYTES - 1) {
        Frame { kind: Kind::Body, channel, payload }.write(bytes);
    }
}
