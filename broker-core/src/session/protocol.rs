//! What a protocol implements.

use super::{Delivery, Session, SubscriptionId, Temporary, Writer};
use crate::refusal::Refusal;

/// One connection's protocol: bytes in, calls on its [`Session`], bytes out.
pub trait Protocol {
    /// Its name for operators, such as `STOMP`.
    fn name(&self) -> &'static str;

    /// What its clients log in with, for errors, such as `CONNECT`.
    fn greeting(&self) -> &'static str;

    /// The connection has opened.
    fn start(&mut self, _session: &mut Session<'_>) {}

    /// Takes bytes, cut anywhere, and submits each request that they complete, until the session is over.
    fn receive(&mut self, session: &mut Session<'_>, bytes: &[u8]);

    /// Submits once more, by exactly one call to [`Session::submit`], a request that had to wait.
    fn resume(&mut self, session: &mut Session<'_>, request: &[u8]);

    /// How many bytes it holds of requests that are not whole yet. They count against the memory limit.
    fn buffered(&self) -> usize;

    /// Drops those bytes, since the session is over.
    fn discard_input(&mut self);

    /// Words to end the error of a request that was never finished, if it can tell what is missing.
    fn what_is_missing(&self) -> &'static str {
        ""
    }

    /// Writes the answer that was owed under this token. Answers come in the order in which they were owed.
    ///
    /// A refusal with an empty token is about no request that awaits an answer, as when the store has refused a
    /// publish that asked for none, or a token has expired.
    fn reply(&mut self, session: &mut Session<'_>, token: &[u8], result: Result<(), &Refusal>);

    /// Writes the last words, if any, before the connection is closed.
    fn goodbye(&mut self, session: &mut Session<'_>, token: &[u8], refusal: Option<&Refusal>);

    /// Writes one message.
    fn deliver(&mut self, writer: &mut Writer<'_>, delivery: &Delivery<'_>);

    /// For a session that [is paced](super::Options::is_paced), whether a subscription can have a message now. After a
    /// no, it is asked again only after [`Session::resume_deliveries`] or a write.
    fn has_room(&self, _subscription_name: &str, _body_bytes: usize) -> bool {
        true
    }

    /// The bytes of one heart-beat.
    fn heart_beat(&self) -> &'static [u8];

    /// Hears of something that no request of its own is waiting for.
    fn notify(&mut self, session: &mut Session<'_>, event: SessionEvent<'_>);

    /// Does any work of its own that waits for the broker. While it says true, it is called again in each turn.
    fn poll(&mut self, _session: &mut Session<'_>) -> bool {
        false
    }
}

/// News for a [`Protocol`].
#[derive(Debug)]
#[non_exhaustive]
pub enum SessionEvent<'a> {
    /// The host has checked a login. After a refusal the client is still unknown, and the protocol should close.
    LoggedIn(Result<(), Refusal>),
    /// The host has checked a fresh token.
    Renewed(Result<(), Refusal>),
    /// The host has changed the client's permissions by itself.
    Reauthorized,
    /// The subscription was browsing or was asked to drain, and has had all that there is. It has no credit left.
    Drained(SubscriptionId),
    /// The queue that the subscription named has been deleted, so it will get nothing more.
    Cancelled(SubscriptionId, &'a Refusal),
    /// A temporary destination has come or gone, for a session that [watches them](Session::watch_temporaries). This
    /// precedes any delivery that names it.
    Temporary {
        /// Which.
        temporary: &'a Temporary,
        /// Whether it has come.
        exists: bool,
    },
    /// A publish has begun to wait at this limit.
    Blocked(&'a Refusal),
    /// No publish waits at a limit any more.
    Unblocked,
    /// The time given to [`Session::wake_at`] has come.
    Timer,
}
