//! How far a backlog has got with one stream.

use crate::log::{Keeping, Log, StreamKey};
use crate::positions::Positions;
use alloc::{collections::BTreeMap, vec::Vec};
use core::ops::Range;

/// A backlog's cursor into one stream.
#[derive(Debug)]
pub(crate) struct Lane {
    pub stream: StreamKey,
    pub priority: u8,
    /// It does not see the stream past this position.
    pub until: u64,
    /// What is done with.
    pub settled: Positions,
    /// What is done with, in a consumer's hands or waiting out a back-off.
    pub taken: Positions,
    /// The stream's body bytes, less this, are what the lane holds.
    pub settled_bytes: u64,
    /// The body bytes that are taken but not settled.
    pub taken_bytes: u64,
    /// The messages that came back from a consumer, with how often each was NACKed.
    pub returned: BTreeMap<u64, u32>,
    /// What lies below this position may have been delivered before the broker started.
    pub seen_before: u64,
    /// Nothing from this position on has been delivered.
    pub delivered_end: u64,
    /// What was settled since the last batch, and its body bytes.
    pub unlogged: (Vec<Range<u64>>, u64),
}

impl Lane {
    pub fn new(stream: StreamKey, settled: Positions, settled_bytes: u64) -> Self {
        Self {
            stream,
            priority: 0,
            until: u64::MAX,
            taken: settled.clone(),
            settled,
            settled_bytes,
            taken_bytes: 0,
            returned: BTreeMap::new(),
            seen_before: 0,
            delivered_end: 0,
            unlogged: (Vec::new(), 0),
        }
    }

    /// A lane that sees only what the stream gets from now on.
    pub fn at_end(key: StreamKey, log: &Log) -> Self {
        let stream = log.stream(key);
        Self::new(key, Positions::below(stream.end), stream.body_bytes)
    }

    #[inline]
    pub fn end(&self, log: &Log) -> u64 {
        log.stream(self.stream).end.min(self.until)
    }

    pub fn is_persistent(&self, log: &Log) -> bool {
        log.stream(self.stream).keeping == Keeping::Journal
    }

    /// The first position that is neither taken nor `passed`. It may be past the end.
    #[inline]
    pub fn first_ready(&self, passed: Option<&Positions>) -> u64 {
        let mut position = self.taken.floor();
        while let Some(passed) = passed.filter(|passed| passed.contains(position)) {
            position = self.taken.next_absent(passed.next_absent(position));
        }
        position
    }
}
