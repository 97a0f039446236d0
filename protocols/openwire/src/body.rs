//! Bodies as other protocols see them: inflated, text as UTF-8, and maps and streams as JSON.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;
use simd_cesu8::mutf8;

use crate::wire::message::MessageKind;
use crate::wire::values::{List, Map, MapWriter, Value};
use crate::wire::{JavaStr, Malformed, Reader, Writer};

/// Why a body cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it is said to be compressed, and is not zlib")]
    NotZlib,
    #[error("it inflates to more than {0} bytes, the limit")]
    TooLarge(usize),
}

/// Checks an inflated body as it is sent, so that [`to_plain`] cannot fail when another protocol comes for it.
pub fn check(kind: MessageKind, body: &[u8]) -> Result<(), BodyError> {
    match kind {
        MessageKind::Text => _ = text_in(body)?,
        MessageKind::Map => _ = Map::parse(body)?,
        MessageKind::Stream => _ = List::parse(body)?,
        MessageKind::Plain | MessageKind::Bytes | MessageKind::Object => {}
    }
    Ok(())
}

/// Converts a body that a JMS client wrote. The bytes of an object are never decoded.
pub fn to_plain(kind: MessageKind, body: &[u8], is_compressed: bool, limit: usize) -> Result<Cow<'_, [u8]>, BodyError> {
    if let Cow::Owned(inflated) = inflated(kind, body, is_compressed, limit)? {
        return to_plain(kind, &inflated, false, limit).map(|plain| plain.into_owned().into());
    }
    Ok(match kind {
        MessageKind::Text => text_in(body)?.to_utf8(),
        MessageKind::Map => json(Value::Map(Map::parse(body)?)).into(),
        MessageKind::Stream => json(Value::List(List::parse(body)?)).into(),
        _ => body.into(),
    })
}

/// The body of a text message.
pub fn from_text(text: &str) -> Vec<u8> {
    let mut body = Vec::with_capacity(size_of::<i32>() + text.len());
    Writer(&mut body).sized(|out| _ = out.raw(&mutf8::encode(text)));
    body
}

/// The reverse of [`to_plain`], for a body that a plugin has rewritten. What no longer fits its kind becomes text or bytes.
pub fn from_plain(kind: MessageKind, plain: Vec<u8>, former: Map<'_>) -> (MessageKind, Vec<u8>) {
    let mut body = Vec::new();
    match (kind, serde_json::from_slice(&plain), str::from_utf8(&plain)) {
        (MessageKind::Map, Ok(Json::Object(entries)), _) => body.extend(map_from(&entries, former).as_map().as_bytes()),
        (MessageKind::Stream, Ok(Json::Array(items)), _) => items.iter().for_each(|item| write_json(item, &mut body)),
        (MessageKind::Text | MessageKind::Map | MessageKind::Stream, _, Ok(text)) => {
            return (MessageKind::Text, from_text(text));
        }
        (MessageKind::Object, ..) => return (kind, plain),
        _ => return (MessageKind::Bytes, plain),
    }
    (kind, body)
}

/// An entry that is the same as in the `former` map keeps its type, which JSON has lost.
fn map_from(entries: &serde_json::Map<String, Json>, former: Map<'_>) -> MapWriter {
    let former: BTreeMap<_, _> = former.iter().map(|(name, value)| (name.to_text(), value)).collect();
    let mut map = MapWriter::default();
    for (name, new) in entries {
        let is_same = |old: &&Value<'_>| serde_json::from_slice::<Json>(&json(**old)).is_ok_and(|old| old == *new);
        match former.get(name.as_str()).filter(is_same) {
            Some(&old) => map.put(name, old),
            None => with_value(new, |value| map.put(name, value)),
        }
    }
    map
}

fn write_json(json: &Json, out: &mut Vec<u8>) {
    with_value(json, |value| value.write(&mut Writer(out)));
}

fn with_value(json: &Json, take: impl FnOnce(Value<'_>)) {
    match json {
        Json::Null => take(Value::Null),
        Json::Bool(flag) => take(Value::Bool(*flag)),
        Json::Number(number) => {
            take(number.as_i64().map_or(Value::Double(number.as_f64().unwrap_or(0.0)), Value::whole))
        }
        Json::String(text) => take(Value::text(text)),
        Json::Object(entries) => take(Value::Map(map_from(entries, Map::default()).as_map())),
        Json::Array(items) => {
            let mut bytes = Vec::new();
            items.iter().for_each(|item| write_json(item, &mut bytes));
            take(List::parse(&bytes).map_or(Value::Null, Value::List));
        }
    }
}

fn text_in(body: &[u8]) -> Result<JavaStr<'_>, Malformed> {
    // A length of -1 is a null text.
    if body.is_empty() || body == (-1i32).to_be_bytes() {
        Ok(JavaStr::default())
    } else {
        Reader(body).long_bytes().map(JavaStr)
    }
}

pub fn inflated(kind: MessageKind, body: &[u8], is_compressed: bool, limit: usize) -> Result<Cow<'_, [u8]>, BodyError> {
    if !is_compressed || body.is_empty() {
        return Ok(body.into());
    }
    let mut input = Reader(body);
    // The client compresses a bytes message's whole buffer, and says how much of that is in use.
    let used = (kind == MessageKind::Bytes).then(|| input.i32()).transpose()?;
    let used = used.map(usize::try_from).transpose().map_err(|_| Malformed::NegativeLength)?;
    let used = used.filter(|&used| used <= limit);
    match decompress_to_vec_zlib_with_limit(input.0, used.unwrap_or(limit)) {
        Ok(inflated) => Ok(inflated.into()),
        Err(error) if error.status != TINFLStatus::HasMoreOutput => Err(BodyError::NotZlib),
        Err(error) => used.map(|_| error.output.into()).ok_or(BodyError::TooLarge(limit)),
    }
}

/// Bytes become base64, a char a string, and a number that is not finite null.
pub fn json(value: Value<'_>) -> Vec<u8> {
    serde_json::to_vec(&value).expect("every key is a string")
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Null => out.serialize_unit(),
            Self::Bool(value) => out.serialize_bool(value),
            Self::Byte(value) => out.serialize_i8(value),
            Self::Char(unit) => out.serialize_str(&String::from_utf16_lossy(&[unit])),
            Self::Short(value) => out.serialize_i16(value),
            Self::Int(value) => out.serialize_i32(value),
            Self::Long(value) => out.serialize_i64(value),
            Self::Double(value) => out.serialize_f64(value),
            Self::Float(value) => out.serialize_f32(value),
            Self::String(string) => out.serialize_str(&string.to_text()),
            Self::Bytes(bytes) => out.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD)),
            Self::Map(map) => out.collect_map(map.iter().map(|(name, value)| (name.to_text(), value))),
            Self::List(list) => out.collect_seq(list.iter()),
        }
    }
}

#[cfg(test)]
mod tests {
    use miniz_oxide::deflate::compress_to_vec_zlib;
    use proptest::prelude::*;

    use super::*;
    use crate::wire::values::MAX_DEPTH;

    const LIMIT: usize = 1000;

    fn plain(kind: MessageKind, body: &[u8]) -> Result<String, BodyError> {
        to_plain(kind, body, false, LIMIT).map(|plain| String::from_utf8(plain.into_owned()).unwrap())
    }

    #[test]
    fn text_is_written_as_java_writes_it() {
        assert_eq!(from_text("a\0🥟"), b"\0\0\0\x09a\xc0\x80\xed\xa0\xbe\xed\xb5\x9f");
    }

    #[test]
    fn half_an_emoji_is_replaced() {
        assert_eq!(plain(MessageKind::Text, b"\0\0\0\x03\xed\xa0\xbe").unwrap().chars().next(), Some('\u{fffd}'));
    }

    #[test]
    fn a_map_becomes_json() {
        let mut map = MapWriter::default();
        map.put("馒头", Value::Long(i64::MAX));
        map.put("price", Value::Float(0.1));
        map.put("grade", Value::Char(65));
        map.put("photo", Value::Bytes(&[255, 0]));
        map.put("weight", Value::Double(f64::NAN));
        assert_eq!(
            plain(MessageKind::Map, map.as_map().as_bytes()).unwrap(),
            r#"{"馒头":9223372036854775807,"price":0.1,"grade":"A","photo":"/wA=","weight":null}"#
        );
        assert_eq!(plain(MessageKind::Map, b"").unwrap(), "{}");
    }

    #[test]
    fn a_rewritten_map_keeps_the_types_of_what_is_unchanged() {
        let mut former = MapWriter::default();
        former.put("price", Value::Float(0.1));
        former.put("card", Value::Long(4111));
        let (kind, body) = from_plain(MessageKind::Map, br#"{"price":0.1,"card":"-"}"#.into(), former.as_map());
        let map = Map::parse(&body).unwrap();
        assert_eq!(
            (kind, map.get("price"), map.get("card")),
            (MessageKind::Map, Some(Value::Float(0.1)), Some(Value::text("-")))
        );
        assert_eq!(from_plain(MessageKind::Map, b"no JSON".into(), map), (MessageKind::Text, from_text("no JSON")));
    }

    #[test]
    fn nesting_has_a_limit() {
        let nested = |depth: u32| [b"\x0c\0\0\0\x01".repeat(depth as usize - 1), vec![0]].concat();
        assert!(plain(MessageKind::Stream, &nested(MAX_DEPTH)).is_ok());
        assert_eq!(plain(MessageKind::Stream, &nested(MAX_DEPTH + 1)), Err(Malformed::TooDeep.into()));
    }

    #[test]
    fn a_count_is_not_believed() {
        assert_eq!(plain(MessageKind::Map, &i32::MAX.to_be_bytes()), Err(Malformed::Truncated.into()));
    }

    #[test]
    fn inflating_has_a_limit() {
        let inflated = |length| {
            to_plain(MessageKind::Object, &compress_to_vec_zlib(&vec![0; length], 6), true, LIMIT).map(|it| it.len())
        };
        assert_eq!(inflated(LIMIT), Ok(LIMIT));
        assert_eq!(inflated(LIMIT + 1), Err(BodyError::TooLarge(LIMIT)));
        assert_eq!(to_plain(MessageKind::Object, b"plain", true, LIMIT), Err(BodyError::NotZlib));
    }

    #[test]
    fn the_unused_end_of_a_compressed_buffer_is_left_out() {
        for (used, buffer_bytes) in [(0, 10), (3, 3), (3, 2 * LIMIT)] {
            let body = [&(used as i32).to_be_bytes()[..], &compress_to_vec_zlib(&vec![7; buffer_bytes], 6)].concat();
            assert_eq!(to_plain(MessageKind::Bytes, &body, true, LIMIT).unwrap(), vec![7; used]);
        }
    }

    proptest! {
        #[test]
        fn any_text_comes_back(text in "(?s).{0,100}") {
            let body = from_text(&text);
            prop_assert_eq!(&plain(MessageKind::Text, &body).unwrap(), &text);
            let compressed = compress_to_vec_zlib(&body, 1);
            prop_assert_eq!(to_plain(MessageKind::Text, &compressed, true, LIMIT).unwrap(), text.as_bytes());
        }

        #[test]
        fn any_bytes_give_json_or_an_error(body in prop::collection::vec(0..14u8, 0..40)) {
            for json in [MessageKind::Map, MessageKind::Stream].into_iter().filter_map(|kind| plain(kind, &body).ok()) {
                prop_assert!(serde_json::from_str::<serde_json::Value>(&json).is_ok());
            }
        }
    }
}
