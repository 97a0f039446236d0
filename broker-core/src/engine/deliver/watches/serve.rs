//! Sends watches their changes, in turns, each of which ends with a mark.

use super::{ENTRY, Goal, ORDER, Stage, Watch, mark};
use crate::engine::backlogs::{Backlogs, steps_for};
use crate::engine::catalog::Catalog;
use crate::engine::commit::Commit;
use crate::engine::deliver::{Consumers, Delivery, Outlet, Subscription};
use crate::engine::keys::{MessageId, SubscriptionId};
use crate::engine::tables::{Change, Tables};
use crate::message::entry::{EntryId, to_hex};
use crate::message::{Address, Codecs, Message, Name, Properties, headers};
use alloc::{string::ToString, vec::Vec};
use core::mem;
use xxhash_rust::xxh3::xxh3_64;

/// The most changes between two marks.
const CHANGES_A_TURN: u32 = 256;
/// What a link may have been sent and not have stored.
const WINDOW_BYTES: u64 = 2 << 20;

/// Why a watch's turn ended.
enum Stop {
    Turn,
    CaughtUp,
    Reading,
    Window,
    NoRoom,
}

/// What serving one watch works with.
struct Serving<'a, O> {
    id: SubscriptionId,
    subscription: &'a Subscription,
    watch: &'a mut Watch,
    are_copies_synced: bool,
    tables: &'a Tables,
    catalog: &'a Catalog,
    codecs: &'a Codecs,
    outlet: &'a mut O,
}

impl Consumers {
    /// Serves the watches that have work, for about so many steps. One has its turn however much output there is.
    #[inline]
    pub fn serve_watches(
        &mut self,
        (tables, backlogs, catalog): (&mut Tables, &mut Backlogs, &Catalog),
        commit: &mut Commit,
        outlet: &mut impl Outlet,
        mut steps: u32,
    ) {
        self.wake_watches(tables);
        while let Some(id) = self.watches.awake.pop_front() {
            let Some(watch) = self.watches.watches.get_mut(id) else { continue };
            watch.is_awake = false;
            let (subscription, codecs) = (&self.subscriptions[id], &self.config.codecs[..]);
            let are_copies_synced = watch.copies.iter().all(|name| self.watches.copies[name].is_synced);
            let receiver = &mut self.receivers[subscription.client];
            let mut serving = Serving { id, subscription, watch, are_copies_synced, tables, catalog, codecs, outlet };
            steps = steps.saturating_sub(1);
            match if receiver.is_suspended { Stop::NoRoom } else { serving.take_turn(backlogs, commit, &mut steps) } {
                Stop::Turn => self.watches.wake(id),
                Stop::Reading => self.watches.reading.push(id),
                Stop::NoRoom => {
                    serving.watch.is_parked = true;
                    receiver.parked_watches.push(id);
                }
                Stop::CaughtUp | Stop::Window => {}
            }
            if steps == 0 || outlet.has_had_enough() {
                break;
            }
        }
    }

    #[inline]
    fn wake_watches(&mut self, tables: &mut Tables) {
        let mut woken = mem::take(&mut self.watches.reading);
        loop {
            woken.drain(..).for_each(|id| self.watches.wake(id));
            let Some((table, topic)) = tables.poll_changed() else { break };
            self.watches.patterns.collect(&topic, &mut woken);
            woken.iter().for_each(|&id| self.watches.watches[id].reader.note_change(table));
        }
    }
}

impl<O: Outlet> Serving<'_, O> {
    fn take_turn(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, steps: &mut u32) -> Stop {
        let stop = self.send_changes(backlogs, commit, steps);
        if matches!(stop, Stop::NoRoom) || !self.has_room(0) {
            return Stop::NoRoom;
        }
        if self.watch.stage == Stage::Reset {
            self.send_mark(commit);
            self.watch.stage = Stage::Loading;
        } else if self.note_progress() || self.watch.unmarked > 0 {
            self.send_mark(commit);
        }
        stop
    }

    fn has_room(&mut self, body_bytes: usize) -> bool {
        self.outlet.has_room(self.subscription.client, &self.subscription.name, body_bytes)
    }

    fn send_changes(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, steps: &mut u32) -> Stop {
        while self.watch.stage != Stage::Reset && self.watch.unmarked < CHANGES_A_TURN {
            if self.watch.window.as_ref().is_some_and(|window| window.sent_bytes - window.taken_bytes > WINDOW_BYTES) {
                return Stop::Window;
            }
            match self.tables.next_change(backlogs, &mut self.watch.reader) {
                None => return Stop::CaughtUp,
                Some(Change::Forgotten) => {
                    let watch = &mut *self.watch;
                    (watch.reader, _) = self.tables.reader(&watch.pattern, None);
                    (watch.stage, watch.goal) = (Stage::Reset, None);
                    break;
                }
                Some(Change::Removal(id)) => self.watch.removed.push(id),
                // The mark with its removal must go first.
                Some(Change::Entry { id, .. }) if self.watch.removed.contains(&id) => break,
                Some(Change::Entry { id, backlog, place, is_copy }) => {
                    let message = commit.log().peek(backlogs[backlog].lane(place).stream(), place.position);
                    if !self.has_room(message.map_or(0, |message| message.body.len())) {
                        return Stop::NoRoom;
                    }
                    if let Some(message) = message {
                        *steps = steps.saturating_sub(steps_for(&message));
                        self.send_entry(id, &message, is_copy);
                    } else if backlogs.fetch(commit, backlog, place, true) {
                        // A repair has taken it.
                        self.watch.removed.push(id);
                    } else {
                        return Stop::Reading;
                    }
                }
            }
            self.watch.reader.pass();
            (self.watch.unmarked, *steps) = (self.watch.unmarked + 1, steps.saturating_sub(1));
        }
        Stop::Turn
    }

    /// Says whether the watch has reached another stage, or has the answer to a question.
    fn note_progress(&mut self) -> bool {
        let (watch, tables) = (&mut *self.watch, self.tables);
        let (before, cursor) = (watch.stage, watch.reader.cursor());
        for (from, to, may) in
            [(Stage::Loading, Stage::Loaded, true), (Stage::Loaded, Stage::Synced, self.are_copies_synced)]
        {
            if watch.stage == from && may && watch.goal.get_or_insert(Goal::now(tables)).is_reached(tables, cursor) {
                (watch.stage, watch.goal) = (to, None);
            }
        }
        let mut has_answer = false;
        while let Some(window) = &mut watch.window
            && let Some((number, _)) = window.question.take_if(|(_, goal)| goal.is_reached(tables, cursor))
        {
            (window.answered, has_answer) = (number, true);
            window.question = (window.asked > number).then(|| (window.asked, Goal::now(tables)));
        }
        has_answer || watch.stage != before
    }

    fn send_entry(&mut self, id: EntryId, message: &Message<'_>, is_copy: bool) {
        let (view, mut block) = (message.view(self.codecs), Vec::with_capacity(message.properties.bytes.len() + 128));
        headers::put_escaped(&mut block, ENTRY.as_bytes(), id.to_hex().as_flattened());
        // A copy has the upstream's among its properties.
        if !is_copy {
            headers::put_escaped(&mut block, ORDER.as_bytes(), &to_hex(message.seq));
        }
        view.write_headers(&mut block);
        self.send(&Message {
            sender: Name::default(),
            properties: Properties::text(&block),
            body: &view.body(),
            ..*message
        });
    }

    fn send_mark(&mut self, commit: &mut Commit) {
        let (watch, mut block, mut body) = (&mut *self.watch, Vec::new(), Vec::new());
        watch.removed.drain(..).for_each(|id| body.extend(id.to_hex().as_flattened().iter().chain(b"\n")));
        watch.unmarked = 0;
        headers::put(&mut block, mark::STAGE, watch.stage.name());
        headers::put(&mut block, mark::CURSOR, watch.reader.cursor().to_string());
        if let Some(window) = &mut watch.window {
            window.sent_bytes += body.len() as u64;
            headers::put_number(&mut block, mark::SENT, window.sent_bytes);
            headers::put_number(&mut block, mark::ANSWERED, window.answered);
        }
        let pattern = watch.pattern.clone();
        self.deliver(&Message {
            seq: commit.take_seq(),
            timestamp_ms: commit.now().unix_ms,
            address: Address::Topic((*pattern).into()),
            properties: Properties::text(&block),
            body: &body,
            ..Message::default()
        });
    }

    fn send(&mut self, message: &Message<'_>) {
        self.watch.window.iter_mut().for_each(|window| window.sent_bytes += message.encoded_len() as u64);
        self.deliver(message);
    }

    fn deliver(&mut self, message: &Message<'_>) {
        let name = &self.subscription.name;
        let delivery = Delivery {
            subscription: self.id,
            subscription_name: name,
            // Its name stands for a backlog's id, so that a large entry's pieces can go on after a cut.
            id: MessageId { seq: message.seq, backlog: xxh3_64(name.as_bytes()) },
            message,
            address: message.address,
            queue: None,
            earlier_deliveries: 0,
            needs_ack: false,
            is_first_of_group: false,
            codecs: self.codecs,
            catalog: self.catalog,
        };
        self.outlet.deliver(self.subscription.client, &delivery);
    }
}
