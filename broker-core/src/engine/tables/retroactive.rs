//! Gives a new subscription the entries that its topics have, ahead of their later messages.

use super::Tables;
use super::writes::Action;
use crate::engine::backlogs::Backlogs;
use crate::engine::commit::{Commit, Effect};
use crate::engine::keys::BacklogKey;
use crate::pattern;
use alloc::vec::Vec;

impl Tables {
    /// A shared topic's entries come from upstream instead, through the subscription's mirror.
    pub fn give_entries(&mut self, backlogs: &mut Backlogs, commit: &Commit, key: BacklogKey, pattern: &str) {
        let mut places = Vec::new();
        let tables = self.matching(pattern).into_iter().map(|key| &self.tables[key]).filter(|table| !table.is_copy);
        let entries =
            tables.flat_map(|table| table.shown.values()).filter_map(|&index| self.entries.get_index(index as usize));
        places.extend(
            entries.filter(|(id, _)| !self.pending.has(**id)).filter_map(|(_, entry)| Some(entry.slot?.place())),
        );

        // The subscription's feed begins after the writes that wait for a sync, so the last of those is the entry.
        let mut seen = self.secret.map();
        for (_, write) in self.pending.writes.iter_mut().rev() {
            let table = write.table.map(|key| &self.tables[key]);
            let is_wanted = table.is_some_and(|table| !table.is_copy && pattern::matches(pattern, &table.name));
            if is_wanted && seen.insert(write.id, ()).is_none() {
                write.heirs.extend((write.effect == Effect::Tentative).then_some(key));
                if let Action::Put { slot, .. } = write.action {
                    places.push(slot.place());
                }
            }
        }
        backlogs.add_retained_lanes(commit, key, places);
    }
}
