//! OpenWire, the protocol of ActiveMQ's JMS client, as a [`Protocol`](mantou_core::session::Protocol) with no IO.
//!
//! A host gives each connection an [`OpenWire`], and lists [`JmsCodec`] among the codecs of its config.
//!
//! | Module | Its job |
//! |---|---|
//! | `wire` | The bytes of frames, commands and typed values |
//! | `connection` | Turns commands into calls on a session, and its answers and deliveries into frames |
//! | `inbound`, `outbound` | A JMS message as the broker takes it, and any message as a JMS consumer gets it |
//! | `addresses` | JMS destinations as the broker's addresses, and back |
//! | `stored`, `codec`, `body` | What is kept of a JMS message, and how the rest of the broker sees that |

#![forbid(unsafe_code)]

mod addresses;
mod body;
mod codec;
mod connection;
mod exception;
mod inbound;
mod outbound;
mod stored;
mod wire;

pub use codec::JmsCodec;
pub use connection::OpenWire;
