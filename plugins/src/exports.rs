//! What the functions that [`export!`](crate::export) defines do.

use crate::{Message, Verdict};
use serde::de::{DeserializeOwned, IgnoredAny};

/// The version of the ABI that this crate speaks.
pub const VERSION: u32 = 1;

/// The settings of a plugin that takes none.
pub type NoSettings = IgnoredAny;

/// The state of one instance.
pub struct Plugin<Settings> {
    input: Vec<u8>,
    verdict: Vec<u8>,
    settings: Option<Settings>,
}

impl<Settings: DeserializeOwned> Plugin<Settings> {
    /// An instance that is yet to be configured.
    #[expect(clippy::new_without_default, reason = "only a constant needs one")]
    pub const fn new() -> Self {
        Self { input: Vec::new(), verdict: Vec::new(), settings: None }
    }

    /// Makes room for the host to write its input.
    pub fn reserve(&mut self, length: usize) -> *mut u8 {
        // Freed first, so that the old and the new never count toward the memory limit together.
        self.input = Vec::new();
        self.input = vec![0; length];
        self.input.as_mut_ptr()
    }

    /// Reads the input as settings.
    pub fn configure(&mut self, length: usize) -> *const u8 {
        match serde_json::from_slice(&self.input[..length]) {
            Ok(settings) => {
                self.settings = Some(settings);
                self.answer(Verdict::accept())
            }
            Err(error) => self.answer(Verdict::reject(error)),
        }
    }

    /// Reads the input as a message, and judges it.
    pub fn check(&mut self, length: usize, check: impl FnOnce(&Message, &Settings) -> Verdict) -> *const u8 {
        let settings = self.settings.as_ref().expect("the host configures an instance first");
        let verdict = check(&Message::decode(&self.input[..length]), settings);
        self.answer(verdict)
    }

    fn answer(&mut self, verdict: Verdict) -> *const u8 {
        self.verdict = verdict.encode();
        if self.verdict.is_empty() { std::ptr::null() } else { self.verdict.as_ptr() }
    }
}
