//! Finds a poison message: one that another broker answers with an ERROR every time. Such an ERROR does not say whether
//! a retry could succeed, and may not say which message it is about.

/// A message that draws this many ERRORs in a row is not sent again.
const STRIKES: u8 = 3;

/// How far the search has come. It outlasts the connection, which each ERROR ends.
#[derive(Debug, Default)]
pub(crate) struct PoisonSearch {
    /// Messages up to this sequence number go one at a time, so that an ERROR can only be about one.
    through_seq: u64,
    seq: u64,
    strikes: u8,
}

impl PoisonSearch {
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
