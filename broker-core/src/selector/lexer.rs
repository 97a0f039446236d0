//! Splits a selector into tokens.

use alloc::string::String;

use super::number::Number;

/// A symbol comes before those that it starts with.
const SYMBOLS: [&str; 15] = ["<>", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ","];
const KEYWORDS: [&str; 11] = ["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"];

#[derive(PartialEq)]
pub(super) enum Token {
    /// A symbol, or a keyword in capitals.
    Reserved(&'static str),
    Name(String),
    Text(String),
    Number(Number),
    End,
}

/// The token that `text` starts with, and the text after it.
pub(super) fn token(text: &str) -> Result<(Token, &str), &'static str> {
    let starts_number = |text: &str| text.starts_with(|character: char| character.is_ascii_digit());
    match text.chars().next() {
        None => Ok((Token::End, text)),
        Some('\'') => quoted(text, '\'').map(|(content, rest)| (Token::Text(content), rest)),
        Some('"') => quoted(text, '"').map(|(content, rest)| (Token::Name(content), rest)),
        Some(_) if starts_number(text.strip_prefix('.').unwrap_or(text)) => number(text),
        Some(first) if is_name_character(first) => {
            let (name, rest) = text.split_at(text.find(|next| !is_name_character(next)).unwrap_or(text.len()));
            let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(name));
            Ok((keyword.map_or_else(|| Token::Name(name.into()), Token::Reserved), rest))
        }
        Some(_) => {
            SYMBOLS.into_iter().find_map(|symbol| Some((Token::Reserved(symbol), text.strip_prefix(symbol)?))).ok_or(
                "this character is not allowed (text goes in 'single' quotes, an unusual header name in \"double\")",
            )
        }
    }
}

/// Typographic quotes are left out, so that text pasted from a document is an error and not a header's name.
pub(super) fn is_name_character(character: char) -> bool {
    let foreign = !character.is_ascii() && !character.is_whitespace() && !('‘'..='‟').contains(&character);
    foreign || character.is_ascii_alphanumeric() || matches!(character, '_' | '$')
}

/// A doubled quote stands for itself.
fn quoted(mut text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let mut content = String::new();
    loop {
        let (part, rest) = text[1..].split_once(quote).ok_or("the closing quote is missing")?;
        content.push_str(part);
        if !rest.starts_with(quote) {
            return Ok((content, rest));
        }
        content.push(quote);
        text = rest;
    }
}

/// A number as Java writes it: decimal or hexadecimal, perhaps with a letter for its type.
fn number(text: &str) -> Result<(Token, &str), &'static str> {
    let hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    let mut previous = 0;
    let length = text.bytes().take_while(|&byte| {
        let in_exponent = !hexadecimal && matches!(core::mem::replace(&mut previous, byte), b'e' | b'E');
        byte.is_ascii_alphanumeric() || byte == b'.' || (in_exponent && matches!(byte, b'+' | b'-'))
    });
    let (literal, rest) = text.split_at(length.count());
    let literal = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    let number = if hexadecimal {
        i64::from_str_radix(&literal[2..], 16).ok().map(Number::Exact)
    } else {
        Number::parse(literal.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(literal))
    };
    Ok((Token::Number(number.ok_or("this is not a number")?), rest))
}
