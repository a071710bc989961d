use super::kit::{About, Context, Merging, NoArguments, RecordTool};
use crate::answer::Failure;
use crate::host::memory;
use crate::platform::sources;

pub struct MemoryInfo;

impl RecordTool for MemoryInfo {
    const ABOUT: &'static About = &About {
        name: "memory_info",
        title: "Memory and swap",
        description: "RAM and swap use, and all of /proc/meminfo. Use it when memory may be short: judge by \
            available_bytes, not free_bytes. To see who uses it, sort list_processes by -rss_bytes.",
        source: &sources::MEMORY,
        example: "{}",
    };
    type Request = NoArguments;
    type Output = memory::Memory;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Whole { bulky: &["meminfo"] }
    }

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Self::Output, Failure> {
        context.read(memory::read).await
    }
}
