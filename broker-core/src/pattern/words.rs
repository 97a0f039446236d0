//! Names and patterns as sequences of words, and how two such sequences relate.

use alloc::vec::Vec;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Word<'a> {
    Literal(&'a str),
    One,
    Many,
}

#[derive(Clone)]
pub(super) struct Words<'a> {
    rest: Option<&'a str>,
    wildcards: bool,
}

impl<'a> Words<'a> {
    pub fn literal(name: &'a str) -> Self {
        Self { rest: Some(name), wildcards: false }
    }

    pub fn pattern(pattern: &'a str) -> Self {
        Self { rest: Some(pattern), wildcards: true }
    }

    /// Splits `EXCHANGE/KEY` in two.
    pub fn split_key(self) -> (Self, Self) {
        let part = |rest| Self { rest, wildcards: self.wildcards };
        match self.rest.and_then(|text| text.split_once('/')) {
            Some((exchange, key)) => (part(Some(exchange)), part((!key.is_empty()).then_some(key))),
            None => (self.clone(), part((self.clone().last() == Some(Word::Many)).then_some("#"))),
        }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = Word<'a>;

    fn next(&mut self) -> Option<Word<'a>> {
        let text = self.rest?;
        let dot = text.bytes().position(|byte| byte == b'.');
        self.rest = dot.map(|dot| &text[dot + 1..]);
        Some(match &text[..dot.unwrap_or(text.len())] {
            "*" if self.wildcards => Word::One,
            "#" if self.wildcards => Word::Many,
            ">" if self.wildcards && dot.is_none() => Word::Many,
            word => Word::Literal(word),
        })
    }
}

/// Whether each word of `inner` can be given to a word of `outer` that is at least as wide.
///
/// On a mismatch only the latest `#` takes one more word, which bounds the work by the product of the lengths.
pub(super) fn covers(mut outer: Words, mut inner: Words) -> bool {
    let mut retry = None;
    loop {
        let word = outer.next();
        if word == Some(Word::Many) {
            if outer.rest.is_none() {
                return true;
            }
            retry = Some((outer.clone(), inner.clone()));
            continue;
        }
        match (word, inner.next()) {
            (None, None) => return true,
            (Some(Word::One), Some(Word::One | Word::Literal(_))) => {}
            (word, other) if word == other => {}
            _ => {
                let Some((after_many, untaken)) = &mut retry else { return false };
                if untaken.next().is_none() {
                    return false;
                }
                (outer, inner) = (after_many.clone(), untaken.clone());
            }
        }
    }
}

/// Whether some name matches both patterns.
pub(super) fn overlap(mut left: Words, right: Words) -> bool {
    let right: Vec<_> = right.collect();
    // Whether the words of `left` so far and the first `n` of `right` can stand for the same words.
    let mut reached = alloc::vec![false; right.len() + 1];
    reached[0] = true;
    loop {
        let word = left.next();
        for (n, &other) in right.iter().enumerate() {
            reached[n + 1] |= reached[n] && (word == Some(Word::Many) || other == Word::Many);
        }
        let Some(word) = word else { return reached[right.len()] };
        for n in (0..reached.len()).rev() {
            let stays = reached[n] && (word == Word::Many || right.get(n) == Some(&Word::Many));
            let steps = n > 0 && reached[n - 1] && (word == Word::One || [Word::One, word].contains(&right[n - 1]));
            reached[n] = stays || steps;
        }
    }
}
