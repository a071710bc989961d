//! `${VAR}`, `${VAR:-default}` and `${file:PATH}`.
//!
//! They are replaced after parsing, so that a value with a quote or a `#` in it stays one value, and a comment needs no
//! variable. Before parsing, their braces are hidden, so that they may stand unquoted in `[...]` and `{...}`.

use std::path::PathBuf;

use super::{Content, Place, Problem, YamlNode, read_limited};
use crate::text::suggest::excerpt;

/// These stand in for `${` and `}` while the YAML is parsed. They are Unicode noncharacters, which no text holds.
const OPEN: &str = "$\u{fdd0}";
const CLOSE: char = '\u{fdd1}';
const MAX_BYTES: usize = 4 << 20;
/// Each variable counts as at least this many bytes, since each may open a file.
const LEAST_BYTES: usize = 64;

pub(super) fn hide_braces(text: &str) -> String {
    let mut parts = text.split("${");
    let mut hidden = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('}').filter(|(name, _)| !name.contains('\n')) {
            Some((name, rest)) => hidden.extend([OPEN, name, &CLOSE.to_string(), rest]),
            None => hidden.extend(["${", part]),
        }
    }
    hidden
}

impl YamlNode {
    /// The value's text, with variables replaced. It is `None` for a list, a map or an empty value.
    pub fn text(&self) -> Result<Option<String>, Problem> {
        self.fill_in(|expression| value_of(expression, &self.place))
    }

    fn fill_in(&self, value_of: impl Fn(&str) -> Result<String, Problem>) -> Result<Option<String>, Problem> {
        let Content::Text(written) = &self.content else { return Ok(None) };
        let mut text = String::new();
        let mut rest = written.as_str();
        while let Some((before, opened)) = rest.split_once(OPEN)
            && let Some((name, after)) = opened.split_once(CLOSE)
        {
            // `$${NAME}` stands for the text `${NAME}`.
            match before.strip_suffix('$') {
                Some(before) => text.extend([before, "${", name, "}"]),
                None => text.extend([before, &value_of(name)?]),
            }
            rest = after;
        }
        Ok(Some(text + rest))
    }

    pub(super) fn has_variable(&self) -> bool {
        matches!(&self.content, Content::Text(text) if text.contains(OPEN))
    }

    /// Marks as unknown, with a note, each value that needs a variable or a file which this host lacks. A value with a
    /// malformed variable is left alone, so that it is still reported.
    pub fn forget_missing_variables(&mut self, notes: &mut Vec<Problem>) {
        match &mut self.content {
            Content::List(items) => items.iter_mut().for_each(|item| item.forget_missing_variables(notes)),
            Content::Map(entries) => entries.iter_mut().for_each(|(_, node)| node.forget_missing_variables(notes)),
            _ => {
                let is_well_formed =
                    self.fill_in(|expression| source_of(expression, &self.place).map(|_| String::new())).is_ok();
                if is_well_formed && self.text().is_err() {
                    notes.push(
                        self.place.problem("not checked: this host lacks a variable or a file that the value needs"),
                    );
                    self.content = Content::Unknown;
                }
            }
        }
    }

    /// Fails at the first variable in this value that cannot be replaced.
    pub fn require_variables(&self) -> Result<(), Problem> {
        match &self.content {
            Content::List(items) => items.iter().try_for_each(Self::require_variables),
            Content::Map(entries) => entries.iter().try_for_each(|(_, node)| node.require_variables()),
            _ => self.text().map(drop),
        }
    }
}

/// Fails if the variables stand for too much text in all. It takes the sizes of files, and does not read them.
pub(super) fn require_small(node: &YamlNode) -> Result<(), Problem> {
    fn spend(node: &YamlNode, room: usize) -> Result<usize, Problem> {
        let size = |expression: &str| match expression.strip_prefix("file:") {
            Some(path) => node.place.resolve(path).metadata().map_or(0, |file| file.len() as usize),
            None => expression.split(":-").next().and_then(std::env::var_os).map_or(0, |value| value.len()),
        };
        match &node.content {
            Content::Empty | Content::Unknown => Ok(room),
            Content::List(items) => items.iter().try_fold(room, |room, item| spend(item, room)),
            Content::Map(entries) => entries.iter().try_fold(room, |room, (_, value)| spend(value, room)),
            Content::Text(text) => (text.split(OPEN).skip(1).filter_map(|rest| rest.split_once(CLOSE)))
                .try_fold(room, |room, (expression, _)| room.checked_sub(size(expression).max(LEAST_BYTES)))
                .ok_or_else(|| {
                    node.place.problem(format!("variables may stand for at most {} MiB in all", MAX_BYTES >> 20))
                }),
        }
    }
    spend(node, MAX_BYTES).map(drop)
}

/// The files that `${file:PATH}` names anywhere in the value.
pub(super) fn files_named(node: &YamlNode) -> Vec<PathBuf> {
    match &node.content {
        Content::Empty | Content::Unknown => Vec::new(),
        Content::List(items) => items.iter().flat_map(files_named).collect(),
        Content::Map(entries) => entries.iter().flat_map(|(_, value)| files_named(value)).collect(),
        Content::Text(text) => {
            let paths = text.split(OPEN).skip(1).filter_map(|rest| rest.split_once(CLOSE)?.0.strip_prefix("file:"));
            paths.map(|path| node.place.resolve(path)).collect()
        }
    }
}

enum Source<'a> {
    File(&'a str),
    /// A variable's name, and its default if it has one.
    Variable(&'a str, Option<&'a str>),
}

fn source_of<'a>(expression: &'a str, place: &Place) -> Result<Source<'a>, Problem> {
    if let Some(path) = expression.strip_prefix("file:") {
        return Ok(Source::File(path));
    }
    let (name, default) = expression.split_once(":-").map_or((expression, None), |(name, rest)| (name, Some(rest)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(place.problem("`${` must be followed by a variable's name; write `$${` for the text itself"));
    }
    Ok(Source::Variable(name, default))
}

fn value_of(expression: &str, place: &Place) -> Result<String, Problem> {
    let (name, default) = match source_of(expression, place)? {
        Source::File(path) => {
            return Ok(read_limited(&place.resolve(path)).map_err(|why| place.problem(why))?.trim().to_owned());
        }
        Source::Variable(name, default) => (name, default),
    };
    match (std::env::var(name).ok(), default) {
        (Some(value), None) => Ok(value),
        (value, Some(default)) => Ok(value.filter(|value| !value.is_empty()).unwrap_or(default.to_owned())),
        (None, None) => {
            let name = excerpt(name);
            Err(place
                .problem(format!("the environment variable {name} is not set; set it, or write ${{{name}:-default}}")))
        }
    }
}
