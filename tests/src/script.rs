//! A simulated broker for tests that spell out each step.

use std::collections::BTreeMap;

use mantou_core::{Config, Fault, Principal, Time, session::Protocol, store::FileId};

use crate::{Disk, Frame, Node, Random, world::START_UNIX_MS};

/// The content of a store.
pub type Files = BTreeMap<FileId, Vec<u8>>;

/// A broker whose disk and sockets answer at once.
pub struct Script {
    node: Node,
    now: Time,
}

/// A connection to a [`Script`]'s broker.
pub struct Connection(std::rc::Rc<crate::Wire>);

impl Connection {
    /// Stops reading, so that the broker's writes never finish.
    pub fn stall(&self) {
        self.0.stalled.set(true);
    }
}

/// The bodies of the MESSAGEs among some frames.
pub fn bodies(frames: Vec<Frame>) -> Vec<String> {
    let messages = frames.into_iter().filter(|frame| frame.command() == "MESSAGE");
    messages.map(|message| String::from_utf8(message.body).unwrap()).collect()
}

impl Script {
    /// Recovers a broker from `files`, always at the same time and with the same entropy.
    pub fn start(config: Config, files: Files) -> Result<Self, Fault> {
        let (random, now) = (Random::new(0), Time { monotonic_ms: 0, unix_ms: START_UNIX_MS });
        let mut node = Node::start(config, Disk::new(files, random.clone()), now, random);
        node.run_until_idle();
        node.fault.take().map_or(Ok(Self { node, now }), Err)
    }

    /// Lets a user log in, with its name as its passcode, in place of any other of that name.
    pub fn add_user(&mut self, user: Principal) {
        self.node.users.retain(|other| other.name != user.name);
        self.node.users.push(user);
    }

    /// Has a plugin reject what is sent to this destination with the header `ruling:Reject`.
    pub fn watch_with_plugin(&mut self, destination: &str) {
        self.node.install(crate::plugin::watching(destination, 0));
    }

    /// Makes the disk answer nothing, or go on.
    pub fn hold_disk(&mut self, is_held: bool) {
        self.node.disk.is_held = is_held;
        self.node.run_until_idle();
    }

    /// Lets a held disk go on, with no room for the messages that wait for it.
    pub fn refuse_held_writes(&mut self) {
        (self.node.disk.refuses_one_in, self.node.disk.has_ballast) = (1, true);
        self.hold_disk(false);
        self.wait(1000);
        self.node.disk.refuses_one_in = 0;
    }

    /// Answers the link's dial, and gives the end where the test plays a Mantou upstream.
    pub fn accept_link(&mut self) -> Connection {
        let id = self.node.broker.link_connected(0, None);
        let upstream = Connection(self.node.serve(id));
        self.send(&upstream, Frame::new("CONNECTED").with("version", "1.2").with("store-id", "hub"));
        upstream
    }

    /// Opens a connection, and sends nothing.
    pub fn open(&mut self) -> Connection {
        Connection(self.node.connect())
    }

    /// As `open`, for another protocol than STOMP.
    pub fn open_with(&mut self, protocol: Box<dyn Protocol>) -> Connection {
        let id = self.node.broker.connect_with("simulated".into(), protocol);
        Connection(self.node.serve(id))
    }

    /// Opens a STOMP 1.2 session, in place of any other with this client id.
    pub fn connect(&mut self, client_id: &str) -> Connection {
        let connection = self.open();
        let connect = Frame::new("CONNECT").with("accept-version", "1.2").with("takeover", true);
        self.send(&connection, connect.with("client-id", client_id));
        connection
    }

    /// Sends a frame, and returns all that has arrived once the broker is idle.
    pub fn send(&mut self, connection: &Connection, frame: Frame) -> Vec<Frame> {
        self.write(connection, &frame.to_bytes())
    }

    /// Sends any bytes, and returns all that has arrived once the broker is idle.
    pub fn write(&mut self, connection: &Connection, bytes: &[u8]) -> Vec<Frame> {
        Frame::take_all(&mut self.exchange(connection, bytes))
    }

    /// Sends any bytes, and returns the bytes that have arrived once the broker is idle.
    pub fn exchange(&mut self, connection: &Connection, bytes: &[u8]) -> Vec<u8> {
        connection.0.to_broker.borrow_mut().extend_from_slice(bytes);
        self.node.run_until_idle();
        connection.0.from_broker.take()
    }

    /// Moves the clocks on in one step.
    pub fn wait(&mut self, milliseconds: u64) {
        self.now.monotonic_ms += milliseconds;
        self.now.unix_ms += milliseconds;
        self.node.set_time(self.now);
        self.node.run_until_idle();
    }

    /// Sets the wall clock on or back, while no time passes.
    pub fn step_wall_clock(&mut self, by_ms: i64) {
        self.now.unix_ms = self.now.unix_ms.saturating_add_signed(by_ms);
        self.wait(0);
    }

    /// When the broker next wants a turn.
    pub fn deadline_ms(&self) -> Option<u64> {
        self.node.broker.deadline_ms()
    }

    /// What is on the disk.
    pub fn files(&self) -> Files {
        self.node.disk.files.clone()
    }
}
