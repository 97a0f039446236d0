//! What a seed decides before its run. Each leaves most features and faults off, and so goes deep into the rest.

use std::ops::Range;

use mantou_core::{
    Principal,
    config::{Config, Limits, LinkConfig},
};

use crate::{
    Random,
    catalogue::{
        self, DEAD_LETTERS, EDGE, Kind, LINKED_SINKS, LOCAL_SINKS, SCREENED_SINK, SHARED, Sink, Trait, WORK_WILDCARD,
    },
    link::Speed,
    node::Pace,
    users::{LINK_USER, USERS, names_in, principal},
};

const KIB: u64 = 1024;
pub const HOUR_MS: i64 = 3_600_000;
/// The sizes of messages that take a slow link longer than it may be silent, or than it stays up.
pub const LARGE_PADDING: Range<u64> = 20_000..150_000;

#[derive(Debug)]
pub struct Scenario {
    pub steps: u64,
    pub nodes: usize,
    pub clients: usize,
    pub destinations: Vec<&'static str>,
    pub sinks: Vec<Sink>,
    pub segment_bytes: u64,
    pub limits: Limits,
    pub max_padding: u64,
    pub pace: Pace,
    pub has_users: bool,
    /// Where the second user may not send.
    pub barred: Option<&'static str>,
    /// Whether the link's user may not send there either.
    pub bars_link: bool,
    /// What each user may have stored.
    pub user_bytes: Option<u64>,
    /// The queue that the hub's plugin watches.
    pub watched: Option<Sink>,
    pub speed: Speed,
    /// How long the network lets each connection of the link last, even in the calm.
    pub cut_after_ms: Option<u64>,
    /// How long the link's tokens last.
    pub link_token_ms: Option<u64>,
    /// How far the edge's wall clock is ahead.
    pub skew_ms: i64,
    /// The node whose store is copied, and later put back.
    pub restores: Option<usize>,
    pub odds: Odds,
}

/// Each thing happens once in so many chances, or never if zero.
#[derive(Debug)]
pub struct Odds {
    pub transient: u64,
    pub delay: u64,
    pub expiry: u64,
    pub group: u64,
    pub retain: u64,
    pub repeat: u64,
    pub request: u64,
    pub ruling: u64,
    pub token: u64,
    pub trespass: u64,
    pub no_receipt: u64,
    pub numbered: u64,
    pub transaction: u64,
    pub nack: u64,
    pub skip_consuming: u64,
    pub unsubscribe: u64,
    pub leave: u64,
    pub stall: u64,
    pub crash: u64,
    pub failed_sync: u64,
    pub flipped_bit: u64,
    pub full_disk: u64,
    pub link_trouble: u64,
    pub large: u64,
    pub result: u64,
    pub clock_step: u64,
    pub other_user: u64,
}

impl Scenario {
    pub fn new(random: &Random) -> Self {
        let linked = random.one_in(4);
        let catalogue = if linked { LINKED_SINKS } else { LOCAL_SINKS };
        let destinations: Vec<_> =
            (0..random.number(1..5)).map(|_| random.pick(random.pick(catalogue).fed_by)).collect();
        let in_play = |sink: &&Sink| {
            sink.fed_by.iter().any(|source| destinations.contains(source))
                && (sink.kind == Kind::Queue || !random.one_in(3))
        };
        let limits = Limits {
            memory_bytes: random.pick(&[96 * KIB, 256 * KIB, 5 << 30]),
            high_water_percent: random.pick(&[1, 10, 70]),
            store_bytes: random.pick(&[96 * KIB, 5 << 30, 5 << 30]),
            temp_bytes: random.pick(&[32 * KIB, 5 << 30, 5 << 30]),
            subscriber_lag_bytes: random.pick(&[8 * KIB, 5 << 30]),
            producer_wait_ms: random.pick(&[100, 30_000]),
            ..Limits::default()
        };
        let mut sinks: Vec<_> = catalogue.iter().filter(in_play).copied().collect();
        let can_be_watched = |sink: &Sink| sink.kind == Kind::Queue && !sink.is(Trait::Virtual);
        let watched = random.any(sinks.iter().copied().filter(can_be_watched)).filter(|_| random.one_in(4));
        sinks.extend(watched.map(|_| SCREENED_SINK));
        let has_users = random.one_in(3);
        let names = destinations.iter().flat_map(|destination| names_in(destination));
        let barred = random.any(names).filter(|_| has_users && random.one_in(2));
        let mut scenario = Self {
            steps: random.pick(&[40, 150, 400]),
            nodes: 1 + usize::from(linked),
            clients: 2 + random.index(3),
            sinks,
            destinations,
            segment_bytes: random.pick(&[KIB, 4 * KIB, 16 * KIB]),
            limits,
            max_padding: random.pick(&[8, 300, 2_000]),
            pace: Pace { disk_waits_one_in: random.pick(&[1, 2, 2, 8]), socket_waits_one_in: random.pick(&[0, 2, 4]) },
            has_users,
            barred,
            bars_link: barred.is_some_and(|name| name.starts_with("/queue/")) && random.one_in(2),
            user_bytes: (has_users && !linked && random.one_in(2)).then(|| random.pick(&[6 * KIB, 24 * KIB])),
            watched,
            speed: Speed::INSTANT,
            cut_after_ms: None,
            link_token_ms: None,
            skew_ms: 0,
            restores: None,
            odds: Odds::new(random),
        };
        if linked {
            scenario.add_link_troubles(random);
        }
        let odds = &mut scenario.odds;
        if odds.clock_step > 0 {
            // These follow the wall clock, wherever it is set.
            (odds.delay, odds.repeat, odds.expiry, odds.token) = (0, 0, 0, 0);
        }
        scenario
    }

    fn add_link_troubles(&mut self, random: &Random) {
        if random.one_in(6) {
            self.speed = Speed { bytes_a_ms: random.pick(&[2, 5, 20]), latency_ms: random.pick(&[20, 1_000]) };
            self.cut_after_ms = random.one_in(2).then_some(20_000);
            (self.steps, self.max_padding) = (self.steps.min(150), self.max_padding.min(300));
        }
        if random.one_in(if self.speed == Speed::INSTANT { 12 } else { 2 }) {
            self.odds.large = 10;
            (self.limits.memory_bytes, self.limits.store_bytes) = (5 << 30, 5 << 30);
        }
        self.link_token_ms = (self.has_users && random.one_in(2)).then_some(60_000);
        if random.one_in(3) {
            self.skew_ms = random.pick(&[-24, 24]) * HOUR_MS;
            self.odds.expiry = random.pick(&[2, 10]);
        }
        if random.one_in(4) {
            self.restores = Some(random.index(self.nodes));
            (self.odds.crash, self.odds.flipped_bit) = (15, 0);
            // A mirror that a restore has orphaned goes on collecting.
            (self.limits.memory_bytes, self.limits.store_bytes) = (5 << 30, 5 << 30);
        } else if self.has_users {
            self.odds.other_user = random.pick(&[0, 20]);
            // Enough for the clients, but not for all the starts of a link.
            self.limits.user_producers = random.pick(&[6, 200_000]);
        }
    }

    pub fn config(&self, node: usize) -> Config {
        let mut config = Config { segment_bytes: self.segment_bytes, limits: self.limits.clone(), ..Config::default() };
        catalogue::configure(&mut config);
        config.authenticate = self.has_users;
        if let Some(user_bytes) = self.user_bytes {
            // Just enough durables, so that one which is not given back shows.
            let durables = self.sinks.iter().filter(|sink| sink.kind == Kind::Durable).count();
            (config.limits.user_bytes, config.limits.user_durables) = (user_bytes, durables as u64);
        }
        if node == EDGE {
            let share = SHARED.map(catalogue::pattern).into();
            config.links.push(LinkConfig {
                name: "hub".into(),
                addresses: 1,
                login: None,
                virtual_host: "/".into(),
                share,
            });
        }
        config
    }

    pub fn node_of(&self, client: usize) -> usize {
        client % self.nodes
    }

    pub fn user_of(&self, client: usize) -> Option<&'static str> {
        self.has_users.then_some(USERS[client / self.nodes % USERS.len()])
    }

    /// A client's `client-id` and `producer-id`. Those of different users are the same, and must not clash.
    pub fn name_of(&self, client: usize) -> usize {
        if self.has_users { client / self.nodes / USERS.len() } else { client }
    }

    pub fn principals(&self) -> Vec<Principal> {
        let names = || self.destinations.iter().flat_map(|destination| names_in(destination));
        let permitted =
            |user| principal(user, names().filter(|name| self.may_send(user, name)), self.readable_by(user));
        USERS.into_iter().chain([LINK_USER]).map(permitted).collect()
    }

    pub fn may_send(&self, user: &str, destination: &str) -> bool {
        let is_restricted = user == USERS[1] || (user == LINK_USER && self.bars_link);
        !is_restricted || names_in(destination).all(|name| Some(name) != self.barred)
    }

    /// The patterns that a user may subscribe to: every topic, and only the queues that it needs.
    pub fn readable_by(&self, user: &str) -> Vec<&'static str> {
        let is_needed = |(index, sink): &(usize, &Sink)| {
            user == LINK_USER || sink.is(Trait::Shared) || self.user_of(self.owner_of(*index)) == Some(user)
        };
        let needed = self.sinks.iter().enumerate().filter(is_needed).map(|(_, sink)| sink.destination);
        needed.chain(["/topic/>", WORK_WILDCARD]).chain((user == USERS[0]).then_some(DEAD_LETTERS)).collect()
    }

    pub fn queues(&self) -> impl Iterator<Item = &Sink> {
        self.sinks.iter().filter(|sink| sink.kind == Kind::Queue)
    }

    pub fn may_consume(&self, client: usize, sink: usize) -> bool {
        let owner = self.owner_of(sink);
        // Another user's durable of the same name would be another subscription.
        let is_reachable = self.sinks[sink].kind == Kind::Queue || self.user_of(client) == self.user_of(owner);
        client == owner || (self.sinks[sink].is(Trait::Shared) && is_reachable)
    }

    /// The client that consumes from a sink that is not shared, and that drains one that is.
    pub fn owner_of(&self, sink: usize) -> usize {
        let candidates = (0..self.clients).filter(|&client| self.node_of(client) == self.sinks[sink].node);
        candidates.cycle().nth(sink).expect("each node has a client")
    }
}

impl Odds {
    fn new(random: &Random) -> Self {
        let sometimes = |odds: &[u64]| if random.one_in(2) { random.pick(odds) } else { 0 };
        let seldom = |odds: &[u64]| if random.one_in(2) { sometimes(odds) } else { 0 };
        Self {
            transient: sometimes(&[1, 2, 8]),
            delay: seldom(&[2, 10]),
            expiry: seldom(&[2, 10]),
            group: sometimes(&[1, 3]),
            retain: sometimes(&[4]),
            repeat: seldom(&[4, 12]),
            request: seldom(&[1, 4]),
            ruling: random.pick(&[2, 10]),
            token: sometimes(&[1, 4]),
            trespass: sometimes(&[15, 60]),
            no_receipt: sometimes(&[2]),
            numbered: sometimes(&[1, 2]),
            transaction: sometimes(&[5, 20]),
            nack: sometimes(&[2, 8]),
            skip_consuming: sometimes(&[1, 2]),
            unsubscribe: sometimes(&[10, 40]),
            leave: sometimes(&[15, 60]),
            stall: seldom(&[20]),
            crash: random.pick(&[0, 25, 80, 80]),
            failed_sync: seldom(&[60]),
            flipped_bit: seldom(&[2]),
            full_disk: seldom(&[20, 60]),
            link_trouble: sometimes(&[15, 60]),
            large: 0,
            result: seldom(&[2, 6]),
            clock_step: seldom(&[0, 15]),
            other_user: 0,
        }
    }
}
