//! The lines of an export. Each is a JSON object with one key, which says what it is; `docs/backup.md` lists them.

use super::message_line::MessageLine;
use mantou_core::offline::Entry;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version that this release writes, and the newest that it reads. New lines and fields need no new version, since
/// an import refuses by name those that it does not know.
pub const VERSION: u32 = 1;

/// A line that is not an [`Entry`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Line<'a> {
    /// The first.
    MantouExport(Heading),
    Message(Box<MessageLine<'a>>),
    /// The last, without which the file was cut short.
    End(Counts),
}

/// Other keys are let through, so that a later version is refused by its number.
#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub version: u32,
    pub taken_at: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counts {
    pub entries: Option<u64>,
    pub messages: Option<u64>,
}

/// Tells a [`Line`] from an [`Entry`] by its key, which is much cheaper than trying both.
pub fn is_entry(line: &str) -> bool {
    !matches!(line.split('"').nth(1), Some("message" | "mantou_export" | "end"))
}

/// An entry without the fields that say nothing.
pub fn terse(entry: &Entry) -> serde_json::Result<Value> {
    let mut line = serde_json::to_value(entry)?;
    for fields in line.as_object_mut().into_iter().flat_map(|line| line.values_mut()).filter_map(Value::as_object_mut) {
        if let Some(Value::Object(settings)) = fields.get_mut("settings") {
            settings.retain(|_, value| !value.is_null());
        }
        fields.retain(|_, value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(items) => !items.is_empty(),
            _ => true,
        });
    }
    Ok(line)
}
