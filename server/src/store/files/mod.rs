//! The default store: each of the log's files is a file in the data directory.
//!
//! Work is spread over four threads, so that nothing waits behind a slower kind of work: the journal's appends, the
//! appends of compaction and checkpoints, reads with temp appends, and removals.

mod archive;
mod ballast;
mod direct;
mod folder;
mod reader;
mod snapshot;
mod tail;
mod writer;

pub(super) use archive::Archive;
pub(crate) use archive::generation_of;
pub use snapshot::Snapshot;

use super::{Job, Store};
use crate::scheduling::Urgency;
use anyhow::Context;
use folder::Folder;
use mantou_core::store::{FileKind, Operation, Outcome, StoredFile};
use reader::Reader;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::{io, iter, thread};
use writer::Writer;

/// The store in a data directory, which it holds against other brokers until it is dropped.
pub struct FileStore {
    folder: Arc<Folder>,
    files: Vec<StoredFile>,
    journal: Lane,
    upkeep: Lane,
    paging: Lane,
    removal: Lane,
}

impl FileStore {
    /// Opens the store in `path`, creating it if need be. With an `archive` folder, finished segments move there.
    pub fn open(path: &Path, archive: Option<PathBuf>) -> anyhow::Result<Self> {
        let folder = Arc::new(Folder::open(path, archive)?);
        let files = folder.recover().with_context(|| format!("cannot open the store in {}", path.display()))?;
        let lane = |name, urgency| Lane::start(name, urgency, folder.clone()).context("cannot start a thread");
        Ok(Self {
            files,
            journal: lane("store-journal", Urgency::Disk)?,
            upkeep: lane("store-upkeep", Urgency::Background)?,
            paging: lane("store-paging", Urgency::Disk)?,
            removal: lane("store-removal", Urgency::Background)?,
            folder,
        })
    }
}

impl Store for FileStore {
    fn files(&self) -> Vec<StoredFile> {
        self.files.clone()
    }

    fn submit(&self, job: Job) {
        let lane = match (&job.operation, job.file.kind) {
            (Operation::Remove, _) => &self.removal,
            (Operation::Read { .. }, _) | (_, FileKind::Temp) => &self.paging,
            (_, FileKind::Journal) => &self.journal,
            (_, FileKind::Compacted | FileKind::Checkpoint) => &self.upkeep,
        };
        if let Some((jobs, _)) = &lane.0 {
            // If the thread has gone, the dropped reply says so.
            let _ = jobs.send(job);
        }
    }
}

impl Drop for FileStore {
    fn drop(&mut self) {
        self.folder.stop_waiting();
    }
}

/// A thread that does its jobs in order. Dropping the lane waits for them.
struct Lane(Option<(mpsc::Sender<Job>, thread::JoinHandle<()>)>);

impl Lane {
    fn start(name: &str, urgency: Urgency, folder: Arc<Folder>) -> io::Result<Self> {
        let mut writer = Writer::new(folder)?;
        let (sender, jobs) = mpsc::channel::<Job>();
        let work = move || {
            urgency.apply();
            let mut reader = Reader::default();
            for first in &jobs {
                iter::once(first).chain(jobs.try_iter()).for_each(|job| perform(&mut writer, &mut reader, job));
                reader.close();
            }
        };
        Ok(Self(Some((sender, thread::Builder::new().name(name.into()).spawn(work)?))))
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.0.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

fn perform(writer: &mut Writer, reader: &mut Reader, Job { file, operation, essential, reply }: Job) {
    let result = match operation {
        Operation::Append { offset, bytes } => {
            reader.close();
            return reply.send(writer.append(file, offset, bytes, essential));
        }
        Operation::Read { offset, length } => reader.read(&writer.folder, file, offset, length, &mut writer.stage),
        Operation::Remove => writer.folder.remove(file).map(|()| Vec::new()),
    };
    reply.send(result.map_or_else(|error| Outcome::Failed(error.to_string()), Outcome::Done));
}
