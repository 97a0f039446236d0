//! Shows a JMS message to the rest of the broker: to other protocols, selectors, plugins and operators.

use std::{borrow::Cow, ops::ControlFlow};

use mantou_core::message::{self, Codec, Edit, Encoding, Message, headers};
use mantou_core::stomp::is_reserved;

use crate::body;
use crate::stored::Stored;
use crate::wire::message::MessageKind;
use crate::wire::values::{Map, MapWriter, Value};
use crate::wire::{JavaStr, short_java_bytes};

/// The most that `limits.message` can be. A body was held to the real limit when it was sent.
const MAX_INFLATED_BYTES: usize = 512 << 20;

/// The [`Codec`] of messages that came from JMS.
#[derive(Debug)]
pub struct JmsCodec;

impl Codec for JmsCodec {
    fn encoding(&self) -> Encoding {
        Encoding::OPENWIRE
    }

    fn read<'a>(&self, properties: &'a [u8], visit: &mut dyn FnMut(&[u8], message::Value<'a>) -> ControlFlow<()>) {
        let Ok(stored) = Stored::read(properties) else { return };
        let id = ("message-id", message::Value::String(stored.headers.id.to_text().into_bytes().into()));
        _ = [(id.0.as_bytes().into(), id.1)]
            .into_iter()
            .chain(shown(stored).map(|(name, value)| (name, typed(value))))
            .try_for_each(|(name, value): (Cow<'_, [u8]>, _)| visit(&name, value));
    }

    /// To JMS, a name such as `priority` or `type` is only ever a property.
    fn select<'a>(&self, properties: &'a [u8], name: &str) -> Option<Option<message::Value<'a>>> {
        let is_of_property = !name.starts_with("JMS") && !name.contains('-');
        is_of_property.then(|| Stored::read(properties).ok()?.headers.properties.get(name).map(typed)).or_else(|| {
            let headers = Stored::read(properties).ok()?.headers;
            match name {
                "JMSType" => Some(headers.jms_type.map(Value::String).map(typed)),
                "JMSTimestamp" => Some(Some(message::Value::Integer(headers.timestamp_ms))),
                "JMSXGroupSeq" => Some(Some(message::Value::Integer(headers.group_sequence.into()))),
                _ => None,
            }
        })
    }

    fn write_headers(&self, properties: &[u8], block: &mut Vec<u8>) {
        let Ok(stored) = Stored::read(properties) else { return };
        // STOMP's own `message-id` is what its acks name.
        let id = stored.headers.id.to_text();
        for (name, value) in [(b"JMSMessageID".into(), Value::text(&id))].into_iter().chain(shown(stored)) {
            let text = as_text(value);
            if !name.is_empty() && !name.contains(&0) && !text.contains(&0) {
                headers::put(block, name, text);
            }
        }
    }

    fn edit(&self, properties: &[u8], edits: &[Edit<'_>]) -> Vec<u8> {
        let Ok(mut stored) = Stored::read(properties) else { return properties.into() };
        let encoded: Vec<_> = edits.iter().map(|(_, text)| text.map(short_java_bytes)).collect();
        let mut map = MapWriter::default();
        for (name, value) in stored.headers.properties.iter() {
            let text = name.to_text();
            if is_reserved(text.as_bytes()) || edits.iter().all(|(edited, _)| *edited != text) {
                map.put_entry(name, value);
            }
        }
        for (&(name, text), encoded) in edits.iter().zip(&encoded) {
            let (headers, string) = (&mut stored.headers, encoded.as_deref().map(JavaStr));
            let number = text.and_then(|text| text.parse::<i64>().ok());
            match name {
                "correlation-id" => headers.correlation_id = string,
                "type" => headers.jms_type = string,
                "JMSXGroupID" => headers.group = string,
                "expires" => headers.expires_ms = number.unwrap_or(0),
                "timestamp" => headers.timestamp_ms = number.unwrap_or(0),
                "priority" => {
                    headers.priority = number.and_then(|it| it.try_into().ok()).unwrap_or(Message::DEFAULT_PRIORITY)
                }
                "reply-to" => (headers.reply_to, stored.reply_address) = (None, text.unwrap_or_default().as_bytes()),
                _ => text.into_iter().for_each(|text| map.put(name, Value::text(text))),
            }
        }
        stored.headers.properties = map.as_map();
        stored.to_vec()
    }

    fn plain_body<'a>(&self, message: &Message<'a>) -> Cow<'a, [u8]> {
        let plain = |it: Stored<'_>| body::to_plain(it.kind, message.body, it.is_compressed, MAX_INFLATED_BYTES).ok();
        Stored::read(message.properties.bytes).ok().and_then(plain).unwrap_or(message.body.into())
    }

    fn replace_body(&self, message: &Message<'_>, plain_body: Vec<u8>) -> (Vec<u8>, Vec<u8>) {
        let Ok(stored) = Stored::read(message.properties.bytes) else {
            return (message.properties.bytes.into(), plain_body);
        };
        let former =
            body::inflated(stored.kind, message.body, stored.is_compressed, MAX_INFLATED_BYTES).unwrap_or_default();
        let (kind, body) = body::from_plain(stored.kind, plain_body, Map::parse(&former).unwrap_or_default());
        (Stored { kind, has_body: true, is_compressed: false, ..stored }.to_vec(), body)
    }
}

/// The headers that are set, under their common names, and then the properties. One whose name means
/// something to the broker in other protocols stays with JMS.
fn shown(stored: Stored<'_>) -> impl Iterator<Item = (Cow<'_, [u8]>, Value<'_>)> {
    let headers = stored.headers;
    let unless_zero = |number: i64| (number != 0).then_some(Value::Long(number));
    let content_type = content_type(stored.kind).filter(|_| headers.properties.get("content-type").is_none());
    let common = [
        ("correlation-id", headers.correlation_id.map(Value::String)),
        ("type", headers.jms_type.map(Value::String)),
        ("reply-to", (!stored.reply_address.is_empty()).then_some(Value::String(JavaStr(stored.reply_address)))),
        ("priority", Some(Value::Int(headers.priority.into()))),
        ("timestamp", unless_zero(headers.timestamp_ms)),
        ("expires", unless_zero(headers.expires_ms)),
        ("content-type", content_type.map(Value::text)),
        ("JMSXGroupID", headers.group.map(Value::String)),
        ("JMSXGroupSeq", unless_zero(headers.group_sequence.into())),
    ];
    let is_taken = move |name: &[u8]| {
        let mut taken = common.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name);
        is_reserved(name) || taken.any(|other| other.as_bytes() == name)
    };
    let properties = headers.properties.iter().map(|(name, value)| (name.to_utf8(), value));
    let common = common.into_iter().filter_map(|(name, value)| Some((name.as_bytes().into(), value?)));
    common.chain(properties.filter(move |(name, value)| *value != Value::Null && !is_taken(name)))
}

fn content_type(kind: MessageKind) -> Option<&'static str> {
    match kind {
        MessageKind::Text => Some("text/plain;charset=utf-8"),
        MessageKind::Map | MessageKind::Stream => Some("application/json"),
        MessageKind::Object => Some("application/x-java-serialized-object"),
        MessageKind::Plain | MessageKind::Bytes => None,
    }
}

fn typed(value: Value<'_>) -> message::Value<'_> {
    match value {
        Value::String(string) => message::Value::String(string.to_utf8()),
        Value::Char(unit) => message::Value::String(String::from_utf16_lossy(&[unit]).into_bytes().into()),
        Value::Bool(flag) => message::Value::Boolean(flag),
        Value::Float(number) => message::Value::Float(number.into()),
        Value::Double(number) => message::Value::Float(number),
        other => other.as_whole().map_or(message::Value::Other, message::Value::Integer),
    }
}

fn as_text(value: Value<'_>) -> Cow<'_, [u8]> {
    typed(value).into_text().unwrap_or_else(|| body::json(value).into())
}
