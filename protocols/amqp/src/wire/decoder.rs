//! Turns a byte stream into commands: a method, with its message if it has one.

use super::frame::{self, FRAME_END, Frame, Kind};
use super::{Method, MethodId};
use crate::{Exception, ReplyCode};
use alloc::{collections::BTreeMap, vec::Vec};
use core::{mem, ops::ControlFlow};

/// A method, with its message if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    /// The channel, or 0 for the connection itself.
    pub channel: u16,
    /// The method.
    pub method: Method<'a>,
    /// Empty for a method that has none.
    pub content: Content<'a>,
    /// Its frames, with the body in one. [`Command::parse`] reads them again.
    pub raw: &'a [u8],
}

/// A message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Content<'a> {
    /// For [`Properties::parse`](super::Properties::parse). They have not been checked.
    pub properties: &'a [u8],
    /// The body.
    pub body: &'a [u8],
}

impl<'a> Command<'a> {
    /// Reads the [`raw`](Self::raw) bytes of a command.
    pub fn parse(raw: &'a [u8]) -> Option<Self> {
        let mut rest = raw;
        let Frame { channel, payload, .. } = Frame::take(&mut rest, u32::MAX).ok()??;
        let method = Method::parse(payload).ok()?;
        let content =
            if method.has_content() { Content::take(&mut rest, channel, u32::MAX)? } else { Content::default() };
        Some(Self { channel, method, content, raw })
    }
}

impl<'a> Content<'a> {
    /// Takes a message off `bytes`, if they start with all of it and its body is in one frame.
    #[inline]
    fn take(bytes: &mut &'a [u8], channel: u16, max_payload: u32) -> Option<Self> {
        let mut rest = *bytes;
        let mut next = || Frame::take(&mut rest, max_payload).ok()?.filter(|frame| frame.channel == channel);
        let (size, properties) = next()?.as_content_header()?;
        let body = match size {
            0 => &[],
            _ => next().filter(|frame| frame.kind == Kind::Body && frame.payload.len() as u64 == size)?.payload,
        };
        *bytes = rest;
        Some(Self { properties, body })
    }
}

/// What a [`Decoder`] finds.
#[derive(Debug)]
pub enum Decoded<'a> {
    /// A whole command.
    Command(&'a Command<'a>),
    /// A message whose body is past the limit, and is passed over.
    Oversized {
        /// Its channel.
        channel: u16,
        /// The size of its body.
        size: u64,
    },
}

/// A message of which only some frames have come.
#[derive(Debug, Default)]
struct Unfinished {
    /// The command so far, as [`Command::raw`]. Empty if the body is being passed over.
    raw: Vec<u8>,
    /// How much of the body is still to come, or `None` before the content header.
    missing: Option<u64>,
}

/// The state of one byte stream, after its protocol header.
#[derive(Debug)]
pub struct Decoder {
    /// The largest payload of a frame.
    pub max_payload: u32,
    /// The largest body, which must be under 4 GiB.
    pub max_body: u64,
    /// The start of a frame.
    partial: Vec<u8>,
    /// By channel, since the frames of different channels may be interleaved.
    unfinished: BTreeMap<u16, Unfinished>,
    unfinished_bytes: usize,
}

impl Decoder {
    /// A decoder with these limits.
    pub fn new(max_payload: u32, max_body: u64) -> Self {
        Self { max_payload, max_body, partial: Vec::new(), unfinished: BTreeMap::new(), unfinished_bytes: 0 }
    }

    /// How many bytes of unfinished frames and messages it holds.
    pub fn buffered(&self) -> usize {
        self.partial.len() + self.unfinished_bytes
    }

    /// Takes the stream's next bytes, and calls `handle` for each command that they complete.
    ///
    /// If that breaks, what follows the command is left in `input`. After an error, the stream cannot be read further.
    #[inline]
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        mut handle: impl FnMut(Decoded) -> ControlFlow<()>,
    ) -> Result<(), Exception> {
        while !input.is_empty() {
            let mut joined = Vec::new();
            let mut bytes = *input;
            if !self.partial.is_empty() {
                let missing = Frame::length(&self.partial) - self.partial.len();
                self.partial.extend_from_slice(input.split_off(..missing.min(input.len())).unwrap_or_default());
                if Frame::take(&mut &self.partial[..], self.max_payload)?.is_none() {
                    continue;
                }
                joined = mem::take(&mut self.partial);
                bytes = &joined;
            }
            let flow = self.decode(&mut bytes, &mut handle)?;
            if joined.is_empty() {
                *input = &input[input.len() - bytes.len()..];
            }
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Handles the whole frames of `bytes`, and keeps the rest.
    #[inline]
    fn decode(
        &mut self,
        bytes: &mut &[u8],
        handle: &mut impl FnMut(Decoded) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Exception> {
        loop {
            let start = *bytes;
            let Some(frame @ Frame { channel, .. }) = Frame::take(bytes, self.max_payload)? else {
                self.partial = mem::take(bytes).into();
                return Ok(ControlFlow::Continue(()));
            };
            let flow = if frame.kind == Kind::Method && !self.unfinished.contains_key(&channel) {
                let method = Method::parse(frame.payload).map_err(|error| undecodable(frame.payload, error.into()))?;
                let Some(content) = self.content_in_place(&method, channel, bytes) else {
                    self.keep(channel, Unfinished { raw: start[..Frame::length(start)].into(), missing: None });
                    continue;
                };
                let raw = &start[..start.len() - bytes.len()];
                handle(Decoded::Command(&Command { channel, method, content, raw }))
            } else {
                self.assemble(frame, handle)?
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
    }

    /// Takes the content of `method` off `bytes`, if it needs no joining.
    #[inline]
    fn content_in_place<'a>(&self, method: &Method, channel: u16, bytes: &mut &'a [u8]) -> Option<Content<'a>> {
        if !method.has_content() {
            return Some(Content::default());
        }
        let mut rest = *bytes;
        let content = Content::take(&mut rest, channel, self.max_payload)?;
        (content.body.len() as u64 <= self.max_body).then(|| *bytes = rest).map(|()| content)
    }

    /// Adds a frame to the message that is under way on its channel.
    fn assemble(
        &mut self,
        frame: Frame,
        handle: &mut dyn FnMut(Decoded) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Exception> {
        let channel = frame.channel;
        let mut flow = ControlFlow::Continue(());
        if frame.kind == Kind::Heartbeat {
            return if channel == 0 { Ok(flow) } else { Err(unexpected("a heart-beat must be on channel 0")) };
        }
        let Some(Unfinished { mut raw, missing }) = self.unfinished.remove(&channel) else {
            return Err(unexpected("expected method frame, got non method frame instead"));
        };
        self.unfinished_bytes -= raw.len();
        let missing = match missing {
            None => {
                let expected = || unexpected("expected content header for class 60, got another frame instead");
                let (size, _) = frame.as_content_header().ok_or_else(|| expected().during(MethodId::PUBLISH))?;
                if size > self.max_body {
                    raw.clear();
                    flow = handle(Decoded::Oversized { channel, size });
                } else {
                    frame.write(&mut raw);
                    frame::write_prefix(&mut raw, Kind::Body, channel, size as usize);
                }
                size
            }
            Some(_) if frame.kind != Kind::Body => {
                return Err(unexpected("expected content body, got non content body frame instead"));
            }
            Some(missing) => {
                let too_long = || ReplyCode::FrameError.because("a body is longer than its content header says");
                let missing = missing.checked_sub(frame.payload.len() as u64).ok_or_else(too_long)?;
                if !raw.is_empty() {
                    // It grows with what has come and not with what is claimed, but never past that.
                    if raw.capacity() <= raw.len() + frame.payload.len() {
                        raw.reserve_exact(frame.payload.len() + raw.len().min(missing as usize) + 1);
                    }
                    raw.extend_from_slice(frame.payload);
                }
                missing
            }
        };
        if missing > 0 {
            self.keep(channel, Unfinished { raw, missing: Some(missing) });
        } else if !raw.is_empty() {
            raw.push(FRAME_END);
            flow = handle(Decoded::Command(&Command::parse(&raw).expect("each of its frames has been checked")));
        }
        Ok(flow)
    }

    fn keep(&mut self, channel: u16, message: Unfinished) {
        self.unfinished_bytes += message.raw.len();
        self.unfinished.insert(channel, message);
    }
}

fn unexpected(reason: &str) -> Exception {
    ReplyCode::UnexpectedFrame.because(reason)
}

/// Names the method of a frame that cannot be read, if that much of it is there.
fn undecodable(payload: &[u8], exception: Exception) -> Exception {
    match *payload {
        [a, b, c, d, ..] => exception.during(MethodId(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]))),
        _ => exception,
    }
}
