//! Finds a message in memory, or reads it back with its neighbours.

use super::cache::Block;
use super::index::timestamp_of;
use super::io::{Purpose, widen};
use super::record::{self, Kind};
use super::{Log, News, Stream, StreamKey};
use crate::message::Message;
use crate::store::{Fault, FileId};
use alloc::collections::VecDeque;
use core::ops::Range;

/// Reads in flight, in transfers of full size; small reads count as a sixteenth.
const TRANSFERS_IN_FLIGHT: u64 = 4;
/// Reading past other records is cheaper than another request, up to this many bytes of them.
const SKIP_BYTES: u32 = 16 << 10;
/// How many blocks are kept ready ahead of a consumer.
const BLOCKS_AHEAD: usize = 3;
/// How many readers of a stream can have the sequence number of their next message remembered.
const RECALLED: usize = 16;

/// The answer for a message that is not in memory.
#[derive(Debug)]
pub(crate) enum Load {
    /// [`News::Readable`] will follow.
    Pending,
    /// The log has no message from there up to this position, as after a repair.
    GoneUntil(u64),
}

#[derive(Debug, Default)]
pub(super) struct Reads {
    queued: VecDeque<(StreamKey, u64, bool)>,
    weight_in_flight: u64,
}

impl Log {
    /// The message at a position, if it is in memory.
    #[inline]
    pub fn peek(&self, stream: StreamKey, position: u64) -> Option<Message<'_>> {
        Message::decode(self.peek_encoded(stream, position)?)
    }

    #[inline]
    pub fn peek_encoded(&self, stream: StreamKey, position: u64) -> Option<&[u8]> {
        self.streams[stream].cache.get(position)
    }

    /// When a message was sent, with no read. If it is not in memory, this is when the first of its run was.
    pub fn timestamp_ms(&self, stream: StreamKey, position: u64) -> Option<u64> {
        let Stream { cache, runs, .. } = &self.streams[stream];
        // Unlike `peek`, this must not count as a use that keeps the block in memory.
        let resident = cache.block(position).and_then(|block| block.get(position)).map(timestamp_of);
        resident.or_else(|| Some(runs.0.get(runs.find(position))?.timestamp_ms))
    }

    /// The sequence number of a message that was read back lately. When memory is too short for the first messages
    /// of two streams to be there at once, this still tells which comes first.
    pub fn recall_seq(&self, stream: StreamKey, position: u64) -> Option<u64> {
        self.streams[stream].recalled.iter().find(|(at, _)| *at == position).map(|(_, seq)| *seq)
    }

    /// Fetches a message that `peek` did not find, and if `in_order` those that follow it.
    pub fn load(&mut self, key: StreamKey, position: u64, in_order: bool) -> Load {
        let stream = &mut self.streams[key];
        let next_run = stream.runs.0.get(stream.runs.find(position)).map_or(u64::MAX, |run| run.positions.start);
        let gap = stream.cache.gap_around(position);
        if next_run > position || !gap.contains(&position) {
            return Load::GoneUntil(next_run.min(gap.end).min(stream.end).max(position + 1));
        }
        if !core::mem::replace(&mut stream.is_loading, true) {
            self.reads.queued.push_back((key, position, in_order));
            self.start_reads();
        }
        Load::Pending
    }

    /// Starts fetching what a consumer at `position` will soon need.
    pub fn read_ahead(&mut self, key: StreamKey, mut position: u64) {
        let stream = &self.streams[key];
        for _ in 0..BLOCKS_AHEAD {
            position = stream.dead.next_absent(position);
            if position >= stream.stored_end || stream.is_loading {
                return;
            }
            match stream.cache.block(position) {
                Some(block) => position = block.positions.end,
                None => {
                    self.load(key, position, true);
                    return;
                }
            }
        }
    }

    fn weight(&self, span: &Range<u32>) -> u64 {
        (span.len() as u64).max(self.sizes.transfer / 16)
    }

    fn start_reads(&mut self) {
        while self.reads.weight_in_flight < TRANSFERS_IN_FLIGHT * self.sizes.transfer
            && let Some((key, wanted, in_order)) = self.reads.queued.pop_front()
        {
            let Some(stream) = self.streams.get_mut(key) else { continue };
            let mut runs = stream.runs.0.range(stream.runs.find(wanted)..);
            let Some(first) = runs.next() else {
                stream.is_loading = false;
                self.news.push_back(News::Readable(key));
                continue;
            };
            let (file, mut positions, mut span) = (first.file, first.positions.clone(), first.span.clone());
            let absent = stream.cache.gap_around(wanted);
            for run in runs.take_while(|run| in_order && run.file == file && run.positions.start < absent.end) {
                let is_near = run.span.start.wrapping_sub(span.end) <= SKIP_BYTES
                    && run.positions.end - positions.start < u64::from(u32::MAX);
                if !is_near || u64::from(run.span.end - span.start) > self.sizes.transfer {
                    break;
                }
                (positions.end, span.end) = (run.positions.end, run.span.end);
            }
            self.reads.weight_in_flight += self.weight(&span);
            self.io.read(file, widen(&span), Purpose::Load { stream: key, wanted, positions, span });
        }
    }

    pub(super) fn loaded(
        &mut self,
        file: FileId,
        span: Range<u32>,
        bytes: &[u8],
        key: StreamKey,
        wanted: u64,
        positions: Range<u64>,
    ) -> Result<(), Fault> {
        self.reads.weight_in_flight -= self.weight(&span);
        self.start_reads();
        let Some(stream) = self.streams.get_mut(key) else { return Ok(()) };
        stream.is_loading = false;
        self.news.push_back(News::Readable(key));
        let absent = stream.cache.gap_around(wanted);
        let positions = positions.start.max(absent.start)..positions.end.min(absent.end);
        let mut found = alloc::vec::Vec::new();
        for_each_message(file, &span, bytes, |mut targets, encoded| {
            let own = targets.find(|(id, position)| *id == stream.id && positions.contains(position));
            found.extend(own.map(|(_, position)| (position, encoded)));
        })?;
        if !positions.is_empty() && stream.dead.next_absent(positions.start) < positions.end {
            let mut block = Block::with_capacity(positions, found.iter().map(|(_, encoded)| encoded.len()).sum());
            found.into_iter().for_each(|(at, encoded)| block.push(at, |bytes| bytes.extend_from_slice(encoded)));
            stream.cache.insert(&mut self.pool, block);
            if let Some(message) = stream.cache.get(wanted).and_then(Message::decode) {
                stream.recalled.truncate(RECALLED - 1);
                stream.recalled.push_front((wanted, message.seq));
            }
            self.memory.enroll(key, stream);
        }
        Ok(())
    }
}

/// Visits the messages in what was read from a `span` of a file, checking every record on the way.
pub(super) fn for_each_message<'a>(
    file: FileId,
    span: &Range<u32>,
    bytes: &'a [u8],
    mut visit: impl FnMut(record::Targets<'a>, &'a [u8]),
) -> Result<(), Fault> {
    let damaged = |offset: usize| Fault::Damaged { file, offset: u64::from(span.start) + offset as u64 };
    for record in record::records(bytes) {
        let (offset, record) = record.map_err(damaged)?;
        if record.kind == Kind::Message {
            let (targets, encoded) = record.message().ok_or_else(|| damaged(offset))?;
            visit(targets, encoded);
        }
    }
    if bytes.len() == span.len() { Ok(()) } else { Err(damaged(bytes.len())) }
}
