//! Reads a topic's table, from disk if need be.

use super::browse::{MAX_PAGE, PAGE_BYTES, describe_message};
use super::listing::check_limit;
use super::{Driver, Message, Operator, Result};
use crate::engine::Engine;
use crate::excerpt::Excerpt;
use crate::log::Load;
use crate::pattern::Space;
use crate::refusal::Code;
use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};
use core::{mem, task::Poll};

impl<D: Driver> Operator<D> {
    /// Up to `limit` entries, oldest first, with the first `body_bytes` of each, and the `after` of the next page if
    /// there is one.
    pub async fn entries(
        &self,
        topic: String,
        after: Option<String>,
        limit: u32,
        body_bytes: usize,
    ) -> Result<(Vec<Message>, Option<String>)> {
        let (limit, after) = (check_limit(limit, MAX_PAGE)?, after.unwrap_or_else(|| "0".into()));
        let invalid = |_| Code::Invalid.because(format!("{} is not the `next` of a page", Excerpt(&after)));
        let mut version = after.parse::<u64>().map_err(invalid)?;
        let (mut page, mut page_bytes) = (Vec::new(), 0);
        let read = move |engine: &mut Engine| {
            let topic = topic.strip_prefix(Space::Topic.prefix()).unwrap_or(&topic);
            while let Some((next, key, place)) = engine.tables().entry_after(engine.backlogs(), topic, version) {
                if page.len() == limit || page_bytes >= PAGE_BYTES {
                    return Poll::Ready((mem::take(&mut page), Some(version.to_string())));
                }
                let stream = engine.backlogs()[key].lane(place).stream();
                if engine.log().peek(stream, place.position).is_some() {
                    page_bytes += page.push_mut(describe_message(engine, key, place, body_bytes)).size;
                } else if matches!(engine.commit_mut().log_mut().load(stream, place.position, true), Load::Pending) {
                    return Poll::Pending;
                }
                version = next;
            }
            Poll::Ready((mem::take(&mut page), None))
        };
        self.poll_engine(read).await
    }
}
