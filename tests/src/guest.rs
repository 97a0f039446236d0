//! The simulator's entry point when it is built as a wasm module.

/// Runs a seed. Returns its transcript's address in the high half, and its length in the low half.
#[unsafe(no_mangle)]
extern "C" fn transcript_of(seed: u64) -> u64 {
    let transcript = crate::transcript_of(seed).leak();
    (transcript.as_ptr() as u64) << 32 | transcript.len() as u64
}
