//! Gives the upstream what consumers say of borrowed messages.
//!
//! An ack goes up only after all that was published before it. So a worker that sends its result and then acks loses
//! neither, even if this store is never seen again.

use super::Mirrors;
use super::arrivals::write_settlement;
use crate::engine::{OutboxMark, Settlement};
use crate::log::BatchId;
use crate::session::Context;
use crate::stomp::frame;
use alloc::{string::String, vec::Vec};

/// What waits for the outbox to get as far as a mark.
#[derive(Debug)]
pub(super) struct Return {
    mark: OutboxMark,
    /// The batch that stores what it waits for.
    batch: BatchId,
    step: Step,
}

#[derive(Debug)]
pub(super) enum Step {
    Ack(Vec<u8>),
    /// Before the acks, it would have the upstream hand their messages to another consumer.
    Unsubscribe(String),
}

impl Mirrors {
    pub fn settle_borrowed(&mut self, cx: &mut Context<'_>, id: &[u8], settlement: Settlement) {
        // One that was borrowed on an earlier connection is settled when it comes again.
        if self.borrowed.remove(id).is_none() {
            return;
        }
        match settlement {
            Settlement::Ack => self.after_outbox(cx, Step::Ack(id.into())),
            Settlement::Requeue | Settlement::Unseen => cx.write(|bytes| write_settlement(bytes, b"NACK", id, b"")),
            Settlement::Reject => cx.write(|bytes| write_settlement(bytes, b"NACK", id, b"requeue:false\n")),
        }
    }

    pub(super) fn after_outbox(&mut self, cx: &Context<'_>, step: Step) {
        let mark = match (&step, self.returns.back()) {
            (Step::Ack(_), _) => cx.engine.mark_outbox(self.link),
            (Step::Unsubscribe(_), last) => last.map(|last| last.mark.clone()).unwrap_or_default(),
        };
        self.returns.push_back(Return { mark, batch: cx.engine.log().latest_batch(), step });
    }

    /// Takes the steps that are due. If the upstream `is_stuck`, these very acks may be all that can make room there,
    /// so it is enough that what they wait for is stored here.
    pub(super) fn return_borrowed(&mut self, cx: &mut Context<'_>, is_stuck: bool) {
        while let Some(Return { step, .. }) = self.returns.pop_front_if(|next| {
            cx.engine.has_outbox_passed(self.link, &next.mark) || (is_stuck && cx.engine.is_synced(next.batch))
        }) {
            match step {
                Step::Ack(id) => self.acks.push_back((BatchId::default(), id)),
                Step::Unsubscribe(name) => {
                    // The acks of durable mirrors that are still being stored must not hold these back.
                    let (due, unsynced) = self.acks.drain(..).partition(|(batch, _)| cx.engine.is_synced(*batch));
                    self.acks = due;
                    self.send_acks(cx);
                    self.acks = unsynced;
                    cx.write(|bytes| frame::write(bytes, "UNSUBSCRIBE", [("id", name.as_str())], b""));
                }
            }
        }
    }

    /// Whether only a new connection gets the upstream to take back what was borrowed.
    pub fn needs_new_connection(&self) -> bool {
        self.has_stranded && self.returns.is_empty()
    }
}
