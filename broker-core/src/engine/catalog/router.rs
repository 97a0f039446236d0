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

/// What is filed under a key.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Filed {
    /// Stands for all the bindings that have this key.
    Bindings(Rc<str>),
    Subscribers(Hop),
}

/// It is the same for every kind of exchange, so it can be filled before the exchange is declared.
#[derive(Debug)]
pub(super) struct Router {
    secret: Secret,
    /// Everything, by its key as written.
    by_key: Map<Box<str>, VecDeque<Filed>>,
    /// What has wildcards in its key, once more.
    patterns: PatternMap<Filed>,
    /// Thousands of queues may share a key, and go in any order.
    bindings: Map<Box<str>, Map<Rc<Binding>, ()>>,
}

impl Router {
    pub fn new(secret: Secret) -> Self {
        Self { secret, by_key: secret.map(), patterns: PatternMap::new(secret), bindings: secret.map() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn has_subscribers(&self) -> bool {
        self.by_key.values().flatten().any(|filed| matches!(filed, Filed::Subscribers(_)))
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Rc<Binding>> {
        self.bindings.values().flat_map(Map::keys)
    }

    pub fn insert(&mut self, key: &str, hop: Hop) {
        let filed = match hop {
            Hop::Binding(binding) => {
                let alike = self.bindings.get_or_insert_with(key.into(), || self.secret.map());
                if alike.push(binding, ()) > 0 {
                    return;
                }
                Filed::Bindings(key.into())
            }
            other => Filed::Subscribers(other),
        };
        if has_wildcard(key) {
            self.patterns.insert(key, filed.clone());
        }
        self.by_key.get_or_insert_with(key.into(), || VecDeque::with_capacity(1)).push_back(filed);
    }

    pub fn remove(&mut self, key: &str, hop: &Hop) {
        let filed = match hop {
            Hop::Binding(binding) => {
                self.bindings[key].remove(binding);
                if !self.bindings[key].is_empty() {
                    return;
                }
                self.bindings.remove(key);
                Filed::Bindings(key.into())
            }
            other => Filed::Subscribers(other.clone()),
        };
        if has_wildcard(key) {
            self.patterns.remove(key, &filed);
        }
        let all = &mut self.by_key[key];
        lists::remove(all, &filed);
        if all.is_empty() {
            self.by_key.remove(key);
        }
    }

    /// Appends where a routing key leads, before any look at the message's properties.
    pub fn collect(&self, kind: ExchangeKind, key: &str, hops: &mut Vec<Hop>) {
        let mut add = |filed: &Filed| match filed {
            Filed::Bindings(key) => hops.extend(self.bindings[&**key].keys().cloned().map(Hop::Binding)),
            Filed::Subscribers(hop) => hops.push(hop.clone()),
        };
        if kind.ignores_keys() {
            return self.by_key.values().flatten().for_each(add);
        }
        if kind == ExchangeKind::Topic {
            let mut matching = Vec::new();
            self.patterns.collect(key, &mut matching);
            // An empty key has no word for a binding's `*` to match.
            matching.retain(|filed| !matches!(filed, Filed::Bindings(own) if key.is_empty() && own.contains('*')));
            matching.iter().for_each(&mut add);
        }
        // A topic's key that looks like a pattern has just matched that pattern.
        if kind == ExchangeKind::Direct || !has_wildcard(key) {
            self.by_key.get(key).into_iter().flatten().for_each(add);
        }
    }
}
