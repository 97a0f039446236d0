//! The Mantou message broker as a native server: [`mantou_core`] with sockets, stores and a command line.

pub mod cli;
pub mod runtime;
pub mod store;
