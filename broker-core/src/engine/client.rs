//! What the engine knows of one connection.

use super::backlog::{BacklogKey, Span};
use super::held_acks::HeldAcks;
use super::plugins::Standing;
use super::quotas::{AccountKey, Charge};
use super::routing::Route;
use super::subscription::{ConsumerKey, SubscriptionKey};
use super::transactions::Transaction;
use super::{Engine, Notice};
use crate::excerpt::Excerpt;
use crate::log::Ticket;
use crate::map::Map;
use crate::refusal::{Code, Refusal};
use crate::{ConnectionId, Principal};
use alloc::{boxed::Box, format, string::String, vec::Vec};
use core::mem;

pub(super) struct Client {
    /// `None` where the broker has no users.
    pub principal: Option<Principal>,
    pub account: Option<AccountKey>,
    pub client_id: Option<String>,
    /// Whether its session is over, which frees its client id although its last output may still be on its way.
    has_ended: bool,
    /// What no-local compares: the user and the client id, or else something unique.
    pub identity: String,
    pub subscriptions: Map<String, SubscriptionKey>,
    /// How many backlogs its subscriptions are attached to, all told.
    pub consumers: usize,
    pub transactions: Vec<Transaction>,
    /// Its temporary queues, by the names that it gave them.
    pub temporary_queues: Map<String, BacklogKey>,
    /// For each producer and destination, the sequence number that was refused.
    pub refused: Map<Vec<u8>, u64>,
    /// Where its last message went. Boxed, since a publish takes it out meanwhile.
    pub route: Option<Box<Route>>,
    pub charge: Charge,
    pub standing: Standing,
    pub held_acks: HeldAcks,
    /// The subscription of its last ack.
    pub last_acked: SubscriptionKey,
    /// The consumers that wait for room in its output.
    pub parked: Vec<ConsumerKey>,
    /// `ack:auto` deliveries that the host has not taken yet, and those that it is writing.
    pub unwritten: Vec<Span>,
    pub writing: Vec<Span>,
    /// The last batch that anything it did depends on.
    pub ticket: Ticket,
    pub is_expired: bool,
}

impl Client {
    pub fn user(&self) -> &str {
        self.principal.as_ref().map_or("", |principal| &principal.name)
    }
}

impl Engine {
    /// Admits a client. With `takeover`, it replaces the same user's connection that has its client id.
    pub fn connect(
        &mut self,
        id: ConnectionId,
        principal: Option<Principal>,
        client_id: Option<String>,
        takeover: bool,
    ) -> Result<(), Refusal> {
        let user = principal.as_ref().map_or("", |principal| &principal.name);
        let identity = match &client_id {
            Some(client_id) => format!("{user}\0{client_id}"),
            None => format!("{}", self.take_seq()),
        };
        if let Some(client_id) = &client_id {
            let key = (String::from(user), client_id.clone());
            if let Some(&holder) = self.client_ids.get(&key) {
                self.displace(holder, client_id, takeover)?;
            }
            self.client_ids.insert(key, id);
        }
        let client = Client {
            account: principal.as_ref().map(|principal| self.quotas.open(&principal.name)),
            principal,
            client_id,
            has_ended: false,
            identity,
            subscriptions: self.secret.map(),
            consumers: 0,
            transactions: Vec::new(),
            temporary_queues: self.secret.map(),
            refused: self.secret.map(),
            route: None,
            charge: Charge::default(),
            standing: Standing::default(),
            held_acks: HeldAcks::default(),
            last_acked: SubscriptionKey::default(),
            parked: Vec::new(),
            unwritten: Vec::new(),
            writing: Vec::new(),
            ticket: Ticket::default(),
            is_expired: false,
        };
        self.clients.insert(id, client);
        Ok(())
    }

    fn displace(&mut self, holder: ConnectionId, client_id: &str, takeover: bool) -> Result<(), Refusal> {
        if !self.clients[holder].has_ended {
            let client_id = Excerpt(client_id);
            if !takeover {
                return Err(Code::InUse.because(format!("the client id {client_id} is in use by another connection")));
            }
            let reason = format!("another connection took over the client id {client_id}");
            self.end_session(holder);
            self.notices.push_back(Notice::Evict(holder, Code::TakenOver.because(reason)));
        }
        if takeover {
            // Its socket is likely dead, and its successor must not get later messages first.
            self.release_unwritten(holder);
        }
        Ok(())
    }

    /// Frees all that a client holds, but for `ack:auto` messages that may still be written to it.
    pub fn end_session(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        client.has_ended = true;
        self.quotas.charge(client.account, mem::take(&mut client.charge));
        self.upkeep.transaction_bytes -= client.transactions.drain(..).map(|open| open.bytes()).sum::<u64>();
        self.void_held_acks(id);
        while let Some((_, subscription)) = self.clients[id].subscriptions.pop() {
            self.close_subscription(subscription);
        }
        while let Some((_, queue)) = self.clients[id].temporary_queues.pop() {
            self.discard_backlog(queue, "its connection ended");
        }
    }

    /// Forgets a client whose connection is gone.
    pub fn disconnect(&mut self, id: ConnectionId) {
        self.end_session(id);
        self.release_unwritten(id);
        let Some(client) = self.clients.remove(id) else { return };
        self.quotas.close(client.account);
        let key = (String::from(client.user()), client.client_id.unwrap_or_default());
        if self.client_ids.get(&key) == Some(&id) {
            self.client_ids.remove(&key);
        }
    }

    /// Takes back the `ack:auto` messages that the host has not reported written.
    fn release_unwritten(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        let spans = [mem::take(&mut client.writing), mem::take(&mut client.unwritten)];
        spans.iter().flatten().for_each(|span| self.release(span, true));
    }

    /// The batch that must be synced before the client gets a receipt.
    #[inline]
    pub fn ticket(&self, id: ConnectionId) -> Ticket {
        self.clients.get(id).map_or(Ticket::default(), |client| client.ticket)
    }

    /// Makes a client's receipts wait for everything that has been changed so far.
    pub fn depend_on_all(&mut self, id: ConnectionId) {
        if let Some(client) = self.clients.get_mut(id) {
            client.ticket = self.log.latest_ticket();
        }
    }

    pub fn is_connected(&self, id: ConnectionId) -> bool {
        self.clients.contains_key(id)
    }

    pub fn user(&self, id: ConnectionId) -> Option<&Principal> {
        self.clients.get(id)?.principal.as_ref()
    }

    /// Notes that the host has taken all the client's output so far, which leaves room for more.
    pub fn output_taken(&mut self, id: ConnectionId) {
        if let Some(client) = self.clients.get_mut(id) {
            client.writing.append(&mut client.unwritten);
            self.resume_client(id);
        }
    }

    pub fn resume_client(&mut self, id: ConnectionId) {
        while let Some(consumer) = self.clients.get_mut(id).and_then(|client| client.parked.pop()) {
            self.unpark(consumer);
        }
    }

    /// Settles the `ack:auto` messages of the output that the host took.
    pub fn output_written(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        let mut written = mem::take(&mut client.writing);
        written.drain(..).for_each(|span| self.consume(&span));
        self.clients[id].writing = written;
    }
}
