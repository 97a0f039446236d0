//! Rejects a message whose body is not JSON.
#![forbid(unsafe_code)]

use mantou_plugin::{Message, Verdict};
use serde::de::IgnoredAny;

mantou_plugin::export!(check);

fn check(message: &Message) -> Verdict {
    match message.text().map(serde_json::from_str::<IgnoredAny>) {
        Some(Ok(_)) => Verdict::accept(),
        Some(Err(error)) => Verdict::reject(format!("the body is not JSON: {error}")),
        None => Verdict::reject("the body is not JSON: it is not UTF-8"),
    }
}
