//! When plugins run, and how their verdicts apply.
//!
//! A [`Route`] lists the plugins that watch it, so a destination that has none costs one test of an empty list. Each
//! plugin sees a message once at most, which is what keeps reroutes from looping.

mod pacing;

pub(super) use pacing::Standing;

use super::Engine;
use super::backlog::BacklogKey;
use super::queues::is_system_queue;
use super::routing::{Route, Target, parse_destination};
use crate::message::Message;
use crate::pattern::{Pattern, Space, split_destination};
use crate::plugin::{Changes, Input, Plugin, Runner, Statistics};
use crate::refusal::{Code, Refusal};
use crate::{ConnectionId, config::Limits, headers};
use alloc::{boxed::Box, format, string::String, vec::Vec};
use smallvec::SmallVec;

#[derive(Default)]
pub(super) struct Plugins {
    runners: Vec<Runner>,
    pub pacing: pacing::Pacing,
}

/// A plugin that must see what takes some route.
#[derive(Debug)]
pub(super) struct Watcher {
    plugin: usize,
    /// The destination that it matched, in the one spelling that plugins are shown.
    destination: String,
}

/// What plugins have made of a message.
#[derive(Debug, Default)]
pub(super) struct Amendment {
    changes: Changes,
    /// Whether it goes to its new destination by a plugin's permission, and so needs none of its sender's.
    pub is_granted: bool,
}

impl Amendment {
    pub fn apply<'a>(&'a self, message: &Message<'a>) -> Message<'a> {
        let Changes { destination, headers, body } = &self.changes;
        Message {
            destination: destination.as_ref().map_or(message.destination, String::as_bytes),
            headers: headers.as_deref().unwrap_or(message.headers),
            body: body.as_deref().unwrap_or(message.body),
            ..*message
        }
    }

    pub fn is_rerouted(&self) -> bool {
        self.changes.destination.is_some()
    }
}

fn any_matches(patterns: &[Pattern], (space, name): (Space, &str)) -> bool {
    patterns.iter().any(|pattern| pattern.matches(space, name))
}

impl Engine {
    /// Replaces the plugins. One that keeps its name keeps its counts.
    pub fn set_plugins(&mut self, plugins: Vec<Plugin>) {
        let mut runners = plugins.into_iter().map(Runner::new).collect::<Vec<_>>();
        for old in self.plugins.runners.drain(..) {
            if let Some(new) = runners.iter_mut().find(|new| new.plugin.name == old.plugin.name) {
                new.statistics = old.statistics;
            }
        }
        self.plugins.runners = runners;
        self.generation += 1;
    }

    pub fn plugins(&self) -> impl Iterator<Item = (&Plugin, &Statistics)> {
        self.plugins.runners.iter().map(|runner| (&runner.plugin, &runner.statistics))
    }

    /// Lists the plugins that match a route's destination, or any queue that it leads to.
    pub(super) fn find_watchers(&self, route: &mut Route, destination: (Space, &str)) {
        for (index, runner) in self.plugins.runners.iter().enumerate() {
            let queues = route.targets.iter().filter_map(|target| match *target {
                Target::Backlog(key) => self.queue_destination(key),
                Target::Feed(_) => None,
            });
            let mut reached = [destination].into_iter().chain(queues);
            if let Some((space, name)) = reached.find(|&place| any_matches(&runner.plugin.destinations, place)) {
                route.watchers.push(Watcher { plugin: index, destination: [space.prefix(), name].concat() });
            }
        }
    }

    fn queue_destination(&self, key: BacklogKey) -> Option<(Space, &str)> {
        let name = self.backlogs[key].queue()?.name.as_str();
        (!is_system_queue(name)).then_some((Space::Queue, name))
    }

    /// Shows a client's message to the plugins of its route. After a reroute, `route` leads to the new destination.
    ///
    /// The parts of one SEND share `has_begun`, so that it never has to wait for its own calls.
    pub(super) fn consult_plugins(
        &mut self,
        id: ConnectionId,
        sent: &Message<'_>,
        route: &mut Route,
        has_begun: &mut bool,
    ) -> Result<Option<Box<Amendment>>, Refusal> {
        if !core::mem::replace(has_begun, true) {
            self.plugins.pacing.admit(self.clients[id].standing, self.now.monotonic_ms)?;
        }
        let (mut amendment, mut asked) = (None::<Box<Amendment>>, SmallVec::<[usize; 8]>::new());
        while let Some(watcher) = route.watchers.iter().find(|watcher| !asked.contains(&watcher.plugin)) {
            let plugin = watcher.plugin;
            asked.push(plugin);
            let message = amendment.as_ref().map_or(*sent, |amendment| amendment.apply(sent));
            if let Some(changes) = self.call_plugin(id, watcher, &message)? {
                self.amend(id, plugin, *changes, amendment.get_or_insert_default(), route).map_err(|refusal| {
                    let name = &self.plugins.runners[plugin].plugin.name;
                    Refusal { message: format!("after plugin {name}, {}", refusal.message), ..refusal }
                })?;
            }
        }
        Ok(amendment)
    }

    #[inline]
    fn call_plugin(
        &mut self,
        id: ConnectionId,
        watcher: &Watcher,
        message: &Message<'_>,
    ) -> Result<Option<Box<Changes>>, Refusal> {
        let client = &mut self.clients[id];
        // With no users of its own, as in a page, the sender is whoever the upstream will take it for.
        let upstream_login = || self.config.links.first().and_then(|link| link.login.as_deref());
        let sender = client.principal.as_ref().map(|user| user.name.as_str()).or_else(upstream_login).unwrap_or("");
        let input = Input { destination: &watcher.destination, sender, headers: message.headers, body: message.body };
        let call = self.plugins.runners[watcher.plugin].check(&input);
        client.standing = self.plugins.pacing.charge(&call, self.now.monotonic_ms);
        call.verdict
    }

    fn amend(
        &mut self,
        id: ConnectionId,
        plugin: usize,
        changes: Changes,
        amendment: &mut Amendment,
        route: &mut Route,
    ) -> Result<(), Refusal> {
        check_sizes(&changes, &self.config.limits)?;
        let Changes { destination, headers, body } = changes;
        if let Some(to) = &destination {
            amendment.is_granted = any_matches(&self.plugins.runners[plugin].plugin.reroute, parse_destination(to)?);
            self.resolve_rerouted(route, id, to.as_bytes(), amendment.is_granted)?;
        }
        let so_far = &mut amendment.changes;
        *so_far = Changes {
            destination: destination.or(so_far.destination.take()),
            headers: headers.or(so_far.headers.take()),
            body: body.or(so_far.body.take()),
        };
        Ok(())
    }

    /// Whether moving a message from a backlog along `route` would take it past a plugin that has never seen it.
    pub(super) fn evades_plugins(&self, from: BacklogKey, message: &Message<'_>, route: &Route) -> bool {
        let been_in = [self.queue_destination(from), split_destination(message.destination()).ok()];
        route.watchers.iter().any(|watcher| {
            let watched = &self.plugins.runners[watcher.plugin].plugin.destinations;
            !been_in.iter().flatten().any(|&place| any_matches(watched, place))
        })
    }
}

fn check_sizes(Changes { headers, body, .. }: &Changes, limits: &Limits) -> Result<(), Refusal> {
    let block = headers.as_deref().unwrap_or_default();
    let sizes = [
        (body.as_ref().map_or(0, Vec::len), limits.message_bytes as usize, "bytes in its body"),
        (block.len(), limits.header_bytes, "bytes of headers"),
        (headers::lines(block).count(), limits.headers, "headers"),
    ];
    match sizes.into_iter().find(|(size, limit, _)| size > limit) {
        Some((size, limit, unit)) => {
            Err(Code::TooLarge.because(format!("the message has {size} {unit}, and the limit is {limit}")))
        }
        None => Ok(()),
    }
}
