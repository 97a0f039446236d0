//! The deliveries that a channel's client has yet to settle, by their tags.

use alloc::{collections::VecDeque, vec::Vec};
use mantou_core::session::{MessageId, SubscriptionId};

/// One delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Held {
    pub tag: u64,
    pub message: MessageId,
    pub subscription: SubscriptionId,
}

/// Acks mostly come in order, so this is a queue. One that is settled out of order leaves a hole for a while.
#[derive(Debug, Default)]
pub(super) struct Unacked {
    /// In the order of their tags, each with whether it is a hole. The first is none.
    deliveries: VecDeque<(Held, bool)>,
    holes: usize,
}

impl Unacked {
    /// Adds a delivery with a higher tag than any other.
    #[inline]
    pub fn push(&mut self, held: Held) {
        self.deliveries.push_back((held, false));
    }

    #[inline]
    pub fn take(&mut self, tag: u64) -> Option<Held> {
        if self.deliveries.front()?.0.tag == tag {
            return self.take_first_before(u64::MAX);
        }
        let index = self.deliveries.binary_search_by_key(&tag, |(held, _)| held.tag).ok()?;
        let (held, false) = self.deliveries[index] else { return None };
        (self.deliveries[index].1, self.holes) = (true, self.holes + 1);
        if self.holes > self.deliveries.len() / 2 {
            self.close_holes();
        }
        Some(held)
    }

    /// Takes the oldest, if its tag is below `tag`.
    #[inline]
    pub fn take_first_before(&mut self, tag: u64) -> Option<Held> {
        let (held, _) = self.deliveries.pop_front_if(|(held, _)| held.tag < tag)?;
        while self.holes > 0 && self.deliveries.pop_front_if(|(_, is_hole)| *is_hole).is_some() {
            self.holes -= 1;
        }
        Some(held)
    }

    /// Puts back deliveries that were taken.
    pub fn restore(&mut self, taken: Vec<Held>) {
        if !taken.is_empty() {
            self.close_holes();
            self.deliveries.extend(taken.into_iter().map(|held| (held, false)));
            self.deliveries.make_contiguous().sort_by_key(|(held, _)| held.tag);
        }
    }

    fn close_holes(&mut self) {
        self.deliveries.retain(|(_, is_hole)| !is_hole);
        self.holes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(tag: u64) -> Held {
        Held { tag, message: MessageId { seq: tag, backlog: 0 }, subscription: SubscriptionId::default() }
    }

    #[test]
    fn one_that_is_never_settled_keeps_no_others_in_memory() {
        let mut unacked = Unacked::default();
        unacked.push(held(1));
        for tag in 2..1000 {
            unacked.push(held(tag));
            assert_eq!((unacked.take(tag), unacked.take(tag)), (Some(held(tag)), None));
            assert!(unacked.deliveries.len() <= 2);
        }
        assert_eq!((unacked.take_first_before(1), unacked.take_first_before(2)), (None, Some(held(1))));
        assert!(unacked.deliveries.is_empty());
    }

    #[test]
    fn what_is_restored_is_in_its_place() {
        let mut unacked = Unacked::default();
        (1..=6).for_each(|tag| unacked.push(held(tag)));
        let taken = [5, 1, 3].map(|tag| unacked.take(tag).unwrap());
        unacked.take(4);
        unacked.restore(taken.into());
        let tags: Vec<_> = core::iter::from_fn(|| unacked.take_first_before(u64::MAX)).map(|held| held.tag).collect();
        assert_eq!(tags, [1, 2, 3, 5, 6]);
    }
}
