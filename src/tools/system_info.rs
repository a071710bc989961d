use schemars::JsonSchema;
use serde::Serialize;

use super::kit::{About, NoArguments, RecordTool, ToolError, Types};
use crate::host::{Host, system, time_zone};
use crate::query::{Kind, Scheme};

pub struct SystemInfo;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    system: system::System,
    #[serde(flatten)]
    zone: time_zone::Zone,
}

impl RecordTool for SystemInfo {
    const ABOUT: &'static About = &About {
        name: "system_info",
        title: "System identity",
        description: "Hostname, OS, kernel release, architecture, uptime, boot id, time zone and virtualization. \
            Use it first, to learn which host this is and whether it rebooted lately.",
        reads: "/proc/sys/kernel, /proc/uptime, /etc/os-release, /etc/localtime",
        example: "{}",
    };
    const TYPES: Types =
        &[("kernel_release", Kind::Version(Scheme::Plain)), ("os.version_id", Kind::Version(Scheme::Plain))];
    type Arguments = NoArguments;
    type Output = Output;

    fn run(host: &Host, _: NoArguments) -> Result<Self::Output, ToolError> {
        Ok(Output { system: system::read(host), zone: time_zone::read(host) })
    }
}
