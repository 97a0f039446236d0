//! The IndexedDB store, on `indexed_db_futures`.
//!
//! It repeats a request until its outcome is known, and keeps ballast that it can drop to store acks on a full quota.

mod cache;
mod connection;
mod error;
mod records;
mod sweeper;
mod timer;

use crate::listener::Listener;
use cache::CachedRange;
use connection::Connection;
use error::{Result, StoreError};
use indexed_db_futures::database::Database;
use mantou_core::store::{FileId, FileKind, Operation, Outcome, Request, StoredFile};
use records::BLOCK_BYTES;
use std::cell::{Cell, RefCell};
use sweeper::Sweeper;
use timer::{sleep, within};

/// How long the first attempt at anything may take. Each later one gets as much again, for a disk that is only slow.
const TIMEOUT_MS: u32 = 5000;
const RETRY_PAUSE_MS: u32 = 500;

/// Joining a block leaves a block of garbage, which Chromium does not count against the quota until it is overdrawn.
/// So the ballast grows by as much, until it matches what a sweep can leave behind.
const MOST_BALLAST_PIECES: u32 = 9;

pub struct IndexedDbStore {
    name: String,
    connection: Connection,
    sweeper: Sweeper,
    listener: Listener,
    /// What the last read got beyond its range. The next one mostly begins with it.
    surplus: RefCell<CachedRange>,
    /// The journal's last block, which is needed again when its records are joined.
    open_block: RefCell<CachedRange>,
    ballast_pieces: Cell<u32>,
    /// Whether the last append of new messages was refused.
    full: Cell<bool>,
    /// Requests whose first attempt has failed, and that are still trying.
    stalled: Cell<i32>,
}

/// Opens a database and removes its temporary files. Returns the other files, and the number of pieces of ballast.
async fn prepare(name: &str) -> Result<(Connection, Vec<StoredFile>, u32)> {
    let connection = Connection::open(name).await?;
    let database = connection.database()?;
    let mut files = Vec::new();
    for file in records::list(&database).await? {
        match file.id.kind {
            FileKind::Temp => records::remove(&database, file.id).await?,
            _ => files.push(file),
        }
    }
    Ok((connection, files, records::count_ballast(&database).await?))
}

impl IndexedDbStore {
    pub async fn open(name: String, listener: Listener) -> std::result::Result<(Self, Vec<StoredFile>), String> {
        let (connection, files, ballast_pieces) = within(6 * TIMEOUT_MS, prepare(&name))
            .await
            .map_err(|error| format!("cannot open the IndexedDB database \"{name}\": {}", error.reason()))?;
        let store = Self {
            sweeper: Sweeper::new(&name),
            name,
            connection,
            listener,
            surplus: RefCell::default(),
            open_block: RefCell::default(),
            ballast_pieces: ballast_pieces.into(),
            full: false.into(),
            stalled: 0.into(),
        };
        Ok((store, files))
    }

    pub async fn close(&self, wipe: bool) -> std::result::Result<(), String> {
        self.sweeper.cancel();
        self.connection.close();
        if !wipe {
            return Ok(());
        }
        let delete = async { Ok(Database::delete_by_name(&self.name)?.await?) };
        within(2 * TIMEOUT_MS, delete).await.map_err(StoreError::reason)
    }

    pub async fn perform(&self, request: Request) -> Outcome {
        match (self.attempt_until_certain(&request).await, request.operation) {
            (Ok(_), Operation::Append { offset, bytes }) => {
                if request.file.kind == FileKind::Journal {
                    self.open_block.borrow_mut().append(request.file, offset, &bytes);
                }
                if !request.essential {
                    self.set_full(false);
                }
                Outcome::Done(bytes)
            }
            (Ok(bytes), Operation::Read { .. }) => Outcome::Done(bytes),
            (Ok(nothing), Operation::Remove) => {
                self.sweeper.request();
                Outcome::Done(nothing)
            }
            (Err(error @ StoreError::Full), _) => {
                if !request.essential {
                    self.set_full(true);
                }
                self.sweeper.request();
                Outcome::Refused(error.reason())
            }
            (Err(error), _) => Outcome::Failed(error.reason()),
        }
    }

    /// While this takes more than one attempt the broker gives no receipts, and the status says so.
    async fn attempt_until_certain(&self, request: &Request) -> Result<Vec<u8>> {
        let mut attempts = 1;
        let result = loop {
            match within(attempts * TIMEOUT_MS, self.attempt(request, attempts > 1)).await {
                Err(StoreError::Uncertain(_)) if attempts == 1 => self.count_stalled(1),
                Err(StoreError::Uncertain(_)) => sleep(RETRY_PAUSE_MS).await,
                certain => break certain,
            }
            attempts += 1;
        };
        if attempts > 1 {
            self.count_stalled(-1);
        }
        result
    }

    async fn attempt(&self, request: &Request, is_retry: bool) -> Result<Vec<u8>> {
        // A quota error in reconnecting says nothing of the earlier attempt.
        if is_retry && self.reconnect_and_find(request).await.map_err(StoreError::never_full)? {
            return Ok(Vec::new());
        }
        let (database, file) = (&self.connection.database()?, request.file);
        match &request.operation {
            &Operation::Read { offset, length } => {
                return self.read(database, file, offset, length).await.map_err(StoreError::never_full);
            }
            Operation::Append { offset, bytes } if request.essential => {
                self.append_essential(database, file, *offset, bytes).await?;
            }
            Operation::Append { offset, bytes } => self.append_messages(database, file, *offset, bytes).await?,
            Operation::Remove => records::remove(database, file).await.map_err(StoreError::never_full)?,
        }
        Ok(Vec::new())
    }

    /// Connects afresh, and tells whether an earlier attempt at this request has appended its bytes after all.
    async fn reconnect_and_find(&self, request: &Request) -> Result<bool> {
        self.connection.reopen().await?;
        let Operation::Append { offset, .. } = request.operation else { return Ok(false) };
        // These reads queue behind the earlier transaction, so that one cannot land afterwards.
        let database = self.connection.database()?;
        self.ballast_pieces.set(records::count_ballast(&database).await?);
        records::extends_past(&database, request.file, offset).await
    }

    async fn read(&self, database: &Database, file: FileId, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length as usize);
        for cache in [&self.open_block, &self.surplus] {
            if let Some(cached) = cache.borrow().starting_at(file, offset) {
                bytes.extend_from_slice(&cached[..cached.len().min(length as usize)]);
                break;
            }
        }
        let missing = offset + bytes.len() as u64..offset + length;
        if !missing.is_empty() {
            let surplus = records::read(database, file, missing, &mut bytes).await?;
            if (bytes.len() as u64) < length {
                return Err(StoreError::Lost("part of it is gone".into()));
            }
            self.surplus.replace(CachedRange::new(file, offset + length, surplus));
        }
        Ok(bytes)
    }

    /// New messages come only after the ballast, so that there is always room to make for their acks.
    async fn append_messages(&self, database: &Database, file: FileId, offset: u64, bytes: &[u8]) -> Result<()> {
        let filled = offset % BLOCK_BYTES;
        let joins_block = filled > 0 && filled + bytes.len() as u64 >= BLOCK_BYTES;
        let pieces = self.ballast_pieces.get();
        if pieces == 0 || (joins_block && pieces < MOST_BALLAST_PIECES) {
            records::add_ballast(database, pieces).await?;
            self.ballast_pieces.set(pieces + 1);
        }
        let head = if joins_block { self.read(database, file, offset - filled, filled).await? } else { Vec::new() };
        records::append(database, file, offset, bytes, (joins_block || filled == 0).then_some(&head)).await
    }

    async fn append_essential(&self, database: &Database, file: FileId, offset: u64, bytes: &[u8]) -> Result<()> {
        loop {
            match records::append(database, file, offset, bytes, None).await {
                Err(StoreError::Full) if self.ballast_pieces.get() > 0 => records::drop_ballast(database).await?,
                result => return result,
            }
            self.ballast_pieces.set(0);
        }
    }

    fn count_stalled(&self, change: i32) {
        self.stalled.update(|stalled| stalled + change);
        self.report_health();
    }

    fn set_full(&self, full: bool) {
        if self.full.replace(full) != full {
            self.report_health();
        }
    }

    fn report_health(&self) {
        self.listener.store_changed(match (self.stalled.get(), self.full.get()) {
            (0, false) => "ok",
            (0, true) => "full",
            _ => "degraded",
        });
    }
}
