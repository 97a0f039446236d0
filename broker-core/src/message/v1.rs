//! Reads a message of format version 1 where it lies, so that an upgrade has no message to rewrite.

use super::stored::{take, take_schedule, take_u64};
use super::{Address, Flags, Message, Properties, headers};

const HAS_EXPIRY: u8 = 32;
const HAS_GROUP: u8 = 64;
const HAS_SCHEDULE: u8 = 128;

/// Today's group for one of 16 bits, so that a group's later messages go where its earlier ones do.
pub(crate) fn group(short: u16, block: &[u8]) -> u32 {
    headers::get(block, "JMSXGroupID").and_then(|name| Message::group_named(&name)).unwrap_or(short.into())
}

#[cold]
pub(super) fn decode(mut bytes: &[u8]) -> Option<Message<'_>> {
    let bytes = &mut bytes;
    let (seq, timestamp_ms, [bits, priority]) = (take_u64(bytes)?, take_u64(bytes)?, take(bytes)?);
    let (destination_len, block_len) = (u16::from_le_bytes(take(bytes)?), u32::from_le_bytes(take(bytes)?));
    let expires_at_ms = if bits & HAS_EXPIRY != 0 { Some(take_u64(bytes)?) } else { None };
    let short_group = if bits & HAS_GROUP != 0 { Some(u16::from_le_bytes(take(bytes)?)) } else { None };
    let schedule = if bits & HAS_SCHEDULE != 0 { Some(take_schedule(bytes)?) } else { None };
    // It was stored as its STOMP client spelt it. An upstream's MESSAGE could have any destination.
    let destination = str::from_utf8(bytes.split_off(..destination_len.into())?).unwrap_or_default();
    let block = bytes.split_off(..block_len as usize)?;
    let mut flags = Flags(bits & !(HAS_EXPIRY | HAS_GROUP | HAS_SCHEDULE));
    flags.set(Flags::UNDECLARED_QUEUE, destination.starts_with(Address::UNDECLARED_PREFIX));
    Some(Message {
        seq,
        timestamp_ms,
        flags,
        priority,
        expires_at_ms,
        group: short_group.map(|short| group(short, block)),
        schedule,
        address: Address::parse_foreign(destination),
        properties: Properties::text(block),
        body: bytes,
        ..Message::default()
    })
}
