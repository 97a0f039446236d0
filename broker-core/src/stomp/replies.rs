//! RECEIPTs and ERRORs, which leave in the order of their frames, each once what it depends on is synced.

use super::output;
use super::session::{Context, Session, State};
use crate::Event;
use crate::engine::{Stored, store_refusal};
use crate::log::Ticket;
use crate::refusal::{Code, Refusal};
use alloc::{boxed::Box, format};
use smallvec::SmallVec;

/// How long a connection that is closing waits for the store, before it goes without its receipts.
pub(super) const CLOSE_MS: u64 = 30_000;

/// A `receipt` header, escaped.
pub(super) type ReceiptId = SmallVec<[u8; 24]>;

#[derive(Debug)]
pub(super) struct Reply {
    ticket: Ticket,
    id: Option<ReceiptId>,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Receipt {
        stored: Stored,
        is_new: bool,
    },
    Error(Box<Refusal>),
    /// The last reply: an ERROR, or nothing at all.
    Close(Option<Box<Refusal>>),
}

/// For a frame that took effect, but whose receipt would vouch for something that the store has refused.
fn unconfirmed(cause: &str) -> Refusal {
    Code::StoreRefused.because(format!("the store has no room, so this frame cannot be confirmed: {cause}"))
}

impl Session {
    /// Owes a frame's receipt, if it asked for one.
    #[inline]
    pub(super) fn confirm(&mut self, cx: &mut Context<'_>, id: Option<&[u8]>, stored: Stored, is_new: bool) {
        match id {
            Some(id) => self.owe(cx, Some(id), Kind::Receipt { stored, is_new }),
            None if stored == Stored::Yes => {
                self.unconfirmed = cx.engine.ticket(cx.id);
                self.ask_for_attention(cx);
            }
            None => {}
        }
    }

    /// Owes a receipt whose client does not wait for it, so its batch may linger.
    pub(super) fn confirm_in_time(&mut self, cx: &mut Context<'_>, id: Option<&[u8]>, stored: Stored) {
        self.queue_reply(cx, cx.engine.ticket(cx.id), id, Kind::Receipt { stored, is_new: false });
    }

    /// Answers one frame with an ERROR, which ends the connection unless its client has asked otherwise.
    pub(super) fn refuse(&mut self, cx: &mut Context<'_>, id: Option<&[u8]>, refusal: Refusal) {
        if self.is_recoverable && matches!(self.state, State::Open { .. }) {
            self.owe(cx, id, Kind::Error(Box::new(refusal)));
        } else {
            self.close(cx, id, Some(refusal));
        }
    }

    /// Ends the session now, and the connection once the replies that are owed have left.
    pub fn close(&mut self, cx: &mut Context<'_>, id: Option<&[u8]>, refusal: Option<Refusal>) {
        if matches!(self.state, State::Closing { .. } | State::Closed) {
            return;
        }
        self.drop_waiting();
        self.state = State::Closing { until_ms: cx.now_ms() + CLOSE_MS };
        self.owe(cx, id, Kind::Close(refusal.map(Box::new)));
        cx.engine.end_session(cx.id);
        self.plan_timer(cx);
    }

    #[inline]
    fn owe(&mut self, cx: &mut Context<'_>, id: Option<&[u8]>, kind: Kind) {
        let ticket = cx.engine.ticket(cx.id);
        cx.engine.log.hurry(ticket);
        self.queue_reply(cx, ticket, id, kind);
    }

    #[inline]
    fn queue_reply(&mut self, cx: &mut Context<'_>, ticket: Ticket, id: Option<&[u8]>, kind: Kind) {
        self.replies.push_back(Reply { ticket, id: id.map(ReceiptId::from_slice), kind });
        self.ask_for_attention(cx);
    }

    /// Sends the replies that are due.
    pub(super) fn send_replies(&mut self, cx: &mut Context<'_>) {
        // A client that can go on after an ERROR hears that even acks cannot be stored. Others wait until they can.
        let stuck = cx.engine.log.stuck().filter(|_| self.is_recoverable).map(unconfirmed);
        if let Some(refusal) = &stuck {
            self.fail_receipts(cx, refusal, |_| true);
        }
        while let Some(reply) =
            self.replies.pop_front_if(|reply| stuck.is_some() || cx.engine.log.is_synced(reply.ticket))
        {
            self.replies_until_refusal = self.replies_until_refusal.saturating_sub(1);
            self.send_reply(cx, reply);
        }
        if self.replies.is_empty() {
            self.replies.shrink_to(4);
        }
    }

    fn send_reply(&mut self, cx: &mut Context<'_>, Reply { id, kind, .. }: Reply) {
        let (version, id) = (self.version, id.as_deref());
        match kind {
            Kind::Receipt { is_new, .. } => {
                cx.reply(|bytes| output::receipt(bytes, version, id.unwrap_or_default(), is_new))
            }
            Kind::Error(refusal) if self.is_recoverable => {
                cx.reply(|bytes| output::error(bytes, version, id, &refusal, false))
            }
            Kind::Error(refusal) => self.finish(cx, id, Some(refusal)),
            Kind::Close(refusal) => self.finish(cx, id, refusal),
        }
    }

    fn finish(&mut self, cx: &mut Context<'_>, id: Option<&[u8]>, refusal: Option<Box<Refusal>>) {
        let version = self.version;
        if let Some(refusal) = &refusal {
            cx.reply(|bytes| output::error(bytes, version, id, refusal, true));
        }
        self.drop_waiting();
        self.replies.clear();
        self.state = State::Closed;
        cx.engine.end_session(cx.id);
        let code = refusal.as_ref().map(|refusal| refusal.code);
        // These two may quote a passcode or a body, which must stay out of logs.
        let reason = refusal.map(|refusal| match refusal.code {
            Code::Malformed => "a frame was malformed".into(),
            Code::Rejected => "a plugin rejected a message".into(),
            _ => refusal.message,
        });
        cx.wires.events.push_back(Event::Close { connection: cx.id, reason, code });
    }

    /// Closes without the receipts that the store has still not earned.
    pub(super) fn close_now(&mut self, cx: &mut Context<'_>) {
        if let Some(last) = self.replies.pop_back() {
            self.send_reply(cx, last);
        }
    }

    /// Turns the receipts of messages that the store refused into ERRORs.
    pub fn store_refused(&mut self, cx: &mut Context<'_>, cause: &str) {
        let refusal = store_refusal(cause);
        let mut has_failed = self.fail_receipts(cx, &refusal, |stored| stored == Stored::Yes);
        if !cx.engine.log.is_synced(core::mem::take(&mut self.unconfirmed)) {
            // No later receipt may vouch for a message that asked for none and is lost.
            let first = self.replies.iter().position(|reply| !cx.engine.log.is_synced(reply.ticket));
            let id = first.filter(|_| !self.is_recoverable).and_then(|index| self.replies[index].id.clone());
            let refusal = if id.is_some() { unconfirmed(cause) } else { refusal.clone() };
            let error = Reply { ticket: Ticket::default(), id, kind: Kind::Error(Box::new(refusal)) };
            self.replies.insert(first.unwrap_or(self.replies.len()), error);
            has_failed = true;
        }
        if has_failed {
            let last = self.replies.iter().rposition(|reply| matches!(reply.kind, Kind::Error(_)));
            self.sent = Ticket::default();
            self.void_acks(cx, last.map_or(0, |index| index + 1));
        }
        if has_failed && !self.is_recoverable {
            self.close(cx, None, Some(refusal));
        }
    }

    fn fail_receipts(&mut self, cx: &Context<'_>, refusal: &Refusal, is_lost: impl Fn(Stored) -> bool) -> bool {
        let mut has_failed = false;
        for reply in self.replies.iter_mut().filter(|reply| !cx.engine.log.is_synced(reply.ticket)) {
            if matches!(reply.kind, Kind::Receipt { stored, .. } if is_lost(stored)) {
                (reply.ticket, reply.kind, has_failed) =
                    (Ticket::default(), Kind::Error(Box::new(refusal.clone())), true);
            }
        }
        has_failed
    }
}
