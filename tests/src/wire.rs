//! A simulated socket.

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::{Rc, Weak},
};

/// A connection, shared by a [`Node`](crate::Node) and its peer. What the node writes arrives at once, so
/// "written" and "received" mean the same.
#[derive(Default)]
pub struct Wire {
    /// What the node has yet to read.
    pub to_broker: RefCell<Vec<u8>>,
    /// What the peer has yet to read.
    pub from_broker: RefCell<Vec<u8>>,
    /// How a WebSocket would divide that into messages.
    pub message_lengths: RefCell<Vec<usize>>,
    /// The peer will send no more.
    pub half_closed: Cell<bool>,
    /// The peer has stopped reading for now.
    pub stalled: Cell<bool>,
    /// Nothing passes any more, and the node is not told.
    pub swallowing: Cell<bool>,
    /// The peer has closed it.
    pub reset: Cell<bool>,
    /// The broker is done with it, though some output may be on its way.
    pub closing: Cell<bool>,
    /// The node has closed it.
    pub closed: Cell<bool>,
    /// The broker closed it for a reason, and all its output was written.
    pub closed_for_a_reason: Cell<bool>,
    /// It stands if the broker answers anything that is sent from now on.
    pub objection: OnceCell<Objection>,
}

/// Something that is wrong unless the broker had ended a session and had yet to say so.
#[derive(Clone, Debug)]
pub struct Objection {
    text: String,
    /// The other connection that it concerns, whose end would explain it too.
    other: Weak<Wire>,
}

impl Objection {
    pub fn new(text: String, other: &Rc<Wire>) -> Self {
        Self { text, other: Rc::downgrade(other) }
    }

    pub fn raise(&self, wire: &Rc<Wire>) {
        let stands = self.other.upgrade().is_some_and(|other| Rc::ptr_eq(&other, wire) || other.is_live());
        assert!(!stands, "{}", self.text);
    }
}

impl Wire {
    /// Takes what the node has written, in whole messages.
    pub fn take_messages(&self) -> Vec<Vec<u8>> {
        let bytes = self.from_broker.take();
        let mut rest = &bytes[..];
        self.message_lengths.take().into_iter().map(|length| rest.split_off(..length).unwrap().into()).collect()
    }

    /// Whether both sides still count on it.
    pub fn is_live(&self) -> bool {
        !(self.swallowing.get() || self.reset.get() || self.closing.get() || self.closed.get())
    }
}
