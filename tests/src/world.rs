//! One run: random work and faults, then a time without faults in which everything must come out right.

use mantou_core::{Fault, Time, store::FileKind};

use crate::{
    Disk, Files, Frame, Node, Plant, Random, Tally, Transcript,
    catalogue::{EDGE, HUB},
    client::Client,
    link::{Link, Speed},
    model::{Model, Tick},
    node::Pace,
    plugin,
    scenario::{HOUR_MS, LARGE_PADDING, Scenario},
    users::{LINK_USER, USERS},
};

pub const START_UNIX_MS: u64 = 1_800_000_000_000;
/// Longer than any delay, back-off or timeout of a run.
const CALM_MS: u64 = 100_000;
/// One seed in this many has a flood, of more copies than one call may publish.
const FLOOD_ONE_IN: u64 = 50;
const FLOOD_REPEATS: u32 = 40_000;

pub struct World {
    scenario: Scenario,
    nodes: Vec<Node>,
    clients: Vec<Client>,
    link: Link,
    model: Model,
    /// A copy of the store that the scenario restores, and when it was made.
    backup: Option<(Files, Tick)>,
    has_flood: bool,
    is_calm: bool,
    now: Time,
    random: Random,
    transcript: Transcript,
}

/// The rest of the simulation, as a client or the link needs it.
pub struct Context<'a> {
    pub scenario: &'a Scenario,
    pub model: &'a mut Model,
    pub nodes: &'a mut [Node],
    pub random: &'a Random,
    pub transcript: &'a Transcript,
    /// The faults are over.
    pub is_calm: bool,
}

impl World {
    pub fn new(seed: u64, plant: Option<Plant>, transcript: Transcript) -> Self {
        let random = Random::new(seed);
        let scenario = Scenario::new(&random);
        transcript.note(format_args!("{scenario:?}"), &[]);
        let now = Time { monotonic_ms: random.pick(&[0, u64::from(u32::MAX) - 500]), unix_ms: START_UNIX_MS };
        let start = |index| {
            let mut disk = Disk::new(Default::default(), random.clone());
            disk.skips_syncs = plant == Some(Plant::ReceiptBeforeSync);
            let mut config = scenario.config(index);
            if plant == Some(Plant::QuotaIgnored) {
                config.limits.user_bytes = u64::MAX;
            }
            let mut node = Node::start(config, disk, now, random.clone());
            (node.plant, node.transcript, node.users) = (plant, transcript.clone(), scenario.principals());
            if let Some(watched) = scenario.watched.filter(|_| index == HUB) {
                node.install(plugin::watching(watched.destination, random.pick(&[0, 0, 2_000_000])));
            }
            node.shift_clock(if index == EDGE { scenario.skew_ms } else { 0 });
            node
        };
        let nodes = (0..scenario.nodes).map(start).collect();
        let client = |index| Client::new(index, random.one_in(scenario.odds.numbered));
        let clients = (0..scenario.clients).map(client).collect();
        let mut model = Model::default();
        model.user_bytes = scenario.user_bytes;
        scenario.sinks.iter().for_each(|&sink| _ = model.add_sink(sink));
        Self {
            has_flood: seed.is_multiple_of(FLOOD_ONE_IN) && !scenario.has_users,
            scenario,
            nodes,
            clients,
            link: Link::default(),
            model,
            backup: None,
            is_calm: false,
            now,
            random,
            transcript,
        }
    }

    pub fn run(mut self) -> Tally {
        for step in 0..self.scenario.steps {
            if self.has_flood && step == self.scenario.steps / 2 {
                self.flood();
            }
            self.step();
        }
        self.note("calm");
        (self.is_calm, self.link.user) = (true, LINK_USER);
        for node in &mut self.nodes {
            (node.disk.refuses_one_in, node.disk.fails_next_sync) = (0, false);
        }
        self.drain();
        self.model.check_nothing_lost(&self.nodes);

        // What was acked must stay gone.
        (0..self.nodes.len()).for_each(|index| self.restart(index, true));
        self.drain();
        // An edge that can store nothing still subscribes, so its crash can leave a mirror collecting at the hub.
        let may_have_orphans =
            self.nodes.get(EDGE).is_some_and(|edge| edge.disk.has_refused_acks) || self.model.has_restored();
        let largest = if self.scenario.odds.large > 0 { LARGE_PADDING.end } else { 0 };
        for node in self.nodes.iter().skip(usize::from(may_have_orphans)) {
            let (bytes, bound) = (node.disk.bytes(), 64 * 1024 + 4 * (self.scenario.segment_bytes + largest));
            assert!(bytes <= bound, "{bytes} bytes stay on a disk that holds no messages");
            for kind in FileKind::ALL.into_iter().filter(|kind| node.disk.kinds_written.contains(kind)) {
                self.model.count(kind.extension());
            }
            if node.disk.has_had_note_file {
                self.model.count("note file");
            }
        }
        self.model.tally
    }

    /// Asks for a great deal of work with one frame, to a topic that nobody reads.
    fn flood(&mut self) {
        self.note("flood");
        let send = Frame::new("SEND").with("destination", "/topic/unread").with("persistent", false);
        let frames =
            [Frame::new("CONNECT").with("accept-version", "1.2"), send.with("AMQ_SCHEDULED_REPEAT", FLOOD_REPEATS)];
        let wire = self.nodes[HUB].connect();
        wire.to_broker.borrow_mut().extend(frames.iter().flat_map(Frame::to_bytes));
        wire.half_closed.set(true);
    }

    fn step(&mut self) {
        let random = self.random.clone();
        let usual_ms = if self.scenario.speed == Speed::INSTANT { 8 } else { 400 };
        self.pass_time(random.number(0..if random.one_in(60) { 12_000 } else { usual_ms }));
        for _ in 0..random.pick(&[1, 1, 3]) {
            let (clients, _, mut context) = self.parts();
            clients[random.index(clients.len())].act(&mut context);
        }
        // The slowest disks answer in bursts.
        let pace = if random.one_in(6) { Pace::PROMPT } else { self.scenario.pace };
        self.turn(pace, !random.one_in(self.scenario.odds.link_trouble / 4));
        self.inject_faults();
    }

    /// One turn of each host. Returns whether anything happened.
    fn turn(&mut self, pace: Pace, hub_is_reachable: bool) -> bool {
        let mut busy = false;
        for index in 0..self.nodes.len() {
            busy |= self.nodes[index].turn(pace);
            self.receive();
            match self.nodes[index].fault.clone() {
                None if !self.nodes[index].stopped => continue,
                None => self.note("stopped"),
                Some(Fault::Store { cause, .. }) if cause.contains("fsync") => self.note("failed fsync"),
                Some(Fault::Damaged { file, .. } | Fault::NewerFormat { file, .. })
                    if self.nodes[index].disk.repair(file) =>
                {
                    self.note("damage found")
                }
                Some(fault) => panic!("the broker stopped: {fault}"),
            }
            self.restart(index, self.random.one_in(2));
            busy = true;
        }
        let (_, link, mut context) = self.parts();
        link.carry(hub_is_reachable, &mut context) || busy
    }

    fn inject_faults(&mut self) {
        let (random, odds) = (self.random.clone(), &self.scenario.odds);
        let index = random.index(self.nodes.len());
        let node = &mut self.nodes[index];
        node.disk.fails_next_sync |= random.one_in(odds.failed_sync);
        if random.one_in(odds.full_disk) {
            node.disk.refuses_one_in = random.pick(&[0, 0, 1, 3]);
            node.disk.has_ballast = random.one_in(2);
        }
        if random.one_in(50) {
            node.time_out_sockets();
        }
        if random.one_in(odds.clock_step) {
            node.shift_clock(random.pick(&[-HOUR_MS, HOUR_MS]));
            self.model.has_clock_stepped = true;
            self.model.count("clock stepped");
        }
        if random.one_in(odds.crash) {
            match random.index(5) {
                0 => node.shut_down(),
                way => self.restart(index, way > 1),
            }
        }
        self.trouble_link();
    }

    fn trouble_link(&mut self) {
        let (_, link, mut context) = self.parts();
        let (random, odds) = (context.random, &context.scenario.odds);
        // Until the edge has stored whose it is, it may become anyone's.
        let changes_user =
            random.one_in(odds.other_user) && context.model.has_synced && !context.nodes[EDGE].disk.has_refused_acks;
        if changes_user {
            link.user = if link.user == LINK_USER { USERS[0] } else { LINK_USER };
            context.model.count("link's user changed");
        }
        if changes_user || random.one_in(odds.link_trouble) {
            link.break_down(&mut context);
        }
    }

    fn restart(&mut self, index: usize, loses_power: bool) {
        self.transcript.note(format_args!("node {index} goes down"), &[]);
        self.note(if loses_power { "power cut" } else { "kill" });
        self.nodes[index].kill();
        self.receive();
        let disk = &mut self.nodes[index].disk;
        if loses_power {
            disk.lose_power();
        }
        if self.random.one_in(self.scenario.odds.flipped_bit)
            && let Some(flip) = disk.flip_bit()
        {
            self.transcript.note(format_args!("flipped {flip:?}"), &[]);
        }
        if self.scenario.restores == Some(index) && !self.is_calm {
            self.back_up_or_restore(index);
        }
        self.pass_time(self.random.pick(&[1, 500]));
        self.nodes[index].restart();
    }

    fn back_up_or_restore(&mut self, index: usize) {
        match (&self.backup, self.random.index(4)) {
            (None, _) | (_, 0) => self.backup = Some((self.nodes[index].disk.files.clone(), self.model.tick())),
            (Some((files, copied)), 1 | 2) => {
                self.nodes[index].disk.restore(files.clone());
                self.model.restored(index, *copied, &self.nodes);
                self.note(["hub restored", "edge restored"][index]);
            }
            _ => {}
        }
    }

    /// Lets the clients and the link finish their work, until they have had none for a long time.
    fn drain(&mut self) {
        let mut calm_from = self.now.unix_ms;
        for _ in 0..50_000 {
            self.nodes.iter_mut().for_each(Node::time_out_sockets);
            if self.scenario.speed != Speed::INSTANT {
                calm_from = calm_from.max(self.link.delivered_at_ms());
            }
            let (clients, _, mut context) = self.parts();
            if clients.iter_mut().fold(false, |busy, client| busy | client.drain(&mut context)) {
                calm_from = self.now.unix_ms;
            } else if self.now.unix_ms >= calm_from + CALM_MS {
                return self.clients.iter().for_each(Client::check_answered);
            }
            if self.turn(Pace::PROMPT, true) {
                self.pass_time(1);
            } else {
                let deadlines = self.nodes.iter().filter_map(|node| node.broker.deadline_ms());
                let others = self.clients.iter().filter_map(Client::resend_at_ms).chain(self.link.deadline_ms());
                let others = others.chain([calm_from + CALM_MS]).map(|at| at.saturating_sub(self.now.unix_ms));
                let waits = deadlines.map(|at| at.saturating_sub(self.now.monotonic_ms)).chain(others);
                self.pass_time(waits.min().unwrap());
            }
        }
        panic!("stalled: the run never comes to rest");
    }

    fn pass_time(&mut self, milliseconds: u64) {
        self.now.monotonic_ms += milliseconds;
        self.now.unix_ms += milliseconds;
        self.model.now_ms = self.now.unix_ms;
        if self.link.is_open() || self.nodes.get(EDGE).is_some_and(|edge| edge.broker.link_status(0).online) {
            self.model.online_ms += milliseconds;
        }
        self.nodes.iter_mut().for_each(|node| node.set_time(self.now));
    }

    fn receive(&mut self) {
        let (clients, _, mut context) = self.parts();
        clients.iter_mut().for_each(|client| client.receive(&mut context));
    }

    fn parts(&mut self) -> (&mut [Client], &mut Link, Context<'_>) {
        let Self { scenario, model, nodes, random, transcript, clients, link, is_calm, .. } = self;
        (clients, link, Context { scenario, model, nodes, random, transcript, is_calm: *is_calm })
    }

    fn note(&mut self, event: &'static str) {
        self.transcript.note(format_args!("{event} at {}", self.now.unix_ms), &[]);
        self.model.count(event);
    }
}
