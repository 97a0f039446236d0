//! A lock for each key, which takes memory only while somebody holds it.
//!
//! The turn passes to whoever came last. Under a flood that is the one chance of a newcomer, who would otherwise give
//! up behind all the others.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    hash::Hash,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use tokio::sync::oneshot;

/// For each key that is held, those who wait for it, oldest first.
type Lines<K> = HashMap<K, VecDeque<oneshot::Sender<Turn<K>>>>;

#[derive(Clone)]
pub(super) struct Turns<K: Copy + Hash + Eq>(Arc<Mutex<Lines<K>>>);

/// Holds one key until it is dropped.
pub(super) struct Turn<K: Copy + Hash + Eq>(Option<(Turns<K>, K)>);

impl<K: Copy + Hash + Eq> Turns<K> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub async fn take(&self, key: K) -> Turn<K> {
        let (sender, receiver) = oneshot::channel();
        match self.lines().entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(VecDeque::new());
                return Turn(Some((self.clone(), key)));
            }
            Entry::Occupied(mut entry) => {
                while entry.get_mut().pop_front_if(|waiter| waiter.is_closed()).is_some() {}
                entry.get_mut().push_back(sender);
            }
        }
        receiver.await.expect("a waiter leaves its line only with the turn")
    }

    /// Takes the next holder out of a key's line, or frees the key.
    fn successor(&self, key: K) -> Option<oneshot::Sender<Turn<K>>> {
        let mut lines = self.lines();
        let next = lines.get_mut(&key)?.pop_back();
        if next.is_none() {
            lines.remove(&key);
        }
        next
    }

    fn lines(&self) -> MutexGuard<'_, Lines<K>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Copy + Hash + Eq> Drop for Turn<K> {
    fn drop(&mut self) {
        while let Some((turns, key)) = self.0.take()
            && let Some(waiter) = turns.successor(key)
        {
            // One who has given up hands it back.
            self.0 = waiter.send(Self(Some((turns, key)))).err().and_then(|mut unwanted| unwanted.0.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[test]
    fn the_turn_goes_to_the_newest_who_still_waits_and_an_idle_key_is_forgotten() {
        let turns = Turns::new();
        let first = turns.take("ann").now_or_never().unwrap();
        let [mut older, mut newer] = [(); 2].map(|()| turns.take("ann").boxed());
        assert!(older.as_mut().now_or_never().is_none() && newer.as_mut().now_or_never().is_none());
        assert!(turns.take("ann").now_or_never().is_none());
        assert!(turns.take("bob").now_or_never().is_some());

        drop(first);
        assert!(older.as_mut().now_or_never().is_none());
        assert!(newer.now_or_never().is_some());
        assert!(older.now_or_never().is_some());
        assert!(turns.lines().is_empty());
    }
}
