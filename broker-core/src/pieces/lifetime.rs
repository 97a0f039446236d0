//! Has a time to live cross a link as time left, so that neither end's clock matters to the other.

use crate::message::headers;
use crate::stomp::frame::{self, Frame, parse_decimal};
use alloc::vec::Vec;
use memchr::{memchr, memmem};

/// Stands for `expires` between two Mantous. It is not `expiration`, since only `expires` ends in a dead letter.
pub(crate) const EXPIRES_IN: &str = "mantou-expires-in";

/// Rewrites the frame or head at `start` to say that `left_ms` are left. `expires` takes the name `relative`, or with
/// `None` stays as it is.
pub(crate) fn put_time_left(bytes: &mut Vec<u8>, start: usize, left_ms: u64, relative: Option<&str>) {
    let frame = &bytes[start..];
    let Some((first, last)) = memchr(b'\n', frame).zip(memmem::find(frame, b"\n\n")) else { return };
    let mut block = Vec::with_capacity(last - first + EXPIRES_IN.len());
    for (name, value) in headers::lines(&frame[first + 1..last + 1]) {
        match (name, relative) {
            (b"expiration", _) => headers::put_number(&mut block, "expiration", left_ms),
            (b"expires", Some(relative)) if value != b"0" => headers::put_number(&mut block, relative, left_ms),
            _ => headers::put_escaped(&mut block, name, value),
        }
    }
    bytes.splice(start + first + 1..start + last + 1, block);
}

/// A frame from a Mantou with its `expires` back, on this end's clock. `None` if it has no need of that.
pub(crate) fn from_time_left(frame: &Frame<'_>, now_ms: u64) -> Option<Vec<u8>> {
    let left_ms = frame.escaped(EXPIRES_IN).and_then(parse_decimal)?;
    Some(with_expires(frame, now_ms.saturating_add(left_ms)))
}

/// The same for a broker that tells no time left. It had not expired there, so if this end's clock says that it has,
/// or that more is left than it ever had, that clock is wrong, and the message gets all its time again.
pub(crate) fn from_other_clock(frame: &Frame<'_>, now_ms: u64) -> Option<Vec<u8>> {
    let time = |name| frame.escaped(name).and_then(parse_decimal).filter(|&ms| ms > 0);
    let life = time("expires").and_then(|end| Some(time("timestamp")?..end))?;
    let is_wrong = !life.is_empty() && !life.contains(&now_ms);
    is_wrong.then(|| with_expires(frame, now_ms.saturating_add(life.end - life.start)))
}

fn with_expires(frame: &Frame<'_>, at_ms: u64) -> Vec<u8> {
    let mut bytes = [frame.command, b"\n"].concat();
    headers::put_number(&mut bytes, "expires", at_ms);
    let others = frame.headers.iter().filter(|(name, _)| *name != b"expires" && *name != EXPIRES_IN.as_bytes());
    others.for_each(|(name, value)| headers::put_escaped(&mut bytes, name, value));
    frame::finish(&mut bytes, frame.body);
    bytes
}
