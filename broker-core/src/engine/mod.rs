//! Queues, topics, subscriptions and every rule about messages. It knows no wire syntax.
//!
//! Whatever consumers take messages from is a [`Backlog`]: a queue, or a subscription to a topic. A backlog holds no
//! messages, only cursors ([`Lane`](lane::Lane)s) into the log's streams. A queue has streams of its own. All
//! subscriptions with one pattern and selector read the streams of one [`Feed`], so a publish costs the same however
//! many there are.

mod acks;
pub mod admin;
mod admission;
mod backlog;
mod client;
mod consumers;
mod contents;
mod dead_letters;
mod discards;
mod dispatch;
mod durables;
mod exchanges;
mod expiry;
mod feeds;
mod held_acks;
mod lane;
mod ledger;
mod logins;
mod notes;
pub mod offline;
mod outcome;
mod permissions;
mod plugins;
mod producers;
mod publish;
mod queues;
mod quotas;
mod restore;
mod retained;
mod routing;
mod runs;
mod schedule;
mod settings;
mod settle;
mod sharing;
mod stranded;
mod subscribe;
mod subscription;
mod temporary;
mod transactions;
mod upkeep;
mod upstream_replies;

pub(crate) use acks::Verdict;
pub(crate) use admission::store_refusal;
pub(crate) use backlog::MessageId;
pub(crate) use dispatch::{Delivery, Outlet};
pub(crate) use durables::{DurableName, Scope as DurableScope};
pub(crate) use feeds::FeedKey;
pub(crate) use held_acks::WAITING_BYTES;
pub(crate) use ledger::Topic as LedgerTopic;
pub use logins::SetAsideOutbox;
pub(crate) use producers::Producer;
pub(crate) use publish::{Draft, Stored};
pub(crate) use quotas::Reservation;
pub(crate) use runs::Runs;
pub(crate) use sharing::{Arrival, FOLLOWS, Mirror, OutboxMark};
pub(crate) use subscribe::{Durability, SubscribeRequest};
pub(crate) use subscription::{AckMode, ConsumerKey};
pub(crate) use temporary::{to_own_queue, to_reply_address};
pub(crate) use upstream_replies::{is_temporary, unwrap_reply_address};

use crate::log::{Log, News, StreamKey, Ticket};
use crate::map::{Map, Secret};
use crate::pattern::PatternMap;
use crate::refusal::Refusal;
use crate::store::{Fault, Outcome, Request, RequestId, StoredFile};
use crate::{Config, ConnectionId, Time};
use admin::Counters;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::{format, string::String, sync::Arc, vec::Vec};
use backlog::{Backlog, BacklogKey};
use feeds::{Feed, FeedName};
use slotmap::{SecondaryMap, SlotMap};
use subscription::{Consumer, Subscription, SubscriptionKey};

/// How many messages one call to [`Engine::dispatch`] may look at.
const STEPS_A_TURN: u32 = 16_384;
/// How many of them go to one backlog before the next has its turn.
const STEPS_A_BACKLOG: u32 = 2048;

/// What the layers above must hear of.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The client must go, for this reason.
    Evict(ConnectionId, Refusal),
    /// The store refused every message that was not yet synced, in these words.
    Refused(String),
    /// Something for the operator's log.
    Warning(String),
    /// A feed that has mirrors was created.
    FeedAdded(FeedKey),
    /// A feed that had mirrors is gone.
    FeedRemoved(FeedKey),
    /// A local consumer has finished with the message that a link borrowed under this id.
    LoanEnded { link: usize, id: Vec<u8>, verdict: Verdict },
}

pub(crate) struct Engine {
    pub config: Config,
    pub log: Log,
    pub now: Time,
    pub counters: Counters,
    /// Tells this store from every other. A wipe, an import or a repair renews it.
    pub store_id: String,
    /// Set whenever a waiting producer may have got room.
    pub has_freed_room: bool,
    secret: Secret,
    is_recovered: bool,
    /// The first snapshot, which reserves this run's sequence numbers.
    first_ticket: Ticket,
    next_seq: u64,
    /// Rises whenever a cached route may have become wrong.
    generation: u64,
    kept_routes: Vec<routing::Route>,
    backlogs: SlotMap<BacklogKey, Backlog>,
    /// By name, without the `/queue/`.
    queues: Map<Arc<str>, BacklogKey>,
    durables: Map<DurableName, BacklogKey>,
    temporary_queues: Map<u64, BacklogKey>,
    feeds: SlotMap<FeedKey, Feed>,
    feed_names: Map<FeedName, FeedKey>,
    exchanges: Map<String, exchanges::Router>,
    /// The traffic of the topics that were used lately.
    topics: Map<String, routing::TopicTraffic>,
    readers: SecondaryMap<StreamKey, settle::Readers>,
    clients: SecondaryMap<ConnectionId, client::Client>,
    client_ids: Map<(String, String), ConnectionId>,
    subscriptions: SlotMap<SubscriptionKey, Subscription>,
    consumers: SlotMap<ConsumerKey, Consumer>,
    /// The subscriptions of a client that take from the backlog with an id: where an ack can belong.
    ack_routes: Map<(ConnectionId, u64), VecDeque<SubscriptionKey>>,
    queue_patterns: PatternMap<SubscriptionKey>,
    /// The backlogs that may have work to do.
    awake: VecDeque<BacklogKey>,
    awake_feeds: Vec<FeedKey>,
    /// The backlogs that wait for the next sync.
    held: BTreeSet<BacklogKey>,
    default_settings: Arc<crate::config::Settings>,
    scheduler: schedule::Scheduler,
    retained: BacklogKey,
    outboxes: Vec<BacklogKey>,
    /// The queues that had messages before they were shared, each with its link.
    stranded: BTreeMap<BacklogKey, usize>,
    ledger: ledger::Ledger,
    quotas: quotas::Quotas,
    plugins: plugins::Plugins,
    changes: notes::Changes,
    upkeep: upkeep::Upkeep,
    scratch: publish::Scratch,
    notices: VecDeque<Notice>,
}

fn new_store_id(secret: Secret) -> String {
    format!("{:016x}{:016x}", secret.token("store", 0), secret.token("store", 1))
}

impl Engine {
    pub fn new(config: Config, secret: Secret, now: Time) -> Self {
        Self {
            log: Log::new(&config, secret, now.monotonic_ms),
            config,
            now,
            counters: Counters::default(),
            store_id: new_store_id(secret),
            has_freed_room: false,
            secret,
            is_recovered: false,
            first_ticket: Ticket::default(),
            next_seq: 1,
            generation: 1,
            kept_routes: Vec::new(),
            backlogs: SlotMap::default(),
            queues: secret.map(),
            durables: secret.map(),
            temporary_queues: secret.map(),
            feeds: SlotMap::default(),
            feed_names: secret.map(),
            exchanges: secret.map(),
            topics: secret.map(),
            readers: SecondaryMap::new(),
            clients: SecondaryMap::new(),
            client_ids: secret.map(),
            subscriptions: SlotMap::default(),
            consumers: SlotMap::default(),
            ack_routes: secret.map(),
            queue_patterns: PatternMap::new(secret),
            awake: VecDeque::new(),
            awake_feeds: Vec::new(),
            held: BTreeSet::new(),
            default_settings: Arc::default(),
            scheduler: schedule::Scheduler::default(),
            retained: BacklogKey::default(),
            outboxes: Vec::new(),
            stranded: BTreeMap::new(),
            ledger: ledger::Ledger::new(secret),
            quotas: quotas::Quotas::new(secret),
            plugins: plugins::Plugins::default(),
            changes: notes::Changes::default(),
            upkeep: upkeep::Upkeep::default(),
            scratch: publish::Scratch::default(),
            notices: VecDeque::new(),
        }
    }

    pub fn recover(&mut self, files: Vec<StoredFile>) -> Result<(), Fault> {
        self.log.recover(files)?;
        self.hear_log()
    }

    pub fn is_recovered(&self) -> bool {
        self.is_recovered
    }

    /// Whether clients can be served. A store that is too full for the first snapshot must still be drained.
    pub fn is_ready(&self) -> bool {
        self.is_recovered && (self.log.is_synced(self.first_ticket) || self.log.stuck().is_some())
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        self.log.set_time(now.monotonic_ms);
    }

    pub fn handle_store(&mut self, request: RequestId, outcome: Outcome) -> Result<(), Fault> {
        self.log.handle(request, outcome)?;
        self.has_freed_room = true;
        self.hear_log()
    }

    fn hear_log(&mut self) -> Result<(), Fault> {
        while let Some(news) = self.log.poll_news() {
            match news {
                News::Recovered(file, notes) => self.restore(file, &notes)?,
                News::Readable(stream) => self.wake_waiters(stream),
                News::Synced => self.batch_synced(),
                News::Refused { cause, voided } => self.batch_refused(cause, voided),
            }
        }
        Ok(())
    }

    /// Delivers what can be delivered, and does the backlogs' other work, for a bounded number of steps.
    pub fn dispatch(&mut self, outlet: &mut impl Outlet) {
        self.has_freed_room |= self.plugins.pacing.is_due(self.now.monotonic_ms);
        self.run_timers();
        self.run_scheduler();
        self.wake_feeds();
        let mut steps = STEPS_A_TURN;
        while steps > 0
            && !outlet.has_had_enough()
            && let Some(key) = self.awake.pop_front()
        {
            let Some(backlog) = self.backlogs.get_mut(key) else { continue };
            backlog.is_awake = false;
            if key == self.scheduler.backlog {
                // What was read back for it may not stay in memory past this turn.
                self.scheduler.wake();
                self.run_scheduler();
                self.wake_feeds();
                continue;
            }
            let mut left = STEPS_A_BACKLOG;
            self.bury_condemned(key, &mut left);
            self.forward_stranded(key, &mut left);
            self.serve(key, outlet, &mut left);
            self.drop_overflow(key, &mut left);
            self.sweep_expired(key, &mut left);
            if left == 0 {
                self.wake(key);
            }
            steps = steps.saturating_sub(1 + STEPS_A_BACKLOG - left);
        }
    }

    /// Ends a turn: frees memory, and hands what has gathered to the store. `buffered` is what connections hold.
    pub fn flush(&mut self, buffered: u64) {
        self.log.set_memory_elsewhere(buffered + self.scheduler.footprint() + self.upkeep.transaction_bytes);
        self.has_freed_room |= self.log.relieve();
        self.log.resume_compaction();
        if let Some(scope) = self.log.due() {
            self.seal(scope);
        }
    }

    pub fn poll_request(&mut self) -> Option<Request> {
        self.log.poll_request()
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// When there is work again, on the monotonic clock.
    pub fn deadline_ms(&self) -> Option<u64> {
        if !self.awake.is_empty() || !self.awake_feeds.is_empty() || !self.notices.is_empty() {
            return Some(self.now.monotonic_ms);
        }
        let wall = [self.upkeep.next_timer_ms(), self.next_due_ms()].map(|at| at.map(|at| self.monotonic(at)));
        let monotonic = [
            self.log.seal_at_ms(),
            self.log.compaction_due_ms(),
            self.upkeep.tick_at_ms,
            self.plugins.pacing.resume_at_ms,
        ];
        wall.into_iter().chain(monotonic).flatten().min()
    }

    /// The monotonic time of a wall-clock time, or a sooner one, since the wall clock may jump.
    pub fn monotonic(&self, unix_ms: u64) -> u64 {
        self.now.monotonic_ms + unix_ms.saturating_sub(self.now.unix_ms).min(60_000)
    }
}
