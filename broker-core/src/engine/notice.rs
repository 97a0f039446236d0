//! What the engine tells the layers above it, and what it counts for operators.

use super::catalog::Temporary;
use super::deliver::CopyName;
use super::keys::{FeedKey, SubscriptionId};
use crate::{ConnectionId, Refusal};
use alloc::{rc::Rc, string::String, vec::Vec};
#[cfg(feature = "openapi")]
use std::prelude::rust_2024::*;

#[derive(Debug)]
pub(crate) enum Notice {
    /// The client must go, for this reason.
    Evict(ConnectionId, Refusal),
    /// The queue that a subscription named has been deleted.
    Cancelled(ConnectionId, SubscriptionId, Refusal),
    /// A subscription that pulls or browses has had all that there is.
    Drained(ConnectionId, SubscriptionId),
    /// A temporary destination exists now, or no longer does. This is for every client that watches them.
    Temporary(Rc<Temporary>, bool),
    /// The store refused every message that was not yet synced, in these words.
    Refused(String),
    /// Something for the operator's log.
    Warning(String),
    /// A feed that has mirrors was created.
    FeedAdded(FeedKey),
    /// A feed that had mirrors is gone.
    FeedRemoved(FeedKey),
    /// A watch needs this copy of an upstream's tables, or the last that did has ended.
    Watched(CopyName),
    /// A local consumer has finished with the message that a link borrowed under this id.
    BorrowedSettled { link: usize, id: Vec<u8>, settlement: Settlement },
}

/// What a consumer says of a message that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// It is done with.
    Ack,
    /// Deliver it again. This counts toward the delivery limit.
    Requeue,
    /// Deliver it again as if for the first time, since the application never saw it.
    Unseen,
    /// Dead-letter it.
    Reject,
}

/// What has happened to messages since the broker started.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Counters {
    /// Taken from producers.
    pub published: u64,
    /// Sent to consumers.
    pub delivered: u64,
    /// Acked by consumers.
    pub acked: u64,
    /// Removed because their time was up.
    pub expired: u64,
    /// Moved to a dead-letter queue.
    pub dead_lettered: u64,
    /// Discarded: by a policy such as `drop-oldest`, by an operator, or with their queue or durable subscription.
    pub dropped: u64,
    /// Sent to a topic or an exchange that had nobody to give them to.
    pub unroutable: u64,
}
