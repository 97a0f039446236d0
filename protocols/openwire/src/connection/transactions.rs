//! Local transactions. XA is refused.

use std::collections::BTreeMap;

use mantou_core::session::{self, ChannelId, Session};
use mantou_core::{Code, Refusal};

use super::consumers::Consumers;
use super::dispatched::Ordinal;
use crate::exception::{Class, Error, Result, unsupported};
use crate::wire::command::{Command, CommandHead, TransactionStep};
use crate::wire::ids::{Endpoint, TransactionId};

#[derive(Debug, Default)]
pub struct Transactions(BTreeMap<i64, Transaction>);

#[derive(Debug)]
pub struct Transaction {
    pub id: session::TransactionId,
    /// What it has acked, and for which consumer.
    pub acks: Vec<(Endpoint, Ordinal)>,
}

impl Transaction {
    /// Committing its sends without that ack would have their work done twice.
    pub fn spoil_for_stale_ack(&self, session: &mut Session<'_>) {
        session.spoil(self.id, &Code::Invalid.because("it acked a message that its consumer no longer holds"));
    }
}

fn xa() -> Error {
    unsupported("XA transactions; use a transacted session")
}

impl Transactions {
    /// The transaction that a send or an ack names, if it names one.
    pub fn find(&mut self, id: Option<TransactionId>) -> Result<Option<&mut Transaction>> {
        match id {
            None => Ok(None),
            Some(TransactionId::Xa) => Err(xa()),
            Some(TransactionId::Local(number)) => self.0.get_mut(&number).map(Some).ok_or_else(|| not_open(number)),
        }
    }

    pub fn step(
        &mut self,
        session: &mut Session<'_>,
        channel: ChannelId,
        consumers: &mut Consumers,
        id: Option<TransactionId>,
        step: TransactionStep,
    ) -> Result<()> {
        let Some(TransactionId::Local(number)) = id else { return Err(xa()) };
        match (step, self.0.get(&number)) {
            (TransactionStep::Xa, _) => return Err(xa()),
            (TransactionStep::Begin, None) => {
                self.0.insert(number, Transaction { id: session.begin(channel)?, acks: Vec::new() });
            }
            (TransactionStep::Commit, None) => return Err(not_open(number)),
            (TransactionStep::Commit, Some(open)) => {
                if open.acks.iter().any(|&(consumer, _)| consumers.get_mut(consumer).is_none()) {
                    open.spoil_for_stale_ack(session);
                }
                session.commit(open.id).map_err(|refusal| Class::TransactionRolledBack.for_refusal(refusal))?;
                self.end(consumers, number, true);
            }
            (TransactionStep::Rollback, Some(open)) => {
                session.abort(open.id);
                self.end(consumers, number, false);
            }
            // A `failover:` client may repeat either.
            (TransactionStep::Begin, Some(_)) | (TransactionStep::Rollback, None) => {}
        }
        Ok(())
    }

    /// After a rollback, the consumers still hold what was acked.
    fn end(&mut self, consumers: &mut Consumers, number: i64, is_committed: bool) {
        for (consumer, ordinal) in self.0.remove(&number).into_iter().flat_map(|ended| ended.acks) {
            match consumers.get_mut(consumer) {
                Some(consumer) if is_committed => {
                    consumer.last_settled = consumer.dispatched.remove(ordinal).map(|held| held.id.seq)
                }
                Some(consumer) => consumer.dispatched.set_staged(ordinal, false),
                None => {}
            }
        }
    }

    /// A refused commit is a rollback. A refused part that the client did not wait for makes the commit fail.
    pub fn note_refusal(
        &mut self,
        session: &mut Session<'_>,
        consumers: &mut Consumers,
        command: &Command<'_>,
        head: CommandHead,
        refusal: &Refusal,
    ) {
        let id = match command {
            Command::Message(envelope, _) if !head.is_response_required => envelope.transaction,
            Command::Ack(ack) => ack.transaction,
            &Command::Transaction(id, TransactionStep::Commit) => id,
            _ => None,
        };
        let Some(TransactionId::Local(number)) = id else { return };
        match (self.0.get(&number), command) {
            (Some(open), Command::Transaction(..)) => {
                session.fail_commit(open.id);
                self.end(consumers, number, false);
            }
            (Some(open), _) => session.spoil(open.id, refusal),
            (None, _) => {}
        }
    }
}

fn not_open(number: i64) -> Error {
    Class::TransactionRolledBack.because(format!("the transaction {number} is not open"))
}
