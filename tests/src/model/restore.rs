//! What still holds once a store has been put back to an older copy.
//!
//! What only that store had since the copy is gone, and what it has settled since may come again. Everything else is
//! owed as before, and so is all that is sent afterwards.

use super::{CopyId, Model, Tick};
use crate::{
    Frame, Node,
    catalogue::{EDGE, HUB, Kind},
};

impl Model {
    /// A node's store is back as it was at the moment `copied`.
    pub fn restored(&mut self, node: usize, copied: Tick, nodes: &[Node]) {
        self.restored = self.tick();
        for message in &mut self.messages {
            message.is_forfeit |= if message.node == node {
                !message.taken_before(copied)
            } else {
                node == HUB && nodes[HUB].disk.synced_messages.contains(&message.original)
            };
        }
        // All that the edge's sinks get, the hub may send again.
        for state in self.sinks.iter_mut().filter(|state| node == HUB || state.sink.node == EDGE) {
            (state.rewound, state.emptied) = (self.restored, 0);
            if state.sink.node == node && state.sink.kind == Kind::Durable {
                state.since = None;
            }
        }
    }

    pub fn has_restored(&self) -> bool {
        self.restored > 0
    }

    /// The edge has said that the hub no longer has what it had for it.
    pub fn gap_reported(&mut self) {
        let mirrored =
            self.sinks.iter_mut().filter(|state| state.sink.node == EDGE && state.sink.kind == Kind::Durable);
        mirrored.for_each(|state| state.since = None);
    }

    /// Whether a restore could make the copy come twice, or out of its turn.
    pub(super) fn may_recur(&self, (sink, number): CopyId) -> bool {
        self.messages[number].is_forfeit || self.messages[number].sent < self.sinks[sink].rewound
    }

    /// Consumers and links know a message by its id, so a restored store must not give it to another.
    pub fn check_id_is_fresh(&mut self, store_id: &str, frame: &Frame) {
        let number = frame.header("n").parse().unwrap();
        let first = *self.message_ids.entry([store_id, frame.header("message-id")].join(" ")).or_insert(number);
        assert!(first == number, "the id of message {first} was used again: {frame:?}");
    }
}
