//! Makes and deletes temporary queues and topics.

use crate::ConnectionId;
use crate::engine::{Engine, ReplyName, Temporary};
use crate::excerpt::Excerpt;
use crate::refusal::{Code, Refusal};
use alloc::{format, rc::Rc, vec::Vec};

impl Engine {
    pub fn open_temporary_queue(&mut self, id: ConnectionId, name: &str) -> Result<ReplyName, Refusal> {
        let opened = self.catalog.open_temporary(&mut self.backlogs, &mut self.commit, &self.clients[id], name);
        opened.map(|(_, temporary)| temporary.reply_name())
    }

    pub fn create_temporary(&mut self, id: ConnectionId, name: &str, is_topic: bool) -> Result<(), Refusal> {
        let Self { catalog, backlogs, commit, clients, .. } = self;
        clients[id].check_not_expired()?;
        if catalog.own_temporary(id, name).is_some() {
            return Ok(());
        }
        let temporary = Temporary::named(commit, clients[id].user(), name, is_topic);
        catalog.add_temporary(backlogs, commit, &clients[id], temporary)
    }

    pub fn is_temporary_queue_used(&self, id: ConnectionId, name: &str) -> bool {
        self.catalog.own_temporary(id, name).is_some_and(|(key, _)| self.catalog.is_temporary_used(&self.backlogs, key))
    }

    pub fn delete_temporary_queue(&mut self, id: ConnectionId, name: &str) -> Result<(), Refusal> {
        if self.is_temporary_queue_used(id, name) {
            return Err(Code::InUse.because(format!("the temporary destination {} has a consumer", Excerpt(name))));
        }
        if let Some((key, _)) = self.catalog.own_temporary(id, name) {
            self.discard(key, "its client deleted it");
        }
        Ok(())
    }

    pub fn watch_temporaries(&mut self, id: ConnectionId) -> Vec<Rc<Temporary>> {
        self.catalog.watch_temporaries(id)
    }
}
