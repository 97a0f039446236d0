//! Logs on standard error, one line for each event whatever text a client has put in it.

use crate::config::{Log, LogFormat};
use crate::printable::{printable, printable_json};
use std::io::{self, Write};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    field::MakeExt,
    filter::Targets,
    fmt::{self, format::debug_fn},
    prelude::*,
};

/// Starts logging. Call it once.
pub fn init(log: &Log) {
    // Libraries log frames and queries at their lower levels, and with them passcodes and bodies.
    let filter = Targets::new().with_default(log.level.min(LevelFilter::WARN)).with_target("mantou", log.level);
    let lines = fmt::layer().with_target(false);
    let lines = match log.format {
        LogFormat::Json => lines.with_writer(|| JsonLine).json().flatten_event(true).boxed(),
        LogFormat::Text => {
            let fields = debug_fn(|line, field, value| match field.name() {
                "message" => line.write_str(&printable(&format!("{value:?}"))),
                name => write!(line, "{name}={}", printable(&format!("{value:?}"))),
            });
            lines
                .with_writer(io::stderr)
                .with_ansi(console::colors_enabled_stderr())
                .fmt_fields(fields.delimited(" "))
                .boxed()
        }
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// Takes one whole line of JSON for standard error.
struct JsonLine;

impl Write for JsonLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let json = String::from_utf8_lossy(line.trim_ascii_end());
        io::stderr().write_all(format!("{}\n", printable_json(&json)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
