//! The types from which methods, properties and tables are made.

use alloc::vec::Vec;

/// Why bytes cannot be read as what they claim to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// A field runs past the end of its frame or table.
    #[error("a field is cut short")]
    Truncated,
    /// Bytes are left after the last field.
    #[error("there are bytes after the last field")]
    TrailingBytes,
    /// A name in a method is not UTF-8.
    #[error("Malformed UTF-8 in shortstr")]
    NotUtf8,
    /// A value in a table has this unknown tag.
    #[error("a table has a value of the unknown type {0:#04x}")]
    UnknownType(u8),
    /// Tables and arrays are nested deeper than [`MAX_NESTING`](super::MAX_NESTING).
    #[error("tables and arrays are nested more than {} deep", super::MAX_NESTING)]
    TooDeep,
    /// No method has these ids.
    #[error("there is no method {0}")]
    UnknownMethod(super::MethodId),
    /// A content header has a flag for a property that does not exist.
    #[error("a message has an unknown property")]
    UnknownProperty,
}

/// Takes fields off the front of a payload.
pub(super) struct Reader<'a> {
    pub rest: &'a [u8],
    /// Neighbouring flags share a byte. These are its bits that are still to be read, under a marker bit.
    flags: u16,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flags: 0 }
    }

    #[inline]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.flags = 0;
        self.rest.split_off(..length).ok_or(Malformed::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed::Truncated)
    }

    /// Up to 255 bytes, after their length.
    #[inline]
    pub fn short(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.read::<u8>()?;
        self.take(length.into())
    }

    #[inline]
    pub fn finish(self) -> Result<(), Malformed> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed::TrailingBytes) }
    }
}

/// Appends fields to a buffer.
pub(super) struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    /// Where the next flag goes in the last byte, or 0 if it starts a new one.
    next_flag: u8,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, next_flag: 0 }
    }

    #[inline]
    pub fn write<'f>(&mut self, field: impl Field<'f>) -> &mut Self {
        field.write(self);
        self
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.next_flag = 0;
        self.bytes.extend_from_slice(bytes);
    }

    /// The first 255 bytes, after their length.
    #[inline]
    pub fn short(&mut self, bytes: &[u8]) {
        let length = u8::try_from(bytes.len()).unwrap_or(u8::MAX);
        self.write(length).put(&bytes[..length.into()]);
    }
}

/// A type with one form on the wire.
pub(super) trait Field<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
    fn write(self, writer: &mut Writer);
}

macro_rules! big_endian_fields {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                reader.array().map(Self::from_be_bytes)
            }

            #[inline]
            fn write(self, writer: &mut Writer) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}

big_endian_fields!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Field<'_> for bool {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        if reader.flags <= 1 {
            reader.flags = 0x100 | u16::from(reader.read::<u8>()?);
        }
        let flag = reader.flags & 1 == 1;
        reader.flags >>= 1;
        Ok(flag)
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        match writer.bytes.last_mut() {
            Some(flags) if writer.next_flag != 0 => *flags |= writer.next_flag * u8::from(self),
            _ => writer.write(u8::from(self)).next_flag = 1,
        }
        writer.next_flag <<= 1;
    }
}

/// A short string. One that is too long is cut at a character's edge.
impl<'a> Field<'a> for &'a str {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match reader.short()? {
            [] => Ok(""),
            bytes => str::from_utf8(bytes).map_err(|_| Malformed::NotUtf8),
        }
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        writer.short(&self.as_bytes()[..self.floor_char_boundary(u8::MAX.into())]);
    }
}

/// A long string, which may hold any bytes.
impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let length = reader.read::<u32>()?;
        reader.take(length as usize)
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        writer.write(self.len() as u32).put(self);
    }
}
