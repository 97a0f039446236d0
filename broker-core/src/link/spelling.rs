//! How addresses are spelt on a link, which is not always as they are here.

use crate::engine::catalog::unwrap_reply_name;
use crate::message::{Address, Flags, Message};
use alloc::vec::Vec;

/// A message's destination, as its SEND upstream has it.
pub(super) fn destination_of(message: &Message<'_>) -> Vec<u8> {
    let special = match message.address {
        Address::Reply(name) => unwrap_reply_name(name),
        Address::Queue(name) if message.flags.has(Flags::UNDECLARED_QUEUE) => {
            Some([Address::UNDECLARED_PREFIX.as_bytes(), name.0].concat())
        }
        _ => None,
    };
    special.unwrap_or_else(|| message.address.to_bytes())
}

/// What goes upstream for a reply address: a temporary queue of the link's own there, with the same name.
pub(super) fn to_own_queue(reply_to: &[u8]) -> Option<Vec<u8>> {
    let Address::Reply(name) = parse(reply_to)? else { return None };
    Some(Address::Temporary(name).to_bytes())
}

/// The reverse of [`to_own_queue`].
pub(super) fn to_reply_address(own_queue: &[u8]) -> Option<Address<'_>> {
    if let Address::Temporary(name) = parse(own_queue)? { Some(Address::Reply(name)) } else { None }
}

/// Whether it is an address that a broker gives to a temporary destination.
pub(super) fn is_temporary(address: &[u8]) -> bool {
    matches!(parse(address), Some(Address::Reply(_))) || address.starts_with(b"/remote-temp-topic/")
}

pub(super) fn parse(address: &[u8]) -> Option<Address<'_>> {
    Address::parse(str::from_utf8(address).ok()?).ok()
}
