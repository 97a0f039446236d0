//! Lists, declares and deletes exchanges and bindings.

use super::listing::{Listing, Sieve};
use super::queues::{find_queue, open_named_queue, queue_keys};
use super::{Driver, Exchange, Operator, Page, Result};
use crate::Broker;
use crate::config::Binding;
use crate::engine::catalog::{BUILT_IN, Declarer};
use crate::engine::publish::Parts;
use crate::engine::{BacklogKey, Engine};
use crate::excerpt::Excerpt;
use crate::pattern::check_name;
use crate::refusal::Code;
use crate::topology::{self, Bound, ExchangeKind};
use alloc::{format, rc::Rc, string::String, vec::Vec};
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
        let names = self.step(|broker| broker.engine.catalog().exchanges().map(|it| it.name.clone()).collect()).await?;
        let rank = move |broker: &Broker, name: &String, sieve: &mut Sieve| {
            let catalog = broker.engine.catalog();
            let exchange = sieve.within(&[name]).and(catalog.exchange(name).ok())?;
            match sort {
                ExchangeSort::Name => sieve.by_text(name),
                ExchangeSort::Kind => sieve.by_number(exchange.kind as u64, name),
                ExchangeSort::Bindings => sieve.by_number(catalog.binding_count(name), name),
            }
        };
        self.list(listing, names, rank, |broker, name| {
            let catalog = broker.engine.catalog();
            let (kind, bindings) = (catalog.exchange(&name).ok()?.kind, catalog.binding_count(&name));
            let builtin = BUILT_IN.iter().any(|(built_in, _)| *built_in == name);
            Some(Exchange { name, kind, builtin, bindings })
        })
        .await
    }

    /// Lists an exchange's bindings.
    pub async fn bindings(&self, exchange: String, listing: Listing, sort: BindingSort) -> Result<Page<Binding>> {
        let name = exchange.clone();
        let start = move |broker: &mut Broker| {
            broker.engine.catalog().exchange(&name).map(|_| queue_keys(&broker.engine).collect())
        };
        let gather = |broker: &Broker, key, (exchange, found): &mut (String, Vec<_>)| {
            let own = bindings_to(&broker.engine, key).filter(|binding| binding.exchange == *exchange);
            found.extend(own.map(|binding| describe_binding(binding)).map(|Binding { queue, key, .. }| (queue, key)));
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
        self.change(move |engine| {
            let Parts { catalog, commit, .. } = engine.parts();
            catalog.ensure_exchange(commit, topology::Exchange::new(name, kind), Declarer::User)
        })
        .await
    }

    /// Deletes an exchange that an operator declared and nobody subscribes to, with its bindings.
    pub async fn delete_exchange(&self, name: String) -> Result<()> {
        self.change(move |engine| {
            let Parts { catalog, backlogs, commit, .. } = engine.parts();
            catalog.check_deletable(&name).map(|()| catalog.remove_exchange(backlogs, commit, &name))
        })
        .await
    }

    /// Binds a queue to an exchange. The queue is created if need be.
    pub async fn bind(&self, Binding { exchange, key, queue }: Binding) -> Result<()> {
        check_name(&key)?;
        self.change(move |engine| {
            engine.catalog().exchange(&exchange)?;
            let queue = open_named_queue(engine, &queue)?;
            let Parts { catalog, backlogs, commit, .. } = engine.parts();
            let name = &backlogs[queue].queue().expect("the key is a queue's").name;
            let binding = topology::Binding::of_queue(exchange, key, name);
            catalog.add_binding(backlogs, commit, binding, Declarer::User);
            Ok(())
        })
        .await
    }

    /// Removes a binding that an operator or a client made.
    pub async fn unbind(&self, Binding { exchange, key, queue }: Binding) -> Result<()> {
        self.change(move |engine| {
            let backlog = find_queue(engine, &queue)?;
            let (quoted, to, with) = (Excerpt(&queue), Excerpt(&exchange), Excerpt(&key));
            let binding =
                bindings_to(engine, backlog).find(|binding| binding.exchange == exchange && binding.key == key);
            let missing = || Code::NotFound.because(format!("{quoted} is not bound to {to} with the key {with}"));
            let binding = binding.cloned().ok_or_else(missing)?;
            let Parts { catalog, backlogs, commit, .. } = engine.parts();
            if catalog.declarer_of(&binding) == Some(Declarer::Config) {
                return Err(Code::InUse.because("the binding comes from the config file or from the queue's name"));
            }
            catalog.remove_binding(backlogs, commit, &binding);
            Ok(())
        })
        .await
    }
}

/// The bindings that lead to a queue, if it is still there.
pub(super) fn bindings_to(engine: &Engine, key: BacklogKey) -> impl Iterator<Item = &Rc<topology::Binding>> {
    let queue = engine.backlogs().get(key).and_then(|backlog| backlog.queue());
    queue.into_iter().flat_map(|queue| engine.catalog().bindings_to(&Bound::Queue(queue.name.clone())))
}

pub(super) fn describe_binding(binding: &topology::Binding) -> Binding {
    let queue = match &binding.to {
        Bound::Queue(name) => format!("/queue/{name}"),
        Bound::Exchange(name) => format!("/exchange/{name}"),
    };
    Binding { exchange: binding.exchange.clone(), key: binding.key.clone(), queue }
}
