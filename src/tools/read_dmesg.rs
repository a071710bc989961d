use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::kit::{About, Merging, RecordTool, ToolError, Types};
use super::logs::{self, Request};
use crate::answer::Unavailable;
use crate::host::logs::kernel::{self, Clock};
use crate::host::{Host, system};

pub struct ReadDmesg;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    log: logs::Output,
    /// Some times may be off by over a minute, since the journal could not date them. since_boot_seconds is exact.
    times_approximate: Option<bool>,
}

impl RecordTool for ReadDmesg {
    const ABOUT: &'static About = &About {
        name: "read_dmesg",
        title: "The kernel log",
        description: "The newest kernel messages of this boot, in time order. Use it for OOM kills, disk and driver \
            errors, and hung tasks.",
        reads: "/dev/kmsg or syslog(2)",
        example: r#"{"priority": "warning", "summarize": true}"#,
    };
    const TYPES: Types = logs::TYPES;
    type Arguments = logs::Arguments;
    type Output = Output;

    fn check(arguments: logs::Arguments) -> Result<(), ToolError> {
        Request::new(arguments).map(drop)
    }

    fn merging(arguments: &Map<String, Value>) -> Merging {
        logs::merging(arguments)
    }

    fn notes_for_merge(output: &Output) -> Vec<Unavailable> {
        let why = "its journal could not date the kernel's messages, so their times may be off by over a minute";
        Vec::from_iter(
            output.times_approximate.map(|_| Unavailable::new("exact times", why, "since_boot_seconds is exact")),
        )
    }

    fn run(host: &Host, arguments: logs::Arguments) -> Result<Output, ToolError> {
        let (clock, request) = (Clock::of(host), Request::new(arguments)?);
        let log =
            logs::collect::<ToolError>(host, &request, &|window, each| Ok(kernel::read(host, window, &clock, each)))?;
        let bound = request.window.earliest_bound().filter(|_| log.has_reached_start());
        if bound.is_some_and(|bound| system::boot_time(host).is_ok_and(|boot| bound < boot)) {
            let fix = "call read_journal with identifier kernel";
            host.note("entries from before this boot", "the kernel's log begins anew at each boot", fix);
        }
        Ok(Output { times_approximate: (clock.is_approximate() && !log.is_empty()).then_some(true), log })
    }
}
