//! `mantou send`.

mod bodies;

use super::remote::Remote;
use crate::client::{Failover, Header, Session, frame_head};
use crate::printable::{printable, printable_json};
use anyhow::{Context, ensure};
use bodies::{Bodies, Source};
use indicatif::ProgressBar;
use mantou_core::message::headers;
use std::{
    collections::VecDeque,
    io::{self, Write},
    num::NonZero,
    time::Instant,
};

/// How far sending runs ahead of the receipts.
const WINDOW_MESSAGES: usize = 8192;
const WINDOW_BYTES: usize = 16 << 20;
/// How long Mantou is asked to remember this run, so as to drop what a reconnection sends twice.
const PRODUCER_EXPIRES_MS: &str = "3600000";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to send, such as /queue/orders or /topic/prices.tea
    destination: String,
    #[command(flatten)]
    source: Source,
    /// A header for each message, as NAME:VALUE
    #[arg(long = "header", short = 'H', value_name = "HEADER")]
    headers: Vec<Header>,
    /// Send each message this many times
    #[arg(long, short = 'n', default_value = "1", value_name = "TIMES")]
    count: NonZero<u64>,
    /// Let the broker lose the messages when it stops
    #[arg(long)]
    transient: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { destination, source, mut headers, count, transient, json, remote } = arguments;
    ensure!(headers.iter().all(|it| it.name != "receipt"), "the `receipt` header is set by `mantou send` itself");
    let mut failover = remote.failover([])?;
    let numbered = failover.reconnects() && !headers.iter().any(|it| it.name.starts_with("producer-"));
    if numbered {
        let id = format!("send-{:016x}", getrandom::u64()?);
        headers.extend([Header::new("producer-id", id), Header::new("producer-expires", PRODUCER_EXPIRES_MS)]);
    }
    headers.insert(0, Header::new("destination", &destination));
    // The peers' default is false. Of two headers with one name, the first counts.
    if !headers.iter().any(|it| it.name == "persistent") {
        headers.push(Header::new("persistent", !transient));
    }
    let mut bodies = source.open(count.get())?;
    let progress = super::progress::counter(bodies.total, "sent");
    let mut window = Window { head: frame_head("SEND", &headers), numbered, ..Window::default() };
    let started = Instant::now();
    let outcome = deliver(&mut failover, &mut bodies, &mut window, &progress).await;
    progress.finish_and_clear();
    let sent = window.receipted;
    let printed = if json {
        let seconds = started.elapsed().as_secs_f64();
        let report = serde_json::json!({ "destination": destination, "sent": sent, "seconds": seconds });
        writeln!(io::stdout(), "{}", printable_json(&report.to_string()))
    } else if outcome.is_ok() {
        writeln!(io::stdout(), "Sent {} to {}", messages(sent), printable(&destination))
    } else {
        Ok(())
    };
    // The failure comes first, since a closed pipe counts as success.
    if sent == 0 { outcome } else { outcome.with_context(|| format!("stopped after the first {}", messages(sent))) }?;
    Ok(printed?)
}

fn messages(count: u64) -> String {
    super::progress::count(count, "message")
}

/// Sends every body, through as many connections as that takes.
async fn deliver(
    failover: &mut Failover,
    bodies: &mut Bodies,
    window: &mut Window,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    loop {
        let mut session = failover.connect().await?;
        let before = window.receipted;
        match pump(&mut session, bodies, window, progress).await {
            Ok(()) => {
                // Every message has its receipt, so nothing depends on the goodbye.
                let _ = session.disconnect().await;
                return bodies.outcome();
            }
            Err(error) => {
                if window.receipted > before || window.frames.is_empty() {
                    failover.progressed();
                }
                failover.endure(error).await?;
            }
        }
    }
}

async fn pump(
    session: &mut Session,
    bodies: &mut Bodies,
    window: &mut Window,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    window.frames.iter().flatten().for_each(|frame| session.outbox().push(&[frame]));
    while !(bodies.is_finished() && window.frames.is_empty()) {
        tokio::select! {
            () = bodies.arrival(), if window.has_room() && !bodies.is_finished() => {
                while window.has_room() && let Some(body) = bodies.next() {
                    session.outbox().push(&[window.add(body)]);
                }
            }
            exchanged = session.exchange() => {
                exchanged?;
                session.receive(|frame, _| {
                    frame.lossy("receipt-id").and_then(|id| id.parse().ok()).inspect(|&number| window.settle(number));
                    Ok(())
                })?;
                progress.set_position(window.receipted);
            }
        }
    }
    Ok(())
}

/// The frames that have no receipt yet, kept to be sent again to the next broker.
#[derive(Default)]
struct Window {
    head: Vec<u8>,
    /// Whether frames carry a `producer-seq`.
    numbered: bool,
    /// How many messages from the first on have their receipts.
    receipted: u64,
    /// Those that follow them, `None` for one whose receipt has come early.
    frames: VecDeque<Option<Vec<u8>>>,
    bytes: usize,
}

impl Window {
    fn has_room(&self) -> bool {
        self.frames.len() < WINDOW_MESSAGES && self.bytes < WINDOW_BYTES
    }

    fn add(&mut self, body: &[u8]) -> &[u8] {
        let number = self.receipted + self.frames.len() as u64 + 1;
        let mut frame = Vec::with_capacity(self.head.len() + body.len() + 96);
        frame.extend_from_slice(&self.head);
        headers::put_number(&mut frame, "receipt", number);
        if self.numbered {
            headers::put_number(&mut frame, "producer-seq", number);
        }
        // ActiveMQ gives a message with a length to its Java consumers as bytes, and one without as text.
        if body.contains(&0) || str::from_utf8(body).is_err() {
            headers::put_number(&mut frame, "content-length", body.len() as u64);
        }
        frame.push(b'\n');
        frame.extend_from_slice(body);
        frame.push(0);
        self.bytes += frame.len();
        self.frames.push_back_mut(None).insert(frame)
    }

    fn settle(&mut self, number: u64) {
        let place = number.checked_sub(self.receipted + 1).and_then(|place| self.frames.get_mut(place as usize));
        self.bytes -= place.and_then(Option::take).map_or(0, |frame| frame.len());
        while self.frames.pop_front_if(|frame| frame.is_none()).is_some() {
            self.receipted += 1;
        }
    }
}
