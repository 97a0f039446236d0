//! Accepts every message. It is the smallest plugin, and shows in `bench/plugins.mjs` what having one costs.
#![forbid(unsafe_code)]

use mantou_plugin::{Message, Verdict};

mantou_plugin::export!(check);

fn check(_: &Message) -> Verdict {
    Verdict::accept()
}
