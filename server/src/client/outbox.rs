//! Frames that wait to be written.

use bytes::{Buf, Bytes, BytesMut};
use std::collections::VecDeque;

/// Frames that wait to be written. A WebSocket sends each as a message of its own, as browsers do.
#[derive(Default)]
pub struct Outbox {
    bytes: BytesMut,
    lengths: VecDeque<usize>,
    /// Whether the writer may still hold bytes that it has taken from here.
    pub(super) unflushed: bool,
}

impl Outbox {
    /// Adds one frame, given in parts.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) {
        let before = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.lengths.push_back(self.bytes.len() - before);
        self.unflushed = true;
    }

    /// The bytes that wait.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether all that was added has been handed to the system.
    pub fn is_flushed(&self) -> bool {
        !self.unflushed
    }

    /// Takes the first frame, for a WebSocket.
    pub(super) fn pop(&mut self) -> Option<Bytes> {
        self.lengths.pop_front().map(|length| self.bytes.split_to(length).freeze())
    }

    /// Drops the first `count` bytes, for a stream, which has no use for the frames' bounds.
    pub(super) fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.lengths.clear();
    }
}
