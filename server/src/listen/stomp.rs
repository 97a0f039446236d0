//! The port for STOMP over TCP, and what every STOMP connection goes through once its handshakes are over.

use super::transport::{self, Transport};
use super::{Arrival, Port, Refusal};
use crate::runtime::{Client, Framing, Handle, last_words};
use mantou_core::Code;
use std::{io, time::Duration};
use tokio::io::AsyncWriteExt;

/// How long a refused client has to read why.
const REFUSAL_LINGER: Duration = Duration::from_secs(1);

/// Where STOMP connections go.
#[derive(Clone)]
pub(crate) struct Entrance {
    pub broker: Handle,
    pub write_timeout: Duration,
}

/// Serves STOMP over TCP, for ever.
pub(crate) async fn serve_stomp(port: Port, entrance: Entrance) {
    port.accept(async move |arrival| entrance.enter(arrival, Framing::Plain).await).await;
}

impl Entrance {
    pub(super) async fn enter(&self, Arrival { transport, peer, admission, .. }: Arrival, framing: Framing) {
        if let Some(refusal) = admission.refusal {
            let _ = tokio::time::timeout(REFUSAL_LINGER, refuse(transport, &framing, refusal)).await;
            return;
        }
        let client = Client {
            name: peer.to_string(),
            address: Some(peer.ip()),
            framing,
            principal: None,
            write_timeout: Some(self.write_timeout),
            guard: Some(Box::new(admission)),
        };
        transport::hand_over(transport, client, &self.broker);
    }
}

/// Says why in STOMP, even over WebSocket, since a page cannot see the status of a failed handshake.
async fn refuse(mut transport: Transport, framing: &Framing, refusal: Refusal) -> io::Result<u64> {
    let error = format!("ERROR\nmessage:{refusal}\ncode:limit\nretry:true\nfatal:true\n\n\0");
    transport.write_all(&last_words(framing, error.as_bytes(), Code::Limit)).await?;
    transport.shutdown().await?;
    tokio::io::copy(&mut transport, &mut tokio::io::sink()).await
}
