//! Recognises a head that repeats the one before it, as nearly all of a busy client's do, without parsing it again.

use core::ops::Range;

/// Longer values take the ordinary path, which checks the limits.
const VALUE_BYTES: usize = 64;

/// A head that was parsed in full, with the values that may differ in the next one.
#[derive(Clone, Debug, Default)]
pub(super) struct Likeness<'a> {
    /// Empty if there is none to compare with.
    head: &'a [u8],
    /// Each value's index among the headers, and its place in `head`.
    varying: [(usize, Range<usize>); 2],
    count: usize,
}

impl<'a> Likeness<'a> {
    #[inline]
    pub fn forget(&mut self) {
        (self.head, self.count) = (&[], 0);
    }

    /// Lets the value of the header with this index differ. Values past the first two must stay the same.
    #[inline]
    pub fn let_vary(&mut self, index: usize, value: Range<usize>) {
        if let Some(slot) = self.varying.get_mut(self.count) {
            *slot = (index, value);
            self.count += 1;
        }
    }

    #[inline]
    pub fn remember(&mut self, head: &'a [u8]) {
        self.head = head;
    }

    /// If `bytes` begin with a like head, puts its values in `headers` and gives its length.
    #[inline]
    pub fn find(&self, bytes: &'a [u8], headers: &mut [(&'a [u8], &'a [u8])]) -> Option<usize> {
        let (mut rest, mut compared) = (bytes, 0);
        for (index, value) in &self.varying[..self.count] {
            rest = rest.strip_prefix(self.head.get(compared..value.start)?)?;
            let is_plain = |byte: &&u8| **byte > b'\r' && **byte != b'\\';
            let length = rest.iter().take(VALUE_BYTES).take_while(is_plain).count();
            (headers[*index].1, rest) = rest.split_at(length);
            compared = value.end;
        }
        let end = self.head.get(compared..).filter(|end| !end.is_empty())?;
        // After the last value there is often just the blank line, which is not worth a call.
        let rest = if end == b"\n\n" { rest.strip_prefix(b"\n\n") } else { rest.strip_prefix(end) };
        Some(bytes.len() - rest?.len())
    }
}
