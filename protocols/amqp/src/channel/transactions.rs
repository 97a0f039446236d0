//! `tx.select`, `tx.commit` and `tx.rollback`.

use super::unacked::Held;
use super::{Channel, Mode, Outcome, precondition_failed};
use crate::reply;
use alloc::vec::Vec;
use core::mem;
use mantou_core::session::{Session, TransactionId};

/// What a transactional channel has done since its last commit or rollback.
#[derive(Debug, Default)]
pub(super) struct Transaction {
    /// It begins only with its first publish or ack, so that idle channels do not count against the limit.
    id: Option<TransactionId>,
    /// The deliveries that it settles.
    pub settled: Vec<Held>,
    /// The frames that return its mandatory messages with no route.
    returns: Vec<u8>,
}

impl Transaction {
    pub fn keep_return(&mut self, session: &Session, write: impl FnOnce(&mut Vec<u8>)) -> Outcome {
        write(&mut self.returns);
        let limit = session.config().limits.transaction_bytes;
        let reason =
            format_args!("the messages that this transaction would return take more than {limit} bytes, the limit");
        if self.returns.len() as u64 > limit { Err(precondition_failed(reason)) } else { Ok(()) }
    }
}

impl Channel {
    #[inline]
    pub fn is_transactional(&self) -> bool {
        matches!(self.mode, Mode::Transactional(_))
    }

    /// The transaction that a publish or an ack is part of, if the channel is transactional.
    #[inline]
    pub(super) fn transaction(&mut self, session: &mut Session) -> Outcome<Option<TransactionId>> {
        let Mode::Transactional(Transaction { id, .. }) = &mut self.mode else { return Ok(None) };
        if id.is_none() {
            *id = Some(session.begin(self.id)?);
        }
        Ok(*id)
    }

    pub(super) fn select_transactions(&mut self) -> Outcome {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transactional(Transaction::default()),
            Mode::Transactional(_) => {}
            Mode::Confirm { .. } => return Err(precondition_failed("cannot switch from confirm to tx mode")),
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, session: &mut Session) -> Outcome {
        let transaction = self.open_transaction()?;
        if let Some(id) = transaction.id {
            session.commit(id)?;
        }
        reply::write(session, &mem::take(transaction).returns);
        Ok(())
    }

    /// What the transaction would have settled is unacked again, and stays with the client.
    pub(super) fn roll_back(&mut self, session: &mut Session) -> Outcome {
        let Transaction { id, settled, .. } = mem::take(self.open_transaction()?);
        if let Some(id) = id {
            session.abort(id);
        }
        self.unacked.restore(settled);
        Ok(())
    }

    fn open_transaction(&mut self) -> Outcome<&mut Transaction> {
        match &mut self.mode {
            Mode::Transactional(transaction) => Ok(transaction),
            _ => Err(precondition_failed("channel is not transactional")),
        }
    }
}
