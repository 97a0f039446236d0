//! Bugs that the simulator found, as scripts that do not depend on a seed.

use mantou_core::Config;
use mantou_tests::{
    Files, Frame, Script, bodies,
    fixture::{send, subscribe},
};

/// Every message leaves memory at the end of each turn.
fn short_of_memory() -> Script {
    let mut config = Config::default();
    (config.limits.memory_bytes, config.limits.high_water_percent) = (48 << 10, 1);
    Script::start(config, Files::new()).unwrap()
}

#[test]
fn a_mixed_queue_is_delivered_though_memory_never_holds_two_messages() {
    let mut script = short_of_memory();
    let (client, sent) = (script.connect("a"), ["a", "b", "c", "d"].map(|letter| letter.repeat(1000)));
    for (index, body) in sent.iter().enumerate() {
        script.send(&client, send("/queue/mixed", body).with("persistent", index % 2 == 0));
    }
    assert_eq!(bodies(script.send(&client, subscribe("/queue/mixed"))), sent);
}

#[test]
fn a_delayed_message_is_published_though_it_never_stays_in_memory() {
    let mut script = short_of_memory();
    let (client, body) = (script.connect("a"), "a".repeat(1000));
    script.send(&client, send("/queue/later", &body).with("AMQ_SCHEDULED_DELAY", 100));
    script.wait(100);
    assert_eq!(bodies(script.send(&client, subscribe("/queue/later"))), [body]);
}

#[test]
fn a_takeover_gets_the_auto_messages_that_were_stuck_on_the_dead_connection_first() {
    let mut script = Script::start(Config::default(), Files::new()).unwrap();
    let (producer, dead) = (script.connect("producer"), script.connect("consumer"));
    script.send(&dead, Frame::new("SUBSCRIBE").with("id", 1).with("destination", "/queue/a"));
    dead.stall();
    script.send(&producer, send("/queue/a", "first"));
    let successor = script.connect("consumer");
    script.send(&producer, send("/queue/a", "second"));
    assert_eq!(bodies(script.send(&successor, subscribe("/queue/a"))), ["first", "second"]);
}
