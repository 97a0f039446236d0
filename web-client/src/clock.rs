//! The time, timers and randomness of the JavaScript host.

use js_sys::{Date, Function, Promise, Uint8Array};
use mantou_core::Time;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = performance, js_name = now)]
    pub fn performance_now() -> f64;
    #[wasm_bindgen(js_namespace = crypto, js_name = getRandomValues)]
    fn get_random_values(array: &Uint8Array);
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &Function, delay_ms: u32) -> JsValue;
    #[wasm_bindgen(js_name = clearTimeout)]
    fn clear_timeout(timer: &JsValue);
}

pub fn now() -> Time {
    Time { monotonic_ms: performance_now() as u64, unix_ms: Date::now() as u64 }
}

/// At most 65,536 unpredictable bytes.
pub fn random_bytes(length: u32) -> Uint8Array {
    let bytes = Uint8Array::new_with_length(length);
    get_random_values(&bytes);
    bytes
}

struct Timer(JsValue);

impl Drop for Timer {
    fn drop(&mut self) {
        clear_timeout(&self.0);
    }
}

/// Waits. Dropping the future cancels its timer.
pub async fn sleep(delay_ms: u32) {
    let mut timer = Timer(JsValue::UNDEFINED);
    let elapsed = Promise::new(&mut |resolve, _| timer.0 = set_timeout(&resolve, delay_ms));
    let _never_rejects = JsFuture::from(elapsed).await;
}
