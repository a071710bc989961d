//! How busy the CPU, the memory and the disks are, and which control groups are at a limit.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::leads::{Leads, List, Urgency};
use super::output::name;
use crate::checks::percent;
use crate::checks::signs::groups;
use crate::host::load::{self, Pressure, Pressures};
use crate::host::{Host, block, cgroup, memory, rounded};

const FULL_PERCENT: f64 = 90.0;
const IO_STALLED_PERCENT: f64 = 20.0;

#[derive(Serialize, JsonSchema)]
pub struct Saturation {
    logical_cores: Option<usize>,
    load1: Option<f64>,
    /// The share of all cores that is busy now.
    cpu_busy_percent: Option<f64>,
    /// The share of the memory for programs that is not available, as the check memory counts it.
    memory_used_percent: Option<f64>,
    swap_used_percent: Option<f64>,
    /// The share of the last 10 seconds in which some task waited for this.
    cpu_pressure_percent: Option<f64>,
    memory_pressure_percent: Option<f64>,
    io_pressure_percent: Option<f64>,
    busiest_disk: Option<String>,
    disk_utilization_percent: Option<f64>,
}

pub fn read(host: &Host, leads: &mut Leads) -> Saturation {
    // These take the first samples, so that the rates of groups, CPU and disks share one wait.
    cgroup::list(host, false);
    load::take_baseline(host);
    let disk = block::busiest(host);
    let load = load::read(host);
    let memory = memory::read(host);
    leads.add_signs(List::Saturated, groups::of(host, &cgroup::list(host, true)));

    let share = |part: Option<u64>, whole: Option<u64>| percent(part? as f64, whole? as f64);
    let stalled = |of: fn(&Pressures) -> &Option<Pressure>| Some(of(load.pressure.as_ref()?).as_ref()?.some.avg10);
    let saturation = Saturation {
        logical_cores: load.logical_cores,
        load1: load.load1,
        cpu_busy_percent: load.cpu.as_ref().map(|cpu| rounded(cpu.user_percent + cpu.system_percent, 1)),
        memory_used_percent: memory.usable(host).map(memory::Usable::used_percent),
        swap_used_percent: share(memory.swap_used_bytes, memory.swap_total_bytes),
        cpu_pressure_percent: stalled(|all| &all.cpu),
        memory_pressure_percent: stalled(|all| &all.memory),
        io_pressure_percent: stalled(|all| &all.io),
        disk_utilization_percent: disk.as_ref().map(|(_, percent)| *percent),
        busiest_disk: disk.filter(|(_, percent)| *percent > 0.0).map(|(disk, _)| name(disk)),
    };
    saturation.check_limits(leads);
    saturation
}

impl Saturation {
    /// A busy host names no culprit, so these leads rank below those that name a process.
    fn check_limits(&self, leads: &mut Leads) {
        let at_least = |value: Option<f64>, least: f64| value.filter(|value| *value >= least);
        let top =
            |field: &str| json!({"sort": format!("-{field}"), "fields": ["pid", "name", "unit", field], "limit": 10});
        if let Some(busy) = at_least(self.cpu_busy_percent, FULL_PERCENT) {
            let call = ("list_processes", top("cpu_percent"));
            leads.saturated(Urgency::Load, "cpu", format!("the cores are {busy}% busy"), call);
        }
        let devices = || ("list_block_devices", json!({"sort": "-utilization_percent", "fields": ["*"], "limit": 3}));
        if let Some((disk, busy)) =
            self.busiest_disk.as_ref().zip(at_least(self.disk_utilization_percent, FULL_PERCENT))
        {
            leads.saturated(Urgency::Load, "disk", format!("{disk} is busy {busy}% of the time"), devices());
        }
        if let Some(stalled) = at_least(self.io_pressure_percent, IO_STALLED_PERCENT) {
            leads.saturated(Urgency::Load, "io", format!("tasks wait for I/O {stalled}% of the time"), devices());
        }
    }
}
