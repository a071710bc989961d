use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use fleetmind_actors::history::{Change, Span};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kit::{self, About, Column, Listing, OtherSources, TableTool, column, schema};
use crate::answer::{Gap, Suggestion, ToolError};
use crate::history::{self, CorrectedChange, FILE, Folded, Period, files, to_the_second};
use crate::host::Host;
use crate::host::systemd::stale_config;
use crate::platform::source::Privilege;
use crate::platform::sources;
use crate::query::{Kind, Order, Plan};
use crate::text::redact;

/// How long to wait for the recorder to catch up. It needs far less, unless one of its sources hangs.
const RECORDER_WAIT: Duration = Duration::from_secs(3);

/// About as many rows as fit in a result with no `limit`.
const ROWS_ON_A_PAGE: usize = 40;
const DIFFS_SUGGESTED: usize = 3;

/// Even a package's versions have no known order, since the store does not say which manager they are of.
const STATE: Kind =
    Kind::Unordered { instead: "use = or ~ here, and compare versions in list_packages, or settings in kernel_info" };

pub struct ListChanges;

#[derive(Serialize, JsonSchema)]
struct Heading {
    /// The time that was asked for.
    window: Option<Period>,
    /// The part of window that was recorded.
    covered: Option<Period>,
    /// The diffs of the files that were edited last.
    next: Option<Vec<Suggestion>>,
}

pub struct Row {
    change: Change,
    clock_time: Option<i64>,
    more: usize,
    stale_units: Vec<String>,
}

impl From<Folded> for Row {
    fn from(Folded { corrected: CorrectedChange { change, clock_time }, more }: Folded) -> Self {
        Self { change, clock_time, more, stale_units: Vec::new() }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Default 24h.
    since: Option<String>,
    until: Option<String>,
}

pub struct Request {
    window: Span,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { since, until }: Arguments, now: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { window: history::window(since.as_deref(), until.as_deref(), 24, now).map_err(ToolError)? })
    }
}

impl TableTool for ListChanges {
    const ABOUT: &'static About = &About {
        name: "list_changes",
        title: "What changed",
        description: "What changed, newest first. Kinds: file, login, sudo, package, unit, restart, container, cron, firewall, \
            reboot, kernel, listener, mount, address, device, module, sysctl, oom_kill, clock_step, finding, node.",
        source: &sources::HISTORY,
        example: r#"{"since": "7d", "where": ["kind = package"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("time")];
    const IDENTITY: &'static [&'static str] = &["kind", "subject", "time"];
    const OTHER_SOURCES: OtherSources = &[(&sources::FILE_HISTORY, &["next"])];
    type Request = Request;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        // Stored text is redacted again, since it may predate a redaction rule or pattern.
        fn clean(text: &str) -> String {
            redact::text(text).into_owned()
        }
        vec![
            column("time", "When it happened; or with not_before, when it was noticed.", |row: &Row| {
                history::time(row.change.time)
            })
            .lean(),
            column("kind", "", |row: &Row| row.change.kind.clone()).one_of(&history::KINDS).lean(),
            column("subject", "", |row: &Row| clean(&row.change.subject)).lean(),
            column("before", "Absent if the subject is new.", |row: &Row| row.change.before.as_deref().map(clean))
                .compared_as(STATE)
                .lean(),
            column("after", "Absent if the subject has gone.", |row: &Row| row.change.after.as_deref().map(clean))
                .compared_as(STATE)
                .lean(),
            column("by", "The user, or a file's package, where the host has recorded it.", |row: &Row| {
                row.change.by.as_deref().map(clean)
            })
            .source(&sources::LOGIN_HISTORY)
            .lean(),
            column("stale_units", "Services that have run since before this change to their file.", |row: &Row| {
                Some(row.stale_units.clone()).filter(|units| !units.is_empty())
            })
            .source(&sources::SYSTEMD)
            .lean(),
            column("more", "How many routine changes of its kind this row also stands for.", |row: &Row| {
                Some(row.more).filter(|more| *more > 0)
            })
            .lean(),
            column("clock_time", "What the host's clock showed then, if it was wrong.", |row: &Row| {
                row.clock_time.map(to_the_second)
            })
            .lean(),
            column("not_before", "The last time that it had not yet happened.", |row: &Row| {
                row.change.not_before.map(to_the_second)
            }),
            column("source", "The data source that the row belongs to.", |row: &Row| {
                history::source_of(&row.change.kind).name
            }),
        ]
    }

    fn list(host: &Host, &Request { window }: &Request, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        let history::Changes { found, covered, begins_at } =
            history::changes(host, window, RECORDER_WAIT).unwrap_or_default();
        if let Some(first) = begins_at {
            history::note_orphaned_store(host, window.since);
            host.note(
                Gap::truncated(
                    format!("changes before {}", to_the_second(first)),
                    "the history does not reach back further",
                    "see read_journal, and installed_at in list_packages",
                )
                .in_general("changes before the history begins"),
            );
        }
        history::note_unrecorded(host, |kind| plan.admits("kind", kind));
        // A list of every kind does not say so, since most hosts have no helper.
        if plan.required_text("kind") == Some(history::FIREWALL)
            && found.iter().all(|each| each.change.kind != history::FIREWALL)
        {
            let why = "they are recorded only while the helper runs, and list_firewall_rules tells whether it does";
            host.note(Gap::denied("some changes to the firewall", why, Privilege::Helper.fix()));
        }
        let mut rows = folded_to_fit(host, found, plan);
        if plan.uses("stale_units") && plan.admits("kind", FILE) {
            add_stale_units(host, &mut rows);
        }
        let next = Some(diffs(&rows, plan)).filter(|next| !next.is_empty());
        let heading = Heading { window: Some(window.into()), covered: covered.map(Period::from), next };
        let mut listing = Listing::with_head(rows, heading)?;
        listing.window = Some(Period::from(window).into());
        Ok(listing)
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}

/// A caller who filters or groups has said what matters, and gets every change.
fn folded_to_fit(host: &Host, found: Vec<CorrectedChange>, plan: &Plan) -> Vec<Row> {
    let (count, room) = (found.len(), plan.limit().unwrap_or(ROWS_ON_A_PAGE));
    if !plan.lists_every_row() || count <= room {
        return found.into_iter().map(Folded::from).map(Row::from).collect();
    }
    let rows = history::fold(found, room);
    if rows.len() < count {
        let what = format!("{} of the {count} changes", count - rows.len());
        let (why, fix) =
            ("they are folded into the rows that have `more`", "pass where, as in kind = listener, or a larger limit");
        host.note(Gap::truncated(what, why, fix).in_general("some changes"));
    }
    rows.into_iter().map(Row::from).collect()
}

fn add_stale_units(host: &Host, rows: &mut [Row]) {
    let mut edits =
        rows.iter_mut().filter(|row| row.change.kind == FILE && files::is_of_contents(&row.change)).peekable();
    if edits.peek().is_none() {
        return;
    }
    let services = host.ignoring_absences(|| stale_config::running_services(host));
    for Row { change, stale_units, .. } in edits {
        let missed =
            services.iter().filter_map(|service| service.missed(host, &change.subject, history::time(change.time)));
        stale_units.extend(missed.map(|stale| stale.unit));
    }
}

/// The calls that show the newest edits, one for each file. Those of packages and of restless files come last.
fn diffs(rows: &[Row], plan: &Plan) -> Vec<Suggestion> {
    let is_edit = |row: &&Row| row.change.kind == FILE && files::has_diff(&row.change);
    let mut edits: Vec<&Row> = rows.iter().filter(|_| plan.admits("kind", FILE)).filter(is_edit).collect();
    edits.retain(|row| plan.admits("subject", row.change.subject.as_str()));
    edits.sort_by_key(|row| (row.change.by.is_some(), row.more > 0, Reverse(row.change.time)));
    let removed_at = |path: &str| {
        let removals = rows.iter().filter(|row| row.change.kind == FILE && row.change.after.is_none());
        removals.filter(|row| row.change.subject == path).map(|row| row.change.time).max()
    };
    let mut seen = BTreeSet::new();
    let newest = edits.iter().filter(|row| seen.insert(&row.change.subject));
    let still_there = newest.filter(|row| removed_at(&row.change.subject).is_none_or(|time| time < row.change.time));
    let call = |row: &&Row| {
        // Versions are dated by the clock as it was, even if it was wrong.
        let just_before = history::time(row.clock_time.unwrap_or(row.change.time) - 1);
        let arguments = json!({"path": redact::text(&row.change.subject), "diff_since": just_before});
        Suggestion::new("read_file", arguments, "the diff of its last edit")
    };
    still_there.take(DIFFS_SUGGESTED).map(call).collect()
}
