//! One connection of a client, and the matching of receipts and errors to its frames.

use std::{collections::VecDeque, rc::Rc};

use super::{Context, consumer::Open};
use crate::{
    Frame, Wire,
    model::{CopyId, Effect},
    wire::Objection,
};

const RESEND_MS: u64 = 50;

#[derive(Default)]
pub struct Session {
    pub client: usize,
    pub connection: usize,
    pub node: usize,
    pub life: u32,
    pub wire: Rc<Wire>,
    pub connected: bool,
    pub leaving: bool,
    /// An error has left it unsure of what it holds, so it will reconnect.
    pub confused: bool,
    pub told_why: bool,
    pub has_met_a_limit: bool,
    /// When to send again what has no receipt. Nothing new is sent until then.
    pub resend_at_ms: Option<u64>,
    pub frames_sent: u64,
    pub pending: VecDeque<Pending>,
    pub subscriptions: Vec<Open>,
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
        let connect = Frame::new("CONNECT")
            .with("accept-version", "1.2")
            .with("client-id", client)
            .with("takeover", true)
            .with_some("errors", (!context.random.one_in(4)).then_some("recoverable"))
            .with_some("flow", context.random.one_in(4).then_some("refuse"));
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
        if !context.random.one_in(context.scenario.odds.no_receipt) {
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
        self.forget_ended(id.parse().ok());
        let certain = self.pending.drain(..=next).filter(|pending| pending.receipt.is_some() || !self.confused);
        certain.map(|pending| pending.effect).collect()
    }

    pub fn handle_error(&mut self, frame: &Frame, context: &mut Context) {
        self.has_met_a_limit |= frame.header("code") == "full";
        self.told_why |= frame.get("fatal") == Some("true");
        let Some(id) = frame.get("receipt-id") else { return self.confused = true };
        let position = self.pending.iter().position(|pending| pending.receipt == id.parse().ok());
        let effect =
            self.pending.remove(position.expect("an ERROR answers a frame with no answer yet")).unwrap().effect;
        if !frame.header("message").contains("cannot be confirmed") {
            context.model.refuse(&effect);
        }
        match effect {
            Effect::Send(_) => self.resend_at_ms = Some(context.model.now_ms + RESEND_MS),
            Effect::Stage { .. } if frame.header("code") == "full" => {}
            _ => self.confused = true,
        }
    }
}
