//! Notes all that is stored, a step for each batch.
//!
//! What changes meanwhile is noted as it changes, so the walk need only pass each thing that stays.

use crate::engine::Engine;
use crate::engine::catalog::CatalogCursor;
use crate::map::Cursor;

/// What a step counts for each thing that it passes, so that it also ends where few of them are stored.
const BYTES_A_VISIT: usize = 4;

/// How far a snapshot has got in each part.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    catalog: CatalogCursor,
    facts: Cursor,
    charges: Cursor,
}

impl Engine {
    pub(super) fn begin_snapshot(&mut self) {
        let Self { backlogs, commit, notes, .. } = self;
        self.snapshot = Snapshot::default();
        commit.put_store_note(&mut notes.snapshot);
        for key in [backlogs.delayed(), backlogs.retained()] {
            backlogs.put_if_stored(commit, &mut notes.snapshot, key);
        }
    }

    pub(super) fn continue_snapshot(&mut self) {
        let Self { backlogs, catalog, commit, notes, snapshot, .. } = self;
        let (start, records, mut visits) = (notes.snapshot.len(), &mut notes.snapshot, 0);
        while !notes.is_snapshot_over && records.len() + visits * BYTES_A_VISIT < commit.log().snapshot_step_bytes() {
            let before = records.len();
            visits += 1;
            let next = catalog
                .put_next(backlogs, commit, &mut snapshot.catalog, records)
                .or_else(|| commit.put_next_fact(&mut snapshot.facts, records))
                .or_else(|| backlogs.put_next_charges(commit.log(), &mut snapshot.charges, records));
            notes.is_snapshot_over = next.is_none();
            records[before..].reverse();
        }
        // Cursors go from the back. Reversing each visit's bytes, and then all, puts things in the order of their making.
        records[start..].reverse();
    }
}
