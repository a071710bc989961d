//! One `where` condition: `FIELD OPERATOR VALUE`.

use std::cmp::Ordering;

use jiff::Timestamp;
use regex::bytes::Regex;
use serde_json::Value;

use super::key::Key;
use super::operand::Operand;
use super::{Kind, Rows, Schema, address_operand, pattern};
use crate::answer::ToolError;
use crate::text::suggest;

/// The `bool` of `Equal` and `Match` is false for their negations, `!=` and `!~`.
#[derive(Clone, Copy, Debug)]
enum Operator {
    Compare(fn(Ordering) -> bool),
    Equal(bool),
    Match(bool),
}

/// The first that matches is taken, so `<=` must come before `<`.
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
    Equal(Operand),
    /// Text in which each `*` stands for any text.
    Wildcard(String),
    Compare(fn(Ordering) -> bool, Operand),
    Match(Regex),
}

#[derive(Debug)]
pub(super) struct Condition {
    pub field: usize,
    /// The condition as the caller wrote it.
    pub text: String,
    /// The name or other text that `=` asks for.
    pub wanted: Option<String>,
    test: Test,
    is_negated: bool,
}

impl Condition {
    pub fn is_pattern(text: &str) -> bool {
        matches!(split(text), Some((_, Operator::Match(_), _)))
    }

    pub fn parse(text: &str, schema: &Schema, now: Timestamp) -> Result<Self, ToolError> {
        let fail = |why: String| ToolError(format!("where `{}`: {why}", suggest::excerpt(text)));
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
        let is_text = field.kind.is_address()
            || matches!(
                field.kind,
                Kind::Text | Kind::Unordered { .. } | Kind::Setting | Kind::Version(_) | Kind::PackageVersion { .. }
            );
        let test = match operator {
            _ if operand.is_empty() => Err("the value is missing; write \"\" for empty text, null for absent".into()),
            Operator::Equal(_) if operand.eq_ignore_ascii_case("null") => Ok(Test::Absent),
            Operator::Equal(_)
                if quoted.is_none() && [" or ", " OR ", ", ", "|"].iter().any(|or| operand.contains(or)) =>
            {
                Err(format!("for either-or write `{name} ~ ^(a|b)$`; to mean this very text, put it in quotes"))
            }
            Operator::Equal(_) if field.kind.is_address() && quoted.is_none() && value.contains('*') => {
                address_operand::check_wildcard(value, field).map(|()| Test::Wildcard(value.into()))
            }
            Operator::Equal(_) if is_text && quoted.is_none() && value.contains('*') => {
                Ok(Test::Wildcard(value.into()))
            }
            Operator::Equal(_) => Operand::parse(value, field, now).map(Test::Equal),
            Operator::Compare(accepts) => {
                Operand::parse_bound(value, field, now).map(|bound| Test::Compare(accepts, bound))
            }
            Operator::Match(_) => pattern::compile(value, false).map(Test::Match),
        };
        let test = test.map_err(fail)?;
        let is_negated = matches!(operator, Operator::Equal(false) | Operator::Match(false));
        let names_a_value = is_text && !is_negated && matches!(test, Test::Equal(_) | Test::Wildcard(_));
        let wanted = names_a_value.then(|| suggest::excerpt(value).to_owned());
        Ok(Self { field: index, text: text.trim().to_owned(), wanted, test, is_negated })
    }

    /// Whether its result rests on more than plain text and numbers. See [`super::Plan::depends_on_revision`].
    pub fn depends_on_revision(&self, schema: &Schema) -> bool {
        match self.test {
            Test::Absent => false,
            Test::Wildcard(_) => true,
            Test::Match(_) => self.is_negated,
            Test::Equal(_) | Test::Compare(..) => self.is_negated || schema.fields[self.field].kind.is_typed_text(),
        }
    }

    /// A negated condition holds for exactly the rows that its opposite does not, those with no value included.
    pub fn holds(&self, schema: &Schema, rows: &dyn Rows, row: usize) -> bool {
        let passes = |value: Value| self.passes(&value, schema.kind_in(rows, row, self.field));
        let is_met = match (&self.test, rows.cell(row, self.field)) {
            (Test::Absent, cell) => cell.is_none(),
            (Test::Compare(..), cell) => cell.is_some_and(passes),
            (_, cell) => cell.is_some_and(|cell| passes(cell) || rows.uncut(row, self.field).is_some_and(passes)),
        };
        is_met != self.is_negated
    }

    /// Whether it holds for a row that has this value. A null stands for an absent one.
    pub fn admits(&self, value: &Value, kind: Kind) -> bool {
        let is_met = if matches!(self.test, Test::Absent) {
            value.is_null()
        } else {
            !value.is_null() && self.passes(value, kind)
        };
        is_met != self.is_negated
    }

    /// The one text for which it holds, if it is `=` with no wildcard.
    pub fn required_text(&self) -> Option<&str> {
        match &self.test {
            Test::Equal(Operand::Key(Key::Text(text))) if !self.is_negated => Some(text),
            _ => None,
        }
    }

    fn passes(&self, value: &Value, kind: Kind) -> bool {
        match (&self.test, value) {
            (Test::Absent, _) => false,
            (_, Value::Array(items)) => items.iter().any(|item| self.passes(item, kind)),
            (Test::Match(regex), Value::String(text)) => regex.is_match(text.as_bytes()),
            (Test::Match(regex), other) => regex.is_match(other.to_string().as_bytes()),
            (Test::Wildcard(pattern), value) => value.as_str().is_some_and(|text| matches_wildcards(pattern, text)),
            (Test::Equal(operand), value) => operand.compare_value(value, kind).is_some_and(Ordering::is_eq),
            (Test::Compare(accepts, bound), value) => bound.compare_value(value, kind).is_some_and(accepts),
        }
    }
}

/// Matches text against a pattern with `*`. Unlike `Glob` it is case-sensitive, as `=` is, and it takes one pass
/// however long the text is.
fn matches_wildcards(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.is_some_and(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)).is_some())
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

/// Whether the operand holds a second condition. `name = a and pid > 1` would otherwise compare `name` with all of that
/// text, and quietly match nothing.
fn joins_conditions(operand: &str, schema: &Schema) -> bool {
    let operand = operand.to_ascii_lowercase();
    let begins_condition = |text: &str| split(text).is_some_and(|(name, ..)| schema.position(name).is_some());
    [" and ", " or ", "&&", "||", ", "].iter().any(|joint| operand.split(joint).skip(1).any(begins_condition))
}
