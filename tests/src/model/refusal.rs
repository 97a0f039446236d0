//! What the broker must refuse, and what an ERROR means for the messages that it concerns.

use super::{Effect, Fate, Message, Model, Stream, Tick};
use crate::{Node, catalogue::Kind};

impl Effect {
    fn sends(&self, message: &Message) -> bool {
        match *self {
            Self::Send(number) | Self::Stage { message: number, .. } => message.original == number,
            Self::Commit(transaction) => message.stream == Stream::Transaction(transaction),
            _ => false,
        }
    }
}

impl Model {
    /// Whether a permission, a lapsed token or a plugin rules out the frame with this effect.
    pub fn must_refuse(&self, effect: &Effect) -> bool {
        match *effect {
            Effect::Trespass => true,
            Effect::Send(number) | Effect::Stage { message: number, .. } => self.messages[number].is_doomed,
            Effect::Commit(_) => self.messages.iter().any(|message| message.is_doomed && effect.sends(message)),
            _ => false,
        }
    }

    /// The frame with this effect got an ERROR.
    pub fn refuse(&mut self, effect: &Effect) {
        // A numbered message is sent again, and an earlier attempt may have got through.
        for message in self.messages.iter_mut().filter(|message| !matches!(message.stream, Stream::Producer(_))) {
            if effect.sends(message) {
                assert!(!message.taken_before(Tick::MAX), "an ERROR for a message that was delivered: {message:?}");
                message.fate = Fate::Refused;
            }
        }
    }

    /// An ack was sent while the frame with this effect had no answer.
    pub fn ack_follows(&mut self, effect: &Effect) {
        if self.user_bytes.is_some() {
            let sent = self.messages.iter_mut().filter(|message| effect.sends(message));
            sent.for_each(|message| message.may_pass_quota = true);
        }
    }

    /// What certainly waits in queues fits its senders' quotas. Users who share a queue share its refunds, and a
    /// message in several places is charged to one of them, so only this much is certain.
    pub(super) fn check_quota(&self, nodes: &[Node]) {
        let Some(quota) = self.user_bytes else { return };
        let mut senders: Vec<_> = self.messages.iter().map(|message| message.user).collect();
        senders.sort_unstable();
        senders.dedup();
        let waits = |message: &&Message| {
            let mut sinks = (0..self.sinks.len()).filter(|&sink| self.accepts(sink, message));
            let (Some(sink), None) = (sinks.next(), sinks.next()) else { return false };
            let copy = (sink, message.number);
            !message.may_pass_quota
                && self.sinks[sink].sink.kind == Kind::Queue
                && self.is_waiting(copy, nodes)
                && !self.copies.contains_key(&copy)
        };
        let bytes: u64 = self.messages.iter().filter(waits).map(|message| message.padding as u64).sum();
        assert!(bytes <= quota * senders.len() as u64, "past the quota: {senders:?} have {bytes} bytes stored");
    }
}
