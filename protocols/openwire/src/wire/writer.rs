//! Writes fields.

use super::{JavaStr, short_java_bytes};

/// The end of a buffer.
#[derive(Debug)]
pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.u8(value.into())
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn null(&mut self) -> &mut Self {
        self.bool(false)
    }

    /// The start of an object of this type.
    pub fn object(&mut self, kind: u8) -> &mut Self {
        self.bool(true).u8(kind)
    }

    /// The two fields that start a command of the broker's: it has no id, and wants no response.
    pub fn no_response(&mut self) -> &mut Self {
        self.i32(0).bool(false)
    }

    /// Bytes behind a 16-bit length. They were read behind one, or come from [`short_java_bytes`].
    pub fn short_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        let length = u16::try_from(bytes.len()).expect("a short field has at most 65,535 bytes");
        self.raw(&length.to_be_bytes()).raw(bytes)
    }

    /// Whatever `write` writes, behind its 32-bit length.
    pub fn sized(&mut self, write: impl FnOnce(&mut Self)) -> &mut Self {
        let at = self.0.len();
        write(self.i32(0));
        let length = (self.0.len() - at - size_of::<u32>()) as u32;
        self.0[at..][..size_of::<u32>()].copy_from_slice(&length.to_be_bytes());
        self
    }

    /// A field that may be null.
    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T) -> &mut Self) -> &mut Self {
        match value {
            Some(value) => write(self.bool(true), value),
            None => self.null(),
        }
    }

    pub fn string(&mut self, string: Option<JavaStr<'_>>) -> &mut Self {
        self.optional(string, |out, string| out.short_bytes(string.0))
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.string(Some(JavaStr(&short_java_bytes(text))))
    }

    pub fn bytes(&mut self, bytes: Option<&[u8]>) -> &mut Self {
        self.optional(bytes, |out, bytes| out.i32(bytes.len() as i32).raw(bytes))
    }

    pub fn bytes_unless_empty(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }
}
