//! Any commands on two OpenWire connections.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    mantou_tests::openwire::converse(input);
});
