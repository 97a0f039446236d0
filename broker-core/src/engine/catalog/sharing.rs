//! Which destinations cross links, and the outboxes in which their messages wait.

use super::Catalog;
use crate::engine::backlogs::Backlogs;
use crate::engine::commit::Commit;
use crate::engine::definitions::{DEAD_LETTER_QUEUE, OUTBOX_PREFIX, is_outbox};
use crate::engine::keys::BacklogKey;
use crate::pattern::Space;
use crate::topology::Bound;
use alloc::{format, string::String};

impl Catalog {
    /// The links that a message to this destination crosses.
    pub fn links_sharing<'a>(&'a self, space: Space, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        let is_local = space == Space::Queue && (name == DEAD_LETTER_QUEUE || is_outbox(name));
        let links = self.config.links.iter().enumerate().filter(move |_| !is_local);
        links
            .filter(move |(_, link)| link.share.iter().any(|shared| shared.matches(space, name)))
            .map(|(index, _)| index)
    }

    /// The link whose upstream has every queue that a subscription's pattern matches.
    pub fn link_lending(&self, queue: &str) -> Option<usize> {
        let covers =
            |link: &usize| self.config.links[*link].share.iter().any(|shared| shared.covers(Space::Queue, queue));
        self.links_sharing(Space::Queue, queue).find(covers)
    }

    /// By link.
    #[inline]
    pub fn outboxes(&self) -> &[BacklogKey] {
        &self.outboxes
    }

    /// Gives each link the outbox of its login. Another login's is set aside until that login is back.
    pub fn open_outboxes(&mut self, backlogs: &mut Backlogs, commit: &mut Commit) {
        for link in self.config.links.clone() {
            let name = format!("{OUTBOX_PREFIX}{}", link.name);
            let aside = |login: &Option<String>| format!("{name}~{}", login.as_deref().unwrap_or_default());
            let filled_by = self.queue(&name).and_then(|key| backlogs[key].queue()).map(|queue| queue.login.clone());
            if let Some(other) = filled_by.filter(|login| *login != link.login) {
                self.rename_queue(backlogs, commit, &name, &aside(&other));
            }
            self.rename_queue(backlogs, commit, &aside(&link.login), &name);
            let key = self.open_unowned_queue(backlogs, commit, &name);
            backlogs.redefine_queue(commit, key, |queue| (queue.is_declared, queue.login) = (true, link.login));
            self.outboxes.push(key);
        }
    }

    fn rename_queue(&mut self, backlogs: &mut Backlogs, commit: &mut Commit, from: &str, to: &str) {
        let Some(key) = self.queues.remove(from) else { return };
        backlogs.redefine_queue(commit, key, |queue| queue.name = to.into());
        self.queues.insert(to.into(), key);
    }

    /// Finds the queues that have messages from before a link shared them. One with a binding collects a topic for
    /// local consumers, who can still reach it.
    pub fn find_stranded(&mut self, backlogs: &mut Backlogs, commit: &Commit) {
        for (name, &key) in self.queues.iter().filter(|_| !self.outboxes.is_empty()) {
            let link = self.links_sharing(Space::Queue, name).next();
            let is_bound = || self.bindings_to(&Bound::Queue((**name).into())).len() > 0;
            if let Some(link) = link.filter(|_| !is_bound() && backlogs[key].depth(commit.log()).messages() > 0) {
                self.stranded.insert(key, link);
                backlogs.wake_after_sync(key);
            }
        }
    }

    /// The outbox that a stranded queue's messages are to move to.
    #[inline]
    pub fn outbox_for_stranded(&self, key: BacklogKey) -> Option<BacklogKey> {
        self.stranded.get(&key).map(|&link| self.outboxes[link])
    }

    /// Notes that a stranded queue is empty, so that new messages can go straight to the outbox.
    pub fn end_stranding(&mut self, key: BacklogKey) {
        self.stranded.remove(&key);
        self.generation += 1;
    }
}
