//! Checking, repairing, exporting and importing a store, and reading its archive, with no broker running on it.
//!
//! These hold a store's definitions in memory and one segment at a time, however many messages there are.

mod archive;
mod entry;
mod export;
mod import;
mod inspection;
mod report;
mod rescue;
mod tally;

pub use crate::log::offline::Files;
pub use archive::archived_messages;
pub use entry::{Entry, FeedEntry, InQueue, LinkFact, Places, ProducerEntry, QueueEntry, SubscriptionEntry};
pub use export::Export;
pub use import::{Import, ImportError};
pub use inspection::Inspection;
pub use report::{Damage, Loss, Report};

use super::Engine;
use super::backlog::Queue;
use super::feeds::FeedName;
use super::notes::{BacklogNote, Definition, LaneNote};
use crate::log::offline::Rebuilder;
use crate::map::Secret;
use crate::positions::Positions;
use crate::store::{Fault, Operation, Outcome};
use crate::{Config, Time};
use alloc::{borrow::Cow, format, string::String, vec::Vec};
use core::ops::Range;

/// A backlog with no lanes yet.
fn new_backlog(id: u64, definition: Definition<'static>, now_ms: u64) -> BacklogNote<'static> {
    let unused_since_ms = Some(now_ms);
    BacklogNote { id, definition, arguments: None, owner: None, is_paused: false, unused_since_ms, lanes: Vec::new() }
}

fn plain_queue(name: &str) -> Definition<'static> {
    Definition::Queue(Cow::Owned(Queue { name: name.into(), ..Queue::default() }))
}

fn new_lane(stream: u64, settled: Positions) -> LaneNote<'static> {
    let settled = Cow::Owned(settled);
    LaneNote { stream, priority: 0, until: None, settled, settled_bytes: 0, seen_before: 0, nacks: Vec::new() }
}

/// The pattern that a feed follows.
fn destination_of(feed: &FeedName) -> String {
    feed.source.subject().map(|(space, name)| format!("{}{name}", space.prefix())).unwrap_or_default()
}

/// The ranges below `end` that `positions` leaves out.
fn gaps(positions: &Positions, end: u64) -> impl Iterator<Item = Range<u64>> {
    let members = positions.ranges().take_while(move |range| range.start < end).chain(core::iter::once(end..end));
    members.scan(0, |from, range| Some(core::mem::replace(from, range.end)..range.start)).filter(|gap| !gap.is_empty())
}

/// Recovers as a broker does, but writes nothing. Returns what would stop it.
fn try_start(files: &mut impl Files, secret: Secret) -> Result<Option<Fault>, Fault> {
    let mut engine = Engine::new(Config::default(), secret, Time::default());
    let mut result = engine.recover(files.list());
    while let Some(request) = engine.poll_request().filter(|_| result.is_ok()) {
        if matches!(request.operation, Operation::Read { .. }) {
            result = engine.handle_store(request.id, Outcome::Done(files.perform(request.file, request.operation)?));
        }
    }
    Ok(result.err())
}

/// Writes the checkpoints of a store that has just been committed, and makes sure that a broker can start on it.
fn hand_over(files: &mut impl Files, rebuilder: &Rebuilder, secret: Secret) -> Result<(), Fault> {
    rebuilder.reindex(files)?;
    try_start(files, secret)?.map_or(Ok(()), Err)
}
