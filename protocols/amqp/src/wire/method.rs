//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions.

use super::Table;
use super::field::{Field, Malformed, Reader, Writer};
use alloc::vec::Vec;
use core::fmt;

/// Names a method: its class, and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    /// Stands for no method, in a close that none caused.
    pub const NONE: Self = Self(0, 0);
    /// `connection.update-secret`.
    pub const UPDATE_SECRET: Self = Self(10, 70);
    /// `basic.publish`.
    pub const PUBLISH: Self = Self(60, 40);
}

impl fmt::Display for MethodId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.0, self.1)
    }
}

impl Field<'_> for MethodId {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self(reader.read()?, reader.read()?))
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        writer.write(u32::from(self.0) << 16 | u32::from(self.1));
    }
}

/// Defines [`Method`] with its reading and writing, from each method's ids and its fields in wire order.
macro_rules! methods {
    ($($class:literal $number:literal $name:ident $({ $($field:ident: $type:ty),* })?;)*) => {
        /// A request or a reply. Methods and fields have the standard's names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "the standard describes each")]
        pub enum Method<'a> {
            $($name $({ $($field: $type),* })?,)*
        }

        impl<'a> Method<'a> {
            /// Its class and number.
            #[inline]
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name { .. } => MethodId($class, $number),)*
                }
            }

            /// Reads the payload of a method frame.
            #[inline]
            pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader::new(payload);
                let method = match reader.read()? {
                    $(MethodId($class, $number) => Self::$name $({ $($field: reader.read()?),* })?,)*
                    unknown => return Err(Malformed::UnknownMethod(unknown)),
                };
                reader.finish().map(|()| method)
            }

            /// Always inlined, since most callers name one method and need only its arm.
            #[inline(always)]
            pub(super) fn write(self, bytes: &mut Vec<u8>) {
                let mut writer = Writer::new(bytes);
                match self {
                    $(Self::$name $({ $($field),* })? => writer.write(MethodId($class, $number))$($(.write($field))*)?,)*
                };
            }
        }
    };
}

methods! {
    10 10 ConnectionStart {
        version_major: u8, version_minor: u8, server_properties: Table<'a>, mechanisms: &'a [u8], locales: &'a [u8]
    };
    10 11 ConnectionStartOk { client_properties: Table<'a>, mechanism: &'a str, response: &'a [u8], locale: &'a str };
    10 20 ConnectionSecure { challenge: &'a [u8] };
    10 21 ConnectionSecureOk { response: &'a [u8] };
    10 30 ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 31 ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 40 ConnectionOpen { virtual_host: &'a str, capabilities: &'a str, insist: bool };
    10 41 ConnectionOpenOk { known_hosts: &'a str };
    10 50 ConnectionClose { reply_code: u16, reply_text: &'a str, cause: MethodId };
    10 51 ConnectionCloseOk;
    10 60 ConnectionBlocked { reason: &'a str };
    10 61 ConnectionUnblocked;
    10 70 ConnectionUpdateSecret { new_secret: &'a [u8], reason: &'a str };
    10 71 ConnectionUpdateSecretOk;

    20 10 ChannelOpen { out_of_band: &'a str };
    20 11 ChannelOpenOk { channel_id: &'a [u8] };
    20 20 ChannelFlow { active: bool };
    20 21 ChannelFlowOk { active: bool };
    20 40 ChannelClose { reply_code: u16, reply_text: &'a str, cause: MethodId };
    20 41 ChannelCloseOk;

    30 10 AccessRequest { realm: &'a str, exclusive: bool, passive: bool, active: bool, write: bool, read: bool };
    30 11 AccessRequestOk { ticket: u16 };

    40 10 ExchangeDeclare {
        ticket: u16, exchange: &'a str, kind: &'a str,
        passive: bool, durable: bool, auto_delete: bool, internal: bool, no_wait: bool, arguments: Table<'a>
    };
    40 11 ExchangeDeclareOk;
    40 20 ExchangeDelete { ticket: u16, exchange: &'a str, if_unused: bool, no_wait: bool };
    40 21 ExchangeDeleteOk;
    40 30 ExchangeBind {
        ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    };
    40 31 ExchangeBindOk;
    40 40 ExchangeUnbind {
        ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    };
    40 51 ExchangeUnbindOk;

    50 10 QueueDeclare {
        ticket: u16, queue: &'a str,
        passive: bool, durable: bool, exclusive: bool, auto_delete: bool, no_wait: bool, arguments: Table<'a>
    };
    50 11 QueueDeclareOk { queue: &'a str, message_count: u32, consumer_count: u32 };
    50 20 QueueBind {
        ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    };
    50 21 QueueBindOk;
    50 30 QueuePurge { ticket: u16, queue: &'a str, no_wait: bool };
    50 31 QueuePurgeOk { message_count: u32 };
    50 40 QueueDelete { ticket: u16, queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool };
    50 41 QueueDeleteOk { message_count: u32 };
    50 50 QueueUnbind { ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: Table<'a> };
    50 51 QueueUnbindOk;

    60 10 BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool };
    60 11 BasicQosOk;
    60 20 BasicConsume {
        ticket: u16, queue: &'a str, consumer_tag: &'a str,
        no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool, arguments: Table<'a>
    };
    60 21 BasicConsumeOk { consumer_tag: &'a str };
    60 30 BasicCancel { consumer_tag: &'a str, no_wait: bool };
    60 31 BasicCancelOk { consumer_tag: &'a str };
    60 40 BasicPublish { ticket: u16, exchange: &'a str, routing_key: &'a str, mandatory: bool, immediate: bool };
    60 50 BasicReturn { reply_code: u16, reply_text: &'a str, exchange: &'a str, routing_key: &'a str };
    60 60 BasicDeliver {
        consumer_tag: &'a str, delivery_tag: u64, redelivered: bool, exchange: &'a str, routing_key: &'a str
    };
    60 70 BasicGet { ticket: u16, queue: &'a str, no_ack: bool };
    60 71 BasicGetOk {
        delivery_tag: u64, redelivered: bool, exchange: &'a str, routing_key: &'a str, message_count: u32
    };
    60 72 BasicGetEmpty { cluster_id: &'a str };
    60 80 BasicAck { delivery_tag: u64, multiple: bool };
    60 90 BasicReject { delivery_tag: u64, requeue: bool };
    60 100 BasicRecoverAsync { requeue: bool };
    60 110 BasicRecover { requeue: bool };
    60 111 BasicRecoverOk;
    60 120 BasicNack { delivery_tag: u64, multiple: bool, requeue: bool };

    85 10 ConfirmSelect { no_wait: bool };
    85 11 ConfirmSelectOk;

    90 10 TxSelect;
    90 11 TxSelectOk;
    90 20 TxCommit;
    90 21 TxCommitOk;
    90 30 TxRollback;
    90 31 TxRollbackOk;
}

impl Method<'_> {
    /// Whether a message follows it.
    #[inline]
    pub fn has_content(&self) -> bool {
        use Method::*;
        matches!(self, BasicPublish { .. } | BasicReturn { .. } | BasicDeliver { .. } | BasicGetOk { .. })
    }
}
