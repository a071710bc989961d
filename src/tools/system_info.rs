use schemars::JsonSchema;
use serde::Serialize;

use super::kit::{About, Context, NoArguments, RecordTool, Types};
use crate::answer::Failure;
use crate::host::{system, time_zone};
use crate::platform::sources;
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
        source: &sources::SYSTEM,
        example: "{}",
    };
    const TYPES: Types =
        &[("kernel_release", Kind::Version(Scheme::Plain)), ("os.version_id", Kind::Version(Scheme::Plain))];
    type Request = NoArguments;
    type Output = Output;

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Output, Failure> {
        context.read(|host| Output { system: system::read(host), zone: time_zone::read(host) }).await
    }
}
