//! `mantou subscribe`.

use super::remote::Remote;
use super::stop::StopSignals;
use crate::client::{Failover, Header, Session, text, write_ack};
use crate::config::parse_duration;
use crate::printable::{printable, printable_json};
use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use mantou_core::stomp::frame::Frame;
use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    num::NonZero,
    time::Duration,
};

const PREFETCH: u64 = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to receive, such as /queue/orders or '/topic/prices.>'
    destination: String,
    /// Stop after this many messages
    #[arg(long, short = 'n')]
    count: Option<NonZero<u64>>,
    /// Stop after this long with no message; a failure if --count is not reached
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Have a topic's messages kept under this name while the command is not running
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,
    /// Only messages whose headers match, such as "region = 'eu' AND total > 100"
    #[arg(long, value_name = "CONDITION")]
    selector: Option<String>,
    /// A further header of SUBSCRIBE, as NAME:VALUE
    #[arg(long = "header", short = 'H', value_name = "HEADER")]
    headers: Vec<Header>,
    /// Print each message as a line of JSON, with its headers
    #[arg(long, group = "format")]
    json: bool,
    /// Print each message's headers above its body
    #[arg(long, short, group = "format")]
    verbose: bool,
    /// Write the bodies' exact bytes with nothing between them, to a file or a pipe
    #[arg(long, group = "format")]
    raw: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    ensure!(!(arguments.raw && io::stdout().is_terminal()), "--raw writes to a file or a pipe, never to a terminal");
    let client_id = arguments.durable.iter().map(|name| Header::new("client-id", name));
    let mut failover = arguments.remote.failover(client_id)?;
    let mut stop = StopSignals::catch()?;
    let mut subscriber = Subscriber { arguments: &arguments, session: None, received: 0 };
    let outcome = tokio::select! {
        outcome = subscriber.follow(&mut failover) => outcome,
        () = stop.next() => Ok(Ending::Done),
    };
    if let Some(session) = subscriber.session {
        let goodbye = session.disconnect().await.context("the last messages may come again");
        // After a failure, that one is the news.
        if outcome.is_ok() {
            goodbye?;
        }
    }
    if let (Ending::Silence, Some(count)) = (outcome?, arguments.count) {
        anyhow::bail!("timed out after {} of {count} messages", subscriber.received);
    }
    Ok(())
}

enum Ending {
    Done,
    Silence,
}

struct Subscriber<'a> {
    arguments: &'a Arguments,
    session: Option<Session>,
    received: u64,
}

impl Subscriber<'_> {
    /// Prints messages, through as many connections as that takes. Safe to cancel.
    async fn follow(&mut self, failover: &mut Failover) -> anyhow::Result<Ending> {
        let mut printed = Vec::new();
        loop {
            let headers = self.arguments.subscription(self.remaining());
            let mut session = failover.connect().await?;
            session.send("SUBSCRIBE", &headers);
            self.session = Some(session);
            let error = loop {
                let outcome = self.receive(&mut printed, failover).await;
                // Before the next exchange, which writes their ack.
                io::stdout()
                    .write_all(&printed)
                    .and_then(|()| io::stdout().flush())
                    .inspect_err(|_| self.session = None)?;
                printed.clear();
                match outcome {
                    Ok(None) => {}
                    Ok(Some(ending)) => return Ok(ending),
                    Err(error) => break error,
                }
            };
            self.session = None;
            failover.endure(error).await?;
        }
    }

    /// Waits for messages, puts those that have come in `printed`, and queues one ack for them all.
    async fn receive(&mut self, printed: &mut Vec<u8>, failover: &mut Failover) -> anyhow::Result<Option<Ending>> {
        let (arguments, wanted) = (self.arguments, self.remaining());
        let session = self.session.as_mut().context("not connected")?;
        let deadline = tokio::time::sleep(arguments.timeout.unwrap_or(Duration::MAX));
        tokio::pin!(deadline);
        let (mut count, mut ack, mut browsed) = (0, Vec::new(), false);
        while count == 0 && !browsed {
            tokio::select! {
                biased;
                exchanged = session.exchange() => exchanged?,
                () = &mut deadline => return Ok(Some(Ending::Silence)),
            }
            session.receive(|frame, _| {
                failover.progressed();
                browsed |= frame.body.is_empty() && frame.escaped("browser") == Some(b"end");
                if frame.command == b"RECEIPT" {
                    eprintln!("Subscribed to {}", printable(&arguments.destination));
                } else if count < wanted && !browsed {
                    arguments.print(frame, printed)?;
                    write_ack(&mut ack, frame);
                    count += 1;
                    self.received += 1;
                }
                Ok(())
            })?;
        }
        if !ack.is_empty() {
            session.outbox().push(&[&ack]);
        }
        Ok((browsed || count == wanted).then_some(Ending::Done))
    }

    fn remaining(&self) -> u64 {
        self.arguments.count.map_or(u64::MAX, |count| count.get() - self.received)
    }
}

impl Arguments {
    fn subscription(&self, wanted: u64) -> Vec<Header> {
        let mut headers = Header::subscription(self.durable.as_deref().unwrap_or("0"), &self.destination);
        headers.extend(Header::acknowledged("client", wanted.min(PREFETCH)));
        headers.extend(self.durable.iter().flat_map(|name| Header::durable(name)));
        headers.extend(self.selector.iter().map(|selector| Header::new("selector", selector)));
        headers.extend(self.headers.iter().cloned());
        headers.push(Header::new("receipt", "subscribed"));
        headers
    }

    fn print(&self, message: &Frame, output: &mut Vec<u8>) -> io::Result<()> {
        if self.raw {
            return output.write_all(message.body);
        }
        if self.json {
            return writeln!(output, "{}", printable_json(&to_json(message)?));
        }
        if self.verbose {
            for (name, value) in &message.headers {
                writeln!(output, "{}: {}", printable(&text(name)), printable(&text(value)))?;
            }
        }
        for chunk in message.body.utf8_chunks() {
            write!(output, "{}{}", printable(chunk.valid()), chunk.invalid().escape_ascii())?;
        }
        output.write_all(if self.verbose { b"\n\n" } else { b"\n" })
    }
}

fn to_json(message: &Frame) -> serde_json::Result<String> {
    #[derive(serde::Serialize)]
    struct Line<'a, Text> {
        destination: Option<&'a Text>,
        headers: &'a BTreeMap<Text, Text>,
        #[serde(skip_serializing_if = "Option::is_none")]
        body: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        body_base64: Option<String>,
    }
    let mut headers = BTreeMap::new();
    for (name, value) in &message.headers {
        headers.entry(text(name)).or_insert(text(value));
    }
    let body = str::from_utf8(message.body).ok();
    let body_base64 = body.is_none().then(|| BASE64_STANDARD.encode(message.body));
    serde_json::to_string(&Line { destination: headers.get("destination"), headers: &headers, body, body_base64 })
}
