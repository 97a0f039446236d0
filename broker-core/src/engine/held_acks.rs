//! Acks that wait for the earlier sends of their connection, so that "send the result, then ack the input" is safe.
//!
//! A held ack could keep those very sends out of a full queue. So it counts as room at once, and if it frees the limit
//! at which its own connection waits, the sends before it pass that limit.

use super::Engine;
use super::acks::Verdict;
use super::backlog::{BacklogKey, MessageId, Span};
use super::dispatch::append_span;
use crate::ConnectionId;
use crate::log::{Keeping, StreamKey};
use crate::refusal::{Refusal, Wait};
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

/// How much of a connection's frames may wait for room, and so how far they may pass a limit on bytes.
pub(crate) const WAITING_BYTES: usize = 1 << 20;

/// One connection's held acks. They are numbered from 1 in the order of their arrival.
#[derive(Debug, Default)]
pub(super) struct HeldAcks {
    /// The messages of each, oldest first.
    acks: VecDeque<(Vec<Span>, Verdict)>,
    applied: u64,
    /// For each stream, the number of the last ack of one of its messages.
    streams: BTreeMap<StreamKey, u64>,
    backlogs: BTreeMap<BacklogKey, Freed>,
}

/// What a connection's held acks do for one backlog's length limit.
#[derive(Debug, Default)]
struct Freed {
    last_ack: u64,
    /// The sends before the ack with this number may pass the limit.
    waived_until: u64,
}

impl HeldAcks {
    pub fn is_empty(&self) -> bool {
        self.acks.is_empty()
    }

    /// The streams that they would free room in.
    pub fn streams(&self) -> impl Iterator<Item = StreamKey> {
        self.streams.iter().filter(|(_, last_ack)| **last_ack > self.applied).map(|(&stream, _)| stream)
    }

    /// Whether the next send may pass a backlog's length limit. `has_room` counts all held acks as room.
    pub fn waive_length_limit(&mut self, backlog: BacklogKey, has_room: bool) -> bool {
        let Some(freed) = self.backlogs.get_mut(&backlog) else { return false };
        if has_room {
            freed.waived_until = freed.last_ack;
        }
        freed.waived_until > self.applied
    }
}

impl Engine {
    /// Frees a message's prefetch and counts it as room, but settles it only with `apply_held_ack`.
    pub fn hold_ack(&mut self, id: ConnectionId, message: Option<MessageId>, verdict: Verdict) {
        let mut spans = Vec::new();
        if let Some(message) = message {
            // A NACK is counted for each message, so its spans stay apart.
            self.judge(id, message, |_, span| match verdict {
                Verdict::Ack => append_span(&mut spans, span),
                Verdict::Requeue | Verdict::Reject => spans.push(span),
            });
        }
        let held = &mut self.clients[id].held_acks;
        let number = held.applied + held.acks.len() as u64 + 1;
        for span in &spans {
            let Some(backlog) = self.backlogs.get_mut(span.backlog) else { continue };
            backlog.leaving.add(span);
            held.streams.insert(backlog.lanes[usize::from(span.lane)].stream, number);
            held.backlogs.entry(span.backlog).or_default().last_ack = number;
            self.has_freed_room = true;
        }
        held.acks.push_back((spans, verdict));
    }

    /// Applies a client's oldest held ack. With `hold`, it stands or falls with the open batch.
    pub fn apply_held_ack(&mut self, id: ConnectionId, hold: bool) {
        let held = &mut self.clients[id].held_acks;
        let Some((spans, verdict)) = held.acks.pop_front() else { return };
        held.applied += 1;
        if held.is_empty() {
            *held = HeldAcks::default();
        }
        for span in spans {
            self.stop_leaving(&span);
            self.conclude(span, verdict, hold);
        }
        self.depend_on_all(id);
    }

    /// Has the messages of all a client's held acks delivered again. Says whether it held any.
    pub fn void_held_acks(&mut self, id: ConnectionId) -> bool {
        let held = self.clients.get_mut(id).map(|client| core::mem::take(&mut client.held_acks)).unwrap_or_default();
        for span in held.acks.iter().flat_map(|(spans, _)| spans) {
            self.stop_leaving(span);
            self.release(span, true);
        }
        !held.is_empty()
    }

    /// Has the messages that an ack names delivered again, and counts no NACK against them.
    pub fn void_ack(&mut self, id: ConnectionId, message: MessageId) {
        self.judge(id, message, |engine, span| engine.release(&span, true));
    }

    /// Stops counting messages as room, since they are about to be settled or to be ready again.
    pub(super) fn stop_leaving(&mut self, span: &Span) {
        if let Some(backlog) = self.backlogs.get_mut(span.backlog) {
            backlog.leaving.remove(span);
        }
    }

    /// Lets a send pass the limit of the store that has this `keeping`, if its sender's held acks free room there.
    #[inline]
    pub(super) fn waive_store_limit(
        &self,
        admitted: Result<(), Refusal>,
        sender: Option<ConnectionId>,
        keeping: Keeping,
    ) -> Result<(), Refusal> {
        let is_kept_so = |key| self.log.streams().get(key).is_some_and(|stream| stream.keeping == keeping);
        let frees_room = || sender.is_some_and(|id| self.clients[id].held_acks.streams().any(is_kept_so));
        let has_margin = self.upkeep.excess_bytes < WAITING_BYTES as u64;
        admitted.or_else(|refusal| match refusal.wait == Wait::ForRoom && has_margin && frees_room() {
            true => Ok(()),
            false => Err(refusal),
        })
    }
}
