//! The network between the edge and the hub, and the edge's host as it dials.

mod line;

pub use line::{Line, Speed};
use mantou_core::LinkEvent;

use crate::{
    catalogue::{EDGE, HUB},
    users::{LINK_USER, passcode},
    world::Context,
};

pub struct Link {
    /// Whose passcode the edge's host has at present.
    pub user: &'static str,
    connection: Option<Connection>,
}

struct Connection {
    lines: [Line; 2],
    /// When the network will cut it, if it does so regularly.
    cut_at_ms: Option<u64>,
    /// It was dialled after the faults stopped, by brokers in these lives.
    calm_lives: Option<[u32; 2]>,
    has_been_online: bool,
}

impl Default for Link {
    fn default() -> Self {
        Self { user: LINK_USER, connection: None }
    }
}

impl Link {
    /// Answers the edge's dials and carries bytes both ways. Returns whether it did anything.
    pub fn carry(&mut self, is_reachable: bool, context: &mut Context) -> bool {
        let Some(edge) = context.nodes.get_mut(EDGE) else { return false };
        let events = std::mem::take(&mut edge.link_events);
        let (mut busy, now_ms) = (!events.is_empty(), context.model.now_ms);
        for event in events {
            match event {
                LinkEvent::Dial(_) if is_reachable => self.dial(context),
                LinkEvent::Dial(_) => context.nodes[EDGE].broker.link_failed(0, "unreachable".into()),
                LinkEvent::PasscodeWanted => {
                    let passcode = self.passcode(context);
                    context.nodes[EDGE].broker.renew_link(0, &passcode);
                    context.model.count("link's token renewed");
                }
                news => self.check(news, context),
            }
        }
        if let Some(cut) = self.connection.take_if(|open| open.cut_at_ms.is_some_and(|at_ms| at_ms <= now_ms)) {
            cut.lines.iter().for_each(|line| line.from.reset.set(true));
            busy = true;
        }
        for line in self.connection.iter_mut().flat_map(|open| &mut open.lines) {
            busy |= line.carry(now_ms, context.transcript);
        }
        busy
    }

    fn passcode(&self, context: &Context) -> String {
        passcode(self.user, context.scenario.link_token_ms.map(|life_ms| context.nodes[HUB].unix_ms() + life_ms))
    }

    fn dial(&mut self, context: &mut Context) {
        let (passcode, nodes, scenario) = (self.passcode(context), &mut *context.nodes, context.scenario);
        let id = nodes[EDGE].broker.link_connected(0, Some(passcode));
        let (edge, hub) = (nodes[EDGE].serve(id), nodes[HUB].connect());
        self.connection = Some(Connection {
            lines: [Line::new(&edge, &hub, scenario.speed), Line::new(&hub, &edge, scenario.speed)],
            cut_at_ms: scenario.cut_after_ms.map(|after_ms| context.model.now_ms + after_ms),
            calm_lives: context.is_calm.then(|| lives(context)),
            has_been_online: false,
        });
    }

    fn check(&mut self, news: LinkEvent, context: &mut Context) {
        match news {
            LinkEvent::Online => {
                context.model.count("link online");
                self.connection.iter_mut().for_each(|open| open.has_been_online = true);
            }
            LinkEvent::Offline(reason) => {
                let is_sound = |open: &Connection| open.has_been_online && open.calm_lives == Some(lives(context));
                // A disk that was full takes a moment to be tried again, and a dead connection's login may pass late.
                let is_aftermath = reason.contains("disk is full") || reason.contains("took over");
                let has_cause = is_aftermath || !self.connection.as_ref().is_some_and(is_sound);
                assert!(has_cause, "a working link was given up: {reason}");
            }
            LinkEvent::DeadLettered { .. } => context.model.count("bounced"),
            LinkEvent::Gap(_) if context.model.has_restored() => context.model.gap_reported(),
            // A hub whose disk has never taken a write gets a new id with each start.
            LinkEvent::Gap(why) if why.contains("another store") && context.nodes[HUB].disk.has_refused_acks => {}
            LinkEvent::Gap(_) | LinkEvent::MirrorRefused { .. } => panic!("unexpected: {news:?}"),
            _ => {}
        }
    }

    /// Resets one end or both, and leaves any other end to find out for itself.
    pub fn break_down(&mut self, context: &mut Context) {
        context.transcript.note(format_args!("the link breaks down"), &[]);
        for line in self.connection.take().into_iter().flat_map(|open| open.lines) {
            let swallows = context.random.one_in(2);
            context.model.count(if swallows { "link swallowed" } else { "link reset" });
            if swallows { &line.from.swallowing } else { &line.from.reset }.set(true);
        }
    }

    /// Whether either end may still read what the other has sent.
    pub fn is_open(&self) -> bool {
        self.connection.iter().flat_map(|open| &open.lines).any(|line| line.from.is_live())
    }

    /// When it next has something to do by itself.
    pub fn deadline_ms(&self) -> Option<u64> {
        let open = self.connection.as_ref()?;
        open.lines.iter().filter_map(Line::next_arrival_ms).chain(open.cut_at_ms).min()
    }

    /// When a message, or a piece of one, last got across.
    pub fn delivered_at_ms(&self) -> u64 {
        self.connection.iter().flat_map(|open| &open.lines).map(|line| line.delivered_at_ms).max().unwrap_or(0)
    }
}

fn lives(context: &Context) -> [u32; 2] {
    [HUB, EDGE].map(|node| context.nodes[node].life)
}
