//! One plugin at work: its instance, which is replaced after a failure, and its counts.

use super::{Input, Plugin, Rewrite, guest::Guest, verdict::Verdict};
use crate::refusal::{Code, Refusal};
use alloc::{boxed::Box, format, string::String};

/// What a plugin has done since the broker started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// How often it was shown a message.
    pub calls: u64,
    /// Calls that rewrote or rerouted the message.
    pub changed: u64,
    /// Calls that rejected it.
    pub rejected: u64,
    /// Calls that trapped, passed a limit or answered nonsense.
    pub failed: u64,
    /// The time that all its calls took.
    pub busy_ns: u64,
    /// What went wrong last.
    pub last_failure: Option<String>,
}

pub(crate) struct Runner {
    pub plugin: Plugin,
    pub statistics: Statistics,
    guest: Option<Guest>,
}

/// How one call ended.
pub(crate) struct Call {
    pub verdict: Result<Option<Box<Rewrite>>, Refusal>,
    pub has_failed: bool,
    pub took_ns: u64,
}

impl Runner {
    pub fn new(plugin: Plugin) -> Self {
        Self { plugin, statistics: Statistics::default(), guest: None }
    }

    #[inline]
    pub fn check(&mut self, input: &Input<'_>) -> Call {
        let started_ns = self.plugin.module.clock_ns();
        let answer = self.ask(input);
        let has_failed = answer.is_err();
        let (name, statistics) = (&self.plugin.name, &mut self.statistics);
        let verdict = match answer {
            Ok(Verdict::Accept) => Ok(None),
            Ok(Verdict::Change(rewrite)) => {
                statistics.changed += 1;
                Ok(Some(rewrite))
            }
            Ok(Verdict::Reject(reason)) => {
                statistics.rejected += 1;
                Err(Code::Rejected.because(format!("plugin {name} rejected the message: {reason}")))
            }
            Err(cause) => {
                self.guest = None;
                statistics.failed += 1;
                let cause = statistics.last_failure.insert(cause);
                Err(Code::Rejected.because(format!("plugin {name} failed on the message: {cause}")))
            }
        };
        let took_ns = self.plugin.module.clock_ns().saturating_sub(started_ns);
        statistics.calls += 1;
        statistics.busy_ns += took_ns;
        Call { verdict, has_failed, took_ns }
    }

    #[inline]
    fn ask(&mut self, input: &Input<'_>) -> Result<Verdict, String> {
        match &mut self.guest {
            Some(guest) => guest.check(input),
            None => self.guest.insert(Guest::start(&self.plugin)?).check(input),
        }
    }
}
