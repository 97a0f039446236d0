//! Drives the broker: inputs from JavaScript, then a turn that hands out store requests and events.

use crate::store::{IndexedDbStore, MemoryStore, Store};
use crate::{clock, listener::Listener, plugins::LoadedPlugin, settings::Settings};
use js_sys::Uint8Array;
use mantou_core::store::Request;
use mantou_core::{Broker, ConnectionId, Event, LinkEvent, Output};
use slotmap::{Key, KeyData};
use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;

/// A page has one upstream at most.
const LINK: usize = 0;

/// One broker and its store. Inputs take effect in the next [`Core::turn`].
#[wasm_bindgen]
pub struct Core(Rc<Driver>);

struct Driver {
    broker: RefCell<Broker>,
    store: Store,
    listener: Listener,
}

/// Bytes for a connection, which gets no more until they are handed to [`Core::output_written`].
#[wasm_bindgen]
pub struct Taken(Output);

#[wasm_bindgen]
impl Taken {
    /// A copy of the bytes, in pieces of whole frames.
    pub fn pieces(&self) -> Vec<Uint8Array> {
        self.0.pieces().map(Uint8Array::from).collect()
    }
}

fn id(connection: u64) -> ConnectionId {
    KeyData::from_ffi(connection).into()
}

fn number(connection: ConnectionId) -> u64 {
    connection.data().as_ffi()
}

#[wasm_bindgen]
impl Core {
    /// Opens the store. Recovery starts with the first turn. Bad settings reject with a `TypeError`.
    pub async fn open(settings: Settings, plugins: Vec<LoadedPlugin>, listener: Listener) -> Result<Core, JsValue> {
        let plugins = plugins.into_iter().map(LoadedPlugin::verified).collect::<Result<_, _>>();
        let plugins = plugins.map_err(|reason| js_sys::TypeError::new(&reason))?;
        let config = settings.to_config().map_err(|reason| js_sys::TypeError::new(&reason))?;
        let (store, files) = if settings.in_memory() {
            (Store::Memory(MemoryStore::default()), Vec::new())
        } else {
            let opened = IndexedDbStore::open(settings.name(), listener.clone()).await;
            let (store, files) = opened.map_err(|reason| js_sys::Error::new(&reason))?;
            (Store::IndexedDb(store), files)
        };
        let mut entropy = [0; 32];
        clock::random_bytes(32).copy_to(&mut entropy);
        let broker = RefCell::new(Broker::new(config, files, entropy, clock::now()));
        broker.borrow_mut().set_plugins(plugins);
        Ok(Self(Rc::new(Driver { broker, store, listener })))
    }

    /// Does the work that is due, and tells the listener what came of it.
    pub fn turn(&self) {
        self.0.turn();
    }

    /// Adds a client's connection.
    pub fn connect(&self) -> u64 {
        number(self.0.broker_now().connect("tab".into()))
    }

    /// Takes bytes from a connection.
    #[wasm_bindgen(js_name = handleInput)]
    pub fn handle_input(&self, connection: u64, bytes: &[u8]) {
        self.0.broker_now().handle_input(id(connection), bytes);
    }

    /// Whether the connection has room for more input. When it has again, it is woken.
    #[wasm_bindgen(js_name = wantsInput)]
    pub fn wants_input(&self, connection: u64) -> bool {
        self.0.broker.borrow().wants_input(id(connection))
    }

    /// Notes that the peer is alive, although it is silent.
    #[wasm_bindgen(js_name = handleAlive)]
    pub fn handle_alive(&self, connection: u64) {
        self.0.broker_now().handle_alive(id(connection));
    }

    /// Notes that the peer will send no more.
    #[wasm_bindgen(js_name = handleEndOfInput)]
    pub fn handle_end_of_input(&self, connection: u64) {
        self.0.broker_now().handle_end_of_input(id(connection));
    }

    /// Forgets a connection.
    pub fn disconnected(&self, connection: u64) {
        self.0.broker_now().disconnected(id(connection));
    }

    /// Takes a connection's pending output.
    #[wasm_bindgen(js_name = takeOutput)]
    pub fn take_output(&self, connection: u64) -> Option<Taken> {
        self.0.broker.borrow_mut().take_output(id(connection)).map(Taken)
    }

    /// Reports that an output has reached its peer.
    #[wasm_bindgen(js_name = outputWritten)]
    pub fn output_written(&self, connection: u64, output: Taken) {
        self.0.broker.borrow_mut().output_written(id(connection), output.0);
    }

    /// Answers a dial with the connection that it made.
    #[wasm_bindgen(js_name = linkConnected)]
    pub fn link_connected(&self, passcode: Option<String>) -> u64 {
        number(self.0.broker_now().link_connected(LINK, passcode))
    }

    /// Answers a dial that failed.
    #[wasm_bindgen(js_name = linkFailed)]
    pub fn link_failed(&self, reason: String) {
        self.0.broker_now().link_failed(LINK, reason);
    }

    /// Cuts the link and keeps it down, or lets it dial at once.
    #[wasm_bindgen(js_name = setLinkEnabled)]
    pub fn set_link_enabled(&self, enabled: bool) {
        self.0.broker_now().set_link_enabled(LINK, enabled);
    }

    /// Whether the upstream has accepted the login.
    pub fn online(&self) -> bool {
        self.0.broker.borrow().link_status(LINK).online
    }

    /// How many messages have no receipt from the upstream yet.
    pub fn outbox(&self) -> f64 {
        self.0.broker.borrow().link_status(LINK).outbox as f64
    }

    /// How many messages wait in any outbox, with those of other logins.
    #[wasm_bindgen(js_name = unsentMessages)]
    pub fn unsent_messages(&self) -> f64 {
        self.0.broker.borrow().unsent_messages() as f64
    }

    /// Finishes writes and closes each connection, after which the listener hears `stopped`.
    #[wasm_bindgen(js_name = shutDown)]
    pub fn shut_down(&self) {
        self.0.broker_now().shut_down();
    }

    /// Lets go of the store, and deletes what it holds if `wipe` is set.
    #[wasm_bindgen(js_name = closeStore)]
    pub async fn close_store(&self, wipe: bool) -> Result<(), JsError> {
        self.0.store.close(wipe).await.map_err(|reason| JsError::new(&reason))
    }

    /// Removes the durable subscriptions whose names start with `prefix`, unless with one of `kept` too.
    #[wasm_bindgen(js_name = removeDurables)]
    pub fn remove_durables(&self, prefix: &str, kept: Vec<String>) {
        let keep = |name: &str| !name.starts_with(prefix) || kept.iter().any(|kept| name.starts_with(kept.as_str()));
        self.0.broker_now().retain_durables(&keep);
    }
}

impl Driver {
    fn broker_now(&self) -> RefMut<'_, Broker> {
        let mut broker = self.broker.borrow_mut();
        broker.set_time(clock::now());
        broker
    }

    // The listener calls back in, so the broker is never borrowed while it runs.
    fn turn(self: &Rc<Self>) {
        self.broker_now().advance();
        while let Some(request) = self.poll(Broker::poll_store) {
            spawn_local(self.clone().serve(request));
        }
        let mut synced_ids = String::new();
        while let Some(event) = self.poll(Broker::poll_event) {
            self.report(event, &mut synced_ids);
        }
        if !synced_ids.is_empty() {
            self.listener.synced(&synced_ids);
        }
        let deadline_ms = self.broker.borrow().deadline_ms();
        self.listener.turn_ended(deadline_ms.map(|at| at.saturating_sub(clock::now().monotonic_ms) as f64));
    }

    fn poll<T>(&self, next: fn(&mut Broker) -> Option<T>) -> Option<T> {
        next(&mut self.broker.borrow_mut())
    }

    async fn serve(self: Rc<Self>, request: Request) {
        let id = request.id;
        let outcome = self.store.perform(request).await;
        self.broker_now().handle_store(id, outcome);
        self.turn();
    }

    fn report(&self, event: Event, synced_ids: &mut String) {
        let listener = &self.listener;
        match event {
            Event::Ready => listener.ready(),
            Event::Fatal(fault) => listener.stopped(Some(fault.to_string())),
            Event::Stopped => listener.stopped(None),
            Event::Wake(connection) => listener.wake(number(connection)),
            Event::Close { connection, .. } => listener.close(number(connection)),
            Event::Probe(connection) => listener.probe(number(connection)),
            Event::Authenticate { .. } => {}
            Event::Link(_, LinkEvent::Dial(address)) => listener.dial(address),
            Event::Link(_, LinkEvent::Online) => listener.link_changed(None),
            Event::Link(_, LinkEvent::Offline(reason)) => listener.link_changed(Some(reason)),
            Event::Link(_, LinkEvent::Synced(id)) => synced_ids.extend([&id, "\n"]),
            Event::Link(_, LinkEvent::DeadLettered { id, destination, reason }) => {
                listener.dead_lettered(&id, &destination, &reason);
            }
            Event::Link(_, LinkEvent::MirrorRefused { destination, reason }) => {
                listener.mirror_refused(&destination, &reason);
            }
            Event::Link(_, LinkEvent::Gap(reason)) => listener.gap(&reason),
        }
    }
}
