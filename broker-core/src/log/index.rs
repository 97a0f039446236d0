//! Where a stream's messages are in the log's files: runs of them, never single ones.

use crate::message::Message;
use crate::positions::Positions;
use crate::store::FileId;
use alloc::collections::VecDeque;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// A run stops growing at this span, so that reading one message back costs little.
const RUN_BYTES: u32 = 64 << 10;

/// Where one message's record is.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub position: u64,
    pub offset: u32,
    pub length: u32,
    /// This stream's share of the record, which other streams may have too.
    pub share: u32,
    pub timestamp_ms: u64,
}

/// A range of a file that holds all of a stream's live messages in a range of positions, among other records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub file: FileId,
    pub positions: Range<u64>,
    pub span: Range<u32>,
    count: u32,
    share: u32,
    /// An estimate of how much of `share` is still needed; 0 only if none is.
    pub live: u32,
    /// When its first message was sent.
    pub timestamp_ms: u64,
}

/// One stream's runs, in the order of their positions.
#[derive(Debug, Default)]
pub struct Runs(pub VecDeque<Run>);

impl Runs {
    /// Adds a message that follows all others. It joins the last run if at most `gap` bytes lie between them.
    #[inline]
    pub fn push(&mut self, file: FileId, placed: Placement, gap: u32) {
        let Placement { position, offset, length, share, timestamp_ms } = placed;
        let end = offset + length;
        if let Some(run) = self.0.back_mut()
            && run.file == file
            && offset.wrapping_sub(run.span.end) <= gap
            && end - run.span.start <= RUN_BYTES.max(8 * gap)
            && position.wrapping_sub(run.positions.start) < u64::from(u32::MAX)
        {
            (run.positions.end, run.span.end) = (position + 1, end);
            (run.count, run.share, run.live) = (run.count + 1, run.share + share, run.live + share);
            return;
        }
        self.0.push_back(Run {
            file,
            positions: position..position + 1,
            span: offset..end,
            count: 1,
            share,
            live: share,
            timestamp_ms,
        });
    }

    /// The index of the run that has `position`, or else of the next one.
    pub fn find(&self, position: u64) -> usize {
        self.0.partition_point(|run| run.positions.end <= position)
    }

    /// The runs in `file`, whose messages of this stream begin at position `first`.
    pub fn in_file(&self, file: FileId, first: u64) -> impl Iterator<Item = &Run> {
        self.0.range(self.find(first)..).take_while(move |run| run.file == file)
    }

    /// Lowers each run's estimate to agree with `dead`, tells `freed` by how much, and drops the runs left empty.
    pub fn reckon(&mut self, dead: &Positions, mut freed: impl FnMut(FileId, u32)) {
        let mut emptied = 0;
        for run in self.0.iter_mut().take_while(|run| dead.next_present(run.positions.start).is_some()) {
            let left = (run.positions.end - run.positions.start) - dead.count_in(run.positions.clone());
            let estimate = (u64::from(run.share) * left.min(run.count.into())).div_ceil(run.count.max(1).into());
            let live = run.live.min(estimate as u32);
            if live < run.live {
                freed(run.file, run.live - live);
                run.live = live;
                emptied += usize::from(live == 0);
            }
        }
        while self.0.pop_front_if(|run| run.live == 0).is_some() {
            emptied = emptied.saturating_sub(1);
        }
        if emptied > 0 {
            self.0.retain(|run| run.live > 0);
        }
        if self.0.capacity() > 4 * self.0.len() {
            self.0.shrink_to_fit();
        }
    }
}

/// A record's share for each of the `streams` that have it.
pub fn share(length: usize, streams: usize) -> u32 {
    length.div_ceil(streams.max(1)) as u32
}

/// When an encoded message was sent.
#[inline]
pub fn timestamp_of(encoded: &[u8]) -> u64 {
    Message::decode(encoded).map_or(0, |message| message.timestamp_ms)
}
