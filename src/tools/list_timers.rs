use super::kit::{About, Column, Listing, NoArguments, TableTool, column};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::systemd::timers::{self, Timer};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListTimers;

impl TableTool for ListTimers {
    const ABOUT: &'static About = &About {
        name: "list_timers",
        title: "Timers",
        description: "systemd timers, failing ones first. Use it for a scheduled job that failed or did not run, or to \
            see what ran at some time.",
        source: &sources::SYSTEMD,
        example: r#"{"where": ["last_at > 1h"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("failing"), Order::Ascending("next_at")];
    const IDENTITY: &'static [&'static str] = &["unit"];
    type Request = NoArguments;
    type Row = Timer;

    fn columns() -> Vec<Column<Timer>> {
        vec![
            column("unit", "", |t: &Timer| t.unit.clone()).lean(),
            column("activates", "", |t: &Timer| t.activates.clone()).lean(),
            column("next_at", "Absent if no run is scheduled.", |t: &Timer| t.next_at).lean(),
            column("last_at", "Absent if it has never fired.", |t: &Timer| t.last_at).lean(),
            column(
                "last_result",
                "success, running, waiting, skipped, did-not-start, or how it failed. Absent if it has not run in this boot.",
                |t: &Timer| t.last_result.clone(),
            )
            .lean(),
            column("failing", "The timer, or its last run, has failed.", |t: &Timer| {
t.active_state == "failed" || t.has_last_run_failed()
            }),
            column("active_state", "The timer's own state.", |t: &Timer| t.active_state.clone()),
            column("schedule", "", |t: &Timer| t.schedule.clone()),
        ]
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Timer>, ToolError> {
        Ok(timers::list(host).unwrap_or_default().into())
    }
}
