//! The time of day.

use std::time::SystemTime;

/// Milliseconds since the Unix epoch.
pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
