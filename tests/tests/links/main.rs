//! A link as its users live it: slow, cut, restored from a copy, on a wrong clock, or with another user's token.

mod identity;
mod limits;
mod pair;
mod requests;
mod slow;

use mantou_tests::{Frame, Random};
use pair::{Client, Pair};

const PHOTOS: &str = "/queue/shared.photos";
const ORDERS: &str = "/queue/shared.orders";

fn send(destination: &str, body: impl Into<Vec<u8>>) -> Frame {
    Frame::new("SEND").with("destination", destination).with_body(body)
}

fn subscribe(destination: &str) -> Frame {
    Frame::new("SUBSCRIBE").with("id", destination).with("destination", destination)
}

fn ack(message: &Frame) -> Frame {
    Frame::new("ACK").with("id", message.header("ack"))
}

fn noise(bytes: usize) -> Vec<u8> {
    let random = Random::new(bytes as u64);
    (0..bytes).map(|_| random.index(256) as u8).collect()
}

/// Subscribes durably on the edge, and waits until the hub collects for it.
fn follow(pair: &mut Pair, edge: Client, topic: &str) {
    pair.write(edge, subscribe(topic).with("activemq.subscriptionName", topic).with("mirror-receipt", "mirrored"));
    assert_eq!(pair.next(edge).header("receipt-id"), "mirrored");
}

/// Takes all that a queue holds.
fn drain(pair: &mut Pair, client: Client, queue: &str) -> Vec<String> {
    pair.send(client, subscribe(queue));
    pair.wait(500);
    pair.send(client, Frame::new("UNSUBSCRIBE").with("id", queue));
    pair.inbox(client).drain(..).map(|frame| String::from_utf8_lossy(&frame.body).into()).collect()
}
