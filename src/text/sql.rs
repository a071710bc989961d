//! Takes the data out of an SQL statement, and leaves its shape.

use super::redact;

const SHOWN_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Dialect {
    #[default]
    Postgres,
    Mysql,
}

/// Replaces each string and number by `?`, and drops comments. The statement may have been cut short anywhere.
///
/// Whether a backslash escapes a quote depends on a setting of the session. Where that decides where a string ends, the
/// rest of the statement is left out.
pub fn without_literals(statement: &str, dialect: Dialect) -> String {
    let (mut shape, mut rest) = (String::new(), statement);
    while let Some(first) = rest.chars().next() {
        let is_mysql = dialect == Dialect::Mysql;
        let (kept, length) = match first {
            '\'' => ("?", string_length(rest)),
            '"' if is_mysql => ("?", string_length(rest)),
            '"' if !is_mysql => as_written(rest, name_length(rest)),
            '`' if is_mysql => as_written(rest, name_length(rest)),
            '$' if !is_mysql && let Some(length) = dollar_string_length(rest) => ("?", length),
            '#' if is_mysql => (" ", Some(line_length(rest))),
            // To MySQL, `1--1` is a subtraction.
            '-' if rest.starts_with("--") && (!is_mysql || rest[2..].chars().next().is_none_or(|next| next <= ' ')) => {
                (" ", Some(if is_mysql { line_length(rest) } else { rest.find(['\n', '\r']).unwrap_or(rest.len()) }))
            }
            '/' if is_mysql && (rest.starts_with("/*!") || rest.starts_with("/*M!")) => {
                (" ", Some(rest.find('!').unwrap_or(0) + 1))
            }
            '*' if is_mysql && rest.starts_with("*/") && !rest.starts_with("*/*") => (" ", Some(2)),
            '/' if rest.starts_with("/*") => (" ", comment_length(rest, !is_mysql)),
            '0'..='9' => {
                ("?", Some(rest.find(|c: char| !c.is_alphanumeric() && !"._".contains(c)).unwrap_or(rest.len())))
            }
            _ if first.is_whitespace() => (" ", Some(first.len_utf8())),
            _ if is_in_word(first) => as_written(rest, Some(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()))),
            _ => as_written(rest, Some(first.len_utf8())),
        };
        // A list of any length has the same shape.
        if kept == "?" && shape.ends_with("?, ") {
            shape.truncate(shape.len() - 2);
        } else if kept != " " || !shape.ends_with(' ') {
            shape.push_str(kept);
        }
        let Some(length) = length else {
            shape.push('…');
            break;
        };
        rest = &rest[length..];
    }
    redact::shortened(shape.trim(), SHOWN_BYTES)
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || !character.is_ascii() || "_$".contains(character)
}

fn as_written(text: &str, length: Option<usize>) -> (&str, Option<usize>) {
    (&text[..length.unwrap_or(0)], length)
}

fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

/// `text` starts with the quote, which stands for itself where it is doubled.
fn quoted_length(text: &str, is_ambiguous_at: impl Fn(usize) -> bool) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    loop {
        at += memchr::memchr(bytes[0], &bytes[at..])?;
        if is_ambiguous_at(at) {
            return None;
        }
        if bytes.get(at + 1) != Some(&bytes[0]) {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn name_length(text: &str) -> Option<usize> {
    quoted_length(text, |_| false)
}

fn string_length(text: &str) -> Option<usize> {
    quoted_length(text, |at| text.as_bytes()[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1)
}

/// Returns `None` if no such string starts here, as at `$1`, and `Some(None)` if it does not end.
fn dollar_string_length(text: &str) -> Option<Option<usize>> {
    let end = text[1..].find(|c| !is_in_word(c) || c == '$')? + 1;
    let tag =
        text.get(..=end).filter(|tag| tag.ends_with('$') && !tag[1..].starts_with(|c: char| c.is_ascii_digit()))?;
    Some(text[tag.len()..].find(tag).map(|inside| inside + 2 * tag.len()))
}

fn comment_length(text: &str, nests: bool) -> Option<usize> {
    let (bytes, mut depth, mut at) = (text.as_bytes(), 1, 2);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"*/" => (depth, at) = (depth - 1, at + 2),
            b"/*" if nests => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Dialect::{Mysql, Postgres};
    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_statement_keeps_its_names_and_loses_its_values() {
        for (dialect, statement, shape) in [
            (
                Postgres,
                "UPDATE \"Or'ders\" SET t2 = 'it''s', n = -1.5e3 WHERE id IN (1, 2, 3) AND x = $1",
                "UPDATE \"Or'ders\" SET t2 = ?, n = -? WHERE id IN (?) AND x = $1",
            ),
            (Postgres, "SELECT $a$ x $$ y $a$, $$z$$ /* a /* b */ c */ -- d\n FROM t$1", "SELECT ? FROM t$1"),
            (Postgres, r"SELECT 'a\\', b, E'c\' hidden', d", "SELECT ?, b, E?…"),
            (Postgres, "INSERT INTO t VALUES ('cut sho", "INSERT INTO t VALUES (?…"),
            (
                Mysql,
                "UPDATE `a'b` SET c = \"x\", d = 0xBEEF # e\nWHERE f = 1--2",
                "UPDATE `a'b` SET c = ?, d = ? WHERE f = ?--?",
            ),
            (Mysql, "SELECT /*!50700 'a */ b' */ c /* ' */", "SELECT ? ? c"),
        ] {
            assert_eq!(without_literals(statement, dialect), shape);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_string_shows_however_it_is_escaped_or_cut(
            values in prop::collection::vec(r#"([Z'"\\$#`é ]|--|/\*|\*/){0,6}"#, 1..4), escapes: bool, is_mysql: bool, cut in 0..80usize,
        ) {
            let quote = |value: &String| match escapes {
                true => format!("'{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
                false => format!("'{}'", value.replace('\'', "''")),
            };
            let statement = format!("SELECT {}", Vec::from_iter(values.iter().map(quote)).join(" + a + "));
            let shape = without_literals(&String::from_iter(statement.chars().take(cut)), if is_mysql { Mysql } else { Postgres });
            prop_assert!(!shape.contains('Z'), "{} gave {}", statement, shape);
        }
    }
}
