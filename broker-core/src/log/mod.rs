//! Keeps streams of messages, in memory and in the store, and the engine's notes beside them.
//!
//! A stream numbers its messages by position, without gaps. A persistent stream's messages go to the journal as they
//! arrive; the others reach the temp store only when memory runs short. Either way the engine asks for a message by
//! stream and position, and the log reads it back if it has to. The engine says which positions are dead, and the log
//! decides what to free, drop and compact.

mod cache;
mod checkpoint;
mod compaction;
mod index;
mod io;
mod journal;
mod memory;
pub(crate) mod offline;
mod reading;
mod reclaim;
pub mod record;
mod recovery;
pub mod tail;
mod volume;

use crate::config::Config;
use crate::map::{Map, Secret};
use crate::message::Message;
use crate::positions::Positions;
use crate::store::{Fault, FileId, FileKind, Outcome, Request, RequestId};
use alloc::{collections::VecDeque, string::String, vec::Vec};
use cache::{Cache, Pool};
pub(crate) use checkpoint::StreamSummary;
use index::{Placement, Run, Runs};
use io::{Io, Purpose};
pub(crate) use journal::{Scope, Ticket};
pub(crate) use memory::Pressure;
pub(crate) use reading::Load;
use slotmap::SlotMap;
use volume::Volume;

/// From this size, a message that goes to several streams is in memory once.
const SHARED_BYTES: usize = 2 << 10;

slotmap::new_key_type! { pub(crate) struct StreamKey; }

/// Where a stream's messages go besides memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keeping {
    Journal,
    Temp,
    MemoryOnly,
}

#[derive(Debug)]
pub(crate) struct Stream {
    /// Names it in the log's records. Never reused.
    pub id: u64,
    pub keeping: Keeping,
    /// The position of its next message.
    pub end: u64,
    /// The bodies of all the messages that it has ever had.
    pub body_bytes: u64,
    /// Whether any of them had an expiry time.
    pub has_expiring: bool,
    /// What lies below this position can be read back, so may leave memory.
    stored_end: u64,
    /// What lies below this position has been handed to the temp store.
    spilled_end: u64,
    /// The positions that nobody will ask for again.
    dead: Positions,
    cache: Cache,
    runs: Runs,
    /// The sum of its runs' estimates.
    live_bytes: u64,
    /// The last file that it got a run in.
    last_file: Option<FileId>,
    /// The position and sequence number of the last few messages that were asked for and read back.
    recalled: VecDeque<(u64, u64)>,
    is_loading: bool,
    is_in_eviction_ring: bool,
}

impl Stream {
    pub fn resident_bytes(&self) -> u64 {
        self.cache.bytes
    }

    /// About what it takes up, in the store or else in memory.
    pub fn footprint(&self) -> u64 {
        self.live_bytes + if self.stored_end < self.end { self.cache.bytes } else { 0 }
    }
}

/// What the engine must hear of.
#[derive(Debug)]
pub(crate) enum News {
    /// Recovery is over. These are the note records since the last snapshot.
    Recovered(FileId, Vec<u8>),
    /// The batch in flight is durable.
    Synced,
    /// The batch in flight was refused, and the open one dropped with it.
    Refused { cause: String, voided: Vec<Voided> },
    /// A stream has messages that could not be delivered before.
    Readable(StreamKey),
}

/// A message that will never be stored.
#[derive(Debug)]
pub(crate) struct Voided {
    pub stream: StreamKey,
    pub position: u64,
    pub body_bytes: u32,
}

/// The sizes that the log works with, derived from the [`Config`].
#[derive(Debug)]
struct Sizes {
    segment: u64,
    temp_segment: u64,
    store: u64,
    temp: u64,
    memory: u64,
    high_water: u64,
    /// What one write may gather before producers wait for it.
    batch: u64,
    /// One read or spill.
    transfer: u64,
}

impl Sizes {
    fn new(config: &Config) -> Self {
        let limits = &config.limits;
        let segment = |limit: u64| config.segment_bytes.min(limit / 8).clamp(1 << 10, 1 << 30);
        Self {
            segment: segment(limits.store_bytes),
            temp_segment: segment(limits.temp_bytes),
            store: limits.store_bytes,
            temp: limits.temp_bytes,
            memory: limits.memory_bytes,
            high_water: limits.memory_bytes / 100 * u64::from(limits.high_water_percent.clamp(1, 95)),
            batch: (limits.memory_bytes / 16).min(segment(limits.store_bytes)).clamp(1 << 10, 4 << 20),
            transfer: (limits.memory_bytes / 128).clamp(1 << 10, 512 << 10),
        }
    }
}

pub(crate) struct Log {
    sizes: Sizes,
    secret: Secret,
    now_ms: u64,
    linger_ms: u64,
    streams: SlotMap<StreamKey, Stream>,
    stream_ids: Map<u64, StreamKey>,
    next_stream_id: u64,
    next_file_number: u64,
    run_count: u64,
    pool: Pool,
    durable: Volume,
    temp: Volume,
    io: Io,
    journal: journal::Journal,
    memory: memory::Memory,
    reads: reading::Reads,
    compaction: Option<compaction::Compaction>,
    compaction_paused_until_ms: u64,
    recovery: Option<recovery::Recovery>,
    news: VecDeque<News>,
}

impl Log {
    pub fn new(config: &Config, secret: Secret, now_ms: u64) -> Self {
        Self {
            sizes: Sizes::new(config),
            secret,
            now_ms,
            linger_ms: config.linger_ms,
            streams: SlotMap::default(),
            stream_ids: secret.map(),
            next_stream_id: 0,
            next_file_number: 1,
            run_count: 0,
            pool: Pool::default(),
            durable: Volume::default(),
            temp: Volume::default(),
            io: Io::default(),
            journal: journal::Journal::default(),
            memory: memory::Memory::default(),
            reads: reading::Reads::default(),
            compaction: None,
            compaction_paused_until_ms: 0,
            recovery: None,
            news: VecDeque::new(),
        }
    }

    pub fn set_time(&mut self, monotonic_ms: u64) {
        self.now_ms = monotonic_ms;
    }

    pub fn poll_request(&mut self) -> Option<Request> {
        self.io.poll()
    }

    pub fn poll_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }

    /// Whether the store has answered every request.
    pub fn is_idle(&self) -> bool {
        self.io.is_idle()
    }

    pub fn handle(&mut self, request: RequestId, outcome: Outcome) -> Result<(), Fault> {
        let Some((file, purpose)) = self.io.finish(request) else { return Ok(()) };
        match (purpose, outcome) {
            (Purpose::Commit, Outcome::Done(buffer)) => self.commit_synced(buffer),
            (Purpose::Commit, Outcome::Refused(cause)) => self.commit_refused(file, cause),
            (Purpose::Spill, Outcome::Done(buffer)) => self.spill_written(buffer),
            (Purpose::Spill, Outcome::Refused(_)) => self.spill_refused(),
            (Purpose::CompactionWrite, Outcome::Done(_)) => self.continue_compaction(),
            (Purpose::CompactionWrite, Outcome::Refused(_)) => self.abandon_compaction(),
            (Purpose::Checkpoint, Outcome::Done(_) | Outcome::Refused(_)) | (Purpose::Remove, Outcome::Done(_)) => {}
            (Purpose::Recover, Outcome::Done(bytes)) => self.recover_from(file, &bytes)?,
            (Purpose::CompactionRead { span }, Outcome::Done(bytes)) => self.compact(file, span, &bytes)?,
            (Purpose::Load { stream, wanted, positions, span }, Outcome::Done(bytes)) => {
                self.loaded(file, span, &bytes, stream, wanted, positions)?;
            }
            (_, Outcome::Refused(cause) | Outcome::Failed(cause)) => return Err(Fault::Store { file, cause }),
        }
        Ok(())
    }

    pub fn create_stream(&mut self, keeping: Keeping) -> StreamKey {
        self.open_stream(self.next_stream_id, keeping)
    }

    /// The stream with this id, which is created if the log has not heard of it.
    pub fn open_stream(&mut self, id: u64, keeping: Keeping) -> StreamKey {
        self.next_stream_id = self.next_stream_id.max(id.saturating_add(1));
        *self.stream_ids.get_or_insert_with(id, || {
            self.streams.insert(Stream {
                id,
                keeping,
                end: 0,
                body_bytes: 0,
                has_expiring: false,
                stored_end: 0,
                spilled_end: 0,
                dead: Positions::default(),
                cache: Cache::default(),
                runs: Runs::default(),
                live_bytes: 0,
                last_file: None,
                recalled: VecDeque::new(),
                is_loading: false,
                is_in_eviction_ring: false,
            })
        })
    }

    pub fn find_stream(&self, id: u64) -> Option<StreamKey> {
        self.stream_ids.get(&id).copied()
    }

    pub fn remove_stream(&mut self, key: StreamKey) {
        self.set_dead(key, Positions::below(self.streams[key].end));
        if let Some(mut stream) = self.streams.remove(key) {
            stream.cache.release_where(&mut self.pool, |_| true);
            self.stream_ids.remove(&stream.id);
        }
        // Removed streams stay in the ring until their turn, which never comes while memory is plentiful.
        if self.memory.ring.len() > 2 * self.streams.len() + 64 {
            self.memory.ring.retain(|&key| self.streams.contains_key(key));
        }
    }

    #[inline]
    pub fn stream(&self, key: StreamKey) -> &Stream {
        &self.streams[key]
    }

    pub fn streams(&self) -> &SlotMap<StreamKey, Stream> {
        &self.streams
    }

    /// Adds a message to the end of each of the `streams`, which are distinct. The journal gets one copy for all.
    #[inline]
    pub fn append(&mut self, message: &Message<'_>, streams: &[StreamKey]) {
        let length = message.encoded_len();
        if message.flags.has(crate::message::Flags::AWAITS_SYNC) {
            self.add_to_batch(message, streams);
        }
        let shared = (streams.len() > 1 && length >= SHARED_BYTES).then(|| {
            let mut encoded = Vec::with_capacity(length);
            message.encode(&mut encoded);
            self.pool.share(encoded)
        });
        for &key in streams {
            let stream = &mut self.streams[key];
            match &shared {
                Some(encoded) => stream.cache.push_shared(&mut self.pool, stream.end, encoded),
                None => stream.cache.push(&mut self.pool, stream.end, length, |bytes| message.encode(bytes)),
            }
            stream.end += 1;
            stream.body_bytes += message.body.len() as u64;
            stream.has_expiring |= message.expires_at_ms.is_some();
            self.memory.enroll(key, stream);
        }
    }

    /// Bytes in the durable log and in the temp store.
    pub fn disk_bytes(&self) -> (u64, u64) {
        (self.durable.bytes, self.temp.bytes)
    }

    fn new_file(&mut self, kind: FileKind) -> (FileId, u64) {
        let number = self.next_file_number;
        self.next_file_number += 1;
        (FileId { kind, number }, self.secret.token("salt", number))
    }

    fn volume_of(&mut self, file: FileId) -> &mut Volume {
        if file.kind == FileKind::Temp { &mut self.temp } else { &mut self.durable }
    }

    /// Indexes a message that was appended to the last segment of its stream's volume.
    #[inline]
    fn index(&mut self, key: StreamKey, placed: Placement, gap: u32) {
        let Some(stream) = self.streams.get_mut(key) else { return };
        stream.stored_end = stream.stored_end.max(placed.position + 1);
        let volume = if stream.keeping == Keeping::Journal { &mut self.durable } else { &mut self.temp };
        let Some(segment) = volume.segments.last_mut().filter(|_| !stream.dead.contains(placed.position)) else {
            return;
        };
        if stream.last_file.replace(segment.file) != Some(segment.file) {
            segment.streams.push((key, placed.position));
        }
        let before = stream.runs.0.len();
        stream.runs.push(segment.file, placed, gap);
        self.run_count += (stream.runs.0.len() - before) as u64;
        stream.live_bytes += u64::from(placed.share);
        segment.live += u64::from(placed.share);
    }

    /// How far apart two messages may lie and share a run. It widens as the index fills its part of memory, so that
    /// thinly spread streams cost reading time and not unbounded memory.
    fn run_gap(&self) -> u32 {
        let index_bytes = self.run_count * size_of::<Run>() as u64;
        (8 << 10) << (index_bytes / (self.sizes.memory / 64).max(64 << 10)).min(7)
    }
}
