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

    /// Whether a link may use a token with this subject. Until the upstream has named the store's user, messages in the
    /// outbox count as those of the last subject that was accepted.
    pub fn accept_token_subject(&mut self, link: usize, subject: &str) -> bool {
        self.is_behind = true;
        self.engine.accept_token_subject(link, subject)
    }

    /// How many messages are in `/queue/DLQ`.
    pub fn dead_letter_count(&self) -> u64 {
        self.engine.dead_letter_count()
    }
}
