use super::kit::{About, Context, NoArguments, RecordTool, Types};
use crate::answer::Failure;
use crate::host::systemd::boot::{self, Boot};
use crate::platform::sources;
use crate::query::Kind;

pub struct BootTime;

impl RecordTool for BootTime {
    const ABOUT: &'static About = &About {
        name: "boot_time",
        title: "Boot time",
        description: "How long the boot took, by phase, or what it is still waiting for. Use it first for a slow boot, \
            then boot_critical_chain.",
        source: &sources::SYSTEMD,
        example: "{}",
    };
    const TYPES: Types = &[("userspace_started_at", Kind::Time)];
    type Request = NoArguments;
    type Output = Boot;

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Boot, Failure> {
        context.read(boot::read).await
    }
}
