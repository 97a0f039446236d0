//! The messages of one stream that are in memory, packed into blocks.

use alloc::{collections::VecDeque, sync::Arc, vec::Vec};
use core::{cell::Cell, ops::Range};

const BLOCK_BYTES: usize = 64 << 10;
/// Not `size_of`, so that 32-bit and 64-bit builds count alike.
const BLOCK_OVERHEAD_BYTES: usize = 80;
const SPARE_BLOCKS: usize = 32;

/// Encoded messages, in the order of their positions.
#[derive(Debug, Default)]
pub struct Block {
    /// It has every message in this range that anyone can still want.
    pub positions: Range<u64>,
    bytes: Vec<u8>,
    /// In place of `bytes`, one large message that other streams have too.
    shared: Option<Arc<Vec<u8>>>,
    /// Each message's position, counted from the block's first, and where it ends in `bytes`.
    entries: Vec<(u32, u32)>,
    /// Whether it was read since eviction last looked.
    hot: Cell<bool>,
}

impl Block {
    pub fn with_capacity(positions: Range<u64>, bytes: usize) -> Self {
        Self { positions, bytes: Vec::with_capacity(bytes), hot: Cell::new(true), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, position: u64, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.entries.push(((position - self.positions.start) as u32, self.bytes.len() as u32));
    }

    #[inline]
    pub fn get(&self, position: u64) -> Option<&[u8]> {
        let wanted = (position - self.positions.start) as u32;
        let index = match self.entries.get(wanted as usize) {
            Some(&(found, _)) if found == wanted => wanted as usize,
            _ => self.entries.binary_search_by_key(&wanted, |entry| entry.0).ok()?,
        };
        Some(self.entry(index).1)
    }

    #[inline]
    fn entry(&self, index: usize) -> (u64, &[u8]) {
        let start = index.checked_sub(1).map_or(0, |before| self.entries[before].1);
        let (position, end) = self.entries[index];
        (
            self.positions.start + u64::from(position),
            &self.shared.as_deref().unwrap_or(&self.bytes)[start as usize..end as usize],
        )
    }

    #[inline]
    fn footprint(&self) -> u64 {
        let bytes = self.shared.as_deref().unwrap_or(&self.bytes);
        (BLOCK_OVERHEAD_BYTES + bytes.capacity() + 8 * self.entries.capacity()) as u64
    }

    /// What it adds to the pool, where shared bytes count once.
    fn own_footprint(&self) -> u64 {
        let elsewhere = self.shared.as_ref().filter(|shared| Arc::strong_count(shared) > 1);
        self.footprint() - elsewhere.map_or(0, |shared| shared.capacity() as u64)
    }
}

/// What all caches hold together, and a few emptied blocks that save a busy stream from allocating.
#[derive(Debug, Default)]
pub struct Pool {
    pub bytes: u64,
    spare: Vec<Block>,
}

impl Pool {
    /// Takes in bytes that several streams' blocks are about to share.
    pub fn share(&mut self, bytes: Vec<u8>) -> Arc<Vec<u8>> {
        self.bytes += bytes.capacity() as u64;
        Arc::new(bytes)
    }

    fn recycle(&mut self, mut block: Block) {
        self.bytes -= block.own_footprint();
        if block.bytes.capacity() == BLOCK_BYTES && self.spare.len() < SPARE_BLOCKS {
            block.bytes.clear();
            block.entries.clear();
            self.spare.push(block);
        }
    }
}

/// One stream's blocks, in order and not overlapping.
#[derive(Debug, Default)]
pub struct Cache {
    blocks: VecDeque<Block>,
    /// The block of the last lookup, which is nearly always that of the next.
    hint: Cell<usize>,
    pub bytes: u64,
}

impl Cache {
    /// Adds the stream's newest message, which `write` appends in `length` bytes.
    #[inline]
    pub fn push(&mut self, pool: &mut Pool, position: u64, length: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let has_room = |block: &Block| {
            block.positions.end == position
                && block.bytes.capacity() - block.bytes.len() >= length
                && block.entries.capacity() > block.entries.len()
        };
        if !self.blocks.back().is_some_and(has_room) {
            self.make_room(pool, position, length);
        }
        let block = self.blocks.back_mut().expect("there is room in the last block");
        block.push(position, write);
        block.positions.end = position + 1;
    }

    /// Adds the stream's newest message without a copy of it.
    pub fn push_shared(&mut self, pool: &mut Pool, position: u64, encoded: &Arc<Vec<u8>>) {
        let (positions, entries) = (position..position + 1, [(0, encoded.len() as u32)].into());
        self.insert(pool, Block { positions, entries, shared: Some(encoded.clone()), ..Block::default() });
    }

    #[cold]
    fn make_room(&mut self, pool: &mut Pool, position: u64, length: usize) {
        let fits = |block: &Block| {
            block.positions.end == position && block.shared.is_none() && block.bytes.len() + length <= BLOCK_BYTES
        };
        if !self.blocks.back().is_some_and(fits) {
            self.open_block(pool, position, length);
        }
        let block = self.blocks.back_mut().expect("one was just opened");
        let before = block.footprint();
        if block.bytes.capacity() - block.bytes.len() < length {
            let doubled = (block.bytes.len() + length).next_power_of_two();
            block.bytes.reserve_exact(doubled - block.bytes.len());
        }
        block.entries.reserve(1);
        let grown = block.footprint() - before;
        self.bytes += grown;
        pool.bytes += grown;
    }

    fn open_block(&mut self, pool: &mut Pool, position: u64, length: usize) {
        // A stream that filled a block is busy. Others start small, since there may be very many of them.
        let busy = self.blocks.back().is_some_and(|block| block.positions.end == position && block.shared.is_none());
        let block = match busy && length <= BLOCK_BYTES / 2 {
            true => pool.spare.pop().unwrap_or_else(|| Block::with_capacity(0..0, BLOCK_BYTES)),
            false => Block::with_capacity(0..0, length),
        };
        self.insert(pool, Block { positions: position..position, hot: Cell::new(false), ..block });
    }

    /// Adds a block that overlaps no other.
    pub fn insert(&mut self, pool: &mut Pool, block: Block) {
        self.bytes += block.footprint();
        pool.bytes += block.own_footprint();
        self.blocks.insert(self.find(block.positions.start), block);
    }

    #[inline]
    pub fn get(&self, position: u64) -> Option<&[u8]> {
        let block = self.block(position)?;
        block.hot.set(true);
        block.get(position)
    }

    /// The block whose range has `position`.
    #[inline]
    pub fn block(&self, position: u64) -> Option<&Block> {
        let at = |index| self.blocks.get(index).filter(|block: &&Block| block.positions.contains(&position));
        at(self.hint.get()).or_else(|| {
            self.hint.set(self.find(position));
            at(self.hint.get())
        })
    }

    fn find(&self, position: u64) -> usize {
        self.blocks.partition_point(|block| block.positions.end <= position)
    }

    /// The widest range around `position` that no block has; empty if one has `position`.
    pub fn gap_around(&self, position: u64) -> Range<u64> {
        let index = self.find(position);
        let start = index.checked_sub(1).map_or(0, |before| self.blocks[before].positions.end);
        start..self.blocks.get(index).map_or(u64::MAX, |next| next.positions.start.max(start))
    }

    /// The messages from `position` on.
    pub fn messages_from(&self, position: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let blocks = self.blocks.range(self.find(position)..);
        let all = blocks.flat_map(|block| (0..block.entries.len()).map(|index| block.entry(index)));
        all.skip_while(move |(at, _)| *at < position)
    }

    /// Frees the blocks that lie wholly below `floor`.
    #[inline]
    pub fn release_below(&mut self, pool: &mut Pool, floor: u64) {
        while let Some(block) = self.blocks.pop_front_if(|block| block.positions.end <= floor) {
            self.bytes -= block.footprint();
            pool.recycle(block);
        }
    }

    /// Frees the blocks whose positions are `unwanted`.
    pub fn release_where(&mut self, pool: &mut Pool, unwanted: impl Fn(&Range<u64>) -> bool) {
        self.blocks.retain_mut(|block| {
            let goes = unwanted(&block.positions);
            if goes {
                self.bytes -= block.footprint();
                pool.recycle(core::mem::take(block));
            }
            !goes
        });
        if self.blocks.capacity() > 4 * self.blocks.len() {
            self.blocks.shrink_to_fit();
        }
    }

    /// Frees about `excess` bytes of the blocks below `stored_end`, newest first, since the oldest are read soonest.
    ///
    /// A block that was read lately is passed over once.
    pub fn evict(&mut self, pool: &mut Pool, stored_end: u64, excess: u64) {
        let (before, mut index) = (self.bytes, self.find(stored_end));
        while index > 0 && before - self.bytes < excess {
            index -= 1;
            if !self.blocks[index].hot.replace(false) {
                let block = self.blocks.remove(index).expect("the index is in range");
                self.bytes -= block.footprint();
                pool.recycle(block);
            }
        }
    }
}
