//! One direction of the link. As a browser's WebSocket does, it takes any amount at once and hands over only whole
//! messages, so its far end hears nothing while a large one is on its way.

use std::{collections::VecDeque, rc::Rc};

use crate::{Transcript, Wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speed {
    /// Which is also kB a second.
    pub bytes_a_ms: u64,
    pub latency_ms: u64,
}

impl Speed {
    pub const INSTANT: Self = Self { bytes_a_ms: u64::MAX, latency_ms: 0 };
}

pub struct Line {
    pub from: Rc<Wire>,
    to: Rc<Wire>,
    speed: Speed,
    /// The messages on their way, each with when it arrives.
    under_way: VecDeque<(u64, Vec<u8>)>,
    /// When it will have sent all that it has taken.
    free_at_ms: u64,
    /// When it last handed over a frame with a body.
    pub delivered_at_ms: u64,
}

impl Line {
    pub fn new(from: &Rc<Wire>, to: &Rc<Wire>, speed: Speed) -> Self {
        let (from, to) = (from.clone(), to.clone());
        Self { from, to, speed, under_way: VecDeque::new(), free_at_ms: 0, delivered_at_ms: 0 }
    }

    /// Takes what one end has written, and gives the other what has arrived. Returns whether it did anything.
    pub fn carry(&mut self, now_ms: u64, transcript: &Transcript) -> bool {
        let mut busy = false;
        for message in self.from.take_messages() {
            self.free_at_ms = self.free_at_ms.max(now_ms) + message.len() as u64 / self.speed.bytes_a_ms;
            self.under_way.push_back((self.free_at_ms + self.speed.latency_ms, message));
        }
        while let Some((_, mut message)) = self.under_way.pop_front_if(|(at_ms, _)| *at_ms <= now_ms) {
            transcript.note(format_args!("link: {}", message[..message.len().min(300)].escape_ascii()), &[]);
            if memchr::memmem::find(&message, b"\ncontent-length:").is_some() {
                self.delivered_at_ms = now_ms;
            }
            self.to.to_broker.borrow_mut().append(&mut message);
            busy = true;
        }
        if self.under_way.is_empty() && self.from.closed.get() && !self.from.swallowing.get() {
            busy |= !self.to.half_closed.replace(true);
        }
        busy
    }

    pub fn next_arrival_ms(&self) -> Option<u64> {
        self.under_way.front().map(|(at_ms, _)| *at_ms)
    }
}
