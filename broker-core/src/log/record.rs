//! The bytes of a file: a prefix, then checksummed records in batches that each end with a commit.
//!
//! `docs/storage.md` describes the format.

use crate::message::Message;
use crate::store::{Fault, FileId};
use alloc::vec::Vec;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

/// The format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;
const MAGIC: &[u8; 8] = b"MANTOULG";
/// The magic, the version and the salt.
pub const PREFIX_BYTES: usize = 20;
/// A record's checksum, length and kind.
pub const HEAD_BYTES: usize = 9;
/// A whole commit record.
pub const COMMIT_BYTES: usize = HEAD_BYTES + 24;
/// What a disk writes whole or not at all.
pub const SECTOR_BYTES: usize = 512;

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A message, with its position in each stream that has it.
    Message = 1,
    /// A change to the engine's state, which the log does not read.
    Note = 2,
    /// The files that a start needs. One is in the first batch of each journal.
    Manifest = 3,
    /// The end of a batch.
    Commit = 4,
    /// Where a segment's messages are: the one record of a checkpoint.
    Index = 5,
    /// Where some streams end.
    Streams = 6,
}

/// A record whose checksum holds.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// What it holds.
    pub kind: Kind,
    /// What follows its head.
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`, if it is whole and sound.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let record = bytes.get(..claimed_len(bytes)?)?;
        let (checksum, covered) = record.split_first_chunk()?;
        let kind = match record[HEAD_BYTES - 1] {
            1 => Kind::Message,
            2 => Kind::Note,
            3 => Kind::Manifest,
            4 => Kind::Commit,
            5 => Kind::Index,
            6 => Kind::Streams,
            _ => return None,
        };
        (u32::from_le_bytes(*checksum) == xxh3_64(covered) as u32).then(|| Self { kind, body: &record[HEAD_BYTES..] })
    }

    /// Its length with its head.
    pub fn encoded_len(&self) -> usize {
        HEAD_BYTES + self.body.len()
    }

    /// The targets and the encoded message of a [`Kind::Message`].
    #[inline]
    pub fn message(&self) -> Option<(Targets<'a>, &'a [u8])> {
        let mut rest = self.body;
        let count = take_varint(&mut rest).filter(|_| self.kind == Kind::Message)?;
        let targets = Targets { bytes: rest, left: count };
        for _ in 0..count.checked_mul(2)? {
            take_varint(&mut rest)?;
        }
        Message::decode(rest).map(|_| (targets, rest))
    }

    /// What a [`Kind::Commit`] says.
    pub fn commit(&self) -> Option<Commit> {
        let (&[start, blank_sectors, salt], []) = self.body.as_chunks() else { return None };
        let [start, blank_sectors, salt] = [start, blank_sectors, salt].map(u64::from_le_bytes);
        (self.kind == Kind::Commit).then_some(Commit { start, blank_sectors, salt })
    }
}

/// The message record at the start of `bytes`, which has been checked before: its length and its targets.
#[inline]
pub(crate) fn reread(bytes: &[u8]) -> Option<(usize, Targets<'_>)> {
    let length = claimed_len(bytes)?;
    let mut body = bytes.get(HEAD_BYTES..length)?;
    let left = take_varint(&mut body)?;
    Some((length, Targets { bytes: body, left }))
}

/// The end of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    /// The batch's offset in its file.
    pub start: u64,
    /// Its [`blank_sectors`] as written, so that a body full of zeros does not make damage look like a torn write.
    pub blank_sectors: u64,
    /// The file's, and secret, so that no message's body can pass for a commit.
    pub salt: u64,
}

/// How many sectors end within `batch`, which starts at the file's offset `start`, and have only zeros of it.
pub fn blank_sectors(batch: &[u8], start: u64) -> u64 {
    let first_length = SECTOR_BYTES - (start % SECTOR_BYTES as u64) as usize;
    let Some((first, rest)) = batch.split_at_checked(first_length) else { return 0 };
    let sectors = [first].into_iter().chain(rest.chunks_exact(SECTOR_BYTES));
    sectors.filter(|sector| sector.iter().all(|&byte| byte == 0)).count() as u64
}

/// The length, with its head, that the record at the start of `bytes` says it has.
#[inline]
pub fn claimed_len(bytes: &[u8]) -> Option<usize> {
    HEAD_BYTES.checked_add(u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?) as usize)
}

/// The records that fill `bytes`, with their offsets. A bad one ends them with its offset as the error.
pub fn records(bytes: &[u8]) -> impl Iterator<Item = Result<(usize, Record<'_>), usize>> {
    let mut offset = 0;
    core::iter::from_fn(move || {
        let start = offset;
        let record = Record::parse(bytes.get(start..).filter(|rest| !rest.is_empty())?);
        offset = record.map_or(usize::MAX, |record| start + record.encoded_len());
        Some(record.map(|record| (start, record)).ok_or(start))
    })
}

/// The pairs of stream id and position that a message record starts with.
#[derive(Clone, Copy, Debug)]
pub struct Targets<'a> {
    bytes: &'a [u8],
    left: u64,
}

impl Iterator for Targets<'_> {
    type Item = (u64, u64);

    #[inline]
    fn next(&mut self) -> Option<(u64, u64)> {
        self.left = self.left.checked_sub(1)?;
        // No stream gets near these positions, and refusing them keeps all arithmetic on positions from overflowing.
        Some((take_varint(&mut self.bytes)?, take_varint(&mut self.bytes)?)).filter(|(id, at)| (id | at) < 1 << 62)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl ExactSizeIterator for Targets<'_> {}

/// Appends a record whose body `write` appends.
#[inline]
pub fn put(bytes: &mut Vec<u8>, kind: Kind, write: impl FnOnce(&mut Vec<u8>)) {
    let start = bytes.len();
    bytes.extend_from_slice(&[0, 0, 0, 0, 0, 0, 0, 0, kind as u8]);
    write(bytes);
    let record = &mut bytes[start..];
    let length = (record.len() - HEAD_BYTES) as u32;
    record[4..8].copy_from_slice(&length.to_le_bytes());
    let checksum = xxh3_64(&record[4..]) as u32;
    record[..4].copy_from_slice(&checksum.to_le_bytes());
}

/// Appends a record that holds `value` in postcard's encoding.
pub fn put_value(bytes: &mut Vec<u8>, kind: Kind, value: &impl Serialize) {
    put(bytes, kind, |bytes| encode(bytes, value));
}

/// Appends `value` in postcard's encoding.
pub(crate) fn encode(bytes: &mut Vec<u8>, value: &impl Serialize) {
    *bytes = postcard::to_extend(value, core::mem::take(bytes)).expect("a vector takes any value");
}

/// Appends a message record. `write` appends the encoded message.
#[inline]
pub fn put_message(bytes: &mut Vec<u8>, targets: &[(u64, u64)], write: impl FnOnce(&mut Vec<u8>)) {
    put(bytes, Kind::Message, |bytes| {
        put_varint(bytes, targets.len() as u64);
        for &(stream, position) in targets {
            put_varint(bytes, stream);
            put_varint(bytes, position);
        }
        write(bytes);
    });
}

/// Ends a batch that starts at the file's offset `start`.
pub fn put_commit(batch: &mut Vec<u8>, salt: u64, start: u64) {
    let fields = [start, blank_sectors(batch, start), salt].map(u64::to_le_bytes);
    put(batch, Kind::Commit, |bytes| bytes.extend_from_slice(fields.as_flattened()));
}

/// What every file starts with.
pub fn prefix(salt: u64) -> Vec<u8> {
    [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes(), &salt.to_le_bytes()].concat()
}

/// The salt of a file that starts with `bytes`, or `None` if they are no prefix.
pub fn read_prefix(file: FileId, bytes: &[u8]) -> Result<Option<u64>, Fault> {
    let Some((version, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else { return Ok(None) };
    match u32::from_le_bytes(*version) {
        0 => Ok(None),
        found if found > FORMAT_VERSION => Err(Fault::NewerFormat { file, found, known: FORMAT_VERSION }),
        _ => Ok(rest.first_chunk().copied().map(u64::from_le_bytes)),
    }
}

#[inline]
fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[inline]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
