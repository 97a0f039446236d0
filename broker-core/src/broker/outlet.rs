//! Turns the engine's deliveries into frames: MESSAGEs for clients, SENDs for upstreams.

use super::{Connection, Role};
use crate::ConnectionId;
use crate::engine::{Delivery, Outlet};
use crate::link::Link;
use crate::port::Wires;
use alloc::{boxed::Box, vec::Vec};
use slotmap::SlotMap;

/// Past the budget, messages larger than this wait, or one sent to many subscribers would be copied for all at once.
const SMALL_BODY_BYTES: usize = 64 << 10;

pub(super) struct Outlets<'a> {
    pub connections: &'a mut SlotMap<ConnectionId, Box<Connection>>,
    pub wires: &'a mut Wires,
    pub links: &'a mut [Link],
    pub starved: &'a mut Vec<ConnectionId>,
    /// What all connections' output may take.
    pub budget: usize,
}

impl Outlet for Outlets<'_> {
    #[inline]
    fn has_room(&mut self, client: ConnectionId, body_bytes: usize) -> bool {
        let Some(connection) = self.connections.get(client) else { return false };
        if body_bytes > SMALL_BODY_BYTES && self.wires.output_bytes >= self.budget.max(3 * body_bytes) {
            self.starved.push(client);
            return false;
        }
        let is_open = match &connection.role {
            Role::Client(session) => !session.is_over(),
            Role::Upstream(link) => self.links[*link].is_sending(),
        };
        is_open && connection.port.has_room(self.wires, self.budget)
    }

    #[inline]
    fn deliver(&mut self, client: ConnectionId, delivery: &Delivery<'_>) {
        let Connection { port, role } = &mut *self.connections[client];
        port.write(client, self.wires, |bytes| match role {
            Role::Client(session) => session.write_delivery(bytes, delivery),
            Role::Upstream(link) => self.links[*link].write_send(bytes, delivery),
        });
    }

    fn end_browsing(&mut self, client: ConnectionId, subscription: &str, destination: &str) {
        if let Connection { port, role: Role::Client(session) } = &mut *self.connections[client] {
            port.write(client, self.wires, |bytes| session.write_end_of_browsing(bytes, subscription, destination));
        }
    }
}
