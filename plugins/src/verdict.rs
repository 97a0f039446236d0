//! What a plugin answers.

use std::fmt::Display;

const REJECT: u8 = 1;
const REROUTE: u8 = 2;
const SET_HEADER: u8 = 3;
const REMOVE_HEADER: u8 = 4;
const SET_BODY: u8 = 5;

/// What is to become of a message. Changes chain: `Verdict::accept().set_header("a", "1").reroute("/queue/b")`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    steps: Vec<u8>,
}

impl Verdict {
    /// Lets the message pass.
    #[inline]
    pub const fn accept() -> Self {
        Self { steps: Vec::new() }
    }

    /// Refuses the message. Its sender sees the reason.
    pub fn reject(reason: impl Display) -> Self {
        Self::accept().step(REJECT, &[reason.to_string().as_bytes()])
    }

    /// Sends the message to another destination instead.
    pub fn reroute(self, destination: &str) -> Self {
        self.step(REROUTE, &[destination.as_bytes()])
    }

    /// Adds a header, in place of any with that name.
    pub fn set_header(self, name: &str, value: &str) -> Self {
        self.step(SET_HEADER, &[name.as_bytes(), value.as_bytes()])
    }

    /// Removes the headers with this name.
    pub fn remove_header(self, name: &str) -> Self {
        self.step(REMOVE_HEADER, &[name.as_bytes()])
    }

    /// Replaces the body.
    pub fn set_body(self, body: impl AsRef<[u8]>) -> Self {
        self.step(SET_BODY, &[body.as_ref()])
    }

    fn step(mut self, kind: u8, fields: &[&[u8]]) -> Self {
        if self.steps.is_empty() {
            // Room for the length of the whole, so that a large body need not move for it.
            self.steps.extend([0; 4]);
        }
        self.steps.push(kind);
        for field in fields {
            self.steps.extend((field.len() as u32).to_le_bytes());
            self.steps.extend_from_slice(field);
        }
        self
    }

    /// The bytes for the host: none for a plain accept.
    #[inline]
    pub(crate) fn encode(mut self) -> Vec<u8> {
        if let Some((length, steps)) = self.steps.split_first_chunk_mut() {
            *length = (steps.len() as u32).to_le_bytes();
        }
        self.steps
    }
}
