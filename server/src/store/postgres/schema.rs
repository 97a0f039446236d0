//! The tables: making them, checking their version, and reading the files in them.

use super::session::Trouble;
use futures_util::future::try_join_all;
use mantou_core::store::{FileId, StoredFile};
use std::{collections::BTreeMap, fmt};
use tokio_postgres::{Client, error::SqlState, types::Type};

/// The newest version of the schema that this release knows.
const VERSION: i32 = 1;
/// The most bytes of a file in one row, which then just fits a page of 8 KiB.
pub(super) const ROW_BYTES: u64 = 8100;

/// The table of one file. It prints as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub id: i64,
    pub length: u64,
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "mantou_file_{}", self.id)
    }
}

/// The files of a store.
pub(super) type Catalog = BTreeMap<FileId, Table>;

/// Each schema on the session's search path.
const SCHEMAS_ON_PATH: &str = "
    SELECT quote_ident(nspname) AS name, store.oid IS NOT NULL AS has_store,
        coalesce(has_table_privilege(store.oid, 'SELECT'), false) AS has_usable_store,
        store.oid IS NULL AND EXISTS (
            SELECT FROM pg_class WHERE relnamespace = space.oid AND relname ~ '^mantou_file_[0-9]+$'
        ) AS has_stray_files
    FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (nspname, place)
    JOIN pg_namespace AS space USING (nspname)
    LEFT JOIN pg_class AS store ON store.relnamespace = space.oid AND store.relname = 'mantou_schema'
    ORDER BY place";

/// A search path that leads to this store alone, whatever schemas are made later.
///
/// The server's own begins with `"$user"`, so a new schema with the role's name would hide the store.
pub(super) async fn find_search_path(client: &Client) -> Result<String, Trouble> {
    let rows = client.query_typed(SCHEMAS_ON_PATH, &[]).await?;
    let schemas_that =
        |column: &str| -> Vec<&str> { rows.iter().filter(|row| row.get(column)).map(|row| row.get("name")).collect() };
    let usable = schemas_that("has_usable_store");
    let is_chosen = "SELECT source = 'client' FROM pg_settings WHERE name = 'search_path'";
    if usable.len() > 1 && !client.query_typed_one(is_chosen, &[]).await?.try_get::<_, bool>(0)? {
        return Err(Trouble::Lasting(format!(
            "the schemas {} each hold a store; name this broker's in the URL, with options=-csearch_path%3DNAME",
            usable.join(" and ")
        )));
    }
    let home = schemas_that("has_store").first().copied().or_else(|| rows.first().map(|row| row.get("name")));
    let home = home.ok_or_else(|| Trouble::Lasting("no schema on the search path exists, or may be used".into()))?;
    // Release 0.1.0 made each new file in the first schema on the path, even if its store was in a later one.
    Ok([vec![home], schemas_that("has_stray_files")].concat().join(", "))
}

/// Whether the schema is there. A newer one is an error.
pub(super) async fn exists(client: &Client) -> Result<bool, Trouble> {
    let found: i32 = match client.query_typed_one("SELECT coalesce(max(version), 0) FROM mantou_schema", &[]).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => return Ok(false),
        row => row?.try_get(0)?,
    };
    if found > VERSION {
        return Err(Trouble::Lasting(format!(
            "its schema has version {found}, which is newer than this release reads ({VERSION}); upgrade Mantou"
        )));
    }
    Ok(true)
}

/// Makes the schema, in one transaction, unless it is there.
pub(super) async fn ensure(client: &Client) -> Result<(), Trouble> {
    if exists(client).await? {
        return Ok(());
    }
    match client.batch_execute(include_str!("schema.sql")).await {
        // A broker that started at the same moment may have been first.
        Err(error) if !exists(client).await? => Err(error.into()),
        _ => Ok(()),
    }
}

/// Lists the files.
pub(super) async fn catalog(client: &Client) -> Result<Catalog, Trouble> {
    let rows = client.query_typed("SELECT id, name FROM mantou_files WHERE name IS NOT NULL", &[]).await?;
    let entries = rows.iter().map(async |row| {
        let name: &str = row.try_get(1)?;
        let file = name.parse().map_err(|cause| Trouble::Lasting(format!("{name:?} in mantou_files is {cause}")))?;
        Ok::<_, Trouble>((file, measure(client, row.try_get(0)?).await?))
    });
    Ok(try_join_all(entries).await?.into_iter().collect())
}

/// Finds how long the file with this id is.
pub(super) async fn measure(client: &Client, id: i64) -> Result<Table, Trouble> {
    let mut table = Table { id, length: 0 };
    let last_row = format!("SELECT start + length(bytes) FROM {table} ORDER BY start DESC LIMIT 1");
    if let Some(end) = client.query_typed_opt(&last_row, &[]).await? {
        table.length = end.try_get::<_, i64>(0)? as u64;
    }
    Ok(table)
}

/// A catalog as the core takes it.
pub(super) fn stored_files(catalog: &Catalog) -> Vec<StoredFile> {
    catalog.iter().map(|(&id, table)| StoredFile { id, length: table.length }).collect()
}

/// Finds the table that holds `length` bytes at `offset` of `file`.
pub(super) fn locate(catalog: &Catalog, file: FileId, offset: u64, length: u64) -> Result<Table, Trouble> {
    let table = catalog.get(&file).filter(|table| offset.saturating_add(length) <= table.length);
    table.copied().ok_or_else(|| Trouble::Lasting("read past the end".into()))
}

/// Reads a range. Rows that someone has deleted read as zeros, which the log's checksums then report as damage.
pub(super) async fn read(client: &Client, table: Table, offset: u64, length: u64) -> Result<Vec<u8>, Trouble> {
    let (from, to) = (offset as i64, (offset + length) as i64);
    let query = format!("SELECT start, bytes FROM {table} WHERE start > $1 - {ROW_BYTES} AND start < $2");
    let mut range = vec![0; length as usize];
    for row in client.query_typed(&query, &[(&from, Type::INT8), (&to, Type::INT8)]).await? {
        let (start, bytes): (i64, &[u8]) = (row.try_get(0)?, row.try_get(1)?);
        let source = bytes.get((from - start).max(0) as usize..).unwrap_or_default();
        let target = &mut range[(start - from).max(0) as usize..];
        let overlap = source.len().min(target.len());
        target[..overlap].copy_from_slice(&source[..overlap]);
    }
    Ok(range)
}
