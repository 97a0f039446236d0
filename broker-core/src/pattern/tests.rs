use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};

use proptest::{collection::vec, prelude::*, sample::select};

use super::*;
use crate::seeded;

fn patterns() -> impl Strategy<Value = String> {
    vec(select(&["a", "b", "*", "#", ">"][..]), 1..4).prop_map(|words| words.join("."))
}

/// Every name of up to five words from three, which is enough to tell any two short patterns apart.
fn names() -> impl Iterator<Item = String> {
    let name = |length, n: usize| (0..length).map(|at| ["a", "b", ">"][n / 3usize.pow(at) % 3]).collect::<Vec<_>>();
    (1..=5).flat_map(move |length| (0..3usize.pow(length)).map(move |n| name(length, n).join(".")))
}

fn naive(pattern: &str, name: &str) -> bool {
    fn step(pattern: &[&str], name: &[&str]) -> bool {
        match pattern {
            [] => name.is_empty(),
            [">"] => true,
            ["#", rest @ ..] => (0..=name.len()).any(|taken| step(rest, &name[taken..])),
            [word, rest @ ..] => !name.is_empty() && ["*", name[0]].contains(word) && step(rest, &name[1..]),
        }
    }
    step(&pattern.split('.').collect::<Vec<_>>(), &name.split('.').collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn relations_agree_with_trying_every_name(outer in patterns(), inner in patterns()) {
        let pattern = Pattern::parse(&outer).unwrap();
        let (mut shared, mut escaped) = (false, false);
        for name in names() {
            let matched = naive(&outer, &name);
            assert_eq!(matches(&outer, &name), matched, "{name}");
            shared |= matched && naive(&inner, &name);
            escaped |= !matched && naive(&inner, &name);
        }
        assert_eq!(pattern.overlaps(Space::Queue, &inner), shared);
        assert!(!(escaped && pattern.covers(Space::Queue, &inner)));
        assert!(pattern.covers(Space::Queue, &outer));
    }

    #[test]
    fn the_map_finds_each_match_once(mut entries in vec(patterns(), 0..20)) {
        let mut map = PatternMap::new(crate::map::Secret([1; 16]));
        entries.iter().enumerate().for_each(|(value, pattern)| map.insert(pattern, value));
        while let Some(last) = entries.pop() {
            map.remove(&last, &entries.len());
            for name in names().take(39) {
                let mut found = Vec::new();
                map.collect(&name, &mut found);
                found.sort_unstable();
                assert!(found.into_iter().eq((0..entries.len()).filter(|&value| naive(&entries[value], &name))));
            }
        }
        assert!(map.is_empty());
    }
}

#[test]
fn many_wildcards_do_not_take_exponential_time() {
    let (pattern, name) = (format!("{}b", "#.a.".repeat(60)), format!("{}c", "a.".repeat(127)));
    let (mut map, mut found) = (PatternMap::new(crate::map::Secret([1; 16])), Vec::new());
    map.insert(&pattern, 1);
    map.collect(&name, &mut found);
    assert!(found.is_empty() && !matches(&pattern, &name));
}

#[test]
fn every_spelling_has_a_canonical_one() {
    for (spelling, canonical) in [
        ("a/b", "/queue/a/b"),
        ("/amq/queue/a", "/queue/a"),
        ("/exchange/amq.topic/a.#", "/topic/a.#"),
        ("/exchange/logs/a", "/exchange/logs/a"),
    ] {
        assert_eq!(Pattern::parse(spelling).unwrap().to_string(), canonical);
    }
    for wrong in ["", "/queue/", "/exchange//key", "/queues/a"] {
        assert!(Pattern::parse(wrong).unwrap_err().to_string().contains(&format!("\"{wrong}\"")));
    }
    assert!(check_name(&".".repeat(127)).is_ok() && check_name(&".".repeat(128)).is_err());
    assert!(check_name(&"a".repeat(1024)).is_ok() && check_name(&"a".repeat(1025)).is_err());
}

#[test]
fn a_user_name_is_one_literal_word() {
    let pattern = Pattern::for_user("/queue/inbox.{user}", "é.>/%\n").unwrap();
    assert_eq!(pattern.name(), "inbox.é%2E%3E%2F%25%0A");
    assert!(!has_wildcard(Pattern::for_user("{user}", "#").unwrap().name()));
}

#[test]
fn an_exchange_and_its_key_are_matched_apart() {
    let matched = |pattern, name| Pattern::parse(pattern).unwrap().matches(Space::Exchange, name);
    assert!(matched("/exchange/logs/#", "logs") && matched("/exchange/logs/#", "logs/a.b"));
    assert!(matched("/exchange/#", "logs.old/a.b") && matched("/exchange/logs", "logs/"));
    assert!(!matched("/exchange/logs/#", "logs.old/a") && !matched("/exchange/logs", "logs/a"));
    assert!(!matched("/topic/#", "logs"));
}
