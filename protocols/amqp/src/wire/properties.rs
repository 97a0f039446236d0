//! A message's properties: a word of flags, and then each property whose flag is set.

use super::Table;
use super::field::{Field, Malformed, Reader, Writer};
use alloc::vec::Vec;

/// A short string that need not be UTF-8: some clients put raw bytes in an id.
struct Short<'a>(&'a [u8]);

impl<'a> Field<'a> for Short<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.short().map(Self)
    }

    fn write(self, writer: &mut Writer) {
        writer.short(self.0);
    }
}

/// A property that is on the wire as any other field of its type.
struct Plain<T>(T);

impl<'a, T: Field<'a>> Field<'a> for Plain<T> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.read().map(Self)
    }

    fn write(self, writer: &mut Writer) {
        writer.write(self.0);
    }
}

/// Defines [`Properties`] with its reading and writing, from each property's flag and form, in wire order.
macro_rules! properties {
    ($($(#[$doc:meta])* $bit:literal $name:ident: $type:ty as $form:ident,)*) => {
        /// The properties of a message.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            /// Reads what a content header has after the body's size.
            #[inline]
            pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader::new(bytes);
                let flags: u16 = reader.read()?;
                if flags & !($(1 << $bit)|*) != 0 {
                    return Err(Malformed::UnknownProperty);
                }
                let properties = Self {
                    $($name: if flags & 1 << $bit == 0 { None } else { Some($form::read(&mut reader)?.0) },)*
                };
                reader.finish().map(|()| properties)
            }

            /// Appends them in the form that [`parse`](Self::parse) reads. A string is cut at 255 bytes.
            pub fn write(&self, bytes: &mut Vec<u8>) {
                let mut writer = Writer::new(bytes);
                writer.write($(u16::from(self.$name.is_some()) << $bit)|*);
                $(if let Some(value) = self.$name {
                    writer.write($form(value));
                })*
            }
        }
    };
}

properties! {
    /// The body's MIME type.
    15 content_type: &'a [u8] as Short,
    /// How the body is compressed or encoded.
    14 content_encoding: &'a [u8] as Short,
    /// The application's own properties.
    13 headers: Table<'a> as Plain,
    /// 2 for a persistent message.
    12 delivery_mode: u8 as Plain,
    /// Higher goes first, in a queue that has priorities.
    11 priority: u8 as Plain,
    /// Ties a reply to its request.
    10 correlation_id: &'a [u8] as Short,
    /// The queue for replies.
    9 reply_to: &'a [u8] as Short,
    /// The time to live in milliseconds, in decimal.
    8 expiration: &'a [u8] as Short,
    /// The sender's name for the message.
    7 message_id: &'a [u8] as Short,
    /// Seconds since the Unix epoch.
    6 timestamp: u64 as Plain,
    /// `type` in the standard: the application's name for this kind of message.
    5 kind: &'a [u8] as Short,
    /// The sender's login, which the broker checks.
    4 user_id: &'a [u8] as Short,
    /// The application that sent it.
    3 app_id: &'a [u8] as Short,
    /// No longer used.
    2 cluster_id: &'a [u8] as Short,
}
