//! Disk space held back, so that a full disk still has room for the acks that will empty it.

use super::folder::private_file;
use rustix::fs::{FallocateFlags, StatVfs, fallocate, statvfs};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The most that is held back. A small disk gives a sixteenth of itself.
const MAX_BYTES: u64 = 16 << 20;

pub(super) struct Ballast {
    folder: PathBuf,
    bytes: u64,
    state: Mutex<State>,
}

struct State {
    file: File,
    held: bool,
}

impl Ballast {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let disk = statvfs(folder)?;
        let bytes = MAX_BYTES.min(disk.f_blocks * disk.f_frsize / 16);
        let file = private_file().open(folder.join("ballast"))?;
        let held = file.metadata()?.len() >= bytes;
        Ok(Self { folder: folder.into(), bytes, state: Mutex::new(State { file, held }) })
    }

    pub fn is_held(&self) -> bool {
        self.state().held
    }

    /// Gives the space back. Returns whether there was any to give.
    pub fn release(&self) -> bool {
        let mut state = self.state();
        let released = state.held && state.file.set_len(0).is_ok();
        state.held &= !released;
        released
    }

    /// Takes the space again, if that leaves some free. Returns whether it is held.
    pub fn restore(&self) -> bool {
        let mut state = self.state();
        let has_room = |disk: StatVfs| disk.f_bavail * disk.f_frsize >= self.bytes + self.bytes / 4;
        if !state.held && statvfs(&self.folder).is_ok_and(has_room) {
            // A file system that cannot reserve space has room all the same.
            let _ = fallocate(&state.file, FallocateFlags::empty(), 0, self.bytes);
            state.held = true;
        }
        state.held
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
