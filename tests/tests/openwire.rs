//! OpenWire against garbled commands. `tests/jms` has the real client.

use mantou_tests::{Random, openwire};

const DISPATCH: u8 = 21;
const ERRORS: [u8; 2] = [16, 31];

/// Each with the dispatches that it gets, advisories and empty answers to pulls among them.
const CONVERSATIONS: [(&[u8], usize); 4] = [
    (include_bytes!("../../fuzz/seeds/openwire/bodies"), 6),
    (include_bytes!("../../fuzz/seeds/openwire/durable"), 3),
    (include_bytes!("../../fuzz/seeds/openwire/replies"), 7),
    (include_bytes!("../../fuzz/seeds/openwire/transactions"), 6),
];

#[test]
fn the_fuzzers_seeds_are_sound_conversations() {
    for (index, (conversation, dispatches)) in CONVERSATIONS.into_iter().enumerate() {
        let types = openwire::converse(conversation);
        assert!(!types.iter().any(|kind| ERRORS.contains(kind)), "{index} had an error: {types:?}");
        assert_eq!(types.iter().filter(|&&kind| kind == DISPATCH).count(), dispatches, "in {index}");
    }
}

#[test]
fn garbled_commands_harm_nobody() {
    for random in (0..1_500).map(Random::new) {
        let mut bytes = random.pick(&CONVERSATIONS).0.to_vec();
        for _ in 0..random.index(6) {
            let index = random.index(bytes.len());
            bytes[index] = random.pick(&[0, 1, 2, 127, 255, bytes[index] ^ 1, bytes[index] ^ 0x10]);
        }
        openwire::converse(&bytes);
    }
}
