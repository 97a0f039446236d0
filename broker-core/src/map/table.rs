//! The part of a [`Map`](super::Map) that knows neither its keys nor its values.

use alloc::vec::Vec;
use hashbrown::HashTable;

/// Comparing a key with this many costs less than hashing it.
const FEW_ENTRIES: usize = 4;

/// Finds entries by their hashes. Entries are numbered from 0, without gaps.
#[derive(Debug, Default)]
pub(super) struct Table {
    indices: HashTable<u32>,
    hashes: Vec<u32>,
}

/// hashbrown looks at both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Table {
    pub fn find(&self, hash: &dyn Fn() -> u32, is_wanted: &dyn Fn(usize) -> bool) -> Option<usize> {
        if self.hashes.len() <= FEW_ENTRIES {
            return (0..self.hashes.len()).find(|&index| is_wanted(index));
        }
        self.indices.find(widen(hash()), |&index| is_wanted(index as usize)).map(|&index| index as usize)
    }

    pub fn push(&mut self, hash: u32) {
        self.hashes.push(hash);
        self.link(self.hashes.len() - 1);
    }

    /// Removes an entry, and gives its number to the last one.
    pub fn swap_remove(&mut self, index: usize) {
        let last = self.hashes.len() - 1;
        self.unlink(index);
        self.unlink(last);
        self.hashes.swap_remove(index);
        if index < last {
            self.link(index);
        }
    }

    pub fn clear(&mut self) {
        self.indices.clear();
        self.hashes.clear();
    }

    fn link(&mut self, index: usize) {
        let hash_of = |&index: &u32| widen(self.hashes[index as usize]);
        self.indices.insert_unique(hash_of(&(index as u32)), index as u32, hash_of);
    }

    fn unlink(&mut self, index: usize) {
        if let Ok(entry) = self.indices.find_entry(widen(self.hashes[index]), |&other| other as usize == index) {
            entry.remove();
        }
    }
}
