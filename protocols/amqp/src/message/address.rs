//! The broker's addresses as exchanges, routing keys and names of queues.

use alloc::{borrow::Cow, format};
use mantou_core::message::Address;
use mantou_core::session::Delivery;

/// The name that a channel consumes from for direct replies. With a dot and a token, it is where responders send them.
pub(crate) const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// How the names that the broker makes up for queues start.
const GENERATED: &str = "amq.gen-";

/// Where a routing key of the default exchange leads.
#[inline]
pub(crate) fn queue_address(name: &str) -> Address<'_> {
    match name.strip_prefix(DIRECT_REPLY_TO).and_then(|rest| rest.strip_prefix('.')) {
        Some(token) => Address::Reply(token.into()),
        None => Address::Queue(name.into()),
    }
}

/// The reverse of [`queue_address`].
#[inline]
pub(crate) fn queue_name(address: Address<'_>) -> Cow<'_, str> {
    match (address, address.name().as_str()) {
        (Address::Reply(_), token) if !token.starts_with(GENERATED) => format!("{DIRECT_REPLY_TO}.{token}").into(),
        (_, name) => name.into(),
    }
}

/// As [`exchange_and_key`], without checking the names again, for the addresses that are delivered as they were sent.
#[inline]
pub(crate) fn plain_exchange_and_key(address: Address<'_>) -> Option<(&[u8], &[u8])> {
    let (exchange, key) = match address {
        Address::Queue(name) => (&b""[..], name.0),
        Address::Topic(name) => (Address::TOPICS.as_bytes(), name.0),
        Address::Exchange(exchange, key) => (exchange.0, key.0),
        _ => return None,
    };
    (key.len() <= u8::MAX.into()).then_some((exchange, key))
}

/// What a message was published with.
#[inline]
pub(crate) fn exchange_and_key<'a>(delivery: &Delivery<'a>) -> (&'a str, Cow<'a, str>) {
    match (delivery.message.address, delivery.queue) {
        (Address::Reply(_), Some(queue)) => ("", queue.into()),
        (address, _) => {
            address.exchange_and_key().map_or_else(|| ("", queue_name(address)), |(name, key)| (name, key.into()))
        }
    }
}

/// The `reply_to` property for a `reply-to` that is spelt as an [`Address`]. A topic has no name here, so it stays.
pub(super) fn reply_to_property(spelt: &str) -> Cow<'_, str> {
    match Address::parse(spelt) {
        Ok(address @ (Address::Queue(_) | Address::Reply(_))) => queue_name(address),
        _ => spelt.into(),
    }
}

/// The address for a `reply_to` property. Like the default exchange, it creates no queue.
pub(super) fn reply_address(property: &str) -> Address<'_> {
    Address::Reply(queue_address(property).name())
}
