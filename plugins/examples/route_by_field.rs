//! Reroutes a message by the value of one field of its JSON body. Other messages go where they were sent.
#![forbid(unsafe_code)]

use mantou_plugin::{Message, Verdict};
use serde::Deserialize;
use serde_json::value::RawValue;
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
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(message.body()).unwrap_or_default();
    // A string counts by its content, and any other value as it is written.
    let text = |value: &&RawValue| serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
    let route = fields.get(&settings.field).and_then(|value| settings.routes.get(&text(value)));
    match route {
        Some(destination) => Verdict::accept().reroute(destination),
        None => Verdict::accept(),
    }
}
