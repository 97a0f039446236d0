//! One broker on a thread of its own, with its store and its connections.
//!
//! The thread runs a task for each connection, which calls the broker directly, and one task that takes the broker's
//! turns. An input wakes that task, which so runs after every connection that was ready: many inputs, one drain.
//! Other threads reach the broker through a [`Handle`].

mod client;
mod connection;
mod handle;
mod host;
mod logins;
mod turns;
mod utf8;
mod websocket;

pub(crate) use client::last_words;
pub use client::{Client, Framing, Redirect};
pub use handle::{Handle, Stopped};
pub(crate) use logins::Logins;

use crate::store::Store;
use anyhow::Context;
use mantou_core::{Config, ConnectionId, Fault, LinkEvent};
use std::net::IpAddr;
use tokio::sync::{mpsc, oneshot};

/// An event of the broker that needs more than the runtime has.
pub enum Notice {
    /// Check these credentials, and answer with [`Broker::authenticated`](mantou_core::Broker::authenticated).
    Authenticate {
        /// Who asks.
        connection: ConnectionId,
        /// Where from, if over a network.
        address: Option<IpAddr>,
        /// The `login` header, or empty.
        login: String,
        /// The `passcode` header, or empty.
        passcode: String,
    },
    /// News of the link with this index in the config.
    Link(usize, LinkEvent),
}

/// A broker that has recovered its store. Dropping this stops it at once, with no further receipt or write.
pub struct Running {
    /// The way to reach it.
    pub handle: Handle,
    /// What it asks and tells. The channel closes once it has stopped.
    pub notices: mpsc::UnboundedReceiver<Notice>,
    ended: oneshot::Receiver<Result<(), Fault>>,
}

impl Running {
    /// Starts a broker with no listeners, and waits until it has recovered. A [`Fault`] is the usual error.
    pub async fn start(config: Config, store: Box<dyn Store>) -> anyhow::Result<Self> {
        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).context("cannot get random bytes")?;
        let (handle, jobs) = Handle::new();
        let (notify, notices) = mpsc::unbounded_channel();
        let (ready, recovered) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let channels = turns::Channels { handle: handle.clone(), jobs, notify, ready: Some(ready) };
        let thread = std::thread::Builder::new().name("broker".into());
        thread.spawn(move || turns::run(config, store, entropy, channels, end)).context("cannot start a thread")?;
        let running = Self { handle, notices, ended };
        if recovered.await.is_err() {
            running.stopped().await?;
            anyhow::bail!(Stopped);
        }
        Ok(running)
    }

    /// Waits until the broker has stopped, by a fault or by [`Handle::shut_down`], and has closed its store.
    pub async fn stopped(self) -> anyhow::Result<()> {
        Ok(self.ended.await.context("the broker's thread panicked")??)
    }

    /// Finishes writes, says goodbye on each connection and closes the store.
    pub async fn shut_down(self) -> anyhow::Result<()> {
        self.handle.shut_down();
        self.stopped().await
    }
}
