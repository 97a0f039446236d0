//! Acks and their kin: those that apply at once, those that are held behind a send, and those that are void.

use crate::ConnectionId;
use crate::engine::clients::HeldAck;
use crate::engine::deliver::Outcome;
use crate::engine::{Effect, Engine, Settle};
use alloc::vec::Vec;

impl Engine {
    /// Applies what a client says of a message. `effect` is that of an ack.
    #[inline]
    pub fn settle(&mut self, id: ConnectionId, settle: &Settle<'_>, effect: Effect) {
        self.consumers.settle(&mut self.backlogs, &mut self.commit, id, settle, effect);
        // Even a repeated ack waits, since the first may not be synced yet.
        self.depend_on_all(id);
    }

    /// Has the messages that an ack names delivered again, and counts nothing against them.
    pub fn void_ack(&mut self, id: ConnectionId, settle: &Settle<'_>) {
        let mut spans = Vec::new();
        self.consumers.take_unacked(&mut self.backlogs, &self.commit, id, settle, &mut spans);
        spans.iter().for_each(|span| self.consumers.release(&mut self.backlogs, &self.commit, span, true));
    }

    /// Frees the prefetch of an ack's messages and counts them as room, but settles them only with `apply_held_ack`.
    pub fn hold_ack(&mut self, id: ConnectionId, settle: &Settle<'_>) {
        let mut spans = Vec::new();
        let redelivery = self.consumers.take_unacked(&mut self.backlogs, &self.commit, id, settle, &mut spans);
        spans.iter().for_each(|span| self.backlogs.start_leaving(&mut self.commit, span));
        let (redelivery, reason) = (redelivery.unwrap_or_default(), settle.reason.map(Into::into));
        let ack = HeldAck { spans, settlement: settle.settlement, redelivery, reason };
        self.clients[id].hold_ack(&self.backlogs, self.secret, ack);
    }

    /// Applies a client's oldest held ack. Says whether it had one.
    pub fn apply_held_ack(&mut self, id: ConnectionId, effect: Effect) -> bool {
        let Some(HeldAck { spans, settlement, redelivery, reason }) = self.clients[id].take_held_ack() else {
            return false;
        };
        for span in spans {
            self.backlogs.stop_leaving(&span);
            let outcome = Outcome { settlement, redelivery, reason: reason.as_deref(), effect };
            self.consumers.conclude(&mut self.backlogs, &mut self.commit, span, outcome);
        }
        self.depend_on_all(id);
        true
    }

    /// Has the messages of all a client's held acks delivered again. Says whether it held any.
    pub fn void_held_acks(&mut self, id: ConnectionId) -> bool {
        let mut had_any = false;
        while let Some(ack) = self.clients.get_mut(id).and_then(|client| client.take_held_ack()) {
            had_any = true;
            for span in &ack.spans {
                self.backlogs.stop_leaving(span);
                self.consumers.release(&mut self.backlogs, &self.commit, span, true);
            }
        }
        had_any
    }
}
