//! A simulated host: one broker, its disk and its sockets.

use std::rc::Rc;

use mantou_core::{
    Broker, Config, ConnectionId, Event, Fault, LinkEvent, Output, Principal, Time,
    plugin::Plugin,
    store::{Operation, Outcome},
};

use crate::{Disk, Frame, Plant, Random, Transcript, Wire, users};

const READ_BYTES: usize = 4096;
/// The most that one call may add to [`Broker::work_done`]. A unit takes about 100 ns.
const MOST_WORK: u64 = 100_000;

/// Makes one call to a broker.
///
/// # Panics
///
/// If that holds the broker's thread for too long.
#[track_caller]
pub fn bounded(broker: &mut Broker, call: impl FnOnce(&mut Broker)) {
    let before = broker.work_done();
    call(broker);
    let work = broker.work_done() - before;
    assert!(work <= MOST_WORK, "one call did {work} units of work");
}

/// A broker on a simulated machine.
pub struct Node {
    /// Its disk.
    pub disk: Disk,
    /// Why the broker has stopped, if it has.
    pub fault: Option<Fault>,
    pub broker: Broker,
    /// How many times it has restarted.
    pub life: u32,
    pub stopped: bool,
    pub link_events: Vec<LinkEvent>,
    pub plant: Option<Plant>,
    pub transcript: Transcript,
    /// Whom its host lets in.
    pub users: Vec<Principal>,
    /// What its wall clock said in its last turn.
    pub turned_at_unix_ms: u64,
    config: Config,
    plugins: Vec<Plugin>,
    /// The passcodes that await a decision.
    logins: Vec<(ConnectionId, String)>,
    sockets: Vec<Socket>,
    now: Time,
    /// How far its wall clock is ahead of the true time.
    skew_ms: i64,
    random: Random,
}

struct Socket {
    id: ConnectionId,
    wire: Rc<Wire>,
    writing: Option<Output>,
    /// Only a `Wake` or a finished write makes the host look, so that a lost wake-up shows as a stall.
    awake: bool,
    reading: bool,
    input_ended: bool,
    close_reason: Option<String>,
}

impl Node {
    /// Starts a broker on a disk.
    pub fn start(config: Config, mut disk: Disk, now: Time, random: Random) -> Self {
        Self {
            broker: boot(&config, &mut disk, now, &random),
            disk,
            fault: None,
            life: 0,
            stopped: false,
            link_events: Vec::new(),
            plant: None,
            transcript: Transcript::default(),
            users: Vec::new(),
            turned_at_unix_ms: 0,
            config,
            plugins: Vec::new(),
            logins: Vec::new(),
            sockets: Vec::new(),
            now,
            skew_ms: 0,
            random,
        }
    }

    /// Gives the broker a plugin, now and after each restart.
    pub fn install(&mut self, plugin: Plugin) {
        self.plugins.push(plugin);
        self.broker.set_plugins(self.plugins.clone());
    }

    /// Ends the process at once.
    pub fn kill(&mut self) {
        self.sockets.drain(..).for_each(|socket| socket.cut(&self.random));
        self.disk.abandon_requests();
        self.link_events.clear();
        self.logins.clear();
    }

    pub fn shut_down(&mut self) {
        self.broker.shut_down();
        self.sockets.iter().for_each(|socket| socket.wire.stalled.set(false));
    }

    pub fn restart(&mut self) {
        self.broker = boot(&self.config, &mut self.disk, self.now, &self.random);
        if self.plant != Some(Plant::PluginsForgotten) {
            self.broker.set_plugins(self.plugins.clone());
        }
        (self.life, self.fault, self.stopped) = (self.life + 1, None, false);
    }

    /// Opens a client's connection.
    pub fn connect(&mut self) -> Rc<Wire> {
        let id = self.broker.connect("simulated".into());
        self.serve(id)
    }

    pub fn serve(&mut self, id: ConnectionId) -> Rc<Wire> {
        let wire = Rc::<Wire>::default();
        self.sockets.push(Socket {
            id,
            wire: wire.clone(),
            writing: None,
            awake: true,
            reading: true,
            input_ended: false,
            close_reason: None,
        });
        wire
    }

    /// Its wall clock.
    pub fn unix_ms(&self) -> u64 {
        self.now.unix_ms
    }

    /// Sets its wall clock on or back, from the next `set_time`.
    pub fn shift_clock(&mut self, by_ms: i64) {
        self.skew_ms += by_ms;
    }

    /// Moves the clocks.
    pub fn set_time(&mut self, now: Time) {
        self.now = Time { unix_ms: now.unix_ms.saturating_add_signed(self.skew_ms), ..now };
        self.broker.set_time(self.now);
    }

    /// Runs turns until there is nothing to do at this time, or for long enough: one SEND can ask for a million copies.
    pub fn run_until_idle(&mut self) {
        (0..100).take_while(|_| self.turn(Pace::PROMPT)).for_each(drop);
    }

    /// One turn of a host's loop. Returns whether anything happened or is due.
    pub fn turn(&mut self, pace: Pace) -> bool {
        let mut busy = false;
        while !self.random.one_in(pace.disk_waits_one_in)
            && let Some((request, outcome)) = self.disk.complete_one()
        {
            if let Outcome::Refused(cause) | Outcome::Failed(cause) = &outcome {
                self.transcript.note(format_args!("{request:?}: {cause}"), &[]);
            }
            bounded(&mut self.broker, |broker| broker.handle_store(request, outcome));
            busy = true;
        }
        while !self.logins.is_empty() && !self.random.one_in(pace.socket_waits_one_in) {
            self.answer_login();
            busy = true;
        }
        for mut socket in std::mem::take(&mut self.sockets) {
            if !self.random.one_in(pace.socket_waits_one_in) {
                busy |= self.write(&mut socket) | self.read(&mut socket);
            }
            if socket.wire.reset.get() {
                bounded(&mut self.broker, |broker| broker.disconnected(socket.id));
                socket.cut(&self.random);
                busy = true;
            } else {
                self.sockets.push(socket);
            }
        }
        bounded(&mut self.broker, Broker::advance);
        self.turned_at_unix_ms = self.now.unix_ms;
        busy |= self.drain_requests() | self.drain_events() | self.take_outputs();
        busy || (self.fault.is_none() && self.broker.deadline_ms().is_some_and(|due| due <= self.now.monotonic_ms))
    }

    fn answer_login(&mut self) {
        let (connection, passcode) = self.logins.swap_remove(self.random.index(self.logins.len()));
        let decision = users::authenticate(&self.users, &passcode, self.now.unix_ms);
        let everywhere = ["/queue/>", "/topic/>", "/exchange/>"];
        let decision = match self.plant {
            Some(Plant::PasscodeUnchecked) => decision.or_else(|_| Ok(self.users[0].clone())),
            Some(Plant::PermissionsIgnored) => {
                decision.map(|user| users::principal(&user.name, everywhere, everywhere))
            }
            Some(Plant::ExpiryIgnored) => decision.map(|user| Principal { expires_at_ms: None, ..user }),
            _ => decision,
        };
        self.broker.authenticated(connection, decision);
    }

    fn read(&mut self, socket: &mut Socket) -> bool {
        let (wire, mut bytes) = (&socket.wire, socket.wire.to_broker.borrow_mut());
        if !wire.is_live() || !socket.reading {
            return false;
        }
        if bytes.is_empty() {
            let ends = wire.half_closed.get() && !socket.input_ended;
            if ends {
                socket.input_ended = true;
                self.broker.handle_end_of_input(socket.id);
            }
            return ends;
        }
        let most = bytes.len().min(READ_BYTES);
        let length = if self.random.one_in(3) { 1 + self.random.index(most) } else { most };
        bounded(&mut self.broker, |broker| broker.handle_input(socket.id, bytes.drain(..length).as_slice()));
        socket.reading = self.broker.wants_input(socket.id);
        true
    }

    fn write(&mut self, socket: &mut Socket) -> bool {
        let wire = &socket.wire;
        let blocked = wire.stalled.get() || wire.swallowing.get() || wire.reset.get();
        let Some(output) = socket.writing.take_if(|_| !blocked || self.plant == Some(Plant::WrittenTooSoon)) else {
            return false;
        };
        if self.plant == Some(Plant::FramesReversed) {
            let frames = Frame::take_all(&mut output.bytes.clone());
            wire.from_broker.borrow_mut().extend(frames.iter().rev().flat_map(Frame::to_bytes));
        } else if !wire.swallowing.get() && !wire.reset.get() {
            wire.from_broker.borrow_mut().extend_from_slice(&output.bytes);
            wire.message_lengths.borrow_mut().extend(output.pieces().map(<[u8]>::len));
        }
        bounded(&mut self.broker, |broker| broker.output_written(socket.id, output));
        socket.awake = true;
        true
    }

    fn drain_requests(&mut self) -> bool {
        let mut busy = false;
        while let Some(request) = self.broker.poll_store() {
            let (id, file) = (request.id, request.file);
            match &request.operation {
                Operation::Append { offset, bytes } => {
                    self.transcript.note(format_args!("{id:?} {file} Append {} at {offset}", bytes.len()), bytes);
                }
                other => self.transcript.note(format_args!("{id:?} {file} {other:?}"), &[]),
            }
            self.disk.submit(request);
            busy = true;
        }
        busy
    }

    fn drain_events(&mut self) -> bool {
        let mut busy = false;
        while let Some(event) = self.broker.poll_event() {
            busy = true;
            if let Event::Wake(id) = event {
                for socket in self.sockets.iter_mut().filter(|socket| socket.id == id) {
                    (socket.awake, socket.reading) = (true, self.broker.wants_input(id));
                }
                continue;
            }
            self.transcript.note(format_args!("{event:?}"), &[]);
            match event {
                Event::Close { connection, reason, .. } => {
                    if let Some(socket) = self.sockets.iter_mut().find(|socket| socket.id == connection) {
                        socket.wire.closing.set(true);
                        (socket.awake, socket.close_reason) = (true, reason);
                    }
                }
                Event::Authenticate { connection, passcode, .. } => self.logins.push((connection, passcode)),
                Event::Fatal(fault) => self.fault = Some(fault),
                Event::Stopped => self.stopped = true,
                Event::Link(_, event) => self.link_events.push(event),
                _ => {}
            }
        }
        busy
    }

    fn take_outputs(&mut self) -> bool {
        let mut busy = false;
        self.sockets.retain_mut(|socket| {
            if socket.writing.is_some() || !std::mem::take(&mut socket.awake) {
                return true;
            }
            socket.writing = self.broker.take_output(socket.id);
            if let Some(output) = &socket.writing {
                self.transcript.note(format_args!("{:?} has {} bytes", socket.id, output.bytes.len()), &output.bytes);
            } else if socket.wire.closing.get() {
                bounded(&mut self.broker, |broker| broker.disconnected(socket.id));
                socket.wire.closed.set(true);
                socket.wire.closed_for_a_reason.set(socket.close_reason.is_some());
            } else {
                return true;
            }
            busy = true;
            socket.writing.is_some()
        });
        busy
    }

    /// Finds the sockets whose peers have vanished, as TCP keepalive would.
    pub fn time_out_sockets(&mut self) {
        self.sockets
            .iter()
            .filter(|socket| socket.wire.swallowing.get())
            .for_each(|socket| socket.wire.reset.set(true));
    }
}

impl Socket {
    /// Any part of a write in progress may have arrived.
    fn cut(self, random: &Random) {
        if let Some(output) = self.writing.filter(|_| !self.wire.swallowing.get()) {
            self.wire.from_broker.borrow_mut().extend(&output.bytes[..random.index(output.bytes.len() + 1)]);
        }
        self.wire.closed.set(true);
    }
}

/// How often the disk and each socket sit a turn out: once in so many, or never if zero.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub disk_waits_one_in: u64,
    pub socket_waits_one_in: u64,
}

impl Pace {
    pub const PROMPT: Self = Self { disk_waits_one_in: 0, socket_waits_one_in: 0 };
}

fn boot(config: &Config, disk: &mut Disk, now: Time, random: &Random) -> Broker {
    Broker::new(config.clone(), disk.open(), std::array::from_fn(|_| random.number(0..256) as u8), now)
}
