//! What a host needs in order to keep each login's messages in a store of their own.

use super::Broker;
use crate::SetAsideOutbox;
use alloc::vec::Vec;

impl Broker {
    /// The outboxes that have messages of other logins.
    pub fn set_aside_outboxes(&self) -> Vec<SetAsideOutbox> {
        self.engine.set_aside_outboxes()
    }

    /// Deletes one of them, once its messages are safe elsewhere.
    pub fn remove_set_aside_outbox(&mut self, queue: &str) {
        self.engine.remove_set_aside_outbox(queue);
        self.is_behind = true;
    }

    /// How many messages are in `/queue/DLQ`.
    pub fn dead_letter_count(&self) -> u64 {
        self.engine.dead_letter_count()
    }
}
