//! Reads the message in a SEND, or in a MESSAGE from upstream.

use super::arguments;
use super::frame::Frame;
use super::values::{LARGEST, boolean, missing, number, text, unsupported};
use crate::message::{BodyKind, Flags, Message, Schedule, headers};
use crate::refusal::{Code, Refusal};
use crate::session::Producer;
use alloc::{borrow::Cow, vec::Vec};

/// Lists the stores that a message has come through on links, so that none takes it twice.
pub(crate) const VIA: &str = "mantou-via";

/// What a frame says, but for its message's own headers, which `read` appends to a block.
#[derive(Debug, Default)]
pub(crate) struct Envelope<'a> {
    pub destination: Option<&'a [u8]>,
    pub transaction: Option<&'a [u8]>,
    /// Left out of the block, since it may have to be rewritten.
    pub reply_to: Option<&'a [u8]>,
    persistent: Option<&'a [u8]>,
    /// Whether there is a header that `read_options` looks at.
    has_options: bool,
    pub has_arguments: bool,
}

impl<'a> Envelope<'a> {
    /// Sorts a frame's headers: those that the broker sets anew are dropped, and the message's own go to `block`.
    #[inline]
    pub fn read(frame: &Frame<'a>, block: &mut Vec<u8>) -> Self {
        let mut envelope = Self::default();
        for &(name, value) in &frame.headers {
            match name {
                b"destination" => _ = envelope.destination.get_or_insert(value),
                b"persistent" => _ = envelope.persistent.get_or_insert(value),
                b"transaction" => _ = envelope.transaction.get_or_insert(value),
                b"reply-to" => _ = envelope.reply_to.get_or_insert(value),
                b"content-length" | b"receipt" | b"message-id" | b"ack" | b"subscription" | b"redelivered" => {}
                // With a count, a first death would keep a forged origin, to which an operator might send it back.
                b"dead-letter-count" => {}
                b"producer-id" | b"producer-seq" | b"producer-skip" | b"producer-expires" | b"producer-oldest" => {
                    envelope.has_options = true
                }
                [b'A', b'M', b'Q', b'_', rest @ ..] if rest.starts_with(b"SCHEDULE") => envelope.has_options = true,
                b"x-delay" => envelope.has_options = true,
                _ if name == VIA.as_bytes() || name.eq_ignore_ascii_case(b"user-id") => {}
                _ => {
                    envelope.has_arguments |= name.starts_with(b"x-");
                    envelope.has_options |= matches!(
                        name,
                        b"priority"
                            | b"expires"
                            | b"expiration"
                            | b"timestamp"
                            | b"mandatory"
                            | b"JMSXGroupID"
                            | b"JMSXGroupSeq"
                            | b"ActiveMQ.Retain"
                    );
                    put_header(block, name, value);
                }
            }
        }
        envelope
    }

    #[inline]
    pub fn destination(&self, frame: &Frame<'_>) -> Result<Cow<'a, str>, Refusal> {
        text("destination", self.destination.ok_or_else(|| missing(frame, "destination"))?)
    }

    /// The message, as yet with no address or properties.
    #[inline]
    pub fn message(&self, frame: &Frame<'a>, persistent_by_default: bool, now_ms: u64) -> Result<Message<'a>, Refusal> {
        let mut message = Message {
            timestamp_ms: now_ms,
            priority: Message::DEFAULT_PRIORITY,
            // As ActiveMQ tells its JMS consumers.
            body_kind: if frame.has_length() { BodyKind::Bytes } else { BodyKind::Text },
            body: frame.body,
            ..Message::default()
        };
        let is_persistent = self.persistent.map_or(Ok(persistent_by_default), |value| boolean("persistent", value))?;
        message.flags.set(Flags::PERSISTENT, is_persistent);
        if self.has_options {
            read_options(frame, &mut message, now_ms)?;
        }
        Ok(message)
    }

    #[inline]
    pub fn producer(&self, frame: &Frame<'a>, destination: &'a str) -> Result<Option<Producer<'a>>, Refusal> {
        if self.has_options { read_producer(frame, destination) } else { Ok(None) }
    }

    #[inline]
    pub fn is_mandatory(&self, frame: &Frame<'_>) -> Result<bool, Refusal> {
        if self.has_options { frame.flag(&["mandatory"]) } else { Ok(false) }
    }
}

/// Whether a STOMP client or an upstream would obey a header of this name. Another protocol's codec shows no
/// application's property under such a name.
pub fn is_reserved(name: &[u8]) -> bool {
    const NAMES: &str = "destination persistent transaction reply-to content-length receipt message-id ack subscription \
        redelivered browser priority expires expiration timestamp mandatory x-delay x-queue-type ActiveMQ.Retain";
    NAMES.split(' ').chain(arguments::NAMES).any(|reserved| reserved.as_bytes() == name)
        || ["producer-", "mantou-", "AMQ_SCHEDULE"].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        || name.eq_ignore_ascii_case(b"user-id")
}

/// Appends a header that is escaped, but perhaps for colons in its value, which most clients leave as they are.
#[inline]
pub(crate) fn put_header(block: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    if value.contains(&b':') {
        headers::put(block, headers::unescape(name), headers::unescape(value));
    } else {
        headers::put_escaped(block, name, value);
    }
}

fn read_options(frame: &Frame<'_>, message: &mut Message<'_>, now_ms: u64) -> Result<(), Refusal> {
    let (mut at, mut after, mut schedule) = (None, None, None::<Schedule>);
    // Backwards, so that of a repeated header the first counts.
    for &(name, value) in frame.headers.iter().rev() {
        match name {
            b"priority" => message.priority = number("priority", value, 255)? as u8,
            b"expires" => at = Some(number("expires", value, LARGEST)?).filter(|&at| at > 0),
            b"expiration" => after = Some(now_ms + number("expiration", value, LARGEST)?.max(1)),
            b"timestamp" => message.flags.set(Flags::OWN_TIMESTAMP, true),
            b"JMSXGroupID" => message.group = Message::group_named(&headers::unescape(value)),
            b"JMSXGroupSeq" => message.flags.set(Flags::ENDS_GROUP, value.trim_ascii().starts_with(b"-")),
            b"ActiveMQ.Retain" => message.flags.set(Flags::RETAIN, boolean("ActiveMQ.Retain", value)?),
            b"AMQ_SCHEDULED_DELAY" => {
                schedule.get_or_insert_default().due_at_ms = number("AMQ_SCHEDULED_DELAY", value, LARGEST)?
            }
            // RabbitMQ negates the delay of a message that has waited.
            b"x-delay" if value.trim_ascii().starts_with(b"-") => {}
            b"x-delay" => schedule.get_or_insert_default().due_at_ms = number("x-delay", value, LARGEST)?,
            b"AMQ_SCHEDULED_TIME" => {
                let at = number("AMQ_SCHEDULED_TIME", value, LARGEST)?;
                schedule.get_or_insert_default().due_at_ms = at.saturating_sub(now_ms);
            }
            b"AMQ_SCHEDULED_PERIOD" => {
                schedule.get_or_insert_default().period_ms = number("AMQ_SCHEDULED_PERIOD", value, LARGEST)?
            }
            b"AMQ_SCHEDULED_REPEAT" => {
                schedule.get_or_insert_default().repeats = number("AMQ_SCHEDULED_REPEAT", value, Schedule::MAX_REPEATS)?
            }
            _ if name.starts_with(b"AMQ_SCHEDULE") => {
                return Err(unsupported(name, "use AMQ_SCHEDULED_DELAY, _TIME, _PERIOD and _REPEAT"));
            }
            _ => {}
        }
    }
    message.expires_at_ms = at.into_iter().chain(after).min();
    // ActiveMQ's users look for expired messages in the dead-letter queue. RabbitMQ's expect them gone.
    message.flags.set(Flags::KEEP_EXPIRED, at.is_some());
    message.schedule = schedule.and_then(|schedule| schedule.starting_at(now_ms));
    Ok(())
}

/// A producer numbers its messages to each destination, as it spells that.
pub(super) fn read_producer<'a>(frame: &Frame<'a>, destination: &'a str) -> Result<Option<Producer<'a>>, Refusal> {
    match (frame.escaped("producer-id"), frame.number(&["producer-seq"], u64::MAX - 1)?) {
        (None, None) => Ok(None),
        (Some(id), Some(seq)) if (1..=256).contains(&id.len()) => {
            let (skips, expires_ms) = (frame.flag(&["producer-skip"])?, frame.number(&["producer-expires"], LARGEST)?);
            Ok(Some(Producer {
                id,
                sequence: destination.as_bytes(),
                seq,
                skips,
                expires_ms,
                oldest_seq: frame.number(&["producer-oldest"], u64::MAX - 1)?,
            }))
        }
        _ => Err(Code::Invalid.because("de-duplication needs both producer-id, of 1 to 256 bytes, and producer-seq")),
    }
}

/// Whether a `mantou-via` header names this store.
pub(crate) fn has_been_through(via: &[u8], store_id: &str) -> bool {
    via.split(|&byte| byte == b',').any(|id| id == store_id.as_bytes())
}
