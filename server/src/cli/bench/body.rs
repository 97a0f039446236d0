//! Bodies that tell who sent them and in which order, and show any change.

use crate::config::parse_size;
use anyhow::{Context, ensure};
use fastrand::Rng;
use std::ops::RangeInclusive;

/// A body starts with its producer (4 digits) and its sequence number (12), in base 16 with the digits `a` to `p`.
const STAMP_BYTES: usize = 16;
const MAX_BYTES: u64 = 512 << 20;
const SEQUENCE_BITS: u32 = 48;
/// A bound on the memory that one false stamp can claim.
const MAX_SEQUENCE: u64 = 1 << 36;

/// Which message a body is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub producer: usize,
    pub sequence: u64,
}

impl Stamp {
    fn number(self) -> u64 {
        (self.producer as u64) << SEQUENCE_BITS | self.sequence
    }

    #[inline]
    fn encode(self) -> [u8; STAMP_BYTES] {
        std::array::from_fn(|place| b'a' + (self.number() >> (60 - 4 * place) & 15) as u8)
    }

    fn decode(digits: &[u8; STAMP_BYTES]) -> Option<Self> {
        let (mut number, mut all_bits) = (0, 0);
        for digit in digits.map(|digit| digit.wrapping_sub(b'a')) {
            number = number << 4 | u64::from(digit);
            all_bits |= digit;
        }
        let sequence = number & ((1 << SEQUENCE_BITS) - 1);
        (all_bits < 16 && sequence < MAX_SEQUENCE)
            .then_some(Self { producer: (number >> SEQUENCE_BITS) as usize, sequence })
    }
}

/// Reads one size, or a range such as `64..1 KiB`.
pub fn parse_sizes(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    Ok(parse_size(least)?..=parse_size(most)?)
}

/// Makes and checks bodies. The stamp decides the size, so a drain knows it as well as its fill did.
#[derive(Clone)]
pub struct Bodies {
    sizes: RangeInclusive<usize>,
    /// Each body is a start of this, with its own stamp. It is printable, and too irregular to compress away.
    longest: Vec<u8>,
}

impl Bodies {
    pub fn new(sizes: &RangeInclusive<u64>) -> anyhow::Result<Self> {
        let (least, most) = sizes.clone().into_inner();
        ensure!(least <= most, "--size takes the smaller size first");
        ensure!(least >= STAMP_BYTES as u64 && most <= MAX_BYTES, "--size is from {STAMP_BYTES} bytes to 512 MiB");
        let mut random = Rng::with_seed(0);
        let longest = (0..most).map(|_| b'0' + random.u8(..64)).collect();
        Ok(Self { sizes: least as usize..=most as usize, longest })
    }

    #[inline]
    pub fn make(&mut self, stamp: Stamp) -> &[u8] {
        self.longest[..STAMP_BYTES].copy_from_slice(&stamp.encode());
        &self.longest[..self.size(stamp)]
    }

    /// Checks a body byte for byte, and tells which message it is.
    #[inline]
    pub fn read(&self, body: &[u8]) -> anyhow::Result<Stamp> {
        let stamp = body.first_chunk().and_then(Stamp::decode);
        let whole = stamp.filter(|&stamp| body[STAMP_BYTES..] == self.longest[STAMP_BYTES..self.size(stamp)]);
        whole.context("a message arrived changed, or is not from a run with this --size")
    }

    #[inline]
    fn size(&self, stamp: Stamp) -> usize {
        Rng::with_seed(stamp.number()).usize(self.sizes.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn a_changed_cut_or_lengthened_body_is_noticed() {
        let (mut bodies, stamp) = (Bodies::new(&(20..=200)).unwrap(), Stamp { producer: 513, sequence: 1 << 33 });
        let body = bodies.make(stamp).to_vec();
        assert_eq!(bodies.read(&body).unwrap(), stamp);
        for place in 0..body.len() {
            let mut changed = body.clone();
            changed[place] ^= 0x20;
            assert!(bodies.read(&changed).is_err());
        }
        for size in 0..=200 {
            assert_eq!(bodies.read(&bodies.longest[..size]).is_ok(), size == body.len());
        }
    }

    #[test]
    fn bodies_come_in_each_size_of_the_range() {
        let mut bodies = Bodies::new(&parse_sizes("16..20").unwrap()).unwrap();
        let sizes: BTreeSet<_> = (0..100).map(|sequence| bodies.make(Stamp { producer: 0, sequence }).len()).collect();
        assert_eq!(sizes, (16..=20).collect());
    }
}
