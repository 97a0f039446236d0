//! The figures of one run.

use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Serialize)]
pub struct Report {
    /// How many were sent.
    pub messages: u64,
    /// How many were received and checked, over all consumers.
    pub deliveries: u64,
    pub seconds: f64,
    /// Of deliveries, or in a fill of messages.
    pub per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<Latency>,
}

#[derive(Serialize)]
pub struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Latency {
    /// `None` if nothing was measured.
    pub fn of(microseconds: &Histogram<u64>) -> Option<Self> {
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|it| microseconds.value_at_quantile(it) as f64 / 1e3);
        (!microseconds.is_empty()).then_some(Self { p50, p99, p999, max })
    }
}

impl Report {
    pub fn print(&self, json: bool) -> io::Result<()> {
        let mut output = io::stdout().lock();
        if json {
            return writeln!(output, "{}", serde_json::to_string(self)?);
        }
        writeln!(output, "sent       {}", HumanCount(self.messages))?;
        writeln!(output, "received   {}", HumanCount(self.deliveries))?;
        writeln!(output, "time       {:.2} s", self.seconds)?;
        writeln!(output, "rate       {} a second", HumanCount(self.per_second.round() as u64))?;
        if let Some(Latency { p50, p99, p999, max }) = self.latency_ms {
            writeln!(output, "latency    p50 {p50:.2} ms, p99 {p99:.2} ms, p99.9 {p999:.2} ms, max {max:.2} ms")?;
        }
        Ok(())
    }
}
