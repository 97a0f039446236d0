//! The messages in an archived journal, to be published again.

use crate::log::record::{self, PREFIX_BYTES};
use crate::log::tail;
use crate::message::Message;
use crate::store::{Fault, FileId};

/// The messages that were stored in a journal with these `bytes`, in order, whatever became of them.
///
/// A delayed message is there twice. It counts once, from when it was due.
pub fn archived_messages(file: FileId, bytes: &[u8]) -> Result<impl Iterator<Item = Message<'_>>, Fault> {
    let records = bytes[..tail::committed_len(file, bytes)?].get(PREFIX_BYTES..).unwrap_or_default();
    let messages = record::records(records).flatten().filter_map(|(_, record)| Message::decode(record.message()?.1));
    Ok(messages.filter(|message| message.schedule.is_none()))
}
