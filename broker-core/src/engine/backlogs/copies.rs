//! A copy of a stored message, to publish again while the log changes.

use super::Backlogs;
use super::lane::Place;
use crate::engine::commit::Commit;
use crate::engine::keys::BacklogKey;
use crate::message::Message;
use alloc::vec::Vec;

/// Copying this many bytes takes about as long as handling one small message.
const BYTES_A_STEP: usize = 1 << 10;

#[derive(Debug)]
pub(crate) struct OwnedMessage(Vec<u8>);

impl OwnedMessage {
    pub fn message(&self) -> Message<'_> {
        super::backlog::decode(&self.0)
    }
}

/// How many steps of a turn it costs to copy a message, beside the one for handling it.
pub(crate) fn steps_for(message: &Message<'_>) -> u32 {
    (message.encoded_len() / BYTES_A_STEP) as u32
}

impl Backlogs {
    /// A copy of a message, if it is in memory.
    pub fn copy(&self, commit: &Commit, key: BacklogKey, place: Place) -> Option<OwnedMessage> {
        let encoded = commit.log().peek_encoded(self.backlogs[key].lane(place).stream, place.position)?;
        Some(OwnedMessage(encoded.into()))
    }
}
