//! Tells when two selectors are one condition, spelt in two ways.

use alloc::vec::Vec;
use core::cmp::Ordering;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::expression::{Comparison, Expression};
use super::number::Number;

/// Sets the hashes of different kinds of expression apart.
#[derive(Clone, Copy, PartialEq)]
enum Tag {
    Null,
    Boolean,
    Exact,
    Approximate,
    Text,
    Header,
    HeaderOr,
    DeliveryMode,
    Arithmetic,
    Compare,
    Like,
    IsNull,
    Not,
    And,
    Or,
}

impl Tag {
    fn of_bytes(self, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, self as u64)
    }

    fn of(self, parts: &[u64]) -> u64 {
        self.of_bytes(&parts.iter().flat_map(|part| part.to_le_bytes()).collect::<Vec<_>>())
    }
}

impl Expression {
    /// A hash that ignores spelling, parentheses, the order of terms and list items, and a comparison's direction.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Null => Tag::Null.of(&[]),
            Self::Boolean(boolean) => Tag::Boolean.of(&[u64::from(*boolean)]),
            Self::Number(Number::Exact(number)) => Tag::Exact.of(&[*number as u64]),
            Self::Number(Number::Approximate(number)) if f64::from(*number as i32) == *number => {
                Tag::Exact.of(&[*number as i64 as u64])
            }
            Self::Number(Number::Approximate(number)) => Tag::Approximate.of(&[number.to_bits()]),
            Self::Text(text) => Tag::Text.of_bytes(text.as_bytes()),
            Self::Header(name) => Tag::Header.of_bytes(name.as_bytes()),
            Self::HeaderOr(name, _) => Tag::HeaderOr.of_bytes(name.as_bytes()),
            Self::DeliveryMode => Tag::DeliveryMode.of(&[]),
            Self::Arithmetic(first, steps) => steps.iter().fold(first.fingerprint(), |left, (operator, right)| {
                Tag::Arithmetic.of(&[left, *operator as u64, right.fingerprint()])
            }),
            Self::Compare(left, comparison, right) => compare(left.fingerprint(), *comparison, right),
            Self::Like(operand, like) => Tag::Like.of(&[operand.fingerprint(), Tag::Like.of(&like.codes())]),
            Self::IsNull(operand) => Tag::IsNull.of(&[operand.fingerprint()]),
            Self::Not(operand) => Tag::Not.of(&[operand.fingerprint()]),
            Self::And(_) | Self::Between(_) => self.fingerprint_of_terms(Tag::And),
            Self::Or(_) | Self::In(..) => self.fingerprint_of_terms(Tag::Or),
        }
    }

    fn fingerprint_of_terms(&self, joint: Tag) -> u64 {
        let mut terms = Vec::new();
        self.collect_terms(joint, &mut terms);
        crate::lists::sort(&mut terms);
        terms.dedup();
        if let [only] = terms[..] { only } else { joint.of(&terms) }
    }

    /// `BETWEEN` is an `AND` of comparisons, and `IN` an `OR`.
    fn collect_terms(&self, joint: Tag, terms: &mut Vec<u64>) {
        match (self, joint) {
            (Self::And(inner), Tag::And) | (Self::Or(inner), Tag::Or) => {
                inner.iter().for_each(|term| term.collect_terms(joint, terms));
            }
            (Self::Between(operands), Tag::And) => {
                let (value, low, high) = (operands[0].fingerprint(), &operands[1], &operands[2]);
                terms.extend([compare(value, Ordering::is_ge, low), compare(value, Ordering::is_le, high)]);
            }
            (Self::In(operand, list), Tag::Or) => {
                let value = operand.fingerprint();
                terms.extend(list.iter().map(|item| compare(value, Ordering::is_eq, item)));
            }
            _ => terms.push(self.fingerprint()),
        }
    }
}

fn compare(left: u64, comparison: Comparison, right: &Expression) -> u64 {
    let right = right.fingerprint();
    let [less, equal, greater] = [Ordering::Less, Ordering::Equal, Ordering::Greater].map(comparison).map(u64::from);
    Tag::Compare.of(&[left, right, less, equal, greater].min([right, left, greater, equal, less]))
}
