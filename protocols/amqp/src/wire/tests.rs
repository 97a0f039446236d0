use super::*;
use crate::{Exception, ReplyCode};
use core::ops::ControlFlow;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use std::{format, string::String, vec, vec::Vec};

const PUBLISH: Method =
    Method::BasicPublish { ticket: 0, exchange: "x", routing_key: "k", mandatory: true, immediate: false };

fn method(channel: u16, method: Method) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_method(&mut bytes, channel, method);
    bytes
}

/// The frames of one publish, each by itself.
fn publish(channel: u16, body: &[u8], frame_max: u32) -> Vec<Vec<u8>> {
    let mut frames = vec![method(channel, PUBLISH), Vec::new()];
    write_content_header(&mut frames[1], channel, body.len(), |bytes| Properties::default().write(bytes));
    for piece in body.chunks(frame_max as usize - 8) {
        write_body(frames.push_mut(Vec::new()), channel, piece, frame_max);
    }
    frames
}

/// What a decoder finds in `bytes` when they come `step` at a time, as text.
fn decode(bytes: &[u8], step: usize) -> (Vec<String>, Result<usize, Exception>) {
    let (mut decoder, mut found) = (Decoder::new(4096, 10_000), Vec::new());
    let result = bytes.chunks(step).try_for_each(|mut piece| {
        decoder.feed(&mut piece, |decoded| {
            found.push(match decoded {
                Decoded::Command(command) => {
                    assert_eq!(Command::parse(command.raw).as_ref(), Some(command));
                    format!("{} {} {}", command.channel, command.method.id(), command.content.body.escape_ascii())
                }
                Decoded::Oversized { channel, size } => format!("{channel} oversized {size}"),
            });
            ControlFlow::Continue(())
        })
    });
    (found, result.map(|()| decoder.buffered()))
}

#[test]
fn flags_share_a_byte_in_the_standard_s_order() {
    let arguments = TableBuf::from_iter([("n", Value::I16(-2))]);
    let (passive, durable, exclusive, auto_delete, no_wait) = (false, true, false, true, false);
    let arguments = arguments.as_table();
    let declare =
        Method::QueueDeclare { ticket: 0, queue: "q", passive, durable, exclusive, auto_delete, no_wait, arguments };
    let bytes = b"\x01\0\x07\0\0\0\x12\0\x32\0\x0a\0\0\x01q\x0a\0\0\0\x05\x01ns\xff\xfe\xce";
    assert_eq!(method(7, declare), bytes);
    assert_eq!(Command::parse(bytes).unwrap().method, declare);
}

#[test]
fn a_long_reply_is_cut_between_characters() {
    let exception = ReplyCode::NotFound.because("饅".repeat(100));
    let bytes = method(1, exception.to_close(1));
    let Method::ChannelClose { reply_code: 404, reply_text, .. } = Command::parse(&bytes).unwrap().method else {
        panic!("it is no channel.close")
    };
    assert_eq!(reply_text, format!("NOT_FOUND - {}", "饅".repeat(81)));
}

#[test]
fn every_type_of_value_is_read_as_it_was_written() {
    use Value::*;
    let (inner, mut buffer) = (TableBuf::from_iter([("a", Void)]), Vec::new());
    let array = super::Array::collect(&mut buffer, [I8(1), Table(inner.as_table())]);
    let numbers = [I8(-1), U8(255), I16(-2), U16(65_535), I32(-3), U32(u32::MAX), I64(i64::MIN), F32(0.5), F64(-0.25)];
    let others =
        [Bool(true), Decimal { scale: 2, digits: -314 }, Text(b"\xff"), Bytes(b""), Timestamp(1), Array(array)];
    let values = [&numbers[..], &others].concat();
    let written: TableBuf = values.iter().map(|&value| ("v", value)).collect();
    let read = super::Table::parse(written.as_table().as_bytes()).unwrap();
    assert_eq!(read.iter().map(|(_, value)| value).collect::<Vec<_>>(), values);
    assert_eq!(array.iter().collect::<Vec<_>>(), [I8(1), Table(inner.as_table())]);
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| {
        (1..depth).fold(TableBuf::default(), |inner, _| TableBuf::from_iter([("t", Value::Table(inner.as_table()))]))
    };
    assert!(Table::parse(nested(MAX_NESTING).as_table().as_bytes()).is_ok());
    assert_eq!(Table::parse(nested(MAX_NESTING + 1).as_table().as_bytes()), Err(Malformed::TooDeep));
}

#[test]
fn the_messages_of_two_channels_may_be_interleaved() {
    let (first, second) = (publish(1, b"abcdef", 11), publish(2, b"uvwxyz", 11));
    let frames = first.iter().zip(&second).flat_map(|(first, second)| [second, &HEARTBEAT[..], first]);
    let (found, buffered) = decode(&frames.collect::<Vec<_>>().concat(), usize::MAX);
    assert_eq!((found, buffered), (vec!["2 60/40 uvwxyz".into(), "1 60/40 abcdef".into()], Ok(0)));
}

#[test]
fn a_body_past_the_limit_is_passed_over_and_not_kept() {
    let large = publish(1, &[0; 10_001], 4096);
    assert_eq!(decode(&large[..4].concat(), usize::MAX), (vec!["1 oversized 10001".into()], Ok(0)));
    let (found, _) = decode(&[large, publish(1, b"next", 4096)].concat().concat(), 1000);
    assert_eq!(found, ["1 oversized 10001", "1 60/40 next"]);
}

#[test]
fn what_follows_a_break_is_left_to_the_caller() {
    let (first, second) = (method(1, Method::TxSelect), method(1, Method::TxCommit));
    let bytes = [&first[..], &second].concat();
    for cut in 0..first.len() {
        let (mut decoder, (mut start, mut rest)) = (Decoder::new(4096, 0), bytes.split_at(cut));
        decoder.feed(&mut start, |_| panic!("no command is whole")).unwrap();
        decoder.feed(&mut rest, |_| ControlFlow::Break(())).unwrap();
        assert_eq!(rest, second);
    }
}

#[test]
fn a_broken_stream_gets_the_right_code() {
    let frames = publish(1, b"abc", 4096);
    let [publish_frame, header, body] = [0, 1, 2].map(|index| &frames[index][..]);
    let cases: [(&[&[u8]], _); 9] = [
        (&[b"\x04\0\0\0\0\0\0"], ReplyCode::FrameError),
        (&[b"\x01\0\x01\0\0\x10\x01"], ReplyCode::FrameError),
        (&[b"\x08\0\0\0\0\0\0\0"], ReplyCode::FrameError),
        (&[b"\x01\0\x01\0\0\0\x04\0\x3c\0\x01\xce"], ReplyCode::FrameError),
        (&[publish_frame, header, &publish(1, b"abcd", 4096)[2]], ReplyCode::FrameError),
        (&[b"\x08\0\x01\0\0\0\0\xce"], ReplyCode::UnexpectedFrame),
        (&[header], ReplyCode::UnexpectedFrame),
        (&[publish_frame, body], ReplyCode::UnexpectedFrame),
        (&[publish_frame, header, publish_frame], ReplyCode::UnexpectedFrame),
    ];
    for (frames, code) in cases {
        assert_eq!(decode(&frames.concat(), usize::MAX).1.map_err(|error| error.code), Err(code), "{frames:?}");
    }
}

/// Well-formed frames, of which a few bytes are then overwritten.
fn damaged_stream() -> impl Strategy<Value = Vec<u8>> {
    let message = (1..3_u16, vec(any::<u8>(), 0..40), 9..60_u32);
    (vec(message, 1..5), vec(any::<(prop::sample::Index, u8)>(), 0..3)).prop_map(|(messages, edits)| {
        let frames = messages.iter().flat_map(|(channel, body, frame_max)| publish(*channel, body, *frame_max));
        let mut bytes: Vec<u8> = frames.flatten().collect();
        edits.into_iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = byte);
        bytes
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn cuts_change_nothing(bytes in damaged_stream(), step in 1..50_usize) {
        prop_assert_eq!(decode(&bytes, step), decode(&bytes, usize::MAX));
    }

    #[test]
    fn a_method_that_is_read_is_written_with_the_same_meaning(
        class in prop::sample::select(&[10_u8, 20, 30, 40, 50, 60, 85, 90]),
        number in (1..13_u8, 0..2_u8),
        fields in vec(prop::sample::select(&[0_u8, 0, 0, 1, 2]), 0..14),
    ) {
        let payload = [&[0, class, 0, 10 * number.0 + number.1], &fields[..]].concat();
        for read in (4..=payload.len()).filter_map(|length| Method::parse(&payload[..length]).ok()) {
            let written = method(1, read);
            prop_assert_eq!(Method::parse(&written[7..written.len() - 1]), Ok(read));
        }
    }

    #[test]
    fn properties_that_are_read_are_written_bit_for_bit(flags: u16, fields in vec(0..2_u8, 40)) {
        let bytes = [&flags.to_be_bytes(), &fields[..]].concat();
        for bytes in (0..bytes.len()).map(|length| &bytes[..length]) {
            let Ok(properties) = Properties::parse(bytes) else { continue };
            let mut written = Vec::new();
            properties.write(&mut written);
            prop_assert_eq!(written, bytes);
        }
    }
}
