//! WebAssembly plugins, which validate, rewrite or route messages as they are published.
//!
//! A host compiles a file into a [`Module`], and hands [`Plugin`]s to
//! [`Broker::set_plugins`](crate::Broker::set_plugins). The ABI, which `docs/plugins.md` describes, is spoken and
//! checked here, so that every host gives the same verdicts.

mod guest;
mod runner;
mod sandbox;
mod verdict;

pub use runner::Statistics;
pub(crate) use runner::{Call, Runner};
pub use sandbox::{Export, Instance, Module};
pub(crate) use verdict::Rewrite;

use crate::message::{Message, Properties, headers};
use crate::pattern::Pattern;
use alloc::{string::String, sync::Arc, vec::Vec};
use guest::Guest;

/// A plugin, and where it applies.
#[derive(Clone)]
pub struct Plugin {
    /// Names it in errors and metrics.
    pub name: String,
    /// It sees each message that is sent to one of these, or routed to a queue that is.
    pub destinations: Vec<Pattern>,
    /// Where it may reroute a message although the sender may not send there.
    pub reroute: Vec<Pattern>,
    /// Its own settings, as JSON.
    pub settings: String,
    /// Its code.
    pub module: Arc<dyn Module>,
}

/// A message to try a plugin on, or what became of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Where it is going.
    pub destination: String,
    /// Who sent it, or empty.
    pub sender: String,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// Any bytes.
    pub body: Vec<u8>,
}

/// What a plugin sees of a message.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub destination: &'a str,
    pub sender: &'a str,
    /// A [`headers`] block.
    pub headers: &'a [u8],
    pub body: &'a [u8],
}

impl Plugin {
    /// Checks that it starts, speaks this ABI and takes its settings. The error is a phrase about it.
    pub fn verify(&self) -> Result<(), String> {
        Guest::start(self).map(drop)
    }

    /// Shows it one message, outside any broker. The error is what the sender would be told.
    pub fn try_on(self, sample: &Sample) -> Result<Sample, String> {
        let mut block = Vec::new();
        sample.headers.iter().for_each(|(name, value)| headers::put(&mut block, name, value));
        let Sample { destination, sender, body, .. } = sample;
        let verdict = Runner::new(self).check(&Input { destination, sender, headers: &block, body }).verdict;
        let rewrite = verdict.map_err(|refusal| refusal.into_message())?.unwrap_or_default();
        let block =
            Message { properties: Properties::text(&block), ..Message::default() }.view(&[]).edit(&rewrite.edits());
        Ok(Sample {
            destination: rewrite.destination.unwrap_or_else(|| destination.clone()),
            sender: sender.clone(),
            headers: headers::texts(&block).collect(),
            body: rewrite.body.unwrap_or_else(|| body.clone()),
        })
    }
}
