//! The IndexedDB store: what to do when a transaction is refused, fails or never ends.

use super::records::{self, BLOCK_BYTES, OBJECT_STORE};
use super::stretch::Stretch;
use super::sweeper::Sweeper;
use crate::{clock, listener::Listener};
use futures_lite::future::or;
use indexed_db_futures::database::Database;
use indexed_db_futures::error::{Error, OpenDbError};
use indexed_db_futures::internals::SystemRepr;
use indexed_db_futures::prelude::*;
use mantou_core::store::{FileId, FileKind, Operation, Outcome, Request, StoredFile};
use std::cell::{Cell, RefCell};
use wasm_bindgen::prelude::*;
use web_sys::{DomException, IdbDatabase};

/// How long the first attempt at anything may take. Each later one gets as much again, for a disk that is only slow.
const PATIENCE_MS: u32 = 5000;
const RETRY_PAUSE_MS: u32 = 500;

/// Joining a block leaves a block of garbage, which Chromium does not count against the quota until it is overdrawn.
/// So the ballast grows by as much, until it matches what a sweep can leave behind.
const MOST_BALLAST_PIECES: u32 = 9;

pub struct IndexedDbStore {
    name: String,
    /// `None` once the store is closed.
    database: RefCell<Option<Database>>,
    ballast_pieces: Cell<u32>,
    sweeper: Sweeper,
    /// What the last read got beyond its range. The next one mostly begins with it.
    surplus: RefCell<Stretch>,
    /// The journal's last block, which is needed again when it is joined.
    open_block: RefCell<Stretch>,
    /// Whether the last append of new messages was refused.
    full: Cell<bool>,
    /// Requests whose first attempt has failed, and that are still trying.
    stalled: Cell<u32>,
    listener: Listener,
}

/// Why an attempt did not succeed.
enum Setback {
    /// The quota is used up, and the transaction left nothing behind.
    Full,
    /// Stored data is gone, so trying again is of no use.
    Lost(String),
    /// Anything else. A write may have landed or not.
    Unknown(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        let Error::DomException(exception) = error else { return Self::Unknown("IndexedDB failed".into()) };
        let exception = DomException::from(exception);
        match exception.name().as_str() {
            "QuotaExceededError" => Self::Full,
            "NotReadableError" => Self::Lost(exception.message()),
            _ => Self::Unknown(exception.message()),
        }
    }
}

impl From<OpenDbError> for Setback {
    fn from(error: OpenDbError) -> Self {
        match error {
            OpenDbError::Base(error) => error.into(),
            _ => Self::Unknown("IndexedDB is not available".into()),
        }
    }
}

impl Setback {
    fn reason(self) -> String {
        match self {
            Self::Full => "the browser's storage quota is exceeded (QuotaExceededError)".into(),
            Self::Lost(reason) | Self::Unknown(reason) => reason,
        }
    }
}

async fn time_out<T>(delay_ms: u32) -> Result<T, Setback> {
    clock::sleep(delay_ms).await;
    Err(Setback::Unknown("IndexedDB does not answer".into()))
}

/// Opens a database. One that has to be made gets the object store only if `create` is set.
async fn connect(name: &str, create: bool) -> Result<Database, Setback> {
    let opening = Database::open(name).build()?;
    if create {
        // The crate's own upgrade hook would add 8 kB of number formatting to the download.
        let request = opening.as_sys().clone();
        let add_store =
            move || request.result()?.unchecked_into::<IdbDatabase>().create_object_store(OBJECT_STORE).map(drop);
        opening.as_sys().set_onupgradeneeded(Some(Closure::once_into_js(add_store).unchecked_ref()));
    }
    let database = opening.await?;
    if !database.as_sys().object_store_names().contains(OBJECT_STORE) {
        if create {
            database.close();
            return Err(Setback::Lost("it belongs to something else; give the broker another name".into()));
        }
        database.delete()?.await?;
        return Err(Setback::Lost("its database was deleted".into()));
    }
    // Whoever deletes the database, as a browser's "clear site data" does, must not wait for this connection.
    let connection = database.clone();
    let let_go = Closure::once_into_js(move || connection.close());
    database.as_sys().set_onversionchange(Some(let_go.unchecked_ref()));
    Ok(database)
}

impl IndexedDbStore {
    pub async fn open(name: String, listener: Listener) -> Result<(Self, Vec<StoredFile>), String> {
        let store = Self {
            sweeper: Sweeper::new(&name),
            surplus: RefCell::default(),
            open_block: RefCell::default(),
            name,
            database: None.into(),
            ballast_pieces: 0.into(),
            full: false.into(),
            stalled: 0.into(),
            listener,
        };
        let prepared = or(store.prepare(), time_out(6 * PATIENCE_MS)).await;
        match prepared {
            Ok(files) => Ok((store, files)),
            Err(setback) => {
                store.replace_database(None);
                Err(["cannot open the IndexedDB database \"", &store.name, "\": ", &setback.reason()].concat())
            }
        }
    }

    async fn prepare(&self) -> Result<Vec<StoredFile>, Setback> {
        let database = connect(&self.name, true).await?;
        self.replace_database(Some(database.clone()));
        let mut files = records::list(&database).await?;
        for file in files.extract_if(.., |file| file.id.kind == FileKind::Temp) {
            records::remove(&database, file.id).await?;
        }
        self.ballast_pieces.set(records::count_ballast(&database).await?);
        Ok(files)
    }

    pub async fn close(&self, wipe: bool) -> Result<(), String> {
        self.replace_database(None);
        self.sweeper.cancel();
        if !wipe {
            return Ok(());
        }
        let delete = async { Ok(Database::delete_by_name(&self.name)?.await?) };
        or(delete, time_out(2 * PATIENCE_MS)).await.map_err(Setback::reason)
    }

    fn replace_database(&self, database: Option<Database>) {
        if let Some(old) = self.database.replace(database) {
            old.close();
        }
    }

    /// Tries until the outcome is known. Meanwhile the broker issues no receipts, and the status says so.
    pub async fn perform(&self, request: Request) -> Outcome {
        let mut attempts = 0;
        let result = loop {
            attempts += 1;
            match or(self.attempt(&request, attempts > 1), time_out(attempts * PATIENCE_MS)).await {
                Err(Setback::Unknown(_)) if attempts == 1 => self.count_stalled(1),
                Err(Setback::Unknown(_)) => clock::sleep(RETRY_PAUSE_MS).await,
                known => break known,
            }
        };
        if attempts > 1 {
            self.count_stalled(-1);
        }
        if matches!(result, Err(Setback::Full)) || matches!(request.operation, Operation::Remove) {
            self.sweeper.request();
        }
        match (result, request.operation) {
            (Ok(_), Operation::Append { offset, bytes }) => {
                if request.file.kind == FileKind::Journal {
                    self.open_block.borrow_mut().append(request.file, offset, &bytes);
                }
                Outcome::Done(bytes)
            }
            (Ok(bytes), _) => Outcome::Done(bytes),
            (Err(full @ Setback::Full), Operation::Append { .. }) => Outcome::Refused(full.reason()),
            (Err(setback), _) => Outcome::Failed(setback.reason()),
        }
    }

    fn count_stalled(&self, change: i32) {
        self.stalled.update(|stalled| stalled.saturating_add_signed(change));
        self.report_health();
    }

    fn set_full(&self, full: bool) {
        if self.full.replace(full) != full {
            self.report_health();
        }
    }

    fn report_health(&self) {
        self.listener.store_changed(match (self.stalled.get(), self.full.get()) {
            (1.., _) => "degraded",
            (0, true) => "full",
            (0, false) => "ok",
        });
    }

    async fn attempt(&self, request: &Request, again: bool) -> Result<Vec<u8>, Setback> {
        if again && self.database.borrow().is_some() {
            let reopened = connect(&self.name, false).await?;
            let still_wanted = self.database.borrow().is_some();
            if still_wanted { self.replace_database(Some(reopened)) } else { reopened.close() }
        }
        let database = self.database.borrow().clone().ok_or_else(|| Setback::Lost("it is closed".into()))?;
        let file = request.file;
        match request.operation {
            Operation::Read { offset, length } => return self.read(&database, file, offset, length).await,
            // The look queues behind the earlier transaction, so that one cannot land afterwards.
            Operation::Append { offset, .. } if again && records::extends_past(&database, file, offset).await? => {}
            Operation::Append { offset, ref bytes } if request.essential => {
                self.append_essential(&database, file, offset, bytes).await?;
            }
            Operation::Append { offset, ref bytes } => {
                let result = self.append_messages(&database, file, offset, bytes).await;
                self.set_full(matches!(result, Err(Setback::Full)));
                result?;
            }
            // A removal cannot be refused, so it is tried again.
            Operation::Remove => records::remove(&database, file).await.map_err(|_| Setback::Unknown(String::new()))?,
        }
        Ok(Vec::new())
    }

    async fn read(&self, database: &Database, file: FileId, offset: u64, length: u64) -> Result<Vec<u8>, Setback> {
        let recall = |known: &RefCell<Stretch>| known.borrow().starting_at(file, offset).map(<[u8]>::to_vec);
        let mut bytes = recall(&self.open_block).or_else(|| recall(&self.surplus)).unwrap_or_default();
        if (bytes.len() as u64) < length {
            bytes.append(&mut records::read(database, file, offset + bytes.len() as u64, offset + length).await?);
        }
        if (bytes.len() as u64) < length {
            return Err(Setback::Lost("part of it is gone".into()));
        }
        self.surplus.replace(Stretch::new(file, offset + length, bytes.split_off(length as usize)));
        Ok(bytes)
    }

    /// New messages come only after the ballast, so that there is always room to make for their acks.
    async fn append_messages(
        &self,
        database: &Database,
        file: FileId,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Setback> {
        let filled = offset % BLOCK_BYTES;
        let joins_block = filled > 0 && filled + bytes.len() as u64 >= BLOCK_BYTES;
        let pieces = self.ballast_pieces.get();
        if pieces == 0 || (joins_block && pieces < MOST_BALLAST_PIECES) {
            records::add_ballast(database, pieces).await?;
            self.ballast_pieces.set(pieces + 1);
        }
        let head = if joins_block { self.read(database, file, offset - filled, filled).await? } else { Vec::new() };
        Ok(records::append(database, file, offset, bytes, (joins_block || filled == 0).then_some(&head)).await?)
    }

    async fn append_essential(
        &self,
        database: &Database,
        file: FileId,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Setback> {
        match records::append(database, file, offset, bytes, None).await.map_err(Setback::from) {
            Err(Setback::Full) if self.ballast_pieces.replace(0) > 0 => {
                records::drop_ballast(database).await?;
                Ok(records::append(database, file, offset, bytes, None).await?)
            }
            result => result,
        }
    }
}
