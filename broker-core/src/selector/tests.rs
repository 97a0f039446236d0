use alloc::{format, string::ToString, vec::Vec};

use proptest::{collection::vec, prelude::*, sample::select};

use super::{Selector, like::Like, number::Number};
use crate::seeded;

const HEADERS: [(&str, &str); 7] = [
    ("n", "10"),
    ("f", "1.50"),
    ("s", "it's"),
    ("b", "TRUE"),
    ("a-b", "é_x"),
    ("JMSType", "t"),
    ("big", "9007199254740993"),
];

fn truth(selector: &str) -> Option<bool> {
    let header = |name: &str| {
        HEADERS
            .iter()
            .find(|header| header.0 == name)
            .map(|header| crate::message::Value::Untyped(header.1.as_bytes().into()))
    };
    let selects = |text: &str| Selector::parse(text).unwrap().matches(&header);
    let (yes, no) = (selects(selector), selects(&format!("NOT ({selector})")));
    (yes != no).then_some(yes)
}

#[test]
fn true_conditions() {
    for selector in [
        "n > 9 and n < '9' AND n = 10.0 And n = 0xA AND n = 10L AND n = 1e+1",
        "f = 1.5 AND -f = -1.5 AND f > .5 AND n / 4 = 2.5 AND n % 4 = 2",
        "1 + 2 * 3 - 4 = 3 AND (1 + 2) * 3 = 9 AND 9223372036854775807 + 1 > 0",
        "s = 'it''s' AND s <> 'x' AND s != 'y' AND big <> 9007199254740992",
        "b AND b = true AND NOT b = FALSE",
        "n BETWEEN 10 AND 11 AND n NOT BETWEEN 1 AND 9",
        "s IN ('a', 'it''s') AND n IN (-1, 10) AND s NOT IN ('a')",
        r#""a-b" LIKE '_!_%' ESCAPE '!' AND s NOT LIKE 'IT%'"#,
        "x IS NULL AND n IS NOT NULL AND (x = 1 OR n = 10)",
        "TRUE OR FALSE AND FALSE",
        "JMSPriority = 4 AND JMSType = 't' AND JMSDeliveryMode = 'PERSISTENT' AND JMSExpiration = 0",
    ] {
        assert_eq!(truth(selector), Some(true), "{selector}");
    }
}

#[test]
fn false_and_unknown_conditions() {
    for selector in ["s > 1", "s = TRUE", "x = 1 AND n = 9", "n BETWEEN x AND 9", "N IS NOT NULL"] {
        assert_eq!(truth(selector), Some(false), "{selector}");
    }
    for selector in ["x", "x <> 1", "x + 1 = 2", "x NOT IN ('a')", "x LIKE '%'", "x = 1 OR n = 9", "n / 0 = 1"] {
        assert_eq!(truth(selector), None, "{selector}");
    }
}

#[test]
fn errors_say_what_is_wrong_and_where() {
    for (selector, expected) in [
        ("a = ", "at its end: expected a header's name or a value"),
        ("a == 1", "at \"= 1\": expected a header's name"),
        ("a = 'x", "the closing quote is missing"),
        ("a = ‘x’", "this character is not allowed"),
        ("a = 1 b", "expected an operator"),
        ("a + 1", "expected a comparison"),
        ("a = 1x", "not a number"),
        ("a LIKE 'x!' ESCAPE '!'", "ends in its escape character"),
        (&"(".repeat(65), "limit of 64"),
        (&"NOT ".repeat(65), "limit of 64"),
        (&"a".repeat(20_000), "limit of 16 KiB"),
    ] {
        let message = Selector::parse(selector).unwrap_err().to_string();
        assert!(message.contains(expected) && message.len() < 500, "{message}");
    }
}

#[test]
fn long_chains_and_many_wildcards_are_cheap() {
    assert_eq!(truth(&format!("{}b", "x OR ".repeat(3_000))), Some(true));
    assert_eq!(truth(&format!("{}0 = 7000", "1+".repeat(7_000))), Some(true));
    assert!(!Like::new(&format!("{}b", "%a".repeat(100)), None).unwrap().matches(&[b'a'; 1_000]));
    assert!(Selector::parse(" ").unwrap().matches(&|_| None));
}

#[test]
fn only_what_like_searches_for_is_limited() {
    let selector = |pattern: &str| [&*format!("a LIKE '{pattern}'"); 200].join(" OR ");
    assert!(Selector::parse(&selector("a long prefix%")).is_ok());
    assert!(Selector::parse(&selector("%five%")).is_ok());
    assert!(Selector::parse(&selector("%seven%")).unwrap_err().problem.contains("1024 bytes"));
}

fn naive_like(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|taken| naive_like(rest, &text[taken..])),
        [first, rest @ ..] => !text.is_empty() && ['_', text[0]].contains(first) && naive_like(rest, &text[1..]),
    }
}

proptest! {
    #![proptest_config(seeded(3_000))]

    #[test]
    fn like_agrees_with_backtracking(pattern in "[aé%_]{0,6}", text in "[aé]{0,6}") {
        let expected = naive_like(&pattern.chars().collect::<Vec<_>>(), &text.chars().collect::<Vec<_>>());
        assert_eq!(Like::new(&pattern, None).unwrap().matches(text.as_bytes()), expected);
    }

    #[test]
    fn decimals_round_as_the_standard_library_does(text in "-?[0-9]{1,7}\\.[0-9]{0,8}(e-?[0-9])?") {
        assert_eq!(Number::parse(&text), Some(Number::Approximate(text.parse().unwrap())));
    }

    #[test]
    fn any_tokens_are_refused_or_evaluated(
        tokens in vec(select("n s x ( ) NOT AND OR IS NULL IN LIKE BETWEEN , = < - / 0 1e999 'a' ' é".split(' ').collect::<Vec<_>>()), 1..7),
    ) {
        let text = tokens.join(" ");
        match Selector::parse(&text) {
            Ok(_) => assert_eq!(truth(&format!("NOT ({text})")), truth(&text).map(|truth| !truth)),
            Err(error) => assert!(error.to_string().contains(&text)),
        }
    }
}
