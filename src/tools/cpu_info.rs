use serde_json::{Map, Value};

use super::kit::{About, Merging, NoArguments, RecordTool, ToolError};
use crate::host::{Host, cpu};

pub struct CpuInfo;

impl RecordTool for CpuInfo {
    const ABOUT: &'static About = &About {
        name: "cpu_info",
        title: "CPU hardware",
        description: "CPU model, vendor, core and socket counts, frequency range, flags and vulnerabilities. Use it \
            for what the hardware is; for how busy it is, use load_info.",
        reads: "/proc/cpuinfo, /sys/devices/system/cpu",
        example: "{}",
    };
    type Arguments = NoArguments;
    type Output = cpu::Cpu;

    fn merging(_: &Map<String, Value>) -> Merging {
        Merging::Whole { bulky: &["flags", "vulnerabilities"] }
    }

    fn run(host: &Host, _: NoArguments) -> Result<Self::Output, ToolError> {
        Ok(cpu::read(host))
    }
}
