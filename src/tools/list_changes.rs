use fleetmind_actors::history::{Change, Span};
use schemars::JsonSchema;
use serde::Deserialize;

use super::kit::{About, Column, TableTool, ToolError, column};
use crate::history::{self, to_the_second};
use crate::host::Host;
use crate::query::{Order, Plan};
use crate::redact;

pub struct ListChanges;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Default 24h.
    since: Option<String>,
    until: Option<String>,
}

impl Arguments {
    fn window(&self) -> Result<Span, ToolError> {
        history::window(self.since.as_deref(), self.until.as_deref(), 24).map_err(ToolError)
    }
}

impl TableTool for ListChanges {
    const ABOUT: &'static About = &About {
        name: "list_changes",
        title: "What changed",
        description: "What changed, newest first. Kinds: reboot, kernel, package, unit (failed), restart, listener, \
            mount, address, device, module, sysctl, oom_kill, clock_step.",
        reads: "the daemon's history",
        example: r#"{"since": "7d", "where": ["kind = package"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("time")];
    const IDENTITY: &'static [&'static str] = &["kind", "subject", "time"];
    type Arguments = Arguments;
    type Row = Change;

    fn columns() -> Vec<Column<Change>> {
        // It may have been stored under older rules, or before a pattern was added.
        fn clean(text: &str) -> String {
            redact::text(text).into_owned()
        }
        vec![
            column("time", "When it happened; or with not_before, when it was noticed.", |c: &Change| {
                history::time(c.time)
            })
            .lean(),
            column("kind", "", |c: &Change| c.kind.clone()).one_of(&history::KINDS).lean(),
            column("subject", "", |c: &Change| clean(&c.subject)).lean(),
            column("before", "Absent for what has come.", |c: &Change| c.before.as_deref().map(clean)).lean(),
            column("after", "Absent for what has gone.", |c: &Change| c.after.as_deref().map(clean)).lean(),
            column("not_before", "The last look that did not show it.", |c: &Change| c.not_before.map(to_the_second)),
        ]
    }

    fn check(arguments: Arguments) -> Result<(), ToolError> {
        arguments.window().map(drop)
    }

    fn rows(host: &Host, arguments: Arguments, _: &Plan) -> Result<Vec<Change>, ToolError> {
        let window = arguments.window()?;
        let changes = history::read(host, |reader| {
            let changes = reader.changes(window, &[])?;
            if let Some(first) = history::note_unwatched(host, reader, window)? {
                let what = format!("changes before {}", to_the_second(first));
                host.note(
                    what,
                    "the history does not reach back further",
                    "see read_journal, and installed_at in list_packages",
                );
            }
            Ok(changes)
        });
        Ok(changes.unwrap_or_default())
    }
}
