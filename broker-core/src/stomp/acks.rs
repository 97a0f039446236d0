//! ACK and NACK. An ack is never stored before an earlier SEND of its connection, and is void if that is refused.

use super::frame::Frame;
use super::session::{Context, Session};
use super::values::{boolean, missing};
use crate::engine::{MessageId, Stored, Verdict};
use crate::refusal::{Code, Refusal};

/// The message that an ACK or a NACK names, if that is an id at all, and what it says of it.
#[inline]
pub(super) fn read(frame: &Frame<'_>) -> Result<(Option<MessageId>, Verdict), Refusal> {
    // A client that echoes a MESSAGE's headers may send a user's header named `id` too.
    let (id, older) = (frame.escaped("id"), || frame.escaped("message-id").or(frame.escaped("ack")));
    let given = id.or_else(older).ok_or_else(|| missing(frame, "id (or message-id, before STOMP 1.2)"))?;
    let id = MessageId::parse(given).or_else(|| MessageId::parse(older()?));
    let verdict = match (frame.command, frame.escaped("requeue")) {
        (b"ACK", _) => Verdict::Ack,
        (_, Some(requeue)) if !boolean("requeue", requeue)? => Verdict::Reject,
        _ => Verdict::Requeue,
    };
    Ok((id, verdict))
}

/// The answer to a void ack, even to one that asked for no receipt, since no later receipt may vouch for it.
pub(super) fn void() -> Refusal {
    Code::OutOfOrder.because("an earlier SEND of this connection was refused, so the message is delivered again")
}

impl Session {
    /// Carries out an ACK or a NACK that waits for no frame.
    #[inline]
    pub(super) fn acknowledge(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> Result<Stored, Refusal> {
        let (id, verdict) = read(frame)?;
        match (frame.escaped("transaction"), id) {
            (Some(name), id) => cx.engine.stage_ack(cx.id, name, id.map(|id| (id, verdict)))?,
            (None, Some(id)) if verdict != Verdict::Requeue && self.replies_until_refusal > 0 => {
                cx.engine.void_ack(cx.id, id);
                return Err(void());
            }
            (None, Some(id)) => {
                let hold = verdict == Verdict::Ack && self.has_unsynced_send(cx);
                cx.engine.acknowledge(cx.id, id, verdict, hold);
                return Ok(if hold { Stored::Yes } else { Stored::No });
            }
            (None, None) => {}
        }
        Ok(Stored::No)
    }

    /// Notes the batch of a SEND or a COMMIT, which later acks must not outlive.
    #[inline]
    pub(super) fn note_sent(&mut self, cx: &Context<'_>, stored: Stored) -> Stored {
        // A link keeps each message until its receipt, so a refusal loses nothing.
        if stored == Stored::Yes && !self.is_link {
            self.sent = cx.engine.ticket(cx.id);
        }
        stored
    }

    /// Whether the store may yet refuse a message that this connection has sent.
    #[inline]
    pub(super) fn has_unsynced_send(&self, cx: &Context<'_>) -> bool {
        !cx.engine.log.is_synced(self.sent)
    }
}
