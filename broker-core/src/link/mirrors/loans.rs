//! Gives the upstream the verdicts on borrowed messages.
//!
//! An ack goes up only after all that was published before it. So a worker that sends its result and then acks loses
//! neither, even if this store is never seen again.

use super::Mirrors;
use super::arrivals::write_verdict;
use crate::engine::{OutboxMark, Verdict};
use crate::log::Ticket;
use crate::stomp::{Context, frame};
use alloc::{string::String, vec::Vec};

/// What waits for the outbox to get as far as a mark.
#[derive(Debug)]
pub(super) struct Return {
    mark: OutboxMark,
    /// The batch that stores what it waits for.
    ticket: Ticket,
    step: Step,
}

#[derive(Debug)]
pub(super) enum Step {
    Ack(Vec<u8>),
    /// Before the acks, it would have the upstream hand their messages to another consumer.
    Unsubscribe(String),
}

impl Mirrors {
    pub fn end_loan(&mut self, cx: &mut Context<'_>, id: &[u8], verdict: Verdict) {
        // One that was borrowed on an earlier connection is settled when it comes again.
        if self.borrowed.remove(id).is_none() {
            return;
        }
        match verdict {
            Verdict::Ack => self.after_outbox(cx, Step::Ack(id.into())),
            Verdict::Requeue => cx.reply(|bytes| write_verdict(bytes, b"NACK", id, b"")),
            Verdict::Reject => cx.reply(|bytes| write_verdict(bytes, b"NACK", id, b"requeue:false\n")),
        }
    }

    pub(super) fn after_outbox(&mut self, cx: &Context<'_>, step: Step) {
        let mark = match (&step, self.returns.back()) {
            (Step::Ack(_), _) => cx.engine.mark_outbox(self.link),
            (Step::Unsubscribe(_), last) => last.map(|last| last.mark.clone()).unwrap_or_default(),
        };
        self.returns.push_back(Return { mark, ticket: cx.engine.log.latest_ticket(), step });
    }

    /// Takes the steps that are due. If the upstream `is_stuck`, these very acks may be all that can make room there,
    /// so it is enough that what they wait for is stored here.
    pub(super) fn return_loans(&mut self, cx: &mut Context<'_>, is_stuck: bool) {
        while let Some(Return { step, .. }) = self.returns.pop_front_if(|next| {
            cx.engine.has_outbox_passed(self.link, &next.mark) || (is_stuck && cx.engine.log.is_synced(next.ticket))
        }) {
            match step {
                Step::Ack(id) => self.acks.push_back((Ticket::default(), id)),
                Step::Unsubscribe(name) => {
                    // The acks of durable mirrors that are still being stored must not hold these back.
                    let (due, unsynced) = self.acks.drain(..).partition(|(ticket, _)| cx.engine.log.is_synced(*ticket));
                    self.acks = due;
                    self.send_acks(cx);
                    self.acks = unsynced;
                    cx.reply(|bytes| frame::write(bytes, "UNSUBSCRIBE", [("id", name.as_str())], b""));
                }
            }
        }
    }

    /// Whether only a new connection gets the upstream to take back its loans.
    pub fn needs_new_connection(&self) -> bool {
        self.has_stranded && self.returns.is_empty()
    }
}
