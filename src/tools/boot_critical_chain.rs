use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{self, About, Context, Merging, RecordTool};
use crate::answer::{Failure, ToolError};
use crate::host::systemd::UnitName;
use crate::host::systemd::chain::{self, Link};
use crate::platform::sources;

pub struct BootCriticalChain;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// default.target unless given
    unit: Option<String>,
}

pub struct Request {
    unit: UnitName,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(arguments: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { unit: UnitName::parse(arguments.unit.as_deref().unwrap_or("default.target")).map_err(ToolError)? })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The unit, then what it waited for, and so on back to the start.
    rows: Vec<Row>,
}

#[derive(Serialize, JsonSchema)]
struct Row {
    unit: String,
    /// This unit delayed the nearest row above that has a smaller depth.
    depth: usize,
    /// From the start of userspace. This is systemd-analyze's `@` for a unit that took time to start.
    started_at_seconds: Option<f64>,
    /// From the start of userspace.
    active_at_seconds: Option<f64>,
    /// Absent if it took no time. For a pending unit, the time so far.
    init_seconds: Option<f64>,
    /// It started in the initrd.
    before_userspace: Option<bool>,
    /// It is still starting, or waiting to.
    pending: Option<bool>,
}

impl RecordTool for BootCriticalChain {
    const ABOUT: &'static About = &About {
        name: "boot_critical_chain",
        title: "The boot's critical chain",
        description: "The chain of units that the boot, or one unit, had to wait for, with times. Use it to see what \
            really delayed the boot.",
        source: &sources::SYSTEMD,
        example: "{}",
    };
    type Request = Request;
    type Output = Output;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Each("rows", &[])
    }

    async fn run(context: &Context<'_>, Request { unit }: Request) -> Result<Output, Failure> {
        let links = context.read(move |host| chain::read(host, &unit)).await?;
        let links = links.transpose().map_err(|unknown| ToolError(unknown.0))?;
        let row = |Link { depth, startup }| Row {
            depth,
            started_at_seconds: startup.started_at_seconds(),
            active_at_seconds: startup.active_at_seconds(),
            init_seconds: startup.init_seconds(),
            before_userspace: startup.is_before_userspace().then_some(true),
            pending: startup.is_pending.then_some(true),
            unit: startup.unit,
        };
        Ok(Output { rows: links.into_iter().flatten().map(row).collect() })
    }
}
