//! The processors: /proc/cpuinfo, and topology, frequencies and vulnerabilities from sysfs.

mod arm;
mod cpuinfo;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

use super::Host;
use super::device::Device;
use crate::answer::{Fix, Gap};

const CPUS: &str = "sys/devices/system/cpu";

#[derive(Default, Serialize, JsonSchema)]
pub struct Cpu {
    /// Cores of different kinds are joined by ` + `.
    pub model: Option<String>,
    pub vendor: Option<String>,
    /// ARM's code for the designer.
    pub implementer: Option<String>,
    /// ARM's code for the core.
    pub part: Option<String>,
    /// Hardware threads that are online.
    pub logical_cores: Option<usize>,
    pub physical_cores: Option<usize>,
    pub sockets: Option<usize>,
    pub min_mhz: Option<f64>,
    pub max_mhz: Option<f64>,
    pub flags: Option<Vec<String>>,
    /// The kernel's verdict on each known hardware vulnerability.
    pub vulnerabilities: Option<BTreeMap<String, String>>,
}

pub fn read(host: &Host) -> Cpu {
    let mut cpu = host.known("model and flags", host.text("proc/cpuinfo")).map_or_else(Cpu::default, |text| {
        let cpu = cpuinfo::parse(&text);
        if cpu.model.is_none() {
            host.note(Gap::absent("model", "/proc/cpuinfo does not name it", Fix::NONE));
        }
        cpu
    });
    let is_cpu = |cpu: &Device| cpu.name.strip_prefix("cpu").is_some_and(|number| number.parse::<u32>().is_ok());
    let mut cpus = Device::all(host, CPUS, "CPUs");
    cpus.retain(|cpu| is_cpu(cpu) && cpu.flag(host, "online") != Some(false));

    // Cores and sockets are counted by their sibling lists, which are unique on every architecture. Package and core
    // ids are only a fallback, since they can be -1, or repeat between clusters.
    let distinct = |attributes: &[&str]| {
        let of = |cpu: &Device| attributes.iter().map(|name| cpu.text(host, &format!("topology/{name}"))).collect();
        let values: BTreeSet<Vec<String>> = cpus.iter().map(of).collect::<Option<_>>()?;
        Some(values.len()).filter(|count| *count > 0)
    };
    let cores = distinct(&["thread_siblings_list"]).or_else(|| distinct(&["physical_package_id", "core_id"]));
    let sockets = distinct(&["core_siblings_list"]).or_else(|| distinct(&["physical_package_id"]));
    cpu.logical_cores = cpu.logical_cores.or(Some(cpus.len()).filter(|count| *count > 0));
    cpu.physical_cores = cores.or(cpu.physical_cores);
    cpu.sockets = sockets.or(cpu.sockets);
    if cpu.physical_cores.is_none() || cpu.sockets.is_none() {
        host.note(Gap::absent("physical_cores and sockets", "the kernel gives no topology", Fix::NONE));
    }

    let mhz =
        |name: &'static str| cpus.iter().filter_map(move |cpu| Some(cpu.number::<u32>(host, name)? as f64 / 1000.0));
    cpu.min_mhz = mhz("cpufreq/cpuinfo_min_freq").reduce(f64::min);
    cpu.max_mhz = mhz("cpufreq/cpuinfo_max_freq").reduce(f64::max);
    if cpu.max_mhz.is_none() {
        host.note(Gap::absent(
            "min_mhz and max_mhz",
            "no frequency driver, as is usual in a virtual machine",
            Fix::NONE,
        ));
    }
    cpu.vulnerabilities = vulnerabilities(host);
    cpu
}

fn vulnerabilities(host: &Host) -> Option<BTreeMap<String, String>> {
    let directory = Device::at(format!("{CPUS}/vulnerabilities").into(), "vulnerabilities");
    let entries = host.known("vulnerabilities", host.list(&directory.path))?;
    let names = entries.iter().map(|entry| entry.name.to_string_lossy());
    Some(names.filter_map(|name| Some((name.to_string(), directory.text(host, &name)?))).collect())
}
