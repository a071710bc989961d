use super::kit::{About, Context, Merging, NoArguments, RecordTool};
use crate::answer::Failure;
use crate::host::cpu;
use crate::platform::sources;

pub struct CpuInfo;

impl RecordTool for CpuInfo {
    const ABOUT: &'static About = &About {
        name: "cpu_info",
        title: "CPU hardware",
        description: "CPU model, vendor, core and socket counts, frequency range, flags and vulnerabilities. Use it \
            for what the hardware is; for how busy it is, use load_info.",
        source: &sources::CPU,
        example: "{}",
    };
    type Request = NoArguments;
    type Output = cpu::Cpu;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Whole { bulky: &["flags", "vulnerabilities"] }
    }

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Self::Output, Failure> {
        context.read(cpu::read).await
    }
}
