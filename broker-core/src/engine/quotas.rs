//! What each authenticated user has caused the broker to hold.

use super::Engine;
use super::backlog::{BacklogKey, Kind};
use super::publish::Stored;
use super::routing::Target;
use crate::ConnectionId;
use crate::config::Limits;
use crate::excerpt::Excerpt;
use crate::log::{Keeping, Log, StreamKey};
use crate::map::{Map, Secret};
use crate::message::{Flags, Message};
use crate::refusal::{Code, Refusal, Wait};
use alloc::{format, string::String, vec::Vec};
use slotmap::{SecondaryMap, SlotMap};

slotmap::new_key_type! { pub(crate) struct AccountKey; }

/// A connection gathers this much before it tells its account, which keeps a lookup off the path of each message.
const CHARGE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Quota {
    Destinations,
    Durables,
    Producers,
    Bytes,
}

#[derive(Debug)]
struct Account {
    name: String,
    used: [u64; 4],
    connections: u64,
}

/// Bytes that a connection has put in one stream.
#[derive(Debug, Default)]
pub(super) struct Charge {
    pub stream: StreamKey,
    pub bytes: u64,
}

impl Charge {
    /// Adds bytes, unless that would make it time to tell the account.
    #[inline]
    pub fn try_add(&mut self, bytes: u64, limits: &Limits) -> bool {
        let fits = self.bytes + bytes < CHARGE_BYTES.min(limits.user_bytes / 1024);
        self.bytes += if fits { bytes } else { 0 };
        fits
    }
}

/// Bytes that count against an account before they are a message.
#[derive(Debug, Default)]
pub(crate) struct Reservation {
    account: Option<AccountKey>,
    bytes: u64,
}

/// What some messages would add to their sender's account, all told.
pub(super) struct Demand {
    bytes: u64,
    /// The topics that would get their first retained message.
    topics: Map<Vec<u8>, ()>,
    /// The ledger's keys of the producers that are new.
    pub producers: Map<Vec<u8>, ()>,
}

impl Demand {
    pub fn new(secret: Secret) -> Self {
        Self { bytes: 0, topics: secret.map(), producers: secret.map() }
    }
}

pub(super) struct Quotas {
    accounts: SlotMap<AccountKey, Account>,
    names: Map<String, AccountKey>,
    /// Each user's part of what each stream holds.
    pub charges: Map<(StreamKey, AccountKey), u64>,
    /// The charges that the next batch has to store.
    pub changed: Map<(StreamKey, AccountKey), ()>,
}

impl Quotas {
    pub fn new(secret: Secret) -> Self {
        Self { accounts: SlotMap::default(), names: secret.map(), charges: secret.map(), changed: secret.map() }
    }

    /// The account with this name, which is kept at least until `close`.
    pub fn open(&mut self, name: &str) -> AccountKey {
        let key = self.account(name);
        self.accounts[key].connections += 1;
        key
    }

    pub fn close(&mut self, account: Option<AccountKey>) {
        if let Some(account) = account.and_then(|key| self.accounts.get_mut(key)) {
            account.connections -= 1;
        }
    }

    pub fn account(&mut self, name: &str) -> AccountKey {
        let new = || self.accounts.insert(Account { name: name.into(), used: [0; 4], connections: 0 });
        *self.names.get_or_insert_with(name.into(), new)
    }

    pub fn name(&self, account: Option<AccountKey>) -> Option<&str> {
        Some(&self.accounts.get(account?)?.name)
    }

    /// Whether the account has room for one more.
    pub fn check(&self, account: Option<AccountKey>, quota: Quota, limits: &Limits) -> Result<(), Refusal> {
        self.check_amount(account, quota, 1, limits)
    }

    fn check_amount(
        &self,
        account: Option<AccountKey>,
        quota: Quota,
        more: u64,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        let Some(account) = account.and_then(|key| self.accounts.get(key)) else { return Ok(()) };
        let (limit, what) = match quota {
            Quota::Destinations => (limits.user_destinations, "destinations"),
            Quota::Durables => (limits.user_durables, "durable subscriptions"),
            Quota::Producers => (limits.user_producers, "producer ids"),
            Quota::Bytes => (limits.user_bytes, "stored bytes"),
        };
        if more == 0 || account.used[quota as usize] + more <= limit {
            return Ok(());
        }
        let user = Excerpt(&account.name);
        Err(Code::Limit.because(format!("the user {user} has reached the limit of {limit} {what} for one user")))
    }

    pub fn add(&mut self, account: Option<AccountKey>, quota: Quota, amount: i64) {
        if let Some(account) = account.and_then(|key| self.accounts.get_mut(key)) {
            account.used[quota as usize] = account.used[quota as usize].saturating_add_signed(amount);
        }
    }

    pub fn release(&mut self, account: Option<AccountKey>, kind: &Kind) {
        self.add(account, quota_of(kind), -1);
    }

    pub fn charge(&mut self, account: Option<AccountKey>, charge: Charge) {
        if let Some(key) = account.filter(|_| charge.bytes > 0) {
            *self.charges.get_or_default((charge.stream, key)) += charge.bytes;
            self.changed.insert((charge.stream, key), ());
            self.add(account, Quota::Bytes, charge.bytes as i64);
        }
    }

    /// Takes a stored charge, which replaces any before it.
    pub fn restore(&mut self, user: &str, Charge { stream, bytes }: Charge) {
        let account = self.account(user);
        let before = self.charges.insert((stream, account), bytes).unwrap_or(0);
        self.add(Some(account), Quota::Bytes, (bytes as i64).wrapping_sub(before as i64));
    }

    /// Adds a message to what a connection has gathered, and passes that on when it is time.
    #[inline]
    pub fn gather(&mut self, account: AccountKey, gathered: &mut Charge, message: Charge, limits: &Limits) {
        if gathered.stream != message.stream {
            self.charge(Some(account), core::mem::replace(gathered, Charge { bytes: 0, ..message }));
        }
        if !gathered.try_add(message.bytes, limits) {
            self.charge(
                Some(account),
                Charge { bytes: core::mem::take(&mut gathered.bytes) + message.bytes, ..message },
            );
        }
    }

    /// Shares what each stream has freed among its senders, in proportion, and forgets accounts that hold nothing.
    pub fn refund(&mut self, log: &Log) {
        let mut charged = SecondaryMap::<StreamKey, u64>::new();
        for (&(stream, _), bytes) in self.charges.iter().filter(|((stream, _), _)| log.streams().contains_key(*stream))
        {
            charged.entry(stream).into_iter().for_each(|sum| *sum.or_default() += bytes);
        }
        self.charges.retain(|&(stream, account), bytes| {
            let held = log.streams().get(stream).map_or(0, |stream| stream.footprint());
            let sum = charged.get(stream).copied().unwrap_or(1).max(1);
            let left = (u128::from(*bytes) * u128::from(held.min(sum)) / u128::from(sum)) as u64;
            let used = &mut self.accounts[account].used[Quota::Bytes as usize];
            *used = used.saturating_sub(*bytes - left);
            if core::mem::replace(bytes, left) != left {
                self.changed.insert((stream, account), ());
            }
            left > 0
        });
        self.changed
            .retain(|&(stream, _), ()| log.streams().get(stream).is_some_and(|it| it.keeping == Keeping::Journal));
        let unstored: SecondaryMap<_, _> = self.changed.keys().map(|&(_, account)| (account, ())).collect();
        self.names.retain(|_, &mut key| {
            let Account { connections, used, .. } = self.accounts[key];
            let is_needed = connections > 0 || used != [0; 4] || unstored.contains_key(key);
            is_needed || self.accounts.remove(key).is_none()
        });
    }
}

fn quota_of(kind: &Kind) -> Quota {
    if matches!(kind, Kind::Durable { .. }) { Quota::Durables } else { Quota::Destinations }
}

impl Engine {
    /// Whether an account has room for a message in the targets in `scratch.chosen`.
    #[inline]
    pub(super) fn admit_to_quota(&mut self, account: Option<AccountKey>, message: &Message<'_>) -> Result<(), Refusal> {
        let Some(used) = account.and_then(|key| self.quotas.accounts.get(key)).map(|it| &it.used) else {
            return Ok(());
        };
        let fits = used[Quota::Bytes as usize] + message.encoded_len() as u64 <= self.config.limits.user_bytes;
        if fits && !message.flags.has(Flags::RETAIN) { Ok(()) } else { self.check_quotas(account, message) }
    }

    #[cold]
    fn check_quotas(&mut self, account: Option<AccountKey>, message: &Message<'_>) -> Result<(), Refusal> {
        let mut demand = Demand::new(self.secret);
        self.add_demand(&mut demand, message);
        self.admit_demand(account, &demand)
    }

    /// Counts what a message would take in the targets in `scratch.chosen`.
    pub(super) fn add_demand(&self, demand: &mut Demand, message: &Message<'_>) {
        let is_plain = |target: &Target| matches!(*target, Target::Feed(feed) if !self.feeds[feed].name.is_durable);
        if !self.scratch.chosen.iter().all(is_plain) {
            demand.bytes += message.encoded_len() as u64;
        }
        if self.retains_new_topic(message) {
            demand.topics.insert(message.destination.into(), ());
        }
    }

    pub(super) fn admit_demand(&mut self, account: Option<AccountKey>, demand: &Demand) -> Result<(), Refusal> {
        let limits = &self.config.limits;
        self.quotas.check_amount(account, Quota::Destinations, demand.topics.len() as u64, limits)?;
        self.quotas.check_amount(account, Quota::Producers, demand.producers.len() as u64, limits)?;
        match self.quotas.check_amount(account, Quota::Bytes, demand.bytes, limits) {
            Err(refusal) if demand.bytes > limits.user_bytes => Err(Code::TooLarge.because(refusal.message)),
            Err(refusal) => {
                // What has been consumed is refunded only at a tick.
                self.plan_tick();
                Err(refusal.after(Wait::ForRoom))
            }
            Ok(()) => Ok(()),
        }
    }

    /// Lets a send pass its user's quota of bytes, if the client's held acks free some of that quota.
    #[inline]
    pub(super) fn waive_quota(&self, admitted: Result<(), Refusal>, id: ConnectionId) -> Result<(), Refusal> {
        admitted.or_else(|refusal| {
            let (client, most) =
                (&self.clients[id], self.config.limits.user_bytes.saturating_add(super::WAITING_BYTES as u64));
            let is_waived = client.account.is_some_and(|account| {
                self.quotas.accounts[account].used[Quota::Bytes as usize] < most
                    && client.held_acks.streams().any(|stream| self.quotas.charges.contains_key(&(stream, account)))
            });
            if refusal.wait == Wait::ForRoom && is_waived { Ok(()) } else { Err(refusal) }
        })
    }

    /// Counts more of a body that will have `total` bytes against a client's account, until `unreserve`.
    pub fn reserve(
        &mut self,
        id: crate::ConnectionId,
        held: &mut Reservation,
        bytes: u64,
        total: u64,
    ) -> Result<(), Refusal> {
        let account = self.clients.get(id).and_then(|client| client.account);
        // One that could not be finished does not begin, or several could each wait for the room that the others hold.
        let rest = if total > self.config.limits.user_bytes { total } else { total.saturating_sub(held.bytes) };
        self.admit_demand(account, &Demand { bytes: if bytes > 0 { rest } else { 0 }, ..Demand::new(self.secret) })?;
        self.quotas.add(account, Quota::Bytes, bytes as i64);
        *held = Reservation { account, bytes: held.bytes + bytes };
        Ok(())
    }

    pub fn unreserve(&mut self, held: &mut Reservation) {
        let Reservation { account, bytes } = core::mem::take(held);
        self.quotas.add(account, Quota::Bytes, -(bytes as i64));
        self.has_freed_room = true;
    }

    /// The account of the user who sent a message.
    pub(super) fn sender_of(&mut self, message: &Message<'_>) -> Option<AccountKey> {
        let user = message.header("user-id").filter(|_| self.config.authenticate)?;
        Some(self.quotas.account(str::from_utf8(&user).ok()?))
    }

    /// Deposits a message that the broker passes on. Its sender still pays, or a delay would be a way round the quota.
    pub(super) fn deposit_again(&mut self, message: &Message<'_>, hold: bool) -> Stored {
        let sender = self.sender_of(message);
        let stored = self.deposit(message, hold, sender);
        self.last_charge(message).into_iter().for_each(|charge| self.quotas.charge(sender, charge));
        stored
    }

    pub(super) fn set_owner(&mut self, key: BacklogKey, owner: Option<AccountKey>) {
        self.backlogs[key].owner = owner;
        self.quotas.add(owner, quota_of(&self.backlogs[key].kind), 1);
    }
}
