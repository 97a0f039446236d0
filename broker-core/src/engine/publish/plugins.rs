//! When plugins run, and how their verdicts apply.
//!
//! A route lists the plugins that watch it. Each plugin sees a message once at most, which keeps reroutes from looping.

use super::pacing::{LastCall, Pacing};
use super::routes::{Route, Routes};
use super::{Origin, Parts, Publisher};
use crate::ConnectionId;
use crate::config::Limits;
use crate::engine::backlogs::{Backlogs, Target};
use crate::engine::commit::Commit;
use crate::engine::definitions::is_outbox;
use crate::engine::keys::BacklogKey;
use crate::message::{Address, Codecs, Message, Properties, headers};
use crate::pattern::Pattern;
use crate::plugin::{Input, Plugin, Rewrite, Runner, Statistics};
use crate::refusal::{Code, Refusal};
use alloc::{boxed::Box, format, string::String, vec::Vec};
use slotmap::SecondaryMap;
use smallvec::SmallVec;

#[derive(Default)]
pub(super) struct Plugins {
    runners: Vec<Runner>,
    pacing: Pacing,
    last_calls: SecondaryMap<ConnectionId, LastCall>,
    /// The headers of the message at hand.
    block: Vec<u8>,
}

/// A plugin that must see what takes some route.
#[derive(Debug)]
pub(super) struct Watcher {
    plugin: usize,
    /// The destination that it matched, in the one spelling that plugins are shown.
    destination: String,
}

/// What plugins have made of a message, in its own encoding.
#[derive(Debug, Default)]
pub(super) struct Amendment {
    destination: Option<String>,
    properties: Option<Vec<u8>>,
    body: Option<Vec<u8>>,
}

impl Amendment {
    pub fn apply<'a>(&'a self, message: &Message<'a>) -> Message<'a> {
        let address = self.destination.as_deref().map(|to| Address::parse(to).expect("its verdict was checked"));
        let bytes = self.properties.as_deref().unwrap_or(message.properties.bytes);
        Message {
            address: address.unwrap_or(message.address),
            more_keys: if address.is_some() { &[] } else { message.more_keys },
            properties: Properties { bytes, ..message.properties },
            body: self.body.as_deref().unwrap_or(message.body),
            ..*message
        }
    }

    fn add(&mut self, sent: &Message<'_>, rewrite: Rewrite, codecs: &Codecs, limits: &Limits) -> Result<(), Refusal> {
        if !rewrite.edits.is_empty() {
            self.properties = Some(self.apply(sent).view(codecs).edit(&rewrite.edits()));
            let block = self.apply(sent).view(codecs).headers();
            check_size(block.len(), limits.header_bytes, "bytes of headers")?;
            check_size(headers::lines(&block).count(), limits.headers, "headers")?;
        }
        if let Some(body) = rewrite.body {
            check_size(body.len(), limits.message_bytes as usize, "bytes in its body")?;
            let (properties, body) = self.apply(sent).view(codecs).replace_body(body);
            (self.properties, self.body) = (Some(properties), Some(body));
        }
        self.destination = rewrite.destination.or(self.destination.take());
        Ok(())
    }
}

fn check_size(size: usize, limit: usize, unit: &str) -> Result<(), Refusal> {
    let refusal = || Code::TooLarge.because(format!("the message has {size} {unit}, and the limit is {limit}"));
    if size > limit { Err(refusal()) } else { Ok(()) }
}

fn any_matches(patterns: &[Pattern], address: Address<'_>) -> bool {
    address.subject().is_some_and(|(space, name)| patterns.iter().any(|pattern| pattern.matches(space, &name)))
}

fn address_of(backlogs: &Backlogs, key: BacklogKey) -> Option<Address<'_>> {
    let name = backlogs[key].queue()?.name.as_str();
    (!is_outbox(name)).then(|| Address::Queue(name.into()))
}

impl Plugins {
    pub fn forget_client(&mut self, client: ConnectionId) {
        self.last_calls.remove(client);
    }

    /// When the sends that wait for their share of time may go on.
    pub fn resume_at_ms(&self) -> Option<u64> {
        self.pacing.resume_at_ms
    }

    /// Lists the plugins that match one of a route's addresses, or any exchange or queue that it leads to.
    pub fn find_watchers<'a>(
        &self,
        backlogs: &'a Backlogs,
        addresses: impl Iterator<Item = Address<'a>>,
        route: &mut Route,
    ) {
        if self.runners.is_empty() {
            return;
        }
        let queues = route.destinations.targets.iter().filter_map(|target| match *target {
            Target::Backlog(key) => address_of(backlogs, key),
            Target::Feed(_) => None,
        });
        // The queue that a reply address names may be made before a transaction commits.
        let named = addresses.map(|address| match address {
            Address::Reply(name) if route.destinations.lacks_queue => Address::Queue(name),
            other => other,
        });
        let mut reached: Vec<Address<'_>> = named.collect();
        let onward = route.destinations.onward.iter();
        reached.extend(onward.map(|(exchange, key)| Address::exchange((**exchange).into(), (**key).into())));
        queues.for_each(|queue| reached.push(queue));
        for (plugin, runner) in self.runners.iter().enumerate() {
            let first = reached.iter().find(|&&address| any_matches(&runner.plugin.destinations, address));
            route.watchers.extend(first.map(|address| Watcher { plugin, destination: format!("{address}") }));
        }
    }

    fn call(
        &mut self,
        parts: &Parts<'_>,
        id: ConnectionId,
        watcher: &Watcher,
        message: &Message<'_>,
    ) -> Result<Option<Box<Rewrite>>, Refusal> {
        // With no users of its own, as in a page, the sender is whoever the upstream will take it for.
        let upstream_login = || parts.config.links.first().and_then(|link| link.login.as_deref());
        let sender = parts.clients[id].principal().map(|user| user.name.as_str()).or_else(upstream_login).unwrap_or("");
        let view = message.view(&parts.config.codecs);
        self.block.clear();
        view.write_headers_sender_last(&mut self.block);
        let input = Input { destination: &watcher.destination, sender, headers: &self.block, body: &view.body() };
        let call = self.runners[watcher.plugin].check(&input);
        self.last_calls.insert(id, self.pacing.charge(&call, parts.commit.now().monotonic_ms));
        call.verdict
    }
}

impl Publisher {
    /// Replaces the plugins. One that keeps its name keeps its counts.
    pub fn set_plugins(&mut self, plugins: Vec<Plugin>) {
        let mut runners = plugins.into_iter().map(Runner::new).collect::<Vec<_>>();
        for old in self.plugins.runners.drain(..) {
            if let Some(new) = runners.iter_mut().find(|new| new.plugin.name == old.plugin.name) {
                new.statistics = old.statistics;
            }
        }
        (self.plugins.runners, self.routes) = (runners, Routes::default());
    }

    pub fn plugins(&self) -> impl Iterator<Item = (&Plugin, &Statistics)> {
        self.plugins.runners.iter().map(|runner| (&runner.plugin, &runner.statistics))
    }

    /// Has the sends that waited for plugins tried again, if it is time.
    pub fn resume_paced_sends(&mut self, commit: &mut Commit) {
        if self.plugins.pacing.is_due(commit.now().monotonic_ms) {
            commit.room_freed();
        }
    }

    /// Shows a client's message to the plugins of its route. One that reroutes it by its own permission changes `origin`.
    ///
    /// The copies of one send share `has_begun`, so that it never has to wait for its own calls.
    #[inline]
    pub(super) fn screen(
        &mut self,
        parts: &mut Parts<'_>,
        origin: &mut Origin,
        sent: &Message<'_>,
        creates_queue: bool,
        has_begun: &mut bool,
    ) -> Result<Option<Box<Amendment>>, Refusal> {
        match origin.client.filter(|_| !self.plugins.runners.is_empty()) {
            Some(id) => self.consult_plugins(parts, (id, origin), sent, creates_queue, has_begun),
            None => Ok(None),
        }
    }

    #[inline(never)]
    fn consult_plugins(
        &mut self,
        parts: &mut Parts<'_>,
        (id, origin): (ConnectionId, &mut Origin),
        sent: &Message<'_>,
        creates_queue: bool,
        has_begun: &mut bool,
    ) -> Result<Option<Box<Amendment>>, Refusal> {
        let mut route = self.route(parts, origin, sent, creates_queue)?;
        let (mut amendment, mut asked) = (None::<Box<Amendment>>, SmallVec::<[usize; 8]>::new());
        while let Some(watcher) = self.routes[route].watchers.iter().find(|watcher| !asked.contains(&watcher.plugin)) {
            if !core::mem::replace(has_begun, true) {
                let last_call = self.plugins.last_calls.get(id).copied().unwrap_or_default();
                self.plugins.pacing.admit(last_call, parts.commit.now().monotonic_ms)?;
            }
            let plugin = watcher.plugin;
            asked.push(plugin);
            let message = amendment.as_ref().map_or(*sent, |amendment| amendment.apply(sent));
            let Some(rewrite) = self.plugins.call(parts, id, watcher, &message)? else { continue };
            let (is_rerouted, amendment) = (rewrite.destination.is_some(), amendment.get_or_insert_default());
            let amended = amendment.add(sent, *rewrite, &parts.config.codecs, &parts.config.limits).and_then(|()| {
                if is_rerouted {
                    let message = amendment.apply(sent);
                    origin.needs_permission =
                        !any_matches(&self.plugins.runners[plugin].plugin.reroute, message.address);
                    route = self.route(parts, origin, &message, true)?;
                }
                Ok(())
            });
            amended.map_err(|refusal| {
                let name = &self.plugins.runners[plugin].plugin.name;
                refusal.code.because(format!("after plugin {name}, {refusal}")).after(refusal.wait)
            })?;
        }
        Ok(amendment)
    }

    /// Whether a route would take a message past a plugin that has not seen it, at its address or in this backlog.
    pub(super) fn evades_plugins(
        &self,
        backlogs: &Backlogs,
        from: BacklogKey,
        address: Address<'_>,
        route: usize,
    ) -> bool {
        let been_in = [address_of(backlogs, from), Some(address)];
        self.routes[route].watchers.iter().any(|watcher| {
            let watched = &self.plugins.runners[watcher.plugin].plugin.destinations;
            !been_in.iter().flatten().any(|&address| any_matches(watched, address))
        })
    }
}
