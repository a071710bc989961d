//! One file of the readable set, redacted whole before anything cuts it.

mod excerpt;
mod past;

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::kit::{self, About, Context, Merging, OtherSources, RecordTool, Types};
use crate::answer::{Failure, Gap, Suggestion, ToolError};
use crate::host::Host;
use crate::host::readable::{self, ReadableFile, Reason, Refusal};
use crate::host::systemd::stale_config;
use crate::platform::sources;
use crate::query::Kind;
use crate::text::redact;
use excerpt::{Excerpt, Selection};
use past::{PastFields, Times};

const MAX_PATH_BYTES: usize = 4096;

pub struct ReadFile;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    path: String,
    /// A regex for lines
    #[serde(rename = "match")]
    pattern: Option<String>,
    #[schemars(range(min = 1, max = 10_000))]
    lines: Option<usize>,
    /// Lines to skip
    offset: Option<usize>,
    /// A past time, as in 2h
    at: Option<String>,
    /// Diff against that time
    diff_since: Option<String>,
}

pub struct Request {
    path: PathBuf,
    selection: Selection,
    times: Option<Times>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(
        Arguments { path, pattern, lines, offset, at, diff_since }: Arguments,
        now: Timestamp,
    ) -> Result<Self, ToolError> {
        let wrong = |why: &str| Err(ToolError(format!("argument `path`: {why}")));
        match path.as_bytes() {
            bytes if bytes.len() > MAX_PATH_BYTES => wrong(&format!("it may be at most {MAX_PATH_BYTES} bytes long")),
            bytes if bytes.contains(&0) => wrong("it cannot hold a NUL"),
            [b'/', ..] => Ok(Self {
                path: path.into(),
                selection: Selection::new(pattern.as_deref(), lines, offset)?,
                times: Times::parse(at.as_deref(), diff_since.as_deref(), now)?,
            }),
            _ => wrong("it must start with /"),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    /// With its links resolved.
    path: Option<String>,
    /// configuration, service_file, environment_file (most values are hidden), log or other_log (use read_log).
    kind: Option<&'static str>,
    /// In octal.
    mode: Option<String>,
    owner: Option<String>,
    modified_at: Option<String>,
    /// Services that have run since before it was last written.
    stale_units: Option<Vec<String>>,
    #[serde(flatten)]
    past: PastFields,
    #[serde(flatten)]
    excerpt: Excerpt,
    next: Option<Vec<Suggestion>>,
}

impl RecordTool for ReadFile {
    const ABOUT: &'static About = &About {
        name: "read_file",
        title: "One file",
        description: "A config file, unit, or service's script or .env, redacted.",
        source: &sources::FILES,
        example: r#"{"path": "/etc/passwd", "match": "^root:"}"#,
    };
    const TYPES: Types = &[("modified_at", Kind::Time), ("version_since", Kind::Time)];
    const DEFAULT_GROUPING: &'static [&'static str] = &["mode", "owner", "fingerprint", "text", "change", "diff"];
    const OTHER_SOURCES: OtherSources =
        &[(&sources::FILE_HISTORY, &["version_since", "change", "diff"]), (&sources::SYSTEMD, &["stale_units"])];
    type Request = Request;
    type Output = Output;

    fn merging(_: &Request) -> Merging {
        Merging::Whole { bulky: &["line_numbers", "next"] }
    }

    fn widen_for_merge(request: &mut Request) {
        request.selection.has_fingerprint = true;
    }

    async fn run(context: &Context<'_>, request: Request) -> Result<Output, Failure> {
        context.read(move |host| read(host, &request).unwrap_or_else(|refusal| refused(host, &request, &refusal))).await
    }
}

fn read(host: &Host, request: &Request) -> Result<Output, Refusal> {
    let file = readable::open(host, &request.path)?;
    let mut output = describe(host, &file);
    match file.redacted_text() {
        Ok(text) => {
            if file.has_nuls() {
                let why = "the file has a run of NULs, as a crash leaves; a program that reads it will meet them";
                host.note(Gap::malformed("some bytes", why, "restore the file on the host"));
            }
            output.stale_units = stale_units(host, request, &file);
            if let Some(times) = request.times {
                return Ok(past::read(host, request, times, &file, &text, output));
            }
            output.excerpt = request.selection.excerpt(host, &text, &output);
        }
        Err(refusal) if refusal.reason == Reason::IsALog => {
            host.note(refusal.gap());
            let mut arguments = json!({"path": output.path});
            if let Some(pattern) = request.selection.pattern() {
                arguments["match"] = pattern.into();
            }
            output.next = Some(vec![Suggestion::new("read_log", arguments, "it reads a log by time, newest last")]);
        }
        Err(refusal) => return Err(refusal),
    }
    Ok(output)
}

fn describe(host: &Host, file: &ReadableFile) -> Output {
    Output {
        path: Some(redact::text(&file.path.to_string_lossy()).into_owned()),
        kind: Some(file.kind.name()),
        mode: Some(format!("{:04o}", file.stat.mode)),
        owner: Some(host.ignoring_absences(|| host.user_name(file.stat.uid))),
        modified_at: Timestamp::from_second(file.stat.modified_at.as_second()).ok().map(|time| time.to_string()),
        ..Output::default()
    }
}

fn stale_units(host: &Host, request: &Request, file: &ReadableFile) -> Option<Vec<String>> {
    let paths = [&file.path, &request.path].map(|path| path.to_string_lossy());
    let stale = host.ignoring_absences(|| stale_config::of_file(host, &[&paths[0], &paths[1]], file.stat.modified_at));
    (!stale.is_empty()).then(|| stale.into_iter().map(|stale| stale.unit).collect())
}

/// A refusal is a gap and no error, so that a merge can fold those of many nodes.
fn refused(host: &Host, request: &Request, refusal: &Refusal) -> Output {
    host.note(refusal.gap());
    if request.times.is_some() {
        past::note_withheld(host, refusal);
    }
    Output::default()
}
