//! Moves to the outbox what was sent to a queue before a link shared it.
//!
//! Until the queue is empty, new messages join it and not the outbox, so that they stay behind the old ones.

use super::Engine;
use super::backlog::{BacklogKey, Next, Place, Span};
use super::routing::Target;
use crate::message::Message;
use crate::pattern::Space;
use alloc::format;

impl Engine {
    /// Finds such queues. One with a binding collects a topic for local consumers, who can still reach it.
    pub(super) fn find_stranded(&mut self) {
        for (name, &key) in self.queues.iter().filter(|_| !self.outboxes.is_empty()) {
            let backlog = &self.backlogs[key];
            let is_bound = backlog.queue().is_some_and(|queue| !queue.bindings.is_empty());
            let link = self.links_sharing(Space::Queue, name).next();
            if let Some(link) = link.filter(|_| !is_bound && backlog.depth(&self.log).messages() > 0) {
                self.stranded.insert(key, link);
                self.held.insert(key);
            }
        }
    }

    /// The shared queue with this name, while it still has messages here.
    pub(super) fn stranded_queue(&self, name: &str) -> Option<BacklogKey> {
        self.queues.get(name).copied().filter(|key| self.stranded.contains_key(key))
    }

    #[inline]
    pub(super) fn forward_stranded(&mut self, key: BacklogKey, steps: &mut u32) {
        let Some(&link) = self.stranded.get(&key) else { return };
        while *steps > 0 && !self.log.is_busy() {
            *steps -= 1;
            match self.backlogs[key].oldest(&self.log) {
                Next::At(place, _) => self.forward(key, place, link),
                Next::Absent(place) => {
                    if !self.fetch(key, place, true) {
                        return;
                    }
                }
                Next::Unsynced(_) | Next::Nothing => break,
            }
        }
        if self.backlogs[key].depth(&self.log).messages() > 0 {
            self.held.insert(key);
        } else {
            self.stranded.remove(&key);
            self.generation += 1;
        }
    }

    fn forward(&mut self, key: BacklogKey, place: Place, link: usize) {
        let backlog = &mut self.backlogs[key];
        let stream = backlog.lanes[usize::from(place.lane)].stream;
        let copy = self.log.peek_encoded(stream, place.position).unwrap_or_default().to_vec();
        let Some((message, queue)) = Message::decode(&copy).zip(backlog.queue()) else { return };
        let (destination, span) = (format!("/queue/{}", queue.name), Span::one(key, place, message.body.len() as u64));
        backlog.take(place, span.body_bytes);
        self.scratch.chosen.clear();
        self.scratch.chosen.push(Target::Backlog(self.outboxes[link]));
        self.move_message(span, &Message { destination: destination.as_bytes(), ..message });
    }
}
