//! STOMP frames as a client sees them. This shares no code with the broker's parser.

use std::fmt::{self, Display, Write};

/// A frame. Header values are kept as they are on the wire, escapes and all.
#[derive(Clone)]
pub struct Frame {
    /// The command and the headers, each ending in a newline.
    head: String,
    /// The body.
    pub body: Vec<u8>,
}

impl Frame {
    /// A frame with no headers and no body.
    pub fn new(command: &str) -> Self {
        Self { head: format!("{command}\n"), body: Vec::new() }
    }

    /// Adds a header.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        writeln!(self.head, "{name}:{value}").unwrap();
        self
    }

    /// Adds a header if there is a value for it.
    pub fn with_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |frame, value| frame.with(name, value))
    }

    /// Sets the body, and its `content-length`.
    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let head = self.with("content-length", body.len()).head;
        Self { head, body }
    }

    /// The command.
    pub fn command(&self) -> &str {
        self.head.split('\n').next().unwrap_or_default()
    }

    /// The first value of a header.
    pub fn get(&self, name: &str) -> Option<&str> {
        let mut lines = memchr::memchr_iter(b'\n', self.head.as_bytes()).map(|end| &self.head[end + 1..]);
        let value = lines.find_map(|rest| rest.strip_prefix(name)?.strip_prefix(':'))?;
        value.split('\n').next()
    }

    /// The value of a header that must be there.
    pub fn header(&self, name: &str) -> &str {
        self.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    /// The frame as it is sent.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.head.as_bytes(), b"\n", &self.body, b"\0"].concat()
    }

    /// Takes all the whole frames from the front of `bytes`.
    pub fn take_all(bytes: &mut Vec<u8>) -> Vec<Self> {
        let mut rest = &bytes[..];
        let frames = std::iter::from_fn(|| Self::decode(&mut rest)).collect();
        bytes.drain(..bytes.len() - rest.len());
        frames
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        *bytes = bytes.trim_ascii_start();
        let head_end = memchr::memchr_iter(b'\n', bytes).find(|&at| bytes.get(at + 1) == Some(&b'\n'))?;
        let mut frame = Self { head: String::from_utf8_lossy(&bytes[..=head_end]).into(), body: Vec::new() };
        let rest = &bytes[head_end + 2..];
        let length = match frame.get("content-length") {
            Some(length) => length.parse().expect("content-length is a number"),
            None => rest.iter().position(|&byte| byte == 0)?,
        };
        assert_eq!(*rest.get(length)?, 0, "no NUL ends {frame:?}");
        frame.body = rest[..length].to_vec();
        *bytes = &rest[length + 1..];
        Some(frame)
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.head.replace('\n', " "))
    }
}
