//! Bodies that tell who sent them and in which order, and the checks that none is changed, doubled or overtaken.

use anyhow::{Context, bail, ensure};

/// A body starts with its producer (4 digits) and its sequence number (12), in base 16 with the digits `a` to `p`.
pub const STAMP_BYTES: usize = 16;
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
    #[inline]
    pub fn encode(self) -> [u8; STAMP_BYTES] {
        let number = (self.producer as u64) << SEQUENCE_BITS | self.sequence;
        std::array::from_fn(|place| b'a' + (number >> (60 - 4 * place) & 15) as u8)
    }

    /// Checks a body byte for byte, and tells which message it is.
    #[inline]
    pub fn read(body: &[u8], filler: &[u8]) -> anyhow::Result<Self> {
        let stamp = body.split_first_chunk().filter(|(_, rest)| *rest == filler).and_then(|(it, _)| Self::decode(it));
        stamp.context("a message arrived changed, or is not from a run with this --size")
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

/// What follows the stamp in each body of `size` bytes: printable, and too irregular to compress away.
pub fn filler(size: usize) -> Vec<u8> {
    let noise = std::iter::successors(Some(1u32), |it| Some(it.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)));
    noise.take(size - STAMP_BYTES).map(|it| b'0' + (it >> 26) as u8).collect()
}

/// The messages that have reached one consumer of a topic, or all the consumers of a queue together.
#[derive(Default)]
pub struct Ledger {
    /// How many. As none counts twice, all have come once this is the number sent.
    pub count: u64,
    /// A bit for each sequence number of each producer.
    seen: Vec<Vec<u64>>,
}

impl Ledger {
    #[inline]
    pub fn enter(&mut self, Stamp { producer, sequence }: Stamp) -> anyhow::Result<()> {
        let word = slot(slot(&mut self.seen, producer), (sequence / 64) as usize);
        ensure!(*word >> (sequence % 64) & 1 == 0, "message {sequence} of producer {producer} arrived twice");
        *word |= 1 << (sequence % 64);
        self.count += 1;
        Ok(())
    }
}

/// The order in which one consumer gets what each producer sends to each destination.
pub struct Order {
    destinations: u64,
    /// Whether no other consumer takes any of its messages, so that a gap is a loss.
    gets_all: bool,
    /// One past the last sequence number, or 0 before the first, by producer and destination.
    next: Vec<Vec<u64>>,
}

impl Order {
    pub fn new(destinations: usize, gets_all: bool) -> Self {
        Self { destinations: destinations as u64, gets_all, next: Vec::new() }
    }

    #[inline]
    pub fn check(&mut self, Stamp { producer, sequence }: Stamp) -> anyhow::Result<()> {
        let next = slot(slot(&mut self.next, producer), (sequence % self.destinations) as usize);
        if let Some(last) = next.checked_sub(1)
            && (sequence < last || self.gets_all && sequence > last + self.destinations)
        {
            bail!("message {sequence} of producer {producer} came right after {last}: one is lost or out of order");
        }
        *next = sequence + 1;
        Ok(())
    }
}

#[inline]
fn slot<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(sequence: u64) -> Stamp {
        Stamp { producer: 513, sequence }
    }

    #[test]
    fn a_changed_or_cut_body_is_noticed() {
        let filler = filler(40);
        let body = [&stamp(1 << 33).encode(), filler.as_slice()].concat();
        assert_eq!(Stamp::read(&body, &filler).unwrap(), stamp(1 << 33));
        for place in 0..body.len() {
            let mut changed = body.clone();
            changed[place] ^= 0x20;
            assert!(Stamp::read(&changed, &filler).is_err());
            assert!(Stamp::read(&body[..place], &filler).is_err());
        }
    }

    #[test]
    fn a_double_is_noticed() {
        let mut ledger = Ledger::default();
        assert_eq!([70, 6, 70].map(|it| ledger.enter(stamp(it)).is_ok()), [true, true, false]);
        assert_eq!(ledger.count, 2);
    }

    #[test]
    fn order_is_kept_for_each_destination_and_a_gap_counts_without_rivals() {
        let passes = |gets_all, sequences: &[u64]| {
            let mut order = Order::new(2, gets_all);
            sequences.iter().all(|&it| order.check(stamp(it)).is_ok())
        };
        assert!(passes(true, &[1, 3, 0, 2]));
        assert!(!passes(true, &[0, 4]));
        assert!(passes(false, &[0, 4]));
        assert!(!passes(false, &[4, 0]));
    }
}
