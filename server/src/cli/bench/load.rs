//! One run: connects, lets the producers and consumers loose, and times them.

use super::dialect::{Arrival, Dialect};
use super::report::{Latency, Report};
use super::traffic::{Producer, Traffic};
use super::{Mode, Plan};
use anyhow::{Context, bail};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// A broker that does nothing for this long has lost a message, or is stuck. Longer than a producer waits at a limit.
const STALL: Duration = Duration::from_secs(40);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Well within the backlog of a listener.
const CONNECTS_AT_ONCE: usize = 32;

pub async fn run<D: Dialect>(plan: &Plan) -> anyhow::Result<Report> {
    let arguments = &plan.arguments;
    let mode = arguments.mode;
    let consumer_count = if mode == Mode::Fill && !arguments.durable { 0 } else { arguments.consumers as usize };
    let producer_count = if matches!(mode, Mode::Flow | Mode::Fill) { arguments.producers.into() } else { 0 };
    // In a drain, messages follow the subscription at once, so it is part of what is timed.
    let mut consumers: Vec<D> = connect(consumer_count, async |number| {
        let mut consumer = D::connect(plan, Some(number)).await?;
        if mode != Mode::Drain {
            subscribe(&mut consumer, plan, number).await?;
        }
        Ok(consumer)
    })
    .await?;
    if mode == Mode::Fill {
        close(&mut consumers).await?;
    }
    let mut producers: Vec<D> = connect(producer_count, async |_| D::connect(plan, None).await).await?;
    let prepared: Vec<_> = producers.iter().enumerate().map(|(number, it)| Producer::new(plan, it, number)).collect();

    let traffic = Traffic::new(plan, consumers.len())?;
    let producing =
        try_join_all(producers.iter_mut().zip(prepared).map(|(it, producer)| traffic.produce(it, producer)));
    let consuming = consumers.iter_mut().enumerate().map(|(number, consumer)| traffic.consume(consumer, number));
    let mut consuming: stream::FuturesUnordered<_> = consuming.collect();
    tokio::select! {
        biased;
        Some(Err(error)) = consuming.next() => return Err(error),
        finished = async { producing.await?; traffic.delivered().await; anyhow::Ok(()) }, if mode != Mode::Idle => finished?,
        () = sleep(arguments.duration), if mode == Mode::Idle => {}
        watched = watch(&traffic), if mode != Mode::Idle => watched?,
    }
    drop(consuming);
    if mode == Mode::Fill {
        close(&mut producers).await?;
    }
    let (seconds, messages, deliveries) = (traffic.elapsed().as_secs_f64(), traffic.sent(), traffic.deliveries());
    close(&mut producers).await?;
    close(&mut consumers).await?;
    let per_second = if mode == Mode::Fill { messages } else { deliveries } as f64 / seconds;
    Ok(Report { messages, deliveries, seconds, per_second, latency_ms: Latency::of(&traffic.latencies()) })
}

async fn connect<D>(count: usize, one: impl AsyncFn(usize) -> anyhow::Result<D>) -> anyhow::Result<Vec<D>> {
    stream::iter(0..count).map(|number| one(number)).buffered(CONNECTS_AT_ONCE).try_collect().await
}

async fn subscribe(consumer: &mut impl Dialect, plan: &Plan, number: usize) -> anyhow::Result<()> {
    let receipts = (0..plan.destinations.len()).map(|destination| consumer.subscribe(plan, number, destination)).sum();
    await_receipts(consumer, receipts, || bail!("messages from before this run are waiting: use another destination"))
        .await
}

/// Says goodbye on each connection, so that its sends and acks have taken effect.
async fn close(connections: &mut Vec<impl Dialect>) -> anyhow::Result<()> {
    let closing = stream::iter(connections.drain(..)).map(async |mut connection| {
        connection.say_goodbye();
        // What a drain did not ask for stays unacked.
        await_receipts(&mut connection, 1, || Ok(())).await
    });
    closing.buffer_unordered(CONNECTS_AT_ONCE).try_collect().await
}

pub async fn await_receipts(
    connection: &mut impl Dialect,
    mut count: usize,
    on_message: impl Fn() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    while count > 0 {
        timeout(STALL, connection.exchange()).await.context("the broker sent no receipt")??;
        connection.receive(|arrival| {
            match arrival {
                Arrival::Receipt => count = count.saturating_sub(1),
                Arrival::Message(_) => on_message()?,
            }
            Ok(false)
        })?;
    }
    Ok(())
}

/// Shows progress, and ends only when there is none.
async fn watch(traffic: &Traffic<'_>) -> anyhow::Result<()> {
    let progress = crate::cli::progress::counter(traffic.plan.arguments.count, "messages");
    let (mut last, mut changed_at) = ((0, 0), Instant::now());
    while changed_at.elapsed() < STALL {
        sleep(PROGRESS_INTERVAL).await;
        let now = (traffic.sent(), traffic.deliveries());
        if std::mem::replace(&mut last, now) != now {
            changed_at = Instant::now();
        }
        progress.set_position(traffic.slowest().unwrap_or(traffic.sent()));
    }
    bail!("stalled with {} messages sent and {} received: some are lost, or the broker is stuck", last.0, last.1)
}
