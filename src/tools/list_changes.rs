use std::time::Duration;

use fleetmind_actors::history::Span;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kit::{self, About, Column, Listing, TableTool, column, schema};
use crate::answer::{Gap, ToolError};
use crate::history::{self, CorrectedChange, Period, to_the_second};
use crate::host::Host;
use crate::platform::sources;
use crate::query::{Kind, Order, Plan};
use crate::text::redact;

/// How long to wait for the recorder to catch up. It needs far less, unless one of its sources hangs.
const RECORDER_WAIT: Duration = Duration::from_secs(3);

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
        description: "What changed, newest first. Kinds: reboot, kernel, package, unit (failed), restart, listener, \
            mount, address, device, module, sysctl, oom_kill, clock_step, finding, node.",
        source: &sources::HISTORY,
        example: r#"{"since": "7d", "where": ["kind = package"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("time")];
    const IDENTITY: &'static [&'static str] = &["kind", "subject", "time"];
    type Request = Request;
    type Row = CorrectedChange;

    fn columns() -> Vec<Column<CorrectedChange>> {
        // Stored text is redacted again, since it may predate a redaction rule or pattern.
        fn clean(text: &str) -> String {
            redact::text(text).into_owned()
        }
        vec![
            column("time", "When it happened; or with not_before, when it was noticed.", |d: &CorrectedChange| {
                history::time(d.change.time)
            })
            .lean(),
            column("kind", "", |d: &CorrectedChange| d.change.kind.clone()).one_of(&history::KINDS).lean(),
            column("subject", "", |d: &CorrectedChange| clean(&d.change.subject)).lean(),
            column("before", "Absent if the subject is new.", |d: &CorrectedChange| {
                d.change.before.as_deref().map(clean)
            })
            .compared_as(STATE)
            .lean(),
            column("after", "Absent if the subject has gone.", |d: &CorrectedChange| {
                d.change.after.as_deref().map(clean)
            })
            .compared_as(STATE)
            .lean(),
            column("clock_time", "What the host's clock showed then, if it was wrong.", |d: &CorrectedChange| {
                d.clock_time.map(to_the_second)
            })
            .lean(),
            column("not_before", "The last time that it had not yet happened.", |d: &CorrectedChange| {
                d.change.not_before.map(to_the_second)
            }),
        ]
    }

    fn list(host: &Host, &Request { window }: &Request, _: &Plan) -> Result<Listing<CorrectedChange>, ToolError> {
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
        let mut listing =
            Listing::with_head(found, Heading { window: Some(window.into()), covered: covered.map(Period::from) })?;
        listing.window = Some(Period::from(window).into());
        Ok(listing)
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}
