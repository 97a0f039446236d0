//! A block of headers as a JSON object.

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use mantou_core::message::headers;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{borrow::Cow, fmt};

/// A block of headers in UTF-8, as a JSON object that keeps their order and any repeats.
#[derive(Default, PartialEq)]
pub struct Headers<'a>(pub Cow<'a, [u8]>);

impl Headers<'_> {
    /// With each name and each value in Base64.
    pub fn encode(block: &[u8]) -> Self {
        let encode = |escaped| BASE64_STANDARD.encode(headers::unescape(escaped));
        let mut encoded = Vec::new();
        headers::lines(block).for_each(|(name, value)| headers::put(&mut encoded, encode(name), encode(value)));
        Self(encoded.into())
    }

    /// The reverse of [`Headers::encode`], appended to `block`.
    pub fn decode_into(&self, block: &mut Vec<u8>) -> anyhow::Result<()> {
        let decode = |encoded| BASE64_STANDARD.decode(encoded).context("`headers_base64` is not Base64");
        for (name, value) in headers::lines(&self.0) {
            headers::put(block, decode(name)?, decode(value)?);
        }
        Ok(())
    }
}

/// What `block` becomes on its way through JSON. It differs if its sender left a colon in a value unescaped.
pub fn escaped_anew(block: &[u8]) -> Vec<u8> {
    let mut anew = Vec::with_capacity(block.len());
    for (name, value) in headers::lines(block) {
        headers::put(&mut anew, headers::unescape(name), headers::unescape(value));
    }
    anew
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
