//! Errors as AMQP reports them: by closing a channel or the whole connection.

use crate::wire::{Malformed, Method, MethodId};
use alloc::{format, string::String};
use core::fmt::Display;
use mantou_core::{Code, Refusal};

/// The reply codes that this broker sends. Clients choose their exception by the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum ReplyCode {
    /// A mandatory message reached no queue.
    NoRoute = 312,
    /// An operator closed the connection, or the broker is stopping.
    ConnectionForced = 320,
    /// The login failed, or the user lacks a permission.
    AccessRefused = 403,
    /// There is no such queue or exchange.
    NotFound = 404,
    /// The queue is exclusive to another connection.
    ResourceLocked = 405,
    /// The request is well formed, but conflicts with how things are.
    PreconditionFailed = 406,
    /// The bytes are no frame, or not the frame that they claim to be.
    FrameError = 501,
    /// A field has a value that is not allowed.
    SyntaxError = 502,
    /// The method is not allowed at this point.
    CommandInvalid = 503,
    /// The channel is not open, or is open already.
    ChannelError = 504,
    /// A message's frames came out of order.
    UnexpectedFrame = 505,
    /// The broker is at a limit.
    ResourceError = 506,
    /// The client went beyond what was agreed.
    NotAllowed = 530,
    /// Neither this broker nor RabbitMQ has the feature.
    NotImplemented = 540,
}

impl ReplyCode {
    /// Its name in the standard, with which a reply's text starts.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoRoute => "NO_ROUTE",
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }

    /// Whether it closes only the channel on which it arose.
    pub fn spares_connection(self) -> bool {
        (400..500).contains(&(self as u16))
    }

    /// An exception with this code.
    #[cold]
    pub fn because(self, reason: impl Display) -> Exception {
        Exception { code: self, text: format!("{} - {reason}", self.name()), method: MethodId::NONE }
    }
}

/// Why a channel or a connection is closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Exception {
    /// For programs.
    pub code: ReplyCode,
    /// For people.
    pub text: String,
    /// The method that caused it, if one did.
    pub method: MethodId,
}

impl Exception {
    /// The same, as caused by `method`.
    pub fn during(self, method: MethodId) -> Self {
        Self { method, ..self }
    }

    /// Why the broker ends a connection by itself.
    pub(crate) fn ending_connection(refusal: &Refusal) -> Self {
        match refusal.code {
            Code::Full | Code::StoreRefused | Code::Limit => ReplyCode::ResourceError.because(refusal),
            _ => ReplyCode::ConnectionForced.because(refusal),
        }
    }

    /// The same in the session's terms, for the log.
    pub(crate) fn to_refusal(&self) -> Refusal {
        Code::Invalid.because(&self.text)
    }

    /// The method that closes `channel` with it, where channel 0 stands for the connection.
    pub fn to_close(&self, channel: u16) -> Method<'_> {
        let (reply_code, reply_text, cause) = (self.code as u16, self.text.as_str(), self.method);
        match channel {
            0 => Method::ConnectionClose { reply_code, reply_text, cause },
            _ => Method::ChannelClose { reply_code, reply_text, cause },
        }
    }
}

/// For a method that the broker has refused.
impl From<&Refusal> for Exception {
    fn from(refusal: &Refusal) -> Self {
        let code = match refusal.code {
            Code::Unauthorized | Code::Forbidden | Code::Expired | Code::InUse => ReplyCode::AccessRefused,
            Code::NotFound => ReplyCode::NotFound,
            Code::Locked => ReplyCode::ResourceLocked,
            Code::StoreRefused => ReplyCode::ResourceError,
            Code::Shutdown | Code::Closed => ReplyCode::ConnectionForced,
            _ => ReplyCode::PreconditionFailed,
        };
        code.because(refusal)
    }
}

impl From<Malformed> for Exception {
    fn from(malformed: Malformed) -> Self {
        ReplyCode::FrameError.because(malformed)
    }
}
