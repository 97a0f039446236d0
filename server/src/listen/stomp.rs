//! The port for STOMP over TCP, and what every STOMP connection goes through once its handshakes are over.

use super::transport::{self, Transport};
use super::{Arrival, Port, Refusal, wrong_port};
use crate::config::Listener;
use crate::runtime::{Client, Framing, Handle, Redirect, last_words};
use mantou_core::Code;
use std::time::Duration;

/// Where STOMP connections go.
#[derive(Clone)]
pub(crate) struct Entrance {
    pub broker: Handle,
    pub write_timeout: Duration,
    /// The two ports, so that each can send the other's clients there.
    pub stomp: Listener,
    pub ws: Listener,
}

/// Serves STOMP over TCP, for ever.
pub(crate) async fn serve_stomp(port: Port, entrance: Entrance) {
    port.accept(async move |arrival| entrance.enter(arrival, Framing::Plain).await).await;
}

impl Entrance {
    pub(super) async fn enter(&self, Arrival { transport, peer, admission, .. }: Arrival, framing: Framing) {
        if let Some(refusal) = admission.refusal {
            return refuse(transport, &framing, refusal).await;
        }
        let ws = self.ws;
        let redirect: Redirect = Box::new(move |first| wrong_port::answer_http(first, ws));
        let client = Client {
            name: peer.to_string(),
            address: Some(peer.ip()),
            redirect: matches!(framing, Framing::Plain).then_some(redirect),
            framing,
            principal: None,
            write_timeout: Some(self.write_timeout),
            guard: Some(Box::new(admission)),
        };
        transport::hand_over(transport, client, &self.broker);
    }
}

/// Says why in STOMP, even over WebSocket, since a page cannot see the status of a failed handshake.
async fn refuse(transport: Transport, framing: &Framing, refusal: Refusal) {
    let error = format!("ERROR\nmessage:{refusal}\ncode:limit\nretry:true\nfatal:true\n\n\0");
    transport::close_with(transport, &last_words(framing, error.as_bytes(), Code::Limit)).await;
}
