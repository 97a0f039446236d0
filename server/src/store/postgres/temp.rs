//! Temp files, which stay on the local disk: they do not outlive the broker, so no standby needs them.

use crate::store::{Reply, is_lack_of_room};
use mantou_core::store::{FileId, Operation, Outcome};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use tokio::runtime::Handle;

/// Files without names. They need no lock and no cleaning, so a paused master and its successor can share a folder.
pub(super) struct TempFiles {
    runtime: Handle,
    folder: Arc<Folder>,
}

struct Folder {
    path: PathBuf,
    files: Mutex<HashMap<FileId, Arc<File>>>,
}

impl TempFiles {
    pub fn new(path: &Path, runtime: Handle) -> Self {
        Self { runtime, folder: Arc::new(Folder { path: path.into(), files: Mutex::default() }) }
    }

    pub fn submit(&self, file: FileId, operation: Operation, reply: Reply) {
        let folder = self.folder.clone();
        self.runtime.spawn_blocking(move || {
            let describe = |error| format!("a temp file in {}: {error}", folder.path.display());
            reply.send(match folder.perform(file, operation) {
                Ok(bytes) => Outcome::Done(bytes),
                Err(error) if is_lack_of_room(&error) => Outcome::Refused(describe(error)),
                Err(error) => Outcome::Failed(describe(error)),
            });
        });
    }
}

impl Folder {
    fn perform(&self, id: FileId, operation: Operation) -> io::Result<Vec<u8>> {
        match operation {
            Operation::Append { offset, bytes } => {
                if offset == 0 {
                    let file = self.create()?;
                    self.files().insert(id, file.into());
                }
                self.file(id)?.write_all_at(&bytes, offset).map(|()| bytes)
            }
            Operation::Read { offset, length } => {
                let mut bytes = vec![0; length as usize];
                self.file(id)?.read_exact_at(&mut bytes, offset).map(|()| bytes)
            }
            Operation::Remove => {
                self.files().remove(&id);
                Ok(Vec::new())
            }
        }
    }

    fn create(&self) -> io::Result<File> {
        fs::create_dir_all(&self.path)?;
        let path = self.path.join(format!("spill-{:016x}", getrandom::u64().map_err(io::Error::other)?));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path).map(|()| file)
    }

    fn file(&self, id: FileId) -> io::Result<Arc<File>> {
        self.files().get(&id).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn files(&self) -> MutexGuard<'_, HashMap<FileId, Arc<File>>> {
        self.files.lock().expect("no holder of the lock panics")
    }
}
