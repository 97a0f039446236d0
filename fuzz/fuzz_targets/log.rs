//! Any changes to a store's records.
#![no_main]

libfuzzer_sys::fuzz_target!(|edits: &[u8]| mantou_tests::arbitrary::log(edits));
