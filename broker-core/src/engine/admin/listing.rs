//! Searching, sorting and paging. The broker only gathers keys; they are sorted outside its steps.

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

/// Where an entry goes in a list.
pub(super) enum Rank {
    Text(String),
    /// Equal numbers go by their names, from A to Z whichever the order.
    Number(u64, String),
}

impl Rank {
    fn compare(&self, other: &Self, order: Order) -> Ordering {
        let directed = |ordering: Ordering| if order == Order::Desc { ordering.reverse() } else { ordering };
        match (self, other) {
            (Self::Number(one, name), Self::Number(other, other_name)) => {
                directed(one.cmp(other)).then_with(|| name.cmp(other_name))
            }
            (Self::Text(one) | Self::Number(_, one), Self::Text(other) | Self::Number(_, other)) => {
                directed(one.cmp(other))
            }
        }
    }
}

/// The text that entries must contain.
pub(super) struct Search {
    lowercase: String,
    scratch: String,
}

impl Search {
    /// `Some` if these parts, joined, contain it.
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
        rank: impl Fn(&Broker, &Id, &mut Search) -> Option<Rank> + Copy + Send + 'static,
        describe: impl Fn(&Broker, Id) -> Option<Item> + Copy + Send + 'static,
    ) -> Result<Page<Item>> {
        let limit = check_limit(listing.limit, Listing::MAX_LIMIT)?;
        let search = Search { lowercase: listing.search.trim().to_lowercase(), scratch: String::new() };
        let gather = move |broker: &Broker, id, (rows, search): &mut (Vec<_>, _)| {
            rows.extend(rank(broker, &id, search).map(|rank| (rank, id)));
        };
        let (rows, _) = self.fold(ids, (Vec::new(), search), gather).await?;
        let total = rows.len() as u64;
        let page = window(rows, listing.offset as usize, limit, |(one, id), (other, other_id)| {
            one.compare(other, listing.order).then_with(|| id.cmp(other_id))
        });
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
