//! The few frames of the NATS protocol that a load needs, so that one generator drives both sides of a comparison.

use super::Plan;
use super::dialect::{Arrival, Dialect};
use crate::client::{Connection, Outbox};
use anyhow::{Context, bail};
use memchr::{memchr, memmem};
use serde_json::json;

/// The id of the subscription to JetStream's answers. The others carry messages.
const ANSWERS: &str = "0";

pub struct Nats {
    connection: Connection,
    /// The subject on which JetStream answers this connection.
    reply_to: String,
}

impl Nats {
    fn call_jetstream(&mut self, call: &str, request: &serde_json::Value) {
        let request = request.to_string();
        self.say(&format!("PUB $JS.API.{call} {} {}\r\n{request}", self.reply_to, request.len()));
    }

    fn say(&mut self, line: &str) {
        self.connection.outbox.push(&[line.as_bytes(), b"\r\n"]);
    }
}

impl Dialect for Nats {
    async fn connect(plan: &Plan, _: Option<usize>) -> anyhow::Result<Self> {
        let remote = &plan.arguments.remote;
        let connection = Connection::new(remote.dialer().dial_offering(&remote.addresses()?[0], None).await?);
        let mut nats = Self { connection, reply_to: format!("r.{:x}", getrandom::u32()?) };
        nats.say(r#"CONNECT {"verbose":false}"#);
        if plan.arguments.persistent {
            nats.say(&format!("SUB {} {ANSWERS}", nats.reply_to));
        }
        Ok(nats)
    }

    fn subscribe(&mut self, plan: &Plan, consumer: usize, destination: usize) -> usize {
        let (subject, id) = (plan.subject(destination), destination + 1);
        let competes = !plan.broadcasts() && plan.arguments.consumers > 1;
        let group = if competes { "rivals " } else { "" };
        if !plan.arguments.persistent {
            self.say(&format!("SUB {subject} {group}{id}\r\nPING"));
            return 1;
        }
        let name = plan.subscription_name(if competes { 0 } else { consumer }, destination);
        let stream = json!({ "name": subject, "subjects": [subject], "storage": "file" });
        self.call_jetstream(&format!("STREAM.CREATE.{subject}"), &stream);
        self.say(&format!("SUB {name} {group}{id}"));
        let config = json!({
            "durable_name": name,
            "deliver_subject": name,
            "deliver_group": group.trim(),
            "ack_policy": "explicit",
            "max_ack_pending": plan.arguments.prefetch,
        });
        let request = json!({ "stream_name": subject, "config": config });
        self.call_jetstream(&format!("CONSUMER.DURABLE.CREATE.{subject}.{name}"), &request);
        2
    }

    fn head(&self, plan: &Plan, destination: usize) -> Vec<u8> {
        let reply_to = if plan.arguments.persistent { format!("{} ", self.reply_to) } else { String::new() };
        format!("PUB {} {reply_to}{}\r\n", plan.subject(destination), plan.arguments.size).into()
    }

    fn tail(filler: &[u8]) -> Vec<u8> {
        [filler, b"\r\n"].concat()
    }

    fn say_goodbye(&mut self) {
        self.say("PING");
    }

    #[inline]
    fn receive(&mut self, mut handle: impl FnMut(Arrival) -> anyhow::Result<bool>) -> anyhow::Result<()> {
        let Connection { inbox, outbox, .. } = &mut self.connection;
        let mut used = 0;
        while let Some((frame, length)) = parse(&inbox[used..])? {
            used += length;
            match frame {
                Frame::Info => {}
                Frame::Ping => outbox.push(&[b"PONG\r\n"]),
                Frame::Receipt => _ = handle(Arrival::Receipt)?,
                Frame::Message { body, ack_to } => {
                    if handle(Arrival::Message(body))? {
                        outbox.push(&[b"PUB ", ack_to, b" 0\r\n\r\n"]);
                    }
                }
            }
        }
        inbox.drain(..used);
        Ok(())
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.connection.outbox
    }

    async fn exchange(&mut self) -> anyhow::Result<()> {
        self.connection.exchange().await
    }
}

enum Frame<'a> {
    Info,
    Ping,
    Receipt,
    Message { body: &'a [u8], ack_to: &'a [u8] },
}

/// The first whole frame, and its length.
#[inline]
fn parse(bytes: &[u8]) -> anyhow::Result<Option<(Frame<'_>, usize)>> {
    let Some(start) = memchr(b'\n', bytes).map(|end| end + 1) else { return Ok(None) };
    let line = bytes[..start].trim_ascii_end();
    let Some(line) = line.strip_prefix(b"MSG ") else {
        let frame = match line.get(..4) {
            Some(b"INFO") => Frame::Info,
            Some(b"PING") => Frame::Ping,
            Some(b"PONG") => Frame::Receipt,
            _ => bail!("the server said: {}", line.escape_ascii()),
        };
        return Ok(Some((frame, start)));
    };
    // subject id [reply-to] size
    let mut words = line.split(|&byte| byte == b' ');
    let (id, size) = (words.nth(1), words.next_back().unwrap_or_default());
    let size: u32 = str::from_utf8(size)?.parse().context("the server sent a message with no size")?;
    let end = start + size as usize;
    let Some(body) = bytes.get(start..end).filter(|_| bytes.len() >= end + 2) else { return Ok(None) };
    let frame = match id == Some(ANSWERS.as_bytes()) {
        true if memmem::find(body, b"\"error\"").is_some() => bail!("JetStream said: {}", body.escape_ascii()),
        true => Frame::Receipt,
        false => Frame::Message { body, ack_to: words.next().unwrap_or_default() },
    };
    Ok(Some((frame, end + 2)))
}
