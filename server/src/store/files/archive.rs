//! Keeps finished segments in another folder instead of deleting them.
//!
//! A segment first leaves the store by a rename within the data directory, and then moves. So an archive that is full
//! or unmounted delays only the move, which is tried again with the next segment and at the next start.

use super::folder::{create_private_folder, list, private_file};
use anyhow::Context;
use mantou_core::store::FileId;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Ends the name of a segment that has left the store and is not yet in the archive.
const WAITING: &str = ".archiving";

pub(in crate::store) struct Archive {
    data: PathBuf,
    path: PathBuf,
}

impl Archive {
    pub fn open(data: &Path, path: PathBuf) -> anyhow::Result<Self> {
        create_private_folder(data).with_context(|| format!("cannot use {} as the data directory", data.display()))?;
        create_private_folder(&path).with_context(|| format!("cannot use {} as the archive", path.display()))?;
        let archive = Self { data: data.into(), path };
        archive.collect();
        Ok(archive)
    }

    /// Takes a segment out of the store.
    pub fn set_aside(&self, file: FileId) -> io::Result<()> {
        fs::rename(self.data.join(file.to_string()), self.data.join(format!("{file}{WAITING}")))
    }

    /// Takes a segment of a store that is not in the data directory.
    pub fn add(&self, file: FileId, bytes: &[u8]) -> io::Result<()> {
        let partial = self.data.join(format!("{file}.partial"));
        let mut copy = private_file().truncate(true).open(&partial)?;
        copy.write_all(bytes)?;
        copy.sync_all()?;
        self.move_one(&partial, &file.to_string())
    }

    /// Moves what was set aside into the archive.
    pub fn collect(&self) {
        if let Err(error) = self.move_all() {
            let archive = self.path.display();
            tracing::error!(%archive, %error, "cannot archive a segment, so it waits in the data directory");
        }
    }

    fn move_all(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.data)? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_str().and_then(|name| name.strip_suffix(WAITING)) {
                self.move_one(&entry.path(), name)?;
            }
        }
        Ok(())
    }

    /// Puts one more number after the names of all the segments that have none.
    fn start_generation(&self) -> io::Result<()> {
        let mut latest = 0;
        for entry in fs::read_dir(&self.path)? {
            latest = latest.max(generation_of(&entry?.path()).unwrap_or(0));
        }
        for file in list(&self.path)? {
            fs::rename(self.path.join(file.to_string()), self.path.join(format!("{file}.{}", latest + 1)))?;
        }
        Ok(())
    }

    fn move_one(&self, source: &Path, name: &str) -> io::Result<()> {
        let target = self.path.join(name);
        // A new store numbers its segments from the start again. Those of the old one step aside.
        if target.try_exists()? && !same_contents(source, &target)? {
            self.start_generation()?;
        }
        match fs::rename(source, &target) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                let partial = self.path.join("partial");
                let mut copy = private_file().truncate(true).open(&partial)?;
                io::copy(&mut File::open(source)?, &mut copy)?;
                copy.sync_all()?;
                fs::rename(partial, target)?;
                File::open(&self.path)?.sync_all()?;
                fs::remove_file(source)
            }
            result => result.and_then(|()| File::open(&self.path)?.sync_all()),
        }
    }
}

/// The number after the name of a segment that an earlier store left in an archive.
pub(crate) fn generation_of(path: &Path) -> Option<u64> {
    path.extension()?.to_str()?.parse().ok()
}

/// True after a crash between the copy of a segment and its removal.
fn same_contents(one: &Path, other: &Path) -> io::Result<bool> {
    Ok(fs::metadata(one)?.len() == fs::metadata(other)?.len() && fs::read(one)? == fs::read(other)?)
}
