//! Deletes and moves messages, and sends dead letters back. A move is stored in one batch, so a crash cannot split it.

use super::browse::{Cursor, find_message, message_at};
use super::{Driver, Operator, Result, Retried, one_destination};
use crate::engine::backlogs::{Place, Span};
use crate::engine::publish::{Parts, first_address};
use crate::engine::{BacklogKey, Engine};
use crate::message::{Address, Death, Message, Properties};
use crate::refusal::{Code, Wait};
use alloc::{string::String, vec::Vec};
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
        let step = move |engine: &mut Engine| {
            let (key, place) = ready!(find_message(engine, &queue, &id))?;
            act(engine, key, place, &action).map_ok(|()| (key, place))
        };
        let (key, place) = self.poll_engine(step).await??;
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
            let Some(backlog) = engine.backlogs().get(key) else { return true };
            places.iter().all(|&place| backlog.lane(place).settled().contains(place.position))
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
            let message = message_at(engine, self.cursor.queue, place);
            if first_address(&message, &message.view(&engine.config().codecs)).is_some() {
                match act(engine, self.cursor.queue, place, &Action::Retry) {
                    Poll::Pending => return !self.moved.is_empty(),
                    Poll::Ready(Ok(())) => {
                        self.outcome.messages += 1;
                        self.moved.push(place);
                    }
                    Poll::Ready(Err(refusal)) => {
                        self.outcome.refused += 1;
                        self.outcome.reason.get_or_insert(refusal.into_message());
                    }
                }
            }
            self.cursor.pass(place);
        }
        true
    }
}

/// Acts on a message that is in memory. It is pending while the store catches up.
fn act(engine: &mut Engine, key: BacklogKey, place: Place, action: &Action) -> Poll<Result<()>> {
    if engine.backlogs()[key].lane(place).is_taken(place.position) {
        let reason = "a consumer holds the message, or is about to get it again; close its connection first";
        return Poll::Ready(Err(Code::InUse.because(reason)));
    }
    let copy = engine.backlogs().copy(engine.commit(), key, place).expect("it was found in memory in this step");
    let message = Message { more_keys: &[], ..copy.message() };
    let span = Span::one(key, place, message.body.len() as u64);
    let result = match action {
        Action::Delete => {
            delete(engine, &span);
            Ok(())
        }
        Action::Move(destination) => {
            let (space, name) = one_destination(destination)?;
            engine.move_message(span, Message { address: Address::in_space(space, name), ..message }, None)
        }
        Action::Retry => send_back(engine, span, message),
    };
    match result {
        Err(refusal) if refusal.wait == Wait::ForStore => Poll::Pending,
        result => Poll::Ready(result),
    }
}

fn delete(engine: &mut Engine, span: &Span) {
    let Parts { backlogs, commit, .. } = engine.parts();
    backlogs[span.backlog].take(span.first(), span.body_bytes);
    backlogs.settle(commit, span);
    backlogs.report_discard(span.backlog, 1, "an operator deleted the message");
}

/// Moves a dead letter to where it was first sent, without what its deaths have added.
fn send_back(engine: &mut Engine, span: Span, letter: Message<'_>) -> Result<()> {
    let view = letter.view(&engine.config().codecs);
    let origin = first_address(&letter, &view).ok_or_else(|| Code::Invalid.because("the message is no dead letter"))?;
    let died_in = view.text("x-first-death-queue").and_then(|name| engine.catalog().queue(&name));
    let bytes = view.edit(&Death::HEADERS.map(|name| (name, None)));
    let properties = Properties { bytes: &bytes, ..letter.properties };
    engine.move_message(span, Message { address: Address::parse(&origin)?, properties, deaths: &[], ..letter }, died_in)
}
