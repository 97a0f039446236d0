//! Typed values: a message's properties, and the bodies of map and stream messages.

use super::{JavaStr, Malformed, Reader, Result, Writer, short_java_bytes};

/// How deep maps and lists may be nested.
pub const MAX_DEPTH: u32 = 32;

mod tags {
    pub const NULL: u8 = 0;
    pub const BOOL: u8 = 1;
    pub const BYTE: u8 = 2;
    pub const CHAR: u8 = 3;
    pub const SHORT: u8 = 4;
    pub const INT: u8 = 5;
    pub const LONG: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const FLOAT: u8 = 8;
    pub const STRING: u8 = 9;
    pub const BYTES: u8 = 10;
    pub const MAP: u8 = 11;
    pub const LIST: u8 = 12;
    pub const LONG_STRING: u8 = 13;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Byte(i8),
    /// One unit of UTF-16.
    Char(u16),
    Short(i16),
    Int(i32),
    Long(i64),
    Double(f64),
    Float(f32),
    String(JavaStr<'a>),
    Bytes(&'a [u8]),
    Map(Map<'a>),
    List(List<'a>),
}

/// A count and that many named values, which have been checked. No bytes at all are an empty map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Map<'a>(&'a [u8]);

/// Values one after another, which have been checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct List<'a> {
    count: i32,
    bytes: &'a [u8],
}

/// Builds a [`Map`].
#[derive(Debug, Default)]
pub struct MapWriter {
    count: i32,
    bytes: Vec<u8>,
}

impl<'a> Map<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if bytes.is_empty() { Ok(Self::default()) } else { Self::read(&mut Reader(bytes), MAX_DEPTH) }
    }

    fn read(input: &mut Reader<'a>, depth: u32) -> Result<Self> {
        let (start, depth) = (input.0, depth.checked_sub(1).ok_or(Malformed::TooDeep)?);
        for _ in 0..input.i32()? {
            input.short_bytes()?;
            Value::read(input, depth)?;
        }
        Ok(Self(&start[..start.len() - input.0.len()]))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = (JavaStr<'a>, Value<'a>)> {
        let mut input = Reader(self.0.get(size_of::<i32>()..).unwrap_or_default());
        std::iter::from_fn(move || Some((JavaStr(input.short_bytes().ok()?), Value::read(&mut input, MAX_DEPTH).ok()?)))
    }

    /// Of a repeated name the last counts, as it does in the client.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let name = short_java_bytes(name);
        self.iter().filter(|(other, _)| other.0 == &*name).map(|(_, value)| value).last()
    }
}

impl<'a> List<'a> {
    /// The body of a stream message, which has no count.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (mut input, mut count) = (Reader(bytes), 0);
        while !input.0.is_empty() {
            Value::read(&mut input, MAX_DEPTH - 1)?;
            count += 1;
        }
        Ok(Self { count, bytes })
    }

    fn read(input: &mut Reader<'a>, depth: u32) -> Result<Self> {
        let (count, depth) = (input.i32()?.max(0), depth.checked_sub(1).ok_or(Malformed::TooDeep)?);
        let start = input.0;
        for _ in 0..count {
            Value::read(input, depth)?;
        }
        Ok(Self { count, bytes: &start[..start.len() - input.0.len()] })
    }

    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut input = Reader(self.bytes);
        std::iter::from_fn(move || Value::read(&mut input, MAX_DEPTH).ok())
    }
}

impl<'a> Value<'a> {
    /// Text from another protocol. The client writes these in modified UTF-8, but reads them as plain UTF-8.
    pub fn text(text: &'a str) -> Self {
        Self::String(JavaStr(text.as_bytes()))
    }

    /// An int where it fits, since JMS lets an int be read as a long and not the reverse.
    pub fn whole(number: i64) -> Self {
        number.try_into().map_or(Self::Long(number), Self::Int)
    }

    /// The value of a byte, a short, an int or a long.
    pub fn as_whole(self) -> Option<i64> {
        match self {
            Self::Byte(number) => Some(number.into()),
            Self::Short(number) => Some(number.into()),
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            _ => None,
        }
    }

    fn read(input: &mut Reader<'a>, depth: u32) -> Result<Self> {
        Ok(match input.u8()? {
            tags::NULL => Self::Null,
            tags::BOOL => Self::Bool(input.bool()?),
            tags::BYTE => Self::Byte(input.u8()?.cast_signed()),
            tags::CHAR => Self::Char(input.u16()?),
            tags::SHORT => Self::Short(input.u16()?.cast_signed()),
            tags::INT => Self::Int(input.i32()?),
            tags::LONG => Self::Long(input.i64()?),
            tags::DOUBLE => Self::Double(f64::from_be_bytes(input.array()?)),
            tags::FLOAT => Self::Float(f32::from_be_bytes(input.array()?)),
            tags::STRING => Self::String(JavaStr(input.short_bytes()?)),
            tags::LONG_STRING => Self::String(JavaStr(input.long_bytes()?)),
            tags::BYTES => Self::Bytes(input.long_bytes()?),
            tags::MAP => Self::Map(Map::read(input, depth)?),
            tags::LIST => Self::List(List::read(input, depth)?),
            found => return Err(Malformed::Type("value", found)),
        })
    }

    pub fn write(self, out: &mut Writer<'_>) {
        match self {
            Self::Null => out.u8(tags::NULL),
            Self::Bool(value) => out.u8(tags::BOOL).bool(value),
            Self::Byte(value) => out.u8(tags::BYTE).u8(value.cast_unsigned()),
            Self::Char(value) => out.u8(tags::CHAR).raw(&value.to_be_bytes()),
            Self::Short(value) => out.u8(tags::SHORT).raw(&value.to_be_bytes()),
            Self::Int(value) => out.u8(tags::INT).i32(value),
            Self::Long(value) => out.u8(tags::LONG).i64(value),
            Self::Double(value) => out.u8(tags::DOUBLE).raw(&value.to_be_bytes()),
            Self::Float(value) => out.u8(tags::FLOAT).raw(&value.to_be_bytes()),
            Self::String(JavaStr(bytes)) if bytes.len() <= i16::MAX as usize => out.u8(tags::STRING).short_bytes(bytes),
            Self::String(JavaStr(bytes)) => out.u8(tags::LONG_STRING).i32(bytes.len() as i32).raw(bytes),
            Self::Bytes(bytes) => out.u8(tags::BYTES).i32(bytes.len() as i32).raw(bytes),
            Self::Map(Map([])) => out.u8(tags::MAP).i32(0),
            Self::Map(Map(bytes)) => out.u8(tags::MAP).raw(bytes),
            Self::List(List { count, bytes }) => out.u8(tags::LIST).i32(count).raw(bytes),
        };
    }
}

impl MapWriter {
    pub fn put(&mut self, name: &str, value: Value<'_>) {
        self.put_entry(JavaStr(&short_java_bytes(name)), value);
    }

    pub fn put_entry(&mut self, name: JavaStr<'_>, value: Value<'_>) {
        self.count += 1;
        self.bytes.resize(self.bytes.len().max(size_of::<i32>()), 0);
        self.bytes[..size_of::<i32>()].copy_from_slice(&self.count.to_be_bytes());
        value.write(Writer(&mut self.bytes).short_bytes(name.0));
    }

    pub fn as_map(&self) -> Map<'_> {
        Map(&self.bytes)
    }
}
