//! What a journal's notes add up to: all that a store holds but for its messages.

use super::notes::{BacklogNote, LaneNote, Note};
use crate::config::Exchange;
use crate::log::record::{self, Kind};
use crate::map::{Map, Secret};
use alloc::{borrow::Cow, string::String, vec::Vec};

/// A fact of the ledger: its value, when it expires and whose it is.
pub(super) type StoredFact = (u64, u64, Option<Cow<'static, str>>);

pub(super) struct Contents {
    /// The store's id, and the next sequence number as of the snapshot.
    pub store: Option<(String, u64)>,
    pub exchanges: Vec<Exchange>,
    pub backlogs: Map<u64, BacklogNote<'static>>,
    pub facts: Map<Vec<u8>, StoredFact>,
    /// Each user's bytes in each stream.
    pub charges: Vec<(u64, Cow<'static, str>, u64)>,
}

/// The notes in a row of note records. One that cannot be read is `None`.
pub(super) fn read_notes(records: &[u8]) -> impl Iterator<Item = Option<Note<'static>>> {
    record::records(records).map(|record| postcard::from_bytes(record.ok()?.1.body).ok())
}

impl Contents {
    pub fn new(secret: Secret) -> Self {
        Self { store: None, exchanges: Vec::new(), backlogs: secret.map(), facts: secret.map(), charges: Vec::new() }
    }

    /// Adds up note records that begin with a snapshot, unless they contradict themselves.
    pub fn read(secret: Secret, records: &[u8]) -> Option<Self> {
        let mut contents = Self::new(secret);
        read_notes(records).try_for_each(|note| contents.apply(note?)).map(|()| contents)
    }

    /// Gives `None` for a note that settles messages of an unknown lane.
    pub fn apply(&mut self, note: Note<'static>) -> Option<()> {
        match note {
            Note::Store { id, next_seq } => self.store = Some((id.into_owned(), next_seq)),
            Note::Exchanges(all) => self.exchanges = all,
            Note::Backlog(note) => drop(self.backlogs.insert(note.id, *note)),
            Note::Removed { backlog } => drop(self.backlogs.remove(&backlog)),
            Note::Settled { backlog, stream, positions, body_bytes } => {
                let lane = self.lane(backlog, stream)?;
                positions.iter().for_each(|range| lane.settled.to_mut().insert_range(range.clone()));
                lane.settled_bytes = lane.settled_bytes.saturating_add(body_bytes);
            }
            Note::Nacked { backlog, stream, position, nacks } => {
                self.lane(backlog, stream).into_iter().for_each(|lane| lane.nacks.push((position, nacks)));
            }
            Note::Fact { key, fact: Some(fact) } => drop(self.facts.insert(key.into_owned(), fact)),
            Note::Fact { key, fact: None } => drop(self.facts.remove(&*key)),
            Note::Charge { stream, user, bytes } => self.charges.push((stream, user, bytes)),
        }
        Some(())
    }

    /// Note records that add up to this.
    pub fn into_snapshot(self) -> Vec<u8> {
        let store = self.store.map(|(id, next_seq)| Note::Store { id: id.into(), next_seq });
        let notes = store.into_iter().chain([Note::Exchanges(self.exchanges)]);
        let notes = notes.chain(self.backlogs.into_values().map(|note| Note::Backlog(note.into())));
        let notes =
            notes.chain(self.facts.into_iter().map(|(key, fact)| Note::Fact { key: key.into(), fact: Some(fact) }));
        let notes =
            notes.chain(self.charges.into_iter().map(|(stream, user, bytes)| Note::Charge { stream, user, bytes }));
        let mut records = Vec::new();
        notes.for_each(|note| record::put_value(&mut records, Kind::Note, &note));
        records
    }

    fn lane(&mut self, backlog: u64, stream: u64) -> Option<&mut LaneNote<'static>> {
        self.backlogs.get_mut(&backlog)?.lanes.iter_mut().find(|lane| lane.stream == stream)
    }
}
