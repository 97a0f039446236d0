//! `mantou purge`.

use super::client::Target;
use crate::{admin::Affected, printable::printable};
use anyhow::ensure;
use hyper::Method;
use indicatif::HumanCount;
use mantou_core::admin::Queue;
use std::io::{self, IsTerminal, Write};

#[derive(clap::Args)]
pub struct Arguments {
    /// The queue, as /queue/orders or orders
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    queue: String,
    /// Do not ask first
    #[arg(long, short, alias = "force", short_alias = 'f')]
    yes: bool,
    /// Print the result as JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Arguments { queue, yes, json, target }: Arguments) -> anyhow::Result<()> {
    // With its prefix, a queue named `..` is no longer a step up in the URL.
    let name = if queue.starts_with('/') { queue } else { format!("/queue/{queue}") };
    if !yes {
        let mut client = target.connect().await?;
        confirm(&client.call(Method::GET, &client.url(&["queues", &name])).await?)?;
    }
    // The answer may have taken longer than the broker keeps an idle connection.
    let mut client = target.connect().await?;
    let purged: Affected = client.call(Method::POST, &client.url(&["queues", &name, "purge"])).await?;
    let text = if json {
        serde_json::to_string(&purged)?
    } else {
        format!("Purged {} from {}.", messages(purged.messages), printable(&name))
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn confirm(Queue { name, backlog, .. }: &Queue) -> anyhow::Result<()> {
    let loss = format!("{} from {}", messages(backlog.ready + backlog.unacked), printable(name));
    ensure!(io::stdin().is_terminal(), "this would discard {loss}; with no terminal to ask at, add --yes");
    eprint!("Discard {loss}? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was purged");
    Ok(())
}

fn messages(count: u64) -> String {
    format!("{} message{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
