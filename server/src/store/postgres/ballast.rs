//! Disk space held back, so that a full database still has room for the acks that will empty it.

use super::schema::ROW_BYTES;
use super::session::Trouble;
use std::time::{Duration, Instant};
use tokio_postgres::Client;

/// Half a mebibyte, which holds many thousands of acks.
const ROWS: u32 = 64;
/// How long after the disk was full to look for room again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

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
            Self::Released(at) if at.elapsed() < RETRY_AFTER => return Err(Trouble::Full("only acks fit".into())),
            _ => *self = Self::Unknown,
        }
        let fill = format!(
            "INSERT INTO mantou_ballast SELECT repeat('0', {ROW_BYTES})::bytea
             FROM mantou_fence({epoch}), generate_series(1, {ROWS}) WHERE NOT EXISTS (SELECT FROM mantou_ballast)"
        );
        client.batch_execute(&fill).await?;
        *self = Self::Laid;
        Ok(())
    }

    /// Gives the space back. Returns whether there may have been any to give.
    pub async fn release(&mut self, client: &Client, epoch: i64) -> Result<bool, Trouble> {
        if matches!(self, Self::Released(_)) {
            return Ok(false);
        }
        if matches!(self, Self::Laid) {
            tracing::warn!("the database's disk is full: new messages wait, acks go on");
        }
        *self = Self::Released(Instant::now());
        client.batch_execute(&format!("SELECT mantou_fence({epoch}); TRUNCATE mantou_ballast")).await?;
        Ok(true)
    }
}
