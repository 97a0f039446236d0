//! All that differs between the ways in which a message can arrive.

use crate::ConnectionId;

/// What a limit on stored bytes does to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtLimit {
    /// It keeps the message out.
    Stops,
    /// It lets the message into targets that hold next to nothing. What fills the limit may be waiting behind this very
    /// message, where no consumer can reach it.
    Trickles,
    /// It lets the message in, which only takes the place of one that is stored already.
    Passes,
}

/// Where a message comes from, as the rules that apply to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// The connection that sends it, unless the broker does.
    pub client: Option<ConnectionId>,
    /// Whether that connection needs the permission to send to its address.
    pub needs_permission: bool,
    /// Whether the broker has not had it before, so that it counts as published.
    pub is_new: bool,
    /// Whether its bytes count against its sender.
    pub is_charged: bool,
    pub at_quota: AtLimit,
    pub at_store_limit: AtLimit,
    /// Whether it may push an older message out of a queue that drops its oldest.
    pub may_displace: bool,
}

impl Origin {
    /// A delayed message that is due, or one that moves from a queue to the outbox that now stands for that queue.
    pub const RELAY: Self = Self {
        client: None,
        needs_permission: false,
        is_new: false,
        is_charged: true,
        at_quota: AtLimit::Passes,
        at_store_limit: AtLimit::Passes,
        may_displace: true,
    };
    /// A dead letter, or a repeat of a delayed message. What it was made from may well stay in the store.
    pub const COPY: Self = Self { at_quota: AtLimit::Trickles, at_store_limit: AtLimit::Trickles, ..Self::RELAY };
    /// A message that comes down a link. Its sender has no account here.
    pub const LINK: Self = Self { is_new: true, is_charged: false, ..Self::COPY };
    /// A message that an operator moves.
    pub const OPERATOR: Self = Self { at_store_limit: AtLimit::Stops, may_displace: false, ..Self::RELAY };

    #[inline]
    pub fn client(id: ConnectionId) -> Self {
        Self {
            client: Some(id),
            needs_permission: true,
            is_new: true,
            at_quota: AtLimit::Stops,
            at_store_limit: AtLimit::Stops,
            ..Self::RELAY
        }
    }
}
