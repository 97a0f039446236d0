//! Advisories of temporary destinations. The client refuses to send to one that it has not been told of.
//!
//! Any other advisory topic takes consumers, and stays silent.

use std::collections::BTreeMap;
use std::ops::{RangeBounds, RangeInclusive};

use mantou_core::Code;
use mantou_core::session::{Session, Temporary};

use super::login::Login;
use crate::addresses::Shown;
use crate::exception::Result;
use crate::outbound::made_up_id;
use crate::wire::Writer;
use crate::wire::command::ConsumerInfo;
use crate::wire::ids::{Destination, DestinationKind, Endpoint};
use crate::wire::message::{Advice, Headers, Message};

const PREFIX: &str = "ActiveMQ.Advisory.";
const OF_QUEUES: &str = "ActiveMQ.Advisory.TempQueue";
const OF_TOPICS: &str = "ActiveMQ.Advisory.TempTopic";
/// Each watcher is told of every temporary destination. The client needs one, and its DestinationSource two more.
const MAX_WATCHERS: usize = 16;

#[derive(Debug, Default)]
pub struct Advisories {
    /// The topics that each consumer has asked for.
    watchers: BTreeMap<Endpoint, Vec<&'static str>>,
    sent: u64,
}

pub fn is_advisory(destination: Destination<'_>) -> bool {
    destination.kind == DestinationKind::Topic && destination.name.0.starts_with(PREFIX.as_bytes())
}

impl Advisories {
    /// Tells a new consumer of what exists. That comes before the answer, so the client knows once it has connected.
    pub fn add(&mut self, session: &mut Session<'_>, login: &Login, info: &ConsumerInfo<'_>) -> Result<()> {
        let name = info.destination.name.to_text();
        let topics: Vec<_> =
            [OF_QUEUES, OF_TOPICS].into_iter().filter(|&topic| name.split(',').any(|part| part == topic)).collect();
        if topics.is_empty() || self.watchers.contains_key(&info.id) {
            return Ok(());
        }
        if self.watchers.len() >= MAX_WATCHERS {
            return Err(Code::Limit
                .because(format!("this connection has {MAX_WATCHERS} consumers of advisories, the limit"))
                .into());
        }
        self.watchers.insert(info.id, topics);
        for temporary in session.watch_temporaries()? {
            self.tell(session, login, info.id..=info.id, &temporary, true);
        }
        Ok(())
    }

    pub fn remove(&mut self, consumers: &RangeInclusive<Endpoint>) {
        self.watchers.retain(|watcher, _| !consumers.contains(watcher));
    }

    pub fn tell_all(&mut self, session: &mut Session<'_>, login: &Login, temporary: &Temporary, exists: bool) {
        self.tell(session, login, .., temporary, exists);
    }

    fn tell(
        &mut self,
        session: &mut Session<'_>,
        login: &Login,
        whom: impl RangeBounds<Endpoint>,
        temporary: &Temporary,
        exists: bool,
    ) {
        let topic = if temporary.is_topic() { OF_TOPICS } else { OF_QUEUES };
        let (from, subject) = (
            Shown::new(DestinationKind::Topic, topic),
            Shown::temporary(&temporary.name_for(login.user()), temporary.is_topic()),
        );
        for (&watcher, _) in self.watchers.range(whom).filter(|(_, topics)| topics.contains(&topic)) {
            self.sent += 1;
            let headers = Headers { id: made_up_id(login.connection_id(), self.sent), ..Headers::default() };
            let advice = Some(Advice { destination: subject.destination(), is_removed: !exists });
            let message = Message { advice, ..Message::new(from.destination(), headers) };
            session.write(|bytes| Writer(bytes).dispatch(login.id_of(watcher), &message));
        }
    }
}
