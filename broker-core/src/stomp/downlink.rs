//! The upstream's end of a link that has offered [`pieces`]. The session sees only whole frames.

use super::frame::{self, Decoded, Decoder, Frame, FrameLimits};
use super::session::{Context, Session};
use crate::engine::Delivery;
use crate::pieces::{self, Line, Peer, Sender, lifetime, number, write_frame};
use crate::refusal::Code;
use alloc::{boxed::Box, format, string::String};
use core::ops::ControlFlow;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug)]
pub(super) struct Downlink {
    peer: Peer,
    sender: Sender,
}

impl Context<'_> {
    pub fn line(&mut self) -> Line<'_> {
        Line { id: self.id, port: self.port, wires: self.wires, now: self.engine.now }
    }
}

impl Session {
    /// Takes up a link's `offer` of pieces, if it made one. Gives the header lines that its CONNECTED has besides.
    pub(super) fn greet_link(&mut self, cx: &mut Context<'_>, offer: Option<&[u8]>) -> String {
        let (user, client_id) = cx.engine.identity(cx.id);
        let mut lines = format!("upstreams:{}\n", cx.upstreams).into_bytes();
        if cx.engine.user(cx.id).is_some() {
            crate::headers::put(&mut lines, "link-user", user);
        }
        if let Some(offer) = offer {
            let peer = Peer::Link(user.into(), xxh3_64(client_id.unwrap_or_default().as_bytes()));
            crate::headers::put(&mut lines, pieces::HEADER, cx.wires.partials.offer(&peer));
            self.downlink = Some(Box::new(Downlink { peer, sender: Sender::new(offer) }));
        }
        String::from_utf8_lossy(&lines).replace('\0', " ")
    }

    /// Tells a link how long its token has left, since its own clock may be wrong.
    pub(super) fn tell_token_lifetime(&self, cx: &mut Context<'_>) {
        let Some(user) = cx.engine.user(cx.id).filter(|_| self.downlink.is_some()) else { return };
        let left = user.expires_at_ms.map(|at_ms| ("expires-in", at_ms.saturating_sub(cx.engine.now.unix_ms)));
        cx.reply(|bytes| write_frame(bytes, "TOKEN", left.as_slice(), b""));
    }

    pub(super) fn handle_from_link(&mut self, cx: &mut Context<'_>, decoded: Decoded<'_>) {
        let (Decoded::Frame(frame), Some(Downlink { peer, sender })) = (&decoded, self.downlink.as_deref_mut()) else {
            return self.handle_in_full(cx, decoded);
        };
        let now_ms = cx.now_ms();
        match frame.command {
            b"PING" => cx.reply(|bytes| pieces::write_pong(bytes, now_ms)),
            b"PONG" => {
                sender.handle_pong(&mut cx.line(), frame);
                cx.engine.resume_client(cx.id);
            }
            b"PIECE" if cx.wires.partials.add(cx.engine, cx.id, peer, frame) => {}
            b"PIECE" => stop(cx, peer, frame),
            b"DROP" => cx.wires.partials.remove(cx.engine, peer, number(frame, "of")),
            b"JOIN" if frame.body.len() > cx.engine.config.limits.header_bytes => {
                let limit = cx.engine.config.limits.header_bytes;
                let refusal =
                    Code::TooLarge.because(format!("the frame's headers are larger than {limit} bytes, the limit"));
                self.handle_in_full(cx, Decoded::Oversized(&Frame::reread(frame.body), refusal));
            }
            b"JOIN" => match cx.wires.partials.join(cx.engine, peer, frame) {
                Ok(whole) => self.handle_joined(cx, &whole),
                Err(refusal) => {
                    stop(cx, peer, frame);
                    self.handle_in_full(cx, Decoded::Oversized(&Frame::reread(frame.body), refusal));
                }
            },
            b"SUBSCRIBE" => {
                let name = frame.lossy("id").unwrap_or_default();
                self.handle_in_full(cx, decoded);
                // The `created` of its receipt could be lost in a cut, and the link would never learn of the gap.
                if let Some(id) = cx.engine.durable_id(cx.id, &name) {
                    let headers = [("subscription", name.as_str()), ("id", &format!("{id}"))];
                    cx.reply(|bytes| frame::write(bytes, "DURABLE", headers, b""));
                }
            }
            b"UNSUBSCRIBE" => {
                sender.cancel(&mut cx.line(), &frame.get("id").unwrap_or_default());
                self.handle_in_full(cx, decoded);
            }
            _ => self.handle_whole(cx, decoded),
        }
    }

    fn handle_joined(&mut self, cx: &mut Context<'_>, whole: &[u8]) {
        let mut decoder = Decoder::default();
        decoder.feed(whole, &FrameLimits::of(&cx.engine.config.limits), |decoded| {
            self.handle_whole(cx, decoded);
            ControlFlow::Break(())
        });
        if decoder.buffered() > 0 {
            self.close(cx, None, Some(Code::Malformed.because("a JOIN and its pieces make no whole frame")));
        }
    }

    fn handle_whole(&mut self, cx: &mut Context<'_>, decoded: Decoded<'_>) {
        let restated = match decoded {
            Decoded::Frame(frame) if frame.command == b"SEND" => lifetime::from_time_left(frame, cx.engine.now.unix_ms),
            _ => None,
        };
        match restated {
            Some(raw) => self.handle_in_full(cx, Decoded::Frame(&Frame::reread(&raw))),
            None => self.handle_in_full(cx, decoded),
        }
    }

    /// Whether a link's pace lets this subscription have a message now. Other clients have no pace.
    #[inline]
    pub fn keeps_pace(&self, subscription: &str, body_bytes: usize) -> bool {
        let sender = self.downlink.as_ref().map(|downlink| &downlink.sender);
        sender.is_none_or(|sender| sender.has_room() && sender.accepts(subscription.as_bytes(), body_bytes))
    }

    /// Sends a MESSAGE.
    #[inline]
    pub fn deliver(&mut self, line: &mut Line<'_>, delivery: &Delivery<'_>) {
        let Some(mut downlink) = self.downlink.take() else {
            line.write(|bytes| self.write_delivery(bytes, delivery));
            return;
        };
        let lane = delivery.subscription.as_bytes();
        downlink.sender.send(line, lane, delivery, |bytes| self.write_delivery(bytes, delivery));
        self.downlink = Some(downlink);
    }
}

/// Tells the link where to go on from, with the body that this frame is about.
fn stop(cx: &mut Context<'_>, peer: &Peer, frame: &Frame<'_>) {
    let name = number(frame, "of");
    let numbers = [("of", name), ("at", cx.wires.partials.offset(peer, name))];
    cx.reply(|bytes| write_frame(bytes, "STOP", &numbers, b""));
}
