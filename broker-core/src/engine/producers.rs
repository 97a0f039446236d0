//! De-duplication: a producer numbers its messages to each destination, and a number is taken once.

use super::Engine;
use super::ledger::{Fact, Topic};
use super::quotas::Quota;
use crate::ConnectionId;
use crate::refusal::{Code, Refusal};
use alloc::{format, vec::Vec};

/// How long an idle producer is remembered: 90 days.
const REMEMBER_MS: u64 = 90 * 24 * 3_600_000;
/// How many refusals are remembered for one connection. Past that it gets none of its numbered messages in.
const REFUSALS: usize = 4096;

/// A message's claim to be sent once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Producer<'a> {
    pub id: &'a [u8],
    pub seq: u64,
    /// The sender has given up on, or is about to resend, whatever was refused before.
    pub skips: bool,
    pub expires_ms: Option<u64>,
    /// From a link, the oldest number under any of its ids that it may yet send again.
    pub oldest_seq: Option<u64>,
}

/// A [`Producer`] that has been tied to its user and destination.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub key: Vec<u8>,
    seq: u64,
    skips: bool,
    expires_ms: u64,
    oldest_seq: Option<u64>,
}

/// A claim whose message is not yet synced.
#[derive(Debug)]
pub(super) struct Unsynced(pub ConnectionId, pub Claim);

impl Engine {
    pub(super) fn claim(&self, client: ConnectionId, producer: &Producer<'_>, destination: &[u8]) -> Claim {
        let key = Topic::Producer.key(&[self.clients[client].user().as_bytes(), producer.id, destination]);
        let expires_ms = producer.expires_ms.map_or(REMEMBER_MS, |asked| asked.min(REMEMBER_MS));
        Claim { key, seq: producer.seq, skips: producer.skips, expires_ms, oldest_seq: producer.oldest_seq }
    }

    /// Refuses a message that would overtake one that was refused, since a resend would then pass for a duplicate.
    pub(super) fn check_claim(&mut self, id: ConnectionId, claim: &Claim) -> Result<(), Refusal> {
        let client = &mut self.clients[id];
        if client.refused.len() >= REFUSALS {
            let reason = format!("{REFUSALS} producers were refused on this connection, the limit; connect again");
            return Err(Code::Limit.because(reason));
        }
        match client.refused.get(&claim.key) {
            Some(&refused) if claim.seq > refused && !claim.skips => {
                return Err(Code::OutOfOrder.because(format!(
                    "producer-seq {refused} was refused; resend it, or go past it with producer-skip:true"
                )));
            }
            Some(_) => _ = client.refused.remove(&claim.key),
            None => {}
        }
        if client.account.is_none() || self.ledger.facts.contains_key(&claim.key) {
            return Ok(());
        }
        let account = client.account;
        self.quotas.check(account, Quota::Producers, &self.config.limits).or_else(|_| {
            self.forget_finished_producers(&claim.key, claim.oldest_seq);
            self.quotas.check(account, Quota::Producers, &self.config.limits)
        })
    }

    pub(super) fn is_duplicate(&self, claim: &Claim) -> bool {
        self.ledger.facts.get(&claim.key).is_some_and(|fact| claim.seq <= fact.value)
    }

    /// Takes a claim's number in the open batch. Says whether the message is new.
    pub(super) fn honour_claim(&mut self, id: ConnectionId, claim: Claim) -> bool {
        let is_new = !self.is_duplicate(&claim);
        if is_new {
            let expires_at_ms = self.now.unix_ms.saturating_add(claim.expires_ms);
            let fact = Fact { value: claim.seq, expires_at_ms, owner: self.clients[id].account };
            self.store_tentative_fact(&claim.key, Some(fact));
        }
        // A duplicate of what is not yet synced fails with its original.
        if is_new || self.ledger.is_tentative(&claim.key) {
            self.clients[id].ticket = self.log.touch();
            let claims = &mut self.changes.open.claims;
            if claims.last().is_none_or(|Unsynced(client, last)| *client != id || last.key != claim.key) {
                claims.push(Unsynced(id, claim));
            }
        }
        is_new
    }

    /// Notes that a client was told that a numbered message was refused.
    pub fn bar_producer(&mut self, client: ConnectionId, producer: &Producer<'_>, destination: &[u8]) {
        if self.clients.contains_key(client) {
            self.bar(client, self.claim(client, producer, destination));
        }
    }

    pub(super) fn bar(&mut self, id: ConnectionId, claim: Claim) {
        if let Some(client) = self.clients.get_mut(id).filter(|client| client.refused.len() < REFUSALS) {
            let first = client.refused.get_or_insert_with(claim.key, || claim.seq);
            *first = claim.seq.min(*first);
        }
    }
}
