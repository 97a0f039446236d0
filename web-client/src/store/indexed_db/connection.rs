//! The connection to a database, which is replaced whenever a transaction fails or never ends.

use super::error::{Result, StoreError};
use super::records::OBJECT_STORE;
use indexed_db_futures::database::Database;
use indexed_db_futures::internals::SystemRepr;
use indexed_db_futures::prelude::*;
use std::cell::RefCell;
use wasm_bindgen::prelude::*;
use web_sys::{IdbDatabase, IdbOpenDbRequest};

/// Holds `None` once it is closed for good.
pub struct Connection(RefCell<Option<Database>>);

impl Connection {
    /// Opens the database, or makes it.
    pub async fn open(name: &str) -> Result<Self> {
        let database = connect(name, true).await?;
        let is_ours = has_object_store(&database);
        let connection = Self(Some(database).into());
        if !is_ours {
            return Err(StoreError::Lost("it belongs to something else; give the broker another name".into()));
        }
        Ok(connection)
    }

    pub fn database(&self) -> Result<Database> {
        self.0.borrow().clone().ok_or_else(|| StoreError::Lost("it is closed".into()))
    }

    /// Connects afresh. A database that has been deleted meanwhile is not made again.
    pub async fn reopen(&self) -> Result<()> {
        let database = connect(&self.database()?.name(), false).await?;
        if !has_object_store(&database) {
            database.delete()?.await?;
            return Err(StoreError::Lost("its database was deleted".into()));
        }
        match &mut *self.0.borrow_mut() {
            Some(current) => std::mem::replace(current, database).close(),
            None => database.close(),
        }
        Ok(())
    }

    pub fn close(&self) {
        if let Some(database) = self.0.take() {
            database.close();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

fn has_object_store(database: &Database) -> bool {
    database.as_sys().object_store_names().contains(OBJECT_STORE)
}

/// Opens a database. One that has to be made gets the object store only if `create` is set.
pub async fn connect(name: &str, create: bool) -> Result<Database> {
    let opening = Database::open(name).build()?;
    if create {
        on_event(opening.as_sys(), "upgradeneeded", |database| drop(database.create_object_store(OBJECT_STORE)));
    }
    // Whoever deletes the database, as a browser's "clear site data" does, must not wait for this connection.
    on_event(opening.as_sys(), "success", |database| {
        let connection = database.clone();
        database.set_onversionchange(Some(Closure::once_into_js(move || connection.close()).unchecked_ref()));
    });
    Ok(opening.await?)
}

/// Unlike the hooks of `indexed_db_futures`, this runs even if the wait for the request has been given up.
fn on_event(request: &IdbOpenDbRequest, event: &str, handle: fn(IdbDatabase)) {
    let opened = request.clone();
    let listener =
        Closure::once_into_js(move || opened.result().into_iter().for_each(|it| handle(it.unchecked_into())));
    request.add_event_listener_with_callback(event, listener.unchecked_ref()).unwrap_throw();
}
