//! How STOMP spells addresses: with a prefix, and several with commas between them.

use crate::excerpt::Excerpt;
use crate::message::{Address, Name};
use crate::refusal::{Code, Refusal};
use crate::search::contains_any;
use alloc::{format, vec::Vec};

/// The most destinations in a composite one.
const MOST_PARTS: usize = 100;

/// Reads a destination that is one queue or topic in the canonical spelling, and so needs none of the checks below. The
/// engine checks that its name is UTF-8 when it first routes it.
#[inline(always)]
pub(super) fn parse_canonical(escaped: &[u8]) -> Option<Address<'_>> {
    let (prefix, name) = escaped.split_first_chunk()?;
    let has_no_spaces = name.first()?.is_ascii_graphic() && name.last()?.is_ascii_graphic();
    let is_plain = has_no_spaces && !contains_any(escaped, *b",?\\");
    match prefix {
        _ if prefix == b"/queue/" && is_plain => Some(Address::Queue(Name(name))),
        _ if prefix == b"/topic/" && is_plain => Some(Address::Topic(Name(name))),
        _ => None,
    }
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
    if text.trim() == text && !name.as_str().starts_with(char::is_whitespace) {
        return Ok(());
    }
    Err(Code::Invalid.because(format!(
        "the destination {} has a stray space; from STOMP 1.1 on, one after a header's colon is part of its value",
        Excerpt(text)
    )))
}
