//! AMQP 0-9-1, as RabbitMQ's clients speak it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod exception;
pub mod wire;

pub use exception::{Exception, ReplyCode};
