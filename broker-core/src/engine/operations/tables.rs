//! Watches, and what a link asks of the tables.

use crate::ConnectionId;
use crate::engine::publish::Publisher;
use crate::engine::tables::{Cursor, Sweep, Tables};
use crate::engine::{CopyName, Durability, Engine, Subscribe, SubscriptionId};
use crate::message::entry::EntryId;
use crate::message::{Address, Message};
use crate::refusal::{Code, Refusal};
use alloc::format;

impl Engine {
    pub(super) fn watch(&mut self, id: SubscriptionId, request: &Subscribe<'_>) -> Result<(), Refusal> {
        let [Address::Topic(pattern)] = request.sources else {
            return Err(Code::Invalid.because("a watch takes one topic or pattern of topics, since only they have tables"));
        };
        let extras = [
            (request.selector.is_some(), "have a selector"),
            (!matches!(request.durability, Durability::No), "be durable, and needs only its cursor"),
            (request.queue_name.is_some(), "go through a queue"),
            (request.is_no_local, "leave out its own client's entries"),
        ];
        if let Some((_, what)) = extras.iter().find(|(is_asked, _)| *is_asked) {
            return Err(Code::Invalid.because(format!("a watch cannot {what}")));
        }
        let cursor = request.cursor.and_then(Cursor::parse);
        self.consumers.watch(&self.tables, id, pattern.as_str(), cursor, request.is_link);
        Ok(())
    }

    /// Takes a link's word of how much of its watch it has stored, and the number of its latest question.
    pub fn acknowledge_watch(&mut self, client: ConnectionId, id: SubscriptionId, taken_bytes: u64, asked: u64) {
        if self.consumers.is_own(client, id) {
            self.consumers.acknowledge_watch(&self.tables, id, taken_bytes, asked);
        }
    }

    pub fn tables_mut(&mut self) -> &mut Tables {
        &mut self.tables
    }

    pub fn set_copy_synced(&mut self, name: &CopyName, is_synced: bool) {
        self.consumers.set_copy_synced(name, is_synced);
    }

    pub fn receive_entry(&mut self, message: Message<'_>) -> Result<(), Refusal> {
        Publisher::receive_entry(&mut self.parts(), message)
    }

    pub fn remove_copy(&mut self, id: EntryId) {
        self.tables.remove_copy(&mut self.backlogs, &mut self.commit, id);
    }

    /// Takes a sweep some steps further, and says whether it is over.
    pub fn sweep_copy(&mut self, sweep: &mut Sweep) -> bool {
        self.tables.sweep(&mut self.backlogs, &mut self.commit, sweep)
    }

    /// Takes the loading of the tables some steps further.
    pub(super) fn load_tables(&mut self, steps: u32) {
        self.tables.load(&mut self.backlogs, &mut self.commit, &mut self.accounts, steps);
    }
}
