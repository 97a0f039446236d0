//! Makes other people's text safe to show on a terminal.

use std::borrow::Cow;

/// `text` on one line, with escapes in place of the characters that could steer a terminal or disguise its words.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |character| character.escape_default().to_string())
}

/// Compact JSON with the same meaning, and none of the characters that JSON allows raw but a terminal obeys.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |character| format!("\\u{:04x}", u32::from(character)))
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    let is_unsafe = |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) { escaped.push_str(&spell(character)) } else { escaped.push(character) }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unsafe_characters_are_escaped() {
        assert_eq!(printable("馒头\n\u{1b}[2J\u{9b}\u{202e}é"), r"馒头\n\u{1b}[2J\u{9b}\u{202e}é");
        assert_eq!(printable_json("\"é\u{9b}\""), r#""é\u009b""#);
    }
}
