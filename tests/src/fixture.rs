//! The stores in `tests/fixtures`: one for each format version, which every later release must open.

use std::{fs, path::PathBuf};

use mantou_core::Config;

use crate::{Files, Frame, Script};

/// Where the store of a format version is kept.
pub fn folder(version: u32) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/store-v{version}"))
}

/// Reads the store of a format version.
pub fn read(version: u32) -> Files {
    let entries = fs::read_dir(folder(version)).expect("each format version has a fixture").map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().to_str().unwrap().parse().unwrap(), fs::read(entry.path()).unwrap()))
        .collect()
}

/// A SEND with a receipt.
pub fn send(destination: &str, body: &str) -> Frame {
    Frame::new("SEND").with("destination", destination).with("receipt", "sent").with_body(body)
}

/// A SUBSCRIBE whose id is its destination, and whose messages are acked one by one.
pub fn subscribe(destination: &str) -> Frame {
    Frame::new("SUBSCRIBE").with("id", destination).with("destination", destination).with("ack", "client-individual")
}

/// The fixture's durable subscription, which belongs to the client id `shop`.
pub fn subscribe_durably() -> Frame {
    subscribe("/topic/prices.>").with("durable-subscription-name", "prices").with("selector", "kind = 'tea'")
}

/// The fixture's de-duplicated message.
pub fn numbered() -> Frame {
    send("/queue/sales", "sale").with("producer-id", "till").with("producer-seq", 1u64 << 40)
}

/// Makes a store in today's format, with every kind of file and of lasting state.
pub fn generate() -> Files {
    let mut script = Script::start(Config { segment_bytes: 2048, ..Config::default() }, Files::new()).unwrap();
    let client = script.connect("shop");
    for order in 0..24 {
        script.send(&client, send("/queue/orders", &format!("order {order}")).with("note", "包子".repeat(40)));
    }
    for (order, message) in script.send(&client, subscribe("/queue/orders")).iter().enumerate() {
        let answer = match order {
            5 | 13 | 23 => continue,
            7 => Frame::new("NACK").with("requeue", false),
            _ => Frame::new("ACK"),
        };
        script.send(&client, answer.with("id", message.header("ack")));
    }
    (0..10).for_each(|_| script.wait(1000));
    for frame in [
        subscribe_durably(),
        subscribe("/topic/news.#").with("durable", true).with("x-queue-name", "news"),
        send("/topic/prices.green", "green").with("kind", "tea").with("ActiveMQ.Retain", true),
        send("/topic/prices.mocha", "mocha").with("kind", "coffee"),
        send("/queue/ranked", "low").with("x-max-priority", 9).with("priority", 1),
        send("/queue/ranked", "high").with("priority", 8).with("JMSXGroupID", "a").with("expiration", 1_000_000_000),
        send("/queue/later", "later").with("AMQ_SCHEDULED_DELAY", 60_000),
        numbered(),
    ] {
        script.send(&client, frame);
    }
    script.files()
}
