//! Cuts a stream of bytes into frames, and passes over most of one that is too large.

use std::borrow::Cow;

const SIZE_BYTES: usize = size_of::<u32>();
/// How much of a frame that is too large is kept: enough to tell who sent it, and in which transaction.
const KEPT_BYTES: usize = 4096;
/// No limit is as high as this, so such a size means that the bytes are not OpenWire.
const IMPOSSIBLE_BYTES: usize = 1 << 30;

/// One frame, from its size on. If that says more than there is, the frame was too large.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a>(pub &'a [u8]);

/// The stream cannot go on.
#[derive(Debug, PartialEq, Eq)]
pub struct Garbage;

#[derive(Debug, Default)]
pub struct Frames {
    /// The start of a frame whose end has not come.
    partial: Vec<u8>,
    /// What is yet to come of a frame that is too large.
    to_skip: usize,
}

impl<'a> Frame<'a> {
    fn size(self) -> Option<usize> {
        self.0.first_chunk().map(|&size| u32::from_be_bytes(size) as usize)
    }

    /// Its type byte and its fields.
    pub fn content(self) -> &'a [u8] {
        self.0.get(SIZE_BYTES..).unwrap_or_default()
    }

    /// How many bytes were passed over.
    pub fn skipped(self) -> usize {
        self.size().unwrap_or(0).saturating_sub(self.content().len())
    }
}

/// How large a frame may be, and what becomes of a larger one.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// It is garbage.
    Fatal(usize),
    /// It is cut short, so that its sender can be told. Closing would have a `failover:` client send it for ever.
    Skipping(usize),
}

impl Limit {
    /// How much to keep of a frame that has this size.
    fn kept(self, size: usize) -> Result<usize, Garbage> {
        match self {
            Self::Fatal(limit) | Self::Skipping(limit) if size <= limit.max(KEPT_BYTES) => Ok(SIZE_BYTES + size),
            Self::Skipping(_) if size < IMPOSSIBLE_BYTES => Ok(SIZE_BYTES + KEPT_BYTES),
            _ => Err(Garbage),
        }
    }
}

impl Frames {
    pub fn buffered(&self) -> usize {
        self.partial.len()
    }

    /// Takes the next frame from the front of `input`. One that came in a single piece is not copied.
    pub fn next<'a>(&mut self, input: &mut &'a [u8], limit: Limit) -> Result<Option<Cow<'a, [u8]>>, Garbage> {
        self.to_skip -= take(input, self.to_skip).len();
        let whole = Frame(input).size().filter(|_| self.partial.is_empty()).map(|size| limit.kept(size)).transpose()?;
        let frame = match whole.filter(|&length| length <= input.len()) {
            Some(length) => Cow::Borrowed(take(input, length)),
            None => {
                self.fill(input, SIZE_BYTES);
                let Some(length) = Frame(&self.partial).size().map(|size| limit.kept(size)).transpose()? else {
                    return Ok(None);
                };
                if !self.fill(input, length) {
                    return Ok(None);
                }
                Cow::Owned(std::mem::take(&mut self.partial))
            }
        };
        self.to_skip = Frame(&frame).skipped();
        Ok(Some(frame))
    }

    /// Says whether the partial frame has reached this length.
    fn fill(&mut self, input: &mut &[u8], length: usize) -> bool {
        self.partial.extend_from_slice(take(input, length.saturating_sub(self.partial.len())));
        self.partial.len() >= length
    }
}

fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    input.split_off(..most.min(input.len())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMIT: usize = 5000;

    proptest! {
        #[test]
        fn frames_are_the_same_wherever_the_stream_is_cut(
            sizes in prop::collection::vec(prop_oneof![0..9usize, LIMIT - 1..LIMIT + 2], 0..6),
            piece in prop_oneof![1..9usize, 1..20_000usize],
        ) {
            let stream: Vec<_> = sizes.iter().flat_map(|&size| [(size as u32).to_be_bytes().into(), vec![7; size]].concat()).collect();
            let (mut frames, mut found) = (Frames::default(), Vec::new());
            for mut input in stream.chunks(piece) {
                while let Some(frame) = frames.next(&mut input, Limit::Skipping(LIMIT)).unwrap() {
                    found.push((Frame(&frame).content().len(), Frame(&frame).skipped()));
                }
            }
            let expected = sizes.iter().map(|&size| if size > LIMIT { (KEPT_BYTES, size - KEPT_BYTES) } else { (size, 0) });
            prop_assert_eq!((found, frames.buffered()), (expected.collect(), 0));
        }
    }

    #[test]
    fn another_protocol_is_garbage_from_its_first_bytes() {
        for limit in [Limit::Fatal(LIMIT), Limit::Skipping(LIMIT)] {
            assert_eq!(Frames::default().next(&mut &b"CONN"[..], limit), Err(Garbage));
        }
    }
}
