//! A client's message, on its way in.

use super::admission::admit_to_journal;
use super::{Origin, Parts, Publisher, admit, deposit};
use crate::ConnectionId;
use crate::engine::commit::Effect;
use crate::engine::requests::Publish;
use crate::message::{Message, Name};
use crate::refusal::Refusal;
use core::slice;

/// How a publish ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Published {
    pub effect: Effect,
    pub is_routed: bool,
}

impl Publisher {
    /// Publishes a client's message, or stages it in one of its transactions.
    #[inline]
    pub fn send(
        &mut self,
        parts: &mut Parts<'_>,
        id: ConnectionId,
        publish: &Publish<'_>,
    ) -> Result<Published, Refusal> {
        let client = &parts.clients[id];
        client.check_not_expired()?;
        let account = client.account().cloned();
        let sender = account.as_ref().map_or(Name::default(), |account| account.user().into());
        let message = Message { sender, deaths: &[], ..publish.message };
        match publish.transaction {
            Some(transaction) => self.stage_send(parts, id, transaction, publish, &message),
            None if publish.also_to.is_empty() => self.send_one(parts, id, publish, &message),
            None => self.send_to_all(parts, id, publish, &message),
        }
    }

    #[inline]
    fn send_one(
        &mut self,
        parts: &mut Parts<'_>,
        id: ConnectionId,
        publish: &Publish<'_>,
        sent: &Message<'_>,
    ) -> Result<Published, Refusal> {
        let (mut origin, creates_queue) = (Origin::client(id), !publish.needs_existing_queue);
        let claim = publish.producer.as_ref().map(|producer| producer.claim(&parts.clients[id]));
        if let Some(claim) = &claim {
            self.route(parts, &origin, sent, creates_queue)?;
            self.producers.check(parts, id, claim, 1)?;
            // Plugins and limits have judged the original.
            if claim.is_duplicate(parts.commit) {
                self.producers.honour(parts, id, claim.clone());
                return Ok(Published { effect: Effect::Tentative, is_routed: true });
            }
        }
        let amendment = self.screen(parts, &mut origin, sent, creates_queue, &mut false)?;
        let message = amendment.as_ref().map_or(*sent, |amendment| amendment.apply(sent));
        let mut plan = self.plan(parts, origin, message, creates_queue)?;
        if let Some(arguments) = publish.arguments.filter(|_| message.address == sent.address) {
            plan.add_arguments(parts, arguments)?;
        }
        if publish.is_mandatory {
            plan.check_routed()?;
        }
        admit(parts, slice::from_ref(&plan), &[])?;
        let mut effect = Effect::Final;
        if let Some(claim) = claim {
            admit_to_journal(parts, &origin, false)?;
            self.producers.honour(parts, id, claim);
            effect = Effect::Tentative;
        }
        Ok(Published { effect: deposit(parts, &mut plan, effect), is_routed: !plan.targets.is_empty() })
    }
}
