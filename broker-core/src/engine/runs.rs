//! The producer ids of links.
//!
//! A store cannot know that it was restored from a copy, so each start numbers its messages under a new random id. A
//! fact says at which sequence number each id begins, which keeps it with its messages in the outbox. An upstream that
//! is at a user's quota forgets the ids that are finished.

use super::Engine;
use super::ledger::Topic;
use alloc::collections::BTreeMap;
use alloc::{format, string::String, vec::Vec};
use xxhash_rust::xxh3::xxh3_64;

/// An id is this, then what names its store, a dash, and what names its start.
const PREFIX: &str = "mantou.";
/// One search forgets at most this part of the quota, or else one id.
const PART_FORGOTTEN: u64 = 16;
/// Among more facts than this, one search in a second is all that is made.
const FEW_FACTS: usize = 4096;
const SEARCH_PAUSE_MS: u64 = 1000;

/// The ids of this store's starts, each with its first sequence number, in order.
#[derive(Debug)]
pub(crate) struct Runs(Vec<(u64, String)>);

impl Runs {
    /// The first sequence number and the id of the start that gave out `seq`.
    pub fn of(&self, seq: u64) -> (u64, &str) {
        let (first_seq, id) = &self.0[self.0.partition_point(|(first_seq, _)| *first_seq <= seq) - 1];
        (*first_seq, id)
    }
}

/// The key of a producer's fact, if that is a link's.
struct LinkProducer<'a> {
    user: &'a [u8],
    store: &'a [u8],
    run: &'a [u8],
    destination: &'a [u8],
}

impl<'a> LinkProducer<'a> {
    fn parse(key: &'a [u8]) -> Option<Self> {
        let mut parts = key.strip_prefix(&[Topic::Producer as u8])?.split(|&byte| byte == 0);
        let (user, id, destination) = (parts.next()?, parts.next()?, parts.next()?);
        let mut names = id.strip_prefix(PREFIX.as_bytes())?.split(|&byte| byte == b'-');
        Some(Self { user, store: names.next()?, run: names.next()?, destination })
    }
}

impl Engine {
    /// Gives this start its id, and forgets the earlier ones if they have nothing left to send.
    pub(super) fn begin_run(&mut self) {
        if self.config.links.is_empty() {
            return;
        }
        if self.unsent_messages() == 0 {
            let finished: Vec<_> = self.recall_all(&[Topic::Run as u8]).map(|(key, _)| key.to_vec()).collect();
            finished.iter().for_each(|key| self.remember(key, None));
        }
        let (store, run) = (xxh3_64(self.store_id.as_bytes()), self.secret.token("run", self.next_seq));
        let id = format!("{PREFIX}{store:016x}-{run:016x}");
        self.remember(&Topic::Run.key(&[id.as_bytes()]), Some(self.next_seq));
    }

    pub fn runs(&self) -> Runs {
        // What is older than any start that is remembered goes under the store's id, as release 0.1.0 sent it.
        let mut runs = BTreeMap::from([(0, self.store_id.clone())]);
        for (key, first_seq) in self.recall_all(&[Topic::Run as u8]) {
            runs.insert(first_seq, String::from_utf8_lossy(&key[1..]).trim_end_matches('\0').into());
        }
        Runs(runs.into_iter().collect())
    }

    /// Makes room for a link's new producer, whose fact would have this key, by forgetting the oldest finished ones of
    /// its user. The link's own are finished below `oldest_seq`, or if it does not say, under all its other ids.
    pub(super) fn forget_finished_producers(&mut self, key: &[u8], oldest_seq: Option<u64>) {
        let now_ms = self.now.monotonic_ms;
        let Some(new) = LinkProducer::parse(key).filter(|_| self.ledger.search_at_ms <= now_ms) else { return };
        let of_user = self.ledger.facts.iter().filter_map(|(key, fact)| {
            let producer = LinkProducer::parse(key).filter(|producer| producer.user == new.user)?;
            Some(((fact.expires_at_ms, fact.value, key), producer))
        });
        let by_age: BTreeMap<_, _> = of_user.collect();
        // A link begins an id at a destination only once its earlier ids are finished there.
        let mut latest = BTreeMap::from([((new.store, new.destination), u64::MAX)]);
        let mut finished = Vec::new();
        for (&(_, seq, key), producer) in by_age.iter().rev() {
            let is_replaced = seq < *latest.entry((producer.store, producer.destination)).or_insert(seq);
            let is_done = oldest_seq.map_or(producer.run != new.run, |oldest| seq < oldest);
            if (is_replaced || (producer.store == new.store && is_done)) && !self.ledger.is_tentative(key) {
                finished.push(key);
            }
        }
        let count = (self.config.limits.user_producers / PART_FORGOTTEN).max(1) as usize;
        let oldest: Vec<_> = finished.into_iter().rev().take(count).cloned().collect();
        oldest.iter().for_each(|key| self.remember(key, None));
        if self.ledger.facts.len() > FEW_FACTS {
            self.ledger.search_at_ms = now_ms + SEARCH_PAUSE_MS;
        }
    }
}
