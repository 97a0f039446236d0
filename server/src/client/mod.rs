//! A small STOMP client, for the command line and for links to upstream brokers.

mod address;
mod dial;

pub use address::Address;
pub use dial::{Dialer, Reader, Writer};
