//! Which queues outlast ten idle minutes. That needs a virtual clock, so it is not among the STOMP scenarios.

use mantou_core::Config;
use mantou_tests::{
    Files, Frame, Script, bodies,
    fixture::{send, subscribe},
};

const MINUTE_MS: u64 = 60_000;

fn start() -> Script {
    Script::start(Config::default(), Files::new()).unwrap()
}

/// Consumes a message from a queue and leaves. Gives the part of its id that tells one queue's life from the next.
fn visit(script: &mut Script, queue: &str, argument: Option<(&str, u32)>) -> String {
    let client = script.connect("visitor");
    let subscription = subscribe(queue);
    script.send(&client, argument.into_iter().fold(subscription, |frame, (name, value)| frame.with(name, value)));
    let frames = script.send(&client, send(queue, "hello"));
    let id = frames.iter().find_map(|frame| frame.get("ack")).unwrap();
    script.send(&client, Frame::new("ACK").with("id", id));
    script.send(&client, Frame::new("DISCONNECT"));
    id.split_once('-').unwrap().1.into()
}

fn outlasts(minutes: u64, queue: &str, argument: Option<(&str, u32)>) -> bool {
    let mut script = start();
    let before = visit(&mut script, queue, argument);
    script.wait(minutes * MINUTE_MS);
    visit(&mut script, queue, None) == before
}

#[test]
fn an_empty_queue_goes_after_ten_minutes() {
    assert!(outlasts(9, "/queue/errors-user1", None));
    assert!(!outlasts(11, "/queue/errors-user1", None));
}

#[test]
fn one_with_arguments_or_a_virtual_topic_stays() {
    assert!(outlasts(11, "/queue/bounded", Some(("x-max-length", 5))));
    assert!(outlasts(11, "/queue/Consumer.billing.VirtualTopic.orders", None));
}

#[test]
fn one_with_a_message_stays() {
    let mut script = start();
    let client = script.connect("a");
    script.send(&client, send("/queue/slow", "patient"));
    script.wait(11 * MINUTE_MS);
    assert_eq!(bodies(script.send(&client, subscribe("/queue/slow"))), ["patient"]);
}
