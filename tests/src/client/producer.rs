//! Sending, alone and in transactions.

use super::{Client, Context, Session};
use crate::{
    Frame,
    catalogue::{EDGE, REPLIES, RETAINING_TOPIC, SCREENED},
    model::{CopyId, Effect, Fate, LONG_TTL_MS, Message, Stream, Work},
    plugin::Ruling,
    scenario::LARGE_PADDING,
    users::LINK_USER,
};

/// Numbered messages soon need more than 32 bits.
const FIRST_PRODUCER_SEQ: u64 = u32::MAX as u64 - 20;
/// How many of them may await their receipts.
const WINDOW: usize = 12;
/// How many messages of a run may be large enough to cross a link in pieces.
const LARGE_MESSAGES: usize = 3;

impl Client {
    pub(super) fn produce(&mut self, context: &mut Context) {
        let Some(session) = self.session.as_mut().filter(|session| session.resend_at_ms.is_none()) else { return };
        if self.unreceipted.as_ref().is_some_and(|unreceipted| unreceipted.len() >= WINDOW) {
            return;
        }
        let mut message = session.compose(self.unreceipted.is_some(), context);
        session.foresee_verdict(&mut message, context);
        let is_numbered = matches!(message.stream, Stream::Producer(_));
        let number = context.model.add_message(message);
        self.unreceipted.iter_mut().filter(|_| is_numbered).for_each(|unreceipted| unreceipted.push_back(number));
        session.send_message(number, context);
    }
}

impl Session {
    /// Sends the result of a job, which it will ack without waiting for the receipt.
    pub(super) fn send_result(&mut self, job: CopyId, context: &mut Context) {
        let mut result = self.plain_message(context.random.pick(&context.scenario.destinations), context);
        self.foresee_verdict(&mut result, context);
        let number = context.model.add_message(result);
        context.model.results.push(Work { job, result: number, outlasts_errors: self.is_recoverable });
        if self.is_recoverable {
            self.request(context.model.messages[number].frame(), Effect::Send(number), context);
        } else {
            self.send_message(number, context);
        }
    }

    /// A small, persistent message that is neither delayed nor expires.
    fn plain_message(&self, destination: &'static str, context: &Context) -> Message {
        Message {
            node: self.node,
            client: self.client,
            user: context.scenario.user_of(self.client),
            connection: self.connection,
            life: self.life,
            address: destination.into(),
            destination,
            stream: self.transaction.map_or(Stream::Connection, Stream::Transaction),
            fate: if self.transaction.is_some() { Fate::Uncommitted } else { Fate::InDoubt },
            padding: context.random.number(0..context.scenario.max_padding) as usize,
            persistent: true,
            red: context.random.one_in(2),
            priority: (destination == "/queue/ranked").then(|| context.random.pick(&[0, 4, 4, 9])),
            ..Message::default()
        }
    }

    /// A reply to a request that it has had, or any other message.
    fn compose(&mut self, is_numbered: bool, context: &mut Context) -> Message {
        let (random, scenario, odds) = (context.random, context.scenario, &context.scenario.odds);
        if !self.requests.is_empty() && random.one_in(2) {
            let (request, address) = self.requests.swap_remove(random.index(self.requests.len()));
            let answers = context.model.messages[request].reply_queue;
            return Message { address, answers, ..self.plain_message(REPLIES, context) };
        }
        let (destination, is_numbered) =
            (random.pick(&scenario.destinations), is_numbered && self.transaction.is_none());
        let plain = self.plain_message(destination, context);
        let retained = destination == RETAINING_TOPIC && random.one_in(odds.retain);
        let sometimes = |odds| !retained && scenario.nodes == 1 && random.one_in(odds);
        let repeats = if sometimes(odds.repeat) { random.number(1..4) as usize } else { 0 };
        let expires = repeats == 0 && !retained && random.one_in(odds.expiry);
        let ttl_ms = expires.then(|| random.pick(&[1, 100, 3_000, LONG_TTL_MS]));
        let large = context.model.messages.iter().filter(|sent| sent.padding as u64 >= LARGE_PADDING.start);
        let is_large = random.one_in(odds.large) && large.count() < LARGE_MESSAGES;
        // A numbered message may be sent again on another connection, which has another temporary queue.
        let is_request = !is_numbered && random.one_in(odds.request);
        Message {
            stream: if is_numbered { Stream::Producer(self.client) } else { plain.stream },
            retained,
            persistent: is_numbered || !sometimes(odds.transient),
            group: random.one_in(odds.group).then(|| random.number(0..3)).filter(|_| destination.contains("work")),
            delay_ms: (sometimes(odds.delay) || repeats > 0).then(|| random.pick(&[5, 100, 3_000])),
            repeats,
            period_ms: random.pick(&[0, 20, 2_000]),
            ttl_ms,
            expires: ttl_ms.filter(|_| random.one_in(2)).map(|ttl_ms| context.nodes[self.node].unix_ms() + ttl_ms),
            padding: if is_large { random.number(LARGE_PADDING) as usize } else { plain.padding },
            reply_queue: is_request.then(|| self.open_reply_queue(context)),
            ruling: (scenario.watched.is_some() && random.one_in(odds.ruling)).then(|| random.pick(&Ruling::ALL)),
            ..plain
        }
    }

    /// Notes what the permissions and the plugin will make of a message.
    fn foresee_verdict(&self, message: &mut Message, context: &Context) {
        let (scenario, destination) = (context.scenario, message.destination);
        // Each part of a composite destination would be changed on its own.
        message.ruling.take_if(|ruling| !ruling.refuses() && destination.contains(','));
        let ruling = message.ruling.filter(|_| scenario.watched.is_some_and(|sink| sink.fed_by.contains(&destination)));
        let is_rejected = ruling.is_some_and(Ruling::refuses);
        message.is_rewritten = ruling == Some(Ruling::Rewrite);
        if ruling == Some(Ruling::Reroute) {
            message.destination = SCREENED;
        }
        message.is_doomed = message.user.is_some_and(|user| !scenario.may_send(user, destination))
            || self.has_lapsed(context)
            || (is_rejected && self.node != EDGE);
        message.bounces = self.node == EDGE && (is_rejected || !scenario.may_send(LINK_USER, destination));
        if message.is_doomed {
            message.fate = Fate::Refused;
            // With a number, it would be sent again for ever.
            message.stream = self.transaction.map_or(Stream::Connection, Stream::Transaction);
        }
    }

    pub(super) fn send_message(&mut self, number: usize, context: &mut Context) {
        let message = &context.model.messages[number];
        let frame = message.frame();
        match message.stream {
            Stream::Connection => self.submit(frame, Effect::Send(number), context),
            Stream::Producer(producer) => {
                let frame = frame.with("producer-id", context.scenario.name_of(producer));
                let frame = frame.with("producer-seq", FIRST_PRODUCER_SEQ + number as u64);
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
