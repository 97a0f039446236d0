//! However a backlog is spread and drained, it is read a few times at most, and memory stays within its limit.

use mantou_tests::{Frame, Random};

use crate::{config, host::Host, scaled};

/// What a message takes in the store beside its body, at least.
const ENVELOPE_BYTES: usize = 45;

fn send(destination: &str, number: usize, length: usize) -> Frame {
    Frame::new("SEND").with("destination", destination).with_body(format!("{number:<length$}"))
}

fn subscribe(destination: &str) -> Frame {
    Frame::new("SUBSCRIBE").with("id", destination).with("destination", destination)
}

fn number_of(message: &Frame) -> usize {
    assert_eq!(message.command(), "MESSAGE", "{message:?}");
    str::from_utf8(&message.body).unwrap().trim_end().parse().unwrap()
}

/// Has `drain` take `count` messages of this `length`, and checks what that reads.
fn assert_reads_little(mut host: Host, count: usize, length: usize, drain: impl FnOnce(&mut Host)) {
    let (reads, read_bytes, start_ms) = (host.disk.reads, host.disk.read_bytes, host.now_ms());
    drain(&mut host);
    let backlog_bytes = (count * (length + ENVELOPE_BYTES)) as f64;
    let times = (host.disk.read_bytes - read_bytes) as f64 / backlog_bytes;
    let (reads, turns, written) = (host.disk.reads - reads, host.now_ms() - start_ms, host.disk.written_bytes as f64);
    println!("read {times:.2} times in {reads} reads and {turns} turns; written {:.2} times", written / backlog_bytes);
    assert!(times <= 5.0, "the backlog was read {times:.1} times");
}

/// A backlog of many times the memory limit, whose queues were filled in turn. Gives how many queues and messages.
fn fill_queues(is_persistent: bool) -> (Host, usize, usize) {
    let (mut host, queues, count) = (Host::start(config()), scaled(20_000), scaled(3_200_000));
    let frame = |number| send(&format!("/queue/q.{}", number % queues), number, 100).with("persistent", is_persistent);
    host.request_all((0..count).map(frame));
    let allowed = config().limits.memory_bytes as usize + 1024 * queues;
    assert!(host.memory_bytes() <= allowed, "it holds {} bytes", host.memory_bytes());
    (host, queues, count)
}

/// Takes all the messages of queues that were filled in turn, checking their order, and acks those that need it.
fn take_in_order(host: &mut Host, queues: usize, mut count: usize) {
    let mut next: Vec<_> = (0..queues).collect();
    host.until(|host, message| {
        let number = number_of(message);
        assert_eq!(std::mem::replace(&mut next[number % queues], number + queues), number);
        message.get("ack").into_iter().for_each(|id| host.write(&Frame::new("ACK").with("id", id)));
        count -= 1;
        count == 0
    });
}

#[test]
fn queues_drained_one_by_one_after_a_restart() {
    let (host, queues, count) = fill_queues(true);
    assert_reads_little(host.restart(), count, 100, |host| {
        for queue in 0..queues {
            host.write(&subscribe(&format!("/queue/q.{queue}")));
            take_in_order(host, queues, count / queues);
        }
    });
}

#[test]
fn non_persistent_queues_drained_by_one_wildcard() {
    let (host, queues, count) = fill_queues(false);
    assert_reads_little(host, count, 100, |host| {
        host.write(&subscribe("/queue/q.>"));
        take_in_order(host, queues, count);
    });
}

#[test]
fn queues_drained_in_step_by_a_consumer_each() {
    let (host, queues, count) = fill_queues(true);
    assert_reads_little(host, count, 100, |host| {
        let consumer = |queue| subscribe(&format!("/queue/q.{queue}")).with("ack", "client").with("prefetch-count", 1);
        (0..queues).for_each(|queue| host.write(&consumer(queue)));
        take_in_order(host, queues, count);
    });
}

#[test]
fn a_queue_with_256_priorities() {
    let (mut host, count) = (Host::start(config()), scaled(3_200_000));
    let frame = |number| send("/queue/q", number, 100).with("priority", 255 - number % 256).with("x-max-priority", 255);
    host.request_all((0..count).map(|number| frame(number).with("persistent", true)));
    assert_reads_little(host, count, 100, |host| {
        let mut expected = (0..256).flat_map(|first| (first..count).step_by(256)).peekable();
        host.write(&subscribe("/queue/q"));
        host.until(|_, message| {
            assert_eq!(Some(number_of(message)), expected.next());
            expected.peek().is_none()
        });
    });
}

#[test]
fn messages_that_are_due_at_random() {
    let (mut host, count, random) = (Host::start(config()), scaled(1_000_000), Random::new(1));
    let frame = |number| send("/queue/q", number, 300).with("AMQ_SCHEDULED_DELAY", random.number(20_000..25_000));
    host.request_all((0..count).map(|number| frame(number).with("persistent", true)));
    assert_reads_little(host, count, 300, |host| {
        let (mut is_missing, mut left) = (vec![true; count], count);
        host.write(&subscribe("/queue/q"));
        host.until(|_, message| {
            assert!(std::mem::take(&mut is_missing[number_of(message)]));
            left -= 1;
            left == 0
        });
    });
}
