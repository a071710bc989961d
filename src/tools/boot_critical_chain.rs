use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::kit::{About, Merging, RecordTool, SYSTEMD_LANE, ToolError};
use crate::host::Host;
use crate::host::systemd::UnitName;
use crate::host::systemd::chain::{self, Link};

pub struct BootCriticalChain;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// default.target unless given
    unit: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The unit, then what it waited for, and so on back to the start.
    rows: Vec<Row>,
}

#[derive(Serialize, JsonSchema)]
struct Row {
    unit: String,
    /// It held up the nearest row above with a smaller depth.
    depth: usize,
    /// From the start of userspace. This is systemd-analyze's `@` for a unit that took time to start.
    started_at_seconds: Option<f64>,
    /// From the start of userspace.
    active_at_seconds: Option<f64>,
    /// Absent if it took no time; so far, if it is pending.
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
        reads: "systemd over D-Bus",
        example: "{}",
    };
    const LANE: &'static str = SYSTEMD_LANE;
    type Arguments = Arguments;
    type Output = Output;

    fn merging(_: &Map<String, Value>) -> Merging {
        Merging::Each("rows", &[])
    }

    fn run(host: &Host, Arguments { unit }: Arguments) -> Result<Output, ToolError> {
        let unit = UnitName::parse(unit.as_deref().filter(|unit| !unit.is_empty()).unwrap_or("default.target"))
            .map_err(ToolError)?;
        let links = chain::read(host, &unit).transpose().map_err(|unknown| ToolError(unknown.0))?;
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
