//! Where each key of one exchange leads.

use super::selections::SelectionKey;
use crate::engine::keys::FeedKey;
use crate::lists;
use crate::map::{Map, Secret};
use crate::pattern::{PatternMap, has_wildcard};
use crate::topology::{Binding, ExchangeKind};
use alloc::{boxed::Box, collections::VecDeque, rc::Rc, vec::Vec};

/// One step from an exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Hop {
    Binding(Rc<Binding>),
    Feed(FeedKey),
    Selection(SelectionKey),
}

/// It is the same for every kind of exchange, so it can be filled before the exchange is declared.
#[derive(Debug)]
pub(super) struct Router {
    /// Every hop, by its key as written.
    by_key: Map<Box<str>, VecDeque<Hop>>,
    /// Those whose keys have wildcards, once more.
    patterns: PatternMap<Hop>,
}

impl Router {
    pub fn new(secret: Secret) -> Self {
        Self { by_key: secret.map(), patterns: PatternMap::new(secret) }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn hops(&self) -> impl Iterator<Item = &Hop> {
        self.by_key.values().flatten()
    }

    pub fn insert(&mut self, key: &str, hop: Hop) {
        if has_wildcard(key) {
            self.patterns.insert(key, hop.clone());
        }
        self.by_key.get_or_insert_with(key.into(), || VecDeque::with_capacity(1)).push_back(hop);
    }

    pub fn remove(&mut self, key: &str, hop: &Hop) {
        if has_wildcard(key) {
            self.patterns.remove(key, hop);
        }
        let hops = &mut self.by_key[key];
        lists::remove(hops, hop);
        if hops.is_empty() {
            self.by_key.remove(key);
        }
    }

    /// Appends where a routing key leads, before any look at the message's properties.
    pub fn collect(&self, kind: ExchangeKind, key: &str, hops: &mut Vec<Hop>) {
        if kind.ignores_keys() {
            return hops.extend(self.hops().cloned());
        }
        if kind == ExchangeKind::Topic {
            self.patterns.collect(key, hops);
        }
        // A topic's key that looks like a pattern has just matched that pattern.
        if kind == ExchangeKind::Direct || !has_wildcard(key) {
            hops.extend(self.by_key.get(key).into_iter().flatten().cloned());
        }
    }
}
