//! How an export writes names: as people spell them wherever that is exact.

use crate::message::{Address, Name};
use crate::pattern::PatternError;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// An [`Address`] that owns its names.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = r#"expected a destination, such as "/queue/orders" or {"exchange":["a/b","key"]}"#)]
pub enum Destination {
    /// As in `/queue/orders`.
    Spelt(String),
    /// For what has no spelling: an empty name, or an exchange with a slash in its name.
    Parts(AddressParts),
}

/// The kind and the names of an [`Address`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressParts {
    /// A queue.
    Queue(String),
    /// A topic.
    Topic(String),
    /// An exchange and a key.
    Exchange(String, String),
    /// A temporary queue.
    Temporary(String),
    /// Where a request asked for its replies.
    Reply(String),
}

impl Default for Destination {
    fn default() -> Self {
        Self::Spelt(String::new())
    }
}

impl From<Address<'_>> for Destination {
    fn from(address: Address<'_>) -> Self {
        let (spelt, own) = (address.to_string(), |name: Name<'_>| name.as_str().into());
        if Address::parse(&spelt) == Ok(address) {
            return Self::Spelt(spelt);
        }
        Self::Parts(match address {
            Address::Queue(name) => AddressParts::Queue(own(name)),
            Address::Topic(name) => AddressParts::Topic(own(name)),
            Address::Exchange(exchange, key) => AddressParts::Exchange(own(exchange), own(key)),
            Address::Temporary(name) => AddressParts::Temporary(own(name)),
            Address::Reply(name) => AddressParts::Reply(own(name)),
        })
    }
}

impl Destination {
    /// The address that it stands for.
    pub fn address(&self) -> Result<Address<'_>, PatternError> {
        Ok(match self {
            Self::Spelt(text) => Address::parse(text)?,
            Self::Parts(AddressParts::Queue(name)) => Address::Queue(name.as_str().into()),
            Self::Parts(AddressParts::Topic(name)) => Address::Topic(name.as_str().into()),
            Self::Parts(AddressParts::Exchange(name, key)) => {
                Address::exchange(name.as_str().into(), key.as_str().into())
            }
            Self::Parts(AddressParts::Temporary(name)) => Address::Temporary(name.as_str().into()),
            Self::Parts(AddressParts::Reply(name)) => Address::Reply(name.as_str().into()),
        })
    }
}

/// An id that a peer chose, which need not be UTF-8.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or an array of bytes")]
pub enum Id {
    /// It is UTF-8.
    Text(String),
    /// It is not.
    Bytes(Vec<u8>),
}

impl Default for Id {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<&[u8]> for Id {
    fn from(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.into()), |text| Self::Text(text.into()))
    }
}

impl Id {
    pub(super) fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}
