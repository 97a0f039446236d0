//! Search, order and paging. The broker gathers the keys that may be on a page; they are sorted outside its steps.

use super::{Driver, Operator, Page, Result};
use crate::Broker;
use crate::refusal::Code;
use alloc::{format, string::String, vec::Vec};
use core::cmp::Ordering;
use serde::Deserialize;
#[cfg(feature = "openapi")]
use std::{prelude::rust_2024::*, vec};

/// Which part of a list is wanted.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(default)]
pub struct Listing {
    /// Only entries that contain this text, in any letter case.
    pub search: String,
    /// Which end comes first.
    #[cfg_attr(feature = "openapi", param(inline))]
    pub order: Order,
    /// How many entries to skip.
    pub offset: u32,
    /// The most entries to give.
    #[cfg_attr(feature = "openapi", param(minimum = 1, maximum = 5000, default = 100))]
    pub limit: u32,
}

impl Listing {
    /// The highest `limit`.
    pub const MAX_LIMIT: u32 = 5000;
}

impl Default for Listing {
    fn default() -> Self {
        Self { search: String::new(), order: Order::Asc, offset: 0, limit: 100 }
    }
}

/// The direction of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Smallest first.
    Asc,
    /// Largest first.
    Desc,
}

pub(super) fn check_limit(limit: u32, most: u32) -> Result<usize> {
    let refusal = || Code::Invalid.because(format!("limit is {limit}, and must be from 1 to {most}"));
    (1..=most).contains(&limit).then_some(limit as usize).ok_or_else(refusal)
}

/// Where an entry goes in a list: by its number if it has one, then by its text.
#[derive(Clone)]
pub(super) struct Rank(Option<u64>, String);

impl Rank {
    /// Equal numbers go from A to Z, whichever the order.
    fn compare(&self, number: Option<u64>, text: &str, order: Order) -> Ordering {
        let directed = |ordering: Ordering| if order == Order::Desc { ordering.reverse() } else { ordering };
        match number {
            Some(_) => directed(self.0.cmp(&number)).then_with(|| self.1.as_str().cmp(text)),
            None => directed(self.1.as_str().cmp(text)),
        }
    }
}

/// Counts the entries that match a search, and lets through those that may be on the page.
pub(super) struct Sieve {
    lowercase: String,
    scratch: String,
    order: Order,
    total: u64,
    /// What comes after this is known to be past the page, so is not worth a copy of its name.
    cutoff: Option<Rank>,
}

impl Sieve {
    pub fn by_text(&mut self, text: &str) -> Option<Rank> {
        self.rank(None, text)
    }

    pub fn by_number(&mut self, number: u64, name: &str) -> Option<Rank> {
        self.rank(Some(number), name)
    }

    fn rank(&mut self, number: Option<u64>, text: &str) -> Option<Rank> {
        self.total += 1;
        let is_in_reach = self.cutoff.as_ref().is_none_or(|cutoff| cutoff.compare(number, text, self.order).is_ge());
        is_in_reach.then(|| Rank(number, text.into()))
    }

    /// `Some` if these parts, joined, contain the search.
    pub fn within(&mut self, parts: &[&str]) -> Option<()> {
        if self.lowercase.is_empty() {
            return Some(());
        }
        self.scratch.clear();
        self.scratch.extend(parts.iter().copied());
        if self.scratch.is_ascii() {
            self.scratch.make_ascii_lowercase();
        } else {
            self.scratch = self.scratch.to_lowercase();
        }
        self.scratch.contains(&self.lowercase).then_some(())
    }
}

impl<D: Driver> Operator<D> {
    /// One page of the entries that `rank` finds among `ids`.
    pub(super) async fn list<Id: Ord + Send + 'static, Item: Send + 'static>(
        &self,
        listing: Listing,
        ids: Vec<Id>,
        rank: impl Fn(&Broker, &Id, &mut Sieve) -> Option<Rank> + Copy + Send + 'static,
        describe: impl Fn(&Broker, Id) -> Option<Item> + Copy + Send + 'static,
    ) -> Result<Page<Item>> {
        let limit = check_limit(listing.limit, Listing::MAX_LIMIT)?;
        let (offset, order, lowercase) = (listing.offset as usize, listing.order, listing.search.trim().to_lowercase());
        let sieve = Sieve { lowercase, scratch: String::new(), order, total: 0, cutoff: None };
        let compare = move |(one, id): &(Rank, Id), (Rank(number, text), other_id): &(Rank, Id)| {
            one.compare(*number, text, order).then_with(|| id.cmp(other_id))
        };
        let end = offset.saturating_add(limit);
        let gather = move |broker: &Broker, id, (rows, sieve): &mut (Vec<_>, Sieve)| {
            rows.extend(rank(broker, &id, sieve).map(|rank| (rank, id)));
            // Selecting among the rows before a far page would make too long a step.
            if end <= Listing::MAX_LIMIT as usize && rows.len() > 2 * end {
                let (_, (first_beyond, _), _) = rows.select_nth_unstable_by(end, compare);
                sieve.cutoff = Some(first_beyond.clone());
                rows.truncate(end);
            }
        };
        let (rows, Sieve { total, .. }) = self.fold(ids, (Vec::new(), sieve), gather).await?;
        let page = window(rows, offset, limit, compare);
        let items = self.describe_each(page.into_iter().map(|(_, id)| id).collect(), describe).await?;
        Ok(Page { items, total })
    }

    pub(super) async fn describe_each<Id: Send + 'static, Item: Send + 'static>(
        &self,
        ids: Vec<Id>,
        describe: impl Fn(&Broker, Id) -> Option<Item> + Copy + Send + 'static,
    ) -> Result<Vec<Item>> {
        self.fold(ids, Vec::new(), move |broker, id, items| items.extend(describe(broker, id))).await
    }
}

/// What sorting, skipping `offset` and taking `limit` would give, without sorting the rest.
fn window<T>(mut rows: Vec<T>, offset: usize, limit: usize, compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
    if offset >= rows.len() {
        return Vec::new();
    }
    if offset + limit < rows.len() {
        rows.select_nth_unstable_by(offset + limit, &compare);
        rows.truncate(offset + limit);
    }
    rows.select_nth_unstable_by(offset, &compare);
    rows.drain(..offset);
    rows.sort_unstable_by(compare);
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec as vec_of, prelude::*};

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn a_window_is_a_slice_of_the_sorted_rows(mut rows in vec_of(0..50u8, 0..80), offset in 0..90usize, limit in 1..90usize) {
            let found = window(rows.clone(), offset, limit, u8::cmp);
            rows.sort();
            prop_assert_eq!(found, rows.into_iter().skip(offset).take(limit).collect::<Vec<_>>());
        }
    }
}
