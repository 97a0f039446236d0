//! Sends and acks that take effect together or not at all.

use super::Engine;
use super::acks::Verdict;
use super::backlog::MessageId;
use super::producers::Claim;
use super::publish::{Draft, Stored};
use super::quotas::Demand;
use super::routing::{Route, split_composite};
use crate::ConnectionId;
use crate::excerpt::Excerpt;
use crate::log::Pressure;
use crate::message::Message;
use crate::refusal::{Code, Refusal, Wait};
use alloc::{format, string::String, vec::Vec};

/// What a transaction may hold although memory is full.
const SMALL_BYTES: u64 = 64 << 10;
/// Not `size_of`, so that 32-bit and 64-bit builds count alike.
const SEND_OVERHEAD_BYTES: usize = 96;
/// However small transactions must be, the copies of a composite SEND may take as much as this many largest messages.
const COMPOSITE_MESSAGES: u64 = 4;

#[derive(Debug, Default)]
pub(super) struct Transaction {
    name: Vec<u8>,
    /// Its messages, encoded.
    encoded: Vec<u8>,
    sends: Vec<Send>,
    acks: Vec<(MessageId, Verdict)>,
    /// Why it can no longer commit: a part of it was refused.
    failure: Option<Refusal>,
}

/// One SEND: a message for each part of its destination.
#[derive(Debug)]
struct Send {
    /// Where the first of them starts in the transaction's bytes.
    start: usize,
    parts: smallvec::SmallVec<[Part; 1]>,
    claim: Option<Claim>,
    is_mandatory: bool,
}

#[derive(Debug)]
struct Part {
    end: usize,
    /// Whether a plugin has rerouted it by its own permission.
    is_granted: bool,
}

impl Transaction {
    pub fn bytes(&self) -> u64 {
        let parts = self.sends.len() * SEND_OVERHEAD_BYTES + self.acks.len() * size_of::<(MessageId, Verdict)>();
        (self.encoded.len() + parts) as u64
    }

    fn messages<'a>(&'a self, send: &'a Send) -> impl Iterator<Item = (Message<'a>, &'a Part)> {
        let starts = [send.start].into_iter().chain(send.parts.iter().map(|part| part.end));
        starts
            .zip(&send.parts)
            .filter_map(|(start, part)| Some((Message::decode(&self.encoded[start..part.end])?, part)))
    }
}

/// What a message takes in a transaction, which has a copy of it for each part of its destination.
fn staged_bytes(message: &Message<'_>) -> Result<usize, Refusal> {
    let copies = if message.destination.contains(&b',') { split_composite(message.destination())?.len() } else { 1 };
    Ok(message.encoded_len().saturating_mul(copies))
}

impl Engine {
    pub fn begin(&mut self, id: ConnectionId, name: &[u8]) -> Result<(), Refusal> {
        let (open, limit) = (&mut self.clients[id].transactions, self.config.limits.transactions);
        if open.iter().any(|transaction| transaction.name == name) {
            let name = String::from_utf8_lossy(name);
            return Err(Code::Invalid.because(format!("the transaction {} has begun already", Excerpt(&name))));
        }
        if open.len() >= limit {
            return Err(Code::Limit.because(format!("this connection has {limit} open transactions, the limit")));
        }
        open.push(Transaction { name: name.into(), ..Transaction::default() });
        Ok(())
    }

    pub fn abort(&mut self, id: ConnectionId, name: &[u8]) -> Result<(), Refusal> {
        self.take_transaction(id, name).map(drop)
    }

    /// Keeps a transaction from committing, since one of its frames was refused.
    pub fn spoil(&mut self, id: ConnectionId, name: &[u8], refusal: &Refusal) {
        let open = self.clients.get_mut(id).into_iter().flat_map(|client| &mut client.transactions);
        for transaction in open.filter(|transaction| transaction.name == name) {
            transaction.failure.get_or_insert_with(|| refusal.code.because(refusal.message.clone()));
        }
    }

    /// After a refusal the transaction stays open, to be tried again or ended with `fail_commit`.
    ///
    /// With `hold`, it stands or falls with the open batch even if it sends nothing that is stored.
    pub fn commit(&mut self, id: ConnectionId, name: &[u8], hold: bool) -> Result<Stored, Refusal> {
        let transaction = self.take_transaction(id, name)?;
        let admitted = self.with_route(id, |engine, route| engine.admit_all(id, &transaction, route));
        match admitted {
            Ok(()) => Ok(self.with_route(id, |engine, route| engine.apply(id, &transaction, route, hold))),
            Err(refusal) => {
                self.put_transaction(id, transaction);
                Err(refusal)
            }
        }
    }

    /// Ends a transaction whose COMMIT was refused.
    pub fn fail_commit(&mut self, id: ConnectionId, name: &[u8]) {
        let sends = self.take_transaction(id, name).into_iter().flat_map(|transaction| transaction.sends);
        sends.filter_map(|send| send.claim).for_each(|claim| self.bar(id, claim));
    }

    fn take_transaction(&mut self, id: ConnectionId, name: &[u8]) -> Result<Transaction, Refusal> {
        let open = &mut self.clients[id].transactions;
        let Some(index) = open.iter().position(|transaction| transaction.name == name) else {
            let name = String::from_utf8_lossy(name);
            return Err(Code::NotFound.because(format!("no transaction {} is open; send BEGIN first", Excerpt(&name))));
        };
        let transaction = open.swap_remove(index);
        self.upkeep.transaction_bytes -= transaction.bytes();
        Ok(transaction)
    }

    fn put_transaction(&mut self, id: ConnectionId, transaction: Transaction) {
        self.upkeep.transaction_bytes += transaction.bytes();
        self.clients[id].transactions.push(transaction);
    }

    /// Adds about `bytes` to an open transaction.
    fn extend_transaction(
        &mut self,
        id: ConnectionId,
        name: &[u8],
        bytes: usize,
        extend: impl FnOnce(&mut Self, &mut Transaction) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let held = self.clients[id].transactions.iter().map(Transaction::bytes).sum::<u64>() + bytes as u64;
        let (limit, memory) = (self.config.limits.transaction_bytes, self.config.limits.memory_bytes);
        if held > limit {
            let reason = format!("this connection's open transactions hold more than {limit} bytes, the limit");
            return Err(Code::TooLarge.because(reason));
        }
        // One connection's transactions can always reach their own limit; those of many share memory.
        if held > SMALL_BYTES && self.log.pressure() == Pressure::Full && self.upkeep.transaction_bytes > held {
            return Err(Code::Full.because(format!("memory is at its limit of {memory} bytes")).after(Wait::ForRoom));
        }
        let mut transaction = self.take_transaction(id, name)?;
        let result = extend(self, &mut transaction);
        self.put_transaction(id, transaction);
        result
    }

    pub(super) fn stage_send(&mut self, id: ConnectionId, name: &[u8], draft: &Draft<'_>) -> Result<(), Refusal> {
        let bytes = staged_bytes(&draft.message)?;
        self.extend_transaction(id, name, bytes, |engine, transaction| engine.stage(id, transaction, draft))
    }

    pub fn stage_ack(
        &mut self,
        id: ConnectionId,
        name: &[u8],
        ack: Option<(MessageId, Verdict)>,
    ) -> Result<(), Refusal> {
        self.extend_transaction(id, name, 0, |_, transaction| {
            transaction.acks.extend(ack);
            Ok(())
        })
    }

    fn stage(&mut self, id: ConnectionId, transaction: &mut Transaction, draft: &Draft<'_>) -> Result<(), Refusal> {
        let (start, mut parts, mut has_met_plugins) = (transaction.encoded.len(), smallvec::SmallVec::new(), false);
        let mut stage_part = |part: &[u8]| {
            let draft = Draft { message: Message { destination: part, ..draft.message }, ..*draft };
            let amendment = self.with_route(id, |engine, route| {
                engine.resolve(route, Some(id), part)?;
                engine.screen(id, &draft, route, &mut has_met_plugins)
            })?;
            let message = amendment.as_ref().map_or(draft.message, |amendment| amendment.apply(&draft.message));
            message.encode(&mut transaction.encoded);
            let is_granted = amendment.is_some_and(|amendment| amendment.is_granted);
            parts.push(Part { end: transaction.encoded.len(), is_granted });
            Ok::<_, Refusal>(())
        };
        let staged = match draft.message.destination.contains(&b',') {
            true => {
                split_composite(draft.message.destination())?.iter().try_for_each(|part| stage_part(part.as_bytes()))
            }
            false => stage_part(draft.message.destination),
        };
        staged.inspect_err(|_| transaction.encoded.truncate(start))?;
        let claim = draft.producer.map(|producer| self.claim(id, &producer, draft.message.destination));
        transaction.sends.push(Send { start, parts, claim, is_mandatory: draft.is_mandatory });
        Ok(())
    }

    /// Sends to all the parts of a composite destination, or to none.
    pub(super) fn send_atomically(&mut self, id: ConnectionId, draft: &Draft<'_>) -> Result<Stored, Refusal> {
        let limits = &self.config.limits;
        let limit = limits.transaction_bytes.max(COMPOSITE_MESSAGES * limits.message_bytes);
        if staged_bytes(&draft.message)? as u64 > limit {
            let reason = format!("a copy for each part of the destination takes more than {limit} bytes, the limit");
            return Err(Code::TooLarge.because(reason));
        }
        let mut transaction = Transaction::default();
        self.stage(id, &mut transaction, draft)?;
        self.with_route(id, |engine, route| {
            engine.admit_all(id, &transaction, route)?;
            Ok(engine.apply(id, &transaction, route, false))
        })
    }

    fn admit_all(&mut self, id: ConnectionId, transaction: &Transaction, route: &mut Route) -> Result<(), Refusal> {
        self.clients[id].check_not_expired()?;
        transaction.failure.clone().map_or(Ok(()), Err)?;
        let (mut promised, mut demand) = (Vec::new(), Demand::new(self.secret));
        // What the transaction acks makes room for what it sends.
        for &(message, _) in transaction.acks.iter().filter(|(_, verdict)| *verdict == Verdict::Ack) {
            self.promise_room(id, message, &mut promised);
        }
        for send in &transaction.sends {
            if let Some(claim) = &send.claim {
                self.check_claim(id, claim)?;
                if self.is_duplicate(claim) {
                    continue;
                }
                self.admit_to_journal_from(Some(id))?;
                if self.recall(&claim.key).is_none() {
                    demand.producers.insert(claim.key.clone(), ());
                }
            }
            for (message, part) in transaction.messages(send) {
                self.resolve_rerouted(route, id, message.destination, part.is_granted)?;
                self.choose(Some(id), &message, route);
                self.admit_from(
                    id,
                    &Draft { message, is_mandatory: send.is_mandatory, ..Draft::default() },
                    &mut promised,
                )?;
                self.add_demand(&mut demand, &message);
            }
        }
        let admitted = self.admit_demand(self.clients[id].account, &demand);
        self.waive_quota(admitted, id)
    }

    fn apply(&mut self, id: ConnectionId, transaction: &Transaction, route: &mut Route, hold: bool) -> Stored {
        // If the store can refuse any of it, all of it waits for the store.
        let is_refusable =
            |send: &Send| send.claim.is_some() || transaction.messages(send).any(|(sent, _)| sent.is_persistent());
        let hold = (hold && !transaction.acks.is_empty()) || transaction.sends.iter().any(is_refusable);
        let mut chain = super::sharing::Chain::default();
        for send in &transaction.sends {
            if send.claim.clone().is_some_and(|claim| !self.honour_claim(id, claim)) {
                continue;
            }
            for (message, part) in transaction.messages(send) {
                // `admit_all` has just resolved each of these.
                if self.resolve_rerouted(route, id, message.destination, part.is_granted).is_ok() {
                    self.choose(Some(id), &message, route);
                    let message = self.chain_in_outbox(&mut chain, message);
                    self.deposit_from(id, &message, route, hold);
                }
            }
        }
        for &(message, verdict) in &transaction.acks {
            self.acknowledge(id, message, verdict, hold);
        }
        if hold { Stored::Yes } else { Stored::No }
    }
}
