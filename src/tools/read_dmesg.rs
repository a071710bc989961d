use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::kit::{About, Merging, RecordTool, ToolError, Types};
use super::logs::{self, Request};
use crate::host::Host;
use crate::host::logs::kernel::{self, Clock};

pub struct ReadDmesg;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    log: logs::Output,
    /// The host has been suspended or up for over a week, or is not the running one: times may be off, and since_boot_seconds is exact.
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

    fn run(host: &Host, arguments: logs::Arguments) -> Result<Output, ToolError> {
        let clock = Clock::of(host);
        let log = logs::collect::<ToolError>(host, &Request::new(arguments)?, &|window, each| {
            Ok(kernel::read(host, window, &clock, each))
        })?;
        Ok(Output { times_approximate: (clock.is_approximate && !log.is_empty()).then_some(true), log })
    }
}
