//! The Mantou message broker as a native server: [`mantou_core`] with sockets, stores and a command line.

pub mod cli;
mod descriptors;
pub mod runtime;
pub mod store;
