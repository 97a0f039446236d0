//! Reads a file past its damage, where recovery would stop.

use crate::log::record::{self, COMMIT_BYTES, HEAD_BYTES, Kind, PREFIX_BYTES, Record};
use crate::store::{Fault, FileId};
use alloc::vec::Vec;
use core::ops::Range;

/// A part of a file.
#[derive(Clone, Debug)]
pub(crate) enum Piece<'a> {
    Sound(Record<'a>),
    /// If it is one record that still has the shape of a message or a commit, `remains` is what it now says.
    Damaged {
        bytes: Range<usize>,
        remains: Option<Record<'a>>,
    },
}

/// Divides a file into sound records and damage.
pub(crate) fn pieces(file: FileId, bytes: &[u8]) -> Result<Vec<Piece<'_>>, Fault> {
    let mut salt = record::read_prefix(file, bytes)?;
    let bad_prefix = Piece::Damaged { bytes: 0..PREFIX_BYTES.min(bytes.len()), remains: None };
    let mut pieces = Vec::from_iter(salt.is_none().then(|| bad_prefix.clone()));
    let mut offset = PREFIX_BYTES;
    // From a search until the next commit, the records may be those of a log that is some message's body.
    let mut search: Option<(usize, usize)> = None;
    while offset < bytes.len() {
        let Some(record) = Record::parse(&bytes[offset..]) else {
            let (end, remains) = match skip_one(bytes, offset) {
                Some(end) => (end, remains(&bytes[offset..end])),
                None => {
                    search = Some((pieces.len(), offset));
                    (next_record(bytes, offset + 1), None)
                }
            };
            pieces.push(Piece::Damaged { bytes: offset..end, remains });
            offset = end;
            continue;
        };
        offset += record.encoded_len();
        let is_foreign = record.commit().zip(salt).is_some_and(|(commit, own)| commit.salt != own);
        if let Some((count, start)) = search.filter(|_| is_foreign) {
            offset = next_record(bytes, offset);
            pieces.truncate(count);
            pieces.push(Piece::Damaged { bytes: start..offset, remains: None });
            continue;
        }
        if is_foreign {
            salt = None;
            pieces.insert(0, bad_prefix.clone());
        }
        search.take_if(|_| record.kind == Kind::Commit);
        pieces.push(Piece::Sound(record));
    }
    Ok(pieces)
}

/// Where the bad record at `offset` ends, if its length can be believed.
fn skip_one(bytes: &[u8], offset: usize) -> Option<usize> {
    let end = offset.checked_add(record::claimed_len(&bytes[offset..]).filter(|&length| length > HEAD_BYTES)?)?;
    let rest = bytes.get(end..)?;
    (Record::parse(rest).is_some() || rest.iter().all(|&byte| byte == 0)).then_some(end)
}

fn remains(record: &[u8]) -> Option<Record<'_>> {
    let (kind, body) = (record[HEAD_BYTES - 1], &record[HEAD_BYTES..]);
    let message = Record { kind: Kind::Message, body };
    if kind == Kind::Commit as u8 && record.len() == COMMIT_BYTES {
        return Some(Record { kind: Kind::Commit, body });
    }
    (kind == Kind::Message as u8 && message.message().is_some()).then_some(message)
}

/// The offset of the first sound record at or after `from`, or else the end.
fn next_record(bytes: &[u8], from: usize) -> usize {
    const CHEAP_BYTES: usize = 64 << 10;
    let has_head = |at: usize| {
        bytes.get(at + HEAD_BYTES - 1).is_some_and(|kind| (Kind::Message as u8..=Kind::Streams as u8).contains(kind))
    };
    // Noise often claims to be a long record, whose checksum is dear. A real one is followed by another.
    let is_likely = |&at: &usize| {
        let length = || record::claimed_len(&bytes[at..]);
        has_head(at) && length().is_some_and(|length| length <= CHEAP_BYTES || has_head(at.saturating_add(length)))
    };
    (from..bytes.len()).filter(is_likely).find(|&at| Record::parse(&bytes[at..]).is_some()).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::FileKind;

    const FILE: FileId = FileId { kind: FileKind::Journal, number: 1 };

    fn file(salt: u64, bodies: &[&[u8]]) -> Vec<u8> {
        let mut bytes = record::prefix(salt);
        bodies.iter().for_each(|body| record::put(&mut bytes, Kind::Note, |bytes| bytes.extend(*body)));
        record::put_commit(&mut bytes, salt, 0);
        bytes
    }

    fn sound_notes(bytes: &[u8]) -> Vec<&[u8]> {
        let notes = pieces(FILE, bytes).unwrap().into_iter().filter_map(|piece| match piece {
            Piece::Sound(Record { kind: Kind::Note, body }) => Some(body),
            _ => None,
        });
        notes.collect()
    }

    #[test]
    fn a_flipped_bit_costs_its_own_record_and_no_other() {
        let bytes = file(7, &[b"first", b"second", b"third"]);
        let second = PREFIX_BYTES + HEAD_BYTES + 5;
        for bit in second * 8..(second + HEAD_BYTES + 6) * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(sound_notes(&flipped), [b"first", b"third"], "bit {bit}");
        }
    }

    #[test]
    fn records_inside_a_damaged_body_are_not_believed() {
        let mut bytes = file(7, &[&file(8, &[b"inner"]), b"outer"]);
        bytes[PREFIX_BYTES..][..HEAD_BYTES].fill(0xff);
        assert_eq!(sound_notes(&bytes), [b"outer"]);
    }
}
