use super::kit::{About, Context, NoArguments, RecordTool};
use crate::answer::Failure;
use crate::host::load;
use crate::platform::sources;

pub struct LoadInfo;

impl RecordTool for LoadInfo {
    const ABOUT: &'static About = &About {
        name: "load_info",
        title: "Load and pressure",
        description: "Load averages, CPU use now (user, system, iowait, steal, idle) and pressure stalls for CPU, \
            memory and I/O. Use it when the host is slow.",
        source: &sources::LOAD,
        example: "{}",
    };
    type Request = NoArguments;
    type Output = load::Load;

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Self::Output, Failure> {
        context.read(load::read).await
    }
}
