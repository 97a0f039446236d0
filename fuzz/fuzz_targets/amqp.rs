//! Any frames on an AMQP connection.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| mantou_tests::arbitrary::amqp(bytes));
