use super::kit::{About, NoArguments, RecordTool, ToolError};
use crate::host::{Host, load};

pub struct LoadInfo;

impl RecordTool for LoadInfo {
    const ABOUT: &'static About = &About {
        name: "load_info",
        title: "Load and pressure",
        description: "Load averages, CPU use now (user, system, iowait, steal, idle) and pressure stalls for CPU, \
            memory and I/O. Use it when the host is slow, to see which resource is short.",
        reads: "/proc/loadavg, /proc/stat, /proc/pressure",
        example: "{}",
    };
    type Arguments = NoArguments;
    type Output = load::Load;

    fn run(host: &Host, _: NoArguments) -> Result<Self::Output, ToolError> {
        Ok(load::read(host))
    }
}
