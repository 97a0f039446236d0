//! How STOMP spells addresses: with a prefix, and several with commas between them.

use crate::excerpt::Excerpt;
use crate::message::Address;
use crate::refusal::{Code, Refusal};
use alloc::{format, vec::Vec};

/// The most destinations in a composite one.
const MOST_PARTS: usize = 100;

/// Reads one destination.
#[inline]
pub(super) fn parse(text: &str) -> Result<Address<'_>, Refusal> {
    let address = Address::parse(text)?;
    check_spaces(text, address).map(|()| address)
}

/// The distinct addresses of a destination such as `/queue/a,/topic/b`, each with its own spelling.
pub(super) fn parse_all(text: &str) -> Result<Vec<(Address<'_>, &str)>, Refusal> {
    if !text.contains(',') {
        return Ok([(Address::parse(text)?, text)].into());
    }
    let mut parts = Vec::new();
    for part in text.split(',').map(str::trim) {
        if parts.len() == MOST_PARTS {
            return Err(Code::Invalid.because(format!("{} has more than {MOST_PARTS} parts, the limit", Excerpt(text))));
        }
        let address = Address::parse(part)?;
        if parts.iter().all(|(other, _)| *other != address) {
            parts.push((address, part));
        }
    }
    Ok(parts)
}

/// Refuses a destination with a space around it or its name, which would make a look-alike of the one that was meant.
#[inline]
pub(super) fn check_spaces(text: &str, address: Address<'_>) -> Result<(), Refusal> {
    let name = match address {
        Address::Queue(name) | Address::Topic(name) | Address::Exchange(name, _) => name,
        Address::Temporary(_) | Address::Reply(_) => text.into(),
    };
    let is_plain = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if [text.as_bytes().first(), text.as_bytes().last(), name.0.first()].into_iter().all(is_plain)
        || (text.trim() == text && !name.as_str().starts_with(char::is_whitespace))
    {
        return Ok(());
    }
    Err(Code::Invalid.because(format!(
        "the destination {} has a stray space; from STOMP 1.1 on, one after a header's colon is part of its value",
        Excerpt(text)
    )))
}
