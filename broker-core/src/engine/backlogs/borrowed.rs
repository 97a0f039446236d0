//! Messages that a link has borrowed from a queue upstream. They stay in that queue until a local consumer settles them.

use super::Backlogs;
use super::lane::Span;
use crate::engine::commit::{Commit, FactKind};
use crate::engine::keys::{BacklogKey, FeedKey};
use crate::engine::notice::{Notice, Settlement};
use crate::map::Map;
use alloc::{boxed::Box, vec::Vec};

#[derive(Debug)]
pub(super) struct Borrowed {
    link: usize,
    /// The upstream's id for each position.
    ids: Map<u64, Vec<u8>>,
    /// Whether the upstream dead-letters whatever is NACKed, as ActiveMQ does.
    is_nack_final: bool,
}

impl Backlogs {
    /// Notes that the feed's next message is borrowed under this id. Says false if a consumer has it already, which
    /// happens when the upstream sends everything again after a cut.
    pub fn borrow_next(
        &mut self,
        commit: &Commit,
        key: FeedKey,
        (link, is_nack_final): (usize, bool),
        id: &[u8],
        is_redelivered: bool,
    ) -> bool {
        let feed = &mut self.feeds[key];
        let position = commit.log().stream(feed.main_stream()).end;
        let borrowed =
            feed.borrowed.get_or_insert_with(|| Box::new(Borrowed { link, ids: self.secret.map(), is_nack_final }));
        if is_redelivered && borrowed.ids.values().any(|known| known == id) {
            return false;
        }
        borrowed.is_nack_final = is_nack_final;
        borrowed.ids.insert(position, id.into());
        for backlog in feed.online().iter().filter(|_| is_redelivered) {
            self.backlogs[backlog].lanes[0].mark_returned(position..position + 1);
        }
        true
    }

    /// Whether a backlog must redeliver its borrowed messages itself, since the upstream would not.
    pub(super) fn retries_borrowed(&self, key: BacklogKey) -> bool {
        let borrowed = self.backlogs[key].feed().and_then(|feed| self.feeds[feed].borrowed.as_ref());
        borrowed.is_some_and(|borrowed| borrowed.is_nack_final)
    }

    /// Tells the link what a consumer has said of borrowed messages. Says whether these were borrowed.
    #[inline]
    pub(super) fn settle_borrowed(&mut self, commit: &mut Commit, span: &Span, settlement: Settlement) -> bool {
        let feed = self.backlogs.get(span.backlog).and_then(|backlog| backlog.feed());
        let Some(borrowed) = feed.and_then(|feed| self.feeds[feed].borrowed.as_mut()) else { return false };
        let link = borrowed.link;
        for id in span.positions.clone().filter_map(|position| borrowed.ids.remove(&position)) {
            if settlement == Settlement::Ack {
                // Stored with the consumer's ack, so that it settles the redelivery if the link is cut first.
                let key = FactKind::Received.key(&[self.config.links[link].name.as_bytes(), &id]);
                commit.remember(&key, Some(commit.now().unix_ms));
            }
            self.notices.push_back(Notice::BorrowedSettled { link, id, settlement });
        }
        true
    }

    /// Discards a feed's borrowed messages that no consumer has been sent, since the upstream has taken them back.
    pub fn discard_borrowed(&mut self, commit: &mut Commit, key: FeedKey) {
        let Some(feed) = self.feeds.get_mut(key) else { return };
        let (Some(backlog), Some(borrowed)) = (feed.online().first(), &mut feed.borrowed) else { return };
        let lane = &self.backlogs[backlog].lanes[0];
        let positions = lane.delivered_end..lane.end(commit.log());
        borrowed.ids.retain(|&position, _| position < positions.start);
        self.settle(commit, &Span { backlog, lane: 0, positions, body_bytes: 0 });
    }
}
