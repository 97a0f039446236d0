//! Destination patterns.
#![allow(unused_variables)]
use alloc::string::String;
/// A destination with wildcards, such as `/topic/prices.>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);
impl Pattern {
    /// Reads a pattern in any spelling.
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
    /// Reads a pattern in which `{user}` stands for a name.
    pub fn for_user(template: &str, user: &str) -> Result<Self, String> {
        todo!()
    }
}
