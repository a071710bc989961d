use serde_json::{Map, Value};

use super::kit::{About, Merging, NoArguments, RecordTool, ToolError};
use crate::host::{Host, memory};

pub struct MemoryInfo;

impl RecordTool for MemoryInfo {
    const ABOUT: &'static About = &About {
        name: "memory_info",
        title: "Memory and swap",
        description: "RAM and swap use, and all of /proc/meminfo. Use it when memory may be short: judge by \
            available_bytes, not free_bytes. To see who uses it, sort list_processes by -rss_bytes.",
        reads: "/proc/meminfo",
        example: "{}",
    };
    type Arguments = NoArguments;
    type Output = memory::Memory;

    fn merging(_: &Map<String, Value>) -> Merging {
        Merging::Whole { bulky: &["meminfo"] }
    }

    fn run(host: &Host, _: NoArguments) -> Result<Self::Output, ToolError> {
        Ok(memory::read(host))
    }
}
