//! One `where` condition: `FIELD OPERATOR VALUE`.

use std::cmp::Ordering;

use jiff::Timestamp;
use regex::bytes::Regex;
use serde_json::Value;

use super::key::Key;
use super::{Field, Kind, QueryError, Schema, pattern, quantity, when};
use crate::suggest;

#[derive(Clone, Copy, Debug)]
enum Operator {
    Compare(fn(Ordering) -> bool),
    Equal(bool),
    Match(bool),
}

/// Each comes before those that it begins with.
const OPERATORS: [(&str, Operator); 10] = [
    ("<=", Operator::Compare(Ordering::is_le)),
    (">=", Operator::Compare(Ordering::is_ge)),
    ("!=", Operator::Equal(false)),
    ("!~", Operator::Match(false)),
    ("==", Operator::Equal(true)),
    ("=~", Operator::Match(true)),
    ("=", Operator::Equal(true)),
    ("~", Operator::Match(true)),
    ("<", Operator::Compare(Ordering::is_lt)),
    (">", Operator::Compare(Ordering::is_gt)),
];

#[derive(Debug)]
enum Test {
    Absent,
    Compare(fn(Ordering) -> bool, Key),
    Match(Regex),
}

#[derive(Debug)]
pub(super) struct Condition {
    pub field: usize,
    kind: Kind,
    test: Test,
    is_negated: bool,
}

impl Condition {
    pub fn is_pattern(text: &str) -> bool {
        matches!(split(text), Some((_, Operator::Match(_), _)))
    }

    pub fn parse(text: &str, schema: &Schema, now: Timestamp) -> Result<Self, QueryError> {
        let fail = |why: String| QueryError(format!("where `{}`: {why}", suggest::excerpt(text)));
        let (name, operator, operand) = split(text).ok_or_else(|| {
            fail("write FIELD OPERATOR VALUE, with one of = != < <= > >= ~ !~ (the last two take a regex)".into())
        })?;
        let index = schema.find(name).map_err(|error| fail(error.0))?;
        let field = &schema.fields[index];
        let quoted = ['"', '\''].iter().find_map(|quote| operand.strip_prefix(*quote)?.strip_suffix(*quote));
        if joins_conditions(operand, schema) {
            return Err(fail("give each condition as its own list item; for either-or write `name ~ ^(a|b)$`".into()));
        }
        let value = quoted.unwrap_or(operand);
        let test = match operator {
            _ if operand.is_empty() => Err("the value is missing; write \"\" for empty text, null for absent".into()),
            Operator::Equal(_) if operand.eq_ignore_ascii_case("null") => Ok(Test::Absent),
            Operator::Equal(_)
                if quoted.is_none() && [" or ", " OR ", ", ", "|"].iter().any(|or| operand.contains(or)) =>
            {
                Err(format!("for either-or write `{name} ~ ^(a|b)$`; to mean this very text, put it in quotes"))
            }
            Operator::Equal(_) => literal(value, field, now).map(|key| Test::Compare(Ordering::is_eq, key)),
            Operator::Compare(_) if matches!(field.kind, Kind::Choice(_)) => {
                Err(format!("the values of `{name}` have no order; use =, != or ~"))
            }
            Operator::Compare(accepts) => literal(value, field, now).map(|key| Test::Compare(accepts, key)),
            Operator::Match(_) => pattern::compile(value, false).map(Test::Match),
        };
        let is_negated = matches!(operator, Operator::Equal(false) | Operator::Match(false));
        Ok(Self { field: index, kind: field.kind, test: test.map_err(fail)?, is_negated })
    }

    pub fn holds(&self, value: Option<Value>) -> bool {
        match value {
            Some(value) => self.passes(value) != self.is_negated,
            None => matches!(self.test, Test::Absent) && !self.is_negated,
        }
    }

    fn passes(&self, value: Value) -> bool {
        match (&self.test, value) {
            (Test::Absent, _) => false,
            (_, Value::Array(items)) => items.into_iter().any(|item| self.passes(item)),
            (Test::Match(regex), Value::String(text)) => regex.is_match(text.as_bytes()),
            (Test::Match(regex), other) => regex.is_match(other.to_string().as_bytes()),
            (Test::Compare(accepts, operand), value) => {
                Key::of(value, self.kind).is_some_and(|key| accepts(key.cmp(operand)))
            }
        }
    }
}

fn split(text: &str) -> Option<(&str, Operator, &str)> {
    let text = text.trim();
    let (name, rest) = text.split_at(text.find(|c: char| c.is_whitespace() || "=!<>~".contains(c))?);
    let rest = rest.trim_start();
    let (operand, operator) =
        OPERATORS.iter().find_map(|(sign, operator)| Some((rest.strip_prefix(sign)?, *operator)))?;
    // `<>` and `=>` would otherwise pass as a comparison with odd text.
    (!operand.starts_with(['<', '>', '='])).then_some((name, operator, operand.trim()))
}

/// `name = a and pid > 1` would otherwise compare `name` with all of that text, and quietly match nothing.
fn joins_conditions(operand: &str, schema: &Schema) -> bool {
    let operand = operand.to_ascii_lowercase();
    let begins_condition = |text: &str| split(text).is_some_and(|(name, ..)| schema.position(name).is_some());
    [" and ", " or ", "&&", "||", ", "].iter().any(|joint| operand.split(joint).skip(1).any(begins_condition))
}

fn literal(text: &str, field: &Field, now: Timestamp) -> Result<Key, String> {
    match field.kind {
        Kind::Integer | Kind::Number => quantity::parse(text, &field.name).map(Key::Number),
        Kind::Time => when::parse(text, now).map(Key::time),
        Kind::Text => Ok(Key::Text(text.to_owned())),
        Kind::Setting => Ok(Key::setting(text.to_owned())),
        Kind::Bool => match text.to_lowercase().as_str() {
            "true" | "yes" | "1" => Ok(Key::Bool(true)),
            "false" | "no" | "0" => Ok(Key::Bool(false)),
            _ => Err(format!("`{}` is true or false", field.name)),
        },
        Kind::Choice(choices) | Kind::Scale(choices) => (choices.iter().find(|choice| **choice == text))
            .or_else(|| choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)))
            .and_then(|choice| Key::of((*choice).into(), field.kind))
            .ok_or_else(|| suggest::unknown(&field.name, text, choices.iter().copied())),
    }
}
