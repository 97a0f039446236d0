//! The frames that the broker sends.

use super::ids::EndpointId;
use super::message::Message;
use super::values::{MapWriter, Value};
use super::{MAGIC, NEWEST_VERSION, Writer, types};

/// A whole KeepAliveInfo.
pub const KEEP_ALIVE: &[u8] = &[0, 0, 0, 6, types::KEEP_ALIVE_INFO, 0, 0, 0, 0, 0];

/// What the client throws. It makes an instance of the class that it is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception<'a> {
    pub class: &'static str,
    pub message: &'a str,
}

impl Writer<'_> {
    fn command(&mut self, kind: u8, write: impl FnOnce(&mut Self) -> &mut Self) {
        self.sized(|out| _ = write(out.u8(kind).no_response()));
    }

    fn exception(&mut self, exception: &Exception<'_>) -> &mut Self {
        self.bool(true).text(exception.class).text(exception.message)
    }

    /// Options that are left out are off. Of the two sides' numbers, the lower holds.
    ///
    /// No `MaxFrameSize` is named. The client would hold dispatches to it too, and a converted text can be larger.
    pub fn wire_format_info(&mut self, max_inactivity_ms: u64) {
        let mut options = MapWriter::default();
        options.put("TcpNoDelayEnabled", Value::Bool(true));
        options.put("MaxInactivityDuration", Value::Long(max_inactivity_ms.cast_signed()));
        options.put("MaxInactivityDurationInitalDelay", Value::Long(10_000));
        self.sized(|out| {
            out.u8(types::WIRE_FORMAT_INFO).raw(MAGIC).i32(NEWEST_VERSION).bytes(Some(options.as_map().as_bytes()));
        });
    }

    pub fn broker_info(&mut self, id: &str, name: &str) {
        self.command(types::BROKER_INFO, |out| {
            // No URL or peers. It is neither slave nor master nor in a network, and has no URL for uploads.
            out.object(types::BROKER_ID).text(id).null().null().text(name).raw(&[0; 5]).i64(0).null().null()
        });
    }

    pub fn response(&mut self, command_id: i32) {
        self.command(types::RESPONSE, |out| out.i32(command_id));
    }

    pub fn exception_response(&mut self, command_id: i32, exception: &Exception<'_>) {
        self.command(types::EXCEPTION_RESPONSE, |out| out.i32(command_id).exception(exception));
    }

    /// Reaches the connection's ExceptionListener.
    pub fn connection_error(&mut self, exception: &Exception<'_>) {
        self.command(types::CONNECTION_ERROR, |out| out.exception(exception).null());
    }

    pub fn producer_ack(&mut self, producer: EndpointId<'_>, bytes: i32) {
        self.command(types::PRODUCER_ACK, |out| out.producer_id(producer).i32(bytes));
    }

    pub fn dispatch(&mut self, consumer: EndpointId<'_>, message: &Message<'_>) {
        self.command(types::MESSAGE_DISPATCH, |out| {
            message.write(out.consumer_id(consumer).destination(Some(message.destination)).bool(true));
            out.i32(message.redeliveries)
        });
    }

    /// Says that a pull found no message, or that a browser has seen them all.
    pub fn dispatch_nothing(&mut self, consumer: EndpointId<'_>) {
        self.command(types::MESSAGE_DISPATCH, |out| out.consumer_id(consumer).null().null().i32(0));
    }
}
