//! One term as master, on a thread of its own so that a busy broker does not delay its renewals.
//!
//! The lease, writes, reads and the dropping of tables each have a connection, so that none waits behind another.

use super::lease::Lease;
use super::schema::{self, Catalog};
use super::session::{RETRY_PAUSE, Reconnecting, Trouble, patience_for};
use super::{Database, sweeper::sweep, writer::Writer};
use crate::store::{Job, Reply, files::Archive};
use mantou_core::store::{FileId, Outcome, StoredFile};
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc::UnboundedReceiver, oneshot};
use tokio_postgres::Client;

/// A read.
pub(super) struct Read {
    pub file: FileId,
    pub offset: u64,
    pub length: u64,
    pub reply: Reply,
}

/// The thread's ends of its channels. The term ends when `writes` is closed and done.
pub(super) struct Channels {
    pub writes: UnboundedReceiver<Job>,
    pub reads: UnboundedReceiver<Read>,
    pub opened: oneshot::Sender<Result<Vec<StoredFile>, Trouble>>,
}

/// What the connections of a term share.
pub(super) struct Term {
    pub database: Database,
    pub lease: Lease,
    pub archive: Option<Arc<Archive>>,
    pub epoch: AtomicI64,
    pub removed: Notify,
    catalog: Mutex<Catalog>,
}

impl Term {
    pub fn new(database: Database, lease: Lease, archive: Option<Arc<Archive>>) -> Self {
        Self { database, lease, archive, epoch: AtomicI64::new(0), removed: Notify::new(), catalog: Mutex::default() }
    }

    pub fn catalog(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock().expect("no holder of the lock panics")
    }

    /// Serves until the store is dropped, and hands the lease over; or until the lease is lost.
    pub async fn run(&self, channels: Channels) {
        let mut session = Reconnecting::new(&self.database);
        tokio::select! {
            biased;
            () = self.lease.timer.lost() => return,
            () = self.lease.keep(&mut session) => return,
            () = self.serve(channels) => {}
        }
        if self.lease.timer.is_held() {
            self.lease.release(&mut session).await;
        }
    }

    async fn serve(&self, Channels { mut writes, reads, opened }: Channels) {
        let writer = match Writer::connect(self, None).await {
            Ok(writer) => writer,
            Err(trouble @ Trouble::Lasting(_)) if self.lease.timer.is_held() => {
                return drop(opened.send(Err(trouble)));
            }
            Err(trouble) => return tracing::warn!("cannot open the store: {trouble}"),
        };
        let _ = opened.send(Ok(schema::stored_files(&self.catalog())));
        tokio::select! {
            () = writer.run(self, &mut writes) => {}
            _ = async { tokio::join!(self.read(reads), sweep(self)) } => {}
        }
    }

    async fn read(&self, mut reads: UnboundedReceiver<Read>) {
        let mut session = Reconnecting::new(&self.database);
        while let Some(Read { file, offset, length, reply }) = reads.recv().await {
            let read = async |client: &Client| {
                let table = schema::locate(&self.catalog(), file, offset, length)?;
                schema::read(client, table, offset, length).await
            };
            reply.send(loop {
                match session.run(patience_for(length), read).await {
                    Ok(bytes) => break Outcome::Done(bytes),
                    Err(Trouble::Lasting(cause)) => break Outcome::Failed(cause),
                    Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                }
            });
        }
    }
}
