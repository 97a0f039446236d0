//! What a plugin sees.

use std::borrow::Cow;

/// A message that is being published.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    destination: &'a [u8],
    sender: &'a [u8],
    headers: &'a [u8],
    body: &'a [u8],
}

impl<'a> Message<'a> {
    #[inline]
    pub(crate) fn decode(input: &'a [u8]) -> Self {
        let (lengths, mut rest) = input.split_at(16);
        let (lengths, _) = lengths.as_chunks();
        let mut part = |index: usize| {
            rest.split_off(..u32::from_le_bytes(lengths[index]) as usize).expect("the parts fill the input")
        };
        Self { destination: part(0), sender: part(1), headers: part(2), body: part(3) }
    }

    /// Where it is going, such as `/queue/orders`.
    pub fn destination(&self) -> &'a str {
        text(self.destination)
    }

    /// The authenticated user who sent it, if the broker has users.
    pub fn sender(&self) -> Option<&'a str> {
        Some(text(self.sender)).filter(|name| !name.is_empty())
    }

    /// Its headers, as names and values, in order.
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> + use<'a> {
        let lines = self.headers.split(|&byte| byte == b'\n');
        lines.filter_map(|line| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            Some((unescape(&line[..colon]), unescape(&line[colon + 1..])))
        })
    }

    /// The value of a header. If the name is repeated, the first counts, as in STOMP.
    pub fn header(&self, name: &str) -> Option<Cow<'a, str>> {
        self.headers().find(|(candidate, _)| candidate == name).map(|(_, value)| value)
    }

    /// Its content.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// Its content, if that is UTF-8.
    pub fn text(&self) -> Option<&'a str> {
        str::from_utf8(self.body).ok()
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("the host passes names as UTF-8")
}

/// Undoes the escapes of STOMP 1.2.
fn unescape(escaped: &[u8]) -> Cow<'_, str> {
    let escaped = String::from_utf8_lossy(escaped);
    if !escaped.contains('\\') {
        return escaped;
    }
    let pieces = escaped.split(r"\\").map(|piece| piece.replace(r"\n", "\n").replace(r"\r", "\r").replace(r"\c", ":"));
    pieces.collect::<Vec<_>>().join(r"\").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_unescaped_and_the_first_of_a_name_counts() {
        let headers = b"a\\cb:1\\n2\\r\npath:C\\c\\\\new\\\\\\\\c\npath:second\n";
        let message = Message { destination: b"/queue/a", sender: b"", headers, body: b"" };
        assert_eq!(message.header("a:b").as_deref(), Some("1\n2\r"));
        assert_eq!(message.header("path").as_deref(), Some(r"C:\new\\c"));
        assert_eq!(message.headers().count(), 3);
        assert_eq!(message.sender(), None);
    }
}
