//! The state machine that a host drives.
#![allow(unused_variables)]

use crate::store::{Outcome, Request, RequestId, StoredFile};
use crate::{Config, ConnectionId, Denial, Event, LinkStatus, Output, Principal, Time};
use alloc::{string::String, vec::Vec};

/// One broker. The crate's documentation shows how to drive it.
pub struct Broker {}

impl Broker {
    /// Starts recovering from the `files` of a store. `entropy` must be unpredictable.
    pub fn new(config: Config, files: Vec<StoredFile>, entropy: [u8; 32], now: Time) -> Self {
        todo!()
    }
    /// Sets the time for the calls that follow.
    pub fn set_time(&mut self, now: Time) {
        todo!()
    }
    /// Adds a client's connection. `peer` describes it to operators.
    pub fn connect(&mut self, peer: String) -> ConnectionId {
        todo!()
    }
    /// Takes bytes from a connection, cut anywhere.
    pub fn handle_input(&mut self, connection: ConnectionId, bytes: &[u8]) {
        todo!()
    }
    /// Whether to read more from a connection. When this turns true again, there is an [`Event::Wake`].
    pub fn wants_input(&self, connection: ConnectionId) -> bool {
        todo!()
    }
    /// Notes a sign of life that carried no bytes, such as a WebSocket pong.
    pub fn handle_alive(&mut self, connection: ConnectionId) {
        todo!()
    }
    /// Notes that the peer will send no more. What it sent still takes effect; then comes an [`Event::Close`].
    pub fn handle_end_of_input(&mut self, connection: ConnectionId) {
        todo!()
    }
    /// Forgets a connection. Its unacked messages go to others.
    pub fn disconnected(&mut self, connection: ConnectionId) {
        todo!()
    }
    /// Takes a connection's pending output. There is no more until it comes back through `output_written`.
    pub fn take_output(&mut self, connection: ConnectionId) -> Option<Output> {
        todo!()
    }
    /// Reports that all of an output was written, which settles its `ack:auto` messages.
    pub fn output_written(&mut self, connection: ConnectionId, output: Output) {
        todo!()
    }
    /// Answers an [`Event::Authenticate`]. Unasked, it replaces a connection's permissions or ends it.
    pub fn authenticated(&mut self, connection: ConnectionId, verdict: Result<Principal, Denial>) {
        todo!()
    }
    /// Reports how a store request ended.
    pub fn handle_store(&mut self, request: RequestId, outcome: Outcome) {
        todo!()
    }
    /// Does a bounded amount of the work that inputs and time have made due.
    pub fn advance(&mut self) {
        todo!()
    }
    /// The next thing for the store to do.
    pub fn poll_store(&mut self) -> Option<Request> {
        todo!()
    }
    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        todo!()
    }
    /// When, on the monotonic clock, to `advance` again if no input comes. It is not in the future while work remains.
    pub fn deadline_ms(&self) -> Option<u64> {
        todo!()
    }
    /// Finishes writes, sends their receipts, says goodbye on each connection, and raises [`Event::Stopped`].
    pub fn shut_down(&mut self) {
        todo!()
    }
    /// Answers a [`LinkEvent::Dial`](crate::LinkEvent::Dial). The host then serves the connection like any other.
    pub fn link_connected(&mut self, link: usize, passcode: Option<String>) -> ConnectionId {
        todo!()
    }
    /// Answers a [`LinkEvent::Dial`](crate::LinkEvent::Dial) that failed or took too long.
    pub fn link_failed(&mut self, link: usize, reason: String) {
        todo!()
    }
    /// Cuts a link and keeps it down, or lets it dial again at once.
    pub fn set_link_enabled(&mut self, link: usize, enabled: bool) {
        todo!()
    }
    /// How a link stands.
    pub fn link_status(&self, link: usize) -> LinkStatus {
        todo!()
    }
}
