//! Writes on their way to the index. Each waits until it is synced, and for earlier ones to the same entry.
//!
//! What a write replaces is settled only then, in a later batch. After a crash between the two, both are in the backlog,
//! and loading comes to the same end.

use super::unsent::Outgoing;
use super::{Slot, Tables};
use crate::engine::accounts::Account;
use crate::engine::backlogs::{Backlogs, Place, Span, expiry};
use crate::engine::commit::{Commit, Effect};
use crate::engine::keys::{BacklogKey, TableKey};
use crate::log::BatchId;
use crate::map::{Map, Secret};
use crate::message::entry::{EntryId, Keyed};
use crate::message::{Address, Message};
use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

#[derive(Debug)]
pub(super) enum Action {
    Put {
        slot: Slot,
        expires_at_ms: Option<u64>,
    },
    /// With the removal's own message, if it has one.
    Remove(Option<Slot>),
    Send(Box<Outgoing>),
}

#[derive(Debug)]
pub(super) struct Write {
    pub id: EntryId,
    /// Only a topic has one.
    pub table: Option<TableKey>,
    /// That of its message.
    seq: u64,
    pub action: Action,
    pub effect: Effect,
    /// The subscriptions that were given it as a retained message. If it is refused, they get the one before it.
    pub heirs: Vec<BacklogKey>,
}

#[derive(Debug)]
pub(super) struct Pending {
    pub writes: VecDeque<(BatchId, Write)>,
    /// How many of them each entry has.
    counts: Map<EntryId, u32>,
}

impl Pending {
    pub fn new(secret: Secret) -> Self {
        Self { writes: VecDeque::new(), counts: secret.map() }
    }

    pub fn has(&self, id: EntryId) -> bool {
        self.counts.contains_key(&id)
    }
}

impl Tables {
    /// The write that a message stands for, which is in the backlog of retained messages or in an outbox.
    pub(super) fn write_of(
        &mut self,
        backlogs: &Backlogs,
        (message, keyed): (&Message<'_>, &Keyed<'_>),
        (backlog, place): (BacklogKey, Place),
        payer: Option<&Account>,
    ) -> Write {
        let topic = if let Address::Topic(topic) = message.address { Some(topic.as_str()) } else { None };
        let (table, slot) = (topic.map(|topic| self.open(topic, payer)), Slot::new(place));
        let action = match table {
            Some(table) if backlog == backlogs.retained() => match keyed.is_removal {
                true => Action::Remove(Some(slot)),
                false => Action::Put { slot, expires_at_ms: expiry(message, self.tables[table].ttl_ms) },
            },
            _ => Action::Send(Box::new(Outgoing::new((message, keyed), &self.config.codecs, backlog, slot))),
        };
        Write { id: keyed.id, table, seq: message.seq, action, effect: Effect::Final, heirs: Vec::new() }
    }

    /// Takes the message that was just appended to `backlog`. If it has to wait, this gives the batch.
    pub fn write(
        &mut self,
        backlogs: &mut Backlogs,
        commit: &mut Commit,
        keyed: (&Message<'_>, &Keyed<'_>),
        (backlog, effect): (BacklogKey, Effect),
        payer: Option<&Account>,
    ) -> Option<BatchId> {
        if backlog != backlogs.retained() {
            super::loading::note_keyed_outbox(commit);
        }
        let place = backlogs.last_place(commit, backlog, keyed.0);
        let write = self.write_of(backlogs, keyed, (backlog, place), payer);
        self.submit(backlogs, commit, Write { effect, ..write })
    }

    /// Removes an entry of a copy, as the upstream has.
    pub fn remove_copy(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, id: EntryId) {
        let (action, heirs) = (Action::Remove(None), Vec::new());
        self.submit(backlogs, commit, Write { id, table: None, seq: 0, action, effect: Effect::Final, heirs });
    }

    fn submit(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, write: Write) -> Option<BatchId> {
        if write.effect == Effect::Final && !self.pending.has(write.id) {
            self.apply(backlogs, commit, write);
            return None;
        }
        write.table.inspect(|&table| self.tables[table].pending += 1);
        *self.pending.counts.get_or_default(write.id) += 1;
        Some(self.pending.writes.push_back_mut((commit.log_mut().touch(), write)).0)
    }

    pub(super) fn apply(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, write: Write) {
        let Write { id, table, seq, action, .. } = write;
        let is_copy = table.is_none_or(|table| self.tables[table].is_copy);
        if !is_copy || matches!(action, Action::Send(_)) {
            self.presence.supersede(id, seq);
        }
        match action {
            Action::Put { slot, expires_at_ms } => {
                self.put(backlogs, commit, (id, table.expect("only a topic has entries")), slot, expires_at_ms);
            }
            Action::Remove(own) => {
                own.inspect(|own| own.settle(backlogs, commit, backlogs.retained()));
                self.remove(backlogs, commit, id);
            }
            Action::Send(outgoing) => self.add_unsent(backlogs, commit, (id, table), *outgoing),
        }
        table.into_iter().for_each(|table| self.release(table));
    }

    /// Applies or drops a write that has waited.
    fn finish(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, write: Write, stands: bool) {
        let (id, table) = (write.id, write.table);
        if stands {
            self.apply(backlogs, commit, write);
        } else {
            self.presence.refuse(id, write.seq);
        }
        if let Some(table) = table {
            self.tables[table].pending -= 1;
            self.release(table);
        }
        self.pending.counts[&id] -= 1;
        if self.pending.counts[&id] == 0 {
            self.pending.counts.remove(&id);
            self.presence.resume(id);
        }
    }

    #[inline]
    pub fn batch_synced(&mut self, backlogs: &mut Backlogs, commit: &mut Commit) {
        while let Some((_, write)) = self.pending.writes.pop_front_if(|(batch, _)| commit.log().is_synced(*batch)) {
            self.finish(backlogs, commit, write, true);
        }
    }

    /// Gives the retained messages that subscriptions get in place of refused ones. The caller is to release them.
    pub fn batch_refused(&mut self, backlogs: &mut Backlogs, commit: &mut Commit) -> Vec<Span> {
        let mut owed = Vec::new();
        while let Some((_, mut write)) = self.pending.writes.pop_front() {
            let (id, heirs, stands) = (write.id, core::mem::take(&mut write.heirs), write.effect == Effect::Final);
            self.finish(backlogs, commit, write, stands);
            if let Some(slot) = self.slot_of(id) {
                owed.extend(heirs.into_iter().filter_map(|key| backlogs.give_retained(commit, key, slot.place())));
            }
        }
        owed
    }
}
