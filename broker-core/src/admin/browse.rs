//! Reads a queue's messages in the order of their delivery, from disk if need be, and consumes none.

use super::listing::check_limit;
use super::queues::find_queue;
use super::{Driver, Message, MessageState, Operator, Result};
use crate::engine::backlogs::{Place, is_unsynced};
use crate::engine::publish::{Parts, first_address};
use crate::engine::{BacklogKey, Engine};
use crate::excerpt::Excerpt;
use crate::log::Load;
use crate::message::headers;
use crate::refusal::{Code, Refusal};
use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};
use core::cmp::Reverse;
use core::task::{Poll, ready};

pub(super) const MAX_PAGE: u32 = 1000;
/// A page ends early once its messages come to this much, since each is read whole.
pub(super) const PAGE_BYTES: u64 = 16 << 20;

/// A place in each lane of a queue.
pub(super) struct Cursor {
    pub queue: BacklogKey,
    lanes: Vec<Head>,
    /// Messages that arrive after the cursor is made are not its concern.
    end_seq: u64,
}

struct Head {
    position: u64,
    /// The message there, once seen. Memory may be too short to hold the heads of all lanes at once.
    seq: Option<u64>,
}

impl Cursor {
    /// Starts at the oldest message, or where [`Self::token`] left off.
    pub fn open(engine: &Engine, queue: &str, token: Option<&str>) -> Result<Self> {
        let queue = find_queue(engine, queue)?;
        let invalid = || Code::Invalid.because(format!("{} is not the `next` of a page", Excerpt(token.unwrap_or(""))));
        let marks = token.into_iter().flat_map(|token| token.split('.')).map(numbers);
        let marks: Vec<[u64; 2]> = marks.collect::<Option<_>>().ok_or_else(invalid)?;
        let lanes = engine.backlogs()[queue].lanes().iter().map(|lane| {
            let mark = marks.iter().find(|[stream, _]| *stream == engine.log().stream(lane.stream()).id);
            Head { position: mark.map_or(0, |[_, position]| *position), seq: None }
        });
        Ok(Self { queue, lanes: lanes.collect(), end_seq: engine.commit().next_seq() })
    }

    fn token(&self, engine: &Engine) -> String {
        let lanes = engine.backlogs()[self.queue].lanes().iter().zip(&self.lanes);
        let marks = lanes.map(|(lane, head)| format!("{}-{}", engine.log().stream(lane.stream()).id, head.position));
        marks.collect::<Vec<_>>().join(".")
    }

    /// The next unsettled message, once it is in memory.
    pub fn peek(&mut self, engine: &mut Engine) -> Poll<Option<Place>> {
        let Parts { backlogs, commit, .. } = engine.parts();
        let log = commit.log_mut();
        loop {
            let Some(backlog) = backlogs.get(self.queue) else { return Poll::Ready(None) };
            let mut first = None;
            for (index, (lane, head)) in backlog.lanes().iter().zip(&mut self.lanes).enumerate() {
                if head.position < lane.end(log) && lane.settled().contains(head.position) {
                    *head = Head { position: lane.settled().next_absent(head.position), seq: None };
                }
                if head.position < lane.end(log) && head.seq.is_none_or(|seq| seq < self.end_seq) {
                    // An unseen head sorts first in its priority, and so is looked at before the choice is made.
                    let rank = (Reverse(lane.priority()), head.seq, index);
                    first = Some(first.map_or(rank, |first| rank.min(first)));
                }
            }
            let Some((_, seen, index)) = first else { return Poll::Ready(None) };
            let (stream, head) = (backlog.lanes()[index].stream(), &mut self.lanes[index]);
            match log.peek(stream, head.position) {
                Some(_) if seen.is_some() => {
                    return Poll::Ready(Some(Place { lane: index as u16, position: head.position }));
                }
                Some(message) => head.seq = Some(if is_unsynced(&message, log) { u64::MAX } else { message.seq }),
                None => match log.load(stream, head.position, true) {
                    Load::Pending => return Poll::Pending,
                    Load::GoneUntil(position) => *head = Head { position, seq: None },
                },
            }
        }
    }

    /// Steps past what `peek` gave.
    pub fn pass(&mut self, place: Place) {
        self.lanes[usize::from(place.lane)] = Head { position: place.position + 1, seq: None };
    }
}

/// Reads `1-2-3`.
fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    text.split('-').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl<D: Driver> Operator<D> {
    /// Up to `limit` messages with the first `body_bytes` of each, and the `after` of the next page if there is one.
    pub async fn browse(
        &self,
        queue: String,
        after: Option<String>,
        limit: u32,
        body_bytes: usize,
    ) -> Result<(Vec<Message>, Option<String>)> {
        let limit = check_limit(limit, MAX_PAGE)?;
        let mut cursor = self.step(move |broker| Cursor::open(&broker.engine, &queue, after.as_deref())).await??;
        let (mut page, mut page_bytes) = (Vec::new(), 0);
        let read = move |engine: &mut Engine| {
            while let Some(place) = ready!(cursor.peek(engine)) {
                if page.len() == limit || page_bytes >= PAGE_BYTES {
                    return Poll::Ready((core::mem::take(&mut page), Some(cursor.token(engine))));
                }
                let message = describe_message(engine, cursor.queue, place, body_bytes);
                page_bytes += message.size;
                page.push(message);
                cursor.pass(place);
            }
            Poll::Ready((core::mem::take(&mut page), None))
        };
        self.poll_engine(read).await
    }

    /// One message, with the first `body_bytes` of its body.
    pub async fn message(&self, queue: String, id: String, body_bytes: usize) -> Result<Message> {
        self.poll_engine(move |engine| {
            find_message(engine, &queue, &id).map_ok(|(key, place)| describe_message(engine, key, place, body_bytes))
        })
        .await?
    }
}

/// Where the message with this id is, once it is in memory.
pub(super) fn find_message(engine: &mut Engine, queue: &str, id: &str) -> Poll<Result<(BacklogKey, Place)>> {
    let key = find_queue(engine, queue)?;
    let missing =
        || -> Refusal { Code::NotFound.because(format!("{} has no message {}", Excerpt(queue), Excerpt(id))) };
    let [seq, stream_id, position] = numbers(id).ok_or_else(missing)?;
    let Parts { backlogs, commit, .. } = engine.parts();
    let (log, mut lanes) = (commit.log_mut(), backlogs[key].lanes().iter().enumerate());
    let (index, lane) = lanes
        .find(|(_, lane)| log.stream(lane.stream()).id == stream_id)
        .filter(|(_, lane)| position < lane.end(log) && !lane.settled().contains(position))
        .ok_or_else(missing)?;
    // After a crash a place may hold another message, but a sequence number is never reused.
    match log.peek(lane.stream(), position).map(|message| message.seq == seq && !is_unsynced(&message, log)) {
        Some(true) => Poll::Ready(Ok((key, Place { lane: index as u16, position }))),
        None if matches!(log.load(lane.stream(), position, false), Load::Pending) => Poll::Pending,
        _ => Poll::Ready(Err(missing())),
    }
}

/// The message at a place that was just found to be in memory.
pub(super) fn message_at(engine: &Engine, key: BacklogKey, place: Place) -> crate::message::Message<'_> {
    let stream = engine.backlogs()[key].lane(place).stream();
    engine.log().peek(stream, place.position).expect("it was found in memory in this step")
}

pub(super) fn describe_message(engine: &Engine, key: BacklogKey, place: Place, body_bytes: usize) -> Message {
    let (lane, message) = (engine.backlogs()[key].lane(place), message_at(engine, key, place));
    let view = message.view(&engine.config().codecs);
    let (block, body) = (view.headers(), view.body());
    let destination = ("destination".into(), message.address.to_string());
    Message {
        id: format!("{}-{}-{}", message.seq, engine.log().stream(lane.stream()).id, place.position),
        sequence: message.seq,
        state: if lane.is_taken(place.position) { MessageState::Unacked } else { MessageState::Ready },
        timestamp_ms: message.timestamp_ms,
        persistent: message.is_persistent(),
        origin: first_address(&message, &view),
        headers: [destination].into_iter().chain(headers::texts(&block)).collect(),
        size: body.len() as u64,
        body: body[..body.len().min(body_bytes)].into(),
    }
}
