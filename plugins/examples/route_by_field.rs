//! Reroutes a message by the value of one field of its JSON body. Other messages go where they were sent.
#![forbid(unsafe_code)]

use mantou_plugin::{Message, Verdict};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The name of a field at the top level.
    field: String,
    /// A destination for each of its values.
    routes: BTreeMap<String, String>,
}

mantou_plugin::export!(check, Settings);

fn check(message: &Message, settings: &Settings) -> Verdict {
    let body: Value = serde_json::from_slice(message.body()).unwrap_or_default();
    let route = match body.get(&settings.field) {
        Some(Value::String(text)) => settings.routes.get(text),
        Some(other) => settings.routes.get(&other.to_string()),
        None => None,
    };
    match route {
        Some(destination) => Verdict::accept().reroute(destination),
        None => Verdict::accept(),
    }
}
