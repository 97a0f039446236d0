//! A message as a line of an export.

use super::header_object::{Headers, escaped_anew};
use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use mantou_core::message::{Address, BodyKind, Death, Encoding, Flags, Message, Properties, Schedule};
use mantou_core::offline::{Destination, InQueue, Places};
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, collections::BTreeMap};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MessageLine<'a> {
    destination: Destination,
    #[serde(skip_serializing_if = "is_default")]
    more_keys: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    undeclared_queue: bool,
    seq: u64,
    timestamp_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    sender: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    keep_expired: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<Delay>,
    #[serde(skip_serializing_if = "is_default")]
    retain: bool,
    #[serde(skip_serializing_if = "is_default")]
    in_transaction: bool,
    #[serde(skip_serializing_if = "is_default")]
    ends_group: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queues: Vec<InQueue<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    feeds: BTreeMap<u64, u64>,
    #[serde(skip_serializing_if = "is_default")]
    retained: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    retained_for: Vec<u64>,
    #[serde(skip_serializing_if = "is_default")]
    deaths: Vec<Death>,
    #[serde(skip_serializing_if = "is_default")]
    encoding: Encoding,
    /// Only for an encoding other than text, whose headers say so themselves.
    #[serde(skip_serializing_if = "is_default")]
    own_timestamp: bool,
    #[serde(skip_serializing_if = "is_default")]
    headers: Headers<'a>,
    /// In place of `headers`, if one is not UTF-8. Each name and each value is encoded.
    #[serde(skip_serializing_if = "is_default")]
    headers_base64: Headers<'a>,
    /// The stored bytes, if the headers do not give them exactly.
    #[serde(skip_serializing_if = "is_default")]
    properties_base64: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    body_kind: BodyKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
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
        let Properties { encoding, bytes } = message.properties;
        let is_text = encoding == Encoding::TEXT;
        let block = if is_text { bytes } else { &[] };
        let (headers, headers_base64) = match str::from_utf8(block) {
            Ok(_) => (Headers(block.into()), Headers::default()),
            Err(_) => (Headers::default(), Headers::encode(block)),
        };
        Self {
            destination: message.address.into(),
            more_keys: message.further_keys().map(|key| key.as_str().into()).collect(),
            undeclared_queue: message.flags.has(Flags::UNDECLARED_QUEUE),
            seq: message.seq,
            timestamp_ms: Some(message.timestamp_ms),
            sender: message.sender.as_str().into(),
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
            in_transaction: message.flags.has(Flags::IN_TRANSACTION),
            ends_group: message.flags.has(Flags::ENDS_GROUP),
            queues: places.queues.clone(),
            feeds: places.feeds.iter().copied().collect(),
            retained: places.retained,
            retained_for: places.retained_for.clone(),
            deaths: Death::read_all(message.deaths),
            encoding,
            own_timestamp: !is_text && message.flags.has(Flags::OWN_TIMESTAMP),
            headers,
            headers_base64,
            properties_base64: (escaped_anew(block) != bytes).then(|| BASE64_STANDARD.encode(bytes)),
            body_kind: message.body_kind,
            body: body.map(Cow::from),
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(message.body)),
        }
    }

    /// Calls `visit` with what the line stands for. A message with no time of its own was sent `now_ms`.
    pub fn read<T>(mut self, now_ms: u64, visit: impl FnOnce(&Message, &Places) -> T) -> anyhow::Result<T> {
        let places = Places {
            queues: std::mem::take(&mut self.queues),
            feeds: self.feeds.iter().map(|(&feed, &position)| (feed, position)).collect(),
            retained: self.retained,
            retained_for: std::mem::take(&mut self.retained_for),
        };
        let body: Cow<[u8]> = match (&self.body, &self.body_base64) {
            (Some(_), Some(_)) => bail!("a message has `body` or `body_base64`, not both"),
            (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).context("`body_base64` is not Base64")?.into(),
            (text, None) => text.as_deref().unwrap_or_default().as_bytes().into(),
        };
        let (properties, more_keys, deaths) = (self.properties()?, self.more_keys()?, Death::write_all(&self.deaths));
        let message = Message {
            seq: self.seq,
            timestamp_ms: self.timestamp_ms.unwrap_or(now_ms),
            flags: self.flags(),
            priority: self.priority.unwrap_or(Message::DEFAULT_PRIORITY),
            expires_at_ms: self.expires_at_ms,
            group: self.group,
            schedule: self.delay.map(|Delay { due_at_ms, period_ms, repeats }| Schedule {
                due_at_ms,
                period_ms,
                repeats,
            }),
            address: self.address(&places)?,
            more_keys: &more_keys,
            sender: (*self.sender).into(),
            deaths: &deaths,
            properties: Properties { encoding: self.encoding, bytes: &properties },
            body_kind: self.body_kind,
            body: &body,
        };
        Ok(visit(&message, &places))
    }

    fn address(&self, places: &Places) -> anyhow::Result<Address<'_>> {
        match (self.destination.address(), &self.destination) {
            (Err(_), Destination::Spelt(text)) if text.is_empty() => bail!("a message needs a `destination`"),
            // Release 0.1.0 kept any destination that came down a link.
            (Err(_), Destination::Spelt(text)) if *places != Places::default() => Ok(Address::parse_foreign(text)),
            (address, _) => Ok(address?),
        }
    }

    fn flags(&self) -> Flags {
        let is_spelt_undeclared =
            matches!(&self.destination, Destination::Spelt(text) if text.starts_with(Address::UNDECLARED_PREFIX));
        let mut flags = Flags::default();
        flags.set(Flags::KEEP_EXPIRED, self.keep_expired);
        flags.set(Flags::RETAIN, self.retain);
        flags.set(Flags::IN_TRANSACTION, self.in_transaction);
        flags.set(Flags::ENDS_GROUP, self.ends_group);
        flags.set(Flags::OWN_TIMESTAMP, self.own_timestamp);
        flags.set(Flags::UNDECLARED_QUEUE, self.undeclared_queue || is_spelt_undeclared);
        flags
    }

    fn more_keys(&self) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for key in &self.more_keys {
            bytes.push(u8::try_from(key.len()).ok().context("each of `more_keys` has at most 255 bytes")?);
            bytes.extend_from_slice(key.as_bytes());
        }
        Ok(bytes)
    }

    fn properties(&self) -> anyhow::Result<Vec<u8>> {
        let mut block = self.headers.0.to_vec();
        self.headers_base64.decode_into(&mut block)?;
        let exact = self.properties_base64.as_ref().map(|encoded| BASE64_STANDARD.decode(encoded));
        let exact = exact.transpose().context("`properties_base64` is not Base64")?;
        if self.encoding != Encoding::TEXT {
            ensure!(block.is_empty(), "a message with an `encoding` has `properties_base64`, and no headers");
            return Ok(exact.unwrap_or_default());
        }
        let Some(exact) = exact else { return Ok(block) };
        ensure!(
            escaped_anew(&exact) == block,
            "`properties_base64` differs from the headers; to change those, remove it"
        );
        Ok(exact)
    }
}

/// Text with such a character is better off in Base64 than in JSON's six-byte escapes.
fn is_unreadable(byte: u8) -> bool {
    byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r')
}
