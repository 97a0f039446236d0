//! Makes what a subscription held ready again, in steps, since thousands may end at once with a full prefetch each.

use super::Consumers;
use crate::engine::backlogs::{Backlogs, Span};
use crate::engine::commit::Commit;
use crate::engine::keys::{BacklogKey, SubscriptionId};
use alloc::vec::Vec;

/// How many steps subscriptions may spend between two turns as they end. The rest waits for its backlog's turn.
pub(super) const STEPS_AT_ONCE: u32 = 4096;
/// A span is released whole, so none is longer than this.
const LONGEST_SPAN: u64 = 256;
/// So many consumers can be told of a message in a step.
const CONSUMERS_A_STEP: usize = 16;

impl Consumers {
    /// Has all that a subscription holds delivered again.
    pub(super) fn requeue_held(&mut self, backlogs: &mut Backlogs, commit: &Commit, id: SubscriptionId) {
        let mut held = Vec::<Span>::new();
        self.take_where(
            id,
            |_| true,
            |span| match held.last() {
                Some(last) if last.len() == LONGEST_SPAN => held.push(span),
                _ => span.append_to(&mut held),
            },
        );
        for span in held {
            match self.requeue_steps {
                0 => backlogs.requeue_later(span),
                steps => self.requeue_steps = steps.saturating_sub(self.requeue(backlogs, commit, &span)),
            }
        }
    }

    /// Goes on with what a backlog's consumers left when there were no steps for it.
    #[inline]
    pub fn resume_requeueing(&mut self, backlogs: &mut Backlogs, commit: &Commit, key: BacklogKey, steps: &mut u32) {
        while *steps > 0
            && let Some(span) = backlogs.next_to_requeue(key)
        {
            *steps = steps.saturating_sub(self.requeue(backlogs, commit, &span));
        }
    }

    /// Gives the steps that it took.
    fn requeue(&mut self, backlogs: &mut Backlogs, commit: &Commit, span: &Span) -> u32 {
        self.release(backlogs, commit, span, true);
        let told = self.rotations.get(span.backlog).filter(|it| it.has_passed).map_or(0, |it| it.consumers.len());
        span.len() as u32 * (1 + told / CONSUMERS_A_STEP) as u32
    }
}
