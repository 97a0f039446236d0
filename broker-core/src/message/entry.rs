//! What a message says of its place in a table.

use super::{Address, Message, View};
use crate::refusal::{Code, Refusal};
use alloc::{borrow::Cow, format};
use core::hash::Hasher;
use siphasher::sip128::{Hasher128, SipHasher13};

/// The properties of a keyed message.
pub(crate) const KEY: &str = "mantou-key";
pub(crate) const REMOVE: &str = "mantou-remove";
pub(crate) const PRESENCE: &str = "mantou-presence";
const LONGEST_KEY_BYTES: usize = 1024;

/// Stands for a destination and a key. It is the same in every broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct EntryId(u64, u64);

impl EntryId {
    fn new(address: Address<'_>, key: &[u8]) -> Self {
        let (mut hasher, (kind, exchange, name)) = (SipHasher13::new(), address.to_parts());
        // No name has a NUL.
        [&[kind], exchange, b"\0", name, b"\0", key].into_iter().for_each(|part| hasher.write(part));
        let hash = hasher.finish128();
        Self(hash.h1, hash.h2)
    }

    pub fn to_hex(self) -> [[u8; 16]; 2] {
        [self.0, self.1].map(to_hex)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (high, low) = text.split_at_checked(16)?;
        Some(Self(u64::from_str_radix(high, 16).ok()?, u64::from_str_radix(low, 16).ok()?))
    }
}

/// In 16 digits, so that such numbers sort as text.
pub(crate) fn to_hex(number: u64) -> [u8; 16] {
    core::array::from_fn(|index| b"0123456789abcdef"[(number >> (60 - 4 * index)) as usize % 16])
}

/// A message that has [`Flags::RETAIN`](super::Flags::RETAIN).
#[derive(Debug)]
pub(crate) struct Keyed<'a> {
    pub id: EntryId,
    /// A topic has room for one entry with no key.
    pub key: Option<Cow<'a, [u8]>>,
    pub is_removal: bool,
    pub is_presence: bool,
}

impl<'a> Keyed<'a> {
    pub fn of(message: &Message<'a>, view: &View<'_, 'a>) -> Self {
        let text = |name| view.own(name).and_then(|value| value.into_text());
        let is_set =
            |name| text(name).is_some_and(|value| *value == *b"1" || value.trim_ascii().eq_ignore_ascii_case(b"true"));
        let key = text(KEY);
        Self {
            id: EntryId::new(message.address, key.as_deref().unwrap_or_default()),
            is_removal: if key.is_some() { is_set(REMOVE) } else { message.body.is_empty() || is_set(REMOVE) },
            is_presence: is_set(PRESENCE),
            key,
        }
    }

    /// Refuses what cannot be meant.
    pub fn check(&self, message: &Message<'_>) -> Result<(), Refusal> {
        let has_body = !message.body.is_empty();
        let reason = match &self.key {
            Some(key) if !(1..=LONGEST_KEY_BYTES).contains(&key.len()) => {
                format!("a key must have 1 to {LONGEST_KEY_BYTES} bytes, and this one has {}", key.len())
            }
            None if self.is_presence => "presence needs a key".into(),
            _ if self.is_removal && has_body => "a removal has no body".into(),
            _ if self.is_presence && !matches!(message.address, Address::Topic(_)) => {
                "presence needs a topic, since only a topic has a table".into()
            }
            _ if self.is_presence && message.schedule.is_some() => "presence cannot be delayed".into(),
            _ => return Ok(()),
        };
        Err(Code::Invalid.because(reason))
    }
}
