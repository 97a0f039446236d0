//! Reads a plugin's answer, and trusts none of it.

use crate::excerpt::Excerpt;
use crate::message::Edit;
use crate::pattern::{check_name, split_destination};
use alloc::{boxed::Box, format, string::String, string::ToString, vec::Vec};

const REJECT: u8 = 1;
const REROUTE: u8 = 2;
const SET_HEADER: u8 = 3;
const REMOVE_HEADER: u8 = 4;
const SET_BODY: u8 = 5;

const MAX_STEPS: usize = 1024;
const MAX_REASON_BYTES: usize = 1000;

/// The broker writes these itself, or has acted on them by the time that a plugin runs.
#[rustfmt::skip]
const RESERVED_HEADERS: [&str; 20] = [
    "ack", "ActiveMQ.Retain", "content-length", "dead-letter-count", "destination", "expiration", "expires",
    "JMSXGroupID", "mandatory", "message-id", "persistent", "priority", "publish-id", "receipt", "redelivered",
    "reply-to", "subscription", "timestamp", "transaction", "user-id",
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Accept,
    Reject(String),
    Change(Box<Rewrite>),
}

/// The parts of a message that are to be replaced.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Rewrite {
    /// One queue, topic or exchange.
    pub destination: Option<String>,
    /// Names, each once, with their new values.
    pub edits: Vec<(String, Option<String>)>,
    pub body: Option<Vec<u8>>,
}

impl Rewrite {
    pub fn edits(&self) -> Vec<Edit<'_>> {
        self.edits.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect()
    }

    /// Of the edits with one name, the last counts.
    fn edit(&mut self, name: &str, value: Option<&str>) {
        self.edits.retain(|(other, _)| other != name);
        self.edits.push((name.into(), value.map(String::from)));
    }
}

impl Verdict {
    pub fn decode(mut steps: &[u8]) -> Result<Self, String> {
        let (steps, mut rewrite) = (&mut steps, Rewrite::default());
        for _ in 0..=MAX_STEPS {
            match steps.split_off_first().copied() {
                Some(REJECT) => return Ok(Self::Reject(reason(field(steps)?))),
                Some(REROUTE) => rewrite.destination = Some(destination(text(steps)?)?),
                Some(SET_HEADER) => rewrite.edit(header_name(text(steps)?)?, Some(text(steps)?)),
                Some(REMOVE_HEADER) => rewrite.edit(header_name(text(steps)?)?, None),
                Some(SET_BODY) => rewrite.body = Some(field(steps)?.into()),
                Some(kind) => return Err(format!("its verdict has a step of the unknown kind {kind}")),
                None => {
                    return Ok(if rewrite == Rewrite::default() { Self::Accept } else { Self::Change(rewrite.into()) });
                }
            }
        }
        Err(format!("its verdict has more than {MAX_STEPS} steps"))
    }
}

fn field<'a>(steps: &mut &'a [u8]) -> Result<&'a [u8], &'static str> {
    let length = steps.split_off(..4).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
    length.and_then(|length| steps.split_off(..length as usize)).ok_or("its verdict is cut short")
}

/// A NUL would end the frame that carries the text.
fn text<'a>(steps: &mut &'a [u8]) -> Result<&'a str, &'static str> {
    let text = str::from_utf8(field(steps)?).ok().filter(|text| !text.contains('\0'));
    text.ok_or("its verdict has a header or a destination that is not UTF-8, or holds a NUL")
}

fn reason(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_REASON_BYTES)]).replace(char::is_control, " ")
}

fn destination(text: &str) -> Result<String, String> {
    let checked = split_destination(text).and_then(|(_, name)| check_name(name));
    if checked.is_err() || text.contains(',') {
        return Err(format!("it rerouted to {}, which is not one queue, topic or exchange", Excerpt(text)));
    }
    Ok(text.to_string())
}

fn header_name(name: &str) -> Result<&str, String> {
    if name.is_empty() || is_reserved(name) {
        return Err(format!("it changed the header {}, which a plugin may not", Excerpt(name)));
    }
    Ok(name)
}

fn is_reserved(name: &str) -> bool {
    let has_reserved_prefix = ["producer-", "AMQ_SCHEDULED_", "mantou-"].iter().any(|prefix| name.starts_with(prefix));
    has_reserved_prefix || RESERVED_HEADERS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Message, Properties, headers};
    use proptest::prelude::*;

    fn edited(block: &[u8], steps: &[u8]) -> Option<Vec<u8>> {
        let Verdict::Change(rewrite) = Verdict::decode(steps).ok()? else { return None };
        Some(Message { properties: Properties::text(block), ..Message::default() }.view(&[]).edit(&rewrite.edits()))
    }

    fn step(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
        let fields = fields.iter().flat_map(|field| [&(field.len() as u32).to_le_bytes(), *field].concat());
        [kind].into_iter().chain(fields).collect()
    }

    #[test]
    fn a_header_cannot_smuggle_in_another() {
        let set = |name: &[u8], value: &[u8]| step(SET_HEADER, &[name, value]);
        let steps = [set(b"old", b"3"), set(b"a:b", b"1\nuser-id:root"), step(REMOVE_HEADER, &[b"old"])].concat();
        let headers = Some(b"kept:1\na\\cb:1\\nuser-id\\croot\n".into());
        assert_eq!(edited(b"old:1\na\\cb:0\nkept:1\nold:2\n", &steps), headers);
    }

    #[test]
    fn the_number_of_steps_and_the_length_of_a_reason_are_bounded() {
        let remove = step(REMOVE_HEADER, &[b"a"]);
        assert!(Verdict::decode(&remove.repeat(MAX_STEPS)).is_ok());
        assert!(Verdict::decode(&remove.repeat(MAX_STEPS + 1)).is_err());
        let long = step(REJECT, &[&[b'\n'; 2 * MAX_REASON_BYTES]]);
        assert_eq!(Verdict::decode(&long), Ok(Verdict::Reject(" ".repeat(MAX_REASON_BYTES))));
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_verdict_forges_the_sender_or_breaks_a_frame(
            steps in prop::collection::vec((2..6u8, r"user-id|[a:\\\n\x00]{0,3}", r"(user-id|[:\\\n\x00]){0,3}"), 0..4),
            cut in 0..3usize,
        ) {
            let encode = |(kind, name, value): &(u8, String, String)| match *kind {
                SET_HEADER => step(*kind, &[name.as_bytes(), value.as_bytes()]),
                _ => step(*kind, &[name.as_bytes()]),
            };
            let bytes = steps.iter().flat_map(encode).collect::<Vec<_>>();
            if let Some(block) = edited(b"user-id:ann\n", &bytes[..bytes.len().saturating_sub(cut)]) {
                let senders = headers::lines(&block).filter(|(name, _)| name == b"user-id").collect::<Vec<_>>();
                prop_assert_eq!(senders, [(&b"user-id"[..], &b"ann"[..])]);
                prop_assert!(!block.contains(&0));
            }
        }
    }
}
