//! The keyed messages in outboxes. The latest for an entry is what watchers see, and takes the place of the one before.

use super::{Slot, Tables};
use crate::engine::backlogs::{Backlogs, Place, Span};
use crate::engine::commit::Commit;
use crate::engine::keys::{BacklogKey, TableKey};
use crate::map::{Map, Secret};
use crate::message::entry::{EntryId, Keyed};
use crate::message::{Codecs, Flags, Message};
use alloc::{collections::VecDeque, string::String, vec::Vec};

/// How many ids of the messages that it has replaced one message keeps. The oldest go.
const MOST_REPLACED: usize = 10_000;

#[derive(Debug)]
pub(super) struct Outgoing {
    outbox: BacklogKey,
    slot: Slot,
    seq: u64,
    is_removal: bool,
    is_replaceable: bool,
    /// Whether a later write has hidden it. It stays hidden, though that one may leave the outbox first.
    is_hidden: bool,
    publish_id: Option<String>,
    /// The `publish-id`s of the messages that it has replaced.
    replaced: VecDeque<String>,
}

impl Outgoing {
    pub fn new((message, keyed): (&Message<'_>, &Keyed<'_>), codecs: &Codecs, outbox: BacklogKey, slot: Slot) -> Self {
        Self {
            outbox,
            slot,
            seq: message.seq,
            is_removal: keyed.is_removal,
            is_replaceable: keyed.key.is_some() && !message.flags.has(Flags::IN_TRANSACTION),
            is_hidden: false,
            publish_id: message.view(codecs).text("publish-id"),
            replaced: VecDeque::new(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Unsent {
    /// Oldest first, and never none.
    by_entry: Map<EntryId, VecDeque<Outgoing>>,
    by_slot: Map<(BacklogKey, Slot), EntryId>,
}

impl Unsent {
    pub fn new(secret: Secret) -> Self {
        Self { by_entry: secret.map(), by_slot: secret.map() }
    }

    pub fn has(&self, id: EntryId) -> bool {
        self.by_entry.contains_key(&id)
    }

    /// If watchers see an unsent write for an entry, where its message is, or `None` for a removal.
    pub fn shown(&self, id: EntryId) -> Option<Option<(BacklogKey, Place)>> {
        let latest = self.by_entry.get(&id)?.back().filter(|latest| !latest.is_hidden)?;
        Some((!latest.is_removal).then(|| (latest.outbox, latest.slot.place())))
    }

    fn slots_in(&self, span: &Span) -> Vec<Slot> {
        if span.len() <= self.by_slot.len() as u64 {
            return span.positions.clone().map(|position| Slot::new(Place { lane: span.lane, position })).collect();
        }
        let is_in = |Place { lane, position }| lane == span.lane && span.positions.contains(&position);
        self.by_slot.keys().map(|&(_, slot)| slot).filter(|slot| is_in(slot.place())).collect()
    }
}

impl Tables {
    pub(super) fn add_unsent(
        &mut self,
        backlogs: &mut Backlogs,
        commit: &mut Commit,
        (id, table): (EntryId, Option<TableKey>),
        mut new: Outgoing,
    ) {
        let Place { position, .. } = new.slot.place();
        if backlogs[new.outbox].lane(new.slot.place()).settled().contains(position) {
            return;
        }
        backlogs.report_departures(new.outbox);
        let writes = self.unsent.by_entry.get_or_default(id);
        let is_untouched =
            |old: &Outgoing| backlogs[old.outbox].lane(old.slot.place()).is_untouched(old.slot.place().position);
        if let Some(old) = writes.pop_back_if(|old| old.is_replaceable && is_untouched(old)) {
            self.unsent.by_slot.remove(&(old.outbox, old.slot));
            old.slot.settle(backlogs, commit, old.outbox);
            new.replaced = old.replaced;
            new.replaced.extend(old.publish_id);
            new.replaced.drain(..new.replaced.len().saturating_sub(MOST_REPLACED));
        }
        self.unsent.by_slot.push((new.outbox, new.slot), id);
        writes.back_mut().into_iter().for_each(|earlier| earlier.is_hidden = true);
        writes.push_back(new);
        if let Some(table) = table {
            let index = self.entry(id, table);
            self.announce(index);
        }
    }

    /// The `publish-id`s of the messages whose place this one took.
    pub fn take_replaced(&mut self, id: EntryId, seq: u64) -> VecDeque<String> {
        let write = self.unsent.by_entry.get_mut(&id).and_then(|writes| writes.iter_mut().find(|it| it.seq == seq));
        write.map(|write| core::mem::take(&mut write.replaced)).unwrap_or_default()
    }

    /// Forgets the writes that have gone up, been refused or expired, which uncovers what the upstream has.
    #[inline]
    pub fn follow_outboxes(&mut self, backlogs: &mut Backlogs) {
        while let Some(span) = backlogs.poll_departure() {
            self.unsent.slots_in(&span).into_iter().for_each(|slot| self.remove_unsent(span.backlog, slot));
        }
    }

    fn remove_unsent(&mut self, outbox: BacklogKey, slot: Slot) {
        let Some(id) = self.unsent.by_slot.remove(&(outbox, slot)) else { return };
        let writes = &mut self.unsent.by_entry[&id];
        let index = writes.iter().position(|write| write.slot == slot).expect("the two maps agree");
        let was_shown = writes.remove(index).is_some_and(|write| !write.is_hidden);
        if writes.is_empty() {
            self.unsent.by_entry.remove(&id);
            self.presence.resume(id);
        }
        if let Some(index) = self.entries.index_of(&id).filter(|_| was_shown) {
            self.announce(index);
        }
    }
}
