//! How two Mantous share a link that may be slow. Both ends run this code, once CONNECT and CONNECTED have both had a
//! `pieces` header. That header lists the unfinished messages that its sender holds, so that they resume.
//!
//! | Frame | Says |
//! |---|---|
//! | `PIECE` | Its body goes `at` this offset in the body `of` this name, which has `total` bytes |
//! | `JOIN` | Its body is the head of a SEND or MESSAGE, whose body is the one `of` this name |
//! | `STOP` | Pieces `of` this name were not taken beyond `at`. The answer to their JOIN says why |
//! | `DROP` | The body `of` this name is not needed any more |
//! | `PING`, `PONG` | The answer comes at once, and says that all before the PING had arrived `at` this time |

pub(crate) mod lifetime;
mod pace;
mod partials;
mod sender;

pub(crate) use pace::Progress;
pub(crate) use partials::{Partials, Peer};
pub(crate) use sender::Sender;

use crate::message::headers;
use crate::stomp::frame::{self, Frame, parse_decimal};
use alloc::vec::Vec;

/// The header of CONNECT and CONNECTED that offers all this.
pub(crate) const HEADER: &str = "pieces";

/// Appends a frame whose headers are all numbers.
pub(crate) fn write_frame(bytes: &mut Vec<u8>, command: &str, numbers: &[(&str, u64)], body: &[u8]) {
    bytes.extend_from_slice(command.as_bytes());
    bytes.push(b'\n');
    numbers.iter().for_each(|&(name, value)| headers::put_number(bytes, name, value));
    if !body.is_empty() {
        headers::put_number(bytes, "content-length", body.len() as u64);
    }
    frame::finish(bytes, body);
}

/// A header of such a frame. One that is missing or no number counts as 0.
pub(crate) fn number(frame: &Frame<'_>, name: &str) -> u64 {
    frame.escaped(name).and_then(parse_decimal).unwrap_or(0)
}

/// Appends the answer to a PING.
pub(crate) fn write_pong(bytes: &mut Vec<u8>, now_ms: u64) {
    write_frame(bytes, "PONG", &[("at", now_ms)], b"");
}

/// What the ids of a link's watches begin with.
pub(crate) const WATCH_PREFIX: u8 = b'w';

/// The lane of a link's subscription. Watches may overlap, so they share one: an older entry must not arrive last.
pub(crate) fn lane_of(subscription: &str) -> &[u8] {
    if subscription.as_bytes().starts_with(&[WATCH_PREFIX]) { &[WATCH_PREFIX] } else { subscription.as_bytes() }
}
