//! What stands or falls with a batch, and what is done once the store has synced or refused it.

use super::backlog::{BacklogKey, Place, Span};
use super::producers::Unsynced;
use super::{Engine, Notice, Verdict};
use crate::log::Voided;
use alloc::{string::String, vec::Vec};
use core::{mem, ops::Range};

/// What waits for one batch.
#[derive(Debug, Default)]
pub(super) struct Dependents {
    pub settles: Vec<Span>,
    pub claims: Vec<Unsynced>,
    /// Subscriptions that joined while it was replacing a retained message, each with the fact of that message.
    pub retained_fallbacks: Vec<(BacklogKey, u64)>,
}

impl Engine {
    /// Settles taken messages once the open batch is synced. If it is refused they are ready again.
    pub(super) fn settle_with_batch(&mut self, span: Span) {
        if let Some(backlog) = self.backlogs.get_mut(span.backlog) {
            backlog.leaving.add(&span);
            self.has_freed_room |= backlog.settings.is_bounded();
        }
        super::dispatch::append_span(&mut self.changes.open.settles, span);
        self.log.touch();
    }

    pub(super) fn batch_synced(&mut self) {
        self.ledger.synced();
        self.changes.in_flight.claims.clear();
        self.changes.in_flight.retained_fallbacks.clear();
        for span in mem::take(&mut self.changes.in_flight.settles) {
            self.stop_leaving(&span);
            self.end_loans(&span, Verdict::Ack);
            self.settle_in_memory(&span);
        }
        self.wake_held();
    }

    pub(super) fn batch_refused(&mut self, cause: String, voided: Vec<Voided>) {
        for Voided { stream, position, body_bytes } in voided {
            for key in self.readers.get(stream).map(|readers| readers.backlogs.clone()).unwrap_or_default() {
                let lanes = &mut self.backlogs[key].lanes;
                let Some(lane) = lanes.iter().position(|lane| lane.stream == stream && position < lane.until) else {
                    continue;
                };
                if !lanes[lane].taken.contains(position) {
                    let place = Place { lane: lane as u16, position };
                    self.backlogs[key].take(place, body_bytes.into());
                    self.settle_in_memory(&Span::one(key, place, body_bytes.into()));
                }
            }
            self.wake_waiters(stream);
        }
        self.take_back_facts();
        for Dependents { settles, claims, retained_fallbacks } in
            [mem::take(&mut self.changes.in_flight), mem::take(&mut self.changes.open)]
        {
            settles.iter().for_each(|span| self.undo_settle(span));
            claims.into_iter().for_each(|Unsynced(client, claim)| self.bar(client, claim));
            retained_fallbacks.into_iter().for_each(|(key, value)| self.fall_back_to_retained(key, value));
        }
        self.wake_held();
        self.notices.push_back(Notice::Refused(cause));
    }

    /// A message whose dead letter was refused is still condemned. Any other is ready again.
    fn undo_settle(&mut self, span: &Span) {
        self.stop_leaving(span);
        self.release(span, span.backlog != self.retained && span.backlog != self.scheduler.backlog);
        if self.backlogs.contains_key(span.backlog) {
            self.condemn_again(span.backlog, span.lane, span.positions.clone());
        }
    }

    /// Takes the ready messages in a range that their NACKs have condemned, to be dead-lettered.
    pub(super) fn condemn_again(&mut self, key: BacklogKey, lane: u16, positions: Range<u64>) {
        let backlog = &mut self.backlogs[key];
        let returned = backlog.lanes[usize::from(lane)].returned.range(positions);
        let condemned =
            returned.filter(|(_, nacks)| backlog.is_condemned(**nacks)).map(|(&position, _)| Place { lane, position });
        for place in condemned.collect::<Vec<_>>() {
            backlog.take(place, 0);
            backlog.condemned.push_back((place, None));
        }
        self.wake(key);
    }

    fn wake_held(&mut self) {
        while let Some(key) = self.held.pop_first() {
            self.wake(key);
        }
        self.plan_tick();
    }
}
