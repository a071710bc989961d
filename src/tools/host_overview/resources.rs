//! How busy the CPU, the memory and the disks are, and which control groups are at a limit.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::leads::{Leads, Urgency};
use super::output::name;
use crate::checks::{percent, rows_where};
use crate::host::cgroup::{self, Group};
use crate::host::load::{self, Pressure, Pressures};
use crate::host::{Host, block, memory, rounded};
use crate::text::readable;

const FULL_PERCENT: f64 = 90.0;
const THROTTLED_PERCENT: f64 = 50.0;
const IO_STALLED_PERCENT: f64 = 20.0;

#[derive(Serialize, JsonSchema)]
pub struct Saturation {
    logical_cores: Option<usize>,
    load1: Option<f64>,
    /// The share of all cores that is busy now.
    cpu_busy_percent: Option<f64>,
    /// The share of memory that is not available.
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
    for group in cgroup::list(host, true) {
        check_limits(host, &group, leads);
    }

    let share = |part: Option<u64>, whole: Option<u64>| percent(part? as f64, whole? as f64);
    let stalled = |of: fn(&Pressures) -> &Option<Pressure>| Some(of(load.pressure.as_ref()?).as_ref()?.some.avg10);
    let saturation = Saturation {
        logical_cores: load.logical_cores,
        load1: load.load1,
        cpu_busy_percent: load.cpu.as_ref().map(|cpu| rounded(cpu.user_percent + cpu.system_percent, 1)),
        memory_used_percent: share(memory.used_bytes, memory.total_bytes),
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
        if let Some(used) = at_least(self.memory_used_percent, FULL_PERCENT) {
            leads.saturated(
                Urgency::Load,
                "memory",
                format!("{used}% of memory is used"),
                ("list_processes", top("rss_bytes")),
            );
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

fn check_limits(host: &Host, group: &Group, leads: &mut Leads) {
    let mut add_lead = |kind, message: String| {
        let (path, owner) = (group.path(), group.owner());
        let message = format!("{} {message}", owner.container.or(owner.unit).as_ref().unwrap_or(&path));
        leads.saturated(Urgency::Culprit, kind, message, ("list_cgroups", rows_where("path", &path)));
    };
    // FleetMind's own group is skipped, since this very call can use up its quota.
    if let Some(share) = group.throttled_percent().filter(|share| *share >= THROTTLED_PERCENT)
        && !group.is_own(host)
    {
        add_lead("cpu_quota", format!("is throttled by its CPU quota in {share}% of periods"));
    }
    // Only anonymous memory counts, since the page cache grows to fill any limit and is reclaimed when needed.
    if let Some(limit) = group.memory_max_bytes(host)
        && let Some(share) = group.anonymous_bytes(host).and_then(|used| percent(used as f64, limit as f64))
        && share >= FULL_PERCENT
    {
        add_lead("memory_limit", format!("uses {share}% of its memory limit of {}", readable::bytes(limit as f64)));
    }
    if let Some(limit) = group.pids_max(host)
        && let Some(count) = group.pids(host).filter(|count| percent(*count as f64, limit as f64) >= Some(FULL_PERCENT))
        // systemd holds some of its own services to one task.
        && limit > 1
    {
        add_lead("pids_limit", format!("has {count} of its {limit} tasks"));
    }
}
