//! Any text as a selector and a header's value.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| mantou_tests::arbitrary::selector(input));
