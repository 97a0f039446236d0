//! Sending, alone and in transactions.

use super::{Client, Context, Session};
use crate::{
    Frame,
    catalogue::RETAINING_TOPIC,
    model::{Effect, Fate, Message, Stream},
};

/// Numbered messages soon need more than 32 bits.
const FIRST_PRODUCER_SEQ: u64 = u32::MAX as u64 - 20;
/// How many of them may await their receipts.
const WINDOW: usize = 12;

impl Client {
    pub(super) fn produce(&mut self, context: &mut Context) {
        let Some(session) = self.session.as_mut().filter(|session| session.resend_at_ms.is_none()) else { return };
        if self.unreceipted.as_ref().is_some_and(|unreceipted| unreceipted.len() >= WINDOW) {
            return;
        }
        let (random, scenario, odds) = (context.random, context.scenario, &context.scenario.odds);
        let (stream, fate) = match (session.transaction, &self.unreceipted) {
            (Some(transaction), _) => (Stream::Transaction(transaction), Fate::Uncommitted),
            (None, Some(_)) => (Stream::Producer(self.index), Fate::InDoubt),
            (None, None) => (Stream::Connection, Fate::InDoubt),
        };
        let (destination, numbered) = (random.pick(&scenario.destinations), matches!(stream, Stream::Producer(_)));
        let retained = destination == RETAINING_TOPIC && random.one_in(odds.retain);
        let sometimes = |odds| !retained && scenario.nodes == 1 && random.one_in(odds);
        let number = context.model.add_message(Message {
            node: session.node,
            client: self.index,
            connection: session.connection,
            life: session.life,
            destination,
            stream,
            fate,
            retained,
            padding: random.number(0..scenario.max_padding) as usize,
            persistent: numbered || !sometimes(odds.transient),
            red: random.one_in(2),
            priority: Some(random.pick(&[0, 4, 4, 9])).filter(|_| destination == "/queue/ranked"),
            group: random.one_in(odds.group).then(|| random.number(0..3)).filter(|_| destination.contains("work")),
            delay_ms: sometimes(odds.delay).then(|| random.pick(&[5, 100, 3_000])),
            expires_ms: sometimes(odds.expiry).then(|| context.model.now_ms + random.pick(&[1, 100, 3_000])),
            ..Message::default()
        });
        self.unreceipted.iter_mut().filter(|_| numbered).for_each(|unreceipted| unreceipted.push_back(number));
        session.send_message(number, context);
    }
}

impl Session {
    pub(super) fn send_message(&mut self, number: usize, context: &mut Context) {
        let message = &context.model.messages[number];
        let frame = message.frame();
        match message.stream {
            Stream::Connection => self.submit(frame, Effect::Send(number), context),
            Stream::Producer(producer) => {
                let frame =
                    frame.with("producer-id", producer).with("producer-seq", FIRST_PRODUCER_SEQ + number as u64);
                self.request(frame, Effect::Send(number), context);
            }
            Stream::Transaction(transaction) => {
                let effect = Effect::Stage { transaction, message: number };
                self.request(frame.with("transaction", transaction), effect, context);
            }
        }
    }

    pub(super) fn begin_or_end_transaction(&mut self, context: &mut Context) {
        let Some(transaction) = self.transaction.take() else {
            let transaction = *self.transaction.insert(context.model.transactions.len());
            context.model.transactions.push(Vec::new());
            return self.request(Frame::new("BEGIN").with("transaction", transaction), Effect::Nothing, context);
        };
        let acked = std::mem::take(&mut self.acked_in_transaction);
        if context.random.one_in(4) {
            for (subscription, copy, id) in acked {
                context.model.subscriptions[subscription].held.push((copy, id));
            }
            self.request(Frame::new("ABORT").with("transaction", transaction), Effect::Nothing, context);
        } else {
            let copies = acked.into_iter().map(|(_, copy, _)| copy).collect();
            context.model.commit_sent(transaction, copies);
            self.request(Frame::new("COMMIT").with("transaction", transaction), Effect::Commit(transaction), context);
        }
    }
}
