//! Checks text that arrives in parts, which may be cut inside a character.

/// Checks one text to be UTF-8, and fails at the first part that shows that it is not.
#[derive(Default)]
pub(super) struct Utf8Check {
    /// The start of a character that the last part cut short.
    partial: [u8; 4],
    partial_length: usize,
}

impl Utf8Check {
    /// Whether the text can still be UTF-8 after this part.
    #[inline]
    pub fn accepts(&mut self, mut part: &[u8]) -> bool {
        while !self.is_whole() {
            let Some(&byte) = part.split_off_first() else { return true };
            let mut character = self.partial;
            character[self.partial_length] = byte;
            if !self.accepts_from_boundary(&character[..=self.partial_length]) {
                return false;
            }
        }
        part.is_ascii() || self.accepts_from_boundary(part)
    }

    /// Whether the text so far ends with a whole character.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.partial_length == 0
    }

    fn accepts_from_boundary(&mut self, part: &[u8]) -> bool {
        let rest = match str::from_utf8(part) {
            Ok(_) => &[],
            Err(error) if error.error_len().is_none() => &part[error.valid_up_to()..],
            Err(_) => return false,
        };
        self.partial[..rest.len()].copy_from_slice(rest);
        self.partial_length = rest.len();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_is_the_same_however_the_text_is_cut() {
        let texts: [&[u8]; 7] = [
            "aé馒🥟z".as_bytes(),
            b"a\xff",
            b"\xc0\x80",
            b"\xed\xa0\x80",
            b"\xf4\x90\x80\x80",
            b"\xe9\xa6",
            b"\xe9\xa6a",
        ];
        for text in texts {
            for step in 1..=text.len() {
                let mut check = Utf8Check::default();
                let is_valid = text.chunks(step).all(|part| check.accepts(part)) && check.is_whole();
                assert_eq!(is_valid, str::from_utf8(text).is_ok(), "{text:?} in parts of {step}");
            }
        }
    }
}
