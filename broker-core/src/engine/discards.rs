//! Counts the messages that are discarded, and tells the host of them, so that none vanishes in silence.

use super::backlog::{Backlog, BacklogKey, Kind};
use super::{Engine, Notice};
use crate::excerpt::Excerpt;
use alloc::{format, string::String};

impl Backlog {
    /// Names it in the log.
    fn log_name(&self) -> String {
        match &self.kind {
            Kind::Queue(queue) => format!("the queue {}", Excerpt(&queue.name)),
            Kind::Durable { name, .. } => format!("the durable subscription {}", Excerpt(&name.name)),
            Kind::Temporary { .. } => "a temporary queue".into(),
            _ => "a subscription that is not durable".into(),
        }
    }
}

impl Engine {
    /// Removes a backlog, and reports the messages that go with it.
    pub(super) fn discard_backlog(&mut self, key: BacklogKey, reason: &str) {
        let backlog = &self.backlogs[key];
        let messages = backlog.depth(&self.log).messages().saturating_sub(backlog.leaving.messages);
        self.report_discard(key, messages, reason);
        self.remove_backlog(key);
    }

    /// Counts and logs messages that are discarded at one stroke.
    pub(super) fn report_discard(&mut self, key: BacklogKey, messages: u64, reason: &str) {
        let backlog = &mut self.backlogs[key];
        backlog.counters.dropped += messages;
        self.counters.dropped += messages;
        if messages > 0 {
            let (name, noun) = (backlog.log_name(), if messages == 1 { "message" } else { "messages" });
            self.notices.push_back(Notice::Warning(format!("discarded {messages} {noun} of {name}: {reason}")));
        }
    }

    /// Logs a message that a backlog's settings discard: the first, the tenth, the hundredth and so on.
    pub(super) fn report_policy_discard(&mut self, key: BacklogKey, reason: &str) {
        let backlog = &mut self.backlogs[key];
        backlog.discarded_by_policy += 1;
        let count = backlog.discarded_by_policy;
        if count == 10_u64.pow(count.ilog10()) {
            let name = backlog.log_name();
            self.notices.push_back(Notice::Warning(format!("discarded a message of {name}, {count} so far: {reason}")));
        }
    }
}
