//! Waiting, on one timer that all share: a timer for each transaction would slow every small write.
//!
//! Waits count ticks and not the clock, so the time that a device sleeps is not held against a transaction.

use super::error::{Result, StoreError};
use futures_lite::future::{or, poll_fn};
use std::cell::{Cell, RefCell};
use std::task::{Poll, Waker};
use wasm_bindgen::prelude::*;

const TICK_MS: u32 = 100;

thread_local! {
    static TICKS: Cell<u64> = const { Cell::new(0) };
    /// The tasks to wake at the next tick. The timer runs only while there are some.
    static WAITING: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: JsValue, delay_ms: u32);
}

fn tick() {
    TICKS.set(TICKS.get() + 1);
    WAITING.take().into_iter().for_each(Waker::wake);
}

fn wake_at_next_tick(waker: &Waker) {
    WAITING.with_borrow_mut(|waiting| {
        if waiting.is_empty() {
            set_timeout(Closure::once_into_js(tick), TICK_MS);
        }
        waiting.push(waker.clone());
    });
}

pub fn sleep(delay_ms: u32) -> impl Future<Output = ()> {
    let last_tick = TICKS.get() + u64::from(delay_ms / TICK_MS);
    poll_fn(move |context| {
        if TICKS.get() >= last_tick {
            return Poll::Ready(());
        }
        wake_at_next_tick(context.waker());
        Poll::Pending
    })
}

/// Gives up on `work` after a time. A transaction that it has committed may still land.
pub fn within<T>(timeout_ms: u32, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    or(work, async move {
        sleep(timeout_ms).await;
        Err(StoreError::Uncertain("IndexedDB does not answer".into()))
    })
}
