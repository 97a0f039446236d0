//! The Mantou message broker as a native server: [`mantou_core`] with sockets, stores and a command line.

pub mod auth;
pub mod cli;
pub mod client;
pub mod config;
mod descriptors;
pub mod logging;
pub mod runtime;
pub mod store;
pub mod tls;
