//! Lets the reply to a request that came down a link go up, and nothing else that is outside the link's share.
//!
//! The request's `reply-to` is wrapped in an address that this store has signed. So no list of addresses has to be
//! kept, and one that was made up is refused.

use super::Engine;
use super::ledger::Topic;
use super::routing::{Route, Target, parse_destination};
use crate::ConnectionId;
use crate::excerpt::Excerpt;
use crate::refusal::{Code, Refusal};
use alloc::{format, string::String, vec::Vec};
use core::fmt::Write;
use siphasher::sip::SipHasher13;

/// A wrapped address is this, the signature, and the upstream's address, both in hex so as to have no comma.
const PREFIX: &str = "/remote-temp-queue/upstream-";
const SIGNATURE_DIGITS: usize = 16;
/// A longer `reply-to` is left as it is. No broker has such a destination.
const LONGEST_ADDRESS_BYTES: usize = 4096;

/// The upstream's address in a wrapped one.
pub(crate) fn unwrap_reply_address(wrapped: &[u8]) -> Option<Vec<u8>> {
    let digits = wrapped.strip_prefix(PREFIX.as_bytes())?.get(SIGNATURE_DIGITS..)?;
    digits.chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

/// Whether it is spelt like the addresses that this broker gives to its own temporary queues.
fn is_local_address(address: &str) -> bool {
    let token = address.strip_prefix("/remote-temp-queue/").unwrap_or_default();
    token.len() == 16 && token.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Engine {
    fn signing_key(&self, link: usize) -> Vec<u8> {
        Topic::ReplyKey.key(&[self.config.links[link].name.as_bytes()])
    }

    /// Gives each link a key that outlasts this start, as the requests do.
    pub(super) fn make_reply_keys(&mut self) {
        for link in 0..self.config.links.len() {
            let key = self.signing_key(link);
            if self.recall(&key).is_none() {
                self.remember(&key, Some(self.secret.token("reply key", link as u64)));
            }
        }
    }

    /// What a request that came down a link has for `reply-to`, in place of an `address` that is not shared.
    pub fn wrap_reply_address(&self, link: usize, address: &[u8]) -> Option<String> {
        let key = self.recall(&self.signing_key(link)).filter(|_| address.len() <= LONGEST_ADDRESS_BYTES)?;
        let mut wrapped = format!("{PREFIX}{:016x}", SipHasher13::new_with_keys(key, !key).hash(address));
        address.iter().for_each(|byte| _ = write!(wrapped, "{byte:02x}"));
        Some(wrapped)
    }

    /// Routes a reply that is to none of this broker's temporary queues.
    pub(super) fn route_reply_upstream(
        &self,
        route: &mut Route,
        sender: Option<ConnectionId>,
        to: &str,
    ) -> Result<(), Refusal> {
        // A late reply goes nowhere.
        if self.outboxes.is_empty() || is_local_address(to) {
            return Ok(());
        }
        let address = unwrap_reply_address(to.as_bytes()).unwrap_or_default();
        let is_signer = |link: &usize| self.wrap_reply_address(*link, &address).is_some_and(|wrapped| wrapped == to);
        let Some(link) = (0..self.outboxes.len()).find(is_signer) else {
            let reason = format!("{} is not the reply-to of a request that came from upstream", Excerpt(to));
            return Err(Code::Forbidden.because(reason));
        };
        // An ordinary destination needs the permission that it always does.
        if let Some(id) = sender {
            let parts = str::from_utf8(&address).unwrap_or_default().split(',').map(str::trim);
            let mut named = parts.filter(|part| !is_temporary(part)).filter_map(|part| parse_destination(part).ok());
            named.try_for_each(|(space, name)| self.clients[id].check_send(space, name))?;
        }
        route.targets.push(Target::Backlog(self.outboxes[link]));
        Ok(())
    }
}

/// Whether it is an address that a broker gives to a temporary destination.
pub(crate) fn is_temporary(address: &str) -> bool {
    super::temporary::reply_token(address).is_some() || address.starts_with("/remote-temp-topic/")
}
