//! The last minutes of the broker's rates and backlog, so that a chart is full as soon as it is opened.

use super::Brokers;
use crate::clock::unix_ms;
use mantou_core::admin::{Counters, Operator, Survey, Totals};
use serde::Serialize;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};
use utoipa::ToSchema;

const PERIOD: Duration = Duration::from_secs(2);
const SAMPLES: usize = 301;

/// The broker at one moment.
#[derive(Clone, Copy, Serialize, ToSchema)]
pub(super) struct Sample {
    /// When, since the Unix epoch.
    time_ms: u64,
    /// Messages a second from producers.
    published: f64,
    /// Messages a second to consumers.
    delivered: f64,
    /// Messages that waited for a consumer.
    ready: u64,
    /// Messages that consumers had and had not acked.
    unacked: u64,
}

impl Sample {
    fn new(totals: &Totals, earlier: Counters, elapsed: Duration) -> Self {
        let rate = |now: u64, then| (100.0 * now.saturating_sub(then) as f64 / elapsed.as_secs_f64()).round() / 100.0;
        Self {
            time_ms: unix_ms(),
            published: rate(totals.traffic.published, earlier.published),
            delivered: rate(totals.traffic.delivered, earlier.delivered),
            ready: totals.ready,
            unacked: totals.unacked,
        }
    }
}

/// Samples the broker for as long as the receiver lives.
pub(super) fn record(operator: Operator<Brokers>) -> watch::Receiver<VecDeque<Sample>> {
    let (history, receiver) = watch::channel(VecDeque::new());
    tokio::spawn(async move {
        let mut ticks = interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last = (Counters::default(), Instant::now());
        while !history.is_closed() {
            ticks.tick().await;
            let Ok(Survey { totals, .. }) = operator.survey(0).await else { continue };
            let (earlier, then) = std::mem::replace(&mut last, (totals.traffic, Instant::now()));
            history.send_modify(|samples| {
                samples.push_back(Sample::new(&totals, earlier, then.elapsed()));
                samples.drain(..samples.len().saturating_sub(SAMPLES));
            });
        }
    });
    receiver
}
