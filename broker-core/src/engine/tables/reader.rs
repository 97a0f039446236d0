//! Goes through what has changed in the tables that match a pattern, oldest change first.

use super::{Table, Tables};
use crate::engine::backlogs::{Backlogs, Place};
use crate::engine::keys::{BacklogKey, TableKey};
use crate::map::Map;
use crate::message::entry::EntryId;
use crate::pattern;
use alloc::collections::BinaryHeap;
use core::{cmp::Reverse, fmt};

/// How far a watcher has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// The start of the broker that gave it.
    pub run: u64,
    /// It has had every change up to this version.
    pub version: u64,
    /// It began afresh at this version, so no removal before that concerns it.
    pub since: u64,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('-').map(|number| u64::from_str_radix(number, 16).ok());
        let cursor = Self { run: numbers.next()??, version: numbers.next()??, since: numbers.next()?? };
        numbers.next().is_none().then_some(cursor)
    }

    fn removals_known(self) -> u64 {
        self.version.max(self.since)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:x}-{:x}-{:x}", self.run, self.version, self.since)
    }
}

#[derive(Debug)]
pub(crate) enum Change {
    Entry {
        id: EntryId,
        backlog: BacklogKey,
        place: Place,
        is_copy: bool,
    },
    Removal(EntryId),
    /// A removal that the reader has not had is forgotten, so it must begin afresh.
    Forgotten,
}

#[derive(Debug)]
pub(crate) struct Reader {
    cursor: Cursor,
    /// The tables that may have changes for it, each with a version that its next change is not below.
    due: BinaryHeap<Reverse<(u64, TableKey)>>,
    is_due: Map<TableKey, ()>,
}

impl Reader {
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// It must be told of every change to its tables before it reads on.
    pub fn note_change(&mut self, table: TableKey) {
        if self.is_due.insert(table, ()).is_none() {
            self.due.push(Reverse((0, table)));
        }
    }

    /// Goes past the change that was last given.
    pub fn pass(&mut self) {
        self.cursor.version += 1;
    }
}

impl Table {
    /// The version and the index of its first change after these versions.
    pub(super) fn first_after(&self, shown: u64, removed: u64) -> Option<(u64, usize)> {
        let firsts = [self.shown.range(shown + 1..).next(), self.removed.range(removed + 1..).next()];
        firsts.into_iter().flatten().min().map(|(&version, &index)| (version, index as usize))
    }
}

impl Tables {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The version and the place of a topic's first entry after a version.
    pub fn entry_after(&self, backlogs: &Backlogs, topic: &str, version: u64) -> Option<(u64, BacklogKey, Place)> {
        let (&version, &index) = self.tables[*self.names.get(topic)?].shown.range(version.checked_add(1)?..).next()?;
        self.shown(backlogs, self.id_at(index as usize)).map(|(backlog, place)| (version, backlog, place))
    }

    /// A reader that goes on from `cursor` if it can, and whether it begins afresh instead.
    pub fn reader(&self, pattern: &str, cursor: Option<Cursor>) -> (Reader, bool) {
        let tables = self.matching(pattern);
        let horizons = tables.iter().map(|&key| self.tables[key].horizon.max(self.tables[key].earlier_horizon));
        let may_lack_tables = tables.is_empty() || pattern::has_wildcard(pattern);
        let horizon = horizons.fold(if may_lack_tables { self.horizon } else { 0 }, u64::max);
        let known = cursor.filter(|it| it.run == self.run && (horizon..=self.version).contains(&it.removals_known()));
        let cursor = known.unwrap_or(Cursor { run: self.run, version: 0, since: self.version });
        let mut reader = Reader { cursor, due: BinaryHeap::new(), is_due: self.secret.map() };
        tables.into_iter().for_each(|table| reader.note_change(table));
        (reader, known.is_none())
    }

    /// A reader's next change. Its cursor moves to just before that, or with none to the present.
    pub fn next_change(&self, backlogs: &Backlogs, reader: &mut Reader) -> Option<Change> {
        let Reader { cursor, due, is_due } = reader;
        while let Some(&Reverse((least, key))) = due.peek() {
            let table = self.tables.get(key);
            if table.map_or(self.horizon, |table| table.horizon) > cursor.removals_known() {
                return Some(Change::Forgotten);
            }
            match table.and_then(|table| table.first_after(cursor.version, cursor.removals_known())) {
                Some((version, index)) if version == least || due.len() == 1 => {
                    cursor.version = version - 1;
                    let (id, is_copy) = (self.id_at(index), self.tables[key].is_copy);
                    let entry = |(backlog, place)| Change::Entry { id, backlog, place, is_copy };
                    return Some(self.shown(backlogs, id).map_or(Change::Removal(id), entry));
                }
                next => {
                    due.pop();
                    match next {
                        Some((version, _)) => due.push(Reverse((version, key))),
                        None => _ = is_due.remove(&key),
                    }
                }
            }
        }
        cursor.version = self.version;
        None
    }
}
