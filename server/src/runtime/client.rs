//! What a listener tells the runtime about a new connection.

use super::websocket::WebSocket;
use crate::Protocol;
use mantou_core::{Code, Principal};
use std::{net::IpAddr, time::Duration};

/// How a protocol's bytes travel on a stream.
#[derive(Default)]
pub enum Framing {
    /// As they are.
    #[default]
    Plain,
    /// In WebSocket messages. The handshake is over.
    WebSocket {
        /// What was read beyond the handshake.
        early: Vec<u8>,
    },
}

/// Answers a client that speaks another protocol than STOMP.
pub type Redirect = Box<dyn FnOnce(&[u8]) -> Option<String> + Send>;

/// Who is at the other end of a stream.
#[derive(Default)]
pub struct Client {
    /// Describes it to operators.
    pub name: String,
    /// Where it connects from, if over a network.
    pub address: Option<IpAddr>,
    /// What it speaks. Over WebSocket, its first bytes decide instead.
    pub protocol: Protocol,
    /// How it wraps its frames.
    pub framing: Framing,
    /// Who it is, if that is known without a login.
    pub principal: Option<Box<Principal>>,
    /// How long it may neither take the output that waits for it nor send anything.
    pub write_timeout: Option<Duration>,
    /// Sees its first bytes, and may give an answer with which the connection ends before the broker hears of them.
    pub redirect: Option<Redirect>,
    /// Dropped when the connection has closed.
    pub guard: Option<Box<dyn Send>>,
}

/// All that goes on the wire of a connection that gets one ERROR with this `code` and is closed.
pub(crate) fn last_words(framing: &Framing, frame: &[u8], code: Code) -> Vec<u8> {
    if matches!(framing, Framing::Plain) {
        return frame.to_vec();
    }
    let (websocket, mut wire) = (WebSocket::default(), Vec::new());
    websocket.encode_header(frame, false, &mut wire);
    wire.extend(frame);
    websocket.encode_close(Some(code), &mut wire);
    wire
}
