//! Recursive descent, from the loosest operator to the tightest.

use alloc::{boxed::Box, string::String, vec, vec::Vec};
use core::cmp::Ordering;

use super::{
    Mistake,
    expression::{Comparison, Expression},
    lexer::{self, Token},
    like::Like,
    number::{Number, Operator},
};

const MAX_DEPTH: usize = 64;
/// With the longest headers, this still keeps a message's turn short.
const MAX_SEARCHING_PARTS: usize = 1024;
const SUMS: [(&str, Operator); 2] = [("+", Operator::Add), ("-", Operator::Subtract)];
const PRODUCTS: [(&str, Operator); 3] =
    [("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)];
const COMPARISONS: [(&str, Comparison); 7] = [
    ("=", Ordering::is_eq),
    ("<>", Ordering::is_ne),
    ("!=", Ordering::is_ne),
    ("<", Ordering::is_lt),
    ("<=", Ordering::is_le),
    (">", Ordering::is_gt),
    (">=", Ordering::is_ge),
];

type Parsed<'a, T = Expression> = Result<T, Mistake<'a>>;
type Rule<'a> = fn(&mut Parser<'a>) -> Parsed<'a>;

pub(super) fn parse(text: &str) -> Parsed<'_> {
    let mut parser = Parser { token: Token::End, from_token: text, after_token: text, depth: 0, searching_parts: 0 };
    parser.advance()?;
    if parser.token == Token::End {
        return Ok(Expression::Boolean(true));
    }
    let expression = parser.or()?;
    if parser.token != Token::End {
        return parser.fail("expected an operator");
    }
    parser.condition(expression)
}

struct Parser<'a> {
    token: Token,
    from_token: &'a str,
    after_token: &'a str,
    depth: usize,
    searching_parts: usize,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed<'a> {
        self.logic("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed<'a> {
        self.logic("AND", Self::not, Expression::And)
    }

    fn logic(&mut self, keyword: &'static str, term: Rule<'a>, join: fn(Vec<Expression>) -> Expression) -> Parsed<'a> {
        let first = term(self)?;
        if self.token != Token::Reserved(keyword) {
            return Ok(first);
        }
        let mut terms = vec![self.condition(first)?];
        while self.take(keyword)? {
            let next = term(self)?;
            terms.push(self.condition(next)?);
        }
        Ok(join(terms))
    }

    fn not(&mut self) -> Parsed<'a> {
        if !self.take("NOT")? {
            return self.predicate();
        }
        let operand = self.nested(Self::not)?;
        Ok(Expression::Not(self.condition(operand)?.into()))
    }

    fn predicate(&mut self) -> Parsed<'a> {
        let left = self.sum()?;
        if let Some(comparison) = self.take_any(&COMPARISONS)? {
            return Ok(Expression::Compare(left.into(), comparison, self.sum()?.into()));
        }
        let is = self.take("IS")?;
        let negated = self.take("NOT")?;
        let predicate = if is {
            self.expect("NULL", "expected NULL")?;
            Expression::IsNull(left.into())
        } else if self.take("BETWEEN")? {
            let low = self.sum()?;
            self.expect("AND", "expected the AND of BETWEEN")?;
            Expression::Between(Box::new([left, low, self.sum()?]))
        } else if self.take("IN")? {
            Expression::In(left.into(), self.list()?)
        } else if self.take("LIKE")? {
            Expression::Like(left.into(), self.like()?)
        } else if negated {
            return self.fail("expected BETWEEN, IN or LIKE");
        } else {
            left
        };
        Ok(if negated { Expression::Not(predicate.into()) } else { predicate })
    }

    fn list(&mut self) -> Parsed<'a, Vec<Expression>> {
        self.expect("(", "expected a list in parentheses")?;
        let mut items = vec![self.signed()?];
        while self.take(",")? {
            items.push(self.signed()?);
        }
        self.expect(")", "expected a comma or a closing parenthesis")?;
        Ok(items)
    }

    fn like(&mut self) -> Parsed<'a, Like> {
        let pattern = self.text()?;
        let escape = if self.take("ESCAPE")? { Some(self.text()?) } else { None };
        if escape.as_ref().is_some_and(|escape| escape.chars().count() != 1) {
            return self.fail("ESCAPE takes exactly one character");
        }
        let like = Like::new(&pattern, escape.and_then(|escape| escape.chars().next()));
        self.searching_parts += like.as_ref().map_or(0, Like::searching_parts);
        if self.searching_parts > MAX_SEARCHING_PARTS {
            return self.fail("its LIKE patterns have more than 1024 bytes after a %, the limit");
        }
        like.map_or_else(|| self.fail("the pattern ends in its escape character"), Ok)
    }

    fn text(&mut self) -> Parsed<'a, String> {
        let rest = self.from_token;
        match self.advance()? {
            Token::Text(text) => Ok(text),
            _ => Err(Mistake { problem: "expected text in single quotes", rest }),
        }
    }

    fn sum(&mut self) -> Parsed<'a> {
        self.arithmetic(&SUMS, |parser| parser.arithmetic(&PRODUCTS, Self::signed))
    }

    fn arithmetic(&mut self, operators: &[(&'static str, Operator)], operand: Rule<'a>) -> Parsed<'a> {
        let (first, mut steps) = (operand(self)?, Vec::new());
        while let Some(operator) = self.take_any(operators)? {
            steps.push((operator, operand(self)?));
        }
        Ok(if steps.is_empty() { first } else { Expression::Arithmetic(first.into(), steps) })
    }

    fn signed(&mut self) -> Parsed<'a> {
        let Some(sign) = self.take_any(&SUMS)? else { return self.primary() };
        let zero = Expression::Number(Number::Exact(0));
        Ok(Expression::Arithmetic(zero.into(), vec![(sign, self.nested(Self::signed)?)]))
    }

    fn primary(&mut self) -> Parsed<'a> {
        let rest = self.from_token;
        Ok(match self.advance()? {
            Token::Name(name) if name == "JMSRedelivered" => {
                return self.fail("JMSRedelivered belongs to a delivery, so cannot be selected on");
            }
            Token::Name(name) => header(name),
            Token::Text(text) => Expression::Text(text),
            Token::Number(number) => Expression::Number(number),
            Token::Reserved("TRUE") => Expression::Boolean(true),
            Token::Reserved("FALSE") => Expression::Boolean(false),
            Token::Reserved("NULL") => Expression::Null,
            Token::Reserved("(") => {
                let inner = self.nested(Self::or)?;
                self.expect(")", "expected a closing parenthesis")?;
                inner
            }
            _ => return Err(Mistake { problem: "expected a header's name or a value", rest }),
        })
    }

    fn nested(&mut self, rule: Rule<'a>) -> Parsed<'a> {
        if self.depth == MAX_DEPTH {
            return self.fail("it is nested deeper than the limit of 64");
        }
        self.depth += 1;
        let expression = rule(self);
        self.depth -= 1;
        expression
    }

    /// Refuses an expression that can be neither true nor false.
    fn condition(&self, expression: Expression) -> Parsed<'a> {
        use Expression::{Arithmetic, DeliveryMode, HeaderOr, Number, Text};
        match expression {
            Number(_) | Text(_) | Arithmetic(..) | HeaderOr(..) | DeliveryMode => self.fail("expected a comparison"),
            condition => Ok(condition),
        }
    }

    fn advance(&mut self) -> Parsed<'a, Token> {
        self.from_token = self.after_token.trim_start();
        let (next, rest) = lexer::token(self.from_token).or_else(|problem| self.fail(problem))?;
        self.after_token = rest;
        Ok(core::mem::replace(&mut self.token, next))
    }

    fn take(&mut self, reserved: &'static str) -> Parsed<'a, bool> {
        Ok(self.take_any(&[(reserved, ())])?.is_some())
    }

    fn take_any<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Parsed<'a, Option<T>> {
        let choice = choices.iter().find(|(reserved, _)| self.token == Token::Reserved(reserved));
        choice.map(|&(_, meaning)| self.advance().map(|_| meaning)).transpose()
    }

    fn expect(&mut self, reserved: &'static str, problem: &'static str) -> Parsed<'a, ()> {
        if self.take(reserved)? { Ok(()) } else { self.fail(problem) }
    }

    fn fail<T>(&self, problem: &'static str) -> Parsed<'a, T> {
        Err(Mistake { problem, rest: self.from_token })
    }
}

fn header(name: String) -> Expression {
    match name.as_str() {
        "JMSPriority" => Expression::HeaderOr("JMSPriority", 4),
        "JMSExpiration" => Expression::HeaderOr("JMSExpiration", 0),
        "JMSDeliveryMode" => Expression::DeliveryMode,
        _ => Expression::Header(name),
    }
}
