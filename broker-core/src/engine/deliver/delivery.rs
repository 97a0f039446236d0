//! What the engine hands to a connection.

use crate::ConnectionId;
use crate::engine::catalog::{Catalog, ReplyTo};
use crate::engine::keys::{MessageId, SubscriptionId};
use crate::message::{Address, Codecs, Message, View};

/// One message on its way to one subscription.
pub struct Delivery<'a> {
    /// The subscription.
    pub subscription: SubscriptionId,
    /// What its client calls it.
    pub subscription_name: &'a str,
    /// What to settle it by.
    pub id: MessageId,
    /// The message.
    pub message: &'a Message<'a>,
    /// The address to show: the message's own, but for a temporary queue and for a virtual topic's queue.
    pub address: Address<'a>,
    /// The queue that it comes from, if it comes from one that has a name.
    pub queue: Option<&'a str>,
    /// How often it has been delivered before, at least.
    pub earlier_deliveries: u32,
    /// Whether its client may settle it. A browser's may, to no effect.
    pub needs_ack: bool,
    /// Whether its group has only now been given to this subscription.
    pub is_first_of_group: bool,
    pub(super) codecs: &'a Codecs,
    pub(super) catalog: &'a Catalog,
}

impl<'a> Delivery<'a> {
    /// Reads a message that another protocol wrote.
    #[inline]
    pub fn view(&self) -> View<'a, 'a> {
        self.message.view(self.codecs)
    }

    /// What its `reply-to` stands for. From now on, the `user` who gets it may send there by
    /// [`Temporary::name_for`](crate::session::Temporary::name_for).
    pub fn admit_reply<'r>(&'r self, reply_to: Address<'r>, user: &str) -> ReplyTo<'r> {
        self.catalog.admit_reply(reply_to, user)
    }
}

/// Where deliveries go.
pub(crate) trait Outlet {
    /// Once this is false, it is asked again only after the client is resumed.
    fn has_room(&mut self, client: ConnectionId, subscription_name: &str, body_bytes: usize) -> bool;
    fn deliver(&mut self, client: ConnectionId, delivery: &Delivery<'_>);
    /// Whether the host should write what there is before more backlogs are served.
    fn has_had_enough(&self) -> bool;
}
