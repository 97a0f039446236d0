//! The store in PostgreSQL. Any number of brokers may name one database; the one that holds its lease may write.

mod ballast;
mod database;
mod lease;
mod parameters;
mod password_file;
mod schema;
mod session;
mod snapshot;
mod sweeper;
mod temp;
mod term;
mod tls;
mod verifier;
mod writer;

pub use database::Database;
pub use snapshot::PostgresSnapshot;

use super::{Job, LeaseTimer, Store, files::Archive};
use anyhow::Context;
use lease::{Lease, Obstacle};
use mantou_core::store::{FileKind, Operation, StoredFile};
use session::Trouble;
use std::path::{Path, PathBuf};
use std::{sync::Arc, thread::JoinHandle, time::Instant};
use temp::TempFiles;
use term::{Channels, Read, Term};
use tokio::sync::{mpsc, oneshot};

/// A term as the master of a database. Dropping it hands the lease over.
pub struct PostgresStore {
    files: Vec<StoredFile>,
    lease_timer: LeaseTimer,
    temp: TempFiles,
    writes: mpsc::UnboundedSender<Job>,
    reads: mpsc::UnboundedSender<Read>,
    /// Last, so that the channels have closed when it is joined.
    _thread: Joined,
}

/// A broker that wants to be the master of a database.
pub struct Candidate {
    database: Database,
    data_dir: PathBuf,
    archive: Option<Arc<Archive>>,
    /// Once the database has been reached, trouble with it is an outage to wait out rather than a mistake to report.
    reached: bool,
}

impl Candidate {
    /// Temp files will go in `data_dir`, and with an `archive` folder finished segments will be copied there.
    pub fn new(database: Database, data_dir: &Path, archive: Option<PathBuf>) -> anyhow::Result<Self> {
        let archive = archive.map(|folder| Archive::open(data_dir, folder)).transpose()?.map(Arc::new);
        Ok(Self { database, data_dir: data_dir.into(), archive, reached: false })
    }

    /// Opens the store once its lease is free, and calls `stand_by` if that is not at once.
    pub async fn become_master(&mut self, stand_by: impl Fn()) -> anyhow::Result<PostgresStore> {
        let Self { database, data_dir, archive, reached } = self;
        let mut reported = None;
        loop {
            let on_wait = |wait| {
                let reason = match wait {
                    Obstacle::Held => "another broker holds the lease".to_owned(),
                    Obstacle::Trouble(trouble) if *reached => trouble.to_string(),
                    Obstacle::Trouble(trouble) => return Err(trouble),
                };
                *reached = true;
                if reported.as_ref() != Some(&reason) {
                    tracing::info!(store = %database, "standby: {reason}");
                    reported = Some(reason);
                    stand_by();
                }
                Ok(())
            };
            let lease = Lease::take(database, on_wait).await.with_context(|| cannot_use(database))?;
            *reached = true;
            if let Some(store) =
                PostgresStore::open(Term::new(database.clone(), lease, archive.clone()), data_dir).await?
            {
                return Ok(store);
            }
        }
    }
}

impl PostgresStore {
    /// Opens a store that no broker is using, for a tool. It waits only as long as a dead master's lease can last.
    pub async fn open_unused(database: &Database, temp_folder: &Path) -> anyhow::Result<Self> {
        let deadline = Instant::now() + database.lease;
        let on_wait = |wait| match wait {
            Obstacle::Held if Instant::now() < deadline => Ok(()),
            Obstacle::Held => Err(Trouble::Lasting("it is in use; stop its brokers first".into())),
            Obstacle::Trouble(trouble) => Err(trouble),
        };
        let lease = Lease::take(database, on_wait).await.with_context(|| cannot_use(database))?;
        let store = Self::open(Term::new(database.clone(), lease, None), temp_folder).await?;
        store.context("the lease was lost").with_context(|| cannot_use(database))
    }

    /// Gives `None` if the database went away again before its files were listed.
    async fn open(term: Term, temp_folder: &Path) -> anyhow::Result<Option<Self>> {
        let (writes, write_jobs) = mpsc::unbounded_channel();
        let (reads, read_jobs) = mpsc::unbounded_channel();
        let (opened, listing) = oneshot::channel();
        let channels = Channels { writes: write_jobs, reads: read_jobs, opened };
        let (lease_timer, unusable) = (term.lease.timer.clone(), cannot_use(&term.database));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let temp = TempFiles::new(temp_folder, runtime.handle().clone());
        let thread = std::thread::Builder::new().name("postgres".into()).spawn(move || {
            runtime.block_on(term.run(channels));
            // A name lookup that hangs must not hold up the next term.
            runtime.shutdown_background();
        })?;
        let mut store = Self { files: Vec::new(), lease_timer, temp, writes, reads, _thread: Joined(Some(thread)) };
        match listing.await {
            Ok(files) => store.files = files.context(unusable)?,
            Err(_) => return Ok(None),
        }
        Ok(Some(store))
    }
}

impl Store for PostgresStore {
    fn files(&self) -> Vec<StoredFile> {
        self.files.clone()
    }

    fn submit(&self, job: Job) {
        // Once the term is over a send fails, and the dropped reply reports that.
        match job.operation {
            _ if job.file.kind == FileKind::Temp => self.temp.submit(job.file, job.operation, job.reply),
            Operation::Read { offset, length } => {
                drop(self.reads.send(Read { file: job.file, offset, length, reply: job.reply }))
            }
            _ => drop(self.writes.send(job)),
        }
    }

    fn lease_timer(&self) -> Option<LeaseTimer> {
        Some(self.lease_timer.clone())
    }
}

fn cannot_use(database: &Database) -> String {
    format!("cannot use the store at {database}")
}

/// A thread that is waited for when this is dropped.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        // A panic on that thread has been printed, and has failed the replies that it held.
        let _ = self.0.take().map(JoinHandle::join);
    }
}
