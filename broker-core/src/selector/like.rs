//! The patterns of `LIKE`.

use alloc::vec::Vec;

#[derive(Clone, Debug)]
pub(super) struct Like(Vec<Part>);

#[derive(Clone, Copy, Debug)]
enum Part {
    Byte(u8),
    OneCharacter,
    AnyCharacters,
}

impl Like {
    /// Fails if the pattern ends in its escape character.
    pub fn new(pattern: &str, escape: Option<char>) -> Option<Self> {
        let (mut parts, mut characters) = (Vec::new(), pattern.chars());
        while let Some(character) = characters.next() {
            let escaped = Some(character) == escape;
            match if escaped { characters.next()? } else { character } {
                '_' if !escaped => parts.push(Part::OneCharacter),
                '%' if !escaped => parts.push(Part::AnyCharacters),
                literal => parts.extend(literal.encode_utf8(&mut [0; 4]).bytes().map(Part::Byte)),
            }
        }
        Some(Self(parts))
    }

    /// How many of its parts may each be tried at every place in a text: those after its first `%`.
    pub fn searching_parts(&self) -> usize {
        self.0.iter().skip_while(|part| !matches!(part, Part::AnyCharacters)).skip(1).count()
    }

    /// A number for each part, whichever escape character the pattern was written with.
    pub fn codes(&self) -> Vec<u64> {
        let code = |part: &Part| match *part {
            Part::Byte(byte) => byte.into(),
            Part::OneCharacter => 256,
            Part::AnyCharacters => 257,
        };
        self.0.iter().map(code).collect()
    }

    /// On a mismatch only the latest `%` takes one more character, which bounds the work by the product of the lengths.
    pub fn matches(&self, mut text: &[u8]) -> bool {
        let (mut parts, mut retry) = (&self.0[..], None);
        loop {
            (parts, text) = match (parts, text) {
                ([], []) | ([Part::AnyCharacters], _) => return true,
                ([Part::AnyCharacters, rest @ ..], _) => *retry.insert((rest, text)),
                ([Part::OneCharacter, rest @ ..], [_, ..]) => (rest, skip_character(text)),
                ([Part::Byte(wanted), rest @ ..], [byte, after @ ..]) if wanted == byte => (rest, after),
                _ => match retry {
                    Some((rest, untaken @ [_, ..])) => *retry.insert((rest, skip_character(untaken))),
                    _ => return false,
                },
            };
        }
    }
}

fn skip_character(text: &[u8]) -> &[u8] {
    let continuation_bytes = text[1..].iter().take_while(|&&byte| byte & 0xC0 == 0x80).count();
    &text[1 + continuation_bytes..]
}
