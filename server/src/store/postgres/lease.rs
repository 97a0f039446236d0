//! The lease: one row that says which broker is the master.
//!
//! The row expires by the database's clock. Its holder counts from before it asked, on its own clock, so it stops
//! before a standby can start. Safety rests on neither clock: each write checks the epoch, which a takeover raises.
//!
//! These statements use the simple protocol. One message is then one whole transaction, so a broker that is paused or
//! cut off cannot leave the row locked.

use super::session::{PATIENCE, RETRY_PAUSE, Reconnecting, Trouble};
use super::{Database, schema};
use crate::store::LeaseTimer;
use anyhow::Context;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_postgres::{Client, SimpleQueryMessage};

/// How many renewals are tried in the time of one lease.
const RENEWALS_PER_LEASE: u32 = 8;

/// Ends the sessions that are stuck in the middle of a write, as those of a master that is cut off can be.
const EVICT_WRITERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relation = 'mantou_lease'::regclass AND mode = 'RowShareLock'";

/// Why the lease cannot be taken yet.
pub(super) enum Obstacle {
    Held,
    Trouble(Trouble),
}

/// A lease that was taken.
pub(super) struct Lease {
    /// Random hexadecimal digits, new for each term as master.
    holder: String,
    duration: Duration,
    pub timer: LeaseTimer,
}

impl Lease {
    /// Takes the lease as soon as it is free. `on_wait` is told why not yet, and may give up with an error.
    pub async fn take(
        database: &Database,
        mut on_wait: impl FnMut(Obstacle) -> Result<(), Trouble>,
    ) -> anyhow::Result<Self> {
        let holder = format!("{:016x}", getrandom::u64().context("cannot get random bytes")?);
        let statement = format!(
            "UPDATE mantou_lease SET epoch = epoch + 1, holder = '{holder}', holder_address = inet_client_addr(), {}
             WHERE expires_at <= clock_timestamp() OR holder = '{holder}' RETURNING epoch",
            extension(database.lease)
        );
        let mut session = Reconnecting::new(database);
        loop {
            let attempt = async |client: &Client| {
                schema::ensure(client).await?;
                let asked = Instant::now();
                Ok(raise_epoch(client, &statement).await?.map(|_| LeaseTimer::until(asked + database.lease)))
            };
            match session.run(PATIENCE, attempt).await {
                Ok(Some(timer)) => return Ok(Self { holder, duration: database.lease, timer }),
                Ok(None) | Err(Trouble::Blocked(_)) => on_wait(Obstacle::Held)?,
                Err(trouble) => on_wait(Obstacle::Trouble(trouble))?,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Starts a new epoch, if the lease is still ours. Every earlier write has then ended, or will be refused.
    pub async fn next_epoch(&self, client: &Client) -> Result<i64, Trouble> {
        let statement =
            format!("UPDATE mantou_lease SET epoch = epoch + 1 WHERE holder = '{}' RETURNING epoch", self.holder);
        raise_epoch(client, &statement).await?.ok_or_else(|| self.give_up("another broker has taken the lease"))
    }

    /// Renews the lease until it is lost.
    pub async fn keep(&self, session: &mut Reconnecting<'_>) {
        // A renewal that a crash forgets only shortens the lease, so it need not wait for a busy disk.
        let statement = format!(
            "SET LOCAL synchronous_commit = off; UPDATE mantou_lease SET {} WHERE holder = '{}' RETURNING epoch",
            extension(self.duration),
            self.holder
        );
        let mut failing = false;
        while self.timer.is_held() {
            let asked = Instant::now();
            let renewal = session.run(self.duration / 2, async |client| returned_epoch(client, &statement).await).await;
            match &renewal {
                Ok(Some(_)) => self.timer.extend(asked + self.duration),
                Ok(None) => drop(self.give_up("another broker has taken the lease")),
                Err(trouble) if !failing => tracing::warn!("cannot renew the lease: {trouble}"),
                Err(_) => {}
            }
            failing = renewal.is_err();
            sleep(if failing { RETRY_PAUSE } else { self.duration / RENEWALS_PER_LEASE }).await;
        }
    }

    /// Frees the lease, so that a standby need not wait for it to expire.
    pub async fn release(&self, session: &mut Reconnecting<'_>) {
        let statement = format!(
            "UPDATE mantou_lease SET holder = NULL, expires_at = '-infinity' WHERE holder = '{}' RETURNING epoch",
            self.holder
        );
        let release = async |client: &Client| returned_epoch(client, &statement).await;
        // The connection may have been cut since the last renewal, so a failure gets one more try on a new one.
        if session.run(self.duration / 2, release).await.is_err()
            && let Err(trouble) = session.run(self.duration / 2, release).await
        {
            tracing::warn!("cannot hand the lease over, so it will expire: {trouble}");
        }
    }

    /// Gives the lease up at once.
    pub fn give_up(&self, reason: &str) -> Trouble {
        tracing::warn!("{reason}");
        self.timer.end();
        Trouble::Lasting(reason.into())
    }
}

fn extension(duration: Duration) -> String {
    format!("expires_at = clock_timestamp() + interval '{} milliseconds'", duration.as_millis())
}

async fn raise_epoch(client: &Client, statement: &str) -> Result<Option<i64>, Trouble> {
    let result = returned_epoch(client, statement).await;
    if matches!(result, Err(Trouble::Blocked(_))) {
        client.batch_execute(EVICT_WRITERS).await?;
    }
    result
}

async fn returned_epoch(client: &Client, statement: &str) -> Result<Option<i64>, Trouble> {
    Ok(client.simple_query(statement).await?.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
        _ => None,
    }))
}
