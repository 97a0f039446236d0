//! When the upstream has sent its tables afresh, removes from the copies whatever it did not send.

use super::Tables;
use crate::engine::backlogs::Backlogs;
use crate::engine::commit::Commit;
use crate::engine::keys::TableKey;
use alloc::vec::Vec;

/// How many entries one call looks at.
const STEPS: u32 = 4096;

#[derive(Debug)]
pub(crate) struct Sweep {
    /// The tables that are left, and how far it has got with the last.
    tables: Vec<TableKey>,
    version: u64,
    /// Copies are all persistent, and those from before lie below this position.
    stale_below: u64,
}

impl Tables {
    /// Notes what the copies of these topics hold, or are about to, as the upstream begins afresh.
    pub fn plan_sweep(&self, backlogs: &Backlogs, commit: &Commit, pattern: &str) -> Sweep {
        let lane = backlogs[backlogs.retained()].lanes().iter().find(|lane| lane.is_persistent());
        Sweep { tables: self.matching(pattern), version: 0, stale_below: lane.map_or(0, |lane| lane.end(commit.log())) }
    }

    /// Takes a sweep some steps further, and says whether it is over.
    pub fn sweep(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, sweep: &mut Sweep) -> bool {
        for _ in 0..STEPS {
            let Some(&key) = sweep.tables.last() else { break };
            let table = self.tables.get(key);
            let Some((version, index)) = table.and_then(|table| table.first_after(sweep.version, sweep.version)) else {
                sweep.tables.pop();
                sweep.version = 0;
                continue;
            };
            sweep.version = version;
            let id = self.id_at(index);
            if self.slot_of(id).is_some_and(|slot| slot.place().position < sweep.stale_below) {
                self.remove(backlogs, commit, id);
            }
        }
        sweep.tables.is_empty()
    }
}
