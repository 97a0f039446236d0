//! `mantou completions`.

use clap::CommandFactory;
use std::io::{self, Write};

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell to complete for
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    // The generator panics if its output fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut super::Cli::command(), "mantou", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
