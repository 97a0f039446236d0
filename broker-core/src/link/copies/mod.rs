//! Keeps copies of the upstream's tables, through a watch there for each pattern that is watched here.
//!
//! A write of this store's own stays in the outbox past its receipt, until the copy has caught up with it. Otherwise
//! watchers would see the entry go back for a moment.

mod arrivals;
mod cursors;

pub(super) use cursors::Cursors;

use super::dialect::{error_of, reason};
use crate::engine::{Engine, mark};
use crate::log::BatchId;
use crate::map::{Map, Secret};
use crate::pattern::{self, Space};
use crate::session::Context;
use crate::stomp::frame::{self, Frame};
use crate::{Event, LinkError, LinkEvent};
use alloc::string::{String, ToString};
use alloc::{boxed::Box, collections::VecDeque, format, rc::Rc, vec::Vec};
use core::mem;

/// What the receipt ids of watches begin with. Each is also the watch's id.
pub(super) const RECEIPT: u8 = crate::pieces::WATCH_PREFIX;
/// The upstream is told once so much more has been taken.
const ACKNOWLEDGE_BYTES: u64 = 256 << 10;
const RETRY_MS: u64 = 100;

#[derive(Debug, Default)]
struct Live {
    pattern: Rc<str>,
    is_synced: bool,
    /// Why the upstream has refused it.
    refusal: Option<String>,
    /// What its last mark said had been sent, and how much of that the upstream knows to be taken.
    taken_bytes: Option<u64>,
    acknowledged_bytes: u64,
    /// The messages of the outbox that wait for it, each with the number of the question whose answer covers it.
    awaited: VecDeque<(u64, u64)>,
    asked: u64,
}

#[derive(Debug)]
pub(super) struct Copies {
    link: usize,
    is_offered: bool,
    /// By the ids of their subscriptions, and those ids by pattern.
    live: Map<String, Live>,
    ids: Map<Rc<str>, String>,
    opened: u64,
    /// The patterns that this store has a copy of.
    stored: Map<Rc<str>, ()>,
    /// MESSAGEs that wait for room here. The upstream's window bounds them.
    held: VecDeque<Box<[u8]>>,
    marks: VecDeque<arrivals::Mark>,
    /// The batch of the last entry.
    batch: BatchId,
    /// The watches that have a question to ask.
    asking: Vec<String>,
    /// The messages of the outbox that need wait no longer.
    arrived: Vec<u64>,
    pub has_progressed: bool,
}

impl Copies {
    /// `is_offered` says whether the upstream has tables.
    pub fn new(engine: &Engine, link: usize, is_offered: bool, secret: Secret, cursors: &Cursors) -> Self {
        let mut copies = Self {
            link,
            is_offered,
            live: secret.map(),
            ids: secret.map(),
            opened: 0,
            stored: secret.map(),
            held: VecDeque::new(),
            marks: VecDeque::new(),
            batch: BatchId::default(),
            asking: Vec::new(),
            arrived: Vec::new(),
            has_progressed: false,
        };
        cursors.patterns(engine).into_iter().for_each(|pattern| _ = copies.stored.insert(pattern, ()));
        copies
    }

    pub fn open_all(&mut self, cx: &mut Context<'_>, cursors: &Cursors) {
        let watched = cx.engine.consumers().watched_copies().filter(|(link, _)| *link == self.link);
        watched.cloned().collect::<Vec<_>>().iter().for_each(|(_, pattern)| self.review(cx, cursors, pattern));
    }

    pub fn has_any(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn has_unsynced(&self, engine: &Engine) -> bool {
        !engine.is_synced(self.batch) || !self.marks.is_empty()
    }

    /// Opens or closes the watch of a pattern, as local watches need.
    pub fn review(&mut self, cx: &mut Context<'_>, cursors: &Cursors, pattern: &Rc<str>) {
        let name = (self.link, pattern.clone());
        if cx.engine.consumers().is_watched(&name) {
            let id = self.open(cx, cursors, pattern);
            cx.engine.set_copy_synced(&name, self.live[&id].is_synced);
            self.tell_refusal(cx, &id);
        } else if let Some(id) = self.ids.get(pattern).cloned() {
            self.close_if_unused(cx, &id);
        }
    }

    /// Gives the id of a pattern's watch.
    fn open(&mut self, cx: &mut Context<'_>, cursors: &Cursors, pattern: &Rc<str>) -> String {
        if let Some(id) = self.ids.get(pattern) {
            return id.clone();
        }
        self.opened += 1;
        let id = format!("{}{}", char::from(RECEIPT), self.opened);
        let mut live = Live { pattern: pattern.clone(), ..Live::default() };
        if self.is_offered {
            let (destination, cursor) =
                (destination(pattern), cursors.get(cx.engine, pattern).map(|it| it.to_string()));
            let headers = [("id", &*id), ("receipt", &id), ("destination", &destination), (mark::STAGE, "true")];
            let headers = headers.into_iter().chain(cursor.as_deref().map(|cursor| (mark::CURSOR, cursor)));
            cx.write(|bytes| frame::write(bytes, "SUBSCRIBE", headers, b""));
        } else {
            live.refusal = Some("it has no tables to watch; that takes a Mantou later than 0.1.0".into());
        }
        self.stored.insert(pattern.clone(), ());
        self.ids.push(pattern.clone(), id.clone());
        self.live.push(id.clone(), live);
        id
    }

    fn close_if_unused(&mut self, cx: &mut Context<'_>, id: &str) {
        let live = &self.live[id];
        if live.awaited.is_empty() && !cx.engine.consumers().is_watched(&(self.link, live.pattern.clone())) {
            if live.refusal.is_none() {
                cx.write(|bytes| frame::write(bytes, "UNSUBSCRIBE", [("id", id)], b""));
            }
            self.ids.remove(&live.pattern);
            self.live.remove(id);
        }
    }

    /// Takes the refusal of a watch. An error is the reason to try a new connection.
    pub fn refuse(&mut self, cx: &mut Context<'_>, error: &Frame<'_>) -> Result<(), LinkError> {
        if error.escaped("retry") != Some(b"false") {
            return Err(error_of(error));
        }
        let id = error.lossy("receipt-id").unwrap_or_default();
        if let Some(live) = self.live.get_mut(&id) {
            live.refusal = Some(reason(error));
            self.arrived.extend(live.awaited.drain(..).map(|(_, seq)| seq));
            self.tell_refusal(cx, &id);
        }
        Ok(())
    }

    fn tell_refusal(&self, cx: &mut Context<'_>, id: &str) {
        if let Live { pattern, refusal: Some(reason), .. } = &self.live[id] {
            let event = LinkEvent::MirrorRefused { destination: destination(pattern), reason: reason.clone() };
            cx.wires.events.push_back(Event::Link(self.link, event));
        }
    }

    /// Has a write that has got its receipt wait until a copy of its topic has it. Says false if there is no such copy.
    pub fn await_write(&mut self, cx: &mut Context<'_>, cursors: &Cursors, topic: &str, seq: u64) -> bool {
        let is_usable = |pattern: &&Rc<str>| {
            pattern::matches(pattern, topic) && self.ids.get(*pattern).is_none_or(|id| self.live[id].refusal.is_none())
        };
        let own = self.ids.index_of(topic).and_then(|index| self.ids.get_index(index)).map(|(pattern, _)| pattern);
        let found = own.into_iter().chain(self.ids.keys()).chain(self.stored.keys()).find(is_usable).cloned();
        let Some(pattern) = found.filter(|_| self.is_offered) else { return false };
        let id = self.open(cx, cursors, &pattern);
        let live = &mut self.live[&id];
        if live.awaited.back().is_none_or(|&(question, _)| question <= live.asked) {
            self.asking.push(id);
        }
        live.awaited.push_back((live.asked + 1, seq));
        true
    }

    /// Tells the upstream what has been taken, and asks its next question, as far as either is due.
    fn acknowledge(&mut self, cx: &mut Context<'_>, id: &str) {
        // Until its first mark, the upstream may not have opened the watch.
        let Some((taken_bytes, live)) = self.live.get_mut(id).and_then(|live| Some((live.taken_bytes?, live))) else {
            return;
        };
        let asked = live.awaited.back().map_or(live.asked, |&(question, _)| question);
        if asked > live.asked || taken_bytes.saturating_sub(live.acknowledged_bytes) >= ACKNOWLEDGE_BYTES {
            (live.asked, live.acknowledged_bytes) = (asked, taken_bytes);
            let headers = [("subscription", id), ("bytes", &format!("{taken_bytes}")), ("asked", &format!("{asked}"))];
            cx.write(|bytes| frame::write(bytes, "TAKEN", headers, b""));
        }
    }

    /// Gives when to be called again, if time alone can change anything.
    pub fn advance(&mut self, cx: &mut Context<'_>, cursors: &mut Cursors) -> Option<u64> {
        // A full store is emptied by sending, so then the outbox waits for no copy.
        if self.receive_held(cx, cursors) || cx.engine.log().stuck().is_some() {
            self.arrived.extend(self.live.values_mut().flat_map(|live| live.awaited.drain(..)).map(|(_, seq)| seq));
        }
        mem::take(&mut self.asking).iter().for_each(|id| self.acknowledge(cx, id));
        let has_more = self.follow_marks(cx, cursors);
        if has_more { Some(cx.now_ms()) } else { (!self.held.is_empty()).then(|| cx.now_ms() + RETRY_MS) }
    }

    /// The sequence numbers of the writes that need wait no longer.
    pub fn take_arrived(&mut self) -> Vec<u64> {
        mem::take(&mut self.arrived)
    }

    pub fn lose(&self, engine: &mut Engine) {
        self.ids.keys().for_each(|pattern| engine.set_copy_synced(&(self.link, pattern.clone()), false));
    }
}

fn destination(pattern: &str) -> String {
    format!("{}{pattern}", Space::Topic.prefix())
}
