//! Frames that wait to be written.

use bytes::BytesMut;

/// Frames that wait to be written. A WebSocket sends each as a message of its own, as browsers do.
#[derive(Default)]
pub struct Outbox {
    bytes: BytesMut,
    lengths: Vec<usize>,
    /// Whether the writer may still hold bytes that it has taken from here.
    pub(super) unflushed: bool,
}

impl Outbox {
    /// Adds one frame, given in parts.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) {
        let before = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.lengths.push(self.bytes.len() - before);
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

    /// Each frame, for a WebSocket.
    pub(super) fn frames(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut rest = self.bytes();
        self.lengths.iter().map(move |&length| rest.split_off(..length).unwrap_or_default())
    }

    /// The bytes to take from, with the frames' bounds forgotten.
    pub(super) fn as_stream(&mut self) -> &mut BytesMut {
        self.lengths.clear();
        &mut self.bytes
    }
}
