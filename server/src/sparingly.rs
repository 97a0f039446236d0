//! Keeps a trouble that goes on from flooding the log.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(10);

/// Lets one kind of log line through at most once in ten seconds.
pub struct Sparingly(Mutex<Option<Instant>>);

impl Sparingly {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Whether to log now.
    pub fn allows(&self) -> bool {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let allowed = last.is_none_or(|at| at.elapsed() >= INTERVAL);
        if allowed {
            *last = Some(Instant::now());
        }
        allowed
    }
}
