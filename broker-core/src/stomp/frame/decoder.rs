//! Splits a byte stream into frames, in place wherever a frame arrives whole.

use super::{Frame, FrameLimits, Needs, Parsed};
use crate::refusal::Refusal;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use memchr::{memchr, memmem};

/// What a [`Decoder`] finds.
#[derive(Debug)]
pub enum Decoded<'a> {
    /// A whole frame.
    Frame(&'a Frame<'a>),
    /// The head of a frame whose body is too large. The body is passed over.
    Oversized(&'a Frame<'a>, Refusal),
    /// Bytes that are no frame, with the headers that could be read. Nothing after them can be trusted.
    Bad(&'a Frame<'a>, Refusal),
}

/// The state of one byte stream.
#[derive(Debug, Default)]
pub struct Decoder {
    /// The start of a frame.
    buffer: Vec<u8>,
    wait: Needs,
    to_skip: u64,
}

impl Decoder {
    /// How many bytes of an unfinished frame it holds.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// Whether a frame lacks nothing but its NUL.
    pub(crate) fn awaits_nul(&self) -> bool {
        !self.buffer.is_empty() && matches!(self.wait, Needs::Nul { .. })
    }

    /// Takes the stream's next bytes, and calls `handle` for each frame that they complete, until it says to break.
    #[inline]
    pub fn feed(
        &mut self,
        mut input: &[u8],
        limits: &FrameLimits,
        mut handle: impl FnMut(Decoded<'_>) -> ControlFlow<()>,
    ) {
        while !self.buffer.is_empty() && !input.is_empty() {
            if self.top_up(&mut input, limits) {
                let buffer = core::mem::take(&mut self.buffer);
                let Some(rest) = self.decode(&buffer, limits, &mut handle) else { return };
                self.buffer = if rest.len() == buffer.len() { buffer } else { rest.into() };
            }
        }
        if !input.is_empty() {
            self.buffer = self.decode(input, limits, &mut handle).unwrap_or_default().into();
        }
    }

    /// Moves to the buffer as much as its frame may need. Says whether that is worth parsing again.
    fn top_up(&mut self, input: &mut &[u8], limits: &FrameLimits) -> bool {
        let had = self.buffer.len();
        let wanted = match self.wait {
            Needs::Length(length) => length - had,
            Needs::Head | Needs::Nul { .. } => memchr(0, input).map_or(usize::MAX, |nul| nul + 1),
        };
        let taken = input.split_off(..wanted.min(input.len())).unwrap_or_default();
        // It grows with what has come and not with what is claimed, but never past that.
        if matches!(self.wait, Needs::Length(_)) && self.buffer.capacity() < had + taken.len() {
            self.buffer.reserve_exact(had.max(taken.len()).min(wanted));
        }
        self.buffer.extend_from_slice(taken);
        let fresh = &self.buffer[had.saturating_sub(2)..];
        taken.len() == wanted
            || match self.wait {
                Needs::Length(_) => false,
                Needs::Nul { body_start } => (self.buffer.len() - body_start) as u64 > limits.body_bytes,
                // While it is short, a head is parsed with each piece, so that what is no frame is told at once.
                Needs::Head => {
                    had < 256
                        || self.buffer.len() >= limits.head_bytes
                        || [&b"\n\n"[..], b"\n\r\n"].iter().any(|blank| memmem::find(fresh, blank).is_some())
                }
            }
    }

    /// Handles the whole frames of `bytes`, and gives the rest; `None` to stop.
    #[inline]
    fn decode<'a>(
        &mut self,
        mut bytes: &'a [u8],
        limits: &FrameLimits,
        handle: &mut impl FnMut(Decoded<'_>) -> ControlFlow<()>,
    ) -> Option<&'a [u8]> {
        let mut frame = Frame::default();
        loop {
            let skipped = self.to_skip.min(bytes.len() as u64);
            self.to_skip -= skipped;
            bytes = &bytes[skipped as usize..];
            // Line ends between frames are heart-beats.
            while let [b'\n' | b'\r', rest @ ..] = bytes {
                bytes = rest;
            }
            if bytes.is_empty() {
                return Some(bytes);
            }
            let flow = match frame.parse(bytes, limits) {
                Parsed::Whole => {
                    bytes = &bytes[frame.raw.len()..];
                    handle(Decoded::Frame(&frame))
                }
                Parsed::Short(wait) => {
                    self.wait = wait;
                    return Some(bytes);
                }
                Parsed::Oversized(refusal, length) => {
                    self.to_skip = length;
                    handle(Decoded::Oversized(&frame, refusal))
                }
                Parsed::Bad(refusal) => {
                    _ = handle(Decoded::Bad(&frame, refusal));
                    return None;
                }
            };
            flow.continue_value()?;
        }
    }
}
