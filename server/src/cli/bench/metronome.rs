//! Paces a load in bursts, one to a millisecond.
//!
//! The runtime's own timers are up to a millisecond late, which would count as the broker's latency. Spinning would use
//! up a virtual machine's share of its host, which then pauses the broker too.

use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Notify;

/// Beats until it is dropped.
pub struct Metronome {
    started: Instant,
    rate: u64,
    beats: Arc<Notify>,
}

impl Metronome {
    /// For `rate` messages a second, from `started` on.
    pub fn start(started: Instant, rate: u32) -> Self {
        let beats = Arc::new(Notify::new());
        let listened = Arc::downgrade(&beats);
        std::thread::spawn(move || {
            while let Some(beats) = listened.upgrade() {
                let next = started + Duration::from_millis(started.elapsed().as_millis() as u64 + 1);
                std::thread::sleep(next.saturating_duration_since(Instant::now()));
                beats.notify_waiters();
            }
        });
        Self { started, rate: rate.into(), beats }
    }

    /// The beat on which the message at this position is to be sent.
    #[inline]
    pub fn due(&self, position: u64) -> Instant {
        self.started + Duration::from_millis(position * 1000 / self.rate)
    }

    /// Returns at `due`, or on a beat before it.
    pub async fn approach(&self, due: Instant) {
        let beat = self.beats.notified();
        if Instant::now() < due {
            beat.await;
        }
    }
}
