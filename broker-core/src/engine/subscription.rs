//! A subscription, and the consumers that tie it to its backlogs.

use super::acks::Unacked;
use super::backlog::BacklogKey;
use crate::ConnectionId;
use crate::pattern::Space;
use crate::positions::Positions;
use crate::selector::Selector;
use alloc::{collections::VecDeque, string::String, vec::Vec};

slotmap::new_key_type! {
    pub(crate) struct SubscriptionKey;
    pub(crate) struct ConsumerKey;
}

const DEFAULT_PREFETCH: u32 = 1000;
/// What "unlimited" means.
const MAX_PREFETCH: u32 = 1 << 16;
/// The body bytes in flight for a subscription that names no prefetch.
pub(super) const DEFAULT_PREFETCH_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum AckMode {
    /// A message is settled once it is written.
    #[default]
    Auto,
    /// An ack covers all that was delivered before it too.
    Cumulative,
    Individual,
}

#[derive(Debug)]
pub(super) struct Subscription {
    pub client: ConnectionId,
    pub name: String,
    /// What it asked for, but for temporary queues.
    pub sources: Vec<(Space, String)>,
    pub ack: AckMode,
    pub prefetch: u32,
    pub prefetch_bytes: u64,
    /// For its queues. A feed applies its own.
    pub selector: Option<Selector>,
    pub is_exclusive: bool,
    pub is_implicit: bool,
    pub consumers: VecDeque<ConsumerKey>,
    /// The consumers that wait for it to ack.
    pub parked: Vec<ConsumerKey>,
    /// In the order of delivery. Those acked out of order stay, marked, until they reach the front.
    pub unacked: VecDeque<Unacked>,
    pub in_flight: u32,
    pub in_flight_bytes: u64,
    pub has_ack_timer: bool,
}

impl Subscription {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.in_flight < self.prefetch && self.in_flight_bytes < self.prefetch_bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// In its backlog's `turns`.
    InTurn,
    /// In its subscription's or its client's `parked`.
    Parked,
    /// Behind an exclusive consumer.
    Standby,
}

/// One subscription's hold on one backlog.
#[derive(Debug)]
pub(super) struct Consumer {
    pub subscription: SubscriptionKey,
    pub backlog: BacklogKey,
    /// For each lane, the positions that it has looked at and does not want.
    pub passed: Vec<Positions>,
    pub standing: Standing,
    /// It has had room for the messages from this sequence number on.
    pub since_seq: u64,
}

pub(super) fn prefetch(asked: Option<u32>) -> u32 {
    match asked.unwrap_or(DEFAULT_PREFETCH) {
        0 => MAX_PREFETCH,
        asked => asked.min(MAX_PREFETCH),
    }
}
