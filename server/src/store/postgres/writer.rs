//! Appends and removals, one at a time on one connection.
//!
//! After any trouble with that connection the outcome of the last write is unknown, and its statement may still be on
//! its way. The next connection starts a new epoch, which waits for that statement or shuts it out, and then looks.

use super::ballast::Ballast;
use super::schema::{self, ROW_BYTES, Table};
use super::session::{PATIENCE, RETRY_PAUSE, Session, Trouble, patience_for, within};
use super::term::Term;
use crate::store::Job;
use mantou_core::store::{FileId, FileKind, Operation, Outcome};
use std::{collections::HashMap, sync::atomic::Ordering, time::Duration};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_postgres::{Statement, types::Type};

/// How long listing the files of a large store may take.
const LISTING_PATIENCE: Duration = Duration::from_secs(60);

/// An append was refused, and none of it was committed.
struct NoRoom(String);

/// A connection that no earlier write can overtake.
pub(super) struct Writer {
    session: Session,
    epoch: i64,
    ballast: Ballast,
    /// The latest table of each kind of file, and the statement that appends to it.
    inserts: HashMap<FileKind, (i64, Statement)>,
}

impl Writer {
    /// Connects, and brings the term's catalog up to date. Only `in_doubt` may differ from what it was.
    pub async fn connect(term: &Term, in_doubt: Option<FileId>) -> Result<Self, Trouble> {
        let session = Session::open(&term.database).await?;
        if !term.lease.timer.is_held() {
            return Err(Trouble::Lasting("the lease has run out".into()));
        }
        let epoch = within(PATIENCE, term.lease.next_epoch(&session)).await?;
        term.epoch.store(epoch, Ordering::Relaxed);
        let found = within(LISTING_PATIENCE, schema::catalog(&session)).await?;
        let mut known = term.catalog();
        let intact = |(file, table): (&FileId, &Table)| match found.get(file) {
            Some(now) if Some(*file) == in_doubt => now.id != table.id || now.length >= table.length,
            now => Some(*file) == in_doubt || now == Some(table),
        };
        if !known.iter().all(intact) {
            return Err(term.lease.give_up("the database has lost commits, as an asynchronous replica can"));
        }
        *known = found;
        Ok(Self { session, epoch, ballast: Ballast::default(), inserts: HashMap::new() })
    }

    /// Does the jobs in order, each until its outcome is known or the lease is lost.
    pub async fn run(self, term: &Term, jobs: &mut UnboundedReceiver<Job>) {
        let mut writer = Some(self);
        while let Some(job) = jobs.recv().await {
            let outcome = loop {
                if !term.lease.timer.is_held() {
                    return;
                }
                match Self::attempt(&mut writer, term, &job).await {
                    Ok(Ok(())) => break Outcome::Done(reusable_buffer(job.operation)),
                    Ok(Err(NoRoom(cause))) => break Outcome::Refused(format!("the database's disk is full: {cause}")),
                    Err(Trouble::Lasting(cause)) => break Outcome::Failed(cause),
                    Err(trouble) if writer.take().is_some() => tracing::warn!("a write is in doubt: {trouble}"),
                    Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                }
            };
            job.reply.send(outcome);
        }
    }

    async fn attempt(slot: &mut Option<Self>, term: &Term, job: &Job) -> Result<Result<(), NoRoom>, Trouble> {
        let (writer, looked) = match slot {
            Some(writer) => (writer, false),
            None => (slot.insert(Self::connect(term, Some(job.file)).await?), true),
        };
        let Operation::Append { offset, bytes } = &job.operation else {
            return within(PATIENCE, writer.remove(term, job.file)).await.map(Ok);
        };
        // A first append needs no look: doing it again replaces the file.
        let landed = |table: &Table| table.length == offset + bytes.len() as u64;
        if looked && *offset > 0 && term.catalog().get(&job.file).is_some_and(landed) {
            return Ok(Ok(()));
        }
        within(patience_for(bytes.len() as u64), writer.append_if_room(term, job, *offset, bytes)).await
    }

    async fn append_if_room(
        &mut self,
        term: &Term,
        job: &Job,
        offset: u64,
        bytes: &[u8],
    ) -> Result<Result<(), NoRoom>, Trouble> {
        // A compaction would fill the little room that the ballast leaves, and then no ack could be written.
        let may_use_reserve = job.essential && job.file.kind == FileKind::Journal;
        loop {
            let append = async {
                if !may_use_reserve {
                    self.ballast.lay(&self.session, self.epoch).await?;
                }
                self.append(term, job.file, offset, bytes).await
            };
            let cause = match append.await {
                Err(Trouble::Full(cause)) => cause,
                result => return result.map(Ok),
            };
            let released = self.ballast.release(&self.session, self.epoch).await?;
            let table = term.catalog().get(&job.file).copied();
            let cleaned_up = match table {
                Some(_) if offset == 0 => self.remove(term, job.file).await,
                // The insert filled pages before it failed.
                Some(table) if released => {
                    self.session.batch_execute(&format!("VACUUM {table}")).await.map_err(Into::into)
                }
                _ => Ok(()),
            };
            if !matches!(cleaned_up, Err(Trouble::Full(_))) {
                cleaned_up?;
            }
            if !(released && may_use_reserve) {
                return Ok(Err(NoRoom(cause)));
            }
        }
    }

    async fn append(&mut self, term: &Term, file: FileId, offset: u64, bytes: &[u8]) -> Result<(), Trouble> {
        if offset == 0 {
            let parameters = [(&self.epoch as _, Type::INT8), (&file.to_string() as _, Type::TEXT)];
            let id = self.session.query_typed_one("SELECT mantou_create($1, $2)", &parameters).await?.try_get(0)?;
            term.catalog().insert(file, Table { id, length: 0 });
        }
        let table = term.catalog().get(&file).copied().filter(|table| table.length == offset);
        let table = table.ok_or_else(|| Trouble::Lasting(format!("the file does not end at byte {offset}")))?;
        let insert = self.insert_statement(file, table).await?;
        self.session.execute(&insert, &[&self.epoch, &(offset as i64), &bytes]).await?;
        term.catalog().insert(file, Table { length: offset + bytes.len() as u64, ..table });
        Ok(())
    }

    async fn insert_statement(&mut self, file: FileId, table: Table) -> Result<Statement, Trouble> {
        if let Some((_, statement)) = self.inserts.get(&file.kind).filter(|(id, _)| *id == table.id) {
            return Ok(statement.clone());
        }
        let insert = format!(
            "INSERT INTO {table} SELECT $2 + skip, substring($3 FROM skip + 1 FOR {ROW_BYTES})
             FROM mantou_fence($1), generate_series(0, length($3) - 1, {ROW_BYTES}) AS skip"
        );
        let statement = self.session.prepare_typed(&insert, &[Type::INT8, Type::INT8, Type::BYTEA]).await?;
        self.inserts.insert(file.kind, (table.id, statement.clone()));
        Ok(statement)
    }

    async fn remove(&self, term: &Term, file: FileId) -> Result<(), Trouble> {
        let unname = "UPDATE mantou_files SET name = NULL, former_name = name FROM mantou_fence($1) WHERE name = $2";
        self.session.execute_typed(unname, &[(&self.epoch, Type::INT8), (&file.to_string(), Type::TEXT)]).await?;
        term.catalog().remove(&file);
        term.removed.notify_one();
        Ok(())
    }
}

fn reusable_buffer(operation: Operation) -> Vec<u8> {
    match operation {
        Operation::Append { bytes, .. } => bytes,
        _ => Vec::new(),
    }
}
