//! Drops the tables of removed files, once they are archived and no backup is reading them.

use super::schema;
use super::session::{Reconnecting, Trouble};
use super::term::Term;
use mantou_core::store::{FileId, FileKind};
use std::{sync::atomic::Ordering, time::Duration};
use tokio_postgres::{Client, types::Type};

/// How often a table that could not go is tried again.
const PAUSE: Duration = Duration::from_secs(2);
/// Enough to copy the largest segment to a slow archive.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) async fn sweep(term: &Term) {
    let mut session = Reconnecting::new(&term.database);
    let mut reported = None;
    while term.lease.timer.is_held() {
        match session.run(PATIENCE, async |client| drop_next(term, client).await).await {
            Ok(true) => continue,
            Err(Trouble::Lasting(cause)) if reported.as_ref() != Some(&cause) => {
                tracing::warn!("the tables of finished segments stay for now: {}", reported.insert(cause));
            }
            _ => {}
        }
        let _ = tokio::time::timeout(PAUSE, term.removed.notified()).await;
    }
}

/// Says whether a table was dropped.
async fn drop_next(term: &Term, client: &Client) -> Result<bool, Trouble> {
    let oldest = "SELECT id, former_name FROM mantou_files WHERE name IS NULL ORDER BY id LIMIT 1";
    let Some(row) = client.query_typed_opt(oldest, &[]).await? else { return Ok(false) };
    let (id, name): (i64, Option<&str>) = (row.try_get(0)?, row.try_get(1)?);
    let journal = name.and_then(|name| name.parse().ok()).filter(|file: &FileId| file.kind == FileKind::Journal);
    let epoch = term.epoch.load(Ordering::Relaxed);
    let parameters = [(&epoch as _, Type::INT8), (&id as _, Type::INT8)];
    if let Some((archive, file)) = term.archive.clone().zip(journal) {
        let table = schema::measure(client, id).await?;
        let bytes = schema::read(client, table, 0, table.length).await?;
        let added = tokio::task::spawn_blocking(move || archive.add(file, &bytes)).await;
        let added = added.unwrap_or_else(|panic| Err(panic.into()));
        added.map_err(|error| Trouble::Lasting(format!("cannot archive {file}: {error}")))?;
        let archived = "UPDATE mantou_files SET former_name = NULL FROM mantou_fence($1) WHERE id = $2";
        client.execute_typed(archived, &parameters).await?;
    }
    Ok(client.query_typed_one("SELECT mantou_drop($1, $2)", &parameters).await?.try_get(0)?)
}
