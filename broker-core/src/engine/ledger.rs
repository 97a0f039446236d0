//! Small stored facts that are committed with messages: producers' sequence numbers, retained messages, and what
//! links remember.

use super::Engine;
use super::quotas::{AccountKey, Quota};
use crate::map::{Map, Secret};
use alloc::vec::Vec;
use core::mem;

/// What a fact is about. It is the first byte of the key.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topic {
    Producer = 1,
    Retained = 2,
    /// The store that was last behind a link's addresses.
    Upstream = 3,
    /// A durable subscription that a link has asked its upstream for: 0 until that is confirmed, then its id there,
    /// or 1 if the upstream gives none.
    Mirror = 4,
    /// A message that came down a link, until its ack upstream has a receipt.
    Received = 5,
    /// The producer id of one start of this store, with its first sequence number.
    Run = 6,
    /// A hash of the user whom a link's upstream first named for a login.
    User = 7,
    /// What signs the reply addresses that come down a link.
    ReplyKey = 8,
}

impl Topic {
    /// The key of these `parts`, none of which has a NUL. It is a prefix of the keys that have further parts.
    pub fn key(self, parts: &[&[u8]]) -> Vec<u8> {
        let mut key = Vec::with_capacity(1 + parts.iter().map(|part| part.len() + 1).sum::<usize>());
        key.push(self as u8);
        for part in parts {
            key.extend_from_slice(part);
            key.push(0);
        }
        key
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fact {
    pub value: u64,
    pub expires_at_ms: u64,
    pub owner: Option<AccountKey>,
}

impl Fact {
    pub fn lasting(value: u64) -> Self {
        Self { value, expires_at_ms: u64::MAX, owner: None }
    }
}

pub(super) struct Ledger {
    pub facts: Map<Vec<u8>, Fact>,
    /// The keys that the open batch has to store.
    pub changed: Map<Vec<u8>, ()>,
    /// What the facts that stand or fall with a batch were before it: for the open batch, and the one in flight.
    tentative: Map<Vec<u8>, Option<Fact>>,
    in_flight: Map<Vec<u8>, Option<Fact>>,
    next_to_expire: usize,
    /// When finished producers may next be looked for, on the monotonic clock.
    pub search_at_ms: u64,
}

impl Ledger {
    pub fn new(secret: Secret) -> Self {
        Self {
            facts: secret.map(),
            changed: secret.map(),
            tentative: secret.map(),
            in_flight: secret.map(),
            next_to_expire: 0,
            search_at_ms: 0,
        }
    }

    pub fn sealed(&mut self) {
        self.changed.clear();
        mem::swap(&mut self.tentative, &mut self.in_flight);
    }

    pub fn synced(&mut self) {
        self.in_flight.clear();
    }

    /// What the batch in flight, and the open one, would put back if they were refused.
    pub fn replaced(&self) -> [&Map<Vec<u8>, Option<Fact>>; 2] {
        [&self.in_flight, &self.tentative]
    }

    /// Whether a fact may yet be taken back.
    pub fn is_tentative(&self, key: &[u8]) -> bool {
        self.tentative.contains_key(key) || self.in_flight.contains_key(key)
    }
}

impl Engine {
    pub fn recall(&self, key: &[u8]) -> Option<u64> {
        self.ledger.facts.get(key).map(|fact| fact.value)
    }

    /// The facts whose keys start with `prefix`. It looks at every fact.
    pub fn recall_all<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = (&'a [u8], u64)> {
        let matching = self.ledger.facts.iter().filter(move |(key, _)| key.starts_with(prefix));
        matching.map(|(key, fact)| (key.as_slice(), fact.value))
    }

    /// Stores a fact that never expires, or with `None` forgets one.
    pub fn remember(&mut self, key: &[u8], value: Option<u64>) {
        self.store_fact(key, value.map(Fact::lasting));
    }

    /// Stores a fact that is taken back if the open batch is refused.
    pub(super) fn store_tentative_fact(&mut self, key: &[u8], fact: Option<Fact>) {
        let before = self.store_fact(key, fact);
        if !self.ledger.tentative.contains_key(key) {
            self.ledger.tentative.insert(key.into(), before);
        }
    }

    pub(super) fn store_fact(&mut self, key: &[u8], fact: Option<Fact>) -> Option<Fact> {
        if !self.ledger.changed.contains_key(key) {
            self.ledger.changed.insert(key.into(), ());
        }
        self.log.touch();
        self.replace_fact(key, fact)
    }

    pub(super) fn replace_fact(&mut self, key: &[u8], fact: Option<Fact>) -> Option<Fact> {
        let before = match (fact, self.ledger.facts.get_mut(key)) {
            (Some(fact), Some(existing)) => Some(mem::replace(existing, fact)),
            (Some(fact), None) => self.ledger.facts.insert(key.into(), fact),
            (None, _) => self.ledger.facts.remove(key),
        };
        let quota = if key.first() == Some(&(Topic::Retained as u8)) { Quota::Destinations } else { Quota::Producers };
        self.quotas.add(before.and_then(|fact| fact.owner), quota, -1);
        self.quotas.add(fact.and_then(|fact| fact.owner), quota, 1);
        before
    }

    pub(super) fn take_back_facts(&mut self) {
        while let Some((key, before)) = self.ledger.tentative.pop().or_else(|| self.ledger.in_flight.pop()) {
            self.replace_fact(&key, before);
        }
    }

    /// Looks at a few facts, and forgets those that have expired. The next snapshot leaves them out.
    pub(super) fn expire_facts(&mut self) {
        for _ in 0..self.ledger.facts.len().min(1024) {
            let index = self.ledger.next_to_expire % self.ledger.facts.len().max(1);
            match self.ledger.facts.get_index(index) {
                Some((key, fact)) if fact.expires_at_ms <= self.now.unix_ms => {
                    _ = self.replace_fact(&key.clone(), None)
                }
                _ => self.ledger.next_to_expire = index + 1,
            }
        }
    }
}
