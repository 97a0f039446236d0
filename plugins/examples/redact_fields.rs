//! Replaces the values of some fields of a JSON body, at any depth, and leaves every other byte as it was.
//!
//! Redacting twice changes nothing more, so the plugin can run both in a page and on the server.
#![forbid(unsafe_code)]

use mantou_plugin::{Message, Verdict};
use serde::{Deserialize, de::IgnoredAny};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The names of the fields, in any letter case.
    fields: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { fields: vec!["password".into(), "card".into()] }
    }
}

mantou_plugin::export!(check, Settings);

fn check(message: &Message, settings: &Settings) -> Verdict {
    // What cannot be read may hide a secret, so it does not pass.
    let Some(json) = message.text().filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok()) else {
        return Verdict::reject("the body is not JSON, so it cannot be redacted");
    };
    let redacted = redact(json, &settings.fields);
    if redacted == json { Verdict::accept() } else { Verdict::accept().set_body(redacted) }
}

fn redact(json: &str, fields: &[String]) -> String {
    let is_secret = |name: String| fields.iter().any(|field| field.eq_ignore_ascii_case(&name));
    let mut redacted = String::with_capacity(json.len());
    let mut copied = 0;
    let mut position = 0;
    while let Some(quote) = json[position..].find('"') {
        let start = position + quote;
        position = end_of_value(json, start);
        let Some(value) = json[position..].trim_start().strip_prefix(':') else { continue };
        if serde_json::from_str(&json[start..position]).is_ok_and(is_secret) {
            let value_start = json.len() - value.trim_start().len();
            redacted.extend([&json[copied..value_start], r#""[redacted]""#]);
            position = end_of_value(json, value_start);
            copied = position;
        }
    }
    redacted + &json[copied..]
}

fn end_of_value(json: &str, start: usize) -> usize {
    let mut values = serde_json::Deserializer::from_str(&json[start..]).into_iter::<IgnoredAny>();
    values.next();
    start + values.byte_offset()
}
