//! The check at the end of a run, when the faults have stopped and every sink has been drained.

use super::{CopyId, Model, Tick};
use crate::{
    Node,
    catalogue::{EDGE, Kind, Trait},
};

impl Model {
    pub fn check_nothing_lost(&self, nodes: &[Node]) {
        for message in self.messages.iter().filter(|message| message.number == message.original) {
            // The hub's refusal is forgotten only by an edge that cannot store it.
            let must_bounce = message.bounces && message.taken_before(Tick::MAX) && !nodes[EDGE].disk.has_refused_acks;
            let (mut must_be_dead, mut may_be_dead) = (usize::from(must_bounce), usize::from(message.bounces));
            let sinks = (0..self.sinks.len()).filter(|&sink| self.accepts(sink, message));
            for copy in sinks.flat_map(|sink| self.series(message.number).map(move |number| (sink, number))) {
                let sink = &self.sinks[copy.0].sink;
                let (acked, rejected) =
                    self.copies.get(&copy).map_or((false, false), |state| (state.maybe_acked, state.maybe_dead));
                let may_leave = rejected || self.may_lapse(copy);
                may_be_dead += usize::from(may_leave);
                if !acked && self.is_owed(copy, nodes) && self.is_awaited(copy) {
                    assert!(may_leave, "lost from {sink:?}: {:?}", self.messages[copy.1]);
                    let may_be_dropped = sink.is(Trait::DropsOldest) || sink.is(Trait::Brief) || !message.persistent;
                    must_be_dead += usize::from(sink.kind != Kind::Plain && !may_be_dropped);
                }
            }
            let dead = self.dead_letters.get(&message.number).map_or(0, Vec::len);
            assert!(dead >= must_be_dead, "lost on its way to the dead-letter queue: {message:?}");
            assert!(dead <= may_be_dead, "dead-lettered without cause: {message:?}");
        }
        self.check_retained();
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
