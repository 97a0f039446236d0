//! A queue's arguments, as the broker's settings and back.

use super::resource::Resource;
use super::{Failure, Outcome, precondition_failed};
use crate::wire::{Table, Value};
use alloc::string::{String, ToString};
use core::{fmt::Display, ops::RangeInclusive};
use mantou_core::config::{DeadLetterTarget, Overflow, QueueType, Settings};

/// The longest time that RabbitMQ takes: ten years.
pub(super) const MAX_MILLISECONDS: i64 = 315_360_000_000;

const QUEUE_TYPES: [(&str, QueueType); 2] = [("classic", QueueType::Classic), ("quorum", QueueType::Quorum)];
const OVERFLOWS: [(&str, Overflow); 3] = [
    ("drop-head", Overflow::DropOldest),
    ("reject-publish", Overflow::Reject),
    ("reject-publish-dlx", Overflow::RejectAndDeadLetter),
];

/// The arguments of a method, and what it concerns.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a>(pub Table<'a>, pub Resource<'a>);

impl<'a> Arguments<'a> {
    pub fn invalid(self, name: &str, expected: impl Display) -> Failure {
        precondition_failed(format_args!("invalid arg '{name}' for {}: it must be {expected}", self.1))
    }

    /// An argument that, if it is there, must pass `read`.
    fn read<T>(self, name: &str, expected: impl Display, read: impl Fn(Value<'a>) -> Option<T>) -> Outcome<Option<T>> {
        self.0.get(name).map(|value| read(value).ok_or_else(|| self.invalid(name, expected))).transpose()
    }

    pub fn integer<T: TryFrom<i64>>(self, name: &str, range: RangeInclusive<i64>) -> Outcome<Option<T>> {
        let expected = format_args!("an integer from {} to {}", range.start(), range.end());
        self.read(name, expected, |value| value.as_integer().filter(|it| range.contains(it))?.try_into().ok())
    }

    pub fn name(self, name: &str) -> Outcome<Option<&'a str>> {
        self.read(name, "a string of up to 255 bytes", |value| value.as_str().filter(|text| text.len() <= 255))
    }

    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Outcome<Option<T>> {
        let names =
            core::fmt::from_fn(|formatter| formatter.debug_list().entries(choices.iter().map(|it| it.0)).finish());
        let choose = |value: Value| choices.iter().find(|(word, _)| value.as_str() == Some(word)).map(|it| it.1);
        self.read(name, format_args!("one of {names}"), choose)
    }
}

/// The settings that a queue's arguments ask for. Unknown ones are ignored, and so are those on how RabbitMQ stores it.
pub(super) fn read(table: Table, queue: Resource) -> Outcome<Settings> {
    let arguments = Arguments(table, queue);
    let queue_type = arguments.choice("x-queue-type", &QUEUE_TYPES)?.or(Some(QueueType::Classic));
    arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
    let delivery_limit = arguments.integer::<i64>("x-delivery-limit", i64::MIN..=1 << 30)?;
    if delivery_limit.is_some() && queue_type != Some(QueueType::Quorum) {
        return Err(arguments.invalid("x-delivery-limit", "on a quorum queue"));
    }
    let as_flag = |value| if let Value::Bool(flag) = value { Some(flag) } else { None };
    let dead_letter = match (arguments.name("x-dead-letter-exchange")?, arguments.name("x-dead-letter-routing-key")?) {
        (None, None) => None,
        (None, Some(_)) => {
            return Err(arguments.invalid("x-dead-letter-routing-key", "beside an x-dead-letter-exchange"));
        }
        (Some(exchange), key) => Some(DeadLetterTarget { exchange: exchange.into(), key }.to_string()),
    };
    Ok(Settings {
        message_ttl_ms: arguments.integer("x-message-ttl", 0..=MAX_MILLISECONDS)?,
        expires_ms: arguments.integer("x-expires", 1..=MAX_MILLISECONDS)?,
        max_messages: arguments.integer("x-max-length", 0..=i64::MAX)?,
        max_bytes: arguments.integer("x-max-length-bytes", 0..=i64::MAX)?,
        overflow: arguments.choice("x-overflow", &OVERFLOWS)?,
        max_priority: arguments.integer("x-max-priority", 0..=255)?,
        exclusive: arguments.read("x-single-active-consumer", "a boolean", as_flag)?,
        ack_timeout_ms: arguments.integer("x-consumer-timeout", 1..=MAX_MILLISECONDS)?,
        // RabbitMQ counts redeliveries, which is one less than the requeues that end them. A negative limit is none.
        delivery_limit: delivery_limit.map(|limit| (limit + 1).max(0) as u32),
        queue_type,
        dead_letter,
        ..Settings::default()
    })
}

pub(super) fn is_quorum(settings: &Settings) -> bool {
    settings.queue_type == Some(QueueType::Quorum)
}

/// The reverse of [`read`], for errors.
pub(super) fn spell(settings: &Settings) -> [(&'static str, Option<String>); 12] {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let overflow = OVERFLOWS.iter().find(|(_, overflow)| settings.overflow == Some(*overflow));
    let dead_letter = settings.dead_letter.as_deref().and_then(DeadLetterTarget::parse);
    [
        ("x-queue-type", text(Some(if is_quorum(settings) { "quorum" } else { "classic" }))),
        ("x-message-ttl", text(settings.message_ttl_ms)),
        ("x-expires", text(settings.expires_ms)),
        ("x-max-length", text(settings.max_messages)),
        ("x-max-length-bytes", text(settings.max_bytes)),
        ("x-overflow", text(overflow.map(|(word, _)| word))),
        ("x-max-priority", text(settings.max_priority)),
        ("x-single-active-consumer", text(settings.exclusive)),
        ("x-consumer-timeout", text(settings.ack_timeout_ms)),
        ("x-delivery-limit", text(settings.delivery_limit.map(|limit| i64::from(limit) - 1))),
        ("x-dead-letter-exchange", text(dead_letter.as_ref().map(|target| &target.exchange))),
        ("x-dead-letter-routing-key", text(dead_letter.and_then(|target| target.key))),
    ]
}
