//! Progress on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Counts up to `total` with a bar, or without one if the total is not known. It is gone once dropped.
pub fn counter(total: Option<u64>, unit: &'static str) -> ProgressBar {
    match total {
        Some(_) => styled(total, "{wide_bar} {human_pos}/{human_len} {msg}, {eta} left", unit),
        None => styled(total, "{spinner} {human_pos} {msg}", unit),
    }
}

/// Like [`counter`], for the bytes that are `done`, such as "checked".
pub fn bytes(total: Option<u64>, done: &'static str) -> ProgressBar {
    match total {
        Some(_) => styled(total, "{wide_bar} {bytes}/{total_bytes} {msg}, {eta} left", done),
        None => styled(total, "{spinner} {bytes} {msg}", done),
    }
}

fn styled(total: Option<u64>, template: &str, message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}

/// A number with its noun, as in "1 message" and "2 messages".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
