//! Hands a backlog's messages to its consumers, who take turns.

use super::acks::Unacked;
use super::backlog::{Backlog, BacklogKey, Kind, MessageId, Next, Place, Span};
use super::dead_letters::Cause;
use super::expiry::is_now_or_never;
use super::subscription::{AckMode, ConsumerKey, Standing};
use super::{DurableScope, Engine};
use crate::ConnectionId;
use crate::message::Message;
use crate::pattern::{Space, split_destination};
use crate::positions::Positions;
use alloc::boxed::Box;

/// One message on its way to one subscription.
#[derive(Debug)]
pub(crate) struct Delivery<'a> {
    /// The same for all deliveries from one backlog to one subscription, and for no others.
    pub consumer: ConsumerKey,
    pub subscription: &'a str,
    pub id: MessageId,
    pub destination: &'a [u8],
    /// The virtual topic that it was sent to, if it is delivered from one of that topic's queues.
    pub virtual_topic: Option<&'a [u8]>,
    pub message: &'a Message<'a>,
    pub is_redelivered: bool,
    pub needs_ack: bool,
}

/// Where deliveries go.
pub(crate) trait Outlet {
    /// Once this is false, it is asked again only after [`Engine::resume_client`].
    fn has_room(&mut self, client: ConnectionId, subscription: &str, body_bytes: usize) -> bool;
    fn deliver(&mut self, client: ConnectionId, delivery: &Delivery<'_>);
    /// Whether the host should write what there is before more backlogs are served.
    fn has_had_enough(&self) -> bool;
    /// A browsing subscription has been shown everything.
    fn end_browsing(&mut self, client: ConnectionId, subscription: &str, destination: &str);
}

/// How a consumer's turn ended.
enum Turn {
    /// A message was delivered, passed over or found expired.
    Used,
    /// Its next message is in a group that this other consumer owns.
    Foreign(ConsumerKey, Place),
    /// The consumer has left the rotation.
    Left,
    /// There is nothing that this consumer can have now.
    Idle,
    /// Nor is there for any other.
    Exhausted,
}

impl Backlog {
    /// Whether its consumers must apply their own selectors. A feed has done that, but not to retained messages.
    fn has_unselected(&self) -> bool {
        self.feed().is_none() || self.lanes.iter().any(|lane| lane.until < u64::MAX)
    }

    #[inline]
    fn virtual_topic_of<'a>(&self, message: &Message<'a>) -> Option<&'a [u8]> {
        let is_from_topic = || matches!(split_destination(message.destination()), Ok((Space::Topic, _)));
        (self.shown_as.is_some() && self.queue().is_some() && is_from_topic()).then_some(message.destination)
    }

    /// Whether another consumer may come to compete for its messages, so that groups need owners.
    fn can_be_shared(&self) -> bool {
        match &self.kind {
            Kind::Queue(_) | Kind::Temporary { .. } => true,
            Kind::Durable { name, .. } => self.exclusive.is_none() && !matches!(name.scope, DurableScope::ClientId(_)),
            _ => false,
        }
    }
}

impl Engine {
    pub(super) fn serve(&mut self, key: BacklogKey, outlet: &mut impl Outlet, steps: &mut u32) {
        let backlog = &self.backlogs[key];
        if backlog.is_paused || backlog.turns.is_empty() {
            return;
        }
        if !self.log.is_synced(backlog.attach_ticket) && self.log.stuck().is_none() {
            self.held.insert(key);
            return;
        }
        let (mut idle, mut unowned) = (0, None);
        while *steps > 0
            && let Some(&consumer) = self.backlogs[key].turns.front().filter(|_| idle < self.backlogs[key].turns.len())
        {
            match self.take_turn(key, consumer, unowned.take(), outlet, steps) {
                Turn::Used => idle = 0,
                Turn::Idle => idle += 1,
                Turn::Foreign(owner, place) if self.is_stray(owner, place) => {
                    (unowned, *steps) = (Some(place), *steps + 1);
                    continue;
                }
                Turn::Foreign(owner, place) => {
                    self.lend_turn(consumer, owner, place, outlet, steps);
                    idle = 0;
                    continue;
                }
                Turn::Left => {
                    self.backlogs[key].turns.pop_front();
                    continue;
                }
                Turn::Exhausted => break,
            }
            self.backlogs[key].turns.rotate_left(1);
        }
        self.read_ahead(key);
        if matches!(self.backlogs[key].kind, Kind::View) {
            self.end_if_browsed(key, outlet);
        }
    }

    /// Whether a message only shares a hash with its owner's group, and the owner's selector would leave it for good.
    fn is_stray(&self, owner: ConsumerKey, place: Place) -> bool {
        let (consumer, backlog) = (&self.consumers[owner], &self.backlogs[self.consumers[owner].backlog]);
        let selector = self.subscriptions[consumer.subscription].selector.as_ref().filter(|_| backlog.has_unselected());
        let message = || self.log.peek(backlog.lanes[usize::from(place.lane)].stream, place.position);
        let Some((selector, message)) = selector.and_then(|selector| Some((selector, message()?))) else {
            return false;
        };
        let first = backlog.groups.as_ref().zip(message.group).and_then(|(groups, group)| groups.get(&group));
        first.is_some_and(|&(_, name)| name != group_name(&message)) && !selector.matches(&|name| message.header(name))
    }

    /// Lets a group's owner take its message at once, since otherwise every rival would have to pass over it.
    fn lend_turn(
        &mut self,
        lender: ConsumerKey,
        owner: ConsumerKey,
        place: Place,
        outlet: &mut impl Outlet,
        steps: &mut u32,
    ) {
        let key = self.consumers[owner].backlog;
        if *steps > 0 && self.consumers[owner].standing == Standing::InTurn {
            match self.take_turn(key, owner, None, outlet, steps) {
                Turn::Used => return,
                Turn::Foreign(third, earlier) if !self.is_stray(third, earlier) => {
                    return pass_over(&mut self.consumers[owner].passed, earlier);
                }
                Turn::Left => self.backlogs[key].turns.retain(|&other| other != owner),
                Turn::Foreign(..) | Turn::Idle | Turn::Exhausted => {}
            }
        }
        pass_over(&mut self.consumers[lender].passed, place);
    }

    /// Gives a consumer one message, or as many as it will take if it has no rival. The message at `unowned`
    /// counts as in no group.
    fn take_turn(
        &mut self,
        key: BacklogKey,
        turn: ConsumerKey,
        unowned: Option<Place>,
        outlet: &mut impl Outlet,
        steps: &mut u32,
    ) -> Turn {
        let (backlog, consumer) = (&mut self.backlogs[key], &mut self.consumers[turn]);
        let subscription = &mut self.subscriptions[consumer.subscription];
        let (id, client) = (subscription.client, &mut self.clients[subscription.client]);
        if backlog.exclusive.is_some_and(|exclusive| exclusive != turn) {
            consumer.standing = Standing::Standby;
            return Turn::Left;
        }
        let selector = subscription.selector.as_ref().filter(|_| backlog.has_unselected());
        let (has_rival, needs_ack) = (backlog.turns.len() > 1, subscription.ack != AckMode::Auto);
        let has_groups = backlog.can_be_shared();
        let (place, is_absent) = loop {
            let (place, message) = match backlog.next(&self.log, &consumer.passed) {
                Next::At(place, message) => (place, message),
                Next::Absent(place) => break (place, true),
                Next::Unsynced(place) => break (place, false),
                Next::Nothing if consumer.passed.is_empty() => return Turn::Exhausted,
                Next::Nothing => return Turn::Idle,
            };
            if !subscription.has_room()
                || client.is_expired
                || !outlet.has_room(id, &subscription.name, message.body.len())
            {
                consumer.standing = Standing::Parked;
                (if subscription.has_room() { &mut client.parked } else { &mut subscription.parked }).push(turn);
                return Turn::Left;
            }
            *steps -= 1;
            let body_bytes = message.body.len() as u64;
            let is_awaited = |at| message.seq >= consumer.since_seq && is_now_or_never(&message, at);
            if backlog.expiry_of(&message).is_some_and(|at| at <= self.now.unix_ms && !is_awaited(at)) {
                return if self.bury(key, place, Cause::Expired) { Turn::Used } else { Turn::Exhausted };
            }
            let is_wanted = selector.is_none_or(|selector| selector.matches(&|name| message.header(name)));
            if let Some(group) = message.group.filter(|_| has_groups && is_wanted) {
                let groups = backlog.groups.get_or_insert_with(|| Box::new(self.secret.map()));
                let (owner, _) = *groups.get_or_insert_with(group, || (turn, group_name(&message)));
                if owner != turn && unowned != Some(place) {
                    return Turn::Foreign(owner, place);
                }
            }
            if is_wanted {
                backlog.take(place, body_bytes);
                let virtual_topic = backlog.virtual_topic_of(&message);
                let lane = &mut backlog.lanes[usize::from(place.lane)];
                lane.delivered_end = lane.delivered_end.max(place.position + 1);
                let delivery = Delivery {
                    consumer: turn,
                    subscription: &subscription.name,
                    id: MessageId { seq: message.seq, backlog: backlog.id },
                    destination: backlog.shown_as.as_ref().map_or(message.destination, |name| name.as_bytes()),
                    virtual_topic,
                    message: &message,
                    is_redelivered: place.position < lane.seen_before || lane.returned.contains_key(&place.position),
                    // A browser's acks do nothing, but its client may well send them.
                    needs_ack: needs_ack || matches!(backlog.kind, Kind::View),
                };
                outlet.deliver(id, &delivery);
                backlog.counters.delivered += 1;
                self.counters.delivered += 1;
                if needs_ack {
                    let deadline =
                        backlog.settings.ack_timeout_ms.map(|timeout| self.now.unix_ms.saturating_add(timeout));
                    subscription.unacked.push_back(Unacked::new(delivery.id, key, place, body_bytes, deadline));
                    subscription.in_flight += 1;
                    subscription.in_flight_bytes += body_bytes;
                    if let Some(at) = deadline.filter(|_| !subscription.has_ack_timer) {
                        subscription.has_ack_timer = true;
                        self.upkeep.set_timer(at, super::upkeep::Timer::Ack(consumer.subscription));
                    }
                } else {
                    append_span(&mut client.unwritten, Span::one(key, place, body_bytes));
                }
            } else {
                pass_over(&mut consumer.passed, place);
            }
            if *steps == 0 || (has_rival && is_wanted) {
                return Turn::Used;
            }
        };
        if !is_absent {
            self.wait_for(key, place);
        } else if self.fetch(key, place, true) {
            *steps -= 1;
            return Turn::Used;
        }
        if self.consumers[turn].passed.is_empty() && !is_absent { Turn::Exhausted } else { Turn::Idle }
    }

    fn read_ahead(&mut self, key: BacklogKey) {
        let backlog = &self.backlogs[key];
        let passed = backlog.consumers.front().map_or(&[][..], |&first| &self.consumers[first].passed);
        for (index, lane) in backlog.lanes.iter().enumerate() {
            let position = lane.first_ready(passed.get(index));
            if position < lane.until {
                self.log.read_ahead(lane.stream, position);
            }
        }
    }

    fn end_if_browsed(&mut self, key: BacklogKey, outlet: &mut impl Outlet) {
        let view = &mut self.backlogs[key];
        let Some(consumer) = view.consumers.front().map(|&consumer| &self.consumers[consumer]) else { return };
        if matches!(view.next(&self.log, &consumer.passed), Next::Nothing) {
            let subscription = &self.subscriptions[consumer.subscription];
            let queue = subscription.sources.first().map_or("", |(_, name)| name);
            outlet.end_browsing(subscription.client, &subscription.name, &alloc::format!("/queue/{queue}"));
            view.is_paused = true;
            self.purge(key);
        }
    }
}

/// Tells apart the groups that share a [`Message::group`].
fn group_name(message: &Message<'_>) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&message.header("JMSXGroupID").unwrap_or_default())
}

/// Notes that a consumer does not want a message. All before it in the lane is passed or taken already.
pub(super) fn pass_over(passed: &mut alloc::vec::Vec<Positions>, place: Place) {
    let lane = usize::from(place.lane);
    if passed.len() <= lane {
        passed.resize_with(lane + 1, Positions::default);
    }
    let floor = passed[lane].floor();
    passed[lane].insert_range(floor..place.position + 1);
}

#[inline]
pub(super) fn append_span(spans: &mut alloc::vec::Vec<Span>, span: Span) {
    match spans.last_mut() {
        Some(last)
            if (last.backlog, last.lane, last.positions.end) == (span.backlog, span.lane, span.positions.start) =>
        {
            last.positions.end = span.positions.end;
            last.body_bytes += span.body_bytes;
        }
        _ => spans.push(span),
    }
}
