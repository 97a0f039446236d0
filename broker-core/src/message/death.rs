//! The history of a dead letter, which AMQP shows as `x-death`.

use alloc::{string::String, vec::Vec};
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
    /// The entries in a [`Message::deaths`](super::Message::deaths), the latest first.
    pub fn read_all(deaths: &[u8]) -> Vec<Self> {
        minicbor::decode(deaths).unwrap_or_default()
    }

    /// The reverse of [`Death::read_all`].
    pub fn write_all(deaths: &[Self]) -> Vec<u8> {
        if deaths.is_empty() { Vec::new() } else { minicbor::to_vec(deaths).expect("a vector takes any value") }
    }
}
