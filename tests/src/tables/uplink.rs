//! The network between an edge and its upstream.

use mantou_core::LinkEvent;

use crate::{
    Node, Random, Transcript,
    link::{Line, Speed},
    users::LINK_USER,
};

pub struct Uplink {
    edge: usize,
    upstream: usize,
    lines: Vec<Line>,
}

impl Uplink {
    pub fn new(edge: usize, upstream: usize) -> Self {
        Self { edge, upstream, lines: Vec::new() }
    }

    /// Answers the edge's dials and carries bytes both ways. Returns whether it did anything.
    pub fn carry(&mut self, nodes: &mut [Node], speed: Speed, now_ms: u64, transcript: &Transcript) -> bool {
        let events = std::mem::take(&mut nodes[self.edge].link_events);
        for event in &events {
            assert!(!matches!(event, LinkEvent::MirrorRefused { .. }), "unexpected: {event:?}");
            if matches!(event, LinkEvent::Dial(_)) {
                self.lines.iter().for_each(|line| line.from.swallowing.set(true));
                let id = nodes[self.edge].broker.link_connected(0, Some(LINK_USER.into()));
                let (down, up) = (nodes[self.edge].serve(id), nodes[self.upstream].connect());
                self.lines = vec![Line::new(&down, &up, speed), Line::new(&up, &down, speed)];
            }
        }
        self.lines.iter_mut().fold(!events.is_empty(), |busy, line| busy | line.carry(now_ms, transcript))
    }

    /// Resets one end or both, and leaves any other end to find out for itself.
    pub fn break_down(&mut self, random: &Random) {
        for line in self.lines.drain(..) {
            if random.one_in(2) { &line.from.swallowing } else { &line.from.reset }.set(true);
        }
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.lines.iter().filter_map(Line::next_arrival_ms).min()
    }

    pub fn delivered_at_ms(&self) -> u64 {
        self.lines.iter().map(|line| line.delivered_at_ms).max().unwrap_or(0)
    }
}
