//! Disk space held back, so that a full database still has room for the acks that will empty it.
//!
//! It is a table that is made and dropped whole: on a full disk even TRUNCATE fails, since it starts new files.

use super::session::Trouble;
use std::time::{Duration, Instant};
use tokio_postgres::Client;

/// Rows of 100 bytes, which no compression shortens.
const ROWS: u32 = 15_000;
/// How long after the disk was full to look for room again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// After each refusal the core starts a new file, whose rows in PostgreSQL's catalog use up room until its next vacuum.
const REFUSAL_PAUSE: Duration = Duration::from_millis(200);

/// What one connection knows of `mantou_ballast`.
#[derive(Default)]
pub(super) enum Ballast {
    #[default]
    Unknown,
    Laid,
    Released(Instant),
}

impl Ballast {
    /// Makes sure that the ballast is there. Until it is, what room there is belongs to acks.
    pub async fn lay(&mut self, client: &Client, epoch: i64) -> Result<(), Trouble> {
        match self {
            Self::Laid => return Ok(()),
            Self::Released(at) if at.elapsed() < RETRY_AFTER => {
                tokio::time::sleep(REFUSAL_PAUSE).await;
                return Err(Trouble::Full("only acks fit".into()));
            }
            Self::Released(at) => *at = Instant::now(),
            Self::Unknown => {}
        }
        let create = format!(
            "SELECT mantou_fence({epoch});
             CREATE TABLE IF NOT EXISTS mantou_ballast AS SELECT ''::name AS filler FROM generate_series(1, {ROWS})"
        );
        client.batch_execute(&create).await?;
        *self = Self::Laid;
        Ok(())
    }

    /// Gives the space back. Returns whether there may have been any to give.
    pub async fn release(&mut self, client: &Client, epoch: i64) -> Result<bool, Trouble> {
        if matches!(self, Self::Released(_)) {
            return Ok(false);
        }
        client.batch_execute(&format!("SELECT mantou_fence({epoch}); DROP TABLE IF EXISTS mantou_ballast")).await?;
        tracing::warn!("the database's disk is full: new messages wait, acks go on");
        *self = Self::Released(Instant::now());
        Ok(true)
    }
}
