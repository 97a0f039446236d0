//! A search for names and other short texts, where `memchr` would spend longer choosing its code than running it.

use wide::u8x16;

/// Whether a text has any of a few bytes.
#[inline(always)]
pub(crate) fn contains_any<const N: usize>(text: &[u8], wanted: [u8; N]) -> bool {
    let mut found = u8x16::splat(0);
    let mut look_at = |chunk: [u8; 16]| {
        for byte in wanted {
            found |= u8x16::from_array(chunk).simd_eq(u8x16::splat(byte));
        }
    };
    // What is left over at the end is covered by a look that overlaps the one before.
    match (text.last_chunk::<16>(), text.first_chunk::<8>().zip(text.last_chunk::<8>())) {
        (Some(last), _) => text.as_chunks().0.iter().chain([last]).for_each(|&chunk| look_at(chunk)),
        (None, Some((&first, &last))) => {
            look_at((u128::from(u64::from_le_bytes(first)) << 64 | u128::from(u64::from_le_bytes(last))).to_le_bytes());
        }
        (None, None) => {
            // Each byte is compared with all that are wanted at once, and repeats of the first fill the other lanes.
            let lanes = u8x16::from_array(core::array::from_fn(|lane| wanted[if lane < N { lane } else { 0 }]));
            text.iter().for_each(|&byte| found |= lanes.simd_eq(u8x16::splat(byte)));
        }
    }
    found.any()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_is_found_wherever_it_is() {
        for length in 0..50 {
            let plain = alloc::vec![b'a'; length];
            assert!(!contains_any(&plain, *b",?"));
            for place in 0..length {
                let mut text = plain.clone();
                text[place] = b'?';
                assert!(contains_any(&text, *b",?"));
            }
        }
    }
}
