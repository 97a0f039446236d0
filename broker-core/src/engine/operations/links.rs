//! What a link asks of the engine: its outbox, its mirrors, and what comes down them.

use crate::ConnectionId;
use crate::engine::backlogs::Kind;
use crate::engine::definitions::is_outbox;
use crate::engine::publish::Publisher;
use crate::engine::{AckMode, Arrival, Effect, Engine, FactKind, FeedKey, Mirror, Subscribe, SubscriptionId};
use crate::message::{Address, Message};
use crate::refusal::Refusal;
use alloc::vec::Vec;
use smallvec::SmallVec;

/// Where each of an outbox's lanes ended at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct OutboxMark(SmallVec<[u64; 2]>);

impl Engine {
    /// Whether a message to this address crosses a link.
    pub fn is_shared(&self, address: Address<'_>) -> bool {
        address.subject().is_some_and(|(space, name)| self.catalog.links_sharing(space, &name).next().is_some())
    }

    pub fn outbox_len(&self, link: usize) -> u64 {
        self.catalog.outboxes().get(link).map_or(0, |&key| self.backlogs[key].depth(self.log()).messages())
    }

    /// The messages in all outboxes, whatever their links and logins.
    pub fn unsent_messages(&self) -> u64 {
        let outboxes = self.catalog.queues().filter(|(name, _)| is_outbox(name));
        outboxes.map(|(_, key)| self.backlogs[key].depth(self.log()).messages()).sum()
    }

    pub fn has_ready_in_outbox(&self, link: usize) -> bool {
        self.backlogs[self.catalog.outboxes()[link]].depth(self.log()).ready > 0
    }

    pub fn mark_outbox(&self, link: usize) -> OutboxMark {
        OutboxMark(
            self.backlogs[self.catalog.outboxes()[link]].lanes().iter().map(|lane| lane.end(self.log())).collect(),
        )
    }

    /// Whether all that an outbox held at a mark has left it.
    pub fn has_outbox_passed(&self, link: usize, mark: &OutboxMark) -> bool {
        let lanes = self.backlogs[self.catalog.outboxes()[link]].lanes();
        lanes.iter().zip(&mark.0).all(|(lane, &end)| lane.settled().floor() >= end)
    }

    /// The key of the fact that says as which user a link syncs.
    pub fn upstream_user_key(&self, link: usize) -> Vec<u8> {
        let config = &self.config.links[link];
        FactKind::User.key(&[config.name.as_bytes(), config.login.as_deref().unwrap_or_default().as_bytes()])
    }

    /// Starts delivering a link's outbox to its connection, from the oldest message. The link keeps its own window.
    pub fn open_outbox(&mut self, client: ConnectionId, link: usize) {
        let (channel, ack) = (self.consumers.open_channel(client).expect("it is the first"), AckMode::Individual);
        let request = Subscribe { channel, name: "outbox", ack, prefetch: Some(u32::MAX), ..Subscribe::default() };
        let id = self.consumers.create_unlimited(client, &request);
        self.consumers.attach(&mut self.backlogs, &mut self.commit, id, self.catalog.outboxes()[link], false);
    }

    pub fn mirrors_mut(&mut self, feed: FeedKey) -> &mut [Mirror] {
        self.catalog.mirrors_mut(feed)
    }

    /// Whether the upstreams have all that a subscription needs of them; `None` if it has ended.
    pub fn is_mirrored(&self, client: ConnectionId, id: SubscriptionId) -> Option<bool> {
        self.consumers.is_own(client, id).then(|| {
            let feeds = self.consumers.backlogs_of(id).filter_map(|key| self.backlogs[key].feed());
            let mut mirrors = feeds.flat_map(|feed| self.catalog.mirrors(feed));
            mirrors.all(|mirror| mirror.is_established && self.commit.log().is_synced(mirror.established_in))
        })
    }

    /// The id of the durable subscription that a client's subscription reads. One that is made anew has another.
    pub fn durable_id(&self, client: ConnectionId, id: SubscriptionId) -> Option<u64> {
        let key = self.consumers.is_own(client, id).then(|| self.consumers.backlogs_of(id).next())??;
        matches!(self.backlogs[key].kind(), Kind::Durable(..)).then(|| self.backlogs[key].id())
    }

    /// Gives a feed what came down one of its mirrors. If that is tentative, the upstream's ack must wait for the batch.
    pub fn receive(&mut self, feed: FeedKey, mirror: &Mirror, arrival: &Arrival<'_>) -> Result<Effect, Refusal> {
        Publisher::receive(&mut self.parts(), feed, mirror, arrival)
    }

    /// Takes the reply to a request that crossed a link.
    pub fn receive_reply(&mut self, message: Message<'_>) {
        let (publisher, mut parts) = self.publishing();
        publisher.receive_reply(&mut parts, message);
    }

    /// Discards a feed's borrowed messages that no consumer has been sent, since the upstream has taken them back.
    pub fn discard_borrowed(&mut self, feed: FeedKey) {
        self.backlogs.discard_borrowed(&mut self.commit, feed);
    }
}
