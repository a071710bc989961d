use super::kit::{About, NoArguments, RecordTool, SYSTEMD_LANE, ToolError, Types};
use crate::host::Host;
use crate::host::systemd::boot::{self, Boot};
use crate::query::Kind;

pub struct BootTime;

impl RecordTool for BootTime {
    const ABOUT: &'static About = &About {
        name: "boot_time",
        title: "Boot time",
        description: "How long the boot took, by phase, or what it is still waiting for. Use it first for a slow boot, \
            then boot_critical_chain.",
        reads: "systemd over D-Bus",
        example: "{}",
    };
    const LANE: &'static str = SYSTEMD_LANE;
    const TYPES: Types = &[("userspace_started_at", Kind::Time)];
    type Arguments = NoArguments;
    type Output = Boot;

    fn run(host: &Host, _: NoArguments) -> Result<Boot, ToolError> {
        Ok(boot::read(host))
    }
}
