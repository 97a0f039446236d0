//! Spots the slips that leave a selector valid, but matching nothing that its author meant.

use alloc::{format, string::String};

use super::lexer::{self, Token, is_name_character};
use crate::excerpt::Excerpt;

const HEADERS_OF_A_DELIVERY: [&str; 4] = ["message-id", "redelivered", "subscription", "content-length"];

/// The first likely slip in a selector that parses.
pub(super) fn find(selector: &str) -> Option<String> {
    let (mut rest, mut previous, mut in_list) = (selector, Token::End, false);
    loop {
        let from = rest.trim_start();
        let token;
        (token, rest) = lexer::token(from).ok()?;
        let follows_equality = matches!(previous, Token::Reserved("=" | "<>" | "!="));
        let is_quoted = from.starts_with('"');
        let goes_on = rest.trim_start().starts_with(['+', '-', '*', '/', '%']);
        match &token {
            Token::End => return None,
            Token::Name(_) if !is_quoted && is_joined_to_name(rest) => {
                let end = from.find(|next| !is_name_character(next) && next != '-').unwrap_or(from.len());
                let name = Excerpt(&from[..end]);
                return Some(format!("a hyphen subtracts, so put the header's name in double quotes: {name}"));
            }
            Token::Name(name) if in_list || (follows_equality && !goes_on) => {
                return Some(format!("{} names a header here; text goes in 'single' quotes", Excerpt(name)));
            }
            Token::Name(name) if HEADERS_OF_A_DELIVERY.contains(&name.as_str()) => {
                return Some(format!("{name} belongs to a delivery, so a selector never sees it"));
            }
            Token::Reserved("NULL") if follows_equality => {
                return Some("a comparison with NULL is never true; write IS NULL or IS NOT NULL".into());
            }
            Token::Reserved("IN") => in_list = true,
            Token::Reserved(")") => in_list = false,
            _ => {}
        }
        previous = token;
    }
}

fn is_joined_to_name(rest: &str) -> bool {
    rest.strip_prefix('-').is_some_and(|after| after.starts_with(char::is_alphabetic))
}
