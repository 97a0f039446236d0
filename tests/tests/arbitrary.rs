//! Seeded arbitrary input for the core's parsers, and the inputs with which fuzzing once broke them.

use mantou_tests::{Random, arbitrary};

const CONVERSATION: &[u8] = include_bytes!("../../fuzz/seeds/frames/conversation");

/// A valid conversation with some of its parts dropped, repeated or replaced.
fn garbled(random: &Random) -> Vec<u8> {
    let mut bytes = CONVERSATION.to_vec();
    for _ in 0..random.number(0..5) {
        let start = random.index(bytes.len());
        let end = bytes.len().min(start + random.pick(&[0, 1, 1, 30]));
        let replacement = match random.index(4) {
            0 => random.pick(&["", "\n", "\r\n", "\0", ":", "\\", "-1", "99999999999999999999", "é"]).into(),
            1 => CONVERSATION[random.index(CONVERSATION.len())..].iter().take(random.index(80)).copied().collect(),
            _ => noise(random, 4),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

fn noise(random: &Random, limit: usize) -> Vec<u8> {
    (0..random.index(limit)).map(|_| random.number(0..256) as u8).collect()
}

#[test]
fn any_bytes_in_any_pieces_get_the_same_answers_and_harm_nobody() {
    for random in (0..1_000).map(Random::new) {
        let bytes = if random.one_in(10) { noise(&random, 200) } else { garbled(&random) };
        arbitrary::frames(&bytes, random.pick(&[1, 2, 7, 50, 300]));
    }
}

#[test]
fn a_bad_line_late_in_a_long_head_is_refused_however_the_head_is_cut() {
    arbitrary::frames(format!("CONNECT\n\n\0SEND\nlong:{}\nno colon\nk", "x".repeat(300)).as_bytes(), 28);
}

#[test]
fn an_ack_behind_a_refused_send_is_answered_in_its_turn_however_they_are_cut() {
    let frames =
        "SEND\ndestination:/nowhere/a\n\n\0ACK\nid:1-1\nreceipt:1\n\n\0ACK\nid:1-2\n\n\0DISCONNECT\nreceipt:2\n\n\0";
    arbitrary::frames(format!("CONNECT\naccept-version:1.2\nerrors:recoverable\n\n\0{frames}").as_bytes(), 1);
}

#[test]
fn an_altered_store_is_opened_or_refused() {
    (0..2_000).for_each(|seed| arbitrary::log(&noise(&Random::new(seed), 20)));
}

#[test]
fn a_checkpoint_that_calls_a_run_dead_does_not_get_its_segment_removed() {
    for edits in [b"\x27\x00\xff\x32\x00", b"\x31\x2e\xa6\x00\x00", b"\xa3\x01\x00\xee\x00", b"\x5d\x07\x8b\xfe\x00"] {
        arbitrary::log(edits);
    }
}

#[test]
fn a_stream_that_claims_more_messages_than_could_exist_is_written_off() {
    arbitrary::log(b"\x0b\x00\xff\xbf\xff\xff");
}

#[test]
fn a_manifest_that_lists_a_segment_twice_is_damage() {
    arbitrary::log(b"\x0c\x0c\x02\xff\x05\x01\x20\xff\x40\x01\0\0\x03\xff\xff\xff\xff\xff\xff\xff\x13\0\x2f\x2b");
}

#[test]
fn a_record_that_names_a_stream_twice_is_damage() {
    arbitrary::log(&[
        1, 6, 41, 0, 0, 0, 5, 2, 1, 82, 0, 151, 18, 247, 92, 213, 41, 82, 59, 0, 0, 93, 0, 7, 5, 49, 48, 2, 1, 82, 254,
        0, 0, 7, 255, 10, 4, 255, 10, 4,
    ]);
}

#[test]
fn a_command_that_only_starts_like_amqp_is_no_amqp_client() {
    arbitrary::frames(b"CONNECT\nerrors:recoverable\n\n\0AMQP\nname:value\n\n\0BEGIN\n\n\0", 1);
}
