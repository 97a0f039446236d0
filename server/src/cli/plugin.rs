//! `mantou plugin`.

use crate::{client::Header, config, plugins, printable::printable};
use anyhow::{Context, anyhow};
use mantou_core::pattern::split_destination;
use mantou_core::plugin::Sample;
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Try a plugin on one message, and print what becomes of it. A rejection is a failure.
    Test(Test),
}

#[derive(clap::Args)]
pub struct Test {
    /// The .wasm file
    file: PathBuf,
    /// The message's body [default: standard input]
    body: Option<String>,
    /// Where the message is sent
    #[arg(short, long, default_value = "/queue/test")]
    destination: String,
    /// A header of the message
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE")]
    headers: Vec<Header>,
    /// The user who sends it
    #[arg(long)]
    sender: Option<String>,
    /// The plugin's settings, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_settings)]
    settings: serde_json::Value,
}

fn parse_settings(json: &str) -> serde_json::Result<serde_json::Value> {
    serde_json::from_str(json).map(serde_json::Value::Object)
}

pub fn run(Arguments::Test(test): Arguments) -> anyhow::Result<()> {
    let plugin = plugins::load(&config::Plugin { settings: test.settings, ..config::Plugin::new(test.file) })?;
    let (space, name) = split_destination(&test.destination)?;
    let sent = Sample {
        destination: format!("{}{name}", space.prefix()),
        sender: test.sender.unwrap_or_default(),
        headers: test.headers.into_iter().map(|Header { name, value }| (name, value)).collect(),
        body: test.body.map_or_else(read_standard_input, |body| Ok(body.into()))?,
    };
    let passed = plugin.try_on(&sent).map_err(|refusal| anyhow!("{}", printable(&refusal)))?;
    Ok(print(if passed == sent { "accepted" } else { "changed" }, &passed)?)
}

fn read_standard_input() -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    io::stdin().read_to_end(&mut body).context("cannot read standard input")?;
    Ok(body)
}

fn print(verdict: &str, message: &Sample) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{verdict}\ndestination:{}", printable(&message.destination))?;
    for (name, value) in &message.headers {
        writeln!(out, "{}:{}", printable(name), printable(value))?;
    }
    writeln!(out)?;
    if out.is_terminal() {
        return String::from_utf8_lossy(&message.body)
            .lines()
            .try_for_each(|line| writeln!(out, "{}", printable(line)));
    }
    out.write_all(&message.body)?;
    writeln!(out)
}
