//! What a seed decides before its run. Each leaves most features and faults off, and so goes deep into the rest.

use mantou_core::config::{Config, Limits, LinkConfig};

use crate::{
    Random,
    catalogue::{self, EDGE, Kind, LINKED_SINKS, LOCAL_SINKS, Sink},
    node::Pace,
};

const KIB: u64 = 1024;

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
        Self {
            steps: random.pick(&[40, 150, 400]),
            nodes: 1 + usize::from(linked),
            clients: 2 + random.index(3),
            sinks: catalogue.iter().filter(in_play).copied().collect(),
            destinations,
            segment_bytes: random.pick(&[KIB, 4 * KIB, 16 * KIB]),
            limits,
            max_padding: random.pick(&[8, 300, 2_000]),
            pace: Pace { disk_waits_one_in: random.pick(&[1, 2, 2, 8]), socket_waits_one_in: random.pick(&[0, 2, 4]) },
            odds: Odds::new(random),
        }
    }

    pub fn config(&self, node: usize) -> Config {
        let mut config = Config { segment_bytes: self.segment_bytes, limits: self.limits.clone(), ..Config::default() };
        catalogue::configure(&mut config);
        if node == EDGE {
            let share = catalogue::SHARED.map(catalogue::pattern).into();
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
        }
    }
}
