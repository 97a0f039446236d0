//! One connection of a client, and the matching of receipts and errors to its frames.

use std::{collections::VecDeque, rc::Rc};

use super::{Context, consumer::Open, login::Token};
use crate::{
    Frame, Wire,
    model::{CopyId, Effect},
    wire::Objection,
};

const RESEND_MS: u64 = 50;

/// The errors that any client may get.
const ORDINARY_CODES: [&str; 8] =
    ["full", "too-large", "store-refused", "out-of-order", "slow-consumer", "timeout", "taken-over", "shutdown"];
/// Those that it gets only for a cause.
const EARNED_CODES: [&str; 6] = ["unauthorized", "forbidden", "rejected", "expired", "limit", "not-found"];

#[derive(Default)]
pub struct Session {
    pub client: usize,
    pub connection: usize,
    pub node: usize,
    pub life: u32,
    pub wire: Rc<Wire>,
    pub connected: bool,
    pub store_id: String,
    /// An ERROR leaves it open.
    pub is_recoverable: bool,
    pub leaving: bool,
    /// Its passcode is wrong.
    pub is_impostor: bool,
    pub token: Option<Token>,
    /// An error has left it unsure of what it holds, so it will reconnect.
    pub confused: bool,
    pub told_why: bool,
    pub has_been_refused: bool,
    pub has_met_a_limit: bool,
    /// When to send again what has no receipt. Nothing new is sent until then.
    pub resend_at_ms: Option<u64>,
    pub frames_sent: u64,
    pub pending: VecDeque<Pending>,
    pub subscriptions: Vec<Open>,
    /// The sink of its temporary queue, once it has made a request.
    pub reply_queue: Option<usize>,
    /// The requests that it has yet to answer, each with its `reply-to`.
    pub requests: Vec<(usize, String)>,
    pub transaction: Option<usize>,
    /// What the open transaction has acked, with its subscription and `ack` header.
    pub acked_in_transaction: Vec<(usize, CopyId, String)>,
}

#[derive(Debug)]
pub struct Pending {
    pub receipt: Option<u64>,
    pub effect: Effect,
    pub sent_ms: u64,
    objection: Option<Objection>,
}

impl Session {
    pub fn open(client: usize, context: &mut Context) -> Self {
        let node = context.scenario.node_of(client);
        context.model.connections += 1;
        let (connection, life, wire) =
            (context.model.connections, context.nodes[node].life, context.nodes[node].connect());
        let mut session = Self { client, connection, node, life, wire, ..Self::default() };
        session.is_recoverable = !context.random.one_in(if context.scenario.odds.result > 0 { 2 } else { 4 });
        let connect = Frame::new("CONNECT")
            .with("accept-version", "1.2")
            .with("client-id", context.scenario.name_of(client))
            .with("takeover", true)
            .with_some("errors", session.is_recoverable.then_some("recoverable"))
            .with_some("flow", context.random.one_in(4).then_some("refuse"));
        let connect = session.log_in(connect, context);
        session.write(&connect, context);
        session
    }

    /// Sends a frame that asks for a receipt.
    pub fn request(&mut self, frame: Frame, effect: Effect, context: &Context) {
        self.pending.push_back(Pending {
            receipt: Some(self.frames_sent),
            effect,
            sent_ms: context.model.now_ms,
            objection: self.wire.objection.get().cloned(),
        });
        self.write(&frame.with("receipt", self.frames_sent), context);
    }

    /// Sends a frame that may rely on a later frame's receipt.
    pub fn submit(&mut self, frame: Frame, effect: Effect, context: &Context) {
        if context.model.must_refuse(&effect) || !context.random.one_in(context.scenario.odds.no_receipt) {
            return self.request(frame, effect, context);
        }
        self.pending.push_back(Pending { receipt: None, effect, sent_ms: context.model.now_ms, objection: None });
        self.write(&frame, context);
    }

    fn write(&mut self, frame: &Frame, context: &Context) {
        context.transcript.note(format_args!("client {} > {frame:?}", self.client), &[]);
        self.wire.to_broker.borrow_mut().append(&mut frame.to_bytes());
        self.frames_sent += 1;
    }

    pub fn awaits_sends(&self) -> bool {
        self.pending.iter().any(|pending| pending.receipt.is_some() && matches!(pending.effect, Effect::Send(_)))
    }

    /// The effects that a receipt makes certain.
    pub fn handle_receipt(&mut self, id: &str) -> Vec<Effect> {
        if let Some(subscription) = id.strip_prefix("mirror-") {
            return vec![Effect::Subscribe(subscription.parse().unwrap())];
        }
        let next = self.pending.iter().position(|pending| pending.receipt.is_some());
        let next = next.filter(|&next| self.pending[next].receipt == id.parse().ok());
        let next = next.unwrap_or_else(|| panic!("out of order: receipt {id}, while awaiting {:?}", self.pending));
        self.pending[next].objection.iter().for_each(|objection| objection.raise(&self.wire));
        if let (Effect::Renew { until_ms }, Some(token)) = (&self.pending[next].effect, &mut self.token) {
            token.accepted_until_ms = *until_ms;
        }
        self.forget_ended(id.parse().ok());
        let certain = self.pending.drain(..=next).filter(|pending| pending.receipt.is_some() || !self.confused);
        certain.map(|pending| pending.effect).collect()
    }

    pub fn handle_error(&mut self, frame: &Frame, context: &mut Context) {
        let effect = frame.get("receipt-id").map(|id| {
            let position = self.pending.iter().position(|pending| pending.receipt == id.parse().ok());
            self.pending.remove(position.expect("an ERROR answers a frame with no answer yet")).unwrap().effect
        });
        let code = self.check_cause(frame, effect.as_ref(), context);
        context.model.count(code);
        self.has_met_a_limit |= matches!(code, "full" | "limit");
        self.has_been_refused = true;
        self.told_why |= frame.get("fatal") == Some("true");
        let Some(effect) = effect else { return self.confused = true };
        if !frame.header("message").contains("cannot be confirmed") {
            context.model.refuse(&effect);
        }
        match effect {
            Effect::Send(_) => self.resend_at_ms = Some(context.model.now_ms + RESEND_MS),
            Effect::Stage { .. } if matches!(code, "full" | "forbidden" | "rejected") => {}
            Effect::Trespass if matches!(code, "forbidden" | "unauthorized") => {}
            _ => self.confused = true,
        }
    }

    /// Objects to an ERROR that the client has done nothing to earn. Returns its code.
    fn check_cause(&self, error: &Frame, effect: Option<&Effect>, context: &Context) -> &'static str {
        let code = ORDINARY_CODES.into_iter().chain(EARNED_CODES).find(|&code| code == error.header("code"));
        let has_cause = |code: &&str| match *code {
            "unauthorized" if self.is_impostor => true,
            "unauthorized" | "forbidden" | "rejected" => effect.is_some_and(|effect| context.model.must_refuse(effect)),
            // A frame that was refused before a renewal has spoilt the transaction.
            "expired" if self.confused && matches!(effect, Some(Effect::Commit(_))) => true,
            "expired" => self.token.is_some_and(|token| token.accepted_until_ms <= context.nodes[self.node].unix_ms()),
            // The SUBSCRIBE that would have made the durable subscription was refused.
            "not-found" => self.confused && matches!(effect, Some(Effect::Remove { .. })),
            "limit" => context.scenario.user_bytes.is_some() && !matches!(effect, Some(Effect::Subscribe(_))),
            _ => true,
        };
        code.filter(has_cause).unwrap_or_else(|| panic!("refused without cause: {error:?}"))
    }
}
