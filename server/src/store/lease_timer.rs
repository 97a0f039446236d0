//! How long a broker may go on using a store that others wait for.

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// When this broker's lease runs out. Once it has, it cannot be extended.
#[derive(Clone)]
pub struct LeaseTimer(watch::Sender<Instant>);

impl LeaseTimer {
    pub(super) fn until(end: Instant) -> Self {
        Self(watch::Sender::new(end))
    }

    /// Asks the clock, so that a process that was paused knows before any of its timers has fired.
    pub fn is_held(&self) -> bool {
        let end = self.0.borrow();
        Instant::now() < *end
    }

    /// Waits until the lease has run out.
    pub async fn lost(&self) {
        let mut changes = self.0.subscribe();
        while self.is_held() {
            let end = *changes.borrow_and_update();
            let _ = timeout_at(end, changes.changed()).await;
        }
    }

    pub(super) fn extend(&self, new_end: Instant) {
        self.0.send_modify(|end| {
            if Instant::now() < *end {
                *end = new_end;
            }
        });
    }

    pub(super) fn end(&self) {
        self.0.send_modify(|end| *end = Instant::now().min(*end));
    }
}
