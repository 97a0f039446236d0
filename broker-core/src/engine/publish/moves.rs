//! Moves a message at an operator's word.

use super::{Origin, Parts, Publisher, admit};
use crate::engine::backlogs::{Span, Target};
use crate::engine::keys::BacklogKey;
use crate::excerpt::Excerpt;
use crate::message::{Flags, Message};
use crate::refusal::{Code, Refusal};
use alloc::format;
use core::slice;

impl Publisher {
    /// Publishes a message in place of a ready one. Where `died_in` is among its targets, it goes only there, since the
    /// others have had their copies.
    pub fn move_message(
        &mut self,
        parts: &mut Parts<'_>,
        from: Span,
        mut message: Message<'_>,
        died_in: Option<BacklogKey>,
    ) -> Result<(), Refusal> {
        message.flags.set(Flags::RETAIN, false);
        let mut plan = self.plan(parts, Origin::OPERATOR, message, true)?;
        if let Some(queue) = died_in.map(Target::Backlog).filter(|queue| plan.targets.contains(queue)) {
            plan.targets.retain(|target| *target == queue);
        }
        if plan.targets.is_empty() {
            let address = format!("{}", message.address);
            return Err(Code::Unroutable.because(format!("nobody would get a message to {}", Excerpt(&address))));
        }
        admit(parts, slice::from_ref(&plan), &[])?;
        parts.backlogs[from.backlog].take(from.first(), from.body_bytes);
        plan.replace(parts, from);
        Ok(())
    }
}
