//! Asserts this broker's presence entries upstream, and ends them there. They pass the outbox by.

use super::dialect::{error_of, reason};
use super::outbox::put_via;
use crate::message::{Message, headers};
use crate::pieces::lifetime;
use crate::session::Context;
use crate::stomp::envelope::VIA;
use crate::stomp::frame::{self, Frame};
use crate::{Event, LinkError, LinkEvent};
use alloc::{format, vec::Vec};

/// What the receipt ids of these SENDs begin with. The message's `publish-id` follows.
pub(super) const RECEIPT: u8 = b'p';
const SENDS_A_TURN: usize = 1024;

/// Sends some of what is due.
pub(super) fn assert(cx: &mut Context<'_>, link: usize) {
    for _ in 0..SENDS_A_TURN {
        let Some(encoded) = cx.engine.tables_mut().poll_assertion(link) else { break };
        let message = Message::decode(&encoded).expect("the tables encoded it");
        let send = send_of(cx, &message);
        cx.write(|bytes| bytes.extend_from_slice(&send));
    }
}

fn send_of(cx: &Context<'_>, message: &Message<'_>) -> Vec<u8> {
    let (view, mut bytes) = (message.view(&cx.engine.config().codecs), b"SEND\n".to_vec());
    let block = view.headers();
    headers::put(&mut bytes, "destination", message.address.to_bytes());
    headers::put(
        &mut bytes,
        "receipt",
        format!("{}{}", char::from(RECEIPT), view.text("publish-id").unwrap_or_default()),
    );
    headers::copy_without(&mut bytes, &block, &[VIA, "user-id"]);
    put_via(&mut bytes, headers::get(&block, VIA).as_deref(), cx.engine.store_id());
    headers::put_number(&mut bytes, "content-length", message.body.len() as u64);
    frame::finish(&mut bytes, message.body);
    if let Some(at_ms) = message.expires_at_ms {
        lifetime::put_time_left(&mut bytes, 0, at_ms.saturating_sub(cx.engine.now().unix_ms), Some("expiration"));
    }
    bytes
}

pub(super) fn confirm(cx: &mut Context<'_>, link: usize, receipt: &Frame<'_>) {
    if let Some(id) = receipt.lossy("receipt-id").filter(|id| id.len() > 1) {
        cx.wires.events.push_back(Event::Link(link, LinkEvent::Synced(id[1..].into())));
    }
}

/// An error is the reason to try a new connection, which asserts everything again.
pub(super) fn refuse(cx: &mut Context<'_>, error: &Frame<'_>) -> Result<(), LinkError> {
    if error.escaped("retry") != Some(b"false") {
        return Err(error_of(error));
    }
    cx.wires.events.push_back(Event::Warning(format!("the upstream refused a presence entry: {}", reason(error))));
    Ok(())
}
