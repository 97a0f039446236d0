//! Taking turns with other brokers at one PostgreSQL store.

use super::{Services, State, term};
use crate::store::Store;
use crate::store::postgres::{Candidate, Database};

/// Stands by, serves for as long as it holds the lease, and stands by again, until the server stops.
pub(super) async fn take_turns(services: &Services, url: &str) -> anyhow::Result<()> {
    let database = Database::parse(url)?;
    let settings = &services.settings;
    let mut candidate = Candidate::new(database.clone(), &settings.data_dir, settings.archive_dir.clone())?;
    loop {
        let elected = candidate.become_master(|| services.enter(State::Standby));
        let Some(store) = services.stop.run_until_cancelled(elected).await.transpose()? else { return Ok(()) };
        let lease_timer = store.lease_timer().expect("the store has a lease");
        tracing::info!(store = %database, "master: took the lease");
        tokio::select! {
            biased;
            () = lease_timer.lost() => {}
            // Without the lease the store fails its requests, which is no fault of the broker.
            result = term::serve(services, Box::new(store)) => if lease_timer.is_held() { return result },
        }
        tracing::warn!(store = %database, "lost the lease, so the STOMP ports are closed");
    }
}
