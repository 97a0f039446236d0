//! Goes through a [`Map`] a few entries at a time, while it changes.

use super::Map;

/// Visits each entry that stays in the map at least once. It goes from the back, since a removal moves only the last
/// entry, which it has then seen already.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    /// How many entries are left, once it has begun.
    left: Option<usize>,
}

impl Cursor {
    pub fn next<'a, K, V>(&mut self, map: &'a Map<K, V>) -> Option<(&'a K, &'a V)> {
        let index = self.left.unwrap_or(usize::MAX).min(map.len()).checked_sub(1);
        self.left = Some(index.unwrap_or(0));
        map.get_index(index?)
    }

    pub fn is_over(&self) -> bool {
        self.left == Some(0)
    }
}
