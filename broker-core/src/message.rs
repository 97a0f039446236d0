//! A message, and the bytes that stand for it in memory and in the log.

use crate::headers;
use alloc::{borrow::Cow, string::ToString, vec::Vec};

/// One message. It borrows its parts from a frame that is being read, or from a stored copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    /// Broker-wide, rising and never reused. The broker sets it.
    pub seq: u64,
    /// When the broker took it, in milliseconds since the Unix epoch. The broker sets it.
    pub timestamp_ms: u64,
    /// Its yes-or-no properties.
    pub flags: Flags,
    /// Higher goes first, on a queue that has priorities.
    pub priority: u8,
    /// When it expires, in milliseconds since the Unix epoch.
    pub expires_at_ms: Option<u64>,
    /// A hash of its group's name.
    pub group: Option<u16>,
    /// When it is to be published, if not at once.
    pub schedule: Option<Schedule>,
    /// Where it was sent, as the sender spelt it, in UTF-8.
    pub destination: &'a [u8],
    /// A [`headers`] block.
    pub headers: &'a [u8],
    /// Any bytes.
    pub body: &'a [u8],
}

/// When a delayed message is due, and how it repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// In milliseconds since the Unix epoch.
    pub due_at_ms: u64,
    /// The time between copies.
    pub period_ms: u64,
    /// How many copies follow this one.
    pub repeats: u64,
}

/// The yes-or-no properties of a [`Message`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    /// It outlives the broker.
    pub const PERSISTENT: Self = Self(1);
    /// It must not be delivered until the batch that was open when it arrived is synced.
    pub const AWAITS_SYNC: Self = Self(2);
    /// If it expires it is dead-lettered, even where no dead-letter destination is set.
    pub const KEEP_EXPIRED: Self = Self(4);
    /// Its topic keeps it for later subscribers.
    pub const RETAIN: Self = Self(8);
    /// Its headers have a `timestamp` of the sender's.
    pub const OWN_TIMESTAMP: Self = Self(16);

    /// Whether `flag` is set.
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// Sets or clears `flag`.
    pub fn set(&mut self, flag: Self, on: bool) {
        self.0 = if on { self.0 | flag.0 } else { self.0 & !flag.0 };
    }
}

const FIXED_BYTES: usize = 24;
// The bits of the flags byte that announce optional fields.
const HAS_EXPIRY: u8 = 32;
const HAS_GROUP: u8 = 64;
const HAS_SCHEDULE: u8 = 128;

impl<'a> Message<'a> {
    /// The priority of a message that gives none.
    pub const DEFAULT_PRIORITY: u8 = 4;

    /// Whether it outlives the broker.
    pub fn is_persistent(&self) -> bool {
        self.flags.has(Flags::PERSISTENT)
    }

    /// Its destination as text.
    pub fn destination(&self) -> &'a str {
        core::str::from_utf8(self.destination).unwrap_or_default()
    }

    /// A header as a consumer would see it, including those that the broker adds.
    pub fn header(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        match name {
            "destination" => Some(self.destination.into()),
            "persistent" => Some(Cow::Borrowed(if self.is_persistent() { b"true" } else { b"false" })),
            "timestamp" if !self.flags.has(Flags::OWN_TIMESTAMP) => {
                Some(self.timestamp_ms.to_string().into_bytes().into())
            }
            _ => headers::get(self.headers, name),
        }
    }

    /// How many bytes `encode` appends.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        let optional = self.expires_at_ms.map_or(0, |_| 8) + self.group.map_or(0, |_| 2);
        let parts = self.destination.len() + self.headers.len() + self.body.len();
        FIXED_BYTES + optional + self.schedule.map_or(0, |_| 24) + parts
    }

    /// Appends its stored form.
    #[inline]
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let mut fixed = [0; FIXED_BYTES];
        fixed[..8].copy_from_slice(&self.seq.to_le_bytes());
        fixed[8..16].copy_from_slice(&self.timestamp_ms.to_le_bytes());
        fixed[16] = self.flags.0
            | self.expires_at_ms.map_or(0, |_| HAS_EXPIRY)
            | self.group.map_or(0, |_| HAS_GROUP)
            | self.schedule.map_or(0, |_| HAS_SCHEDULE);
        fixed[17] = self.priority;
        fixed[18..20].copy_from_slice(&(self.destination.len() as u16).to_le_bytes());
        fixed[20..].copy_from_slice(&(self.headers.len() as u32).to_le_bytes());
        bytes.extend_from_slice(&fixed);
        if let Some(at) = self.expires_at_ms {
            bytes.extend_from_slice(&at.to_le_bytes());
        }
        if let Some(group) = self.group {
            bytes.extend_from_slice(&group.to_le_bytes());
        }
        if let Some(Schedule { due_at_ms, period_ms, repeats }) = self.schedule {
            bytes.extend_from_slice([due_at_ms, period_ms, repeats].map(u64::to_le_bytes).as_flattened());
        }
        bytes.extend_from_slice(self.destination);
        if !self.headers.is_empty() {
            bytes.extend_from_slice(self.headers);
        }
        bytes.extend_from_slice(self.body);
    }

    /// The sequence number in what `encode` wrote.
    #[inline]
    pub(crate) fn seq_of(mut bytes: &[u8]) -> Option<u64> {
        take(&mut bytes).map(u64::from_le_bytes)
    }

    /// Reads what `encode` wrote.
    #[inline(always)]
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let long = |bytes: &mut &[u8]| take(bytes).map(u64::from_le_bytes);
        let (seq, timestamp_ms, [flags, priority]) = (long(bytes)?, long(bytes)?, take(bytes)?);
        let (destination, headers) = (u16::from_le_bytes(take(bytes)?), u32::from_le_bytes(take(bytes)?));
        Some(Self {
            seq,
            timestamp_ms,
            flags: Flags(flags & !(HAS_EXPIRY | HAS_GROUP | HAS_SCHEDULE)),
            priority,
            expires_at_ms: if flags & HAS_EXPIRY != 0 { Some(long(bytes)?) } else { None },
            group: if flags & HAS_GROUP != 0 { Some(u16::from_le_bytes(take(bytes)?)) } else { None },
            schedule: match flags & HAS_SCHEDULE {
                0 => None,
                _ => Some(Schedule { due_at_ms: long(bytes)?, period_ms: long(bytes)?, repeats: long(bytes)? }),
            },
            destination: bytes.split_off(..destination as usize)?,
            headers: bytes.split_off(..headers as usize)?,
            body: bytes,
        })
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
