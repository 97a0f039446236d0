//! The network between the edge and the hub.

use std::rc::Rc;

use mantou_core::LinkEvent;

use crate::{
    Node, Random, Wire,
    catalogue::{EDGE, HUB},
    model::Model,
    users::{LINK_USER, passcode},
};

/// The two sockets of the link's latest connection.
#[derive(Default)]
pub struct Link(Option<[Rc<Wire>; 2]>);

impl Link {
    /// Answers the edge's dials and carries bytes both ways. Returns whether it did anything.
    pub fn carry(&mut self, nodes: &mut [Node], reachable: bool, model: &mut Model) -> bool {
        let events = nodes.get_mut(EDGE).map(|edge| std::mem::take(&mut edge.link_events)).unwrap_or_default();
        let mut busy = !events.is_empty();
        for event in events {
            match event {
                LinkEvent::Dial(_) if reachable => {
                    let connection = nodes[EDGE].broker.link_connected(0, Some(passcode(LINK_USER, None)));
                    self.0 = Some([nodes[EDGE].serve(connection), nodes[HUB].connect()]);
                }
                LinkEvent::Dial(_) => nodes[EDGE].broker.link_failed(0, "unreachable".into()),
                LinkEvent::Online => model.count("link online"),
                LinkEvent::DeadLettered { .. } => model.count("bounced"),
                LinkEvent::Offline(_) | LinkEvent::Synced(_) => {}
                LinkEvent::StatusChanged | LinkEvent::Progress { .. } => {}
                // A hub whose disk has never taken a write gets a new id with each start.
                LinkEvent::Gap(why) if why.contains("another store") && nodes[HUB].disk.has_refused_acks => {}
                _ => panic!("unexpected: {event:?}"),
            }
        }
        for (from, to) in self.0.iter().flat_map(|[edge, hub]| [(edge, hub), (hub, edge)]) {
            let mut bytes = from.from_broker.borrow_mut();
            busy |= !bytes.is_empty();
            to.to_broker.borrow_mut().append(&mut bytes);
            if from.closed.get() && !from.swallowing.get() {
                busy |= !to.half_closed.replace(true);
            }
        }
        busy
    }

    /// Resets one end or both, and leaves any other end to find out for itself.
    pub fn break_down(&mut self, random: &Random, model: &mut Model) {
        for wire in self.0.take().into_iter().flatten() {
            let swallows = random.one_in(2);
            model.count(if swallows { "link swallowed" } else { "link reset" });
            if swallows { &wire.swallowing } else { &wire.reset }.set(true);
        }
    }
}
