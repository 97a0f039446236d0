//! Reads fields. Every length is checked against the frame before anything is done with it.

use super::{JavaStr, Malformed, Result, types};

/// The unread rest of a frame.
#[derive(Clone, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Malformed::Truncated)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn bool(&mut self) -> Result<bool> {
        Ok(self.u8()? != 0)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// Bytes behind a 16-bit length.
    pub fn short_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.u16()?;
        self.take(length.into())
    }

    /// Bytes behind a 32-bit length.
    pub fn long_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.i32()?.try_into().map_err(|_| Malformed::NegativeLength)?;
        self.take(length)
    }

    /// A field that may be null.
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.bool()?.then(|| read(self)).transpose()
    }

    pub fn string(&mut self) -> Result<Option<JavaStr<'a>>> {
        Ok(self.optional(Self::short_bytes)?.map(JavaStr))
    }

    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        self.optional(Self::long_bytes)
    }

    /// The start of an object that must be there, and be of this type.
    pub fn expect(&mut self, kind: u8, what: &'static str) -> Result<()> {
        match self.optional(Self::u8)? {
            Some(found) if found == kind => Ok(()),
            Some(found) => Err(Malformed::Type(what, found)),
            None => Err(Malformed::Missing(what)),
        }
    }

    /// A field that only brokers fill in for each other. Refusing it means that commands never nest.
    pub fn expect_null(&mut self, what: &'static str) -> Result<()> {
        self.optional(Self::u8)?.map_or(Ok(()), |found| Err(Malformed::Type(what, found)))
    }

    /// Passes over a list of the brokers that something has been through.
    pub fn skip_broker_path(&mut self) -> Result<()> {
        for _ in 0..self.optional(Self::u16)?.unwrap_or(0) {
            self.expect(types::BROKER_ID, "broker id")?;
            self.string()?;
        }
        Ok(())
    }
}
