//! What comes before a body. It is encoded once, and only its ids are written anew for each message.

use fastrand::Rng;
use memchr::memmem;

/// The forms of the ids, in which each `x` stands for a random digit: a UUID, and a W3C trace context.
const CORRELATION_ID: &str = "xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx";
const TRACE_PARENT: &str = "00-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-01";

/// The headers of a mixed load.
pub const MIXED_HEADERS: [(&str, &str); 3] =
    [("content-type", "application/json"), ("correlation-id", CORRELATION_ID), ("traceparent", TRACE_PARENT)];

/// The bytes on either side of a message's size.
pub struct Head {
    bytes: Vec<u8>,
    size_at: usize,
    correlation_id_at: Option<usize>,
    trace_parent_at: Option<usize>,
}

impl Head {
    pub fn new(before_size: &[u8], after_size: &[u8]) -> Self {
        let bytes = [before_size, after_size].concat();
        let [correlation_id_at, trace_parent_at] =
            [CORRELATION_ID, TRACE_PARENT].map(|form| memmem::rfind(&bytes, form.as_bytes()));
        Self { bytes, size_at: before_size.len(), correlation_id_at, trace_parent_at }
    }

    /// What comes before the size, and what comes after it.
    #[inline]
    pub fn parts(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.size_at)
    }

    #[inline]
    pub fn renew_ids(&mut self, random: &mut Rng) {
        if let Some(at) = self.correlation_id_at {
            write_id(&mut self.bytes[at..], CORRELATION_ID, random);
        }
        if let Some(at) = self.trace_parent_at {
            write_id(&mut self.bytes[at..], TRACE_PARENT, random);
        }
    }
}

/// Inlined and of a fixed width, so that it compiles to a few vector instructions.
#[inline(always)]
fn write_id(place: &mut [u8], form: &str, random: &mut Rng) {
    let (mut id, mut padded) = ([0; 64], [0; 64]);
    padded[..form.len()].copy_from_slice(form.as_bytes());
    random.fill(&mut id[..form.len().next_multiple_of(8)]);
    for (byte, fixed) in id.iter_mut().zip(padded) {
        let digit = *byte & 15;
        let digit = digit + if digit < 10 { b'0' } else { b'a' - 10 };
        *byte = if fixed == b'x' { digit } else { fixed };
    }
    place[..form.len()].copy_from_slice(&id[..form.len()]);
}
