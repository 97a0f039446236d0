//! A parsed selector and its evaluation, in three-valued logic: `None` is unknown.

use alloc::{borrow::Cow, boxed::Box, string::String, vec::Vec};
use core::cmp::Ordering;

use crate::message::Value as Property;

use super::{
    like::Like,
    number::{Number, Operator},
};

type Headers<'h, 'a> = &'h dyn Fn(&str) -> Option<Property<'a>>;

/// Chains of operators are lists, so that a tree is only as deep as its parentheses.
#[derive(Clone, Debug)]
pub(super) enum Expression {
    Null,
    Boolean(bool),
    Number(Number),
    Text(String),
    Header(String),
    /// A header that stands for a JMS field, with the value of that field when it is missing.
    HeaderOr(&'static str, i64),
    DeliveryMode,
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Box<Self>, Comparison, Box<Self>),
    Between(Box<[Self; 3]>),
    In(Box<Self>, Vec<Self>),
    Like(Box<Self>, Like),
    IsNull(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

/// Whether an ordering satisfies an operator such as `<=`.
pub(super) type Comparison = fn(Ordering) -> bool;

enum Value<'a> {
    Boolean(bool),
    Number(Number),
    /// It also compares with numbers and booleans, since STOMP has no other type.
    Text(Cow<'a, [u8]>),
    /// It compares only with text.
    String(Cow<'a, [u8]>),
}

impl Expression {
    pub fn truth(&self, headers: Headers) -> Option<bool> {
        match self {
            Self::Compare(left, comparison, right) => left.value(headers)?.satisfies(*comparison, right, headers),
            Self::Between(operands) => {
                let value = operands[0].value(headers)?;
                let bounds = [(Ordering::is_ge as Comparison, &operands[1]), (Ordering::is_le, &operands[2])];
                decide(false, bounds.into_iter().map(|(side, bound)| value.satisfies(side, bound, headers)))
            }
            Self::In(operand, list) => {
                let value = operand.value(headers)?;
                decide(true, list.iter().map(|item| value.satisfies(Ordering::is_eq, item, headers)))
            }
            Self::Like(operand, like) => {
                Some(matches!(operand.value(headers)?, Value::Text(text) | Value::String(text) if like.matches(&text)))
            }
            Self::IsNull(operand) => Some(operand.value(headers).is_none()),
            Self::Not(operand) => operand.truth(headers).map(|truth| !truth),
            Self::And(terms) => decide(false, terms.iter().map(|term| term.truth(headers))),
            Self::Or(terms) => decide(true, terms.iter().map(|term| term.truth(headers))),
            _ => self.value(headers)?.boolean(),
        }
    }

    /// A header, and the text that it must have for this to be true.
    pub fn needed_text(&self) -> Option<(&str, &str)> {
        match self {
            Self::And(terms) => terms.iter().find_map(Self::needed_text),
            Self::Compare(left, comparison, right) if !comparison(Ordering::Less) && !comparison(Ordering::Greater) => {
                match (&**left, &**right) {
                    (Self::Header(name), Self::Text(text)) | (Self::Text(text), Self::Header(name)) => {
                        Some((name, text))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn value<'s, 'a: 's>(&'s self, headers: Headers<'_, 'a>) -> Option<Value<'s>> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(boolean) => Value::Boolean(*boolean),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::String(text.as_bytes().into()),
            Self::Header(name) => Value::of(headers(name)?)?,
            Self::HeaderOr(name, default) => {
                Value::Number(headers(name).map_or(Some(Number::Exact(*default)), |found| Value::of(found)?.number())?)
            }
            Self::DeliveryMode => {
                let transient = headers("JMSDeliveryMode").and_then(|found| Value::of(found)?.boolean()) == Some(false);
                Value::Text(if transient { "NON_PERSISTENT" } else { "PERSISTENT" }.as_bytes().into())
            }
            Self::Arithmetic(first, steps) => {
                let mut result = first.value(headers)?.number()?;
                for (operator, operand) in steps {
                    result = result.apply(*operator, operand.value(headers)?.number()?)?;
                }
                Value::Number(result)
            }
            _ => Value::Boolean(self.truth(headers)?),
        })
    }
}

/// `OR` if `decisive` is true, and `AND` if it is false.
fn decide(decisive: bool, terms: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut known = true;
    for term in terms {
        if term == Some(decisive) {
            return term;
        }
        known &= term.is_some();
    }
    known.then_some(!decisive)
}

impl<'a> Value<'a> {
    fn of(property: Property<'a>) -> Option<Self> {
        Some(match property {
            Property::Untyped(text) => Self::Text(text),
            Property::String(text) => Self::String(text),
            Property::Boolean(boolean) => Self::Boolean(boolean),
            Property::Integer(integer) => Self::Number(Number::Exact(integer)),
            Property::Float(float) => Self::Number(Number::Approximate(float)),
            Property::Other => return None,
        })
    }

    /// Values of unlike types satisfy no comparison, as in JMS.
    fn satisfies(&self, comparison: Comparison, other: &Expression, headers: Headers) -> Option<bool> {
        Some(self.compare(&other.value(headers)?).is_some_and(comparison))
    }

    fn compare(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(left) | Self::String(left), Value::Text(right) | Value::String(right)) => {
                Some(left[..].cmp(right))
            }
            (Self::Number(_), _) | (_, Value::Number(_)) => self.number()?.compare(other.number()?),
            _ => Some(self.boolean()?.cmp(&other.boolean()?)),
        }
    }

    fn number(&self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => Number::parse(str::from_utf8(text.trim_ascii()).ok()?),
            Self::Boolean(_) | Self::String(_) => None,
        }
    }

    fn boolean(&self) -> Option<bool> {
        match self {
            Self::Boolean(boolean) => Some(*boolean),
            Self::Text(text) if text.eq_ignore_ascii_case(b"true") => Some(true),
            Self::Text(text) if text.eq_ignore_ascii_case(b"false") => Some(false),
            _ => None,
        }
    }
}
