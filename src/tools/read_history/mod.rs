mod gaps;
mod moment;
mod series;

use fleetmind_actors::history::Span;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{self, About, BesideRows, Context, Merging, OtherSources, RecordTool, Types};
use crate::answer::{Failure, Gap, Suggestion, TimeWindow, ToolError};
use crate::history::metric::Selector;
use crate::history::{self, Period, to_the_second};
use crate::host::{Host, rounded};
use crate::platform::sources;
use crate::query::{Kind, Order};

const DEFAULT_POINTS: usize = 36;
const MAX_SERIES: usize = 500;

pub struct ReadHistory;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// NAME or NAME:SUBJECT, globs allowed. Or a family: cpu, memory, swap, io, disk, network, filesystem, temperature, process, cgroup.
    #[serde(default)]
    metrics: Vec<String>,
    /// Default 1h.
    since: Option<String>,
    until: Option<String>,
    at: Option<String>,
    #[schemars(range(min = 1, max = 360))]
    points: Option<usize>,
    #[schemars(range(min = 1, max = MAX_SERIES))]
    limit: Option<usize>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    /// The time that was asked for. With `at`, it is that moment.
    window: Option<Period>,
    /// How much of `window` was recorded.
    covered_percent: Option<Figure>,
    /// The part of the time asked for that was recorded; with `at`, what that sample or summary covers.
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    until: Option<Timestamp>,
    /// About how much time one point stands for.
    step_seconds: Option<f64>,
    /// How many series matched; with no `metrics`, how many departed.
    matched: Option<usize>,
    /// With no `metrics`: how many series were compared.
    total: Option<usize>,
    truncated: Option<bool>,
    /// With no `metrics`, only the series that departed, the farthest first.
    series: Option<Vec<series::Row>>,
    /// With `at`: the whole host's metrics.
    host: Option<std::collections::BTreeMap<String, Figure>>,
    /// With `at`: the processes that used the most CPU, memory or I/O, or grew most. Past a day, the figures are peaks.
    processes: Option<Vec<moment::Consumer>>,
    cgroups: Option<Vec<moment::Consumer>>,
    /// The stretches of time that were not recorded.
    gaps: Option<Vec<gaps::Unrecorded>>,
    /// The calls, on the same node, that look deeper.
    next: Option<Vec<Suggestion>>,
}

/// A measurement, rounded to about three digits.
#[derive(Clone, Copy, JsonSchema)]
struct Figure(f64);

impl Serialize for Figure {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let decimals = [100.0, 10.0, 1.0, 0.1].into_iter().take_while(|step| self.0.abs() < *step).count();
        let value = rounded(self.0, decimals as i32);
        if value.fract() == 0.0 { serializer.serialize_i64(value as i64) } else { serializer.serialize_f64(value) }
    }
}

/// Formats the end of a sample that is `length` milliseconds long. It is cut to the second only if `at` would still
/// find that sample by it.
fn sample_end(until: i64, length: i64) -> Timestamp {
    if length >= 2000 { to_the_second(until) } else { history::time(until) }
}

pub enum Question {
    At(i64),
    Over(series::Question),
}

impl Question {
    fn new(Arguments { metrics, since, until, at, points, limit }: Arguments, now: Timestamp) -> Result<Self, String> {
        if let Some(at) = at {
            if !metrics.is_empty() || since.is_some() || until.is_some() {
                return Err("at stands alone; pass either it, or metrics, since and until".to_owned());
            }
            return history::parse_time("at", &at, now).map(Self::At);
        }
        if metrics.len() > 32 {
            return Err("metrics may name at most 32; use a family or a glob".to_owned());
        }
        Ok(Self::Over(series::Question {
            selectors: metrics.iter().map(|text| Selector::parse(text)).collect::<Result<_, _>>()?,
            window: history::window(since.as_deref(), until.as_deref(), 1, now)?,
            points,
            limit,
        }))
    }

    fn window(&self) -> Span {
        match self {
            Self::At(time) => Span { since: *time, until: *time },
            Self::Over(over) => over.window,
        }
    }

    fn needs_top(&self) -> bool {
        match self {
            Self::At(_) => true,
            Self::Over(over) => over.selectors.is_empty() || over.selectors.iter().any(Selector::needs_top),
        }
    }
}

impl kit::Request for Question {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, now: Timestamp) -> Result<Self, ToolError> {
        Self::new(arguments, now).map_err(ToolError)
    }
}

fn changes_in(window: Span) -> Suggestion {
    Suggestion::new(
        "list_changes",
        serde_json::json!({"since": to_the_second(window.since), "until": to_the_second(window.until + 1000)}),
        "what changed then",
    )
}

impl RecordTool for ReadHistory {
    const ABOUT: &'static About = &About {
        name: "read_history",
        title: "The recorded past",
        description: "The last 30 days of CPU, memory, pressure, disk, network, filesystems and top processes. With no \
            metrics, it ranks what departed most from the time before: start there. With metrics, points are [seconds \
            after since, mean, max]. at gives the top processes and cgroups at a past moment, even if they have exited.",
        source: &sources::HISTORY,
        example: r#"{"metrics": ["cpu_busy_percent", "memory_used_bytes"], "since": "6h"}"#,
    };
    const TYPES: Types = &[("peak_at", Kind::Time), ("since", Kind::Time), ("until", Kind::Time)];
    const OTHER_SOURCES: OtherSources = &[(&sources::PROCESS_HISTORY, &["processes"])];
    type Request = Question;
    type Output = Output;

    fn merging(question: &Question) -> Merging {
        match question {
            Question::At(_) => Merging::Each("processes", &[Order::Descending("cpu_percent")]),
            Question::Over(over) if over.selectors.is_empty() => Merging::Each("series", &[Order::Descending("score")]),
            Question::Over(_) => Merging::Each("series", &[Order::Ascending("metric"), Order::Descending("max")]),
        }
    }

    fn widen_for_merge(question: &mut Question) {
        if let Question::Over(over) = question {
            over.limit.get_or_insert(MAX_SERIES);
        }
    }

    fn beside_rows(output: &Output) -> BesideRows {
        // The share is rounded, so that a merge folds the gaps of nodes that are alike.
        let why = match output.covered_percent.map(|Figure(percent)| percent) {
            Some(..1.0) => "its history covers under 1% of the window".to_owned(),
            Some(percent @ ..90.0) => format!("its history covers under {}0% of the window", percent as u8 / 10 + 1),
            _ => "its history has gaps".to_owned(),
        };
        let fix = "see since, until and covered_percent in the rows, or gaps in that node's own result";
        BesideRows {
            is_cut: output.truncated == Some(true),
            window: output.window.map(TimeWindow::from),
            summary: None,
            gaps: Vec::from_iter(output.gaps.as_ref().map(|_| Gap::truncated("part of the time", why, fix))),
        }
    }

    async fn run(context: &Context<'_>, question: Question) -> Result<Output, Failure> {
        context.read(move |host| read(host, &question)).await
    }
}

fn read(host: &Host, question: &Question) -> Output {
    let answer = history::read(host, |reader| {
        if question.needs_top() {
            history::note_unsampled(host, reader)?;
        }
        match question {
            Question::At(time) => moment::answer(host, reader, *time),
            Question::Over(question) => series::answer(host, reader, question),
        }
    });
    history::note_orphaned_store(host, question.window().since);
    Output { window: Some(question.window().into()), ..answer.unwrap_or_default() }
}
