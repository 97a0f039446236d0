//! Whose a store is. A link's outbox records the login that filled it.

use crate::engine::Engine;
use crate::engine::definitions::{DEAD_LETTER_QUEUE, is_outbox};
use crate::store::Fault;
use alloc::{string::String, vec::Vec};
use xxhash_rust::xxh3::xxh3_64;

/// An outbox that waits for its login, which is not the one that the link has now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAsideOutbox {
    /// The name of its queue, which can be browsed.
    pub queue: String,
    /// The login that filled it.
    pub login: Option<String>,
}

/// The name of an outbox that is set aside ends with a tilde and its login.
fn is_set_aside(outbox: &str) -> bool {
    outbox.contains('~')
}

impl Engine {
    /// The name and the login of each outbox.
    fn outbox_logins(&self) -> impl Iterator<Item = (&str, &Option<String>)> {
        let outboxes = self.catalog.queues().filter(|(name, _)| is_outbox(name));
        outboxes.filter_map(|(_, key)| self.backlogs[key].queue()).map(|queue| (&*queue.name, &queue.login))
    }

    /// Refuses a personal store that was last used with another login than the configured one.
    pub(super) fn check_owner(&self) -> Result<(), Fault> {
        let login = self.config.links.first().and_then(|link| link.login.clone());
        let owner = self.outbox_logins().find(|(name, _)| !is_set_aside(name)).and_then(|(_, login)| login.clone());
        if !self.config.is_personal || owner == login {
            return Ok(());
        }
        let has_outbox = self.set_aside_outboxes().iter().any(|outbox| outbox.login == login);
        Err(Fault::OtherLogin { owner, has_outbox })
    }

    pub fn set_aside_outboxes(&self) -> Vec<SetAsideOutbox> {
        let waiting = self.outbox_logins().filter(|(name, _)| is_set_aside(name) && self.queue_len(name) > 0);
        waiting.map(|(name, login)| SetAsideOutbox { queue: name.into(), login: login.clone() }).collect()
    }

    pub fn remove_set_aside_outbox(&mut self, queue: &str) {
        if let Some(key) = self.catalog.queue(queue).filter(|_| is_outbox(queue) && is_set_aside(queue)) {
            self.catalog.remove(&mut self.backlogs, &mut self.commit, key);
        }
    }

    pub fn accept_token_subject(&mut self, link: usize, subject: &str) -> bool {
        let user_key = self.upstream_user_key(link);
        let (key, found) = ([&user_key[..], b"subject\0"].concat(), xxh3_64(subject.as_bytes()));
        let known = self.commit.recall(&key);
        if self.commit.recall(&user_key).is_some() || known == Some(found) {
            return true;
        }
        let is_login = self.config.links[link].login.as_deref() == Some(subject);
        let is_accepted = is_login || known.is_none() || self.outbox_len(link) == 0;
        if is_accepted {
            self.commit.remember(&key, Some(found));
        }
        is_accepted
    }

    pub fn dead_letter_count(&self) -> u64 {
        self.queue_len(DEAD_LETTER_QUEUE)
    }

    fn queue_len(&self, name: &str) -> u64 {
        self.catalog.queue(name).map_or(0, |key| self.backlogs[key].depth(self.log()).messages())
    }
}
