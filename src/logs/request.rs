//! The arguments that choose log entries.

use jiff::Timestamp;
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::answer::ToolError;
use crate::host::logs::files::Matcher;
use crate::host::logs::line::level;
use crate::host::logs::{Entry, PRIORITIES, Window};
use crate::query::{pattern, when};
use crate::text::{redact, suggest};

pub const MAX_LINES: usize = 10_000;
const DEFAULT_ROWS: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// This or worse: crit, err, warning, notice, info
    pub priority: Option<String>,
    /// "1h", "2 hours ago", "yesterday" or RFC 3339
    pub since: Option<String>,
    pub until: Option<String>,
    /// A regex; all lower case ignores case
    #[serde(rename = "match")]
    pub pattern: Option<String>,
    #[schemars(range(min = 1, max = MAX_LINES))]
    pub lines: Option<usize>,
    /// From an earlier result, for older entries
    pub cursor: Option<String>,
    /// Fold the entries into patterns with counts
    #[serde(default)]
    pub summarize: bool,
}

pub struct Request {
    pub window: Window,
    /// Entries whose own text states this level, or a more severe one, are chosen.
    pub level: Option<u8>,
    pub(super) regex: Option<Regex>,
    ignores_case: bool,
    needles: Vec<Vec<u8>>,
    pub lines: Option<usize>,
    pub summarize: bool,
}

impl Request {
    pub fn new(arguments: Arguments, now: Timestamp) -> Result<Self, ToolError> {
        fn parsed<T>(
            name: &str,
            text: Option<String>,
            parse: impl Fn(&str) -> Result<T, String>,
        ) -> Result<Option<T>, ToolError> {
            text.map(|text| parse(&text).map_err(|why| ToolError(format!("argument `{name}`: {why}")))).transpose()
        }
        // The journal counts in microseconds.
        let now = Timestamp::from_microsecond(now.as_microsecond()).unwrap_or_default();
        let window = Window {
            priority: parsed("priority", arguments.priority, parse_priority)?,
            since: parsed("since", arguments.since, |text| when::parse(text, now))?,
            until: parsed("until", arguments.until, |text| when::parse(text, now))?,
            cursor: parsed("cursor", arguments.cursor, parse_cursor)?,
        };
        if let Some((since, until)) = window.since.zip(window.until).filter(|(since, until)| since > until) {
            return Err(ToolError(format!("since ({since}) is after until ({until})")));
        }
        let ignores_case = !arguments.pattern.as_deref().is_some_and(pattern::has_capital);
        let regex = parsed("match", arguments.pattern, |text| pattern::compile(text, ignores_case))?;
        let needles = regex.as_ref().map(pattern::needles).unwrap_or_default();
        if arguments.summarize && window.cursor.is_some() {
            return Err(ToolError("a summary takes since and until, not a cursor".into()));
        }
        let (lines, summarize) = (arguments.lines, arguments.summarize);
        Ok(Self { window, level: None, regex, ignores_case, needles, lines, summarize })
    }

    pub fn with_level(self, level: Option<String>) -> Result<Self, ToolError> {
        let level = level.as_deref().map(level::parse_argument).transpose();
        Ok(Self { level: level.map_err(|why| ToolError(format!("argument `level`: {why}")))?, ..self })
    }

    /// Asks for as many entries as one call may have, unless the caller has said how many.
    pub fn widen(&mut self) {
        self.lines.get_or_insert(MAX_LINES);
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        let fits = |regex: &Regex| entry.message.as_ref().is_some_and(|message| regex.is_match(message.as_bytes()));
        self.level.is_none_or(|least| entry.level.is_some_and(|own| own <= least))
            && self.regex.as_ref().is_none_or(fits)
    }

    /// Compiles `match` for log files.
    pub fn matcher(&self) -> Option<Matcher> {
        self.regex.clone().map(|regex| Matcher::new(regex, self.ignores_case))
    }

    /// The most rows that the result may have.
    pub fn most_rows(&self) -> usize {
        self.lines.unwrap_or(DEFAULT_ROWS)
    }

    /// What a source may search its raw text for, to skip entries that cannot match.
    ///
    /// A string that occurs in redacted text, and is no part of the redaction mark, was in the raw text too. So the
    /// search changes no answer, and reveals nothing of a secret. A summary counts what it scans, so it may not skip
    /// entries.
    pub fn needles(&self) -> Vec<Vec<u8>> {
        let needles = self.needles.clone();
        let is_safe = |needle: &Vec<u8>| {
            let needle = String::from_utf8_lossy(needle).to_lowercase();
            !needle.contains(['[', ']', '\n']) && !redact::REDACTED.contains(&needle)
        };
        if !self.summarize && needles.iter().all(is_safe) { needles } else { Vec::new() }
    }
}

fn parse_priority(text: &str) -> Result<u8, String> {
    let text = text.trim().to_lowercase();
    // Both a shorter and a longer spelling are accepted, such as `warn` and `error`.
    let fits = |name: &&str| text.starts_with(name) || (text.len() >= 3 && name.starts_with(&text));
    let number =
        PRIORITIES.iter().position(fits).or_else(|| text.parse().ok().filter(|number| *number < PRIORITIES.len()));
    number.map(|number| number as u8).ok_or_else(|| suggest::unknown("priority", &text, PRIORITIES))
}

fn parse_cursor(text: &str) -> Result<String, String> {
    let is_plausible =
        text.len() <= 256 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"=;.".contains(&byte));
    is_plausible.then(|| text.to_owned()).ok_or_else(|| "pass the cursor of an earlier result unchanged".to_owned())
}
