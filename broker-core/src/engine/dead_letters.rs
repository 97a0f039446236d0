//! Moves messages that cannot be delivered to a dead-letter destination, with their origin and the reason.

use super::Engine;
use super::acks::REJECTED;
use super::backlog::{Backlog, BacklogKey, Kind, Next, Place, Queue, Span};
use super::exchanges::exchange_and_key;
use super::queues::DEAD_LETTER_QUEUE;
use super::routing::{Route, Target, check_spaces, parse_destination};
use crate::config::Settings;
use crate::message::{Flags, Message};
use crate::pattern::{Space, split_destination};
use crate::refusal::Refusal;
use crate::{ConnectionId, headers};
use alloc::{format, string::String, vec::Vec};

/// However it goes round, a message that has died this often ends in the default dead-letter queue.
const MAX_DEATHS: u64 = 100;
/// The headers that each death writes anew, and those that would expire the dead letter too.
const REPLACED: [&str; 6] =
    ["dead-letter-reason", "dead-letter-queue", "dead-letter-count", "dead-letter-path", "expires", "expiration"];
/// All the headers that deaths add.
pub(super) const DEATH_HEADERS: [&str; 8] = [
    "dead-letter-reason",
    "dead-letter-queue",
    "dead-letter-count",
    "dead-letter-path",
    "original-destination",
    "original-expiration",
    "x-first-death-reason",
    "x-first-death-queue",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause<'a> {
    Rejected(Option<&'a str>),
    DeliveryLimit,
    Expired,
    Overflow,
}

impl<'a> Cause<'a> {
    /// RabbitMQ's word for it.
    fn name(self) -> &'static str {
        match self {
            Self::Rejected(_) => "rejected",
            Self::DeliveryLimit => "delivery_limit",
            Self::Expired => "expired",
            Self::Overflow => "maxlen",
        }
    }

    fn reason(self) -> &'a str {
        if let Self::Rejected(Some(reason)) = self { reason } else { self.name() }
    }

    /// Whether it came about with no consumer's doing, so that it would go round a cycle for ever.
    fn is_automatic(self) -> bool {
        matches!(self, Self::Expired | Self::Overflow)
    }
}

impl Backlog {
    fn is_dead_letter_queue(&self) -> bool {
        self.queue().is_some_and(|queue| queue.name == DEAD_LETTER_QUEUE)
    }

    /// Whether a message with this many NACKs is to be dead-lettered. The last resort has no delivery limit.
    pub(super) fn is_condemned(&self, nacks: u32) -> bool {
        nacks == REJECTED || (self.settings.is_past_delivery_limit(nacks) && !self.is_dead_letter_queue())
    }

    /// Whether a message that dies here is dead-lettered, and not discarded.
    fn keeps(&self, message: &Message<'_>, cause: Cause<'_>) -> bool {
        let is_lasting = matches!(self.kind, Kind::Queue(_) | Kind::Durable { .. });
        match (self.settings.dead_letter.as_deref(), cause) {
            _ if self.is_dead_letter_queue() => false,
            (_, Cause::Expired | Cause::Overflow) if !is_lasting => false,
            (Some(target), _) => !target.is_empty(),
            (None, Cause::Expired) => message.flags.has(Flags::KEEP_EXPIRED) && message.is_persistent(),
            (None, cause) => cause != Cause::Overflow,
        }
    }
}

impl Engine {
    /// A client may have dead letters sent only where it could send them itself.
    pub(super) fn check_dead_letter_target(&self, id: ConnectionId, arguments: &Settings) -> Result<(), Refusal> {
        let Some(target) = arguments.dead_letter.as_deref().filter(|target| !target.is_empty()) else { return Ok(()) };
        check_spaces(target)?;
        let Some(exchange) = keyless_exchange(target) else {
            let (space, name) = parse_destination(target)?;
            return self.clients[id].check_send(space, name);
        };
        // Each message brings its own key, so every key must be allowed.
        let every_key = format!("/exchange/{exchange}/#");
        let (client, (space, name)) = (&self.clients[id], parse_destination(&every_key)?);
        client.check(client.may_send_to_all(space, name), "send to", space, name)
    }

    /// Dead-letters the messages that consumers have given up on.
    pub(super) fn bury_condemned(&mut self, key: BacklogKey, steps: &mut u32) {
        while *steps > 0
            && let Some((place, reason)) = self.backlogs[key].condemned.pop_front()
        {
            *steps -= 1;
            let lane = &self.backlogs[key].lanes[usize::from(place.lane)];
            let Some(&nacks) = lane.returned.get(&place.position) else { continue };
            let cause = if nacks == REJECTED { Cause::Rejected(reason.as_deref()) } else { Cause::DeliveryLimit };
            let is_done = match self.log.peek(lane.stream, place.position) {
                Some(_) => self.bury(key, place, cause),
                None => self.fetch(key, place, false),
            };
            if !is_done {
                return self.backlogs[key].condemned.push_front((place, reason));
            }
        }
    }

    /// Makes room in a backlog that drops its oldest messages.
    pub(super) fn drop_overflow(&mut self, key: BacklogKey, steps: &mut u32) {
        while *steps > 0 && self.backlogs[key].settings.drops_oldest() {
            let backlog = &self.backlogs[key];
            let (settings, depth) = (&backlog.settings, backlog.depth(&self.log));
            if !settings.is_past_length_limit(depth.ready, depth.ready_bytes) {
                return;
            }
            *steps -= 1;
            let goes_on = match backlog.oldest(&self.log) {
                Next::At(place, _) => self.bury(key, place, Cause::Overflow),
                Next::Absent(place) => self.fetch(key, place, true),
                Next::Unsynced(place) => return self.wait_for(key, place),
                Next::Nothing => false,
            };
            if !goes_on {
                return;
            }
        }
    }

    /// Dead-letters or discards a message that is in memory. Says false if that has to wait for the next sync.
    pub(super) fn bury(&mut self, key: BacklogKey, place: Place, cause: Cause<'_>) -> bool {
        let backlog = &mut self.backlogs[key];
        let lane = &backlog.lanes[usize::from(place.lane)];
        let is_taken = lane.taken.contains(place.position);
        let Some(encoded) = self.log.peek_encoded(lane.stream, place.position) else { return false };
        let Some(message) = Message::decode(encoded) else { return false };
        let (span, is_kept) = (Span::one(key, place, message.body.len() as u64), backlog.keeps(&message, cause));
        if is_kept && self.log.is_busy() {
            self.held.insert(key);
            return false;
        }
        if !is_taken {
            backlog.take(place, span.body_bytes);
        }
        for counters in [&mut backlog.counters, &mut self.counters] {
            counters.expired += u64::from(cause == Cause::Expired);
            counters.dead_lettered += u64::from(is_kept);
            counters.dropped += u64::from(!is_kept && cause != Cause::Expired);
        }
        if is_kept {
            let copy = encoded.to_vec();
            Message::decode(&copy).inspect(|message| self.send_dead_letter(span, message, cause));
        } else {
            self.report_policy_discard(key, cause.name());
            self.settle(&span);
        }
        true
    }

    fn send_dead_letter(&mut self, span: Span, message: &Message<'_>, cause: Cause<'_>) {
        let backlog = &self.backlogs[span.backlog];
        let source = match &backlog.kind {
            Kind::Queue(queue) => queue.name.as_str(),
            Kind::Durable { name, .. } => &name.name,
            _ => "",
        };
        let (block, is_cycle) = dead_letter_headers(message, source, cause);
        let mut destination = backlog.settings.dead_letter.clone().filter(|_| !is_cycle).unwrap_or_default();
        if keyless_exchange(&destination).is_some() {
            destination = format!("{destination}/{}", routing_key(message.destination()));
        }
        let (mut route, is_clients_choice) = (Route::default(), backlog.arguments.dead_letter.is_some());
        let is_routed = !destination.is_empty() && self.resolve(&mut route, None, destination.as_bytes()).is_ok();
        if !is_routed || (is_clients_choice && self.evades_plugins(span.backlog, message, &route)) {
            route.targets.clear();
        }
        let mut flags = message.flags;
        flags.set(Flags::RETAIN, false);
        let mut letter =
            Message { flags, expires_at_ms: None, headers: &block, destination: destination.as_bytes(), ..*message };
        self.choose(None, &letter, &route);
        if self.scratch.chosen.is_empty() || (cause.is_automatic() && self.would_multiply(span.backlog, message)) {
            self.scratch.chosen.clear();
            let queue = self.open_unowned_queue(DEAD_LETTER_QUEUE);
            self.scratch.chosen.push(Target::Backlog(queue));
            letter.destination = b"/queue/DLQ";
        }
        self.move_message(span, &letter);
    }

    /// Whether a dead letter that has died by itself before would go back to where it did, and to other places too.
    /// Each copy would then make more copies, long before any one of them had gone round.
    fn would_multiply(&self, source: BacklogKey, message: &Message<'_>) -> bool {
        let Some(path) = headers::get(message.headers, "dead-letter-path") else { return false };
        let is_on_path = |queue: &Queue| path.split(|&byte| byte == b',').any(|seen| seen == queue.name.as_bytes());
        self.scratch.chosen.iter().any(|&target| match target {
            Target::Backlog(key) => self.scratch.chosen.len() > 1 && self.backlogs[key].queue().is_some_and(is_on_path),
            Target::Feed(feed) => self.backlogs[source].feed() == Some(feed),
        })
    }

    /// Puts a message in the targets in `scratch.chosen` and settles the taken one that it stands for, as one step.
    pub(super) fn move_message(&mut self, from: Span, message: &Message<'_>) {
        match self.deposit_again(message, false) {
            super::Stored::Yes => self.settle_with_batch(from),
            super::Stored::No => self.settle(&from),
        }
    }
}

/// The exchange of a target such as `/exchange/X`, where each message keeps its own routing key.
fn keyless_exchange(target: &str) -> Option<&str> {
    target.strip_prefix("/exchange/").filter(|exchange| !exchange.contains('/'))
}

fn routing_key(destination: &str) -> &str {
    match split_destination(destination) {
        Ok((Space::Exchange, name)) => exchange_and_key(Space::Exchange, name).1,
        Ok((_, name)) => name,
        Err(_) => "",
    }
}

/// Where a dead letter was first sent. A client cannot send the count of deaths, so it cannot make up an origin.
pub(super) fn origin_of(message: &Message<'_>) -> Option<String> {
    let origin = headers::get(message.headers, "dead-letter-count")
        .and(headers::get(message.headers, "original-destination"))?;
    Some(String::from_utf8_lossy(&origin).into())
}

/// The headers of a dead letter, and whether it has been going round in a cycle.
fn dead_letter_headers(message: &Message<'_>, source: &str, cause: Cause<'_>) -> (Vec<u8>, bool) {
    let text = |name| headers::get(message.headers, name).map(|value| String::from_utf8_lossy(&value).into_owned());
    let deaths = text("dead-letter-count").and_then(|count| count.parse::<u64>().ok()).unwrap_or(0).saturating_add(1);
    // The queues where it has died since a consumer last had it.
    let path = text("dead-letter-path").filter(|_| cause.is_automatic());
    let is_cycle = deaths >= MAX_DEATHS || path.as_ref().is_some_and(|path| path.split(',').any(|seen| seen == source));
    let mut block = Vec::with_capacity(message.headers.len() + 256);
    headers::copy_without(&mut block, message.headers, &REPLACED);
    if deaths == 1 {
        block.clear();
        let first = ["original-destination", "x-first-death-reason", "x-first-death-queue"];
        headers::copy_without(&mut block, message.headers, &[&REPLACED[..], &first].concat());
        for (name, value) in first.into_iter().zip([message.destination(), cause.name(), source]) {
            headers::put(&mut block, name, value);
        }
    }
    if let Some(expiry) = text("expires").or_else(|| text("expiration")) {
        headers::put(&mut block, "original-expiration", expiry);
    }
    headers::put(&mut block, "dead-letter-reason", cause.reason());
    headers::put(&mut block, "dead-letter-queue", source);
    headers::put_number(&mut block, "dead-letter-count", deaths);
    if cause.is_automatic() {
        headers::put(&mut block, "dead-letter-path", path.map_or(source.into(), |path| format!("{path},{source}")));
    }
    (block, is_cycle)
}
