//! The checks that no message is doubled, overtaken or lost.

use super::body::Stamp;
use super::spread::Spread;
use anyhow::{bail, ensure};

/// The messages that have reached one consumer of a topic, or all the consumers of a queue together.
#[derive(Default)]
pub struct Received {
    /// How many. As none counts twice, all have come once this is the number sent.
    pub count: u64,
    /// A bit for each sequence number of each producer.
    seen: Vec<Vec<u64>>,
}

impl Received {
    #[inline]
    pub fn insert(&mut self, Stamp { producer, sequence }: Stamp) -> anyhow::Result<()> {
        let word = slot(slot(&mut self.seen, producer), (sequence / 64) as usize);
        ensure!(*word >> (sequence % 64) & 1 == 0, "message {sequence} of producer {producer} arrived twice");
        *word |= 1 << (sequence % 64);
        self.count += 1;
        Ok(())
    }
}

/// The order in which one consumer gets what each producer sends to each destination.
pub struct Order<'a> {
    spread: &'a Spread,
    /// Whether no other consumer takes any of its messages, so that a gap is a loss.
    gets_all: bool,
    /// One past the last round, or 0 before the first, by producer and destination.
    next: Vec<Vec<u64>>,
}

impl<'a> Order<'a> {
    pub fn new(spread: &'a Spread, gets_all: bool) -> Self {
        Self { spread, gets_all, next: Vec::new() }
    }

    #[inline]
    pub fn check(&mut self, stamp: Stamp) -> anyhow::Result<()> {
        let (producer, destination, round) = (stamp.producer, self.spread.destination(stamp), self.spread.round(stamp));
        let next = slot(slot(&mut self.next, producer), destination);
        if let Some(last) = next.checked_sub(1)
            && (round < last || self.gets_all && round > *next)
        {
            bail!(
                "message {round} of producer {producer} to destination {destination} came right after {last}: \
                 one is lost or out of order"
            );
        }
        *next = round + 1;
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
    fn a_double_is_noticed() {
        let mut received = Received::default();
        assert_eq!([70, 6, 70].map(|it| received.insert(stamp(it)).is_ok()), [true, true, false]);
        assert_eq!(received.count, 2);
    }

    #[test]
    fn order_is_kept_for_each_destination_and_a_gap_counts_without_rivals() {
        let passes = |gets_all, sequences: &[u64]| {
            let spread = Spread::new(2, false);
            let mut order = Order::new(&spread, gets_all);
            sequences.iter().all(|&it| order.check(stamp(it)).is_ok())
        };
        assert!(passes(true, &[1, 3, 0, 2]));
        assert!(!passes(true, &[0, 4]));
        assert!(passes(false, &[0, 4]));
        assert!(!passes(false, &[4, 0]));
    }

    #[test]
    fn any_loss_within_a_shuffled_load_is_noticed() {
        let spread = Spread::new(10, true);
        let passes_without = |lost| {
            let mut order = Order::new(&spread, true);
            (0..100).filter(|&it| Some(it) != lost).all(|it| order.check(stamp(it)).is_ok())
        };
        assert!(passes_without(None));
        assert!((10..90).all(|lost| !passes_without(Some(lost))));
    }
}
