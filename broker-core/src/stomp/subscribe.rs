//! SUBSCRIBE and UNSUBSCRIBE, in each broker's spelling.

use super::frame::Frame;
use super::values::{LARGEST, boolean, invalid, missing, unsupported};
use super::{arguments, options};
use crate::engine::{AckMode, Durability, DurableName, DurableScope, Engine, SubscribeRequest};
use crate::pattern::split_destination;
use crate::refusal::{Code, Refusal};
use crate::selector::Selector;
use crate::{ConnectionId, headers};
use alloc::{format, string::String};

const DURABLE_NAME: [&str; 4] =
    ["activemq.subscriptionName", "durable-subscription-name", "durable-subscriber-name", "activemq.subcriptionName"];
const DURABLE_FLAG: [&str; 2] = ["durable", "persistent"];

/// Gives the subscription's id, and whether it is a durable one that is new.
pub(super) fn subscribe(engine: &mut Engine, id: ConnectionId, frame: &Frame<'_>) -> Result<(String, bool), Refusal> {
    if let Some(block) = options::spell_out(frame)? {
        return subscribe(engine, id, &frame.with_headers(headers::lines(&block)));
    }
    check_supported(frame)?;
    let destination = frame.text(&["destination"])?.ok_or_else(|| missing(frame, "destination"))?;
    // STOMP 1.0 has no need of an id.
    let name = frame.text(&["id"])?.unwrap_or_else(|| destination.clone());
    let ack = match frame.escaped("ack") {
        None | Some(b"auto") => AckMode::Auto,
        Some(b"client") => AckMode::Cumulative,
        Some(b"client-individual") => AckMode::Individual,
        Some(other) => return Err(invalid("ack", other, "auto, client or client-individual")),
    };
    let selector = frame.text(&["selector"])?.filter(|text| !text.trim().is_empty());
    let (queue_name, arguments) = (frame.text(&["x-queue-name"])?, arguments::read(frame)?);
    let auto_delete = frame.escaped("auto-delete").map(|value| boolean("auto-delete", value)).transpose()?;
    let durability = match durable_name(engine, id, frame, &destination)? {
        Some(Ok(DurableName { scope: DurableScope::Destination(_), .. })) if auto_delete == Some(true) => {
            Durability::No
        }
        Some(Ok(name)) => Durability::Named(name),
        Some(Err(refusal)) => Durability::Impossible(refusal),
        None => Durability::No,
    };
    // RabbitMQ's exclusive queue serves one connection, and goes with it.
    let is_private = frame.flag(&["exclusive"])?;
    let auto_delete = if is_private && !frame.flag(&DURABLE_FLAG)? { Some(true) } else { auto_delete };
    let request = SubscribeRequest {
        ack,
        prefetch: frame
            .number(&["prefetch-count", "activemq.prefetchSize"], u32::MAX.into())?
            .map(|count| count as u32),
        max_pending: frame.number(&["activemq.maximumPendingMessageLimit"], LARGEST)?.filter(|&limit| limit > 0),
        selector: selector.map(|text| Selector::parse(&text)).transpose()?,
        durability,
        has_plain_mirrors: frame.flag(&["mirror-plain"])?,
        queue_name: queue_name.as_deref(),
        arguments: arguments.as_ref(),
        auto_delete,
        is_exclusive: is_private || frame.flag(&["activemq.exclusive"])?,
        is_no_local: frame.flag(&["activemq.noLocal", "no-local"])?,
        is_browser: frame.flag(&["browser"])?,
        is_retroactive: frame.flag(&["activemq.retroactive"])?,
        ..SubscribeRequest::new(&name, &destination)
    };
    let is_new = engine.subscribe(id, request)?;
    Ok((name.into_owned(), is_new))
}

/// Refuses what another broker would do for a subscriber, and this one cannot.
fn check_supported(frame: &Frame<'_>) -> Result<(), Refusal> {
    for &(name, value) in &frame.headers {
        let advice = match name {
            b"activemq.priority" | b"x-priority" if value.trim_ascii() != b"0" => {
                "consumers take turns; for one with standbys, use activemq.exclusive:true"
            }
            _ if name.starts_with(b"x-stream-") => "there are no streams; use a durable subscription to a topic",
            _ => continue,
        };
        return Err(unsupported(name, advice));
    }
    Ok(())
}

pub(super) fn unsubscribe(engine: &mut Engine, id: ConnectionId, frame: &Frame<'_>) -> Result<(), Refusal> {
    if let Some(block) = options::spell_out(frame)? {
        return unsubscribe(engine, id, &frame.with_headers(headers::lines(&block)));
    }
    let (name, destination) = (frame.text(&["id"])?, frame.text(&["destination"])?);
    match (durable_name(engine, id, frame, destination.as_deref().unwrap_or_default())?, name, destination) {
        (Some(durable), name, destination) => {
            return engine.remove_durable(id, &name.or(destination).unwrap_or_default(), durable);
        }
        (None, Some(name), _) => engine.unsubscribe(id, &name),
        (None, None, Some(to)) => engine.subscriptions_to(id, &to).iter().for_each(|name| engine.unsubscribe(id, name)),
        (None, None, None) => return Err(missing(frame, "id")),
    }
    Ok(())
}

/// The durable subscription that a frame asks for, if it asks for one, or why none could be found again.
fn durable_name(
    engine: &Engine,
    id: ConnectionId,
    frame: &Frame<'_>,
    destination: &str,
) -> Result<Option<Result<DurableName, Refusal>>, Refusal> {
    let (user, client_id) = engine.identity(id);
    let durable = |scope, name: &str| Ok(DurableName { user: user.into(), scope, name: name.into() });
    let name = frame.text(&DURABLE_NAME)?.filter(|name| !name.is_empty());
    Ok(Some(match (name, client_id, frame.flag(&DURABLE_FLAG)?) {
        (None, _, false) => return Ok(None),
        (Some(name), ..) if frame.flag(&["shared"])? => durable(DurableScope::Shared, &name),
        (Some(name), Some(client_id), _) => durable(DurableScope::ClientId(client_id.into()), &name),
        (Some(_), None, false) => Err(Code::Invalid.because(
            "a durable subscription's name needs a client-id header on CONNECT, or shared:true, to be found again",
        )),
        (_, _, true) => match frame.text(&["id"])? {
            Some(name) => {
                let canonical = split_destination(destination).map(|(space, name)| format!("{}{name}", space.prefix()));
                durable(DurableScope::Destination(canonical.unwrap_or_default()), &name)
            }
            None => {
                Err(Code::Invalid.because("durable:true needs an id header, the same each time, to be found again"))
            }
        },
    }))
}
