//! Measures a link, and keeps only as much on its way as it carries in a round trip and a little more.
//!
//! What a socket has taken cannot be overtaken, so this bounds how long a small message waits behind a large one. As in
//! LEDBAT, the wait in the network's queues is the one-way delay less the shortest seen, in which the clocks cancel.

use alloc::collections::VecDeque;

/// How long bytes should wait in the network's queues, beside a quarter of the round trip.
const TARGET_MS: u64 = 600;
const FIRST_WINDOW_BYTES: usize = 4 << 10;
const SMALLEST_WINDOW_BYTES: usize = 2 << 10;
const LARGEST_WINDOW_BYTES: usize = 4 << 20;
/// A window has this many pieces, and one more for each `PIECE_MS` of the round trip, so that none takes longer than that.
const PIECES_IN_A_WINDOW: u64 = 3;
const PIECE_MS: u64 = 200;
const SMALLEST_PIECE_BYTES: usize = 1 << 10;
/// Small enough to arrive within a few seconds on a fast link that has just turned slow.
pub(super) const LARGEST_PIECE_BYTES: usize = 64 << 10;

/// How much of a message's body has arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    pub seq: u64,
    pub sent: usize,
    pub total: usize,
}

/// Bytes written, by what they carry.
#[derive(Clone, Copy, Debug, Default)]
struct Bytes {
    whole: usize,
    pieces: usize,
}

/// A PING that awaits its PONG.
#[derive(Debug)]
struct Ping {
    at_ms: u64,
    /// What was written since the PING before it.
    covers: Bytes,
    /// All that was on its way with it.
    flight_bytes: usize,
    progress: Option<Progress>,
}

#[derive(Debug)]
pub(super) struct Pace {
    window_bytes: usize,
    round_trip_ms: u64,
    in_flight: Bytes,
    since_ping: Bytes,
    pings: VecDeque<Ping>,
    /// The shortest one-way delay, plus the difference between the two ends' clocks.
    base_delay_ms: i128,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            window_bytes: FIRST_WINDOW_BYTES,
            round_trip_ms: 0,
            in_flight: Bytes::default(),
            since_ping: Bytes::default(),
            pings: VecDeque::new(),
            base_delay_ms: i128::MAX,
        }
    }

    pub fn piece_bytes(&self) -> usize {
        let pieces = (PIECES_IN_A_WINDOW + self.round_trip_ms / PIECE_MS) as usize;
        (self.window_bytes / pieces).clamp(SMALLEST_PIECE_BYTES, LARGEST_PIECE_BYTES)
    }

    /// Pieces take no room from whole messages.
    pub fn has_room_for_whole(&self) -> bool {
        self.in_flight.whole < self.window_bytes
    }

    /// Whole messages cannot shut pieces out: one may always be on its way.
    pub fn has_room_for_piece(&self) -> bool {
        self.in_flight.pieces == 0 || self.in_flight.whole + self.in_flight.pieces < self.window_bytes
    }

    pub fn add_whole(&mut self, bytes: usize) {
        self.in_flight.whole += bytes;
        self.since_ping.whole += bytes;
    }

    /// Whole frames that no PING follows must never fill the window, or nothing would open it again.
    pub fn is_ping_due(&self) -> bool {
        self.since_ping.whole >= self.piece_bytes()
    }

    /// Starts again from a small window, so that little is wasted if the peer refuses pieces again.
    pub fn slow_down(&mut self) {
        self.window_bytes = self.window_bytes.min(FIRST_WINDOW_BYTES);
    }

    /// Counts a piece, which a PING must follow.
    pub fn add_piece(&mut self, bytes: usize) {
        self.in_flight.pieces += bytes;
        self.since_ping.pieces += bytes;
    }

    pub fn add_ping(&mut self, now_ms: u64, progress: Option<Progress>) {
        let (covers, flight_bytes) =
            (core::mem::take(&mut self.since_ping), self.in_flight.whole + self.in_flight.pieces);
        self.pings.push_back(Ping { at_ms: now_ms, covers, flight_bytes, progress });
    }

    /// Keeps the PONGs to come from vouching for pieces of this message, which the peer has not taken.
    pub fn forget_progress(&mut self, seq: u64) {
        self.pings.iter_mut().for_each(|ping| _ = ping.progress.take_if(|progress| progress.seq == seq));
    }

    /// Takes the answer to the oldest PING, which arrived at `their_ms` on the peer's clock.
    pub fn take_pong(&mut self, now_ms: u64, their_ms: u64) -> Option<Progress> {
        let Ping { at_ms, covers, flight_bytes, progress } = self.pings.pop_front()?;
        self.in_flight.whole -= covers.whole;
        self.in_flight.pieces -= covers.pieces;
        let (round_trip_ms, delay_ms) = ((now_ms - at_ms).max(1), i128::from(their_ms) - i128::from(at_ms));
        self.base_delay_ms = self.base_delay_ms.min(delay_ms);
        let queued_ms = (delay_ms - self.base_delay_ms).min(round_trip_ms.into()) as u64;
        let (flight, unqueued_ms) = (flight_bytes as u64, round_trip_ms - queued_ms);
        let target_ms = TARGET_MS + unqueued_ms / 4;
        let (window, arrived) = (self.window_bytes as u64, (covers.whole + covers.pieces) as u64);
        let window = if queued_ms > target_ms {
            window.min(flight * (unqueued_ms + target_ms) / round_trip_ms)
        } else {
            // It doubles in a round trip while nothing queues, and grows only as far as it is used.
            let is_idle = queued_ms <= target_ms / 4;
            let more = if is_idle { arrived } else { arrived * (target_ms - queued_ms) / round_trip_ms };
            (window + more).min(2 * flight).max(window)
        };
        self.round_trip_ms = round_trip_ms;
        if window < SMALLEST_WINDOW_BYTES as u64 {
            // The delay is not of this link's making: the route has changed, or a clock has drifted.
            self.base_delay_ms = delay_ms;
        }
        self.window_bytes = window.clamp(SMALLEST_WINDOW_BYTES as u64, LARGEST_WINDOW_BYTES as u64) as usize;
        progress
    }
}
