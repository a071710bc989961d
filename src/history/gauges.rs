//! Samples the metrics of the whole host and of its devices. What cannot be read is not recorded.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use fleetmind_actors::history::{Subject, Value};

use super::metric::{self, Metric};
use crate::host::block::DiskCounters;
use crate::host::interface::{self, Interface};
use crate::host::load::{self, CpuTimes};
use crate::host::mount::{self, Mount};
use crate::host::{Host, memory, sensor};

/// This many devices of each kind are recorded: those that have been busiest since boot.
const MAX_DEVICES: usize = 16;
const MAX_FILESYSTEMS: usize = 32;

/// The values of the sample that is being taken.
#[derive(Default)]
pub(super) struct SampleValues(pub Vec<Value>);

impl SampleValues {
    pub fn add_for<const N: usize>(&mut self, subject: Arc<Subject>, values: [(&Metric, Option<f64>); N]) {
        for (metric, value) in values {
            if let Some(value) = value.filter(|value| value.is_finite()) {
                self.0.push(Value { metric: metric.name, subject: subject.clone(), value: value as f32 });
            }
        }
    }

    fn add<const N: usize>(&mut self, subject: &str, values: [(&Metric, Option<f64>); N]) {
        self.add_for(Arc::new(Subject { name: subject.to_owned(), details: String::new() }), values);
    }
}

pub(super) fn amount(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

/// What the next sample's rates start from.
pub(super) struct Counters {
    at: Instant,
    cpu: Option<CpuTimes>,
    disks: Option<DiskCounters>,
    /// Bytes received, bytes sent, and packets lost either way.
    network: HashMap<String, [u64; 3]>,
}

pub(super) fn read(host: &Host, last: Option<&Counters>) -> (Vec<Value>, Counters) {
    let now = Counters {
        at: Instant::now(),
        cpu: load::ticks(host),
        disks: DiskCounters::read(host),
        network: network(host),
    };
    let mut sample = SampleValues::default();
    if let Some(last) = last {
        rates(&mut sample, last, &now);
    }
    levels(&mut sample, host);
    filesystems(&mut sample, host);
    for (chip, celsius) in sensor::hottest_of_each_chip(host).into_iter().take(MAX_DEVICES) {
        sample.add(&chip, [(metric::TEMPERATURE, Some(celsius))]);
    }
    (sample.0, now)
}

/// Whether this is the host's end of a container's virtual link. A host may have hundreds that come and go.
pub(super) fn is_container_link(interface: &Interface) -> bool {
    matches!(interface.kind.as_deref(), Some("veth" | "netkit")) && !interface.name.starts_with("eth")
        || interface.name.starts_with("veth")
}

fn network(host: &Host) -> HashMap<String, [u64; 3]> {
    let counted = |interface: Interface| {
        let [_, _, rx_bytes, tx_bytes, lost @ ..] = interface.counters;
        Some((interface.name, [rx_bytes?, tx_bytes?, lost.into_iter().flatten().fold(0, u64::saturating_add)]))
    };
    let interfaces = interface::list(host).into_iter().filter(|interface| !is_container_link(interface));
    let mut all: Vec<_> = interfaces.filter_map(counted).filter(|(_, counters)| *counters != [0; 3]).collect();
    all.sort_by_key(|(_, [rx, tx, _])| Reverse(rx.saturating_add(*tx)));
    all.into_iter().take(MAX_DEVICES).collect()
}

fn rates(sample: &mut SampleValues, last: &Counters, now: &Counters) {
    let seconds = (now.at - last.at).as_secs_f64();
    if let Some(cpu) = now.cpu.as_ref().zip(last.cpu.as_ref()).and_then(|(now, last)| now.use_since(last)) {
        sample.add(
            "",
            [
                (metric::CPU_BUSY, Some((cpu.user_percent + cpu.system_percent).min(100.0))),
                (metric::CPU_USER, Some(cpu.user_percent)),
                (metric::CPU_SYSTEM, Some(cpu.system_percent)),
                (metric::CPU_IOWAIT, Some(cpu.iowait_percent)),
                (metric::CPU_STEAL, Some(cpu.steal_percent)),
            ],
        );
    }
    let disks = now.disks.as_ref().zip(last.disks.as_ref());
    for (name, disk) in disks.into_iter().flat_map(|(now, last)| now.rates_since(last, seconds)).take(MAX_DEVICES) {
        let latencies = [disk.read_latency_seconds, disk.write_latency_seconds];
        sample.add(
            name,
            [
                (metric::DISK_READ, amount(Some(disk.read_bytes_per_second))),
                (metric::DISK_WRITE, amount(Some(disk.write_bytes_per_second))),
                (metric::DISK_UTILIZATION, Some(disk.utilization_percent)),
                (metric::DISK_LATENCY, latencies.into_iter().flatten().reduce(f64::max)),
            ],
        );
    }
    let mut interfaces: Vec<_> = now.network.iter().collect();
    interfaces.sort();
    for (name, counters) in interfaces {
        // If a counter has fallen, the interface was replaced by a new one of the same name.
        let rate = |at: usize| Some(counters[at].checked_sub(last.network.get(name)?[at])? as f64 / seconds);
        sample.add(
            name,
            [(metric::NETWORK_RX, rate(0)), (metric::NETWORK_TX, rate(1)), (metric::NETWORK_ERRORS, rate(2))],
        );
    }
}

fn levels(sample: &mut SampleValues, host: &Host) {
    let load = load::averages(host).unwrap_or_default();
    let memory = memory::read(host);
    let pressure = |resource| load::pressure(host, resource).map(|pressure| pressure.some.avg10);
    sample.add(
        "",
        [
            (metric::LOAD, load.load1),
            (metric::TASKS, amount(load.total_tasks)),
            (metric::OPEN_FILES, amount(load::file_handles(host).map(|handles| handles.open))),
            (metric::MEMORY_USED, amount(memory.used_bytes)),
            (metric::MEMORY_USED_PERCENT, memory.used_percent),
            (metric::MEMORY_AVAILABLE, amount(memory.available_bytes)),
            (metric::SWAP_USED, amount(memory.swap_used_bytes.filter(|_| memory.swap_total_bytes > Some(0)))),
            (metric::CPU_PRESSURE, pressure("cpu")),
            (metric::MEMORY_PRESSURE, pressure("memory")),
            (metric::IO_PRESSURE, pressure("io")),
        ],
    );
}

/// Whether a container runtime or a login session mounts this only for as long as it runs.
pub(super) fn is_transient(mount: &Mount) -> bool {
    let (fstype, path) = (mount.entry.fstype.as_str(), &mount.entry.path);
    let is_runtimes =
        ["/run", "/var/lib", "/var/snap"].iter().any(|top| path.parent().is_some_and(|parent| parent.starts_with(top)));
    (fstype == "overlay" && path.parent().is_some()) || (matches!(fstype, "tmpfs" | "ramfs") && is_runtimes)
}

fn filesystems(sample: &mut SampleValues, host: &Host) {
    let mut mounts = mount::list(host, false);
    // Remote filesystems are skipped. Asking one all day would load its server, and keep an automount from ever
    // expiring.
    mounts.retain(|mount| {
        let is_fixed = mount.is_image() || mount.entry.is_read_only() || mount.entry.fstype == "autofs";
        !(is_fixed || mount.entry.is_covered || mount.is_remote() || is_transient(mount))
    });
    mounts.sort_by_key(Mount::preference_rank);
    let mut devices = Vec::new();
    for mount in &mounts {
        if devices.contains(&&mount.entry.device) || devices.len() == MAX_FILESYSTEMS {
            continue;
        }
        devices.push(&mount.entry.device);
        let Some(usage) = mount.usage(host) else { continue };
        let (used, available) = (usage.used_bytes as f64, usage.available_bytes as f64);
        sample.add(
            &mount.entry.path.to_string_lossy(),
            [
                (metric::FILESYSTEM_USED, Some(used * 100.0 / (used + available))),
                (metric::FILESYSTEM_AVAILABLE, Some(available)),
                (metric::FILESYSTEM_INODES, amount(usage.inodes_used_percent)),
            ],
        );
    }
}
