//! A session's deadlines: heart-beats in both directions, and how long each wait may last.

use super::session::{Context, Session, State};
use crate::Event;
use crate::refusal::Code;
use alloc::format;

/// A peer is given up after this many of its heart-beat intervals of silence.
pub(crate) const SILENT_BEATS: u64 = 3;

#[derive(Clone, Copy)]
enum Deadline {
    Connect,
    Frame,
    Beat,
    Probe,
    Silence,
    Room,
    Token,
    Close,
}

impl Session {
    /// The deadlines that apply now, on the monotonic clock.
    fn deadlines(&self, cx: &Context<'_>) -> impl Iterator<Item = (Deadline, u64)> + use<> {
        let (port, limits) = (&*cx.port, &cx.engine.config.limits);
        let is_open = matches!(self.state, State::Open { .. });
        // What the broker is not reading cannot be late.
        let is_read = !port.is_paused && !self.has_ended_input && !self.is_over();
        let expected = Some(self.expects_beat_ms).filter(|&ms| ms > 0 && is_open && is_read);
        let expires_at_ms =
            cx.engine.user(cx.id).and_then(|user| user.expires_at_ms).filter(|_| is_open && !self.is_expired);
        let is_connecting = matches!(self.state, State::Connecting) && self.buffered() == 0;
        [
            (Deadline::Connect, is_connecting.then_some(port.opened_at_ms + limits.connect_ms)),
            (Deadline::Frame, port.frame_began_at_ms.filter(|_| is_read).map(|at| at + limits.frame_ms)),
            // Beating twice as often as promised leaves slack for a busy broker.
            (
                Deadline::Beat,
                Some(self.sends_beat_ms).filter(|&ms| ms > 0 && is_open).map(|ms| port.spoke_at_ms + ms / 2),
            ),
            (Deadline::Silence, expected.map(|ms| port.heard_at_ms + ms * SILENT_BEATS)),
            (Deadline::Probe, expected.map(|ms| (port.heard_at_ms + ms / 4).max(self.probed_at_ms) + ms)),
            (Deadline::Room, self.blocked.as_ref().map(|(_, since_ms)| since_ms + limits.producer_wait_ms)),
            (Deadline::Token, expires_at_ms.map(|at| cx.engine.monotonic(at))),
            (Deadline::Close, if let State::Closing { until_ms } = self.state { Some(until_ms) } else { None }),
        ]
        .into_iter()
        .filter_map(|(deadline, at)| Some((deadline, at?)))
    }

    pub fn plan_timer(&self, cx: &mut Context<'_>) {
        if let Some(at) = self.deadlines(cx).map(|(_, at)| at).min() {
            cx.port.set_timer(cx.id, cx.wires, at);
        }
    }

    pub fn handle_timer(&mut self, cx: &mut Context<'_>) {
        let now_ms = cx.now_ms();
        for (deadline, _) in self.deadlines(cx).filter(|(_, at)| *at <= now_ms) {
            self.meet(cx, deadline);
        }
        self.plan_timer(cx);
    }

    fn meet(&mut self, cx: &mut Context<'_>, deadline: Deadline) {
        let limits = &cx.engine.config.limits;
        let lack = if cx.port.decoder.awaits_nul() { "; the frame is missing the NUL byte that ends it" } else { "" };
        let reason = match deadline {
            Deadline::Connect if cx.port.decoder.buffered() > 0 => format!(
                "the CONNECT was not finished within {} ms, the limit; it must end with a blank line and a NUL byte",
                limits.connect_ms
            ),
            Deadline::Connect => format!("no CONNECT came within {} ms, the limit", limits.connect_ms),
            Deadline::Frame => format!(
                "a frame was not finished within {} ms, the limit, and had all but stopped coming{lack}",
                limits.frame_ms
            ),
            Deadline::Silence => format!("no heart-beat came for {} ms", self.expects_beat_ms * SILENT_BEATS),
            Deadline::Beat => return cx.port.beat(cx.id, cx.wires, cx.engine.now.monotonic_ms),
            Deadline::Probe => {
                self.probed_at_ms = cx.now_ms();
                return cx.wires.events.extend((!self.is_over()).then_some(Event::Probe(cx.id)));
            }
            Deadline::Room => return self.retry_waiting(cx),
            Deadline::Token => {
                self.is_expired = true;
                let refusal = cx.engine.expire(cx.id);
                return self.refuse(cx, None, refusal);
            }
            Deadline::Close => return self.close_now(cx),
        };
        self.close(cx, None, Some(Code::Timeout.because(reason)));
    }
}
