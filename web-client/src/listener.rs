//! The JavaScript object that hears what the core has to say.

use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// `Listener` in `ts/worker/listener.ts`, which describes each method.
    #[derive(Clone)]
    pub type Listener;

    #[wasm_bindgen(method)]
    pub fn ready(this: &Listener);
    #[wasm_bindgen(method, js_name = otherLogin)]
    pub fn other_login(this: &Listener, owner: Option<&str>, has_outbox: bool);
    #[wasm_bindgen(method)]
    pub fn stopped(this: &Listener, fault: Option<String>);
    #[wasm_bindgen(method)]
    pub fn wake(this: &Listener, connection: u64);
    #[wasm_bindgen(method)]
    pub fn close(this: &Listener, connection: u64);
    #[wasm_bindgen(method)]
    pub fn probe(this: &Listener, connection: u64);
    #[wasm_bindgen(method)]
    pub fn dial(this: &Listener, address: usize);
    #[wasm_bindgen(method, js_name = linkChanged)]
    pub fn link_changed(this: &Listener, error_code: Option<&str>, error: Option<String>);
    #[wasm_bindgen(method, js_name = passcodeWanted)]
    pub fn passcode_wanted(this: &Listener);
    #[wasm_bindgen(method)]
    pub fn progress(this: &Listener, id: &str, sent: f64, total: f64);
    #[wasm_bindgen(method)]
    pub fn synced(this: &Listener, id_lines: &str);
    #[wasm_bindgen(method, js_name = deadLettered)]
    pub fn dead_lettered(this: &Listener, id: &str, destination: &str, reason: &str);
    #[wasm_bindgen(method, js_name = mirrorRefused)]
    pub fn mirror_refused(this: &Listener, destination: &str, reason: &str);
    #[wasm_bindgen(method)]
    pub fn gap(this: &Listener, reason: &str);
    #[wasm_bindgen(method, js_name = storeChanged)]
    pub fn store_changed(this: &Listener, health: &str);
    #[wasm_bindgen(method)]
    pub fn warning(this: &Listener, text: &str);
    #[wasm_bindgen(method, js_name = turnEnded)]
    pub fn turn_ended(this: &Listener, next_in_ms: Option<f64>);
}
