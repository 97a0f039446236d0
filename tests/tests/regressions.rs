//! Bugs that the simulator found, as scripts that do not depend on a seed.

use mantou_core::{Config, config::LinkConfig, pattern::Pattern};
use mantou_tests::{
    Files, Frame, Script, bodies,
    fixture::{send, subscribe, subscribe_durably},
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
    for last_words in [&b""[..], b"NONSENSE\n\n\0"] {
        let mut script = Script::start(Config::default(), Files::new()).unwrap();
        let (producer, dead) = (script.connect("producer"), script.connect("consumer"));
        script.send(&dead, Frame::new("SUBSCRIBE").with("id", 1).with("destination", "/queue/a"));
        dead.stall();
        script.send(&producer, send("/queue/a", "first"));
        script.write(&dead, last_words);
        let successor = script.connect("consumer");
        script.send(&producer, send("/queue/a", "second"));
        assert_eq!(bodies(script.send(&successor, subscribe("/queue/a"))), ["first", "second"]);
    }
}

#[test]
fn a_subscriber_that_joins_while_a_retained_message_is_replaced_in_vain_gets_the_old_one() {
    for replacement in ["new", ""] {
        let mut script = Script::start(Config::default(), Files::new()).unwrap();
        let (producer, consumer) = (script.connect("producer"), script.connect("consumer"));
        let retained = |body| send("/topic/price", body).with("ActiveMQ.Retain", true);
        script.send(&producer, retained("old"));
        script.hold_disk(true);
        script.send(&producer, retained(replacement));
        assert_eq!(
            bodies(script.send(&consumer, subscribe("/topic/price").with("activemq.retroactive", true))),
            [""; 0]
        );
        script.refuse_held_writes();
        assert_eq!(bodies(script.write(&consumer, b"")), ["old"]);
    }
}

#[test]
fn a_durable_mirror_is_made_and_removed_upstream_only_once_that_is_stored_here() {
    let share = vec![Pattern::parse("/topic/>").unwrap()];
    let link = LinkConfig { name: "hub".into(), addresses: 1, login: None, virtual_host: "/".into(), share };
    let mut script = Script::start(Config { links: vec![link], ..Config::default() }, Files::new()).unwrap();
    let (upstream, client) = (script.accept_link(), script.connect("shop"));
    let removal = Frame::new("UNSUBSCRIBE").with("id", "/topic/prices.>").with("durable-subscription-name", "prices");
    let commands = |frames: Vec<Frame>| frames.iter().map(|frame| frame.command().to_owned()).collect::<Vec<_>>();
    for (frame, command) in [(subscribe_durably(), "SUBSCRIBE"), (removal, "UNSUBSCRIBE")] {
        script.hold_disk(true);
        script.send(&client, frame);
        assert_eq!(commands(script.write(&upstream, b"")), [""; 0]);
        script.hold_disk(false);
        assert_eq!(commands(script.write(&upstream, b"")), [command]);
    }
}
