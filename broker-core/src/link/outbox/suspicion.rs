//! Finds the message that makes another broker send ERRORs. Those do not say whether they are for good, and may not
//! say what they are about.

/// An ERROR counts as for good once one message has drawn this many in a row.
const STRIKES: u8 = 3;

/// What is known of that message, across connections.
#[derive(Debug, Default)]
pub(crate) struct Suspicion {
    /// Messages up to this sequence number go one at a time, so that an ERROR can only be about one.
    through_seq: u64,
    seq: u64,
    strikes: u8,
}

impl Suspicion {
    pub(super) fn is_careful(&self) -> bool {
        self.through_seq > 0
    }

    pub(super) fn suspect_through(&mut self, seq: u64) {
        self.through_seq = self.through_seq.max(seq);
    }

    /// Counts an ERROR against a message. Says whether it is refused for good.
    pub(super) fn strike(&mut self, seq: u64) -> bool {
        self.strikes = if self.seq == seq { self.strikes + 1 } else { 1 };
        self.seq = seq;
        self.strikes >= STRIKES
    }

    pub(super) fn confirm(&mut self, seq: u64) {
        if seq >= self.through_seq {
            *self = Self::default();
        }
    }
}
