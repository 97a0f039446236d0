//! The bytes of AMQP 0-9-1, with RabbitMQ's extensions, in both directions.
//!
//! What is read borrows from its input, and what is written goes straight to the caller's buffer. Only a message that
//! arrives in pieces is copied, to join it.

mod decoder;
mod field;
mod frame;
mod method;
mod properties;
mod table;
#[cfg(test)]
mod tests;

pub use decoder::{Command, Content, Decoded, Decoder};
pub use field::Malformed;
pub(crate) use frame::write_deliver;
pub use frame::{HEARTBEAT, PREFIX_BYTES, PROTOCOL_HEADER, write_body, write_content_header, write_method};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use table::{Array, MAX_NESTING, Table, TableBuf, Value};
