//! A random STOMP client, which tells the model all that it does and sees.

mod consumer;
mod login;
mod producer;
mod session;

use std::{collections::VecDeque, rc::Rc};

use session::Session;

use crate::{Frame, model::Effect, world::Context};

/// Longer than a producer waits at a limit.
const PATIENCE_MS: u64 = 35_000;

pub struct Client {
    index: usize,
    session: Option<Session>,
    /// For a client that numbers its messages, those that have no receipt yet.
    unreceipted: Option<VecDeque<usize>>,
}

impl Client {
    pub fn new(index: usize, numbers_its_messages: bool) -> Self {
        Self { index, session: None, unreceipted: numbers_its_messages.then(VecDeque::new) }
    }

    /// Does one thing at random.
    pub fn act(&mut self, context: &mut Context) {
        let (random, odds) = (context.random, &context.scenario.odds);
        let Some(session) = self.ready_session(context) else { return };
        if session.wire.stalled.get() {
            session.wire.stalled.set(!random.one_in(8));
        } else if random.one_in(odds.stall) {
            session.wire.stalled.set(true);
        }
        if random.one_in(odds.leave) {
            self.leave(context);
        } else if random.one_in(odds.trespass) {
            session.trespass(context);
        } else if session.token.is_some() && random.one_in(8) {
            session.renew(context);
        } else if random.one_in(odds.unsubscribe) {
            session.unsubscribe_any(context);
        } else if random.one_in(if session.transaction.is_some() { 4 } else { odds.transaction }) {
            session.begin_or_end_transaction(context);
        } else if random.one_in(3) {
            (0..random.pick(&[1, 1, 2, 6])).for_each(|_| self.produce(context));
        } else if random.one_in(odds.skip_consuming) && !random.one_in(10) {
            // A backlog builds up.
        } else if random.one_in(4) {
            session.subscribe_any(context);
        } else {
            (0..random.pick(&[1, 3, 8])).for_each(|_| session.answer_any(context));
        }
    }

    /// Works toward having sent, consumed and acked everything. Returns whether there was anything to do.
    pub fn drain(&mut self, context: &mut Context) -> bool {
        if let Some(session) = self.session.as_ref().filter(|session| session.has_met_a_limit)
            && session.pending.front().is_some_and(|oldest| oldest.sent_ms + PATIENCE_MS < context.model.now_ms)
        {
            // The SUBSCRIBE that would make room may be behind many SENDs that each wait for it.
            session.wire.reset.set(true);
            return true;
        }
        let fresh = self.session.is_none();
        let Some(session) = self.ready_session(context) else { return fresh };
        let sent_before = session.frames_sent;
        session.wire.stalled.set(false);
        if session.transaction.is_some() {
            session.begin_or_end_transaction(context);
        }
        session.consume_everything(context);
        session.frames_sent > sent_before || session.resend_at_ms.is_some()
    }

    pub fn resend_at_ms(&self) -> Option<u64> {
        self.session
            .as_ref()
            .filter(|session| session.connected && !session.leaving && !session.awaits_sends())?
            .resend_at_ms
    }

    pub fn check_answered(&self) {
        let session = self.session.as_ref().filter(|session| session.connected).expect("stalled: never connected");
        session.wire.objection.get().iter().for_each(|objection| objection.raise(&session.wire));
        let unanswered = session.pending.iter().find(|pending| pending.receipt.is_some());
        assert!(unanswered.is_none(), "stalled: client {} has no answer to {unanswered:?}", self.index);
    }

    /// Handles all that has arrived.
    pub fn receive(&mut self, context: &mut Context) {
        let Some(session) = &mut self.session else { return };
        let wire = Rc::clone(&session.wire);
        let frames = Frame::take_all(&mut wire.from_broker.borrow_mut());
        for frame in frames {
            context.transcript.note(format_args!("client {} < {frame:?}", self.index), &[]);
            match frame.command() {
                "CONNECTED" if session.is_impostor => panic!("let in with a wrong passcode"),
                "CONNECTED" => {
                    (session.connected, session.store_id) = (true, frame.header("store-id").into());
                    // Its subscriptions get a moment to go ahead of what it sends again.
                    session.resend_at_ms = Some(context.model.now_ms + 3);
                }
                "MESSAGE" => session.handle_message(&frame, context),
                "RECEIPT" => {
                    for effect in session.handle_receipt(frame.header("receipt-id")) {
                        assert!(!context.model.must_refuse(&effect), "a receipt for what is not allowed: {effect:?}");
                        context.model.confirm(&effect, context.nodes);
                        if let (Effect::Send(number), Some(unreceipted)) = (effect, &mut self.unreceipted) {
                            unreceipted.retain(|&other| other != number);
                        }
                    }
                }
                "ERROR" => session.handle_error(&frame, context),
                _ => panic!("unexpected: {frame:?}"),
            }
        }
        assert!(session.told_why || !wire.closed_for_a_reason.get(), "closed with no ERROR to say why");
        if session.confused {
            wire.reset.set(true);
        }
        if wire.closed.get() || wire.reset.get() {
            self.session = None;
        }
    }

    /// Connects, and sends again what has no receipt, as need be.
    fn ready_session(&mut self, context: &mut Context) -> Option<&mut Session> {
        let session = self.session.get_or_insert_with(|| Session::open(self.index, context));
        if !session.connected || session.leaving {
            return None;
        }
        if session.resend_at_ms.is_some_and(|at| at <= context.model.now_ms) && !session.awaits_sends() {
            session.resend_at_ms = None;
            self.unreceipted.iter().flatten().for_each(|&number| session.send_message(number, context));
        }
        Some(session)
    }

    fn leave(&mut self, context: &mut Context) {
        let Some(session) = &mut self.session else { return };
        let way = context.random.pick(&["reset", "swallowed", "half-closed", "disconnected"]);
        context.transcript.note(format_args!("client {}: {way}", self.index), &[]);
        context.model.count(way);
        session.leaving = true;
        session.subscriptions.iter().for_each(|open| context.model.subscriptions[open.index].left = true);
        match way {
            "reset" => session.wire.reset.set(true),
            "swallowed" => self.session.take().unwrap().wire.swallowing.set(true),
            "half-closed" => session.wire.half_closed.set(true),
            _ => session.request(Frame::new("DISCONNECT"), Effect::Nothing, context),
        }
        self.session.iter().for_each(|session| session.wire.stalled.set(false));
    }
}
