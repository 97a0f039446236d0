//! Idempotency keys are producers of one message each. At a user's quota the oldest give way to any new producer.

use super::runs::{FEW_FACTS, PART_FORGOTTEN, SEARCH_PAUSE_MS};
use crate::config::Limits;
use crate::engine::accounts::Account;
use crate::engine::commit::{Commit, FactKind};
use crate::engine::requests::Producer;
use crate::lists;
use alloc::vec::Vec;

/// Forgets a user's oldest keys: at least `needed`, if there are so many. Says whether there were any.
pub(super) fn forget_oldest(commit: &mut Commit, account: &Account, limits: &Limits, needed: u64) -> bool {
    let now_ms = commit.now().monotonic_ms;
    if now_ms < account.search_at_ms().get() {
        return false;
    }
    let mut prefix = FactKind::Producer.key(&[account.user().as_bytes()]);
    prefix.extend_from_slice(Producer::KEY_PREFIX.as_bytes());
    let keys = || commit.recall_all(&prefix).filter(|(key, _)| !commit.is_tentative(key));
    let mut places: Vec<u64> = keys().map(|(_, place)| place).collect();
    lists::sort(&mut places);
    places.truncate((limits.user_producers / PART_FORGOTTEN).max(needed) as usize);
    let Some(&last) = places.last() else {
        if commit.facts().len() > FEW_FACTS {
            account.search_at_ms().set(now_ms + SEARCH_PAUSE_MS);
        }
        return false;
    };
    let oldest: Vec<_> = keys().filter(|&(_, place)| place <= last).map(|(key, _)| key.to_vec()).collect();
    oldest.iter().for_each(|key| commit.remember(key, None));
    true
}
