//! A small STOMP client, for the command line and for links to upstream brokers.

mod address;
mod connection;
mod dial;
mod failover;
mod frame;
mod outbox;
mod session;

pub use address::Address;
pub use dial::{Dialer, Reader, Writer};
pub use outbox::Outbox;
pub(crate) use {
    connection::Connection,
    failover::Failover,
    frame::{Header, frame_head, text, write_ack},
    session::Session,
};
