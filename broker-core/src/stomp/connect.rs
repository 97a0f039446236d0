//! CONNECT: versions, heart-beats and logins.

use super::frame::{Frame, parse_decimal, quote};
use super::send::has_been_through;
use super::session::{Context, Session, State};
use super::values::{Version, invalid};
use crate::refusal::{Code, Refusal};
use crate::{Denial, Event, Principal, headers, pieces};
use alloc::{boxed::Box, format, string::String, vec::Vec};

pub(super) const NO_COMMON_VERSION: &str = "the broker speaks STOMP 1.0, 1.1 and 1.2";
/// Heart-beats are never asked for, or promised, more often than this.
const SHORTEST_BEAT_MS: u64 = 100;
const LONGEST_BEAT_MS: u64 = 1 << 40;

/// What a CONNECT said that matters once its login is accepted.
#[derive(Debug)]
pub(super) struct Hello {
    client_id: Option<String>,
    takeover: bool,
    receipt: Option<Vec<u8>>,
    /// A link's offer of pieces.
    pieces: Option<Vec<u8>>,
}

/// The two numbers of a `heart-beat` header.
pub(crate) fn parse_heart_beat(value: &[u8]) -> Option<[u64; 2]> {
    let mut intervals = value.split(|&byte| byte == b',').map(|text| parse_decimal(text.trim_ascii()));
    let both = [intervals.next()??, intervals.next()??];
    intervals
        .next()
        .is_none()
        .then(|| both.map(|ms| if ms == 0 { 0 } else { ms.clamp(SHORTEST_BEAT_MS, LONGEST_BEAT_MS) }))
}

/// CONNECT has no escapes. Some clients use them in its twin STOMP all the same, stomp.py among them.
fn literal(frame: &Frame<'_>, name: &str) -> Option<String> {
    let value = frame.escaped(name)?;
    let unescaped = Version::V12.unescape(value).ok().filter(|_| frame.command == b"STOMP");
    Some(String::from_utf8_lossy(unescaped.as_deref().unwrap_or(value)).into_owned())
}

/// Whether a header asks for the other of two ways than the usual one.
fn chooses(frame: &Frame<'_>, name: &str, [usual, other]: [&str; 2]) -> Result<bool, Refusal> {
    let is = |value: &[u8], way: &str| value.trim_ascii().eq_ignore_ascii_case(way.as_bytes());
    match frame.escaped(name).filter(|value| !is(value, usual)) {
        Some(value) if !is(value, other) => Err(invalid(name, value, &[usual, other].join(" or "))),
        value => Ok(value.is_some()),
    }
}

impl Session {
    pub(super) fn connect(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> Result<(), Refusal> {
        if !matches!(frame.command, b"CONNECT" | b"STOMP") {
            return Err(
                Code::Malformed.because(format!("the first frame must be CONNECT, not {}", quote(frame.command)))
            );
        }
        frame.check_names()?;
        let offered = frame.escaped("accept-version").unwrap_or(b"1.0");
        let is_offered = |version: &Version| {
            offered.split(|&byte| byte == b',').any(|name| name.trim_ascii() == version.name().as_bytes())
        };
        let unsupported =
            || Code::Invalid.because(format!("{NO_COMMON_VERSION}, and accept-version offers {}", quote(offered)));
        self.version = Version::ALL.into_iter().rfind(is_offered).ok_or_else(unsupported)?;
        if let Some(value) = frame.escaped("heart-beat").filter(|_| self.version != Version::V10) {
            let intervals =
                parse_heart_beat(value).ok_or_else(|| invalid("heart-beat", value, "two numbers, as in 10000,10000"));
            [self.expects_beat_ms, self.sends_beat_ms] = intervals?;
        }
        self.is_recoverable = chooses(frame, "errors", ["fatal", "recoverable"])?;
        self.waits_for_room = !chooses(frame, "flow", ["wait", "refuse"])?;
        if let Some(store) = literal(frame, "link-from") {
            if store == cx.engine.store_id || has_been_through(cx.upstreams.as_bytes(), &store) {
                return Err(Code::Invalid.because("this link would close a loop of links; remove one of them"));
            }
            self.is_link = true;
        }
        let pieces =
            frame.escaped(pieces::HEADER).filter(|_| self.is_link && self.version == Version::V12).map(Vec::from);
        let takes_batches = if frame.escaped("batch").is_some() { frame.flag(&["batch"])? } else { pieces.is_some() };
        cx.port.needs_frames_apart = !takes_batches;
        let value = |name| {
            literal(frame, name).map(|value| if self.version == Version::V10 { value.trim().into() } else { value })
        };
        let client_id = value("client-id").filter(|id| !id.is_empty());
        let receipt = frame.escaped("receipt").map(Vec::from);
        let hello = Hello { pieces, client_id, takeover: frame.flag(&["takeover"])?, receipt };
        if !cx.engine.config.authenticate {
            return self.open(cx, hello, None);
        }
        let (login, passcode) = (value("login").unwrap_or_default(), value("passcode").unwrap_or_default());
        self.login.clone_from(&login);
        cx.wires.events.push_back(Event::Authenticate { connection: cx.id, login, passcode });
        self.state = State::Authenticating(Box::new(hello));
        Ok(())
    }

    fn open(&mut self, cx: &mut Context<'_>, hello: Hello, principal: Option<Principal>) -> Result<(), Refusal> {
        if let Some(principal) = &principal {
            self.stamp.clear();
            headers::put(&mut self.stamp, "user-id", &principal.name);
        }
        cx.engine.connect(cx.id, principal, hello.client_id, hello.takeover)?;
        self.state = State::Open { renewal: None };
        let for_link = if self.is_link { self.greet_link(cx, hello.pieces.as_deref()) } else { String::new() };
        // CONNECTED has no escapes either.
        let server = cx.engine.config.server_name.replace(['\r', '\n', '\0'], " ");
        let head = format!(
            "CONNECTED\nversion:{}\nheart-beat:{},{}\nserver:{server}\nsession:{}\nstore-id:{}\n{for_link}",
            self.version.name(),
            self.sends_beat_ms,
            self.expects_beat_ms,
            slotmap::Key::data(&cx.id).as_ffi(),
            cx.engine.store_id,
        );
        cx.reply(|bytes| {
            bytes.extend_from_slice(head.as_bytes());
            self.version.finish(bytes, b"");
        });
        self.tell_token_lifetime(cx);
        self.confirm(cx, hello.receipt.as_deref(), crate::engine::Stored::No, false);
        self.plan_timer(cx);
        Ok(())
    }

    /// Asks the host to check a fresh token. Later frames wait for its verdict.
    pub(super) fn renew(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> Result<(), Refusal> {
        let passcode =
            frame.text(&["passcode"])?.ok_or_else(|| super::values::missing(frame, "passcode"))?.into_owned();
        if cx.engine.config.authenticate {
            cx.wires.events.push_back(Event::Authenticate { connection: cx.id, login: self.login.clone(), passcode });
            self.state = State::Open { renewal: Some(frame.escaped("receipt").map(Into::into)) };
        } else {
            self.confirm(cx, frame.escaped("receipt"), crate::engine::Stored::No, false);
        }
        Ok(())
    }

    /// Takes the host's verdict on a login or a renewal, or its unasked word on a connection that is open.
    pub fn authenticated(&mut self, cx: &mut Context<'_>, verdict: Result<Principal, Denial>) {
        let verdict = verdict.map_err(|denial| match denial {
            Denial::Credentials => Code::Unauthorized.because("the login or the passcode is wrong"),
            Denial::Expired => Code::Expired.because("the token has expired"),
            Denial::Throttled => Code::Limit.because("there have been too many login attempts; try again shortly"),
        });
        match core::mem::replace(&mut self.state, State::Connecting) {
            State::Authenticating(hello) => {
                if let Err(refusal) = verdict.and_then(|principal| self.open(cx, *hello, Some(principal))) {
                    self.close(cx, None, Some(refusal));
                }
            }
            State::Open { renewal } => {
                self.state = State::Open { renewal: None };
                match (verdict.and_then(|principal| cx.engine.reauthorize(cx.id, principal)), renewal) {
                    (Ok(()), receipt) => {
                        self.is_expired = false;
                        self.tell_token_lifetime(cx);
                        self.confirm(cx, receipt.flatten().as_deref(), crate::engine::Stored::No, false);
                    }
                    (Err(refusal), Some(receipt)) => self.refuse(cx, receipt.as_deref(), refusal),
                    (Err(refusal), None) => self.close(cx, None, Some(refusal)),
                }
            }
            other => self.state = other,
        }
        self.retry_waiting(cx);
        self.plan_timer(cx);
    }
}
