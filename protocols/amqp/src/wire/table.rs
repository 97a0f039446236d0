//! Field tables: the typed maps that hold a message's headers and a declaration's arguments.

use super::field::{Field, Malformed, Reader, Writer};
use alloc::vec::Vec;
use core::{fmt, iter};

/// How deep tables and arrays may be nested, counting the outermost table.
pub const MAX_NESTING: usize = 64;

/// One value of a table or an array. The tags are RabbitMQ's, which differ from the standard's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names are those of the types")]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        digits: i32,
    },
    /// Usually UTF-8, but nothing makes it so.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// An integer of any width. Clients differ in the one that they pick for the same number.
    pub fn as_integer(self) -> Option<i64> {
        Some(match self {
            Self::I8(number) => number.into(),
            Self::U8(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I64(number) => number,
            _ => return None,
        })
    }

    /// A string that is UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    /// Reads a value without looking inside a table or an array.
    #[inline]
    fn read_shallow(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.read()? {
            b'S' => Self::Text(reader.read()?),
            b't' => Self::Bool(reader.read::<u8>()? != 0),
            b'b' => Self::I8(reader.read()?),
            b'B' => Self::U8(reader.read()?),
            // `U` and `L` are the standard's tags, which a few clients send and most cannot read.
            b's' | b'U' => Self::I16(reader.read()?),
            b'u' => Self::U16(reader.read()?),
            b'I' => Self::I32(reader.read()?),
            b'i' => Self::U32(reader.read()?),
            b'l' | b'L' => Self::I64(reader.read()?),
            b'f' => Self::F32(reader.read()?),
            b'd' => Self::F64(reader.read()?),
            b'D' => Self::Decimal { scale: reader.read()?, digits: reader.read()? },
            b'x' => Self::Bytes(reader.read()?),
            b'T' => Self::Timestamp(reader.read()?),
            b'A' => Self::Array(Array(reader.read()?)),
            b'F' => Self::Table(Table(reader.read()?)),
            b'V' => Self::Void,
            tag => return Err(Malformed::UnknownType(tag)),
        })
    }

    fn write(self, writer: &mut Writer) {
        match self {
            Self::Bool(flag) => writer.write(b't').write(u8::from(flag)),
            Self::I8(number) => writer.write(b'b').write(number),
            Self::U8(number) => writer.write(b'B').write(number),
            Self::I16(number) => writer.write(b's').write(number),
            Self::U16(number) => writer.write(b'u').write(number),
            Self::I32(number) => writer.write(b'I').write(number),
            Self::U32(number) => writer.write(b'i').write(number),
            Self::I64(number) => writer.write(b'l').write(number),
            Self::F32(number) => writer.write(b'f').write(number),
            Self::F64(number) => writer.write(b'd').write(number),
            Self::Decimal { scale, digits } => writer.write(b'D').write(scale).write(digits),
            Self::Text(bytes) => writer.write(b'S').write(bytes),
            Self::Bytes(bytes) => writer.write(b'x').write(bytes),
            Self::Timestamp(seconds) => writer.write(b'T').write(seconds),
            Self::Array(array) => writer.write(b'A').write(array.0),
            Self::Table(table) => writer.write(b'F').write(table.0),
            Self::Void => writer.write(b'V'),
        };
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

/// Checks the entries of a table, or without names those of an array, and all that is nested in them.
fn check(entries: &[u8], has_names: bool, depth: usize) -> Result<(), Malformed> {
    if depth > MAX_NESTING {
        return Err(Malformed::TooDeep);
    }
    let mut reader = Reader::new(entries);
    while !reader.rest.is_empty() {
        if has_names {
            reader.short()?;
        }
        match Value::read_shallow(&mut reader)? {
            Value::Table(table) => check(table.0, true, depth + 1)?,
            Value::Array(array) => check(array.0, false, depth + 1)?,
            _ => {}
        }
    }
    Ok(())
}

/// A well-formed table, in the bytes that it came in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    /// Checks the bytes of a table that has no length in front.
    pub fn parse(entries: &'a [u8]) -> Result<Self, Malformed> {
        check(entries, true, 1).map(|()| Self(entries))
    }

    /// Its bytes, with no length in front.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Its names and values, in order. A name may come twice, and need not be UTF-8.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone {
        let mut rest = self.0;
        iter::from_fn(move || {
            let mut reader = Reader::new(rest);
            let entry = (reader.short().ok()?, Value::read_shallow(&mut reader).ok()?);
            rest = reader.rest;
            Some(entry)
        })
    }

    /// The first value of this name.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.iter().find(|(key, _)| *key == name.as_bytes()).map(|(_, value)| value)
    }
}

impl<'a> Field<'a> for Table<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Self::parse(reader.read()?)
    }

    fn write(self, writer: &mut Writer) {
        writer.write(self.0);
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let entries = self.iter().map(|(name, value)| (alloc::string::String::from_utf8_lossy(name), value));
        formatter.debug_map().entries(entries).finish()
    }
}

/// A well-formed array, in the bytes that it came in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    /// Writes `values` to `buffer`, in place of what it held.
    pub fn collect<'v>(buffer: &'a mut Vec<u8>, values: impl IntoIterator<Item = Value<'v>>) -> Self {
        buffer.clear();
        values.into_iter().for_each(|value| value.write(&mut Writer::new(buffer)));
        Self(buffer)
    }

    /// Its values, in order.
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader::new(self.0);
        iter::from_fn(move || Value::read_shallow(&mut reader).ok())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// A table that is being built.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    /// Appends an entry. A name is cut at 255 bytes.
    pub fn push<'v>(&mut self, name: impl AsRef<[u8]>, value: impl Into<Value<'v>>) {
        let mut writer = Writer::new(&mut self.0);
        writer.short(name.as_ref());
        value.into().write(&mut writer);
    }

    /// What has been built.
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl<'v, N: AsRef<[u8]>, V: Into<Value<'v>>> FromIterator<(N, V)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(entries: I) -> Self {
        let mut table = Self::default();
        entries.into_iter().for_each(|(name, value)| table.push(name, value));
        table
    }
}
