//! The check at the end of a run, when the faults have stopped and every sink has been drained.

use std::collections::BTreeSet;

use super::{CopyId, Fate, Model, Tick};
use crate::{
    Node,
    catalogue::{EDGE, Kind, Trait},
};

/// A job that a worker has acked, and the result that it sent first.
pub struct Work {
    pub job: CopyId,
    pub result: usize,
    /// Its connection goes on after an ERROR, so an ack that arrives after one counts.
    pub outlasts_errors: bool,
}

impl Model {
    pub fn check_nothing_lost(&self, nodes: &[Node]) {
        self.check_results(nodes);
        for message in self.messages.iter().filter(|message| message.number == message.original) {
            // The hub's refusal is forgotten only by an edge that cannot store it.
            let must_bounce = message.bounces && message.taken_before(Tick::MAX) && !nodes[EDGE].disk.has_refused_acks;
            let (mut must_be_dead, mut may_be_dead) = (usize::from(must_bounce), usize::from(message.bounces));
            let mut lapsed = BTreeSet::new();
            let sinks = (0..self.sinks.len()).filter(|&sink| self.accepts(sink, message));
            for copy in sinks.flat_map(|sink| self.series(message.number).map(move |number| (sink, number))) {
                let sink = &self.sinks[copy.0].sink;
                let (acked, rejected) =
                    self.copies.get(&copy).map_or((false, false), |state| (state.acks > 0, state.maybe_dead));
                let may_leave = rejected || self.may_lapse(copy);
                may_be_dead += usize::from(may_leave);
                if !acked && self.is_owed(copy, nodes) && self.is_awaited(copy) {
                    assert!(may_leave, "lost from {sink:?}: {:?}", self.messages[copy.1]);
                    let may_be_dropped = sink.is(Trait::DropsOldest)
                        || sink.is(Trait::Brief)
                        || !message.persistent
                        || (message.may_expire() && message.expires.is_none());
                    // However many durable subscriptions a message expires in, it has one dead letter.
                    let shares_letter = sink.kind == Kind::Durable && self.may_lapse(copy);
                    let needs_letter = sink.kind != Kind::Plain && !may_be_dropped;
                    must_be_dead += usize::from(needs_letter && (!shares_letter || lapsed.insert(copy.1)));
                }
            }
            // It may also expire in an outbox or a mirror, and a restore loses dead letters or makes them again.
            if (nodes.len() > 1 && message.may_expire()) || message.sent < self.restored {
                continue;
            }
            let dead = self.dead_letters.get(&message.number).map_or(0, Vec::len);
            assert!(dead >= must_be_dead, "lost on its way to the dead-letter queue: {message:?}");
            assert!(dead <= may_be_dead, "dead-lettered without cause: {message:?}");
        }
        self.check_retained();
    }

    /// A job that never came again was settled by its worker's ack, so the result sent before that was stored.
    fn check_results(&self, nodes: &[Node]) {
        let is_lasting = |copy: CopyId| self.sinks[copy.0].sink.kind != Kind::Plain && !self.may_lapse(copy);
        for &Work { job, result, outlasts_errors } in &self.results {
            let state = &self.copies[&job];
            let was_told = outlasts_errors && self.messages[result].fate == Fate::Refused;
            if was_told || state.acks > 1 || state.maybe_dead || !is_lasting(job) || !self.is_owed(job, nodes) {
                continue;
            }
            for copy in (0..self.sinks.len()).map(|sink| (sink, result)).filter(|&copy| is_lasting(copy)) {
                let is_lost = self.is_owed_if_taken(copy, nodes) && !self.copies.contains_key(&copy);
                assert!(!is_lost, "in neither queue: the job {} or its result {:?}", job.1, self.messages[result]);
            }
        }
    }

    /// A plain subscription is owed messages only if it lasted.
    fn is_awaited(&self, (sink, number): CopyId) -> bool {
        let (state, message) = (&self.sinks[sink].sink, &self.messages[number]);
        state.kind != Kind::Plain
            || self.subscriptions.iter().any(|subscription| {
                let own = state.is(Trait::NoLocal) && subscription.client == message.client;
                subscription.sinks == [sink] && subscription.is_live() && !own
            })
    }

    fn check_retained(&self) {
        for subscription in self.subscriptions.iter().filter(|subscription| subscription.is_live()) {
            let retroactive = subscription.sinks.iter().any(|&sink| self.sinks[sink].sink.is(Trait::Retroactive));
            let due = self.messages.iter().any(|message| message.retained && message.taken_before(subscription.began));
            let got = subscription.seen.iter().any(|&(_, number)| self.messages[number].retained);
            assert!(got || !(retroactive && due), "lost: the retained message");
        }
    }
}
