//! The loops of producers and consumers, which share one thread and what they have counted.

use super::body::{Bodies, Stamp};
use super::check::{Order, Received};
use super::dialect::{Arrival, Dialect};
use super::head::Head;
use super::metronome::Metronome;
use super::{Mode, Plan};
use fastrand::Rng;
use hdrhistogram::Histogram;
use std::{
    cell::{Cell, Ref, RefCell},
    time::{Duration, Instant},
};
use tokio::sync::Notify;

/// How much a producer gathers for one write.
const BATCH_BYTES: usize = 128 << 10;
/// How far producers that wait for receipts may be ahead of the consumers, however small their window.
const MIN_LEAD: u64 = 4096;

pub struct Traffic<'a> {
    pub plan: &'a Plan,
    started: Instant,
    /// Only a load with an offered rate has one.
    metronome: Option<Metronome>,
    sent: Cell<u64>,
    /// One for each consumer of a topic, one for all the consumers of a queue, or none in a fill.
    received: RefCell<Vec<Received>>,
    /// Wakes whoever waits for the consumers.
    consumed: Notify,
    /// In microseconds.
    latencies: RefCell<Histogram<u64>>,
}

/// What keeps a producer from sending more right now.
enum Obstacle<'a> {
    /// Its last writes or receipts are outstanding.
    Broker,
    Consumers,
    Schedule(&'a Metronome, Instant),
    /// It has sent all that it should.
    End,
}

/// How far one producer has got.
pub struct Producer {
    number: usize,
    /// The start of its frames, for each variant and destination.
    heads: Vec<Head>,
    bodies: Bodies,
    random: Rng,
    sent: u64,
    /// How many of those no receipt is outstanding for.
    settled: u64,
}

impl Producer {
    pub fn new(plan: &Plan, connection: &impl Dialect, number: usize) -> Self {
        let count = plan.destinations.len() * usize::from(plan.arguments.variants);
        let heads = (0..count).map(|index| connection.head(plan, index)).collect();
        Self { number, heads, bodies: plan.bodies.clone(), random: Rng::new(), sent: 0, settled: 0 }
    }

    #[inline]
    fn publish(&mut self, plan: &Plan, connection: &mut impl Dialect, stamp: Stamp) {
        let variant = (plan.spread.round(stamp) % u64::from(plan.arguments.variants)) as usize;
        let head = &mut self.heads[variant * plan.destinations.len() + plan.spread.destination(stamp)];
        head.renew_ids(&mut self.random);
        connection.publish(head, self.bodies.make(stamp));
        self.sent += 1;
    }
}

impl<'a> Traffic<'a> {
    /// Starts the clock.
    pub fn new(plan: &'a Plan, consumers: usize) -> anyhow::Result<Self> {
        let receivers = if plan.broadcasts() { consumers } else { consumers.min(1) };
        let started = Instant::now();
        Ok(Self {
            plan,
            sent: Cell::new(0),
            received: RefCell::new((0..receivers).map(|_| Received::default()).collect()),
            consumed: Notify::new(),
            latencies: RefCell::new(Histogram::new_with_bounds(1, 86_400_000_000, 3)?),
            started,
            metronome: plan.arguments.rate.map(|rate| Metronome::start(started, rate)),
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn sent(&self) -> u64 {
        self.sent.get()
    }

    pub fn deliveries(&self) -> u64 {
        self.received.borrow().iter().map(|received| received.count).sum()
    }

    /// How many messages have reached everyone who should get them. `None` if nobody should.
    pub fn slowest(&self) -> Option<u64> {
        self.received.borrow().iter().map(|received| received.count).min()
    }

    pub fn latencies(&self) -> Ref<'_, Histogram<u64>> {
        self.latencies.borrow()
    }

    /// Waits until every message has reached everyone who should get it.
    pub async fn delivered(&self) {
        let total = self.plan.arguments.count.unwrap_or(self.sent());
        while self.slowest().is_some_and(|count| count < total) {
            self.consumed.notified().await;
        }
    }

    /// Sends this producer's share, and waits for its receipts.
    pub async fn produce<D: Dialect>(&self, connection: &mut D, mut producer: Producer) -> anyhow::Result<()> {
        loop {
            match self.offer(connection, &mut producer) {
                Obstacle::End => break,
                Obstacle::Broker => connection.exchange().await?,
                Obstacle::Consumers => exchange_until(connection, self.consumed.notified()).await?,
                Obstacle::Schedule(metronome, due) => exchange_until(connection, metronome.approach(due)).await?,
            }
            self.take_receipts(connection, &mut producer)?;
        }
        if self.plan.arguments.transaction.is_some_and(|size| !producer.sent.is_multiple_of(size.into())) {
            connection.outbox().push(&[D::COMMIT]);
        }
        while producer.settled < producer.sent || !connection.outbox().is_flushed() {
            connection.exchange().await?;
            self.take_receipts(connection, &mut producer)?;
        }
        Ok(())
    }

    /// Queues as many messages as may go now.
    fn offer<D: Dialect>(&self, connection: &mut D, producer: &mut Producer) -> Obstacle<'_> {
        let arguments = &self.plan.arguments;
        let (producers, now) = (u64::from(arguments.producers), Instant::now());
        let transaction = u64::from(arguments.transaction.unwrap_or(0));
        let has_receipts = arguments.persistent || transaction > 0;
        let window = u64::from(arguments.window);
        let share = if transaction > 0 && !D::PIPELINES_COMMITS { 0 } else { window / producers };
        let own_window = share.max(transaction).max(1);
        let lead = if has_receipts { window.max(MIN_LEAD).max(own_window * producers + 1) } else { window };
        let ceiling = self.slowest().map_or(u64::MAX, |received| received + lead);
        loop {
            let stamp = Stamp { producer: producer.number, sequence: producer.sent };
            let due = self.due(stamp);
            let has_ended = match arguments.count {
                Some(count) => self.position(stamp) >= count,
                // A backlog of what was due is still sent, or its latency would go unreported.
                None => due.unwrap_or(now) - self.started >= arguments.duration,
            };
            match self.metronome.as_ref().zip(due) {
                _ if has_ended => return Obstacle::End,
                _ if connection.outbox().bytes().len() >= BATCH_BYTES => return Obstacle::Broker,
                _ if producer.sent - producer.settled >= own_window => return Obstacle::Broker,
                _ if self.sent() >= ceiling => return Obstacle::Consumers,
                Some((metronome, due)) if due > now => return Obstacle::Schedule(metronome, due),
                _ => {}
            }
            if transaction > 0 && producer.sent.is_multiple_of(transaction) {
                connection.outbox().push(&[D::BEGIN]);
            }
            producer.publish(self.plan, connection, stamp);
            producer.settled += u64::from(!has_receipts);
            self.sent.update(|sent| sent + 1);
            if transaction > 0 && producer.sent.is_multiple_of(transaction) {
                connection.outbox().push(&[D::COMMIT]);
            }
        }
    }

    fn take_receipts(&self, connection: &mut impl Dialect, producer: &mut Producer) -> anyhow::Result<()> {
        let (arguments, now) = (&self.plan.arguments, Instant::now());
        // A producer has no subscription, so all that comes is receipts.
        connection.receive(|_| {
            let settled = producer.sent.min(producer.settled + u64::from(arguments.transaction.unwrap_or(1)));
            if arguments.mode == Mode::Fill {
                (producer.settled..settled)
                    .for_each(|sequence| self.time(Stamp { producer: producer.number, sequence }, now));
            }
            producer.settled = settled;
            Ok(false)
        })
    }

    /// Checks and acks messages until it is cancelled, or one is wrong.
    pub async fn consume(&self, connection: &mut impl Dialect, number: usize) -> anyhow::Result<()> {
        let plan = self.plan;
        if plan.arguments.mode == Mode::Drain {
            for destination in 0..plan.destinations.len() {
                connection.subscribe(plan, number, destination);
            }
        }
        let gets_all = plan.broadcasts() || plan.arguments.consumers == 1;
        let mut order = (!plan.arguments.any_order).then(|| Order::new(&plan.spread, gets_all));
        let wanted = plan.arguments.count.unwrap_or(u64::MAX);
        loop {
            connection.exchange().await?;
            let (now, mut all) = (Instant::now(), self.received.borrow_mut());
            let received = &mut all[if plan.broadcasts() { number } else { 0 }];
            connection.receive(|arrival| {
                let Arrival::Message(body) = arrival else { return Ok(false) };
                if received.count == wanted && plan.arguments.mode == Mode::Drain {
                    return Ok(false);
                }
                let stamp = plan.bodies.read(body)?;
                received.insert(stamp)?;
                order.as_mut().map_or(Ok(()), |order| order.check(stamp))?;
                self.time(stamp, now);
                Ok(plan.arguments.persistent)
            })?;
            self.consumed.notify_waiters();
        }
    }

    /// Its place among the messages of all producers, which take turns.
    fn position(&self, stamp: Stamp) -> u64 {
        stamp.sequence * u64::from(self.plan.arguments.producers) + stamp.producer as u64
    }

    /// When the offered rate calls for a message, whenever it could really be sent.
    #[inline]
    fn due(&self, stamp: Stamp) -> Option<Instant> {
        Some(self.metronome.as_ref()?.due(self.position(stamp)))
    }

    #[inline]
    fn time(&self, stamp: Stamp, now: Instant) {
        if let Some(due) = self.due(stamp) {
            self.latencies.borrow_mut().saturating_record((now - due).as_micros() as u64);
        }
    }
}

/// Serves a connection until it has news, or `event` happens.
async fn exchange_until(connection: &mut impl Dialect, event: impl Future<Output = ()>) -> anyhow::Result<()> {
    tokio::select! {
        biased;
        exchanged = connection.exchange() => exchanged,
        () = event => Ok(()),
    }
}
