//! Lists, declares and deletes exchanges and bindings.

use super::listing::{Listing, Sieve};
use super::{Driver, Exchange, Operator, Page, Result};
use crate::Broker;
use crate::config::{self, Binding, ExchangeKind};
use crate::engine::Engine;
use crate::engine::backlog::{BacklogKey, QueueBinding};
use crate::engine::exchanges::BUILT_IN;
use crate::engine::feeds::Source;
use crate::excerpt::Excerpt;
use crate::pattern::check_name;
use crate::refusal::Code;
use alloc::{format, string::String, vec::Vec};
#[cfg(feature = "openapi")]
use std::prelude::rust_2024::*;

/// What to sort exchanges by: a field of theirs.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ExchangeSort {
    #[default]
    Name,
    Kind,
    Bindings,
}

/// What to sort bindings by: a field of theirs.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum BindingSort {
    #[default]
    Queue,
    Key,
}

impl<D: Driver> Operator<D> {
    /// Lists the exchanges.
    pub async fn exchanges(&self, listing: Listing, sort: ExchangeSort) -> Result<Page<Exchange>> {
        let names = self.step(|broker| broker.engine.exchanges.keys().cloned().collect()).await?;
        let rank = move |broker: &Broker, name: &String, sieve: &mut Sieve| {
            let router = sieve.within(&[name]).and(broker.engine.exchanges.get(name))?;
            match sort {
                ExchangeSort::Name => sieve.by_text(name),
                ExchangeSort::Kind => sieve.by_number(router.kind as u64, name),
                ExchangeSort::Bindings => sieve.by_number(router.bindings, name),
            }
        };
        self.list(listing, names, rank, |broker, name| {
            let router = broker.engine.exchanges.get(&name)?;
            let builtin = BUILT_IN.iter().any(|(built_in, _)| *built_in == name);
            Some(Exchange { name, kind: router.kind, builtin, bindings: router.bindings })
        })
        .await
    }

    /// Lists an exchange's bindings.
    pub async fn bindings(&self, exchange: String, listing: Listing, sort: BindingSort) -> Result<Page<Binding>> {
        let name = exchange.clone();
        let start = move |broker: &mut Broker| {
            broker.engine.router(&name).map(|_| broker.engine.queues.values().copied().collect())
        };
        let gather = |broker: &Broker, key, (exchange, found): &mut (String, Vec<_>)| {
            let Some(queue) = broker.engine.backlogs.get(key).and_then(|backlog| backlog.queue()) else { return };
            let own = queue.bindings.iter().filter(|binding| binding.exchange == *exchange);
            found.extend(own.map(|binding| (format!("/queue/{}", queue.name), binding.key.clone())));
        };
        let (exchange, pairs) = self.fold(self.step(start).await??, (exchange, Vec::new()), gather).await?;
        let rank = move |_: &Broker, (queue, key): &(String, String), sieve: &mut Sieve| {
            sieve.within(&[queue, "\n", key])?;
            sieve.by_text(if let BindingSort::Key = sort { key } else { queue })
        };
        let Page { items, total } = self.list(listing, pairs, rank, |_, pair| Some(pair)).await?;
        let items = items.into_iter().map(|(queue, key)| Binding { exchange: exchange.clone(), key, queue });
        Ok(Page { items: items.collect(), total })
    }

    /// Declares an exchange, unless it is there already.
    pub async fn declare_exchange(&self, name: String, kind: ExchangeKind) -> Result<()> {
        self.change(move |engine| engine.declare_exchange(&config::Exchange { name, kind }, true)).await
    }

    /// Deletes an exchange that an operator declared and nobody subscribes to, with its bindings.
    pub async fn delete_exchange(&self, name: String) -> Result<()> {
        self.change(move |engine| engine.delete_exchange(&name)).await
    }

    /// Binds a queue to an exchange. The queue is created if need be.
    pub async fn bind(&self, Binding { exchange, key, queue }: Binding) -> Result<()> {
        check_name(&key)?;
        self.change(move |engine| {
            engine.router(&exchange)?;
            let queue = engine.open_named_queue(&queue)?;
            engine.bind(queue, QueueBinding { exchange, key, is_implied: false });
            Ok(())
        })
        .await
    }

    /// Removes a binding that an operator or a client made.
    pub async fn unbind(&self, Binding { exchange, key, queue }: Binding) -> Result<()> {
        self.change(move |engine| {
            let backlog = engine.find_queue(&queue)?;
            let (quoted, to, with) = (Excerpt(&queue), Excerpt(&exchange), Excerpt(&key));
            let binding = engine.bindings_to(backlog, &exchange).find(|binding| binding.key == key);
            let missing = || Code::NotFound.because(format!("{quoted} is not bound to {to} with the key {with}"));
            if binding.ok_or_else(missing)?.is_implied {
                return Err(Code::InUse.because("the binding comes from the config file or from the queue's name"));
            }
            engine.unbind(backlog, &exchange, &key);
            engine.watch_idleness(backlog);
            Ok(())
        })
        .await
    }
}

impl Engine {
    fn bindings_to(&self, key: BacklogKey, exchange: &str) -> impl Iterator<Item = &QueueBinding> {
        let all = self.backlogs[key].queue().into_iter().flat_map(|queue| &queue.bindings);
        all.filter(move |binding| binding.exchange == exchange)
    }

    fn delete_exchange(&mut self, name: &str) -> Result<()> {
        let in_use = |why| Err(Code::InUse.because(format!("the exchange {} {why}", Excerpt(name))));
        if !self.router(name)?.is_stored || self.config.bindings.iter().any(|binding| binding.exchange == name) {
            return in_use("is built in, or named in the config file");
        }
        let feeds_on = |source: &Source| matches!(source, Source::Exchange { exchange, .. } if exchange == name);
        if self.feeds.values().any(|feed| feeds_on(&feed.name.source)) {
            return in_use("has subscribers");
        }
        self.exchanges.remove(name);
        self.generation += 1;
        self.note_exchanges();
        let bound = self
            .queues
            .values()
            .flat_map(|&queue| self.bindings_to(queue, name).map(move |binding| (queue, binding.key.clone())));
        for (queue, key) in bound.collect::<Vec<_>>() {
            self.unbind(queue, name, &key);
            self.watch_idleness(queue);
        }
        Ok(())
    }
}
