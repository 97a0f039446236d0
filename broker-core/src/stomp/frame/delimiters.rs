//! Finds the colons and the line ends of a head in one pass, 64 bytes at a time.

use wide::u8x16;

const BLOCK_BYTES: usize = 64;

/// The places of the colons and line feeds in some bytes, in order.
pub(super) struct Delimiters<'a> {
    bytes: &'a [u8],
    /// Where the block at hand ends.
    block_end: usize,
    /// A bit for each byte of that block that has yet to be looked at more closely.
    candidates: u64,
    /// Whether a backslash, a carriage return or a NUL has been passed.
    pub has_specials: bool,
}

/// A bit for each colon, backslash, and byte up to a carriage return.
#[inline(always)]
fn candidates_in(block: &[u8; BLOCK_BYTES]) -> u64 {
    block.as_chunks::<16>().0.iter().enumerate().fold(0, |bits, (index, &chunk)| {
        let chunk = u8x16::from_array(chunk);
        let low = chunk.min(u8x16::splat(b'\r')).simd_eq(chunk);
        let found = low | chunk.simd_eq(u8x16::splat(b':')) | chunk.simd_eq(u8x16::splat(b'\\'));
        bits | u64::from(found.to_bitmask()) << (16 * index)
    })
}

#[inline(never)]
fn candidates_in_short(bytes: &[u8]) -> u64 {
    let mut padded = [b' '; BLOCK_BYTES];
    padded[..bytes.len()].copy_from_slice(bytes);
    candidates_in(&padded)
}

impl<'a> Delimiters<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, block_end: 0, candidates: 0, has_specials: false }
    }

    /// The next one, if the caller has any use for a colon, and else the next line feed. Says whether it is a colon.
    /// `passed_colon` is set if one is passed over.
    #[inline(always)]
    pub fn next(&mut self, wants_colon: bool, passed_colon: &mut bool) -> Option<(usize, bool)> {
        loop {
            while self.candidates == 0 {
                let rest = self.bytes.get(self.block_end..)?;
                self.candidates = rest.first_chunk().map_or_else(|| candidates_in_short(rest), candidates_in);
                self.block_end += BLOCK_BYTES;
            }
            let at = self.block_end - BLOCK_BYTES + self.candidates.trailing_zeros() as usize;
            self.candidates &= self.candidates - 1;
            let byte = self.bytes[at];
            if byte == if wants_colon { b':' } else { b'\n' } {
                return Some((at, wants_colon));
            } else if byte == b'\n' {
                return Some((at, false));
            }
            *passed_colon |= byte == b':';
            self.has_specials |= matches!(byte, b'\\' | b'\r' | 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn it_finds_what_a_look_at_each_byte_would(text in r"([a:]{0,3}a{0,90}[:\\\r\x00\taé]?\n?){0,6}", wants_colon: bool) {
            let (mut delimiters, mut passed_colon) = (Delimiters::new(text.as_bytes()), false);
            let found: Vec<_> = core::iter::from_fn(|| delimiters.next(wants_colon, &mut passed_colon)).collect();
            let wanted = text.char_indices().filter(|&(_, it)| it == '\n' || (wants_colon && it == ':'));
            prop_assert_eq!(found, wanted.map(|(at, it)| (at, it == ':')).collect::<Vec<_>>());
            prop_assert_eq!(delimiters.has_specials, text.contains(['\\', '\r', '\0']));
            prop_assert_eq!(passed_colon, !wants_colon && text.contains(':'));
        }
    }
}
