//! The part that makes changes last: the log, the stored facts, sequence numbers and the store's id.
//!
//! State changes in memory at once and is stored after. Only what depends on a message, which the store may refuse,
//! waits for its batch or is taken back with it. Each part keeps such things in a [`PerBatch`].

mod facts;

pub(crate) use facts::{Fact, FactKind};

use super::notes::Note;
use crate::log::{BatchId, Log};
use crate::map::Secret;
use crate::{Config, Time};
use alloc::{format, string::String, vec::Vec};
use core::mem;

/// A start skips this many sequence numbers, so that it never reuses one that was given out but not stored.
pub(crate) const SEQ_RESERVE: u64 = 1 << 32;
/// No start begins at or above this, which leaves a stored message the top bit of its sequence number.
const SEQ_LIMIT: u64 = (1 << 63) - (1 << 56);
/// How often memory and disk are reclaimed while the broker is in use.
const RECLAIM_MS: u64 = 100;
/// Reclaiming goes on for this long after the last change, until the log has come to rest.
const RECLAIM_LINGER_MS: u64 = 4000;

/// Whether what a request did could still be undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It stands, whatever the store says.
    #[default]
    Final,
    /// It is undone if the store refuses the open batch.
    Tentative,
}

/// Something for the batch that is gathering, and the same for the one that is being synced.
#[derive(Debug, Default)]
pub(crate) struct PerBatch<T> {
    pub open: T,
    pub in_flight: T,
}

impl<T: Default> PerBatch<T> {
    pub fn sealed(&mut self) {
        self.in_flight = mem::take(&mut self.open);
    }

    pub fn synced(&mut self) -> T {
        mem::take(&mut self.in_flight)
    }

    /// A refusal voids both batches. The older comes first.
    pub fn refused(&mut self) -> [T; 2] {
        [self.synced(), mem::take(&mut self.open)]
    }
}

pub(crate) struct Commit {
    log: Log,
    facts: facts::Facts,
    now: Time,
    secret: Secret,
    /// Tells this store from every other. A wipe, an import or a repair renews it.
    store_id: String,
    next_seq: u64,
    /// The first snapshot, which reserves this run's sequence numbers. `None` until recovery is over.
    first_batch: Option<BatchId>,
    /// On the monotonic clock, as is the next.
    reclaim_at_ms: Option<u64>,
    reclaim_until_ms: u64,
    has_freed_room: bool,
}

pub(crate) fn new_store_id(secret: Secret) -> String {
    format!("{:016x}{:016x}", secret.token("store", 0), secret.token("store", 1))
}

impl Commit {
    pub fn new(config: &Config, secret: Secret, now: Time) -> Self {
        Self {
            log: Log::new(config, secret, now.monotonic_ms),
            facts: facts::Facts::new(secret),
            now,
            secret,
            store_id: new_store_id(secret),
            next_seq: 1,
            first_batch: None,
            reclaim_at_ms: None,
            reclaim_until_ms: 0,
            has_freed_room: false,
        }
    }

    /// For the maps that a part makes as it works.
    #[inline]
    pub fn secret(&self) -> Secret {
        self.secret
    }

    #[inline]
    pub fn log(&self) -> &Log {
        &self.log
    }

    #[inline]
    pub fn log_mut(&mut self) -> &mut Log {
        &mut self.log
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        self.log.set_time(now.monotonic_ms);
    }

    /// What the log and the facts take in memory.
    pub fn memory_bytes(&self) -> u64 {
        self.log.memory_bytes() + self.log.overhead_bytes() + self.facts.memory_bytes
    }

    pub fn store_id(&self) -> &str {
        &self.store_id
    }

    #[inline]
    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    #[inline]
    pub fn take_seq(&mut self) -> u64 {
        self.next_seq += 1;
        if self.next_seq.is_multiple_of(SEQ_RESERVE / 4) {
            self.log.request_snapshot();
        }
        self.next_seq - 1
    }

    /// A number that nobody can guess, and that is new at each call.
    pub fn random(&mut self) -> u64 {
        let counter = self.take_seq();
        self.secret.token("random", counter)
    }

    /// A name that nobody can guess: the `prefix`, then 22 letters, digits, dashes and underscores, as in RabbitMQ's.
    pub fn random_name(&mut self, prefix: &str) -> String {
        const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        let bits = u128::from(self.random()) << 64 | u128::from(self.random());
        prefix.chars().chain((0..22).map(|index| DIGITS[(bits >> (6 * index)) as usize % 64].into())).collect()
    }

    /// Takes over the id and the next sequence number that a snapshot has. Gives `None` if they cannot be true.
    pub fn restore(&mut self, store: Option<(String, u64)>) -> Option<()> {
        if let Some((id, next_seq)) = store {
            self.store_id = id;
            // Two starts from one copy of a store must give out different message ids, so each skips a random number
            // more. That shrinks with the numbers that are left, which then last for a hundred million starts.
            let skip = self.secret.token("skip", next_seq) % (1 + (SEQ_LIMIT.saturating_sub(next_seq) >> 23));
            self.next_seq = next_seq.checked_add(SEQ_RESERVE + skip).filter(|&seq| seq < SEQ_LIMIT)?;
        }
        self.log.trust_through(self.next_seq - 1);
        Some(())
    }

    pub fn finish_recovery(&mut self) {
        self.first_batch = Some(self.log.touch());
        self.plan_reclaim();
    }

    pub fn is_recovered(&self) -> bool {
        self.first_batch.is_some()
    }

    /// Whether no later start can reuse this run's sequence numbers.
    #[inline]
    pub fn has_reserved_seqs(&self) -> bool {
        self.first_batch.is_some_and(|batch| self.log.is_synced(batch))
    }

    /// Whether something that needs this batch may go ahead. A store that is too full to write must still be drained.
    pub fn is_synced_or_stuck(&self, batch: BatchId) -> bool {
        self.log.is_synced(batch) || self.log.stuck().is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.first_batch.is_some_and(|batch| self.is_synced_or_stuck(batch))
    }

    pub fn put_store_note(&self, notes: &mut Vec<u8>) {
        Note::Store { id: self.store_id.as_str().into(), next_seq: self.next_seq }.put(notes);
    }

    /// Notes that a producer which waits at a limit may have got room.
    #[inline]
    pub fn room_freed(&mut self) {
        self.has_freed_room = true;
    }

    pub fn has_freed_room(&self) -> bool {
        self.has_freed_room
    }

    pub fn take_freed_room(&mut self) -> bool {
        mem::take(&mut self.has_freed_room)
    }

    /// Has memory and disk reclaimed soon, and for some seconds more.
    #[inline]
    pub fn plan_reclaim(&mut self) {
        self.reclaim_at_ms.get_or_insert(self.now.monotonic_ms + RECLAIM_MS);
        self.reclaim_until_ms = self.now.monotonic_ms + RECLAIM_LINGER_MS;
    }

    pub fn is_reclaim_due(&self) -> bool {
        self.reclaim_at_ms.is_some_and(|at_ms| at_ms <= self.now.monotonic_ms)
    }

    /// Frees what the log has been told is dead, and forgets expired facts.
    pub fn reclaim(&mut self, has_more: bool) {
        self.log.reclaim();
        self.facts.expire(self.now.unix_ms);
        self.has_freed_room = true;
        let goes_on = has_more || self.now.monotonic_ms < self.reclaim_until_ms;
        self.reclaim_at_ms = goes_on.then_some(self.now.monotonic_ms + RECLAIM_MS);
    }

    /// When there is work again, on the monotonic clock.
    pub fn deadline_ms(&self) -> Option<u64> {
        [self.log.seal_at_ms(), self.log.compaction_due_ms(), self.reclaim_at_ms].into_iter().flatten().min()
    }
}
