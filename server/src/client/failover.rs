//! Finds the broker that serves among several, again each time that one is lost.

use super::{Address, Dialer, Header, Session, session::Refusal};
use crate::printable::printable;
use std::time::{Duration, Instant};

const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(200);

/// A list of brokers to try in turn.
pub struct Failover {
    dialer: Dialer,
    addresses: Vec<Address>,
    connect_headers: Vec<Header>,
    patience: Duration,
    attempts: usize,
    failing_since: Option<Instant>,
}

impl Failover {
    /// Keeps trying `addresses`, of which there must be one at least, until they have failed for `patience`.
    pub fn new(dialer: Dialer, addresses: Vec<Address>, connect_headers: Vec<Header>, patience: Duration) -> Self {
        Self { dialer, addresses, connect_headers, patience, attempts: 0, failing_since: None }
    }

    /// Whether a lost connection is followed by another.
    pub fn reconnects(&self) -> bool {
        !self.patience.is_zero()
    }

    /// Logs in to the next broker that takes the login.
    pub async fn connect(&mut self) -> anyhow::Result<Session> {
        loop {
            let address = &self.addresses[self.attempts % self.addresses.len()];
            self.attempts += 1;
            match Session::open(&self.dialer, address, &self.connect_headers).await {
                Ok(session) => return Ok(session),
                Err(error) if is_passing(&error) && !self.attempts.is_multiple_of(self.addresses.len()) => {}
                Err(error) => self.endure(error).await?,
            }
        }
    }

    /// Notes that a broker is doing its job, which renews the patience.
    pub fn progressed(&mut self) {
        self.failing_since = None;
    }

    /// Gives `error` back if trying again is of no use, or has gone on long enough.
    pub async fn endure(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        let is_first = self.failing_since.is_none();
        if !is_passing(&error) || self.failing_since.get_or_insert_with(Instant::now).elapsed() >= self.patience {
            return Err(error);
        }
        if is_first {
            eprintln!("warning: {}; trying again", printable(&format!("{error:#}")));
        }
        tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
        Ok(())
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_none_or(|refusal| refusal.retry)
}
