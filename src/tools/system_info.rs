use super::kit::{About, NoArguments, RecordTool, ToolError, Types};
use crate::host::{Host, system};
use crate::query::{Kind, Scheme};

pub struct SystemInfo;

impl RecordTool for SystemInfo {
    const ABOUT: &'static About = &About {
        name: "system_info",
        title: "System identity",
        description: "Hostname, OS, kernel release, architecture, uptime, boot id and virtualization. Use it first, \
            to learn which host this is and whether it rebooted lately.",
        reads: "/proc/sys/kernel, /proc/uptime, /etc/os-release",
        example: "{}",
    };
    const TYPES: Types =
        &[("kernel_release", Kind::Version(Scheme::Plain)), ("os.version_id", Kind::Version(Scheme::Plain))];
    type Arguments = NoArguments;
    type Output = system::System;

    fn run(host: &Host, _: NoArguments) -> Result<Self::Output, ToolError> {
        Ok(system::read(host))
    }
}
