//! Which destination each message goes to.

use super::body::Stamp;
use fastrand::Rng;

/// A shuffled order repeats after no fewer messages than this, which is too many for a broker to foresee.
const MIN_PERIOD: usize = 1 << 14;

/// A producer sends in rounds, with one message for each destination in each. So all get an equal share, and a
/// consumer can tell from a stamp alone where a message belongs.
pub struct Spread {
    destinations: u64,
    /// Some whole rounds.
    order: Vec<u32>,
}

impl Spread {
    pub fn new(destinations: u32, shuffled: bool) -> Self {
        let length = destinations as usize;
        let mut order: Vec<_> = (0..destinations).cycle().take(MIN_PERIOD.next_multiple_of(length)).collect();
        if shuffled {
            // A drain must arrive at the same order as its fill.
            let mut random = Rng::with_seed(0);
            order.chunks_mut(length).for_each(|round| random.shuffle(round));
        }
        Self { destinations: destinations.into(), order }
    }

    /// How many messages its producer has sent to the same destination before.
    #[inline]
    pub fn round(&self, stamp: Stamp) -> u64 {
        stamp.sequence / self.destinations
    }

    #[inline]
    pub fn destination(&self, Stamp { producer, sequence }: Stamp) -> usize {
        // Each producer starts at another round, so that they do not go in step.
        let place = producer as u64 * self.destinations + sequence;
        self.order[(place % self.order.len() as u64) as usize] as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_round_has_each_destination_once_and_an_order_of_its_own() {
        let spread = Spread::new(100, true);
        let round = |producer, number: u64| -> Vec<_> {
            (number * 100..).take(100).map(|sequence| spread.destination(Stamp { producer, sequence })).collect()
        };
        for number in 0..400 {
            let mut destinations = round(3, number);
            assert_ne!(destinations, round(3, number + 1));
            assert_ne!(destinations, round(4, number));
            destinations.sort_unstable();
            assert_eq!(destinations, Vec::from_iter(0..100));
        }
    }
}
