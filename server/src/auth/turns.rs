//! A fair lock for each key, which takes memory only while somebody holds it or waits for it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use tokio::sync::OwnedMutexGuard;

type Line = Arc<tokio::sync::Mutex<()>>;

#[derive(Clone)]
pub(super) struct Turns<K>(Arc<Mutex<HashMap<K, (Line, usize)>>>);

/// A place in one key's line, and then its turn, until it is dropped.
pub(super) struct Turn<K: Hash + Eq> {
    turns: Turns<K>,
    key: K,
    held: Option<OwnedMutexGuard<()>>,
}

impl<K> Turns<K> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    fn lines(&self) -> MutexGuard<'_, HashMap<K, (Line, usize)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Hash + Eq + Clone> Turns<K> {
    /// Waits for those who came earlier with this key.
    pub async fn take(&self, key: K) -> Turn<K> {
        let line = {
            let mut lines = self.lines();
            let (line, length) = lines.entry(key.clone()).or_default();
            *length += 1;
            line.clone()
        };
        let mut turn = Turn { turns: self.clone(), key, held: None };
        turn.held = Some(line.lock_owned().await);
        turn
    }
}

impl<K: Hash + Eq> Drop for Turn<K> {
    fn drop(&mut self) {
        let mut lines = self.turns.lines();
        match lines.get_mut(&self.key) {
            Some((_, length @ 2..)) => *length -= 1,
            _ => drop(lines.remove(&self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[tokio::test]
    async fn a_key_has_one_holder_and_is_forgotten_when_idle() {
        let turns = Turns::new();
        let first = turns.take("ann").await;
        assert!(turns.take("ann").now_or_never().is_none());
        assert!(turns.take("bob").now_or_never().is_some());
        assert_eq!(turns.lines().len(), 1);
        drop(first);
        assert!(turns.lines().is_empty());
    }
}
