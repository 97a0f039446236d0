//! However large the state, a full disk can be drained, and no write is as large as the state.

use mantou_core::Config;
use mantou_tests::Frame;

use crate::{config, host::Host, scaled};

fn segment_bytes() -> usize {
    scaled(4 << 20)
}

fn durable(command: &str, number: usize, topics: usize) -> Frame {
    let topic = format!("/topic/t.{}", number % topics);
    Frame::new(command).with("id", number).with("destination", topic).with("durable-subscription-name", number)
}

fn send(destination: &str, length: usize) -> Frame {
    Frame::new("SEND").with("destination", destination).with("persistent", true).with_body(vec![b'x'; length])
}

/// A broker with many offline durables on so many topics, and twice as many producer ids. Gives how many durables.
fn with_large_state(topics: usize) -> (Host, usize) {
    let (mut host, durables) =
        (Host::start(Config { segment_bytes: segment_bytes() as u64, ..config() }), scaled(100_000));
    host.request_all((0..durables).map(|number| durable("SUBSCRIBE", number, topics)));
    let producer =
        |number| send("/topic/nobody", 1).with("producer-id", format!("p{number:032}")).with("producer-seq", 1);
    host.request_all((0..2 * durables).map(producer));
    (host.restart(), durables)
}

/// Sends until the disk is full, and then goes on trying. Gives how many messages were taken.
fn fill_disk(host: &mut Host, destination: &str) -> usize {
    host.disk.room = Some((host.disk.used_bytes() + scaled(200 << 20), scaled(16 << 20)));
    let answers = std::iter::repeat_with(|| host.request(send(destination, 20_000)));
    let taken = answers.take_while(|answer| answer.command() == "RECEIPT").count();
    taken + (0..2000).filter(|_| host.request(send(destination, 20_000)).command() == "RECEIPT").count()
}

fn wait_for_room(host: &mut Host) {
    let is_taken = |host: &mut Host| {
        host.wait(100);
        host.request(send("/queue/after", 20_000)).command() == "RECEIPT"
    };
    assert!((0..100).any(|_| is_taken(host)), "no room was made");
}

#[test]
fn a_full_disk_is_drained_and_stays_so_after_a_restart() {
    let (mut host, _) = with_large_state(usize::MAX);
    assert!(host.disk.used_bytes() > scaled(16 << 20), "the state is no larger than the ballast");
    let mut left = fill_disk(&mut host, "/queue/q");
    let subscribe =
        Frame::new("SUBSCRIBE").with("id", "q").with("destination", "/queue/q").with("ack", "client-individual");
    host = host.restart();
    host.write(&subscribe);
    host.until(|host, message| {
        host.write(&Frame::new("ACK").with("id", message.header("ack")));
        left -= 1;
        left == 0
    });
    wait_for_room(&mut host);
    host = host.restart();
    host.write(&subscribe);
    host.write(&send("/queue/q", 1));
    assert_eq!(host.until(|_, _| true).body.len(), 1, "an acked message came back");
}

#[test]
fn a_refusal_costs_no_more_where_many_durables_share_the_topic() {
    let (mut host, durables) = with_large_state(1);
    let taken = fill_disk(&mut host, "/topic/t.0");
    let (room, ballast) = host.disk.room.unwrap();
    assert!(host.disk.used_bytes() < room + ballast / 8, "refusals took {} bytes", host.disk.used_bytes() - room);
    host = host.restart();
    host.disk.room = None;
    wait_for_room(&mut host);
    host.write(&durable("SUBSCRIBE", durables - 1, 1));
    host.write(&send("/topic/t.0", 1));
    let mut count = 0;
    host.until(|_, message| {
        count += 1;
        message.body.len() == 1
    });
    assert_eq!(count, taken + 1);
}

#[test]
fn a_new_segment_costs_what_changed() {
    let (mut host, _) = with_large_state(usize::MAX);
    let (state_bytes, count) = (host.disk.used_bytes(), 10 * segment_bytes() / 2000);
    assert!(host.disk.largest_append < state_bytes / 4, "one write took {} bytes", host.disk.largest_append);
    host.wait(2000);
    let before = host.disk.written_bytes;
    host.request_all((0..count).map(|_| send("/queue/q", 2000)));
    let beside_messages = (host.disk.written_bytes - before) as usize - count * 2000;
    assert!(beside_messages < state_bytes, "ten segments took {beside_messages} bytes, the state {state_bytes}");
}
