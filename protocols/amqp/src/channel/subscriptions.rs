//! All of a connection's subscriptions: one for each consumer, and one for the `basic.get` that is under way.

use super::queues;
use crate::reply::{self, Reply};
use crate::wire::Method;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use mantou_core::session::{Session, SubscriptionId};

/// Whom a subscription's messages are for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipient {
    pub channel: u16,
    /// Whether its queue is a quorum queue, whose messages tell how often they were delivered.
    pub(super) counts_deliveries: bool,
    /// For a `basic.get`, how many messages its queue has beside the one that it takes.
    pub(super) messages_left: Option<u32>,
}

/// A `basic.get`. Its message may be on disk, and all later requests wait until it has been answered.
#[derive(Debug)]
struct Get {
    subscription: SubscriptionId,
    recipient: Recipient,
    queue: String,
    is_answered: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Subscriptions {
    /// Each with its tag.
    consumers: BTreeMap<SubscriptionId, (Recipient, String)>,
    /// The consumers that get nothing until their `consume-ok` has left, in the order in which that will happen.
    starting: VecDeque<SubscriptionId>,
    get: Option<Get>,
}

impl Subscriptions {
    /// Adds a consumer, which starts once `answer` has been written.
    pub(super) fn add(
        &mut self,
        session: &mut Session,
        subscription: SubscriptionId,
        recipient: Recipient,
        tag: String,
        answer: &[u8],
    ) {
        self.consumers.insert(subscription, (recipient, tag));
        self.starting.push_back(subscription);
        session.reply(&Reply::Consume(answer).to_token());
    }

    pub fn start_consumer(&mut self, session: &mut Session) {
        if let Some(subscription) = self.starting.pop_front() {
            session.set_credit(subscription, None);
        }
    }

    pub(super) fn remove(&mut self, subscription: SubscriptionId) {
        self.consumers.remove(&subscription);
    }

    /// Adds a `basic.get`, which starts once the replies before it have been written.
    pub(super) fn add_get(
        &mut self,
        session: &mut Session,
        subscription: SubscriptionId,
        recipient: Recipient,
        queue: String,
    ) {
        self.get = Some(Get { subscription, recipient, queue, is_answered: false });
        session.hold_requests(true);
        session.reply(&Reply::Get.to_token());
    }

    pub fn start_get(&mut self, session: &mut Session) {
        let Some(get) = &mut self.get else { return };
        let Ok(status) = session.queue_status(&get.queue) else { return self.finish_get(session) };
        get.recipient.messages_left = Some(queues::count(status.ready.saturating_sub(1)));
        session.pull(get.subscription);
    }

    /// Says whether a `basic.get` is still under way.
    pub fn poll_get(&mut self, session: &mut Session) -> bool {
        if self.get.as_ref().is_some_and(|get| get.is_answered) {
            self.finish_get(session);
        }
        self.get.is_some()
    }

    fn finish_get(&mut self, session: &mut Session) {
        let Some(Get { subscription, recipient, is_answered, .. }) = self.get.take() else { return };
        if !is_answered {
            reply::write(session, &reply::frame(recipient.channel, Method::BasicGetEmpty { cluster_id: "" }));
        }
        session.cancel(subscription);
        session.hold_requests(false);
    }

    /// Whom to write a delivery to.
    #[inline]
    pub fn recipient(&mut self, subscription: SubscriptionId) -> Option<Recipient> {
        if let Some(get) = self.get.as_mut().filter(|get| get.subscription == subscription) {
            get.is_answered = true;
            return Some(get.recipient);
        }
        self.consumers.get(&subscription).map(|(recipient, _)| *recipient)
    }

    /// Forgets a subscription that will get nothing more. If it was a consumer, this gives its channel and its tag.
    pub fn end(&mut self, session: &mut Session, subscription: SubscriptionId) -> Option<(u16, String)> {
        if self
            .get
            .as_ref()
            .is_some_and(|get| get.subscription == subscription && get.recipient.messages_left.is_some())
        {
            self.finish_get(session);
        }
        self.consumers.remove(&subscription).map(|(recipient, tag)| (recipient.channel, tag))
    }
}
