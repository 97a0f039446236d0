//! Lets the reply to a request that came down a link go up, and nothing else that is outside the link's share.
//!
//! The request's `reply-to` is wrapped in an address that this store has signed. So no list of addresses has to be
//! kept, and one that was made up is refused.

use super::Catalog;
use crate::config::LinkConfig;
use crate::engine::commit::{Commit, FactKind};
use crate::excerpt::Excerpt;
use crate::message::{Address, Name};
use crate::refusal::{Code, Refusal};
use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};
use core::fmt::Write;
use siphasher::sip::SipHasher13;

/// A wrapped name is this, the signature, and the upstream's address, both in hex so as to have no comma.
const PREFIX: &str = "upstream-";
const SIGNATURE_DIGITS: usize = 16;
/// A longer `reply-to` is left as it is. No broker has such a destination.
const LONGEST_ADDRESS_BYTES: usize = 4096;

fn signing_key(link: &LinkConfig) -> Vec<u8> {
    FactKind::ReplyKey.key(&[link.name.as_bytes()])
}

/// The name of the [`Address::Reply`] that stands for an `address`, as the link's upstream spelt it.
pub(crate) fn wrap_reply_address(commit: &Commit, link: &LinkConfig, address: &[u8]) -> Option<String> {
    let key = commit.recall(&signing_key(link)).filter(|_| address.len() <= LONGEST_ADDRESS_BYTES)?;
    let mut name = format!("{PREFIX}{:016x}", SipHasher13::new_with_keys(key, !key).hash(address));
    address.iter().for_each(|byte| _ = write!(name, "{byte:02x}"));
    Some(name)
}

/// The upstream's address in a wrapped name.
pub(crate) fn unwrap_reply_name(name: Name<'_>) -> Option<Vec<u8>> {
    let digits = name.0.strip_prefix(PREFIX.as_bytes())?.get(SIGNATURE_DIGITS..)?;
    digits.chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

impl Catalog {
    /// Gives each link a key that outlasts this start, as the requests do.
    pub fn make_reply_keys(&self, commit: &mut Commit) {
        for key in self.config.links.iter().map(signing_key) {
            if commit.recall(&key).is_none() {
                let secret = commit.random();
                commit.remember(&key, Some(secret));
            }
        }
    }

    pub(super) fn link_that_signed(&self, commit: &Commit, name: Name<'_>) -> Result<usize, Refusal> {
        let address = unwrap_reply_name(name).unwrap_or_default();
        let is_signer = |link| wrap_reply_address(commit, link, &address).is_some_and(|own| own == name.as_str());
        self.config.links.iter().position(is_signer).ok_or_else(|| {
            let address = Address::Reply(name).to_string();
            Code::Forbidden
                .because(format!("{} is not the reply-to of a request that came from upstream", Excerpt(&address)))
        })
    }
}
