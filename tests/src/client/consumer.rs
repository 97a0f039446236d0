//! Subscribing, acking and unsubscribing.

use super::{Context, Session, session::Pending};
use crate::{
    Frame,
    catalogue::{DEAD_LETTERS, EDGE, FANOUT, Kind, RED_SELECTOR, REPLIES, TEMPORARY_SINK, Trait, WORK_WILDCARD},
    model::{CopyId, Effect, Mode, Subscription},
};

/// A subscription that the broker may still deliver to.
pub struct Open {
    /// Its index in the model.
    pub index: usize,
    source: Source,
    id: String,
    /// The frame that ends it, counted from the start of the connection.
    ended_by: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// The sink with this index in the scenario.
    Sink(usize),
    DeadLetters,
    Replies,
}

#[derive(Clone, Copy)]
struct Style {
    mode: Mode,
    prefetch: usize,
    red_only: bool,
    wildcard: bool,
}

const DRAINING: Style = Style { mode: Mode::Individual, prefetch: 50, red_only: false, wildcard: false };

impl Session {
    pub(super) fn subscribe_any(&mut self, context: &mut Context) {
        let (scenario, random) = (context.scenario, context.random);
        let allowed = |&sink: &usize| scenario.may_consume(self.client, sink);
        let Some(index) = random.any((0..scenario.sinks.len()).filter(allowed)) else { return };
        let sink = &scenario.sinks[index];
        let browses = sink.kind == Kind::Queue && !sink.is(Trait::Borrowed) && random.one_in(10);
        let style = Style {
            mode: if browses {
                Mode::Browse
            } else {
                random.pick(&[Mode::Auto, Mode::Cumulative, Mode::Individual, Mode::Individual])
            },
            prefetch: random.pick(&[1, 3, 50]),
            red_only: sink.is(Trait::Work) && random.one_in(3),
            wildcard: sink.is(Trait::Work) && !browses && random.one_in(4) && !scenario.destinations.contains(&FANOUT),
        };
        self.subscribe(Source::Sink(index), style, context);
    }

    /// The sink of the session's temporary queue. It subscribes to it, or leaves that to its first request.
    pub(super) fn open_reply_queue(&mut self, context: &mut Context) -> usize {
        if let Some(sink) = self.reply_queue {
            return sink;
        }
        let sink = context.model.add_sink(TEMPORARY_SINK.at(self.node));
        // A SUBSCRIBE that a lapsed token might fail would leave the ack mode in doubt.
        let is_explicit = self.token.is_none() && context.random.one_in(2);
        let mode = if is_explicit { context.random.pick(&[Mode::Cumulative, Mode::Individual]) } else { Mode::Auto };
        let style = Style { mode, ..DRAINING };
        let frame = self.open_subscription(Source::Replies, REPLIES, vec![sink], style, context);
        if is_explicit {
            self.request(frame, Effect::Nothing, context);
        }
        *self.reply_queue.insert(sink)
    }

    /// Does nothing if it is subscribed already, or has yet to hear that it no longer is.
    fn subscribe(&mut self, source: Source, style: Style, context: &mut Context) {
        if self.subscriptions.iter().any(|open| open.source == source) {
            return;
        }
        let all = &context.scenario.sinks;
        let (destination, sinks, headers) = match source {
            Source::Sink(_) if style.wildcard => {
                (WORK_WILDCARD, (0..all.len()).filter(|&at| all[at].is(Trait::Work)).collect(), &[][..])
            }
            Source::Sink(index) => {
                let sink = all[index];
                let index = if sink.kind == Kind::Plain { context.model.add_sink(sink) } else { index };
                (sink.destination, vec![index], sink.headers)
            }
            _ => (DEAD_LETTERS, Vec::new(), &[][..]),
        };
        let subscription = context.model.subscriptions.len();
        let frame = self.open_subscription(source, destination, sinks, style, context);
        let frame = with_all(frame, headers.iter().copied());
        if self.node == EDGE {
            self.request(frame.with("mirror-receipt", format_args!("mirror-{subscription}")), Effect::Nothing, context);
        } else {
            let effect = if style.mode == Mode::Browse { Effect::Nothing } else { Effect::Subscribe(subscription) };
            self.request(frame, effect, context);
        }
    }

    /// Tells the model of a subscription, and gives the SUBSCRIBE for it.
    fn open_subscription(
        &mut self,
        source: Source,
        destination: &str,
        sinks: Vec<usize>,
        style: Style,
        context: &mut Context,
    ) -> Frame {
        let model = &mut *context.model;
        let id = if let Source::Sink(index) = source { index.to_string() } else { destination.into() };
        let began = model.tick();
        model.subscriptions.push(Subscription {
            prefetch: style.prefetch * sinks.len(),
            sinks,
            mode: style.mode,
            red_only: style.red_only,
            client: self.client,
            node: self.node,
            wire: self.wire.clone(),
            life: self.life,
            began,
            began_ms: model.now_ms,
            left: false,
            seen: Vec::new(),
            held: Vec::new(),
        });
        let mode = match style.mode {
            Mode::Auto => ("ack", "auto"),
            Mode::Cumulative => ("ack", "client"),
            Mode::Individual => ("ack", "client-individual"),
            Mode::Browse => ("browser", "true"),
        };
        let frame = Frame::new("SUBSCRIBE").with("id", &id).with("destination", destination);
        self.subscriptions.push(Open { index: model.subscriptions.len() - 1, source, id, ended_by: None });
        with_all(frame, [mode].into_iter().chain(style.red_only.then_some(RED_SELECTOR)))
            .with("prefetch-count", style.prefetch)
    }

    pub(super) fn unsubscribe_any(&mut self, context: &mut Context) {
        if let Some(at) = context.random.any(0..self.subscriptions.len()) {
            self.unsubscribe(at, context.random.one_in(4), context);
        }
    }

    fn unsubscribe(&mut self, at: usize, removes: bool, context: &mut Context) {
        let open = &mut self.subscriptions[at];
        if open.ended_by.is_some() || open.source == Source::Replies || self.transaction.is_some() {
            return;
        }
        open.ended_by = Some(self.frames_sent);
        context.model.subscriptions[open.index].left = true;
        let frame = Frame::new("UNSUBSCRIBE").with("id", &open.id);
        let sinks = &context.scenario.sinks;
        match open.source {
            Source::Sink(index) if removes && sinks[index].kind == Kind::Durable && !sinks[index].is(Trait::Shared) => {
                let frame = with_all(frame, sinks[index].headers.iter().copied());
                self.request(frame, context.model.removal_sent(index), context);
            }
            _ => self.request(frame, Effect::Nothing, context),
        }
    }

    /// Forgets the subscriptions whose UNSUBSCRIBE has its receipt.
    pub(super) fn forget_ended(&mut self, receipt: Option<u64>) {
        self.subscriptions.retain(|open| open.ended_by.is_none() || open.ended_by != receipt);
    }

    pub(super) fn handle_message(&mut self, frame: &Frame, context: &mut Context) {
        let open = self.subscriptions.iter().find(|open| open.id == frame.header("subscription"));
        let index = open.unwrap_or_else(|| panic!("delivered to no subscription: {frame:?}")).index;
        context.model.delivered(index, frame, context.nodes);
        if context.scenario.restores.is_some() && frame.get("browser") != Some("end") {
            context.model.check_id_is_fresh(&self.store_id, frame);
        }
        if let Some(address) = frame.get("reply-to") {
            self.requests.push((frame.header("n").parse().unwrap(), address.into()));
        }
    }

    pub(super) fn answer_any(&mut self, context: &mut Context) {
        let (random, subscriptions) = (context.random, &context.model.subscriptions);
        let holds = |&index: &usize| !subscriptions[index].left && !subscriptions[index].held.is_empty();
        let Some(index) = random.any(self.subscriptions.iter().map(|open| open.index).filter(holds)) else { return };
        let subscription = &subscriptions[index];
        let at = if random.one_in(2) { 0 } else { random.index(subscription.held.len()) };
        let individual = subscription.mode == Mode::Individual;
        let is_stored = context.model.is_stored(subscription.held[at].0);
        if individual && is_stored && random.one_in(context.scenario.odds.nack) {
            let ((copy, id), requeue) = (context.model.subscriptions[index].held.remove(at), !random.one_in(4));
            context.model.nack_sent(copy, requeue);
            if !requeue {
                self.follow_pending_sends(&[copy], context);
            }
            let effect = if requeue { Effect::Nothing } else { Effect::Settle(vec![copy]) };
            self.submit(Frame::new("NACK").with("id", id).with("requeue", requeue), effect, context);
        } else if let Some(transaction) = self.transaction.filter(|_| individual) {
            let (copy, id) = context.model.subscriptions[index].held.remove(at);
            self.request(Frame::new("ACK").with("id", &id).with("transaction", transaction), Effect::Nothing, context);
            self.acked_in_transaction.push((index, copy, id));
        } else {
            if self.transaction.is_none() && random.one_in(context.scenario.odds.result) {
                self.send_result(subscription.held[at].0, context);
            }
            self.ack(index, at, context);
        }
    }

    fn ack(&mut self, index: usize, at: usize, context: &mut Context) {
        let subscription = &mut context.model.subscriptions[index];
        let first = if subscription.mode == Mode::Cumulative { 0 } else { at };
        let frame = Frame::new("ACK").with("id", &subscription.held[at].1);
        let copies: Vec<_> = subscription.held.drain(first..=at).map(|(copy, _)| copy).collect();
        context.model.ack_sent(&copies);
        self.follow_pending_sends(&copies, context);
        self.submit(frame, Effect::Settle(copies), context);
    }

    /// An ack that is held behind sends may let them past a limit. If one of them is refused, acks are void until the
    /// broker has sent the ERRORs that it owes.
    fn follow_pending_sends(&self, acked: &[CopyId], context: &mut Context) {
        for Pending { effect, .. } in &self.pending {
            let may_be_a_send = !matches!(effect, Effect::Settle(_) | Effect::Nothing);
            if may_be_a_send {
                context.model.ack_follows(effect);
            }
            if self.is_recoverable && (may_be_a_send || self.has_been_refused) {
                context.model.may_come_back(acked);
            }
        }
    }

    pub(super) fn consume_everything(&mut self, context: &mut Context) {
        for at in 0..self.subscriptions.len() {
            let index = self.subscriptions[at].index;
            let Subscription { red_only, mode, left, ref held, .. } = context.model.subscriptions[index];
            if red_only || mode == Mode::Browse {
                self.unsubscribe(at, false, context);
            } else if !left {
                (0..held.len()).for_each(|_| self.ack(index, 0, context));
            }
        }
        for sink in 0..context.scenario.sinks.len() {
            if context.scenario.owner_of(sink) == self.client {
                self.subscribe(Source::Sink(sink), DRAINING, context);
            }
        }
        if self.client == self.node {
            self.subscribe(Source::DeadLetters, Style { mode: Mode::Auto, ..DRAINING }, context);
        }
    }
}

fn with_all<'a>(frame: Frame, headers: impl Iterator<Item = (&'a str, &'a str)>) -> Frame {
    headers.fold(frame, |frame, (name, value)| frame.with(name, value))
}
