//! The lines of an export. Each is a JSON object with one key, which says what it is; `docs/backup.md` lists them.

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use mantou_core::headers;
use mantou_core::message::{Flags, Message, Schedule};
use mantou_core::offline::{Entry, InQueue, Places};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use std::{borrow::Cow, collections::BTreeMap, fmt};

/// The version that this release writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// A line that is not an [`Entry`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Line<'a> {
    /// The first.
    MantouExport(Heading),
    #[serde(borrow)]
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MessageLine<'a> {
    #[serde(borrow)]
    destination: Cow<'a, str>,
    seq: u64,
    timestamp_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    keep_expired: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<Delay>,
    #[serde(skip_serializing_if = "is_default")]
    retain: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queues: Vec<InQueue<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    feeds: BTreeMap<u64, u64>,
    #[serde(skip_serializing_if = "is_default")]
    retained: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    retained_for: Vec<u64>,
    #[serde(skip_serializing_if = "is_default")]
    headers: Headers<'a>,
    /// In place of `headers`, if one is not UTF-8. Each name and each value is encoded.
    #[serde(skip_serializing_if = "is_default")]
    headers_base64: Headers<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Delay {
    due_at_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    period_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    repeats: u64,
}

impl<'a> MessageLine<'a> {
    pub fn of(message: &Message<'a>, places: &Places<'a>) -> Self {
        let is_readable = |text: &&str| !text.bytes().fold(false, |found, byte| found | is_unreadable(byte));
        let body = str::from_utf8(message.body).ok().filter(is_readable);
        let (headers, headers_base64) = match str::from_utf8(message.headers) {
            Ok(_) => (Headers(message.headers.into()), Headers::default()),
            Err(_) => (Headers::default(), Headers::encode(message.headers)),
        };
        Self {
            destination: message.destination().into(),
            seq: message.seq,
            timestamp_ms: Some(message.timestamp_ms),
            priority: Some(message.priority).filter(|&priority| priority != Message::DEFAULT_PRIORITY),
            expires_at_ms: message.expires_at_ms,
            keep_expired: message.flags.has(Flags::KEEP_EXPIRED),
            group: message.group,
            delay: message.schedule.map(|Schedule { due_at_ms, period_ms, repeats }| Delay {
                due_at_ms,
                period_ms,
                repeats,
            }),
            retain: message.flags.has(Flags::RETAIN),
            queues: places.queues.clone(),
            feeds: places.feeds.iter().copied().collect(),
            retained: places.retained,
            retained_for: places.retained_for.clone(),
            headers,
            headers_base64,
            body: body.map(Cow::from),
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(message.body)),
        }
    }

    /// Calls `visit` with what the line stands for. A message with no time of its own was sent `now_ms`.
    pub fn read<T>(self, now_ms: u64, visit: impl FnOnce(&Message, &Places) -> T) -> anyhow::Result<T> {
        let body: Cow<[u8]> = match (&self.body, &self.body_base64) {
            (Some(_), Some(_)) => bail!("a message has `body` or `body_base64`, not both"),
            (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).context("`body_base64` is not Base64")?.into(),
            (text, None) => text.as_deref().unwrap_or_default().as_bytes().into(),
        };
        let mut block = self.headers.0.into_owned();
        for (name, value) in headers::lines(&self.headers_base64.0) {
            let decode = |encoded| BASE64_STANDARD.decode(encoded).context("`headers_base64` is not Base64");
            headers::put(&mut block, decode(name)?, decode(value)?);
        }
        let mut message = Message {
            seq: self.seq,
            timestamp_ms: self.timestamp_ms.unwrap_or(now_ms),
            flags: Flags::default(),
            priority: self.priority.unwrap_or(Message::DEFAULT_PRIORITY),
            expires_at_ms: self.expires_at_ms,
            group: self.group,
            schedule: self.delay.map(|Delay { due_at_ms, period_ms, repeats }| Schedule {
                due_at_ms,
                period_ms,
                repeats,
            }),
            destination: self.destination.as_bytes(),
            headers: &block,
            body: &body,
        };
        message.flags.set(Flags::KEEP_EXPIRED, self.keep_expired);
        message.flags.set(Flags::RETAIN, self.retain);
        let Self { queues, feeds, retained, retained_for, .. } = self;
        Ok(visit(&message, &Places { queues, feeds: feeds.into_iter().collect(), retained, retained_for }))
    }
}

/// Text with such a character is better off in Base64 than in JSON's six-byte escapes.
fn is_unreadable(byte: u8) -> bool {
    byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r')
}

/// A block of headers in UTF-8, as a JSON object that keeps their order and any repeats.
#[derive(Default, PartialEq)]
struct Headers<'a>(Cow<'a, [u8]>);

impl Headers<'_> {
    fn encode(block: &[u8]) -> Self {
        let encode = |escaped| BASE64_STANDARD.encode(headers::unescape(escaped));
        let mut encoded = Vec::new();
        headers::lines(block).for_each(|(name, value)| headers::put(&mut encoded, encode(name), encode(value)));
        Self(encoded.into())
    }
}

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = crate::client::text;
        serializer.collect_map(headers::lines(&self.0).map(|(name, value)| (text(name), text(value))))
    }
}

impl<'de> Deserialize<'de> for Headers<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Headers::default())
    }
}

impl<'de> Visitor<'de> for Headers<'_> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of headers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, String>()? {
            headers::put(self.0.to_mut(), name, value);
        }
        Ok(self)
    }
}
