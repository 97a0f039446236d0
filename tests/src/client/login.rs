//! Logging in, renewing a token, and asking for what the user may not have.

use super::{Context, Session};
use crate::{
    Frame,
    catalogue::DEAD_LETTERS,
    model::Effect,
    users::{USERS, passcode},
};

/// When a session's tokens lapse, on its broker's clock.
#[derive(Clone, Copy)]
pub struct Token {
    lifetime_ms: u64,
    /// The newest that it has sent.
    offered_until_ms: u64,
    /// The newest that the broker has confirmed.
    pub accepted_until_ms: u64,
}

impl Session {
    /// Adds a passcode to a CONNECT, where the broker has users. Now and then it is wrong.
    pub(super) fn log_in(&mut self, connect: Frame, context: &Context) -> Frame {
        let (random, odds) = (context.random, &context.scenario.odds);
        let Some(user) = context.scenario.user_of(self.client) else { return connect };
        if !context.is_calm && random.one_in(odds.trespass) {
            self.is_impostor = true;
            return connect.with("login", user).with("passcode", "a guess");
        }
        if !context.is_calm && random.one_in(odds.token) {
            let lifetime_ms = random.pick(&[150, 5_000]);
            let until_ms = context.nodes[self.node].unix_ms() + lifetime_ms;
            self.token = Some(Token { lifetime_ms, offered_until_ms: until_ms, accepted_until_ms: until_ms });
        }
        connect.with("login", user).with("passcode", passcode(user, self.token.map(|token| token.offered_until_ms)))
    }

    pub(super) fn renew(&mut self, context: &mut Context) {
        let Some((user, token)) = context.scenario.user_of(self.client).zip(self.token.as_mut()) else { return };
        let until_ms = context.nodes[self.node].unix_ms() + token.lifetime_ms;
        token.offered_until_ms = until_ms;
        self.request(renewal(user, Some(until_ms)), Effect::Renew { until_ms }, context);
    }

    /// Whether the broker has had a turn in which to notice that every token has lapsed.
    pub(super) fn has_lapsed(&self, context: &Context) -> bool {
        self.token.is_some_and(|token| token.offered_until_ms <= context.nodes[self.node].turned_at_unix_ms)
    }

    /// Tries to become another user, or to read a queue without the permission.
    pub(super) fn trespass(&mut self, context: &mut Context) {
        let (scenario, random) = (context.scenario, context.random);
        let Some(user) = scenario.user_of(self.client) else { return };
        let frame = if random.one_in(4) {
            renewal(USERS[usize::from(user == USERS[0])], None)
        } else {
            let readable = scenario.readable_by(user);
            let queues = scenario.queues().map(|sink| sink.destination).chain([DEAD_LETTERS, "/queue/>"]);
            let queue = random.any(queues.filter(|queue| !readable.contains(queue))).unwrap();
            let destination = random.pick(&["", "/amq", "/topic/open,"]).to_owned() + queue;
            Frame::new("SUBSCRIBE").with("id", "trespass").with("destination", destination)
        };
        self.request(frame, Effect::Trespass, context);
    }
}

fn renewal(user: &str, until_ms: Option<u64>) -> Frame {
    Frame::new("SEND").with("destination", "/auth/renew").with("passcode", passcode(user, until_ms))
}
