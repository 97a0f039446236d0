//! `mantou init`.

use crate::config::DEFAULT_FILE;
use anyhow::Context;
use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

const TEMPLATE: &str = include_str!("../config/template.toml");

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write, or - for standard output
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
}

pub fn run(Arguments { file }: Arguments) -> anyhow::Result<()> {
    if file.as_os_str() == "-" {
        return Ok(io::stdout().write_all(TEMPLATE.as_bytes())?);
    }
    // It will hold hashes and secrets.
    let created = File::options().write(true).create_new(true).mode(0o600).open(&file);
    let name = file.display();
    created.and_then(|mut it| it.write_all(TEMPLATE.as_bytes())).with_context(|| format!("cannot create {name}"))?;
    Ok(writeln!(io::stdout(), "Wrote {name}. Edit it, then run `mantou serve --config {name}`.")?)
}
