//! The subcommands that talk to a broker's admin API.

mod client;
pub(super) mod lists;
pub(super) mod purge;
