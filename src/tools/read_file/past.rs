//! `at` and `diff_since`: the file as it was, and how it has changed.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Output, Request};
use crate::answer::{Fix, Gap, GapKind, ToolError};
use crate::history::files::{self, HiddenValues, Past, State, Version};
use crate::history::{self, to_the_second};
use crate::host::Host;
use crate::host::readable::{ReadableFile, Refusal};
use crate::text::{diff, redact};

/// The moments that a caller asks about, in milliseconds.
#[derive(Clone, Copy)]
pub struct Times {
    at: Option<i64>,
    diff_since: Option<i64>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct PastFields {
    /// Since when the version at `diff_since`, or else at `at`, is known to have been there.
    version_since: Option<String>,
    /// With `diff_since`: `none`, `+2 -1 lines`, `created` or `only hidden values`, and any earlier mode or owner.
    change: Option<String>,
    /// Unified, and redacted. `match`, `lines` and `offset` choose among its lines.
    diff: Option<String>,
}

impl Times {
    /// Returns `None` if the caller asks only about the present.
    pub fn parse(at: Option<&str>, diff_since: Option<&str>, now: Timestamp) -> Result<Option<Self>, ToolError> {
        let parse = |name: &str, text: Option<&str>| -> Result<Option<i64>, ToolError> {
            let time = text.map(|text| history::parse_time(name, text, now)).transpose().map_err(ToolError)?;
            match time {
                // A second is allowed for, since the caller's clock is not this node's.
                Some(time) if time > now.as_millisecond() + 1000 => {
                    Err(ToolError(format!("{name} ({}) is in the future", to_the_second(time))))
                }
                time => Ok(time),
            }
        };
        match (parse("at", at)?, parse("diff_since", diff_since)?) {
            (None, None) => Ok(None),
            (Some(at), Some(since)) if since >= at => Err(ToolError(format!(
                "diff_since ({}) is not before at ({})",
                to_the_second(since),
                to_the_second(at)
            ))),
            (at, diff_since) => Ok(Some(Self { at, diff_since })),
        }
    }
}

/// Says why a file that is refused now has no past either.
pub fn note_withheld(host: &Host, refusal: &Refusal) {
    let why = "a past version is served only while the file is in the readable set";
    let fix = match refusal.is_missing() {
        true => "list_changes says when it was removed; its past is served again once the file is back".into(),
        false => Fix::NONE,
    };
    host.note(Gap::new(GapKind::Forbidden, "its past versions", why, fix));
}

/// `output` describes the file as it is, and `text` is its redacted text.
pub fn read(
    host: &Host,
    request: &Request,
    times: Times,
    file: &ReadableFile,
    text: &str,
    mut output: Output,
) -> Output {
    let Request { path: asked, selection, .. } = request;
    let at_time = |time| files::at(host, asked, file, time);
    let new = match times.at.map(at_time) {
        None | Some(Past::Current) => None,
        Some(Past::Recorded(version)) if version.text.is_some() => Some(version),
        Some(past) => {
            if let Past::Recorded(_) = past {
                host.note(Gap::absent(
                    "the file at that time",
                    State::Absent.why(),
                    "list_changes says when it was made",
                ));
            }
            return Output { path: output.path, kind: output.kind, ..Output::default() };
        }
    };
    if let Some(Version { since, details, .. }) = &new {
        output.mode = Some(format!("{:04o}", details.mode));
        output.owner = Some(host.ignoring_absences(|| host.user_name(details.uid)));
        output.modified_at = Some(to_the_second(details.modified_ns / 1_000_000).to_string());
        output.past.version_since = Some(history::time(*since).to_string());
    }
    let new_text = new.as_ref().and_then(|version| version.text.as_deref()).unwrap_or(text);
    let old = match times.diff_since.map(at_time) {
        None => {
            output.excerpt = selection.excerpt(host, new_text, &output);
            return output;
        }
        Some(Past::Current) => {
            output.past.change = Some("none".to_owned());
            return output;
        }
        Some(Past::Recorded(old)) => old,
        // The gap says that the diff starts later than was asked.
        Some(Past::Uncovered(Some(first))) if times.at.is_none_or(|at| first.since <= at) => first,
        Some(Past::Uncovered(_)) => return output,
    };
    output.past.version_since = Some(history::time(old.since).to_string());
    let old_text = old.text.as_deref().unwrap_or_default();
    let hunks = diff::unified(old_text, new_text);
    let mut change = vec![match diff::counts_in(&hunks) {
        _ if old.text.is_none() => "created".to_owned(),
        (0, 0) if !new_text.contains(redact::REDACTED) => "none".to_owned(),
        (0, 0) => match files::hidden_values(host, file, &old, new.as_ref()) {
            HiddenValues::Same => "none",
            HiddenValues::Differ => "only hidden values",
            HiddenValues::Unknown => "at most hidden values",
        }
        .to_owned(),
        (added, removed) => format!("+{added} -{removed} lines"),
    }];
    if old.text.is_some() {
        let (mode, owner) =
            (format!("{:04o}", old.details.mode), host.ignoring_absences(|| host.user_name(old.details.uid)));
        change.extend((output.mode.as_ref() != Some(&mode)).then(|| format!("mode was {mode}")));
        change.extend((output.owner.as_ref() != Some(&owner)).then(|| format!("owner was {owner}")));
    }
    output.past.change = Some(change.join("; "));
    if !hunks.is_empty() {
        // The header has no times, so that the same edit on many nodes folds into one row of a merge.
        let path = output.path.clone().unwrap_or_default();
        let whole = format!("--- {}\n+++ {path}\n{hunks}", if old.text.is_some() { &path } else { "/dev/null" });
        // An excerpt takes one carriage return off each line. In a diff it may be the very change, so it is doubled.
        output.excerpt = selection.excerpt(host, &whole.replace("\r\n", "\r\r\n"), &output);
        output.past.diff = output.excerpt.take_text();
    }
    output
}
