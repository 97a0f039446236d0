//! ActiveMQ's options in a destination, as in `/queue/jobs?consumer.prefetchSize=1`.

use super::frame::Frame;
use crate::excerpt::Excerpt;
use crate::message::headers;
use crate::refusal::{Code, Refusal};
use alloc::{format, vec::Vec};

const PREFIX: &str = "consumer.";
/// Each option, and the header of SUBSCRIBE that it stands for.
const OPTIONS: [(&str, &str); 8] = [
    ("prefetchSize", "prefetch-count"),
    ("maximumPendingMessageLimit", "activemq.maximumPendingMessageLimit"),
    ("noLocal", "activemq.noLocal"),
    ("dispatchAsync", "activemq.dispatchAsync"),
    ("retroactive", "activemq.retroactive"),
    ("selector", "selector"),
    ("exclusive", "activemq.exclusive"),
    ("priority", "activemq.priority"),
];

/// A destination without its options, and those. Any other `?` is part of the name, as it is on RabbitMQ.
#[inline]
pub(super) fn split(destination: &[u8]) -> Option<(&[u8], &str)> {
    let mark = memchr::memchr(b'?', destination)?;
    let options = str::from_utf8(&destination[mark + 1..]).ok()?;
    options.split('&').any(|option| option.starts_with(PREFIX)).then(|| (&destination[..mark], options))
}

/// If a frame's destination has options, its headers with those spelt out in front of the others.
pub(super) fn spell_out(frame: &Frame<'_>) -> Result<Option<Vec<u8>>, Refusal> {
    let destination = frame.get("destination").unwrap_or_default();
    let Some((name, options)) = split(&destination) else { return Ok(None) };
    let mut block = Vec::new();
    headers::put(&mut block, "destination", name);
    for option in options.split('&') {
        let known = option
            .strip_prefix(PREFIX)
            .and_then(|option| option.split_once('='))
            .and_then(|(name, value)| Some((OPTIONS.iter().find(|(known, _)| *known == name)?.1, url_decode(value))));
        let Some((header, value)) = known else {
            let (option, known) = (Excerpt(option), OPTIONS.map(|(name, _)| name).join(", "));
            let reason = format!("the destination option {option} is unknown; after {PREFIX} may come {known}");
            return Err(Code::Invalid.because(reason));
        };
        headers::put(&mut block, header, value);
    }
    frame.headers.iter().for_each(|(name, value)| headers::put_escaped(&mut block, name, value));
    Ok(Some(block))
}

/// Undoes `+` and `%XX`. A `%` that begins no such escape stands for itself.
fn url_decode(text: &str) -> Vec<u8> {
    let (mut decoded, mut rest) = (Vec::new(), text.as_bytes());
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    while let Some(&byte) = rest.split_off_first() {
        match (byte, rest.first().and_then(digit), rest.get(1).and_then(digit)) {
            (b'%', Some(high), Some(low)) => {
                decoded.push(high << 4 | low);
                rest = &rest[2..];
            }
            (b'+', ..) => decoded.push(b' '),
            _ => decoded.push(byte),
        }
    }
    decoded
}
