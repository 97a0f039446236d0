//! Progress on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Counts up to `total` with a bar, or without one if the total is not known. It is gone once dropped.
pub fn counter(total: Option<u64>, unit: &'static str) -> ProgressBar {
    let (counter, template) = match total {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {human_pos}/{human_len} {msg}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {human_pos} {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    counter.with_style(style).with_message(unit).with_finish(ProgressFinish::AndClear)
}
