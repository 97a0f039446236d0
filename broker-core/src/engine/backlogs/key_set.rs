//! A set of backlogs that allocates nothing while it has only one, as most that belong to a stream or a feed do.

use crate::engine::keys::BacklogKey;
use alloc::{boxed::Box, collections::BTreeSet};

#[derive(Clone, Debug, Default)]
pub(crate) struct KeySet {
    /// `None` only if the set is empty.
    first: Option<BacklogKey>,
    /// Never empty.
    #[expect(clippy::box_collection, reason = "there may be millions, and nearly all have none")]
    rest: Option<Box<BTreeSet<BacklogKey>>>,
}

impl KeySet {
    #[inline]
    pub fn first(&self) -> Option<BacklogKey> {
        self.first
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = BacklogKey> {
        self.first.into_iter().chain(self.rest.iter().flat_map(|rest| rest.iter().copied()))
    }

    pub(super) fn insert(&mut self, key: BacklogKey) {
        if *self.first.get_or_insert(key) != key {
            self.rest.get_or_insert_default().insert(key);
        }
    }

    pub(super) fn remove(&mut self, key: BacklogKey) {
        if self.first == Some(key) {
            self.first = self.rest.as_mut().and_then(|rest| rest.pop_first());
        } else if let Some(rest) = &mut self.rest {
            rest.remove(&key);
        }
        self.rest.take_if(|rest| rest.is_empty());
    }

    pub(super) fn pop_first(&mut self) -> Option<BacklogKey> {
        self.first.inspect(|&key| self.remove(key))
    }
}
