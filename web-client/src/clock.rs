//! The time of the JavaScript host.

use js_sys::Date;
use mantou_core::Time;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = performance, js_name = now)]
    pub fn performance_now() -> f64;
}

pub fn now() -> Time {
    Time { monotonic_ms: performance_now() as u64, unix_ms: Date::now() as u64 }
}
