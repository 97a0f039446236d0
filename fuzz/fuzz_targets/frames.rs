//! Any bytes on a connection, whole and in pieces.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| mantou_tests::arbitrary::frames(bytes, bytes.len() % 61));
