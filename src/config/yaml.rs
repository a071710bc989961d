//! YAML as a tree of texts, each with its line. Anchors and merge keys are resolved.

use std::cell::Cell;
use std::fmt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::{Place, Problem, canonical};
use crate::text::redact;

/// The most YAML nodes in a config, counted after aliases are expanded. Ten thousand targets take about half of it.
pub const MAX_NODES: usize = 150_000;
const MAX_TEXT_BYTES: usize = 4 << 20;
/// The parser takes much of a thread's stack for each level.
const MAX_DEPTH: usize = 32;

/// What is left of the limits. The files of one config share it.
#[derive(Clone, Copy)]
pub struct Allowance {
    nodes: usize,
    text_bytes: usize,
    /// The limits on nodes and on text before any of them was used, for messages.
    whole: (usize, usize),
}

impl Allowance {
    pub const fn new(nodes: usize, text_bytes: usize) -> Self {
        Self { nodes, text_bytes, whole: (nodes, text_bytes) }
    }
}

impl Default for Allowance {
    fn default() -> Self {
        Self::new(MAX_NODES, MAX_TEXT_BYTES)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct YamlNode {
    /// Where the value's key stands, or the value itself if it has no key.
    pub place: Place,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Empty,
    /// The text as it was written: `1.10` and `0123` are not numbers until a key asks for one.
    Text(String),
    List(Vec<YamlNode>),
    Map(Vec<(String, YamlNode)>),
    /// A value that only the host that the config is meant for can fill in.
    Unknown,
}

impl YamlNode {
    /// The keys and values of a map. Any other value has no entries.
    pub fn entries(&self) -> &[(String, YamlNode)] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&YamlNode> {
        self.entries().iter().find(|(written, _)| canonical(written) == key).map(|(_, node)| node)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut YamlNode> {
        let Content::Map(entries) = &mut self.content else { return None };
        entries.iter_mut().find(|(written, _)| canonical(written) == key).map(|(_, node)| node)
    }

    pub fn holds_unknown(&self) -> bool {
        match &self.content {
            Content::List(items) => items.iter().any(Self::holds_unknown),
            Content::Map(entries) => entries.iter().any(|(_, node)| node.holds_unknown()),
            content => *content == Content::Unknown,
        }
    }

    /// How many keys and values it holds, itself included.
    pub fn size(&self) -> usize {
        1 + match &self.content {
            Content::List(items) => items.iter().map(Self::size).sum(),
            Content::Map(entries) => entries.iter().map(|(_, node)| 1 + node.size()).sum(),
            _ => 0,
        }
    }

    /// The items of a list. A single value counts as a list of one.
    pub fn items(&self) -> &[YamlNode] {
        match &self.content {
            Content::Empty => &[],
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

#[cfg(test)]
pub fn parse(text: &str, file: &Path) -> Result<YamlNode, Problem> {
    parse_within(text, file, &mut Allowance::default())
}

pub fn parse_within(text: &str, file: &Path, allowance: &mut Allowance) -> Result<YamlNode, Problem> {
    parse_with(text, file, DuplicateKeyPolicy::Error, allowance)
}

/// Parses another program's file, in which a key may be written twice. Then the later value holds, or both are returned
/// in order.
pub fn parse_leniently(text: &str, file: &Path, mut allowance: Allowance) -> Result<YamlNode, Problem> {
    parse_with(text, file, DuplicateKeyPolicy::LastWins, &mut allowance)
}

fn parse_with(
    text: &str,
    file: &Path,
    duplicate_keys: DuplicateKeyPolicy,
    allowance: &mut Allowance,
) -> Result<YamlNode, Problem> {
    let file: Arc<Path> = file.into();
    // The parser would take a NUL for the end of the text.
    if let Some((line, _)) = (1..).zip(text.lines()).find(|(_, line)| line.contains('\0')) {
        let place = Place { file, line: Some(line) };
        return Err(place.problem("it has NUL bytes: it was damaged, or saved as UTF-16 with no byte order mark"));
    }
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: duplicate_keys,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_nodes: allowance.nodes,
            max_total_scalar_bytes: allowance.text_bytes,
            max_depth: MAX_DEPTH,
            // Each of these is a node too, so that limit covers them.
            max_aliases: MAX_NODES,
            max_anchors: MAX_NODES,
            max_merge_keys: MAX_NODES,
            // Hundreds of targets may well share one anchor.
            enforce_alias_anchor_ratio: false,
        },
    };
    let spent = Rc::new(Cell::new((0, 0)));
    let reported = spent.clone();
    let options = options.with_budget_report(move |report| reported.set((report.nodes, report.total_scalar_bytes)));
    // The parser passes over empty documents, such as the one that a last line of `---` begins.
    match serde_saphyr::from_multiple_with_options::<Spanned<Raw>>(text, options) {
        Ok(documents) => {
            let (nodes, text_bytes) = spent.get();
            allowance.nodes = allowance.nodes.saturating_sub(nodes);
            allowance.text_bytes = allowance.text_bytes.saturating_sub(text_bytes);
            let mut documents = documents.into_iter().map(|document| node(document, None, text, &file));
            match (documents.next(), documents.next()) {
                (None, _) => Ok(YamlNode { place: Place::whole(&file), content: Content::Empty }),
                (Some(root), None) => Ok(root),
                (_, Some(second)) => {
                    Err(second.place.problem("a second YAML document begins here; remove the `---` above"))
                }
            }
        }
        Err(error) => {
            let line = error.location().map(|location| location.line()).filter(|line| *line > 0);
            let message =
                broken_limit(&error, allowance).unwrap_or_else(|| error.render_with_formatter(&UserMessageFormatter));
            // Text that is pasted from a web page often has no-break spaces, which look like any other space.
            let odd = (1..).zip(text.lines()).find(|(_, line)| line.contains('\u{a0}'));
            let hint =
                odd.map(|(at, _)| format!("; line {at} has a no-break space, which YAML does not take for a space"));
            Err(Place { file, line }.problem(format!("{}{}", redact::text(&message), hint.unwrap_or_default())))
        }
    }
}

/// Says which limit the text is over. The parser's own message would show its internal names.
fn broken_limit(error: &Error, allowance: &Allowance) -> Option<String> {
    let (max_nodes, max_text_bytes) = allowance.whole;
    let counted = "counting each alias as what it stands for, and with all included files";
    Some(match error {
        Error::AliasError { error, .. } => return broken_limit(error, allowance),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            format!("it is nested too deeply: the most is {MAX_DEPTH} levels")
        }
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => {
            format!("it is too large: the most is {} MiB of text, {counted}", max_text_bytes >> 20)
        }
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => "it has too many lines of `---`".to_owned(),
        Error::Budget { breach: BudgetBreach::SequenceUnbalanced, .. } => "its brackets do not match".to_owned(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayCounterOverflow { .. }
        | Error::AliasExpansionLimitExceeded { .. } => {
            format!("it is too large: the most is {max_nodes} keys and values, {counted}")
        }
        _ => return None,
    })
}

fn node(raw: Spanned<Raw>, key_line: Option<u64>, source: &str, file: &Arc<Path>) -> YamlNode {
    let content = match raw.value {
        Raw::Empty => Content::Empty,
        Raw::Text(text) => Content::Text(text),
        Raw::Typed(parsed) => {
            let span = raw.defined.span();
            let written = span.byte_offset().zip(span.byte_len());
            let written = written.and_then(|(start, length)| source.get(start as usize..(start + length) as usize));
            Content::Text(written.map_or(parsed, str::to_owned))
        }
        Raw::List(items) => Content::List(items.into_iter().map(|item| node(item, None, source, file)).collect()),
        Raw::Map(entries) => {
            let entry =
                |(key, value): (Spanned<String>, _)| (key.value, node(value, Some(key.defined.line()), source, file));
            Content::Map(entries.into_iter().map(entry).collect())
        }
    };
    let line = key_line.filter(|line| *line > 0).unwrap_or(raw.referenced.line());
    YamlNode { place: Place { file: file.clone(), line: Some(line) }, content }
}

enum Raw {
    Empty,
    Text(String),
    /// The parser took it for a number or a boolean.
    Typed(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Raw::Empty)
    }
}

impl<'de> Visitor<'de> for Raw {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Empty)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Ok(Self::Typed(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self::Typed(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self::Typed(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self::Typed(value.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Self::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Self::Map)
    }
}
