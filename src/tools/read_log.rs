use std::cell::Cell;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{self, About, BesideRows, Context, Merging, RecordTool, Types, log_merge};
use crate::answer::{Failure, Gap, Suggestion, ToolError};
use crate::host::Host;
use crate::host::logs::files::{self, Cursor, Matcher, Reader, Search, Target};
use crate::host::logs::{Entry, ReadStatus};
use crate::logs::{self, FileOutput, FileRow};
use crate::platform::sources;

const MAX_NAME_BYTES: usize = 4096;

pub struct ReadLog;

/// read_journal explains the arguments that the two share, so the catalogue need not do so twice.
#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// A file, directory or glob
    path: Option<String>,
    container: Option<String>,
    /// This or worse: err, warning
    level: Option<String>,
    since: Option<String>,
    until: Option<String>,
    #[serde(rename = "match")]
    pattern: Option<String>,
    #[schemars(range(min = 1, max = logs::MAX_LINES))]
    lines: Option<usize>,
    cursor: Option<String>,
    #[serde(default)]
    summarize: bool,
}

pub struct Request {
    log: logs::Request,
    path: Option<PathBuf>,
    container: Option<String>,
    matcher: Option<Matcher>,
    is_for_merge: bool,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, now: Timestamp) -> Result<Self, ToolError> {
        let Arguments { path, container, level, since, until, pattern, lines, cursor, summarize } = arguments;
        for (name, text) in [("path", &path), ("container", &container)] {
            if text.as_ref().is_some_and(|text| text.len() > MAX_NAME_BYTES || text.contains('\0')) {
                return Err(ToolError(format!("argument `{name}`: write at most {MAX_NAME_BYTES} bytes, with no NUL")));
            }
        }
        if path.as_ref().is_some_and(|path| !path.starts_with('/')) {
            return Err(ToolError("argument `path`: it must start with /, as /var/log/syslog does".into()));
        }
        if path.is_some() && container.is_some() {
            return Err(ToolError("pass path or container, not both".into()));
        }
        // Only a container's log may be in the journal, and have one of its cursors.
        if cursor.as_ref().is_some_and(|cursor| container.is_none() && cursor.parse::<Cursor>().is_err()) {
            return Err(not_a_cursor());
        }
        let common = logs::Arguments { priority: None, since, until, pattern, lines, cursor, summarize };
        let log = logs::Request::new(common, now)?.with_level(level)?;
        Ok(Self { matcher: log.matcher(), log, path: path.map(PathBuf::from), container, is_for_merge: false })
    }
}

fn not_a_cursor() -> ToolError {
    ToolError("argument `cursor`: pass that of an earlier read_log unchanged, with the same path or container".into())
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    log: FileOutput,
    /// The time of the log's oldest entry, if the window starts before that.
    begins_at: Option<String>,
    next: Option<Vec<Suggestion>>,
}

impl RecordTool for ReadLog {
    const ABOUT: &'static About = &About {
        name: "read_log",
        title: "Log files",
        description: "Like read_journal, for a log file with its rotated ones, a container, or with neither, every log \
            file.",
        source: &sources::LOG_FILES,
        example: r#"{"since": "10m", "level": "warning"}"#,
    };
    const TYPES: Types = log_merge::TYPES;
    type Request = Request;
    type Output = Output;

    fn merging(request: &Request) -> Merging {
        log_merge::merging_by_level(&request.log)
    }

    fn widen_for_merge(request: &mut Request) {
        request.log.widen();
        request.is_for_merge = true;
    }

    fn beside_rows(output: &Output) -> BesideRows {
        let gap = output.begins_at.as_ref().map(|time| {
            Gap::truncated(
                format!("entries before {time}"),
                "the log does not reach back further",
                "keep more generations",
            )
            .in_general("older entries")
        });
        BesideRows { gaps: Vec::from_iter(gap), ..log_merge::beside_rows(&output.log) }
    }

    async fn run(context: &Context<'_>, request: Request) -> Result<Output, Failure> {
        Ok(context.read(move |host| read(host, &request)).await??)
    }
}

fn read(host: &Host, request: &Request) -> Result<Output, ToolError> {
    let Request { log, path, container, matcher, is_for_merge } = request;
    let (since, until) = (log.window.since, log.window.until);
    let search = Search { since, until, level: log.level, matcher: matcher.as_ref(), is_census: log.summarize };
    let (reader, target) = (Reader::new(host), files::find(host, path.as_deref(), container.as_deref(), &search));
    let cursor = |is_of_many: bool| {
        let fitting =
            |text: &String| text.parse().ok().filter(|cursor: &Cursor| cursor.in_merge.is_some() == is_of_many);
        log.window.cursor.as_ref().map(|text| fitting(text).ok_or_else(not_a_cursor)).transpose()
    };
    let begins_at = Cell::new(None);
    let mut output = logs::collect::<FileRow, ToolError>(host, log, &|window, each| {
        let each = &mut |entry: Entry| {
            reader.note_if_undated(&search, &entry);
            each(entry)
        };
        Ok(match &target {
            Target::One(one) => {
                let extent = reader.read(one, search, cursor(false)?, each);
                begins_at
                    .set(extent.begins_at.filter(|first| window.earliest_bound().is_some_and(|bound| bound < *first)));
                extent.status
            }
            // One entry more than the page holds shows that there are more.
            Target::Many(many) => reader.read_many(many, search, cursor(true)?, log.most_rows() + 1, each),
            Target::Journal { id, source } => {
                reader.read_journaled((id, source), search, window.cursor.clone(), each).map_err(|_| not_a_cursor())?
            }
            Target::Nothing => ReadStatus::Unreadable,
        })
    })?;
    let cause = output.rows.iter().flatten().rev().find_map(|row| logs::cause_in(&row.message, None));
    // A merge keeps the order of rows with the same time, and must have the newest first.
    if let Some(rows) = output.rows.as_mut().filter(|_| *is_for_merge) {
        rows.reverse();
    }
    let begins_at = begins_at.get().map(|time| time.to_string());
    Ok(Output { log: output, begins_at, next: cause.map(|call| vec![call]) })
}
