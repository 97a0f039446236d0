//! The producer ids of links.
//!
//! A store cannot know that it was restored from a copy, so each start numbers its messages under a new random id. A
//! fact says at which sequence number each id begins, which keeps it with its messages in the outbox. An upstream that
//! is at a user's quota forgets the ids that are finished.

use crate::config::Limits;
use crate::engine::commit::{Commit, FactKind};
use crate::lists;
use alloc::{format, string::String, vec, vec::Vec};
use xxhash_rust::xxh3::xxh3_64;

/// An id is this, then what names its store, a dash, and what names its start.
const PREFIX: &str = "mantou.";
/// One search forgets at most this part of the quota, or else one id.
pub(super) const PART_FORGOTTEN: u64 = 16;
/// Among more facts than this, one search in a second is all that is made.
pub(super) const FEW_FACTS: usize = 4096;
pub(super) const SEARCH_PAUSE_MS: u64 = 1000;

/// The ids of this store's starts, each with its first sequence number, in order.
#[derive(Debug)]
pub(crate) struct Runs(Vec<(u64, String)>);

impl Runs {
    pub fn read(commit: &Commit) -> Self {
        // What is older than any start that is remembered goes under the store's id, as release 0.1.0 sent it.
        let mut runs = vec![(0, 0, commit.store_id().as_bytes())];
        for (key, first_seq) in commit.recall_all(&[FactKind::Run as u8]) {
            runs.push((first_seq, runs.len(), &key[1..]));
        }
        // Of those that begin at one number, the last that was recalled counts.
        lists::sort(&mut runs);
        let text = |id| String::from_utf8_lossy(id).trim_end_matches('\0').into();
        Self(runs.into_iter().map(|(first_seq, _, id)| (first_seq, text(id))).collect())
    }

    /// The first sequence number and the id of the start that gave out `seq`.
    pub fn of(&self, seq: u64) -> (u64, &str) {
        let (first_seq, id) = &self.0[self.0.partition_point(|(first_seq, _)| *first_seq <= seq) - 1];
        (*first_seq, id)
    }
}

/// The key of a producer's fact, if that is a link's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LinkProducer<'a> {
    user: &'a [u8],
    store: &'a [u8],
    run: &'a [u8],
    destination: &'a [u8],
}

impl<'a> LinkProducer<'a> {
    fn parse(key: &'a [u8]) -> Option<Self> {
        let mut parts = key.strip_prefix(&[FactKind::Producer as u8])?.split(|&byte| byte == 0);
        let (user, id, destination) = (parts.next()?, parts.next()?, parts.next()?);
        let mut names = id.strip_prefix(PREFIX.as_bytes())?.split(|&byte| byte == b'-');
        Some(Self { user, store: names.next()?, run: names.next()?, destination })
    }
}

/// Gives this start its id, and forgets the earlier ones unless they have something left to send.
pub(crate) fn begin_run(commit: &mut Commit, has_unsent: bool) {
    if !has_unsent {
        let finished: Vec<_> = commit.recall_all(&[FactKind::Run as u8]).map(|(key, _)| key.to_vec()).collect();
        finished.iter().for_each(|key| commit.remember(key, None));
    }
    let id = format!("{PREFIX}{:016x}-{:016x}", xxh3_64(commit.store_id().as_bytes()), commit.random());
    commit.remember(&FactKind::Run.key(&[id.as_bytes()]), Some(commit.next_seq()));
}

/// Makes room for a link's new producer, whose fact would have this key, by forgetting the oldest finished ones of its
/// user. The link's own are finished below `oldest_seq`, or if it does not say, under all its other ids.
pub(super) fn forget_finished(
    commit: &mut Commit,
    limits: &Limits,
    (key, oldest_seq): (&[u8], Option<u64>),
    search_at_ms: &mut u64,
) {
    let now_ms = commit.now().monotonic_ms;
    let Some(new) = LinkProducer::parse(key).filter(|_| *search_at_ms <= now_ms) else { return };
    let of_user = commit.facts().filter_map(|(key, fact)| {
        let producer = LinkProducer::parse(key).filter(|producer| producer.user == new.user)?;
        Some(((fact.expires_at_ms, fact.value, key), producer))
    });
    let mut by_age: Vec<_> = of_user.collect();
    lists::sort(&mut by_age);
    // A link begins an id at a destination only once its earlier ids are finished there.
    let mut latest = commit.secret().map();
    latest.push((new.store, new.destination), u64::MAX);
    let mut finished = Vec::new();
    for ((_, seq, key), producer) in by_age.into_iter().rev() {
        let is_replaced = seq < *latest.get_or_insert_with((producer.store, producer.destination), || seq);
        let is_done = oldest_seq.map_or(producer.run != new.run, |oldest| seq < oldest);
        if (is_replaced || (producer.store == new.store && is_done)) && !commit.is_tentative(key) {
            finished.push(key);
        }
    }
    let count = (limits.user_producers / PART_FORGOTTEN).max(1) as usize;
    let oldest: Vec<_> = finished.into_iter().rev().take(count).cloned().collect();
    oldest.iter().for_each(|key| commit.remember(key, None));
    if commit.facts().len() > FEW_FACTS {
        *search_at_ms = now_ms + SEARCH_PAUSE_MS;
    }
}
