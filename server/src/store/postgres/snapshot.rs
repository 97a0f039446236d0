//! A store's files as they were at one moment, read beside a running master.

use super::schema::{self, Catalog};
use super::session::{Session, Trouble, patience_for, within};
use super::{Database, cannot_use};
use crate::store::{Job, Store};
use anyhow::Context;
use mantou_core::store::{Operation, Outcome, StoredFile};
use std::sync::Arc;
use tokio::runtime::Handle;

/// Keeps `mantou_drop` from dropping tables until this session ends, then fixes the moment.
const FREEZE: &str = "
    SET LOCAL lock_timeout = 0;
    SELECT pg_advisory_lock_shared('mantou_files'::regclass::bigint)";

/// Needs no lease and writes nothing. Files only grow, so their lengths are all that must be remembered.
pub struct PostgresSnapshot {
    session: Arc<Session>,
    catalog: Catalog,
    runtime: Handle,
}

impl PostgresSnapshot {
    /// Takes a snapshot.
    pub async fn take(database: &Database) -> anyhow::Result<Self> {
        let take = async {
            let session = Session::open(database).await?;
            if !schema::exists(&session).await? {
                return Err(Trouble::Lasting("it holds no store".into()));
            }
            session.batch_execute(FREEZE).await?;
            session.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
            let catalog = schema::catalog(&session).await?;
            session.batch_execute("COMMIT").await?;
            Ok(Self { session: session.into(), catalog, runtime: Handle::current() })
        };
        take.await.with_context(|| cannot_use(database))
    }
}

impl Store for PostgresSnapshot {
    fn files(&self) -> Vec<StoredFile> {
        schema::stored_files(&self.catalog)
    }

    fn submit(&self, Job { file, operation, reply, .. }: Job) {
        let Operation::Read { offset, length } = operation else {
            return reply.send(Outcome::Failed("a snapshot cannot be changed".into()));
        };
        let (session, table) = (self.session.clone(), schema::locate(&self.catalog, file, offset, length));
        self.runtime.spawn(async move {
            let read = within(patience_for(length), async { schema::read(&session, table?, offset, length).await });
            reply.send(read.await.map_or_else(|trouble| Outcome::Failed(trouble.to_string()), Outcome::Done));
        });
    }
}
