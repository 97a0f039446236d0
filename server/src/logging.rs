//! Logs on standard error, one line for each event whatever text a client has put in it.

use crate::config::{Log, LogFormat};
use std::{
    borrow::Cow,
    io::{self, Write},
};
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

/// `text` on one line, with escapes in place of the characters that could steer a terminal or disguise its words.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |character| character.escape_default().to_string())
}

/// Compact JSON with the same meaning, and none of the characters that JSON allows raw but a terminal obeys.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |character| format!("\\u{:04x}", u32::from(character)))
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    let is_unsafe = |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) { escaped.push_str(&spell(character)) } else { escaped.push(character) }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unsafe_characters_are_escaped() {
        assert_eq!(printable("馒头\n\u{1b}[2J\u{9b}\u{202e}é"), r"馒头\n\u{1b}[2J\u{9b}\u{202e}é");
        assert_eq!(printable_json("\"é\u{9b}\""), r#""é\u009b""#);
    }
}
