//! What the broker asks of a store: a few numbered, append-only files.
//!
//! A store answers each [`Request`] once, with [`Broker::handle_store`](crate::Broker::handle_store), in any order.
//! The broker never has two appends to one file outstanding, reads only what was appended, and removes a file only
//! when nothing else is outstanding on it.
//!
//! On opening, a store removes its [`FileKind::Temp`] files and makes all that it lists durable: a killed process
//! leaves unsynced bytes behind, and the next one builds on whatever it can read.

use alloc::{string::String, vec::Vec};
use core::{fmt, str::FromStr};
use serde::{Deserialize, Serialize};

/// What a file holds, and so how much care it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FileKind {
    /// A segment of the log. An append ends only once it is durable, with the file's own existence.
    Journal,
    /// What was still live in sparse segments. As durable as a journal.
    Compacted,
    /// The index of the segment with the same number, written in one append. It can be rebuilt, so needs no sync.
    Checkpoint,
    /// Non-persistent messages that left memory. It needs no sync, and does not outlive the broker.
    Temp,
}

impl FileKind {
    /// Every kind, in order.
    pub const ALL: [Self; 4] = [Self::Journal, Self::Compacted, Self::Checkpoint, Self::Temp];

    /// The kind's name, which ends the name of its files.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::Compacted => "compacted",
            Self::Checkpoint => "checkpoint",
            Self::Temp => "temp",
        }
    }
}

/// A file's identity. It prints and parses as a name such as `0000000007.journal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    /// What it holds.
    pub kind: FileKind,
    /// Later files of a kind have higher numbers.
    pub number: u64,
}

impl fmt::Display for FileId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:010}.{}", self.number, self.kind.extension())
    }
}

/// A name that belongs to no file of a store.
#[derive(Debug, thiserror::Error)]
#[error("not the name of a store's file")]
pub struct ForeignName;

impl FromStr for FileId {
    type Err = ForeignName;

    fn from_str(name: &str) -> Result<Self, ForeignName> {
        let (number, extension) = name.split_once('.').ok_or(ForeignName)?;
        let kind = FileKind::ALL.into_iter().find(|kind| kind.extension() == extension).ok_or(ForeignName)?;
        Ok(Self { kind, number: number.parse().map_err(|_| ForeignName)? })
    }
}

/// A file that a store had when it opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredFile {
    /// Which one.
    pub id: FileId,
    /// Its length, which may include preallocated zeros.
    pub length: u64,
}

/// Pairs a [`Request`] with its [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// One thing for a store to do.
#[derive(Debug)]
pub struct Request {
    /// To be passed back with the outcome.
    pub id: RequestId,
    /// The file concerned.
    pub file: FileId,
    /// What to do with it.
    pub operation: Operation,
    /// Set on an append that adds no new message, such as one of acks: only these may use the room that a store
    /// keeps back for when it is full.
    pub essential: bool,
}

/// What to do with a file.
#[derive(Debug)]
pub enum Operation {
    /// Add bytes at the end. Offset 0 creates the file.
    Append {
        /// Where the last append ended.
        offset: u64,
        /// Whole records.
        bytes: Vec<u8>,
    },
    /// Read a range, which may span appends or cut through them.
    Read {
        /// Where it starts.
        offset: u64,
        /// How long it is.
        length: u64,
    },
    /// Remove the file, if it is there.
    Remove,
}

/// How a [`Request`] ended.
///
/// A store that cannot tell whether an append landed, as after a cut connection, looks before it answers.
#[derive(Debug)]
pub enum Outcome {
    /// It was done. The buffer is what was read, what was appended (for reuse, so it may be empty), or empty.
    Done(Vec<u8>),
    /// There is no room, and no byte of this append will ever be read. The broker rolls back and goes on.
    Refused(String),
    /// The store cannot be trusted any more, as after a failed fsync. The broker stops.
    Failed(String),
}

/// Why a broker cannot start, or cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Stored bytes are not what was written.
    #[error("{file} is damaged at byte {offset}; `mantou store repair` keeps what can be read")]
    Damaged {
        /// The damaged file.
        file: FileId,
        /// Where the first bad record starts.
        offset: u64,
    },
    /// A file that the log needs is gone.
    #[error("{0} is missing; restore it, or run `mantou store repair` to go on without it")]
    Missing(FileId),
    /// A later release wrote the store.
    #[error("{file} has format version {found}, which is newer than this release reads ({known}); upgrade Mantou")]
    NewerFormat {
        /// The file that says so.
        file: FileId,
        /// Its version.
        found: u32,
        /// The newest version that this release reads.
        known: u32,
    },
    /// The store answered with [`Outcome::Failed`].
    #[error("the store failed on {file}: {cause}")]
    Store {
        /// The file of the request.
        file: FileId,
        /// The store's words.
        cause: String,
    },
    /// The [`Config`](crate::Config) contradicts itself or what is stored.
    #[error("{0}")]
    Config(String),
    /// The store is [personal](crate::Config::is_personal), and was last used with another login.
    #[error("the store belongs to another login")]
    OtherLogin {
        /// That login.
        owner: Option<String>,
        /// Whether the store has set aside an outbox of the configured login.
        has_outbox: bool,
    },
}
