//! Acks and NACKs, with back-off and the delivery limit.

use super::backlog::{BacklogKey, MessageId, Place, Span};
use super::subscription::{AckMode, SubscriptionKey};
use super::upkeep::Timer;
use super::{Engine, Notice};
use crate::ConnectionId;
use crate::refusal::Code;
use alloc::string::String;

/// The count of NACKs that marks a message as rejected for good.
pub(super) const REJECTED: u32 = u32::MAX;

/// What a consumer says of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ack,
    /// Deliver it again.
    Requeue,
    /// Dead-letter it.
    Reject,
}

/// A message that a subscription has been sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unacked {
    pub id: MessageId,
    pub backlog: BacklogKey,
    pub place: Place,
    pub body_bytes: u32,
    pub deadline_ms: u64,
    pub is_done: bool,
}

impl Unacked {
    #[inline]
    pub fn new(id: MessageId, backlog: BacklogKey, place: Place, body_bytes: u64, deadline_ms: Option<u64>) -> Self {
        let deadline_ms = deadline_ms.unwrap_or(u64::MAX);
        Self { id, backlog, place, body_bytes: body_bytes as u32, deadline_ms, is_done: false }
    }

    #[inline]
    pub fn span(&self) -> Span {
        Span::one(self.backlog, self.place, self.body_bytes.into())
    }
}

impl Engine {
    /// Applies an ack or a NACK. One for a message that the client does not hold does nothing.
    ///
    /// With `hold`, an ack stands or falls with the open batch.
    pub fn acknowledge(&mut self, id: ConnectionId, message: MessageId, verdict: Verdict, hold: bool) {
        self.judge(id, message, |engine, span| engine.conclude(span, verdict, hold));
    }

    #[inline]
    pub(super) fn conclude(&mut self, span: Span, verdict: Verdict, hold: bool) {
        match verdict {
            Verdict::Ack if hold => self.consume_with_batch(span),
            Verdict::Ack => self.consume(&span),
            Verdict::Requeue | Verdict::Reject => self.nack(span, verdict, None),
        }
    }

    /// Dead-letters a message that the client holds, for a reason of the client's.
    pub fn reject(&mut self, id: ConnectionId, message: MessageId, reason: &str) {
        self.judge(id, message, |engine, span| engine.nack(span, Verdict::Reject, Some(reason.into())));
    }

    /// Makes a message that the client holds ready again, as if it had never been delivered.
    pub fn put_back(&mut self, id: ConnectionId, message: MessageId) {
        self.judge(id, message, |engine, span| engine.release(&span, false));
    }

    /// Takes a message, and under cumulative acks all before it, out of its subscription's hands.
    #[inline]
    pub(super) fn judge(&mut self, id: ConnectionId, message: MessageId, mut conclude: impl FnMut(&mut Self, Span)) {
        if let Some((key, index)) = self.find_unacked(id, message) {
            let first = if self.subscriptions[key].ack == AckMode::Cumulative { 0 } else { index };
            for index in first..=index {
                let subscription = &mut self.subscriptions[key];
                let unacked = &mut subscription.unacked[index];
                if !core::mem::replace(&mut unacked.is_done, true) {
                    subscription.in_flight -= 1;
                    subscription.in_flight_bytes -= u64::from(unacked.body_bytes);
                    let span = unacked.span();
                    conclude(self, span);
                }
            }
            self.make_room(key);
        }
        // Even a repeated ack waits, since the first may not be synced yet.
        self.depend_on_all(id);
    }

    /// Frees the prefetch that a subscription has spent on a backlog which is being removed.
    pub(super) fn write_off(&mut self, key: SubscriptionKey, backlog: BacklogKey) {
        let subscription = &mut self.subscriptions[key];
        for unacked in subscription.unacked.iter_mut().filter(|unacked| unacked.backlog == backlog && !unacked.is_done)
        {
            unacked.is_done = true;
            subscription.in_flight -= 1;
            subscription.in_flight_bytes -= u64::from(unacked.body_bytes);
        }
        self.make_room(key);
    }

    #[inline]
    fn make_room(&mut self, key: SubscriptionKey) {
        let subscription = &mut self.subscriptions[key];
        while subscription.unacked.pop_front_if(|unacked| unacked.is_done).is_some() {}
        // One message that is never acked would otherwise keep all later entries.
        if subscription.unacked.len() > 2 * subscription.in_flight as usize + 64 {
            subscription.unacked.retain(|unacked| !unacked.is_done);
        }
        while let Some(consumer) = self.subscriptions[key].parked.pop() {
            self.unpark(consumer);
        }
    }

    /// The client's subscription that holds a message, and where.
    #[inline]
    pub(super) fn find_unacked(&mut self, id: ConnectionId, message: MessageId) -> Option<(SubscriptionKey, usize)> {
        let client = self.clients.get_mut(id)?;
        let is_it = |unacked: &Unacked| unacked.id == message && !unacked.is_done;
        if self.subscriptions.get(client.last_acked).and_then(|last| last.unacked.front()).is_some_and(is_it) {
            return Some((client.last_acked, 0));
        }
        self.ack_routes.get(&(id, message.backlog))?.iter().find_map(|&key| {
            // Deliveries are nearly always in the order of their sequence numbers.
            let unacked = &self.subscriptions[key].unacked;
            let likely = unacked.partition_point(|unacked| unacked.id.seq < message.seq);
            let index = Some(likely).filter(|&index| unacked.get(index).is_some_and(is_it));
            let index = index.or_else(|| unacked.iter().position(is_it))?;
            client.last_acked = key;
            Some((key, index))
        })
    }

    /// Settles messages that a consumer has finished with.
    #[inline]
    pub(super) fn consume(&mut self, span: &Span) {
        self.count_acked(span);
        self.end_loans(span, Verdict::Ack);
        self.settle(span);
    }

    fn consume_with_batch(&mut self, span: Span) {
        self.count_acked(&span);
        self.settle_with_batch(span);
    }

    #[inline]
    fn count_acked(&mut self, span: &Span) {
        if let Some(backlog) = self.backlogs.get_mut(span.backlog) {
            backlog.counters.acked += span.positions.end - span.positions.start;
            self.counters.acked += span.positions.end - span.positions.start;
        }
    }

    fn nack(&mut self, span: Span, verdict: Verdict, reason: Option<String>) {
        let is_retried = verdict == Verdict::Requeue && self.retries_loan(&span);
        if !is_retried && self.end_loans(&span, verdict) {
            return self.settle(&span);
        }
        let Some(backlog) = self.backlogs.get_mut(span.backlog) else { return };
        let place = Place { lane: span.lane, position: span.positions.start };
        let lane = &mut backlog.lanes[usize::from(place.lane)];
        if lane.settled.contains(place.position) {
            return;
        }
        let nacks = lane.returned.entry(place.position).or_default();
        *nacks = if verdict == Verdict::Reject { REJECTED } else { nacks.saturating_add(1).min(REJECTED - 1) };
        let nacks = *nacks;
        self.note_nacked(span.backlog, place, nacks);
        let backlog = &mut self.backlogs[span.backlog];
        if backlog.is_condemned(nacks) {
            backlog.condemned.push_back((place, reason));
            return self.wake(span.backlog);
        }
        match backlog.settings.back_off_ms(nacks) {
            0 => self.release(&span, true),
            pause => {
                let timer = Timer::Redeliver(span.backlog, place, span.body_bytes as u32);
                self.upkeep.set_timer(self.now.unix_ms.saturating_add(pause), timer);
            }
        }
    }

    /// Evicts a client that has held a message past its backlog's ack timeout.
    pub(super) fn check_ack_timeout(&mut self, key: SubscriptionKey) {
        let Some(subscription) = self.subscriptions.get_mut(key) else { return };
        let held = subscription.unacked.iter().filter(|unacked| !unacked.is_done);
        match held.map(|unacked| unacked.deadline_ms).min().filter(|&at| at < u64::MAX) {
            None => subscription.has_ack_timer = false,
            Some(at) if at > self.now.unix_ms => self.upkeep.set_timer(at, Timer::Ack(key)),
            Some(_) => {
                let refusal = Code::Timeout.because("a message was not acked within its destination's ack timeout");
                self.notices.push_back(Notice::Evict(subscription.client, refusal));
            }
        }
    }
}
