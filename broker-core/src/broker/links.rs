//! What a host does for links: it dials, and says when they may.

use super::{Broker, Phase, Role};
use crate::engine::{FactKind, Notice};
use crate::{ConnectionId, Event, LinkError, LinkStatus};
use alloc::{format, string::String, vec::Vec};

impl Broker {
    /// Answers a [`LinkEvent::Dial`](crate::LinkEvent::Dial). The host then serves the connection like any other.
    pub fn link_connected(&mut self, link: usize, passcode: Option<String>) -> ConnectionId {
        let id = self.add_connection(format!("link {link}"), Role::Upstream(link));
        if self.phase == Phase::Serving && self.links[link].is_dialling() {
            self.with_role(id, |_, links, mut cx| {
                links.get_mut(link).map(|link| link.greet(&mut cx, passcode.as_deref()))
            });
        } else {
            self.wires.events.push_back(Event::Close { connection: id, reason: None, code: None });
        }
        id
    }

    /// Answers a [`LinkEvent::Dial`](crate::LinkEvent::Dial) that failed or took too long.
    pub fn link_failed(&mut self, link: usize, reason: String) {
        if self.links[link].is_dialling() {
            self.links[link].lose(&mut self.engine, &mut self.wires.events, reason.into());
        }
    }

    /// Cuts a link and keeps it down, or lets it dial again at once.
    pub fn set_link_enabled(&mut self, link: usize, enabled: bool) {
        match self.links[link].connection().filter(|_| !enabled) {
            Some(id) => self.with_link(id, |link, cx| link.cut(cx, LinkError::switched_off())),
            None if !enabled => self.link_failed(link, LinkError::switched_off().reason),
            None => {}
        }
        self.links[link].set_enabled(enabled);
        self.is_behind = true;
    }

    /// How a link stands.
    pub fn link_status(&self, link: usize) -> LinkStatus {
        LinkStatus { online: self.links[link].is_online(), outbox: self.engine.outbox_len(link) }
    }

    /// Why a link is offline, or why its outbox waits.
    pub fn link_error(&self, link: usize) -> Option<&LinkError> {
        self.links[link].error.as_ref()
    }

    /// Gives an online link a fresh token.
    pub fn renew_link(&mut self, link: usize, passcode: &str) {
        if let Some(id) = self.links[link].connection() {
            self.with_link(id, |link, cx| link.renew(cx, passcode));
        }
    }

    /// How many durable subscriptions a link keeps upstream, with those that it has yet to remove.
    pub fn upstream_durables(&self, link: usize) -> u64 {
        let prefix = FactKind::Mirror.key(&[self.engine.config().links[link].name.as_bytes()]);
        self.engine.commit().recall_all(&prefix).count().max(self.links[link].removals()) as u64
    }

    /// The messages in all outboxes, with those that wait for another login or for a link that is not configured.
    pub fn unsent_messages(&self) -> u64 {
        self.engine.unsent_messages()
    }

    /// Removes the unused durable subscriptions whose names `keep` says false of, with their mirrors upstream.
    pub fn retain_durables(&mut self, keep: &dyn Fn(&str) -> bool) {
        self.engine.retain_durables(keep);
        self.is_behind = true;
    }

    pub(super) fn advance_links(&mut self) {
        for index in (0..self.links.len()).filter(|_| self.phase == Phase::Serving).collect::<Vec<_>>() {
            match self.links[index].connection() {
                Some(id) => self.with_link(id, |link, cx| link.advance(cx)),
                None => self.links[index].dial_if_due(&self.engine, &mut self.wires.events),
            }
        }
        if self.links.iter_mut().fold(false, |changed, link| changed | link.take_upstreams_changed()) {
            self.wires.upstreams = self.links.iter().map(|link| link.upstreams.as_str()).collect::<Vec<_>>().join(",");
        }
    }

    pub(super) fn tell_links(&mut self, notice: &Notice) {
        for index in 0..self.links.len() {
            if let Some(id) = self.links[index].connection() {
                self.with_link(id, |link, cx| link.hear(cx, notice));
            }
        }
    }
}
