//! What a load needs of a protocol, and how STOMP says it.

use super::{Plan, head::Head};
use crate::client::{Header, Outbox, Session, frame_head, write_ack};

/// The receipts of a load are counted, not told apart.
const RECEIPT: (&str, &str) = ("receipt", "r");

/// Something that has come from the broker.
pub enum Arrival<'a> {
    Receipt,
    Message(&'a [u8]),
}

/// One connection of a load.
pub trait Dialect: Sized {
    /// What starts a transaction, if anything must.
    const BEGIN: &[u8] = b"";
    /// What commits one, and gets a receipt.
    const COMMIT: &[u8] = b"";
    /// Whether the next transaction may start before that receipt has come.
    const PIPELINES_COMMITS: bool = true;

    /// Connects the consumer of this number, or else a producer.
    async fn connect(plan: &Plan, consumer: Option<usize>) -> anyhow::Result<Self>;
    /// Asks for a destination's messages, and tells how many receipts will answer.
    fn subscribe(&mut self, plan: &Plan, consumer: usize, destination: usize) -> usize;
    /// What comes before the body of a message. `index` counts through the destinations, once for each variant.
    fn head(&self, plan: &Plan, index: usize) -> Head;
    /// Puts one message in the outbox.
    fn publish(&mut self, head: &Head, body: &[u8]);
    /// Asks for a receipt that comes once the broker has taken in all before it.
    fn say_goodbye(&mut self);
    /// Calls `handle` with each arrival. It answers whether that is a message to ack.
    fn receive(&mut self, handle: impl FnMut(Arrival) -> anyhow::Result<bool>) -> anyhow::Result<()>;
    fn outbox(&mut self) -> &mut Outbox;
    /// See [`Connection::exchange`](crate::client::Connection::exchange).
    async fn exchange(&mut self) -> anyhow::Result<()>;
}

pub struct Stomp(Session);

impl Dialect for Stomp {
    const BEGIN: &[u8] = b"BEGIN\ntransaction:t\n\n\0";
    const COMMIT: &[u8] = b"COMMIT\ntransaction:t\nreceipt:r\n\n\0";

    async fn connect(plan: &Plan, consumer: Option<usize>) -> anyhow::Result<Self> {
        let name = consumer.filter(|_| plan.arguments.durable).map(|it| plan.subscription_name(it, 0));
        let headers = name.map(|name| Header::new("client-id", name)).into_iter();
        plan.arguments.remote.failover(headers.chain([Header::new("heart-beat", "0,0")]))?.connect().await.map(Self)
    }

    fn subscribe(&mut self, plan: &Plan, consumer: usize, destination: usize) -> usize {
        let arguments = &plan.arguments;
        let name = plan.subscription_name(consumer, destination);
        let mut headers = Header::subscription(&name, &plan.destinations[destination]);
        if arguments.persistent {
            headers.extend(Header::acknowledged("client-individual", arguments.prefetch.into()));
        }
        if arguments.durable {
            headers.extend(Header::durable(&name));
        }
        headers.extend(arguments.headers.iter().chain(&arguments.subscribe_headers).cloned());
        headers.push(Header::new(RECEIPT.0, RECEIPT.1));
        self.0.send("SUBSCRIBE", &headers);
        1
    }

    fn head(&self, plan: &Plan, index: usize) -> Head {
        let arguments = &plan.arguments;
        let mut headers = vec![Header::new("destination", &plan.destinations[index % plan.destinations.len()])];
        headers.extend(plan.send_headers(index));
        // To RabbitMQ, where it is the default, `persistent:false` also asks for a private queue.
        if arguments.persistent || !self.0.server.starts_with("RabbitMQ") {
            headers.push(Header::new("persistent", arguments.persistent));
        }
        match arguments.transaction {
            Some(_) => headers.push(Header::new("transaction", "t")),
            None if arguments.persistent => headers.push(Header::new(RECEIPT.0, RECEIPT.1)),
            None => {}
        }
        Head::new(&[&frame_head("SEND", &headers)[..], b"content-length:"].concat(), b"\n\n")
    }

    #[inline]
    fn publish(&mut self, head: &Head, body: &[u8]) {
        let (before, after) = head.parts();
        self.0.outbox().push(&[before, itoa::Buffer::new().format(body.len()).as_bytes(), after, body, b"\0"]);
    }

    fn say_goodbye(&mut self) {
        self.0.send("DISCONNECT", &[Header::new(RECEIPT.0, RECEIPT.1)]);
    }

    #[inline]
    fn receive(&mut self, mut handle: impl FnMut(Arrival) -> anyhow::Result<bool>) -> anyhow::Result<()> {
        let mut ack = Vec::new();
        self.0.receive(|frame, outbox| {
            if handle(if frame.command == b"RECEIPT" { Arrival::Receipt } else { Arrival::Message(frame.body) })? {
                write_ack(&mut ack, frame);
                outbox.push(&[&ack]);
            }
            Ok(())
        })
    }

    fn outbox(&mut self) -> &mut Outbox {
        self.0.outbox()
    }

    async fn exchange(&mut self) -> anyhow::Result<()> {
        self.0.exchange().await
    }
}
