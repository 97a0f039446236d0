//! STOMP 1.0, 1.1 and 1.2, with the spellings of ActiveMQ, RabbitMQ and Artemis.

mod acks;
mod arguments;
mod commands;
mod connect;
mod downlink;
pub mod frame;
mod options;
mod output;
mod replies;
pub(crate) mod send;
mod session;
mod subscribe;
mod timers;
pub(crate) mod values;

pub(crate) use connect::parse_heart_beat;
pub(crate) use session::{Context, Session};
pub(crate) use timers::SILENT_BEATS;
