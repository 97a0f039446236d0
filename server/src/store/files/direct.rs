//! Moves whole blocks between aligned memory and the disk, without the page cache.
//!
//! A journal is synced at once and seldom read. Filling the cache with it takes half of a core, and emptying the cache
//! again stalls the broker when a segment is removed.

use memmap2::MmapMut;
use std::io::{self, ErrorKind, Read};
use std::{fs::File, ops::Range, os::unix::fs::FileExt};

/// A multiple of every usual disk's sector.
pub(super) const BLOCK_BYTES: u64 = 4096;
/// One huge page, which a disk takes in one piece instead of 512.
const STAGE_BYTES: usize = 2 << 20;

/// Aligned memory, which takes no room until it is used.
pub(super) struct Stage(MmapMut);

impl Stage {
    pub fn new() -> io::Result<Self> {
        let memory = MmapMut::map_anon(STAGE_BYTES)?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self(memory))
    }

    /// Fills a range of whole `blocks` with two parts, and after them zeros.
    pub fn write(&mut self, file: &File, blocks: Range<u64>, [first, second]: [&[u8]; 2]) -> io::Result<()> {
        let mut contents = first.chain(second).chain(io::repeat(0));
        for offset in blocks.clone().step_by(STAGE_BYTES) {
            let piece = &mut self.0[..STAGE_BYTES.min((blocks.end - offset) as usize)];
            contents.read_exact(piece)?;
            match file.write_all_at(piece, offset) {
                // The disk wants larger blocks, or a limit on the file's size has cut one.
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    bypass_cache(file, false);
                    file.write_all_at(piece, offset)?;
                }
                written => written?,
            }
        }
        Ok(())
    }

    /// Appends as much of a `range` of the file as comes without an error. An ordinary read tells about the rest.
    pub fn read(&mut self, file: &File, range: Range<u64>, bytes: &mut Vec<u8>) {
        bypass_cache(file, true);
        for offset in (range.start - range.start % BLOCK_BYTES..range.end).step_by(STAGE_BYTES) {
            let wanted = STAGE_BYTES.min((range.end - offset) as usize);
            let blocks = &mut self.0[..wanted.next_multiple_of(BLOCK_BYTES as usize)];
            if !file.read_at(blocks, offset).is_ok_and(|read| read >= wanted) {
                break;
            }
            bytes.extend_from_slice(&blocks[range.start.saturating_sub(offset) as usize..wanted]);
        }
        bypass_cache(file, false);
    }
}

/// Where a file system cannot do without its cache, the same writes go through it.
#[cfg(target_os = "linux")]
pub(super) fn bypass_cache(file: &File, bypass: bool) {
    use rustix::fs::{OFlags, fcntl_setfl};
    let _ = fcntl_setfl(file, if bypass { OFlags::DIRECT } else { OFlags::empty() });
}

#[cfg(not(target_os = "linux"))]
pub(super) fn bypass_cache(_: &File, _: bool) {}
