//! Exact and approximate numbers.

use core::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Exact(i64),
    Approximate(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// An operation that fails where its result would not be exact.
type Checked = fn(i64, i64) -> Option<i64>;

impl Number {
    /// Reads a decimal number, with an optional sign, fraction and exponent.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Exact).ok().or_else(|| parse_approximate(text).map(Self::Approximate))
    }

    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Exact(left), Self::Exact(right)) => Some(left.cmp(&right)),
            _ => self.approximate().partial_cmp(&other.approximate()),
        }
    }

    /// Stays exact while the result fits. Division does not truncate, as in ActiveMQ.
    pub fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        let (left, right) = (self.approximate(), other.approximate());
        let (exact, approximate): (Checked, f64) = match operator {
            Operator::Add => (i64::checked_add, left + right),
            Operator::Subtract => (i64::checked_sub, left - right),
            Operator::Multiply => (i64::checked_mul, left * right),
            Operator::Divide => (|_, _| None, left / right),
            Operator::Remainder => (i64::checked_rem, left % right),
        };
        if let (Self::Exact(left), Self::Exact(right)) = (self, other)
            && let Some(result) = exact(left, right)
        {
            return Some(Self::Exact(result));
        }
        approximate.is_finite().then_some(Self::Approximate(approximate))
    }

    fn approximate(self) -> f64 {
        match self {
            Self::Exact(number) => number as f64,
            Self::Approximate(number) => number,
        }
    }
}

/// `str::parse` would add over 10 kB of tables to the wasm build. This rounds as it does for up to 15 digits and
/// powers of ten up to 22, and is close beyond that.
fn parse_approximate(text: &str) -> Option<f64> {
    let (decimal, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = decimal.strip_prefix(['-', '+']).unwrap_or(decimal);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let (mut digits, mut power) = (0u64, exponent.parse::<i64>().ok()?.saturating_sub(fraction.len() as i64));
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(10)?);
        if digits < u64::MAX / 10 {
            digits = digits * 10 + digit;
        } else {
            power = power.saturating_add(1);
        }
    }
    let scale = (0..power.unsigned_abs().min(400)).fold(1.0, |scale, _| scale * 10.0);
    let magnitude = if power < 0 || digits == 0 { digits as f64 / scale } else { digits as f64 * scale };
    Some(if decimal.starts_with('-') { -magnitude } else { magnitude })
}
