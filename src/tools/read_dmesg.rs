use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::kit::{self, About, BesideRows, Context, Merging, RecordTool, Types, log_merge};
use crate::answer::{Failure, Gap, ToolError};
use crate::host::logs::kernel::{self, Clock};
use crate::host::{Host, system};
use crate::logs::{self, Request, Row};
use crate::platform::sources;

pub struct ReadDmesg;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    log: logs::Output,
    /// Some times may be off by over a minute, since the journal could not date them. since_boot_seconds is exact.
    times_approximate: Option<bool>,
}

impl kit::Request for Request {
    type Arguments = logs::Arguments;

    fn parse(arguments: logs::Arguments, now: Timestamp) -> Result<Self, ToolError> {
        Self::new(arguments, now)
    }
}

impl RecordTool for ReadDmesg {
    const ABOUT: &'static About = &About {
        name: "read_dmesg",
        title: "The kernel log",
        description: "The newest kernel messages of this boot, in time order. Use it for OOM kills, disk and driver \
            errors, and hung tasks.",
        source: &sources::KERNEL_LOG,
        example: r#"{"priority": "warning", "summarize": true}"#,
    };
    const TYPES: Types = log_merge::TYPES;
    type Request = Request;
    type Output = Output;

    fn merging(request: &Request) -> Merging {
        log_merge::merging(request)
    }

    fn widen_for_merge(request: &mut Request) {
        request.widen();
    }

    fn beside_rows(output: &Output) -> BesideRows {
        let why = "its journal could not date the kernel's messages, so their times may be off by over a minute";
        let gap = output.times_approximate.map(|_| Gap::truncated("exact times", why, "since_boot_seconds is exact"));
        BesideRows { gaps: Vec::from_iter(gap), ..log_merge::beside_rows(&output.log) }
    }

    async fn run(context: &Context<'_>, request: Request) -> Result<Output, Failure> {
        Ok(context.read(move |host| read(host, &request)).await??)
    }
}

fn read(host: &Host, request: &Request) -> Result<Output, ToolError> {
    let clock = Clock::of(host);
    let log =
        logs::collect::<Row, ToolError>(host, request, &|window, each| Ok(kernel::read(host, window, &clock, each)))?;
    let bound = request.window.earliest_bound().filter(|_| log.has_reached_start());
    if bound.is_some_and(|bound| system::boot_time(host).is_ok_and(|boot| bound < boot)) {
        let fix = "call read_journal with identifier kernel";
        host.note(Gap::truncated("entries from before this boot", "the kernel's log begins anew at each boot", fix));
    }
    Ok(Output { times_approximate: (clock.is_approximate() && !log.is_empty()).then_some(true), log })
}
