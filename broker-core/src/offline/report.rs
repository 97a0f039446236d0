//! What is wrong with a store, and what that costs.

use crate::store::{Fault, FileId};
use alloc::{string::String, vec::Vec};
use core::ops::Range;

/// What an [`Inspection`](super::Inspection) found.
#[derive(Debug, Default)]
pub struct Report {
    /// How many sound records there are.
    pub records: u64,
    /// How many messages wait, counted once for each queue or subscription.
    pub waiting: u64,
    /// Where the store is not what was written.
    pub damage: Vec<Damage>,
    /// The waiting messages that cannot be read.
    pub losses: Vec<Loss>,
    /// The journal whose damage may have taken the latest messages, acks or definitions, which nothing else counts.
    pub doubtful: Option<FileId>,
    /// The queues that take messages whose own queue or subscription was lost, with how many.
    pub rescued: Vec<(String, u64)>,
    /// The segments whose checkpoints are bad. That costs nothing, as a start makes them again.
    pub bad_checkpoints: Vec<FileId>,
    /// Why a start fails though every record is sound.
    pub fault: Option<Fault>,
}

impl Report {
    /// Whether there is nothing to repair.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.losses.is_empty() && self.doubtful.is_none() && self.fault.is_none()
    }
}

/// A part of a file that cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub struct Damage {
    /// Which file.
    pub file: FileId,
    /// Which bytes, or `None` if the file is missing.
    pub bytes: Option<Range<u64>>,
}

/// The messages that one queue or subscription has lost.
#[derive(Debug, PartialEq, Eq)]
pub struct Loss {
    /// Describes it.
    pub holder: String,
    /// How many.
    pub messages: u64,
    /// When the last message that is left before them was sent, in milliseconds since the Unix epoch.
    pub after_ms: Option<u64>,
    /// And the first one after them.
    pub before_ms: Option<u64>,
}
