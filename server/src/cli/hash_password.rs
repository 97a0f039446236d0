//! `mantou hash-password`.

use crate::{auth, config::secret_line};
use anyhow::{Context, ensure};
use std::io::{self, IsTerminal, Read, Write};

/// More than any password, and little enough to refuse a wrong input at once.
const MAX_INPUT_BYTES: u64 = 4096;

pub fn run() -> anyhow::Result<()> {
    let mut input = String::new();
    if io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
        input = ask("Password: ")?;
        ensure!(input == ask("Once more: ")?, "the two passwords differ");
    } else {
        io::stdin().take(MAX_INPUT_BYTES).read_to_string(&mut input).context("cannot read the password")?;
    }
    Ok(writeln!(io::stdout(), "{}", auth::hash_password(secret_line(&input))?)?)
}
