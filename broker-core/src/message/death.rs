//! Where a dead letter goes, and its history, which AMQP shows as `x-death`.

use super::{Address, Name};
use alloc::{borrow::Cow, string::String, vec::Vec};
use core::fmt;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// Why a message left a queue or a subscription without an ack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[cbor(index_only)]
#[serde(rename_all = "snake_case")]
pub enum DeathReason {
    /// A consumer rejected it.
    #[n(0)]
    Rejected,
    /// Consumers requeued it too often.
    #[n(1)]
    DeliveryLimit,
    /// Its time was up.
    #[n(2)]
    Expired,
    /// It made room for a newer one.
    #[n(3)]
    Overflow,
}

impl DeathReason {
    /// RabbitMQ's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::DeliveryLimit => "delivery_limit",
            Self::Expired => "expired",
            Self::Overflow => "maxlen",
        }
    }

    /// Whether it comes about with no consumer's doing, so that a message could go round a cycle for ever.
    pub fn is_automatic(self) -> bool {
        matches!(self, Self::Expired | Self::Overflow)
    }
}

/// All the times that a message has died in one queue for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[cbor(map)]
pub struct Death {
    /// The name of the queue or the durable subscription.
    #[n(0)]
    pub queue: String,
    /// Why.
    #[n(1)]
    pub reason: DeathReason,
    /// How often.
    #[n(2)]
    pub count: u64,
    /// When it first did, in milliseconds since the Unix epoch.
    #[n(3)]
    pub time_ms: u64,
    /// The exchange that it had been sent to then, or nothing for a queue.
    #[n(4)]
    pub exchange: String,
    /// Its routing keys then, or the queue's name.
    #[n(5)]
    pub routing_keys: Vec<String>,
    /// The expiry that it had then, as its sender wrote it.
    #[n(6)]
    pub original_expiration: Option<String>,
}

impl Death {
    /// The text properties that deaths add to a message.
    pub const HEADERS: [&str; 8] = [
        "dead-letter-reason",
        "dead-letter-queue",
        "dead-letter-count",
        "dead-letter-path",
        "original-destination",
        "original-expiration",
        "x-first-death-reason",
        "x-first-death-queue",
    ];

    /// The entries in a [`Message::deaths`](super::Message::deaths), the latest first.
    pub fn read_all(deaths: &[u8]) -> Vec<Self> {
        minicbor::decode(deaths).unwrap_or_default()
    }

    /// The reverse of [`Death::read_all`].
    pub fn write_all(deaths: &[Self]) -> Vec<u8> {
        if deaths.is_empty() { Vec::new() } else { minicbor::to_vec(deaths).expect("a vector takes any value") }
    }
}

/// A [`Settings::dead_letter`](crate::config::Settings::dead_letter) destination, as an exchange and a routing key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterTarget<'a> {
    /// The exchange, or nothing for the one whose keys are the names of queues.
    pub exchange: Cow<'a, str>,
    /// Without one, each message keeps its own.
    pub key: Option<&'a str>,
}

impl<'a> DeadLetterTarget<'a> {
    /// Reads a destination. In `/exchange/NAME/KEY`, the name has `%2F` for a slash and `%25` for a percent sign.
    pub fn parse(destination: &'a str) -> Option<Self> {
        let Some(rest) = destination.strip_prefix("/exchange/") else {
            return match Address::parse(destination).ok()? {
                Address::Queue(name) => Some(Self { exchange: "".into(), key: Some(name.as_str()) }),
                Address::Topic(name) => Some(Self { exchange: Address::TOPICS.into(), key: Some(name.as_str()) }),
                _ => None,
            };
        };
        let (name, key) = rest.split_once('/').map_or((rest, None), |(name, key)| (name, Some(key)));
        let exchange =
            if name.contains('%') { name.replace("%2F", "/").replace("%25", "%").into() } else { name.into() };
        Some(Self { exchange, key })
    }

    /// Where a message with this routing key goes.
    pub fn address<'s>(&'s self, own_key: Name<'s>) -> Address<'s> {
        let key = self.key.map_or(own_key, Name::from);
        if self.exchange.is_empty() { Address::Queue(key) } else { Address::exchange((*self.exchange).into(), key) }
    }
}

impl fmt::Display for DeadLetterTarget<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exchange = self.exchange.replace('%', "%25").replace('/', "%2F");
        match self.key {
            Some(queue) if exchange.is_empty() && !queue.is_empty() => write!(formatter, "/queue/{queue}"),
            Some(key) => write!(formatter, "/exchange/{exchange}/{key}"),
            None => write!(formatter, "/exchange/{exchange}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::ToString;

    #[test]
    fn any_exchange_and_key_can_be_spelt() {
        for exchange in ["", "a", "a/b", "a%2Fb", "%", "amq.topic"] {
            for key in [None, Some(""), Some("k"), Some("k/l,m")] {
                let target = DeadLetterTarget { exchange: exchange.into(), key };
                assert_eq!(DeadLetterTarget::parse(&target.to_string()), Some(target));
            }
        }
    }
}
