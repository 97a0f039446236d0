//! Sorting, for lists that are short or seldom sorted.

use alloc::{collections::BinaryHeap, vec::Vec};

/// A heap sort, since a slice's own sorts add 4 kB to a page's download for each type that they sort.
pub(crate) fn sort<T: Ord>(items: &mut Vec<T>) {
    *items = BinaryHeap::from(core::mem::take(items)).into_sorted_vec();
}
