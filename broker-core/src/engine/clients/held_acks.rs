//! Acks that wait for the earlier sends of their connection, so that "send the result, then ack the input" is safe.
//!
//! A held ack could keep those very sends out of a full queue. So it counts as room at once, and if it frees the limit
//! at which its own connection waits, the sends before it pass that limit.

use super::Client;
use crate::engine::backlogs::{Backlogs, Redelivery, Span};
use crate::engine::keys::BacklogKey;
use crate::engine::notice::Settlement;
use crate::log::StreamKey;
use crate::map::{Map, Secret};
use alloc::{boxed::Box, collections::VecDeque, string::String, vec::Vec};

/// How much of a connection's requests may wait for room, and so how far they may pass a limit on bytes.
pub(crate) const WAITING_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct HeldAck {
    pub spans: Vec<Span>,
    pub settlement: Settlement,
    pub redelivery: Redelivery,
    pub reason: Option<String>,
}

/// One connection's held acks. They are numbered from 1 in the order of their arrival.
#[derive(Debug)]
pub(crate) struct HeldAcks {
    /// Oldest first.
    acks: VecDeque<HeldAck>,
    applied: u64,
    /// For each stream, the number of the last ack of one of its messages.
    streams: Map<StreamKey, u64>,
    backlogs: Map<BacklogKey, Freed>,
}

/// What a connection's held acks do for one backlog's length limit.
#[derive(Debug, Default)]
struct Freed {
    last_ack: u64,
    /// The sends before the ack with this number may pass the limit.
    waived_until: u64,
}

impl HeldAcks {
    /// The streams that they would free room in.
    pub fn streams(&self) -> impl Iterator<Item = StreamKey> {
        self.streams.iter().filter(|(_, last_ack)| **last_ack > self.applied).map(|(&stream, _)| stream)
    }

    /// Whether the next send may pass a backlog's length limit. `has_room` counts all held acks as room.
    pub fn waive_length_limit(&mut self, backlog: BacklogKey, has_room: bool) -> bool {
        let Some(freed) = self.backlogs.get_mut(&backlog) else { return false };
        if has_room {
            freed.waived_until = freed.last_ack;
        }
        freed.waived_until > self.applied
    }
}

impl Client {
    #[inline]
    pub fn held_acks(&mut self) -> Option<&mut HeldAcks> {
        self.held_acks.as_deref_mut()
    }

    pub fn hold_ack(&mut self, backlogs: &Backlogs, secret: Secret, ack: HeldAck) {
        let new = || HeldAcks { acks: VecDeque::new(), applied: 0, streams: secret.map(), backlogs: secret.map() };
        let held = self.held_acks.get_or_insert_with(|| Box::new(new()));
        let number = held.applied + held.acks.len() as u64 + 1;
        for (span, backlog) in ack.spans.iter().filter_map(|span| Some((span, backlogs.get(span.backlog)?))) {
            held.streams.insert(backlog.lane(span.first()).stream(), number);
            held.backlogs.get_or_default(span.backlog).last_ack = number;
        }
        held.acks.push_back(ack);
    }

    /// Takes its oldest held ack.
    pub fn take_held_ack(&mut self) -> Option<HeldAck> {
        let held = self.held_acks.as_mut()?;
        let ack = held.acks.pop_front();
        held.applied += 1;
        self.held_acks.take_if(|held| held.acks.is_empty());
        ack
    }
}
