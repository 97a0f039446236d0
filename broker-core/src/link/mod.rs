//! Makes this broker the client of another: commit locally, send, delete on the upstream's receipt.
//!
//! This file keeps the connection. [`outbox`] is what goes up, and [`mirrors`] what comes down.

mod dialect;
mod mirrors;
mod outbox;

use crate::engine::{Delivery, Engine, LedgerTopic, Notice};
use crate::map::Secret;
use crate::stomp::frame::{self, Decoded, Frame, FrameLimits};
use crate::stomp::send::has_been_through;
use crate::stomp::{Context, SILENT_BEATS, parse_heart_beat};
use crate::{ConnectionId, Event, LinkError, LinkEvent};
use alloc::{boxed::Box, collections::VecDeque, format, string::String, vec::Vec};
use core::{mem, ops::ControlFlow};
use dialect::Dialect;
use mirrors::Mirrors;
use outbox::{Outbox, Suspicion};

const BEAT_MS: u64 = 3000;
const CONNECT_MS: u64 = 10_000;
const SHORTEST_BACK_OFF_MS: u64 = 100;
const LONGEST_BACK_OFF_MS: u64 = 5000;
/// A connection that lasted this long was a success, so the back-off starts afresh.
const STEADY_MS: u64 = 1000;

#[derive(Debug)]
enum State {
    Down { dial_at_ms: u64 },
    Dialling,
    Greeting { id: ConnectionId, until_ms: u64 },
    Online(Box<Online>),
}

#[derive(Debug)]
struct Online {
    id: ConnectionId,
    dialect: Dialect,
    since_ms: u64,
    sends_beat_ms: u64,
    silence_ms: u64,
    deadline_ms: u64,
    outbox: Outbox,
    mirrors: Mirrors,
}

#[derive(Debug)]
pub(crate) struct Link {
    index: usize,
    secret: Secret,
    state: State,
    is_enabled: bool,
    address: usize,
    /// Attempts since the last success, and in all.
    failures: u32,
    attempts: u64,
    suspicion: Suspicion,
    /// The ids of the upstream's store and of those upstream of it, with commas between them.
    pub upstreams: String,
    has_new_upstreams: bool,
    pub error: Option<LinkError>,
}

impl Link {
    pub fn new(index: usize, secret: Secret) -> Self {
        Self {
            index,
            secret,
            state: State::Down { dial_at_ms: 0 },
            is_enabled: true,
            address: 0,
            failures: 0,
            attempts: 0,
            suspicion: Suspicion::default(),
            upstreams: String::new(),
            has_new_upstreams: false,
            error: None,
        }
    }

    pub fn connection(&self) -> Option<ConnectionId> {
        match &self.state {
            State::Greeting { id, .. } => Some(*id),
            State::Online(online) => Some(online.id),
            State::Down { .. } | State::Dialling => None,
        }
    }

    pub fn is_dialling(&self) -> bool {
        matches!(self.state, State::Dialling)
    }

    pub fn is_online(&self) -> bool {
        matches!(self.state, State::Online(_))
    }

    pub fn is_sending(&self) -> bool {
        matches!(&self.state, State::Online(online) if online.outbox.is_sending())
    }

    pub fn take_upstreams_changed(&mut self) -> bool {
        mem::take(&mut self.has_new_upstreams)
    }

    pub fn set_enabled(&mut self, enabled: bool) {
        self.is_enabled = enabled;
        if let State::Down { dial_at_ms } = &mut self.state {
            (*dial_at_ms, self.failures) = (0, 0);
        }
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        match &self.state {
            State::Down { dial_at_ms } => self.is_enabled.then_some(*dial_at_ms),
            State::Dialling => None,
            State::Greeting { until_ms, .. } => Some(*until_ms),
            State::Online(online) => Some(if online.mirrors.has_stranded { 0 } else { online.deadline_ms }),
        }
    }

    pub fn dial_if_due(&mut self, engine: &Engine, events: &mut VecDeque<Event>) {
        if self.deadline_ms().is_some_and(|at| at <= engine.now.monotonic_ms) {
            self.state = State::Dialling;
            events.push_back(Event::Link(self.index, LinkEvent::Dial(self.address)));
        }
    }

    pub fn greet(&mut self, cx: &mut Context<'_>, passcode: Option<&str>) {
        self.state = State::Greeting { id: cx.id, until_ms: cx.now_ms() + CONNECT_MS };
        let (config, store) = (&cx.engine.config.links[self.index], &cx.engine.store_id);
        let (client_id, beats) = (format!("mantou-{store}-{}", config.name), format!("{BEAT_MS},{BEAT_MS}"));
        let fixed = [("accept-version", "1.2"), ("errors", "recoverable"), ("flow", "refuse"), ("takeover", "true")];
        let own = [
            ("host", config.virtual_host.as_str()),
            ("heart-beat", &beats),
            ("client-id", &client_id),
            ("link-from", store),
        ];
        let credentials = [("login", config.login.as_deref()), ("passcode", passcode)];
        let given = credentials.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let headers: Vec<_> = fixed.into_iter().chain(own).chain(given).collect();
        // CONNECT has no escapes.
        if let Some((name, _)) = headers.iter().find(|(_, value)| value.contains(['\r', '\n', '\0'])) {
            let reason = format!("the link's {name} has a line break or a NUL in it");
            return self.cut(cx, reason);
        }
        let head: String = ["CONNECT\n"]
            .into_iter()
            .chain(headers.iter().flat_map(|(name, value)| [name, ":", value, "\n"]))
            .collect();
        cx.reply(|bytes| {
            bytes.extend_from_slice(head.as_bytes());
            frame::finish(bytes, b"");
        });
    }

    pub fn handle_input(&mut self, cx: &mut Context<'_>, bytes: &[u8]) {
        let (mut decoder, mut failure) = (mem::take(&mut cx.port.decoder), None);
        decoder.feed(bytes, &FrameLimits::NONE, |decoded| {
            cx.port.frames_in += 1;
            failure = match decoded {
                Decoded::Frame(frame) => self.handle_frame(cx, frame).err(),
                Decoded::Oversized(_, refusal) | Decoded::Bad(_, refusal) => {
                    Some(format!("the upstream does not speak STOMP: {refusal}"))
                }
            };
            if failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        cx.port.decoder = decoder;
        failure.into_iter().for_each(|reason| self.cut(cx, reason));
    }

    /// An error is the reason to cut the connection.
    fn handle_frame(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> Result<(), String> {
        let State::Online(online) = &mut self.state else {
            return if frame.command == b"CONNECTED" { self.go_online(cx, frame) } else { Err(dialect::reason(frame)) };
        };
        let receipt = frame.escaped("receipt-id").and_then(<[u8]>::split_first);
        match (frame.command, receipt) {
            (b"MESSAGE", _) => online.mirrors.handle_message(cx, frame),
            (b"RECEIPT", Some((&outbox::RECEIPT, seq))) => online.outbox.confirm(cx, seq, &mut self.suspicion),
            (b"RECEIPT", Some((&kind, id))) => online.mirrors.confirm(cx, kind, id, frame),
            (b"ERROR", _) if online.dialect != Dialect::Mantou => {
                // Other brokers do not say whether an error is for good, and may not say what it is about.
                let about = match receipt {
                    Some((&outbox::RECEIPT, seq)) => Some(Some(seq)),
                    None if online.mirrors.is_settled() => Some(None),
                    _ => None,
                };
                about.into_iter().for_each(|seq| online.outbox.suspect(cx, seq, frame, &mut self.suspicion));
                return Err(dialect::reason(frame));
            }
            (b"ERROR", _) if frame.escaped("code") == Some(b"expired") => return Err(dialect::reason(frame)),
            (b"ERROR", Some((&kind, id))) => {
                match kind {
                    outbox::RECEIPT => online.outbox.refuse(cx, id, frame),
                    _ => online.mirrors.refuse(cx, kind, id, frame)?,
                }
                if frame.escaped("fatal").is_some() {
                    return Err(dialect::reason(frame));
                }
            }
            (b"ERROR", None) => return Err(dialect::reason(frame)),
            _ => {}
        }
        Ok(())
    }

    fn go_online(&mut self, cx: &mut Context<'_>, frame: &Frame<'_>) -> Result<(), String> {
        let (dialect, store) = (Dialect::of(frame), frame.lossy("store-id").unwrap_or_default());
        let upstreams = format!("{store},{}", frame.lossy("upstreams").unwrap_or_default());
        if has_been_through(upstreams.as_bytes(), &cx.engine.store_id) {
            return Err("this link would close a loop of links; remove one of them".into());
        }
        (self.upstreams, self.has_new_upstreams) = (upstreams, true);
        cx.engine.connect(cx.id, None, None, false).map_err(|refusal| refusal.message)?;
        self.error = None;
        cx.port.needs_frames_apart = dialect == Dialect::ActiveMq;
        cx.wires.events.push_back(Event::Link(self.index, LinkEvent::Online));
        let mut mirrors = Mirrors::new(self.index, dialect, self.secret, cx.engine);
        let key = LedgerTopic::Upstream.key(&[cx.engine.config.links[self.index].name.as_bytes()]);
        let (known, found) = (cx.engine.recall(&key), xxhash_rust::xxh3::xxh3_64(store.as_bytes()));
        if known != Some(found) {
            cx.engine.remember(&key, Some(found));
            if known.is_some() {
                mirrors.start_afresh(cx);
            }
        }
        mirrors.open_all(cx);
        let [theirs, ours] = frame.escaped("heart-beat").and_then(parse_heart_beat).unwrap_or_default();
        let agreed = |ms: u64| if ms == 0 { u64::MAX / 8 } else { ms.max(BEAT_MS) };
        self.state = State::Online(Box::new(Online {
            id: cx.id,
            dialect,
            since_ms: cx.now_ms(),
            sends_beat_ms: agreed(ours) / 2,
            silence_ms: agreed(theirs) * SILENT_BEATS,
            deadline_ms: 0,
            outbox: Outbox::new(self.index, dialect, self.secret, cx.engine),
            mirrors,
        }));
        Ok(())
    }

    pub fn advance(&mut self, cx: &mut Context<'_>) {
        let now_ms = cx.now_ms();
        match &mut self.state {
            State::Greeting { until_ms, .. } if *until_ms <= now_ms => {
                self.cut(cx, format!("the upstream did not answer CONNECT within {CONNECT_MS} ms"));
            }
            State::Online(online) if cx.port.heard_at_ms + online.silence_ms <= now_ms => {
                let reason = format!("the upstream was silent for {} ms", online.silence_ms);
                self.cut(cx, reason);
            }
            State::Online(online) if online.mirrors.has_stranded => {
                self.cut(cx, "a consumer left messages unacked, which RabbitMQ takes back only at a close".into());
            }
            State::Online(online) => {
                if cx.port.spoke_at_ms + online.sends_beat_ms <= now_ms {
                    cx.port.beat(cx.id, cx.wires, now_ms);
                }
                let mirrors = online.mirrors.advance(cx);
                // Where an ERROR does not say what it is about, it must not be able to be about two things.
                let may_send = online.dialect == Dialect::Mantou || online.mirrors.is_settled();
                let outbox = online.outbox.advance(cx, may_send, &self.suspicion);
                let beats = [cx.port.spoke_at_ms + online.sends_beat_ms, cx.port.heard_at_ms + online.silence_ms];
                online.deadline_ms = [mirrors, outbox].into_iter().flatten().chain(beats).min().unwrap_or(u64::MAX);
            }
            _ => {}
        }
    }

    pub fn hear(&mut self, cx: &mut Context<'_>, notice: &Notice) {
        let State::Online(online) = &mut self.state else { return };
        match notice {
            Notice::FeedAdded(feed) => online.mirrors.open(cx, *feed),
            Notice::FeedRemoved(feed) => online.mirrors.close(cx, *feed),
            Notice::LoanEnded { link, id, verdict } if *link == self.index => online.mirrors.end_loan(cx, id, *verdict),
            // The upstream has no ack for what was lost, so sends it again on the next connection.
            Notice::Refused(cause) if online.mirrors.has_unsynced(cx.engine) => {
                self.cut(cx, format!("there is no room for what the upstream sent: {cause}"));
            }
            _ => {}
        }
    }

    pub fn write_send(&mut self, bytes: &mut Vec<u8>, delivery: &Delivery<'_>) {
        if let State::Online(online) = &mut self.state {
            online.outbox.write_send(bytes, delivery);
        }
    }

    pub fn renew(&mut self, cx: &mut Context<'_>, passcode: &str) {
        if matches!(&self.state, State::Online(online) if online.dialect == Dialect::Mantou) {
            cx.reply(|bytes| {
                frame::write(bytes, "SEND", [("destination", "/auth/renew"), ("passcode", passcode)], b"")
            });
        }
    }

    /// Gives the connection up.
    pub fn cut(&mut self, cx: &mut Context<'_>, reason: String) {
        cx.wires.events.push_back(Event::Close { connection: cx.id, reason: Some(reason.clone()), code: None });
        self.lose(cx.engine, &mut cx.wires.events, reason);
    }

    /// Goes offline, to try again after a pause.
    pub fn lose(&mut self, engine: &mut Engine, events: &mut VecDeque<Event>, reason: String) {
        let (now_ms, addresses) = (engine.now.monotonic_ms, engine.config.links[self.index].addresses.max(1));
        if let State::Online(online) = mem::replace(&mut self.state, State::Dialling) {
            engine.disconnect(online.id);
            online.mirrors.lose(engine);
            if now_ms >= online.since_ms + STEADY_MS || online.has_progressed() {
                self.failures = 0;
            }
        } else {
            self.address = (self.address + 1) % addresses;
        }
        // Every address has its try before the pause grows. Jitter keeps a crowd of links from coming back as one.
        let longest = (SHORTEST_BACK_OFF_MS << (self.failures / addresses as u32).min(10)).min(LONGEST_BACK_OFF_MS);
        let pause = longest / 2 + self.secret.token("jitter", self.attempts) % (longest / 2);
        (self.failures, self.attempts) = (self.failures.saturating_add(1), self.attempts + 1);
        self.state = State::Down { dial_at_ms: now_ms + pause };
        self.error = Some(LinkError { code: "unreachable", reason: reason.clone() });
        events.push_back(Event::Link(self.index, LinkEvent::Offline(reason)));
    }
}

impl Online {
    fn has_progressed(&self) -> bool {
        self.outbox.has_progressed || self.mirrors.has_progressed
    }
}
