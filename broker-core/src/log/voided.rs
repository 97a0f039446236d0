//! The messages that a refused write took with it, in rows, so that each reader of a stream drops a row at once.

use super::StreamKey;
use crate::map::Secret;
use alloc::{vec, vec::Vec};
use core::ops::Range;

/// Neighbouring messages of one stream that the store refused. Their positions stay taken.
#[derive(Debug)]
pub(crate) struct Voided {
    pub stream: StreamKey,
    first: u64,
    /// The body bytes before each message, and then of all.
    sums: Vec<u64>,
}

impl Voided {
    /// Gathers messages, each a stream, a position and its body bytes, that come in the order of their positions.
    pub(super) fn gather(secret: Secret, messages: impl Iterator<Item = (StreamKey, u64, u32)>) -> Vec<Self> {
        let (mut rows, mut last_rows) = (Vec::<Self>::new(), secret.map());
        for (stream, position, body_bytes) in messages {
            let index = last_rows.get_or_insert_with(stream, || rows.len());
            if rows.get(*index).is_none_or(|row| row.positions().end != position) {
                *index = rows.len();
                rows.push(Self { stream, first: position, sums: vec![0] });
            }
            let sums = &mut rows[*index].sums;
            sums.push(sums[sums.len() - 1] + u64::from(body_bytes));
        }
        rows
    }

    pub fn positions(&self) -> Range<u64> {
        self.first..self.first + self.sums.len() as u64 - 1
    }

    /// The bodies of some of its positions.
    pub fn body_bytes(&self, positions: Range<u64>) -> u64 {
        let before = |position: u64| self.sums[(position - self.first) as usize];
        before(positions.end) - before(positions.start)
    }
}
