//! Drives a log with little memory and many streams at random, so that it sorts, merges and reads back all the time.

use super::{Keeping, Load, Log, News, NoteRecords, StreamKey};
use crate::config::{Config, Limits};
use crate::map::Secret;
use crate::message::{Flags, Message};
use crate::positions::Positions;
use crate::store::{FileId, FileKind, Operation, Outcome, Request, StoredFile};
use alloc::{collections::BTreeMap, vec, vec::Vec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What one stream should hold.
struct Model {
    key: StreamKey,
    id: u64,
    keeping: Keeping,
    /// The sequence number of each message.
    seqs: Vec<u64>,
    dead: Positions,
}

struct World {
    seed: u64,
    draws: u64,
    now_ms: u64,
    log: Log,
    files: BTreeMap<FileId, Vec<u8>>,
    requests: Vec<Request>,
    streams: Vec<Model>,
    next_seq: u64,
}

fn new_log(now_ms: u64) -> Log {
    let limits = Limits { memory_bytes: 48 << 10, ..Limits::default() };
    Log::new(&Config { segment_bytes: 16 << 10, limits, ..Config::default() }, Secret([now_ms as u8; 16]), now_ms)
}

fn body_of(seq: u64) -> Vec<u8> {
    vec![seq as u8; if seq.is_multiple_of(199) { 3000 } else { seq as usize % 90 }]
}

impl World {
    fn new(seed: u64) -> Self {
        let (files, requests, streams) = Default::default();
        let mut world = Self { seed, draws: 0, now_ms: 0, log: new_log(0), files, requests, streams, next_seq: 1 };
        world.restart();
        for number in 0..2 + world.draw(30) {
            let keeping = if number % 4 == 3 { Keeping::Temp } else { Keeping::Journal };
            let key = world.log.create_stream(keeping);
            let (id, seqs, dead) = (world.log.stream(key).id, Vec::new(), Positions::default());
            world.streams.push(Model { key, id, keeping, seqs, dead });
        }
        world
    }

    fn draw(&mut self, below: usize) -> usize {
        self.draws += 1;
        (xxh3_64_with_seed(&self.draws.to_le_bytes(), self.seed) % below as u64) as usize
    }

    /// A turn, in which the store answers some requests in any order. Says whether recovery ended in it.
    fn turn(&mut self) -> bool {
        self.now_ms += self.draw(8) as u64;
        self.log.set_time(self.now_ms);
        self.log.relieve();
        self.log.resume_compaction();
        if let Some(wanted) = self.log.due() {
            self.log.seal(wanted, &NoteRecords { is_snapshot_over: true, ..NoteRecords::default() });
        }
        self.requests.extend(core::iter::from_fn(|| self.log.poll_request()));
        while !self.requests.is_empty() && self.draw(16) > 0 {
            let index = self.draw(self.requests.len());
            let Request { id, file, operation, .. } = self.requests.swap_remove(index);
            let bytes = match operation {
                Operation::Append { bytes, .. } => {
                    self.files.entry(file).or_default().extend(&bytes);
                    bytes
                }
                Operation::Read { offset, length } => self.files[&file][offset as usize..][..length as usize].to_vec(),
                Operation::Remove => self.files.remove(&file).unwrap_or_default(),
            };
            self.log.handle(id, Outcome::Done(bytes)).unwrap();
        }
        core::iter::from_fn(|| self.log.poll_news()).filter(|news| matches!(news, News::Recovered(..))).count() > 0
    }

    /// Kills the log once its messages are synced, and loses some checkpoints.
    fn restart(&mut self) {
        let batch = self.log.hurry_all();
        while !self.log.is_synced(batch) {
            self.turn();
        }
        let salt = self.draw(3) as u64;
        self.files.retain(|file, _| match file.kind {
            FileKind::Journal | FileKind::Compacted => true,
            FileKind::Checkpoint => file.number % 3 != salt,
            FileKind::Temp => false,
        });
        (self.log, self.requests) = (new_log(self.now_ms), Vec::new());
        let files = self.files.iter().map(|(&id, bytes)| StoredFile { id, length: bytes.len() as u64 });
        self.log.recover(files.collect()).unwrap();
        while !self.turn() {}
        for stream in &mut self.streams {
            if stream.keeping == Keeping::Temp {
                (stream.seqs, stream.dead) = Default::default();
            }
            stream.key = self.log.open_stream(stream.id, stream.keeping);
            assert_eq!(self.log.stream(stream.key).end, stream.seqs.len() as u64);
            self.log.set_dead(stream.key, stream.dead.clone());
        }
    }

    fn append(&mut self) {
        let (first, shares_one_in) = (self.draw(self.streams.len()), [1, 3, 50, 10_000][self.seed as usize % 4]);
        let count = if self.draw(shares_one_in) == 0 { 1 + self.draw(3) } else { 1 };
        let (seq, body) = (self.next_seq, body_of(self.next_seq));
        let targets = self.streams[first..].iter_mut().take(count);
        let keys: Vec<_> = targets.map(|stream| (stream.seqs.push(seq), stream.key).1).collect();
        self.log.append(&Message { seq, flags: Flags::AWAITS_SYNC, body: &body, ..Message::default() }, &keys);
        self.next_seq += 1;
    }

    /// Reads a message back, unless it is dead.
    fn check(&mut self, stream: usize, position: u64, in_order: bool) {
        let Model { key, ref seqs, ref dead, .. } = self.streams[stream];
        let Some(&seq) = seqs.get(position as usize).filter(|_| !dead.contains(position)) else { return };
        for _ in 0..10_000 {
            if let Some(message) = self.log.peek(key, position) {
                assert_eq!((message.seq, message.body), (seq, &*body_of(seq)), "seed {}", self.seed);
                return self.log.read_ahead(key, position + 1);
            }
            assert!(matches!(self.log.load(key, position, in_order), Load::Pending), "seed {}: lost", self.seed);
            self.turn();
        }
        panic!("seed {}: a message never arrives", self.seed);
    }

    fn step(&mut self) {
        let stream = self.draw(self.streams.len());
        let (floor, anywhere) = (self.streams[stream].dead.floor(), self.draw(self.streams[stream].seqs.len() + 1));
        let (choice, in_order) = (self.draw(1000), self.draw(2) == 0);
        let Model { key, seqs, dead, .. } = &mut self.streams[stream];
        match choice {
            0 => self.restart(),
            1..20 => self.log.reclaim(),
            20..60 => self.check(stream, anywhere as u64, in_order),
            60..120 if floor < seqs.len() as u64 => {
                dead.insert(floor);
                self.log.release_below(*key, dead.floor());
            }
            120..180 => {
                dead.insert_range(anywhere as u64..seqs.len().min(anywhere + 3) as u64);
                self.log.set_dead(*key, dead.clone());
            }
            180..300 => _ = self.turn(),
            _ if self.log.is_busy() => _ = self.turn(),
            _ => self.append(),
        }
    }

    fn drain(&mut self) {
        for stream in 0..self.streams.len() {
            let end = self.streams[stream].seqs.len() as u64;
            (0..end).for_each(|position| self.check(stream, position, true));
            self.log.set_dead(self.streams[stream].key, Positions::below(end));
        }
        for _ in 0..1000 {
            self.log.reclaim();
            self.turn();
        }
    }
}

#[test]
fn every_message_comes_back_and_then_all_is_freed() {
    for seed in 0..std::env::var("LOG_SEEDS").map_or(40, |count| count.parse().unwrap()) {
        let mut world = World::new(seed);
        (0..5000).for_each(|_| world.step());
        world.drain();
        assert_eq!(world.log.memory_bytes(), 0, "seed {seed}");
        assert!(world.files.values().map(Vec::len).sum::<usize>() < 2000, "seed {seed}: {:?}", world.files.keys());
    }
}

#[test]
fn a_stream_that_is_drained_at_once_keeps_its_buffer_until_it_is_idle() {
    let mut log = Log::new(&Config::default(), Secret([0; 16]), 0);
    let key = log.create_stream(Keeping::Temp);
    let mut places = Vec::new();
    for turn in 0..1000 {
        log.set_time(10 * turn);
        (0..3).for_each(|_| log.append(&Message { body: &[0; 300], ..Message::default() }, &[key]));
        places.push(log.peek_encoded(key, 3 * turn).unwrap().as_ptr());
        log.release_below(key, 3 * turn + 3);
        log.set_dead(key, Positions::below(3 * turn + 3));
        log.reclaim();
        assert!(log.memory_bytes() > 900 && log.stream(key).resident_bytes() == 0);
    }
    assert!(places.iter().all(|&place| place == places[0]));
    for now_ms in [11_000, 12_000] {
        log.set_time(now_ms);
        log.reclaim();
    }
    assert_eq!(log.memory_bytes(), 0);
    assert!(size_of::<super::Stream>() <= 72 && size_of::<super::index::Run>() <= 48);
}

#[test]
fn a_store_that_has_refused_every_journal_gets_no_note_file() {
    let (mut log, notes) = (new_log(0), NoteRecords { changes: vec![0; 16 << 10], ..NoteRecords::default() });
    log.recover(Vec::new()).unwrap();
    for second in 1..4 {
        log.set_time(second * 1000);
        log.seal(log.due().unwrap(), &notes);
        while let Some(Request { id, file, operation, .. }) = log.poll_request() {
            assert_eq!(file.kind, FileKind::Journal);
            let is_append = matches!(operation, Operation::Append { .. });
            log.handle(id, if is_append { Outcome::Refused("full".into()) } else { Outcome::Done(vec![]) }).unwrap();
        }
    }
}
