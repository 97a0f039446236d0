//! Keeps plugins from taking the broker's one thread away from its other clients.
//!
//! A call cannot be put aside once it has begun, so it is paid for afterwards: sends that need a plugin wait, and the
//! rest go on. A failure is paid for mostly by the connection that caused it, and by connections that no plugin has
//! judged yet, since the same client may be behind them.

use crate::plugin::Call;
use crate::refusal::{Code, Refusal, Wait};

const NS_PER_MS: u64 = 1_000_000;
/// How long plugins may run in one turn of the broker.
const BURST_NS: u64 = 5 * NS_PER_MS;
/// After a failed call, newcomers wait this many times its length from its start, and its own sender this many.
const NEWCOMERS_WAIT: u64 = 4;
const CULPRIT_WAITS: u64 = 10;

/// How a connection's last call to a plugin ended.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum LastCall {
    #[default]
    None,
    Sound,
    Failed {
        waits_until_ns: u64,
    },
}

/// Times are on the monotonic clock, which stands still within a turn.
#[derive(Debug, Default)]
pub(super) struct Pacing {
    /// When the calls so far will have been paid for.
    busy_until_ns: u64,
    newcomers_wait_until_ns: u64,
    /// When the first of the sends that wait may go on.
    pub resume_at_ms: Option<u64>,
}

impl Pacing {
    #[inline]
    pub fn admit(&mut self, last_call: LastCall, now_ms: u64) -> Result<(), Refusal> {
        let until_ns = self.busy_until_ns.max(match last_call {
            LastCall::Sound => 0,
            LastCall::None => self.newcomers_wait_until_ns,
            LastCall::Failed { waits_until_ns } => waits_until_ns,
        });
        if until_ns <= now_ms * NS_PER_MS + BURST_NS {
            return Ok(());
        }
        let until_ms = until_ns / NS_PER_MS;
        self.resume_at_ms = Some(self.resume_at_ms.map_or(until_ms, |other| other.min(until_ms)));
        Err(Code::Full.because("plugins have had their share of the broker's time").after(Wait::ForStore))
    }

    /// Counts a call, and gives its sender's new `LastCall`.
    #[inline]
    pub fn charge(&mut self, call: &Call, now_ms: u64) -> LastCall {
        let started_ns = self.busy_until_ns.max(now_ms * NS_PER_MS);
        // Those whom a long call has held up need more than one turn to catch up.
        let breather_ns = if call.took_ns > BURST_NS { BURST_NS + call.took_ns / 4 } else { 0 };
        self.busy_until_ns = started_ns + call.took_ns + breather_ns;
        if !call.has_failed {
            return LastCall::Sound;
        }
        self.newcomers_wait_until_ns = self.newcomers_wait_until_ns.max(started_ns + NEWCOMERS_WAIT * call.took_ns);
        LastCall::Failed { waits_until_ns: started_ns + CULPRIT_WAITS * call.took_ns }
    }

    /// Whether sends that were held back should try again.
    pub fn is_due(&mut self, now_ms: u64) -> bool {
        self.resume_at_ms.take_if(|at_ms| *at_ms <= now_ms).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(took_ms: u64, has_failed: bool) -> Call {
        Call { verdict: Ok(None), has_failed, took_ns: took_ms * NS_PER_MS }
    }

    fn first_admitted_ms(pacing: &mut Pacing, last_call: LastCall) -> u64 {
        (0..).find(|&now_ms| pacing.admit(last_call, now_ms).is_ok()).unwrap()
    }

    #[test]
    fn a_loop_is_paid_for_mostly_by_its_sender() {
        let mut pacing = Pacing::default();
        let culprit = pacing.charge(&call(100, true), 0);
        let waits = [LastCall::Sound, LastCall::None, culprit].map(|who| first_admitted_ms(&mut pacing, who));
        assert_eq!(waits, [125, 395, 995]);
        assert!(!pacing.is_due(129) && pacing.is_due(130));
    }

    #[test]
    fn short_calls_give_way_after_a_burst_and_lose_no_time() {
        let mut pacing = Pacing::default();
        let mut calls = 0;
        while pacing.admit(LastCall::Sound, 0).is_ok() {
            pacing.charge(&call(1, false), 0);
            calls += 1;
        }
        assert_eq!((calls, pacing.resume_at_ms), (6, Some(6)));
    }
}
