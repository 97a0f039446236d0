//! Keeps order within each destination while messages to the others pass.
//!
//! A message that cannot go yet is deferred: the link keeps only its id. When its turn comes it is recalled, which has
//! the engine deliver it again, ahead of all that is newer.

use super::{Entry, Outbox};
use crate::engine::{Effect, Settle, Settlement};
use crate::log::BatchId;
use crate::pieces::Sender;
use crate::session::Context;
use alloc::{
    collections::{BTreeMap, BTreeSet},
    vec::Vec,
};

/// Why the messages to one destination wait.
#[derive(Debug, Default)]
pub(super) struct Hold {
    deferred: BTreeSet<u64>,
    /// Those up to this sequence number have been recalled, and may go.
    recalled_seq: u64,
    /// A message that must have its answer first.
    pub awaits_seq: Option<u64>,
    /// A dead letter must be stored before later messages go, or after a crash it would pass for their duplicate.
    pub batch: BatchId,
    pub until_ms: u64,
}

impl Outbox {
    pub(super) fn is_held(&self, destination: &[u8], seq: u64) -> bool {
        !self.holds.is_empty() && self.holds.get(destination).is_some_and(|hold| seq > hold.recalled_seq)
    }

    /// Holds a destination's messages back, with those that were recalled and have not come yet.
    pub(super) fn hold(&mut self, destination: &[u8]) -> &mut Hold {
        let hold = self.holds.get_or_default(destination.into());
        hold.recalled_seq = 0;
        hold
    }

    pub(super) fn defer(&mut self, destination: &[u8], seq: u64) -> &mut Hold {
        self.entries.entry(seq).and_modify(|entry| entry.is_deferred = true);
        let hold = self.hold(destination);
        hold.deferred.insert(seq);
        hold
    }

    /// The last message to a destination that is on its way, among those before `end_seq`.
    pub(super) fn last_sent(&self, destination: &[u8], end_seq: u64) -> Option<u64> {
        let mut earlier = self.entries.range(..end_seq).rev();
        earlier.find(|(_, entry)| !entry.is_deferred && entry.destination == destination).map(|(&seq, _)| seq)
    }

    /// Recalls what can go now. Gives when to be called again, if time alone can change anything.
    pub(super) fn recall(&mut self, cx: &mut Context<'_>) -> Option<u64> {
        // What was recalled may have expired instead of coming again.
        self.recalled_seq.take_if(|_| !cx.engine.has_ready_in_outbox(self.link));
        if self.holds.is_empty() || self.recalled_seq.is_some() {
            return None;
        }
        let (now_ms, log) = (cx.now_ms(), cx.engine.log());
        // Each recall reads its message again, so large ones are recalled one at a time, and only if they can go.
        let (mut recalled, mut has_large) = (Vec::new(), false);
        let (entries, sender) = (&self.entries, self.sender.as_ref());
        self.holds.retain(|destination, hold| {
            let is_answered = hold.awaits_seq.and_then(|seq| entries.get(&seq)).is_none_or(|entry| entry.is_deferred);
            // A store that is too full to write is emptied by sending.
            if !is_answered || now_ms < hold.until_ms || !(log.is_synced(hold.batch) || log.stuck().is_some()) {
                return true;
            }
            hold.awaits_seq = None;
            while let Some(&seq) = hold.deferred.first() {
                let (body_bytes, follows_seq) =
                    entries.get(&seq).map_or((0, None), |it| (it.body_bytes, it.follows_seq));
                let is_large = sender.is_some_and(|sender| sender.is_large(body_bytes));
                if (is_large && has_large)
                    || would_pass(entries, follows_seq)
                    || !accepts(sender, destination, body_bytes)
                {
                    break;
                }
                hold.deferred.remove(&seq);
                recalled.push(seq);
                (hold.recalled_seq, has_large) = (seq, has_large || is_large);
                if is_large {
                    break;
                }
            }
            !hold.deferred.is_empty()
        });
        self.recalled_seq = recalled.iter().copied().max();
        for entry in recalled.into_iter().filter_map(|seq| self.take(seq)).collect::<Vec<_>>() {
            cx.engine.settle(cx.id, &Settle::new(entry.id, Settlement::Unseen), Effect::Final);
        }
        self.holds.values().map(|hold| hold.until_ms).filter(|&at_ms| at_ms > now_ms).min()
    }
}

/// Whether a message need not wait for any that is going in pieces.
pub(super) fn accepts(sender: Option<&Sender>, destination: &[u8], body_bytes: usize) -> bool {
    sender.is_none_or(|sender| sender.accepts(destination, body_bytes))
}

/// Whether a message that went now could arrive before the one that it follows in its transaction.
pub(super) fn would_pass(entries: &BTreeMap<u64, Entry>, follows_seq: Option<u64>) -> bool {
    follows_seq.and_then(|seq| entries.get(&seq)).is_some_and(|entry| entry.is_deferred || entry.pieces.is_some())
}
