//! Tells why a backlog is not draining.

use super::clients::connection_name;
use super::queues::oldest_age_ms;
use super::{Cause, Stuck};
use crate::Broker;
use crate::engine::backlogs::{Backlog, Depth};
use crate::engine::deliver::{ConsumerState, Subscription};
use crate::engine::{BacklogKey, Engine};
use crate::excerpt::Excerpt;
use alloc::{format, string::String};

/// A busy consumer's prefetch is always full. Only after this long with no message settled is that a stall.
const STALL_MS: u64 = 3000;
/// A consumer that has room for more may simply be working, so it is given longer.
const NEGLECT_MS: u64 = 10_000;

/// What keeps messages from leaving.
#[derive(Clone, Copy)]
enum Obstacle<'a> {
    Paused,
    NoConsumer,
    PrefetchFull(&'a Subscription),
    NotAcking(&'a Subscription),
    NotReading(&'a Subscription),
    NoSelectorMatches(&'a Subscription),
}

/// What keeps new messages out.
#[derive(Clone, Copy)]
enum Limit {
    Messages(u64),
    Bytes(u64),
    Store,
}

/// Why one backlog is stuck. It is cheap to find; only putting it into words allocates.
pub(super) struct Diagnosis<'a> {
    backlog: &'a Backlog,
    obstacle: Option<Obstacle<'a>>,
    limit: Option<Limit>,
}

pub(super) fn diagnose(engine: &Engine, key: BacklogKey, depth: Depth) -> Option<Diagnosis<'_>> {
    let backlog = &engine.backlogs()[key];
    let quiet_ms = backlog.settled_at_ms().map_or(u64::MAX, |at| engine.now().monotonic_ms.saturating_sub(at));
    let is_stalled = quiet_ms >= STALL_MS;
    let obstacle = match depth.ready {
        _ if backlog.is_paused() => Some(Obstacle::Paused),
        0 if depth.taken > 0 && quiet_ms >= NEGLECT_MS => neglectful_holder(engine, key).map(Obstacle::NotAcking),
        0 => None,
        _ if !backlog.has_consumers() => Some(Obstacle::NoConsumer),
        _ => obstacle_among_consumers(engine, key, is_stalled),
    };
    let store = || obstacle.filter(|_| engine.log().is_store_full()).and(Some(Limit::Store));
    let limit = length_limit(backlog, depth).filter(|_| is_stalled || obstacle.is_some()).or_else(store);
    (obstacle.is_some() || limit.is_some()).then_some(Diagnosis { backlog, obstacle, limit })
}

fn neglectful_holder(engine: &Engine, key: BacklogKey) -> Option<&Subscription> {
    oldest_age_ms(engine, &engine.backlogs()[key]).filter(|&age_ms| age_ms >= NEGLECT_MS)?;
    engine.consumers().of(key).map(|(_, subscription)| subscription).find(|subscription| subscription.in_flight() > 0)
}

fn obstacle_among_consumers(engine: &Engine, key: BacklogKey, is_stalled: bool) -> Option<Obstacle<'_>> {
    let mut active = engine.consumers().of(key).filter(|(consumer, _)| consumer.state() != ConsumerState::Standby);
    if active.clone().all(|(consumer, _)| engine.backlogs()[key].is_exhausted(engine.log(), consumer.passed())) {
        let (_, choosy) = active.find(|(_, subscription)| subscription.selector().is_some())?;
        return Some(Obstacle::NoSelectorMatches(choosy));
    }
    let (_, parked) = active.find(|(consumer, _)| is_stalled && consumer.state() == ConsumerState::Parked)?;
    Some(if parked.has_room() { Obstacle::NotReading(parked) } else { Obstacle::PrefetchFull(parked) })
}

fn length_limit(backlog: &Backlog, depth: Depth) -> Option<Limit> {
    let settings = Some(backlog.settings()).filter(|settings| !settings.drops_oldest())?;
    let messages = settings.max_messages.filter(|&most| depth.messages() >= most).map(Limit::Messages);
    // Bytes seldom fill a limit exactly, so a refused producer is the sign.
    messages.or(settings.max_bytes.filter(|&most| backlog.is_refusing() || depth.bytes() >= most).map(Limit::Bytes))
}

impl Diagnosis<'_> {
    pub fn explain(&self, broker: &Broker) -> Stuck {
        let obstacle = self.obstacle.map(|obstacle| self.explain_obstacle(obstacle, broker));
        match (obstacle, self.limit.map(|limit| self.explain_limit(limit))) {
            (Some((cause, why)), None) => Stuck { cause, reason: format!("{why}.") },
            (Some((_, why)), Some(limit)) => Stuck { cause: Cause::Limit, reason: format!("{why}, and {limit}.") },
            (None, limit) => {
                let reason = format!("Nothing is being acked, and {}.", limit.unwrap_or_default());
                Stuck { cause: Cause::Limit, reason }
            }
        }
    }

    fn explain_obstacle(&self, obstacle: Obstacle<'_>, broker: &Broker) -> (Cause, String) {
        let who = |subscription: &Subscription| connection_name(broker, subscription.client());
        match obstacle {
            Obstacle::Paused => (Cause::Paused, "An operator has paused it".into()),
            Obstacle::NoConsumer => (Cause::NoConsumer, "It has no consumer".into()),
            Obstacle::PrefetchFull(holder) => {
                let (who, held) = (who(holder), holder.in_flight());
                (Cause::PrefetchFull, format!("The prefetch is full on {who}, which holds {held} and is not acking"))
            }
            Obstacle::NotAcking(holder) => (
                Cause::NotAcking,
                format!("Its consumer on {} holds {} and is not acking", who(holder), holder.in_flight()),
            ),
            Obstacle::NotReading(deaf) if broker.engine.clients()[deaf.client()].has_expired() => {
                (Cause::NotReading, format!("The token of its consumer on {} has expired", who(deaf)))
            }
            Obstacle::NotReading(deaf) => (Cause::NotReading, format!("Its consumer on {} is not reading", who(deaf))),
            Obstacle::NoSelectorMatches(choosy) => {
                let selector = Excerpt(choosy.selector().map_or("", |selector| selector.text()));
                let why = format!("No selector matches the waiting messages: {} asks for {selector}", who(choosy));
                let hint = choosy.selector().and_then(|selector| selector.hint());
                (Cause::NoSelectorMatches, hint.map_or(why.clone(), |hint| format!("{why} ({hint})")))
            }
        }
    }

    fn explain_limit(&self, limit: Limit) -> String {
        let rejects = self.backlog.settings().rejects_when_full();
        let producers = if rejects { "are refused" } else { "wait" };
        match limit {
            Limit::Messages(most) => format!("it is at its limit of {most} messages, so producers {producers}"),
            Limit::Bytes(most) => format!("it is at its limit of {most} bytes, so producers {producers}"),
            Limit::Store => "the store is at its limit, so producers wait".into(),
        }
    }
}
