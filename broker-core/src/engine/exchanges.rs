//! Exchanges and their bindings. The topics are the exchange `amq.topic`.

use super::Engine;
use super::backlog::{BacklogKey, Queue, QueueBinding};
use super::feeds::Source;
use super::routing::Target;
use crate::config::{Exchange, ExchangeKind};
use crate::excerpt::Excerpt;
use crate::lists;
use crate::map::Map;
use crate::pattern::{PatternMap, Space, split_destination};
use crate::refusal::{Code, Refusal};
use crate::store::Fault;
use alloc::{collections::VecDeque, format, string::String, string::ToString, vec::Vec};

pub(super) const TOPICS: &str = "amq.topic";
pub(super) const BUILT_IN: [(&str, ExchangeKind); 3] =
    [(TOPICS, ExchangeKind::Topic), ("amq.direct", ExchangeKind::Direct), ("amq.fanout", ExchangeKind::Fanout)];

/// One exchange: where each routing key leads.
pub(super) struct Router {
    pub kind: ExchangeKind,
    /// Whether an operator declared it at run time. Each start makes the others anew.
    pub is_stored: bool,
    /// How many of its routes lead to queues.
    pub bindings: u64,
    patterns: PatternMap<Target>,
    keys: Map<String, VecDeque<Target>>,
}

impl Router {
    fn exact_key<'a>(&self, key: &'a str) -> Option<&'a str> {
        match self.kind {
            ExchangeKind::Direct => Some(key),
            ExchangeKind::Fanout => Some(""),
            ExchangeKind::Topic => None,
        }
    }

    pub fn insert(&mut self, key: &str, target: Target) {
        self.bindings += u64::from(matches!(target, Target::Backlog(_)));
        match self.exact_key(key) {
            Some(key) => self.keys.get_or_default(key.into()).push_back(target),
            None => self.patterns.insert(key, target),
        }
    }

    pub fn remove(&mut self, key: &str, target: Target) {
        self.bindings -= u64::from(matches!(target, Target::Backlog(_)));
        let Some(key) = self.exact_key(key) else { return self.patterns.remove(key, target) };
        let Some(targets) = self.keys.get_mut(key) else { return };
        lists::remove(targets, &target);
        if targets.is_empty() {
            self.keys.remove(key);
        }
    }

    /// Appends where `key` leads. A queue with several bindings may come more than once.
    pub fn collect(&self, key: &str, targets: &mut Vec<Target>) {
        match self.exact_key(key) {
            Some(key) => targets.extend(self.keys.get(key).into_iter().flatten()),
            None => self.patterns.collect(key, targets),
        }
    }
}

/// The exchange and the key of a name in the space of topics or of exchanges.
pub(super) fn exchange_and_key(space: Space, name: &str) -> (&str, &str) {
    if space == Space::Topic { (TOPICS, name) } else { name.split_once('/').unwrap_or((name, "")) }
}

pub(super) fn check_exchange_name(name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > 255 || name.contains(['/', ',']) {
        let rule = "has 1 to 255 bytes, and no slash or comma";
        return Err(Code::Invalid.because(format!("{} is no name for an exchange, which {rule}", Excerpt(name))));
    }
    Ok(())
}

impl Engine {
    pub(super) fn router(&self, exchange: &str) -> Result<&Router, Refusal> {
        self.exchanges.get(exchange).ok_or_else(|| {
            let advice = "declare it in the config file or the admin API, or use amq.topic, amq.direct or amq.fanout";
            Code::NotFound.because(format!("there is no exchange {}; {advice}", Excerpt(exchange)))
        })
    }

    /// Declares an exchange, unless it is there already. Bindings and subscriptions that name it come into force.
    pub(super) fn declare_exchange(&mut self, exchange: &Exchange, is_stored: bool) -> Result<(), Refusal> {
        let Exchange { name, kind } = exchange;
        check_exchange_name(name)?;
        if let Some(existing) = self.exchanges.get(name) {
            let clash = || Code::InUse.because(format!("the exchange {} is of another kind", Excerpt(name)));
            return (existing.kind == *kind).then_some(()).ok_or_else(clash);
        }
        let mut router = Router {
            kind: *kind,
            is_stored,
            bindings: 0,
            patterns: PatternMap::new(self.secret),
            keys: self.secret.map(),
        };
        for (queue, backlog) in &self.backlogs {
            let bindings = backlog.queue().into_iter().flat_map(|queue| &queue.bindings);
            for binding in bindings.filter(|binding| binding.exchange == *name) {
                router.insert(&binding.key, Target::Backlog(queue));
            }
        }
        for (feed, state) in &self.feeds {
            if let Source::Exchange { exchange, key } = &state.name.source
                && exchange == name
            {
                router.insert(key, Target::Feed(feed));
            }
        }
        self.exchanges.insert(name.clone(), router);
        self.generation += 1;
        if is_stored {
            self.note_exchanges();
        }
        Ok(())
    }

    /// Declares the exchanges that every start has: the built-in ones and those of the config.
    pub(super) fn declare_configured_exchanges(&mut self) -> Result<(), Fault> {
        let built_in = BUILT_IN.map(|(name, kind)| Exchange { name: name.into(), kind });
        for exchange in built_in.into_iter().chain(self.config.exchanges.clone()) {
            self.declare_exchange(&exchange, false).map_err(|refusal| Fault::Config(refusal.message))?;
        }
        Ok(())
    }

    pub(super) fn declare_configured_bindings(&mut self) -> Result<(), Fault> {
        for binding in self.config.bindings.clone() {
            self.router(&binding.exchange).map_err(|refusal| Fault::Config(refusal.message))?;
            let queue = match split_destination(&binding.queue).map_err(|error| Fault::Config(error.to_string()))? {
                (Space::Queue, name) => self.open_unowned_queue(name),
                _ => return Err(Fault::Config(format!("a binding needs a queue, not {}", Excerpt(&binding.queue)))),
            };
            self.bind(queue, QueueBinding { exchange: binding.exchange, key: binding.key, is_implied: true });
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, key: BacklogKey, binding: QueueBinding) {
        let Some(queue) = self.backlogs[key].queue_mut() else { return };
        if queue.bindings.iter().any(|other| other.exchange == binding.exchange && other.key == binding.key) {
            return;
        }
        if let Some(router) = self.exchanges.get_mut(&binding.exchange) {
            router.insert(&binding.key, Target::Backlog(key));
        }
        queue.bindings.push(binding);
        self.generation += 1;
        self.note_redefined(key);
    }

    /// Says whether there was such a binding.
    pub(super) fn unbind(&mut self, key: BacklogKey, exchange: &str, binding_key: &str) -> bool {
        let Some(Queue { bindings, .. }) = self.backlogs[key].queue_mut() else { return false };
        let Some(index) = bindings.iter().position(|other| other.exchange == exchange && other.key == binding_key)
        else {
            return false;
        };
        bindings.remove(index);
        if let Some(router) = self.exchanges.get_mut(exchange) {
            router.remove(binding_key, Target::Backlog(key));
        }
        self.generation += 1;
        self.note_redefined(key);
        true
    }
}
