//! Measures how long a call into a plugin has run, at no cost to a short one.
//!
//! A thread raises wasmtime's epoch each millisecond, and running code that sees it calls [`Stopwatch::tick`]. The
//! thread then sleeps until a tick has been seen, so it is all but idle while no plugin runs.

use anyhow::anyhow;
use std::sync::LazyLock;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use wasmtime::{Config, Engine};

const TICK: Duration = Duration::from_millis(1);
/// A call can miss the tick that it asked for, if its thread is held up in between. This one it will see.
const IDLE_TICK: Duration = Duration::from_millis(50);
/// A longer gap between ticks is time that the system gave to others. A busy machine must not fail a sound plugin.
const LONGEST_COUNTED_GAP: Duration = Duration::from_millis(5);

struct Ticker {
    engine: Engine,
    thread: Thread,
}

static TICKER: LazyLock<wasmtime::Result<Ticker>> = LazyLock::new(|| {
    let mut config = Config::new();
    // Results that differ by processor would let the server and a browser disagree.
    config.epoch_interruption(true).wasm_relaxed_simd(false).wasm_memory64(false).wasm_backtrace_max_frames(None);
    let engine = Engine::new(&config)?;
    let ticked = engine.clone();
    let thread = thread::Builder::new().name("plugin-ticker".into()).spawn(move || {
        loop {
            thread::sleep(TICK);
            ticked.increment_epoch();
            thread::park_timeout(IDLE_TICK);
        }
    })?;
    Ok(Ticker { engine, thread: thread.thread().clone() })
});

/// The engine of every plugin. It starts with the first one.
pub(super) fn engine() -> anyhow::Result<&'static Engine> {
    TICKER.as_ref().map(|ticker| &ticker.engine).map_err(|error| anyhow!("wasmtime cannot start: {error:#}"))
}

/// The running time of one call.
#[derive(Default)]
pub(super) struct Stopwatch {
    last_tick: Option<Instant>,
    counted: Duration,
}

impl Stopwatch {
    /// Notes a tick, asks for the next, and returns the time so far.
    pub fn tick(&mut self) -> Duration {
        let now = Instant::now();
        if let Some(last) = self.last_tick.replace(now) {
            self.counted += (now - last).min(LONGEST_COUNTED_GAP);
        }
        if let Ok(ticker) = &*TICKER {
            ticker.thread.unpark();
        }
        self.counted
    }
}
