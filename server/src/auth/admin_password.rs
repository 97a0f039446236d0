//! The password that is made for the user `admin` when none is given.

use crate::config::{Secret, secret_line};
use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use std::{
    fs::{DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

/// The name of its file in the data directory.
pub const ADMIN_PASSWORD_FILE: &str = "admin-password";

pub(super) fn read_or_create(data_dir: &Path) -> anyhow::Result<Secret> {
    let path = data_dir.join(ADMIN_PASSWORD_FILE);
    let text =
        fill(data_dir, &path).with_context(|| format!("cannot keep the admin password in {}", path.display()))?;
    let password = secret_line(&text);
    ensure!(!password.is_empty(), "{} is blank: delete it, and a new password is made", path.display());
    tracing::info!(file = %path.display(), "the password of the user `admin` is in a file");
    Ok(password.into())
}

/// What the file holds, after putting a new password there if it held nothing.
fn fill(data_dir: &Path, path: &Path) -> io::Result<String> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    // Brokers that share a database may also share a folder, and start together.
    file.lock()?;
    let mut text = String::new();
    if file.read_to_string(&mut text)? == 0 {
        let mut random = [0; 18];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        text = BASE64_URL_SAFE_NO_PAD.encode(random) + "\n";
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
    }
    Ok(text)
}
