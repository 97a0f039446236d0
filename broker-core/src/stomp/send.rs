//! SEND.

use super::envelope::{Envelope, VIA, has_been_through, put_header, read_producer};
use super::frame::Frame;
use super::output::Receipt;
use super::{Stomp, arguments, destination, options, values};
use crate::message::{Address, Flags, Properties, headers};
use crate::refusal::{Code, Refusal};
use crate::session::{Publish, Session};
use alloc::{string::ToString, vec::Vec};
use core::mem;

/// A SEND to this renews the connection's token.
const RENEW: &[u8] = b"/auth/renew";

/// Options are for consumers, but a producer often shares their destination's text.
#[inline]
fn without_options(spelt: &str) -> &str {
    options::split(spelt.as_bytes()).map_or(spelt, |(name, _)| &spelt[..name.len()])
}

impl Stomp {
    #[inline]
    pub(super) fn send(&mut self, session: &mut Session<'_>, frame: &Frame<'_>) -> Result<(), Refusal> {
        let mut block = mem::take(&mut session.cx.wires.header_block);
        block.clear();
        let envelope = Envelope::read(frame, &mut block);
        let escaped = envelope.destination.unwrap_or_default();
        let result = match destination::parse_canonical(escaped) {
            Some(address) => self.publish(session, frame, &envelope, &mut block, (escaped, &[address])),
            None if escaped == RENEW => self.renew(session, frame),
            None => envelope.destination(frame).and_then(|spelt| {
                let (spelt, mut addresses) = (without_options(&spelt), Vec::new());
                for (address, part) in destination::parse_all(spelt)? {
                    destination::check_spaces(part, address)?;
                    addresses.push(address);
                }
                self.publish(session, frame, &envelope, &mut block, (spelt.as_bytes(), &addresses))
            }),
        };
        session.cx.wires.header_block = block;
        result
    }

    /// `block` has the message's own headers so far, and `spelt` is how the frame gives its `addresses`.
    fn publish(
        &mut self,
        session: &mut Session<'_>,
        frame: &Frame<'_>,
        envelope: &Envelope<'_>,
        block: &mut Vec<u8>,
        (spelt, addresses): (&[u8], &[Address<'_>]),
    ) -> Result<(), Refusal> {
        let arguments;
        let mut publish = Publish { also_to: &addresses[1..], ..Publish::default() };
        envelope.fill(&mut publish.message, frame, true, session.now().unix_ms)?;
        publish.message.flags.set(Flags::UNDECLARED_QUEUE, spelt.starts_with(Address::UNDECLARED_PREFIX.as_bytes()));
        if let Some(reply_to) = envelope.reply_to {
            self.put_reply_to(session, block, reply_to)?;
        }
        if self.is_link {
            keep_via(frame, session.store_id(), block)?;
        }
        if envelope.has_arguments {
            arguments = arguments::read(frame)?;
            publish.arguments = arguments.as_ref();
        }
        // A message that is sent on with its headers must not reconfigure the next queue. An upstream still needs them.
        if publish.arguments.is_some() && !addresses.iter().any(|&address| session.is_shared(address)) {
            let all = mem::take(block);
            headers::copy_without(block, &all, &arguments::NAMES);
        }
        if envelope.has_options {
            (publish.producer, publish.is_mandatory) = (read_producer(frame, spelt)?, frame.flag(&["mandatory"])?);
        }
        if let Some(name) = envelope.transaction {
            publish.transaction = Some(self.transaction(name)?);
        }
        (publish.message.address, publish.message.properties) = (addresses[0], Properties::text(block));
        session.publish(&publish)?;
        Receipt::owe_for(frame, session);
        Ok(())
    }

    /// Checks a `reply-to`. One that names a temporary queue gives way to that queue's reply address.
    fn put_reply_to(&mut self, session: &mut Session<'_>, block: &mut Vec<u8>, escaped: &[u8]) -> Result<(), Refusal> {
        let text = values::text("reply-to", escaped)?;
        // It may be any text, so only what looks like a destination is checked for spaces.
        if let Some(address) = Address::parse(&text).ok().filter(|_| text.trim_start().starts_with('/')) {
            destination::check_spaces(&text, address)?;
            if let Address::Temporary(name) = address {
                let reply_name = session.open_temporary_queue(name.as_str())?;
                self.subscribe_to_replies(session, &text, address)?;
                headers::put(block, "reply-to", reply_name.address().to_string());
                return Ok(());
            }
        }
        if session.principal().is_some() {
            let mut addresses = text.split(',').filter_map(|part| Address::parse(part.trim()).ok());
            addresses.try_for_each(|address| session.check_reply_to(address))?;
        }
        put_header(block, b"reply-to", escaped);
        Ok(())
    }
}

/// Notes that a SEND was refused for good, if it has a producer's number.
pub(super) fn bar_producer(session: &mut Session<'_>, frame: &Frame<'_>) {
    if let Ok(Some(spelt)) = frame.text(&["destination"])
        && let Ok(Some(producer)) = read_producer(frame, without_options(&spelt).as_bytes())
    {
        session.bar_producer(&producer);
    }
}

/// Only a link may say where a message has been. A client that forwards one with all its headers starts afresh.
fn keep_via(frame: &Frame<'_>, store_id: &str, block: &mut Vec<u8>) -> Result<(), Refusal> {
    let Some(via) = frame.escaped(VIA) else { return Ok(()) };
    if has_been_through(via, store_id) {
        return Err(Code::Invalid.because("this message has come back through a loop of links; remove one of them"));
    }
    put_header(block, VIA.as_bytes(), via);
    Ok(())
}
