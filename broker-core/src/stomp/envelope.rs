//! Reads the message in a SEND, or in a MESSAGE from upstream.

use super::arguments;
use super::frame::Frame;
use super::values::{LARGEST, boolean, missing, number, text, unsupported};
use crate::engine::FOLLOWS;
use crate::message::entry::{PRESENCE, REMOVE};
use crate::message::{BodyKind, Flags, Message, Schedule, headers};
use crate::refusal::{Code, Refusal};
use crate::session::Producer;
use alloc::{borrow::Cow, vec::Vec};

/// Lists the stores that a message has come through on links, so that none takes it twice.
pub const VIA: &str = "mantou-via";

/// What a header of a SEND is to the broker.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Nothing: it is the message's own.
    Own,
    Destination,
    Persistent,
    Transaction,
    ReplyTo,
    /// The broker sets it anew, if at all.
    Dropped,
    /// It stays with the message, and also says how to treat that.
    Option,
    /// It says how to treat this one send.
    DroppedOption,
    /// It may be one of RabbitMQ's queue arguments.
    Argument,
}

impl Role {
    /// Looks at the length first, so that most names need no comparison or one.
    #[inline(always)]
    fn of(name: &[u8]) -> Self {
        let is = |known: &str| name == known.as_bytes();
        match name.len() {
            3 if is("ack") => Self::Dropped,
            7 if is("receipt") || name.eq_ignore_ascii_case(b"user-id") => Self::Dropped,
            7 if is("expires") => Self::Option,
            7 if is("x-delay") => Self::DroppedOption,
            8 if is("reply-to") => Self::ReplyTo,
            8 if is("priority") => Self::Option,
            9 if is("timestamp") || is("mandatory") => Self::Option,
            10 if is("persistent") => Self::Persistent,
            10 if is("message-id") || is(VIA) => Self::Dropped,
            10 if is("expiration") => Self::Option,
            11 if is("destination") => Self::Destination,
            11 if is("transaction") => Self::Transaction,
            11 if is("redelivered") => Self::Dropped,
            12 if is("subscription") => Self::Dropped,
            14 if is("content-length") => Self::Dropped,
            // With a count, a first death would keep a forged origin, to which an operator might send it back.
            17 if is("dead-letter-count") => Self::Dropped,
            _ if matches!(name.first(), Some(b'A' | b'J' | b'm' | b'p' | b'x')) => Self::of_rare(name),
            _ => Self::Own,
        }
    }

    fn of_rare(name: &[u8]) -> Self {
        match name {
            [b'x', b'-', ..] => Self::Argument,
            b"JMSXGroupID" | b"JMSXGroupSeq" | b"ActiveMQ.Retain" => Self::Option,
            b"mantou-key" | b"mantou-remove" | b"mantou-presence" => Self::Option,
            // Only a watch says these.
            b"mantou-entry" | b"mantou-order" => Self::Dropped,
            b"producer-id" | b"producer-seq" | b"producer-skip" | b"producer-expires" | b"producer-oldest" => {
                Self::DroppedOption
            }
            _ if name.starts_with(b"AMQ_SCHEDULE") => Self::DroppedOption,
            _ => Self::Own,
        }
    }
}

/// What a frame says, but for its message's own headers, which `read` appends to a block.
#[derive(Debug, Default)]
pub(crate) struct Envelope<'a> {
    pub destination: Option<&'a [u8]>,
    pub transaction: Option<&'a [u8]>,
    /// Left out of the block, since it may have to be rewritten.
    pub reply_to: Option<&'a [u8]>,
    persistent: Option<&'a [u8]>,
    /// Whether there is a header that says how to treat the message, beside `persistent`.
    pub has_options: bool,
    pub has_arguments: bool,
}

impl<'a> Envelope<'a> {
    /// Sorts a frame's headers: those that the broker sets anew are dropped, and the message's own go to `block`.
    #[inline(always)]
    pub fn read(frame: &Frame<'a>, block: &mut Vec<u8>) -> Self {
        let (mut envelope, verbatim) = (Self::default(), frame.verbatim_lines());
        // The message's own lines that have yet to be copied. They tend to be neighbours, so one copy takes them all.
        let mut own = 0..0;
        for &(name, value) in &frame.headers {
            let end = own.end + name.len() + value.len() + 2;
            match (envelope.take(name, value), verbatim) {
                (false, Some(_)) => own.end = end,
                (false, None) => put_header(block, name, value),
                (true, Some(lines)) => {
                    if !own.is_empty() {
                        block.extend_from_slice(&lines[own]);
                    }
                    own = end..end;
                }
                (true, None) => {}
            }
        }
        if let Some(lines) = verbatim.filter(|_| !own.is_empty()) {
            block.extend_from_slice(&lines[own]);
        }
        envelope
    }

    /// Notes what a header means to the broker. Says whether it is thereby used up, and so no header of the message's.
    #[inline(always)]
    fn take(&mut self, name: &[u8], value: &'a [u8]) -> bool {
        let slot = match Role::of(name) {
            Role::Own => return false,
            Role::Destination => &mut self.destination,
            Role::Persistent => &mut self.persistent,
            Role::Transaction => &mut self.transaction,
            Role::ReplyTo => &mut self.reply_to,
            Role::Dropped => return true,
            role => {
                self.has_arguments |= role == Role::Argument;
                self.has_options |= role != Role::Argument;
                return role == Role::DroppedOption;
            }
        };
        slot.get_or_insert(value);
        true
    }

    #[inline]
    pub fn destination(&self, frame: &Frame<'_>) -> Result<Cow<'a, str>, Refusal> {
        text("destination", self.destination.ok_or_else(|| missing(frame, "destination"))?)
    }

    /// Gives a message all but its address and its properties. `is_persistent` is the default.
    #[inline(always)]
    pub fn fill(
        &self,
        message: &mut Message<'a>,
        frame: &Frame<'a>,
        is_persistent: bool,
        now_ms: u64,
    ) -> Result<(), Refusal> {
        (message.timestamp_ms, message.priority, message.body) = (now_ms, Message::DEFAULT_PRIORITY, frame.body);
        // As ActiveMQ tells its JMS consumers.
        message.body_kind = if frame.has_length() { BodyKind::Bytes } else { BodyKind::Text };
        let is_persistent =
            if let Some(value) = self.persistent { boolean("persistent", value)? } else { is_persistent };
        message.flags.set(Flags::PERSISTENT, is_persistent);
        if self.has_options { read_options(frame, message, now_ms) } else { Ok(()) }
    }

    /// As `fill`, for a message that an upstream has accepted. So a header that cannot be read loses only its meaning.
    pub fn accepted(&self, frame: &Frame<'a>, is_persistent: bool, now_ms: u64) -> Message<'a> {
        let mut message = Message::default();
        match self.fill(&mut message, frame, is_persistent, now_ms) {
            Ok(()) => Message { schedule: None, ..message },
            Err(_) => Message { body: frame.body, flags: Flags::PERSISTENT, ..Message::default() },
        }
    }
}

/// Whether a STOMP client or an upstream would obey a header of this name. Another protocol's codec shows no
/// application's property under such a name.
pub fn is_reserved(name: &[u8]) -> bool {
    match Role::of(name) {
        // An outbox reads this one, and takes it off.
        Role::Own => name == b"browser" || (name.starts_with(b"mantou-") && name != FOLLOWS.as_bytes()),
        Role::Argument => name == b"x-queue-type" || arguments::NAMES.iter().any(|known| known.as_bytes() == name),
        // The broker itself puts this on a dead letter.
        Role::Dropped => name != b"dead-letter-count",
        _ => true,
    }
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
    let mut is_keyed = false;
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
            b"mantou-key" => is_keyed = true,
            b"mantou-remove" => is_keyed |= boolean(REMOVE, value)?,
            b"mantou-presence" => is_keyed |= boolean(PRESENCE, value)?,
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
    if is_keyed {
        message.flags.set(Flags::RETAIN, true);
    }
    message.expires_at_ms = at.into_iter().chain(after).min();
    // ActiveMQ's users look for expired messages in the dead-letter queue. RabbitMQ's expect them gone.
    message.flags.set(Flags::KEEP_EXPIRED, at.is_some());
    message.schedule = schedule.and_then(|schedule| schedule.starting_at(now_ms));
    Ok(())
}

/// A producer numbers its messages to each destination, as it spells that.
pub(super) fn read_producer<'a>(frame: &Frame<'a>, destination: &'a [u8]) -> Result<Option<Producer<'a>>, Refusal> {
    match (frame.escaped("producer-id"), frame.number(&["producer-seq"], u64::MAX - 1)?) {
        (None, None) => Ok(None),
        (Some(id), Some(seq)) if (1..=256).contains(&id.len()) => {
            let (skips, expires_ms) = (frame.flag(&["producer-skip"])?, frame.number(&["producer-expires"], LARGEST)?);
            Ok(Some(Producer {
                id,
                sequence: destination,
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
