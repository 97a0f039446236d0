//! `basic.ack`, `basic.nack`, `basic.reject` and `basic.recover`.

use super::unacked::Held;
use super::{Channel, Mode, Outcome, precondition_failed};
use mantou_core::session::{Session, Settle, Settlement};

impl Held {
    #[inline]
    fn settle(&self, settlement: Settlement) -> Settle<'static> {
        Settle { subscription: Some(self.subscription), ..Settle::new(self.message, settlement) }
    }
}

impl Channel {
    /// Settles the delivery with this tag or, with `multiple`, also all before it, where 0 stands for the last.
    #[inline]
    pub(super) fn settle(
        &mut self,
        session: &mut Session,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
    ) -> Outcome {
        let is_all = multiple && tag == 0;
        let named = self.unacked.take(tag);
        if named.is_none() && !is_all {
            return Err(precondition_failed(format_args!("unknown delivery tag {tag}")));
        }
        while let Some(earlier) =
            multiple.then(|| self.unacked.take_first_before(if is_all { u64::MAX } else { tag })).flatten()
        {
            self.settle_one(session, earlier, settlement)?;
        }
        named.map_or(Ok(()), |named| self.settle_one(session, named, settlement))
    }

    #[inline]
    fn settle_one(&mut self, session: &mut Session, held: Held, settlement: Settlement) -> Outcome {
        if let (Some(id), Mode::Transactional(transaction)) = (self.transaction(session)?, &mut self.mode) {
            transaction.settled.push(held);
            return Ok(session.settle_in(id, &held.settle(settlement))?);
        }
        // An ack has no answer. One that is void shows by its message coming again.
        _ = session.settle(&held.settle(settlement));
        Ok(())
    }

    /// Requeues all that is unacked, at once even on a transactional channel.
    pub(super) fn recover(&mut self, session: &mut Session) -> Outcome {
        while let Some(held) = self.unacked.take_first_before(u64::MAX) {
            session.settle(&held.settle(Settlement::Requeue))?;
        }
        Ok(())
    }
}
