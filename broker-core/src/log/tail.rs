//! Finds where a journal's whole batches end, and tells a write that a power cut tore from damage.
//!
//! A torn write leaves whole sectors as they were, which is zeros or beyond the end of the file. So, after the first
//! record that fails:
//!
//! | What is found | Verdict |
//! |---|---|
//! | The commit of a later batch | Damage: this batch was synced before that one began |
//! | This batch's commit with one byte wrong | Damage |
//! | This batch's commit, and more blank sectors than it counted | Torn |
//! | No commit, and the record reaches into a blank sector or past the end of the file | Torn |
//! | Anything else | Damage |

use super::record::{self, COMMIT_BYTES, Commit, HEAD_BYTES, Kind, PREFIX_BYTES, Record, SECTOR_BYTES};
use crate::store::{Fault, FileId};
use core::ops::Range;
use memchr::memmem;

/// How many of a file's `bytes` are whole batches: 0 if not even the first is.
pub fn committed_len(file: FileId, bytes: &[u8]) -> Result<usize, Fault> {
    let salt = record::read_prefix(file, bytes)?;
    let (mut batch_start, mut offset) = (0, salt.map_or(0, |_| PREFIX_BYTES));
    let damaged = |offset: usize| Fault::Damaged { file, offset: offset as u64 };
    while let Some((salt, record)) = salt.zip(Record::parse(&bytes[offset..])) {
        if record.kind == Kind::Commit {
            if record.commit().map(|commit| (commit.salt, commit.start)) != Some((salt, batch_start as u64)) {
                return Err(damaged(offset));
            }
            batch_start = offset + record.encoded_len();
        }
        offset += record.encoded_len();
    }
    if (Failure { bytes, salt, batch_start, offset }).is_torn() { Ok(batch_start) } else { Err(damaged(offset)) }
}

/// The first place in a file where no sound record starts.
struct Failure<'a> {
    bytes: &'a [u8],
    salt: Option<u64>,
    batch_start: usize,
    offset: usize,
}

impl Failure<'_> {
    fn is_torn(&self) -> bool {
        let mut own_commit = None;
        for (offset, commit) in self.later_commits() {
            if commit.start != self.batch_start as u64 {
                return false;
            }
            own_commit = Some((offset, commit));
        }
        if let Some((offset, commit)) = own_commit {
            return record::blank_sectors(&self.bytes[self.batch_start..offset], commit.start) > commit.blank_sectors;
        }
        if self.is_altered_commit() {
            return false;
        }
        let claimed = self.salt.and_then(|_| record::claimed_len(&self.bytes[self.offset..]));
        let end = self.offset.saturating_add(claimed.unwrap_or(PREFIX_BYTES));
        end > self.bytes.len() || self.has_blank_sector(self.offset..end)
    }

    /// Each commit past the failure, with its offset.
    fn later_commits(&self) -> impl Iterator<Item = (usize, Commit)> {
        const LENGTH_AND_KIND: [u8; 5] = [(COMMIT_BYTES - HEAD_BYTES) as u8, 0, 0, 0, Kind::Commit as u8];
        memmem::find_iter(&self.bytes[self.offset..], &LENGTH_AND_KIND).filter_map(|found| {
            let offset = self.offset + found.checked_sub(4)?;
            let commit = Record::parse(&self.bytes[offset..])?.commit()?;
            self.salt.is_none_or(|own| own == commit.salt).then_some((offset, commit))
        })
    }

    fn is_altered_commit(&self) -> bool {
        let range = self.offset..self.offset + COMMIT_BYTES;
        let (Some(salt), Some(found)) = (self.salt, self.bytes.get(range.clone())) else { return false };
        let mut expected = self.bytes[self.batch_start..self.offset].to_vec();
        record::put_commit(&mut expected, salt, self.batch_start as u64);
        expected.iter().rev().zip(found.iter().rev()).filter(|(expected, found)| expected != found).count() == 1
            && !self.has_blank_sector(range)
    }

    /// Whether this batch's part of some sector under `range` is all zeros.
    fn has_blank_sector(&self, range: Range<usize>) -> bool {
        let first = range.start - range.start % SECTOR_BYTES;
        (first..range.end.min(self.bytes.len())).step_by(SECTOR_BYTES).any(|sector| {
            let end = (sector + SECTOR_BYTES).min(self.bytes.len());
            self.bytes[sector.max(self.batch_start)..end].iter().all(|&byte| byte == 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::FileKind;
    use alloc::vec::Vec;

    const FILE: FileId = FileId { kind: FileKind::Journal, number: 1 };

    /// Three batches and preallocated zeros, with the offset at which each batch ends.
    fn journal() -> (Vec<u8>, [usize; 3]) {
        let mut bytes = record::prefix(0x5a17_5a17_5a17_5a17);
        let mut start = 0;
        let ends = [300, 900, 700].map(|size| {
            record::put(&mut bytes, Kind::Note, |bytes| bytes.extend((0..size).map(|n| (n % 250 + 1) as u8)));
            record::put(&mut bytes, Kind::Note, |bytes| bytes.extend(b"short"));
            let mut batch = bytes.split_off(start);
            record::put_commit(&mut batch, 0x5a17_5a17_5a17_5a17, start as u64);
            bytes.append(&mut batch);
            start = bytes.len();
            start
        });
        bytes.resize(4096, 0);
        (bytes, ends)
    }

    #[test]
    fn a_file_cut_anywhere_keeps_its_whole_batches() {
        let (bytes, ends) = journal();
        for cut in 0..bytes.len() {
            let whole = ends.into_iter().rfind(|&end| end <= cut).unwrap_or(0);
            assert_eq!(committed_len(FILE, &bytes[..cut]), Ok(whole), "cut at {cut}");
        }
    }

    #[test]
    fn a_missing_sector_of_the_last_batch_is_a_torn_write() {
        let (bytes, [_, start, end]) = journal();
        for sector in (start - start % SECTOR_BYTES..end).step_by(SECTOR_BYTES) {
            let mut torn = bytes.clone();
            torn[sector.max(start)..sector + SECTOR_BYTES].fill(0);
            assert_eq!(committed_len(FILE, &torn), Ok(start), "sector at {sector}");
        }
    }

    #[test]
    fn no_flipped_bit_passes_for_a_torn_write() {
        let (bytes, [.., end]) = journal();
        for bit in 0..end * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(committed_len(FILE, &flipped).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_body_of_zeros_does_not_hide_a_flipped_bit() {
        let mut bytes = record::prefix(7);
        record::put(&mut bytes, Kind::Note, |bytes| bytes.extend([0; 4 * SECTOR_BYTES]));
        record::put_commit(&mut bytes, 7, 0);
        bytes[100] ^= 1;
        assert_eq!(committed_len(FILE, &bytes), Err(Fault::Damaged { file: FILE, offset: PREFIX_BYTES as u64 }));
    }

    #[test]
    fn a_blank_sector_before_a_later_batch_is_damage() {
        let (mut bytes, [first, ..]) = journal();
        bytes[SECTOR_BYTES..2 * SECTOR_BYTES].fill(0);
        assert_eq!(committed_len(FILE, &bytes), Err(Fault::Damaged { file: FILE, offset: first as u64 }));
    }
}
