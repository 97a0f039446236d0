//! Rewrites the live messages of a row of sparse segments into one new segment, a read and a write at a time.
//!
//! The new segment counts only once a snapshot lists it, so a crash at any point leaves the old ones in force.

use super::index::{Placement, Runs, share, timestamp_of};
use super::io::{Purpose, widen};
use super::reading::for_each_message;
use super::volume::Segment;
use super::{Log, StreamKey, record};
use crate::lists::sort;
use crate::map::Map;
use crate::store::{Fault, FileId, FileKind};
use alloc::{collections::VecDeque, vec::Vec};
use core::{mem, ops::Range};

/// Live ranges closer than this are read together.
const SKIP_BYTES: u32 = 32 << 10;
/// The pause after the store refuses a write.
const RETRY_MS: u64 = 1000;
/// While there is room, compaction reads no more than this in a millisecond, which leaves most of a core to clients.
const BYTES_A_MS: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct Compaction {
    pub inputs: Vec<FileId>,
    /// How many inputs have had their reads planned.
    planned: usize,
    reads: VecDeque<(FileId, Range<u32>)>,
    output: FileId,
    salt: u64,
    written: u64,
    /// What is to be written next.
    bytes: Vec<u8>,
    runs: Map<StreamKey, Runs>,
    /// When it goes on, if it is resting.
    resume_at_ms: Option<u64>,
}

impl Log {
    pub(super) fn start_compaction(&mut self, inputs: Vec<FileId>) {
        let is_temp = inputs[0].kind == FileKind::Temp;
        let (output, salt) = self.new_file(if is_temp { FileKind::Temp } else { FileKind::Compacted });
        let (reads, bytes, runs) = (VecDeque::new(), record::prefix(salt), self.secret.map());
        self.compaction =
            Some(Compaction { inputs, planned: 0, reads, output, salt, written: 0, bytes, runs, resume_at_ms: None });
        self.continue_compaction();
    }

    /// When `resume_compaction` has work, on the monotonic clock.
    pub fn compaction_due_ms(&self) -> Option<u64> {
        self.compaction.as_ref()?.resume_at_ms
    }

    pub fn resume_compaction(&mut self) {
        if self.compaction.as_mut().and_then(|job| job.resume_at_ms.take_if(|at| *at <= self.now_ms)).is_some() {
            self.continue_compaction();
        }
    }

    pub(super) fn continue_compaction(&mut self) {
        let Some(mut job) = self.compaction.take() else { return };
        while job.reads.is_empty()
            && let Some(&input) = job.inputs.get(job.planned)
        {
            job.reads = self.live_ranges(input);
            job.planned += 1;
        }
        let is_full = job.bytes.len() as u64 >= 2 * self.sizes.transfer;
        if let Some((file, span)) = job.reads.pop_front_if(|_| !is_full) {
            self.io.read(file, widen(&span), Purpose::CompactionRead { span });
        } else if !job.bytes.is_empty() && !job.runs.is_empty() {
            record::put_commit(&mut job.bytes, job.salt, job.written);
            let (offset, bytes) = (job.written, mem::take(&mut job.bytes));
            job.written += bytes.len() as u64;
            self.io.append(job.output, offset, bytes, true, Purpose::CompactionWrite);
        } else {
            return self.finish_compaction(job);
        }
        self.compaction = Some(job);
    }

    /// The ranges of a segment that hold its live messages, in order, each of whole records.
    fn live_ranges(&self, file: FileId) -> VecDeque<(FileId, Range<u32>)> {
        let segments = self.durable.segments.iter().chain(&self.temp.segments);
        let streams = segments.filter(|segment| segment.file == file).flat_map(|segment| &segment.streams);
        let present = streams.filter_map(|&(key, first)| Some(self.streams.get(key)?.runs.in_file(file, first)));
        let mut spans: Vec<_> = present.flatten().map(|run| (run.span.start, run.span.end)).collect();
        sort(&mut spans);
        let mut ranges = VecDeque::<(FileId, Range<u32>)>::new();
        for (start, end) in spans {
            match ranges.back_mut() {
                Some((_, last)) if end <= last.end => {}
                Some((_, last)) if start <= last.end + SKIP_BYTES && (last.len() as u64) < self.sizes.transfer => {
                    last.end = end;
                }
                last => {
                    let start = last.map_or(start, |(_, last)| start.max(last.end));
                    ranges.push_back((file, start..end));
                }
            }
        }
        ranges
    }

    pub(super) fn compact(&mut self, file: FileId, span: Range<u32>, bytes: &[u8]) -> Result<(), Fault> {
        let (gap, rest_ms) = (self.run_gap(), if self.is_short_of_store() { 0 } else { bytes.len() / BYTES_A_MS });
        let Some(job) = &mut self.compaction else { return Ok(()) };
        let (mut live, mut keys) = (Vec::new(), Vec::new());
        for_each_message(file, &span, bytes, |targets, encoded| {
            live.clear();
            keys.clear();
            for (id, at) in targets {
                if let Some(&key) = self.stream_ids.get(&id).filter(|&&key| !self.streams[key].dead.contains(at)) {
                    live.push((id, at));
                    keys.push(key);
                }
            }
            if live.is_empty() {
                return;
            }
            let start = job.bytes.len();
            record::put_message(&mut job.bytes, &live, |bytes| bytes.extend_from_slice(encoded));
            let (offset, length) = ((job.written + start as u64) as u32, job.bytes.len() - start);
            let (share, timestamp_ms) = (share(length, live.len()), timestamp_of(encoded));
            for (&(_, position), &key) in live.iter().zip(&keys) {
                let placed = Placement { position, offset, length: length as u32, share, timestamp_ms };
                job.runs.get_or_default(key).push(job.output, placed, gap);
            }
        })?;
        job.resume_at_ms = Some(self.now_ms + rest_ms as u64);
        self.resume_compaction();
        Ok(())
    }

    /// Points every stream at the new segment, and retires the old ones.
    fn finish_compaction(&mut self, mut job: Compaction) {
        let volume = self.volume_of(job.output);
        let place = volume.segments.iter().position(|segment| job.inputs.contains(&segment.file)).unwrap_or(0);
        let inputs: Vec<_> = volume.segments.extract_if(.., |segment| job.inputs.contains(&segment.file)).collect();
        let mut output = Segment { length: job.written, changed_at_ms: self.now_ms, ..Segment::new(job.output) };
        for &(key, first) in inputs.iter().flat_map(|segment| &segment.streams) {
            let Some(stream) = self.streams.get_mut(key) else { continue };
            let mut new = job.runs.remove(&key).unwrap_or_default();
            new.reckon(&stream.dead, |_, _| {});
            let start = stream.runs.find(first);
            let old = || stream.runs.0.range(start..).take_while(|run| job.inputs.contains(&run.file));
            let (old_count, old_live) = (old().count(), old().map(|run| u64::from(run.live)).sum::<u64>());
            let new_live: u64 = new.0.iter().map(|run| u64::from(run.live)).sum();
            output.streams.extend(new.0.front().map(|run| (key, run.positions.start)));
            output.live += new_live;
            stream.live_bytes = stream.live_bytes - old_live + new_live;
            self.run_count = self.run_count - old_count as u64 + new.0.len() as u64;
            if old_count + new.0.len() > 0 {
                let mut runs = Vec::from(mem::take(&mut stream.runs.0));
                runs.splice(start..start + old_count, new.0);
                stream.runs.0 = runs.into();
            }
        }
        let volume = self.volume_of(job.output);
        volume.retired.extend(inputs);
        if job.written > 0 {
            volume.bytes += job.written;
            volume.segments.insert(place, output);
        }
        if job.output.kind == FileKind::Compacted {
            self.request_snapshot();
        }
    }

    pub(super) fn abandon_compaction(&mut self) {
        if let Some(job) = self.compaction.take() {
            self.io.remove(job.output);
            self.compaction_paused_until_ms = self.now_ms + RETRY_MS;
        }
    }
}
