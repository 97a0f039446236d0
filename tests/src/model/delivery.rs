//! The checks on each MESSAGE that a client receives.

use super::{CopyId, Effect, Fate, Message, Mode, Model, Stream};
use crate::{
    Frame, Node,
    catalogue::{EDGE, HUB, Kind, REPLIES, TTL_MS, Trait},
    scenario::LARGE_PADDING,
};

/// An error is what the model objects to.
type Checked = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $objection:literal) => {
        if !$condition {
            return Err(format!($objection));
        }
    };
}

impl Model {
    pub fn delivered(&mut self, index: usize, frame: &Frame, nodes: &[Node]) {
        if frame.get("browser") == Some("end") {
            return;
        }
        let number: usize = frame.header("n").parse().unwrap();
        let (message, subscription) = (&self.messages[number], &self.subscriptions[index]);
        self.check_content(index, message, frame);
        assert!(!matches!(message.fate, Fate::Refused | Fate::Uncommitted), "never taken, yet delivered: {message:?}");
        let outlived = !message.persistent && message.life != subscription.life;
        assert!(!outlived, "not persistent, yet it outlived its broker: {message:?}");

        let accepting = |sink: &usize| self.accepts(*sink, message);
        let sink = match subscription.sinks[..] {
            [] => return self.dead_letter(number, frame),
            [sink] => sink,
            _ => subscription.sinks.iter().copied().find(accepting).expect("misrouted to a wildcard"),
        };
        self.check_belongs(index, (sink, number));
        if subscription.mode == Mode::Browse {
            return self.count("browsed");
        }
        let copy = self.which_repeat((sink, number), frame);
        if !self.has_clock_stepped {
            self.check_timing(index, copy);
        }
        let is_exactly_once = !self.sinks[sink].sink.is(Trait::Borrowed) && !self.may_recur(copy);
        if is_exactly_once {
            self.check_identity(copy, frame);
        }
        if subscription.is_live() && is_exactly_once {
            let checked = self
                .check_order(index, copy, frame, nodes)
                .and_then(|()| self.check_nothing_skipped(index, copy, nodes))
                .and_then(|()| self.check_sole_holder(index, copy));
            checked.unwrap_or_else(|objection| {
                self.subscriptions[index].expect_closing(&self.subscriptions[index], objection)
            });
        }
        self.record(index, copy, frame, nodes);
    }

    fn check_content(&self, index: usize, message: &Message, frame: &Frame) {
        let subscription = &self.subscriptions[index];
        let is_lent = subscription.sinks.iter().any(|&sink| self.sinks[sink].sink.is(Trait::Borrowed));
        let store = if message.node == HUB || is_lent { HUB } else { subscription.node };
        assert!(frame.body == message.body_from(store), "altered: {frame:?}");
        assert!(frame.header("colour") == message.colour(), "altered: {frame:?}");
        let user = if store == HUB { message.user_at_hub() } else { message.user };
        // A reply from the edge to the edge may have gone round by the hub.
        let may_have_crossed = message.answers.is_some() && frame.get("user-id") == message.user_at_hub();
        assert!(frame.get("user-id") == user || may_have_crossed, "not in the name of {user:?}: {frame:?}");
        let has_address = frame.get("reply-to").is_some_and(|address| address != REPLIES);
        assert!(has_address == message.reply_queue.is_some(), "the wrong reply address: {frame:?}");
    }

    /// Repeats are alike but for their ids, so each id that is new to a sink stands for the next of them.
    fn which_repeat(&self, (sink, original): CopyId, frame: &Frame) -> CopyId {
        if self.messages[original].repeats == 0 {
            return (sink, original);
        }
        let id_of = |copy| self.copies.get(&copy).and_then(|state| state.message_id.as_deref());
        let mut copies = self.series(original).map(|number| (sink, number));
        let copy = copies.find(|&copy| id_of(copy).is_none_or(|id| id == frame.header("message-id")));
        copy.unwrap_or_else(|| panic!("repeated too often: {frame:?}"))
    }

    fn check_belongs(&self, index: usize, (sink, number): CopyId) {
        let (message, subscription, state) = (&self.messages[number], &self.subscriptions[index], &self.sinks[sink]);
        let echoed =
            state.sink.is(Trait::NoLocal) && message.client == subscription.client && message.delay_ms.is_none();
        let wanted = self.accepts(sink, message) && (message.red || !subscription.red_only) && !echoed;
        assert!(wanted, "misrouted to {:?}: {message:?}", state.sink);
        if message.delay_ms.is_some() || message.node != state.sink.node {
            return;
        }
        let kept = subscription.began > state.emptied && message.taken_before(state.emptied);
        assert!(!kept, "kept for a removed subscription: {message:?}");
        if state.sink.kind == Kind::Plain && message.taken_before(subscription.began) {
            let mut earlier =
                self.messages.iter().filter(|other| other.retained && other.taken_before(subscription.began));
            let superseded = earlier.any(|other| message.precedes(other));
            let retained = state.sink.is(Trait::Retroactive) && message.retained && !superseded;
            assert!(retained, "sent before the subscription began: {message:?}");
        }
    }

    fn check_timing(&self, index: usize, (sink, number): CopyId) {
        let (message, began_ms) = (&self.messages[number], self.subscriptions[index].began_ms);
        assert!(self.now_ms >= message.sent_ms + message.delay_ms.unwrap_or(0), "before its time: {message:?}");
        let ttl_passed = self.sinks[sink].sink.is(Trait::Brief)
            && message.taken_ms.is_some_and(|taken_ms| taken_ms + TTL_MS < began_ms);
        // A link passes on the time that is left, so the time on the wire is added to it.
        let on_the_wire_ms = self.online_ms - message.online_ms_before;
        let expired = ttl_passed || message.expired_by_ms().is_some_and(|at_ms| at_ms + on_the_wire_ms < began_ms);
        // A delayed message's life begins when it is due, and that of one which a restore lost when it is sent again.
        assert!(
            !expired || message.delay_ms.is_some() || message.is_forfeit,
            "delivered after it expired: {message:?}"
        );
    }

    fn check_identity(&self, copy: CopyId, frame: &Frame) {
        let first_id = self.copies.get(&copy).and_then(|state| state.message_id.as_ref());
        if let Some(first_id) = first_id {
            assert_eq!(first_id, frame.header("message-id"), "stored twice, or its id changed: {frame:?}");
        }
    }

    /// Nothing that should follow this message came before it.
    fn check_order(&self, index: usize, copy: CopyId, frame: &Frame, nodes: &[Node]) -> Checked {
        let (message, sink) = (&self.messages[copy.1], &self.sinks[copy.0].sink);
        let state = self.copies.get(&copy);
        let redelivered = frame.header("redelivered") == "true";
        // A broker that can store nothing still delivers, and so cannot remember that it did.
        let forgot = nodes[sink.node].disk.has_refused_acks;
        ensure!(redelivered || forgot || state.is_none(), "seen before, yet not marked as redelivered: {frame:?}");
        let given_back = state.is_some_and(|state| state.nacks > 0 || state.holder.is_none() && state.acks > 0)
            || (redelivered && sink.is(Trait::Shared));
        let waited_for_its_group = sink.is(Trait::Work) && message.group.is_some();
        if given_back || waited_for_its_group || message.delay_ms.is_some() {
            return Ok(());
        }
        for &(_, number) in self.subscriptions[index].seen.iter().filter(|seen| seen.0 == copy.0) {
            let other = &self.messages[number];
            let comparable = !sink.is(Trait::Ranked) || other.priority <= message.priority;
            ensure!(!(comparable && message.precedes(other)), "out of order: {message:?} came after {other:?}");
        }
        Ok(())
    }

    /// A sink's only consumer gets what was waiting for it in order of priority, then of arrival.
    fn check_nothing_skipped(&self, index: usize, (sink, number): CopyId, nodes: &[Node]) -> Checked {
        let (message, subscription, state) = (&self.messages[number], &self.subscriptions[index], &self.sinks[sink]);
        if state.sink.is(Trait::Shared) || state.sink.is(Trait::NoLocal) {
            return Ok(());
        }
        let nacked = self.copies.get(&(sink, number)).is_some_and(|state| state.nacks > 0);
        for other in &self.messages {
            let ahead = if state.sink.is(Trait::Ranked) && other.priority != message.priority {
                other.priority > message.priority && other.taken_before(subscription.began) && !nacked
            } else {
                other.precedes(message)
            };
            let skipped = ahead
                && self.is_waiting((sink, other.number), nodes)
                && self.copies.get(&(sink, other.number)).is_none_or(|state| state.holder != Some(index));
            ensure!(!skipped, "lost or out of order: {message:?} came before {other:?}");
        }
        Ok(())
    }

    fn check_sole_holder(&mut self, index: usize, copy: CopyId) -> Checked {
        let (message, subscription) = (&self.messages[copy.1], &self.subscriptions[index]);
        if let Some(state) = self.copies.get(&copy) {
            ensure!(!state.gone, "back after its ack had a receipt: {message:?}");
            if let Some(holder) = state.holder {
                self.subscriptions[holder]
                    .expect_closing(subscription, format!("delivered twice at once: {message:?}"));
            }
        }
        ensure!(subscription.held.len() < subscription.prefetch, "past the prefetch: {message:?}");
        let state = &mut self.sinks[copy.0];
        let group = message.group.filter(|_| !state.sink.is(Trait::Exclusive));
        if (state.sink.is(Trait::Exclusive) || (state.sink.is(Trait::Work) && group.is_some()))
            && let Some(previous) = state.pins.insert(group, index).filter(|&previous| previous != index)
        {
            self.subscriptions[previous].expect_closing(subscription, format!("left its group: {message:?}"));
        }
        Ok(())
    }

    fn record(&mut self, index: usize, copy: CopyId, frame: &Frame, nodes: &[Node]) {
        let (subscription, state) = (&mut self.subscriptions[index], self.copies.entry(copy).or_default());
        state.message_id = Some(frame.header("message-id").into());
        if subscription.is_live() {
            state.holder = Some(index);
        }
        subscription.seen.push(copy);
        if subscription.mode == Mode::Auto {
            state.acks += 1;
        } else {
            subscription.held.push((copy, frame.header("ack").into()));
        }
        self.has_synced |= self.messages[copy.1].node == EDGE && subscription.node == HUB;
        self.count(if frame.header("redelivered") == "true" { "redelivered" } else { "delivered" });

        // A persistent message is delivered only once it is synced, so this is as good as its receipt.
        let (message, sink) = (&self.messages[copy.1], &self.sinks[copy.0].sink);
        let (original, is_repeat, is_reply) = (message.original, message.original != copy.1, message.answers.is_some());
        let is_rewritten = message.is_rewritten;
        let is_large = message.padding as u64 >= LARGE_PADDING.start;
        if message.persistent && sink.kind != Kind::Plain {
            let synced = nodes[sink.node].disk.synced_messages.contains(&message.original);
            assert!(synced || sink.is(Trait::Borrowed), "a receipt or a delivery before the sync: {message:?}");
            if let Stream::Transaction(transaction) = message.stream {
                self.confirm(&Effect::Commit(transaction), nodes);
            }
            self.confirm(&Effect::Send(original), nodes);
        }
        let features =
            [("repeated", is_repeat), ("replies", is_reply), ("rewritten", is_rewritten), ("large", is_large)];
        features.into_iter().filter(|(_, is_used)| *is_used).for_each(|(feature, _)| self.count(feature));
    }

    fn dead_letter(&mut self, number: usize, frame: &Frame) {
        assert!(frame.get("original-destination").is_some(), "a dead letter with no origin: {frame:?}");
        let (ids, id) = (self.dead_letters.entry(number).or_default(), frame.header("message-id").into());
        if !ids.contains(&id) {
            ids.push(id);
            self.count("dead letters");
        }
    }
}
