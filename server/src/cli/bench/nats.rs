//! The few frames of the NATS protocol that a load needs, so that one generator drives both sides of a comparison.

use super::dialect::{Arrival, Dialect};
use super::{Plan, head::Head};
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
        nats.say(r#"CONNECT {"verbose":false,"headers":true}"#);
        if plan.arguments.persistent {
            nats.say(&format!("SUB {} {ANSWERS}", nats.reply_to));
        }
        Ok(nats)
    }

    fn subscribe(&mut self, plan: &Plan, consumer: usize, destination: usize) -> usize {
        let (subject, id) = (subject(plan, destination), destination + 1);
        let competes = !plan.broadcasts() && plan.arguments.consumers > 1;
        let group = if competes { "rivals " } else { "" };
        if !plan.arguments.persistent {
            self.say(&format!("SUB {subject} {group}{id}\r\nPING"));
            return 1;
        }
        // One stream holds all the subjects and one consumer reads them, which is how JetStream is meant to be used.
        if destination > 0 {
            return 0;
        }
        let (stream, name) = (plan.plain_name(0), plan.subscription_name(if competes { 0 } else { consumer }, 0));
        let subjects = if plan.destinations.len() == 1 { subject } else { format!("{stream}.*") };
        let settings = json!({ "name": stream, "subjects": [subjects], "storage": "file" });
        self.call_jetstream(&format!("STREAM.CREATE.{stream}"), &settings);
        self.say(&format!("SUB {name} {group}{id}"));
        let config = json!({
            "durable_name": name,
            "deliver_subject": name,
            "deliver_group": group.trim(),
            "ack_policy": "explicit",
            "max_ack_pending": u64::from(plan.arguments.prefetch) * plan.destinations.len() as u64,
        });
        let request = json!({ "stream_name": stream, "config": config });
        self.call_jetstream(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), &request);
        2
    }

    fn head(&self, plan: &Plan, destination: usize) -> Head {
        let subject = subject(plan, destination);
        let reply_to = if plan.arguments.persistent { format!("{} ", self.reply_to) } else { String::new() };
        let lines: String = plan.send_headers(destination).map(|it| format!("{}: {}\r\n", it.name, it.value)).collect();
        if lines.is_empty() {
            return Head::new(format!("PUB {subject} {reply_to}").as_bytes(), b"");
        }
        let headers = format!("NATS/1.0\r\n{lines}\r\n");
        Head::new(format!("HPUB {subject} {reply_to}{} ", headers.len()).as_bytes(), headers.as_bytes())
    }

    #[inline]
    fn publish(&mut self, head: &Head, body: &[u8]) {
        let ((line, headers), mut digits) = (head.parts(), itoa::Buffer::new());
        let size = digits.format(headers.len() + body.len());
        self.connection.outbox.push(&[line, size.as_bytes(), b"\r\n", headers, body, b"\r\n"]);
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

/// Several destinations differ in their last token, so that one wildcard covers them.
fn subject(plan: &Plan, destination: usize) -> String {
    let base = plan.plain_name(0);
    if plan.destinations.len() == 1 { base } else { format!("{base}.{destination}") }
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
    let has_headers = line.starts_with(b"H");
    let Some(line) = line[usize::from(has_headers)..].strip_prefix(b"MSG ") else {
        let frame = match line.get(..4) {
            Some(b"INFO") => Frame::Info,
            Some(b"PING") => Frame::Ping,
            Some(b"PONG") => Frame::Receipt,
            _ => bail!("the server said: {}", line.escape_ascii()),
        };
        return Ok(Some((frame, start)));
    };
    // subject id [reply-to] [size of the headers] size
    let mut words = line.split(|&byte| byte == b' ');
    let end = start + size(words.next_back())?;
    let body_at = start + if has_headers { size(words.next_back())? } else { 0 };
    if bytes.len() < end + 2 {
        return Ok(None);
    }
    let body = bytes.get(body_at..end).context("the server sent headers that are larger than their message")?;
    let frame = match words.nth(1) == Some(ANSWERS.as_bytes()) {
        true if memmem::find(body, b"\"error\"").is_some() => bail!("JetStream said: {}", body.escape_ascii()),
        true => Frame::Receipt,
        false => Frame::Message { body, ack_to: words.next().unwrap_or_default() },
    };
    Ok(Some((frame, end + 2)))
}

#[inline]
fn size(word: Option<&[u8]>) -> anyhow::Result<usize> {
    let size = word.and_then(|word| str::from_utf8(word).ok()?.parse::<u32>().ok());
    Ok(size.context("the server sent a message with no size")? as usize)
}
