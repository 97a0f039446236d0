//! `mantou bench`: a load generator that checks every message.

mod amqp;
mod body;
mod check;
mod dialect;
mod head;
mod load;
mod metronome;
mod nats;
mod report;
mod spread;
mod traffic;

use super::remote::Remote;
use crate::client::Header;
use crate::config::parse_duration;
use anyhow::{Context, ensure};
use body::{Bodies, parse_sizes};
use clap::{builder::ArgPredicate, value_parser};
use head::MIXED_HEADERS;
use spread::Spread;
use std::{ops::RangeInclusive, time::Duration};

#[derive(clap::Args)]
#[command(mut_arg("url", |url| url.default_value_if("amqp", "true", "tcp://127.0.0.1:5672")))]
pub struct Arguments {
    /// A queue, whose consumers compete, or a topic, whose consumers each get everything [default: new queues]
    #[arg(required_if_eq_any = [("mode", "fill"), ("mode", "drain")])]
    destination: Option<String>,
    /// What to do
    #[arg(long, value_enum, default_value_t = Mode::Flow)]
    mode: Mode,
    /// Repeat one message, with no ids in its headers, and take destinations in turn, not at random
    #[arg(long)]
    uniform: bool,
    /// Stop after sending this many messages; in a drain, how many a fill has sent
    #[arg(long, short = 'n', required_if_eq("mode", "drain"), value_parser = value_parser!(u64).range(1..1 << 40))]
    count: Option<u64>,
    /// Without --count, stop sending after this long
    #[arg(long, default_value = "3s", value_parser = parse_duration)]
    duration: Duration,
    /// Offer this many messages a second, and measure each one's latency from when it was due
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// The size of a body, or a range of sizes; 16 bytes at least, and by default 128 with --uniform
    #[arg(long, default_value = "64..192", default_value_if("uniform", "true", "128"), value_parser = parse_sizes)]
    size: RangeInclusive<u64>,
    /// Connections that send
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    producers: u16,
    /// Connections that subscribe
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    consumers: u32,
    /// Spread the messages over DESTINATION.0, DESTINATION.1 and so on; each consumer subscribes to them all. By default 1
    /// with a DESTINATION, --uniform or --mode idle
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    #[arg(default_value_if("destination", ArgPredicate::IsPresent, "1"))]
    #[arg(default_value_ifs([("uniform", "true", "1"), ("mode", "idle", "1")]))]
    destinations: u32,
    /// Messages in flight, over all producers
    #[arg(long, default_value_t = 4096, value_parser = value_parser!(u32).range(1..))]
    window: u32,
    /// Unacked messages for each subscription
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    prefetch: u32,
    /// Persistent messages, each with its own receipt and its own ack
    #[arg(long)]
    persistent: bool,
    /// Durable subscriptions, which a fill makes and then leaves
    #[arg(long)]
    durable: bool,
    /// Send in transactions of this many messages
    #[arg(long, value_name = "MESSAGES", conflicts_with = "nats", value_parser = value_parser!(u32).range(1..))]
    transaction: Option<u32>,
    /// Let messages overtake each other, as with priorities or delays
    #[arg(long)]
    any_order: bool,
    /// A further header of both SEND and SUBSCRIBE, as NAME:VALUE
    #[arg(long = "header", short = 'H', value_name = "HEADER", conflicts_with = "nats")]
    headers: Vec<Header>,
    /// A further header of SEND
    #[arg(long = "send-header", value_name = "HEADER", conflicts_with = "nats")]
    send_headers: Vec<Header>,
    /// Let n in braces, in the value of a SEND header, count from 0 to N - 1, over and over
    #[arg(long, default_value_t = 1, value_name = "N", conflicts_with = "nats", value_parser = value_parser!(u16).range(1..))]
    variants: u16,
    /// A further header of SUBSCRIBE
    #[arg(long = "subscribe-header", value_name = "HEADER", conflicts_with = "nats")]
    subscribe_headers: Vec<Header>,
    /// Speak AMQP 0-9-1, by default to port 5672. The headers of SUBSCRIBE are then the arguments of each queue
    #[arg(long, conflicts_with = "nats")]
    amqp: bool,
    /// Speak to a NATS server instead, to compare; with --persistent, through a JetStream file stream
    #[arg(long)]
    nats: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// Send and consume together
    Flow,
    /// Only send
    Fill,
    /// Only consume what a fill has left
    Drain,
    /// Hold the consumers' connections open for the duration
    Idle,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let bodies = Bodies::new(&arguments.size)?;
    let spread = Spread::new(arguments.destinations, !arguments.uniform);
    ensure!(arguments.rate.is_none() || arguments.mode != Mode::Drain, "a drain sends nothing, so it has no --rate");
    let base = arguments.destination.clone().unwrap_or(format!("/queue/bench-{:08x}", getrandom::u32()?));
    let destinations = match arguments.destinations {
        1 => vec![base],
        count => (0..count).map(|number| format!("{base}.{number}")).collect(),
    };
    crate::descriptors::raise_limit();
    // On one thread of its own, no message waits for another thread to wake.
    let measuring = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let plan = Plan { arguments, destinations, spread, bodies };
        let report = match plan.arguments {
            Arguments { amqp: true, .. } => runtime.block_on(load::run::<amqp::Amqp>(&plan)),
            Arguments { nats: true, .. } => runtime.block_on(load::run::<nats::Nats>(&plan)),
            _ => runtime.block_on(load::run::<dialect::Stomp>(&plan)),
        };
        Ok(report?.print(plan.arguments.json)?)
    });
    measuring.await.context("the load generator failed")?
}

/// One run's settings.
struct Plan {
    arguments: Arguments,
    destinations: Vec<String>,
    spread: Spread,
    bodies: Bodies,
}

impl Plan {
    /// Whether each consumer gets every message, rather than a share.
    fn broadcasts(&self) -> bool {
        ["/topic/", "/exchange/"].iter().any(|prefix| self.destinations[0].starts_with(prefix))
    }

    /// The further headers of a message. `index` counts through the destinations, once for each variant.
    fn send_headers(&self, index: usize) -> impl Iterator<Item = Header> {
        let variant = (index / self.destinations.len()).to_string();
        let given = self.arguments.headers.iter().chain(&self.arguments.send_headers);
        let is_given = |name| given.clone().any(|header| header.name == name);
        let mixed = MIXED_HEADERS
            .map(|(name, value)| (!self.arguments.uniform && !is_given(name)).then(|| Header::new(name, value)));
        let given = given.map(move |header| Header::new(&header.name, header.value.replace("{n}", &variant)));
        given.chain(mixed.into_iter().flatten())
    }

    /// A name for the destination, of the characters that any broker takes in a name.
    fn plain_name(&self, destination: usize) -> String {
        self.destinations[destination].replace(|it: char| !it.is_ascii_alphanumeric(), "_")
    }

    /// The same in a fill and in its drain.
    fn subscription_name(&self, consumer: usize, destination: usize) -> String {
        format!("{}-{consumer}", self.plain_name(destination))
    }
}
