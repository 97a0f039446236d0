//! Deletes and moves messages, and sends dead letters back. A move is stored in one batch, so a crash cannot split it.

use super::browse::Cursor;
use super::{Driver, Operator, Result, Retried, one_destination};
use crate::engine::Engine;
use crate::engine::backlog::{BacklogKey, Place, Span};
use crate::engine::dead_letters::{DEATH_HEADERS, origin_of};
use crate::engine::routing::{Route, Target};
use crate::excerpt::Excerpt;
use crate::message::headers;
use crate::message::{Flags, Message};
use crate::refusal::{Code, Wait};
use alloc::{format, string::String, vec::Vec};
use core::task::{Poll, ready};

/// How many dead letters one step looks at.
const LETTERS_A_STEP: usize = 1024;

/// What to do with one message.
#[derive(Clone, Debug)]
pub enum Action {
    /// Discard it.
    Delete,
    /// Send it to this destination instead.
    Move(String),
    /// Send a dead letter back to its origin.
    Retry,
}

/// How far sending a queue's dead letters back has got.
struct Retrying {
    cursor: Cursor,
    outcome: Retried,
    /// What the current step has moved.
    moved: Vec<Place>,
    is_done: bool,
}

impl<D: Driver> Operator<D> {
    /// Deletes or moves one message that no consumer holds.
    pub async fn act_on_message(&self, queue: String, id: String, action: Action) -> Result<()> {
        let act = move |engine: &mut Engine| {
            let (key, place) = ready!(engine.find_message(&queue, &id))?;
            engine.act(key, place, &action).map_ok(|()| (key, place))
        };
        let (key, place) = self.poll_engine(act).await??;
        self.confirm(key, [place].into()).await
    }

    /// Sends each dead letter in a queue back to its origin. One that cannot go stays.
    pub async fn retry_all(&self, queue: String) -> Result<Retried> {
        let cursor = self.step(move |broker| Cursor::open(&broker.engine, &queue, None)).await??;
        let mut state = Retrying { cursor, outcome: Retried::default(), moved: Vec::new(), is_done: false };
        while !state.is_done {
            let mut slot = Some(state);
            state = self
                .poll_engine(move |engine| {
                    slot.take_if(|state| state.advance(engine)).map_or(Poll::Pending, Poll::Ready)
                })
                .await?;
            self.confirm(state.cursor.queue, core::mem::take(&mut state.moved)).await?;
        }
        Ok(state.outcome)
    }

    /// Waits for the sync, and checks that the store did not refuse the batch, which puts the messages back.
    async fn confirm(&self, key: BacklogKey, places: Vec<Place>) -> Result<()> {
        self.sync().await?;
        let have_left = move |engine: &Engine| {
            let Some(backlog) = engine.backlogs.get(key) else { return true };
            places.iter().all(|place| backlog.lanes[usize::from(place.lane)].settled.contains(place.position))
        };
        let refusal = || Code::StoreRefused.because("the store has no room, so the message stays where it was");
        self.step(move |broker| have_left(&broker.engine)).await?.then_some(()).ok_or_else(refusal)
    }
}

impl Retrying {
    /// Goes some way further. Says false if it has to wait for the store first.
    fn advance(&mut self, engine: &mut Engine) -> bool {
        for _ in 0..LETTERS_A_STEP {
            let Poll::Ready(next) = self.cursor.peek(engine) else { return !self.moved.is_empty() };
            let Some(place) = next else {
                self.is_done = true;
                break;
            };
            if origin_of(&engine.message_at(self.cursor.queue, place)).is_some() {
                match engine.act(self.cursor.queue, place, &Action::Retry) {
                    Poll::Pending => return !self.moved.is_empty(),
                    Poll::Ready(Ok(())) => {
                        self.outcome.messages += 1;
                        self.moved.push(place);
                    }
                    Poll::Ready(Err(refusal)) => {
                        self.outcome.refused += 1;
                        self.outcome.reason.get_or_insert(refusal.message);
                    }
                }
            }
            self.cursor.pass(place);
        }
        true
    }
}

impl Engine {
    /// Acts on a message that is in memory. It is pending while the store catches up.
    fn act(&mut self, key: BacklogKey, place: Place, action: &Action) -> Poll<Result<()>> {
        if self.backlogs[key].lanes[usize::from(place.lane)].taken.contains(place.position) {
            let reason = "a consumer holds the message, or is about to get it again; close its connection first";
            return Poll::Ready(Err(Code::InUse.because(reason)));
        }
        let found = self.message_at(key, place);
        let span = Span::one(key, place, found.body.len() as u64);
        let mut block = Vec::new();
        let (destination, died_in) = match action {
            Action::Delete => {
                self.backlogs[key].take(place, span.body_bytes);
                self.settle(&span);
                self.report_discard(key, 1, "an operator deleted the message");
                return Poll::Ready(Ok(()));
            }
            Action::Move(destination) => {
                block.extend_from_slice(found.headers);
                let (space, name) = one_destination(destination)?;
                (format!("{}{name}", space.prefix()), None)
            }
            Action::Retry => {
                headers::copy_without(&mut block, found.headers, &DEATH_HEADERS);
                let origin = origin_of(&found).ok_or_else(|| Code::Invalid.because("the message is no dead letter"))?;
                let queue = headers::get(found.headers, "x-first-death-queue");
                (origin, queue.and_then(|name| self.queues.get(str::from_utf8(&name).ok()?).copied()))
            }
        };
        let (body, mut flags) = (found.body.to_vec(), found.flags);
        flags.set(Flags::RETAIN, false);
        let (priority, expires_at_ms, group) = (found.priority, found.expires_at_ms, found.group);
        let (destination, headers, body) = (destination.as_bytes(), &block[..], &body[..]);
        let message =
            Message { flags, priority, expires_at_ms, group, destination, headers, body, ..Message::default() };
        match self.find_room(&message, died_in) {
            Err(refusal) if refusal.wait == Wait::ForStore => return Poll::Pending,
            result => result?,
        }
        self.backlogs[key].take(place, span.body_bytes);
        self.move_message(span, &message);
        Poll::Ready(Ok(()))
    }

    /// Chooses a message's targets, if they can take it. Where `died_in` is one, the others have had their copies.
    fn find_room(&mut self, message: &Message<'_>, died_in: Option<BacklogKey>) -> Result<()> {
        let mut route = Route::default();
        self.resolve(&mut route, None, message.destination)?;
        if let Some(queue) = died_in.map(Target::Backlog).filter(|queue| route.targets.contains(queue)) {
            route.targets = [queue].into();
        }
        self.choose(None, message, &route);
        if self.scratch.chosen.is_empty() {
            let reason = format!("nobody would get a message to {}", Excerpt(message.destination()));
            return Err(Code::Unroutable.because(reason));
        }
        self.check_nothing_is_dropped(message)?;
        self.admit(message, &mut Vec::new())
    }
}
