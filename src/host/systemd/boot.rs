//! How long each phase of the boot took.

use jiff::Timestamp;
use rustix::time::ClockId;
use schemars::JsonSchema;
use serde::Serialize;

use super::properties::Properties;
use super::{MANAGER, seconds, units};
use crate::host::Host;
use crate::host::clock;

const PROPERTIES: [&str; 9] = [
    "FirmwareTimestampMonotonic",
    "LoaderTimestampMonotonic",
    "InitRDTimestampMonotonic",
    "UserspaceTimestampMonotonic",
    "UserspaceTimestamp",
    "FinishTimestampMonotonic",
    "SecurityStartTimestampMonotonic",
    "SoftRebootsCount",
    "Virtualization",
];
const CONTAINERS: [&str; 11] = [
    "systemd-nspawn",
    "lxc",
    "lxc-libvirt",
    "docker",
    "podman",
    "rkt",
    "wsl",
    "proot",
    "pouch",
    "openvz",
    "container-other",
];

/// A phase that this boot did not have, or that was not measured, is absent.
#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Boot {
    pub finished: Option<bool>,
    /// Until the boot has finished: the units whose jobs are running. Every other job waits on these.
    pub waiting_for: Option<Vec<Job>>,
    /// `full`; or `container` or `soft_reboot`, where the kernel started long before and only userspace counts.
    pub kind: Option<&'static str>,
    pub firmware_seconds: Option<f64>,
    pub loader_seconds: Option<f64>,
    pub kernel_seconds: Option<f64>,
    pub initrd_seconds: Option<f64>,
    pub userspace_seconds: Option<f64>,
    pub total_seconds: Option<f64>,
    pub userspace_started_at: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Job {
    pub unit: String,
    pub running_seconds: Option<f64>,
}

/// When systemd started on the real root, and when it had done all its jobs, on the monotonic clock.
#[derive(Clone, Copy)]
pub(super) struct BootSpan {
    pub userspace: u64,
    pub finish: Option<u64>,
    pub is_soft_reboot: bool,
}

fn manager(host: &Host) -> Option<Properties> {
    Properties::read(host, &[(MANAGER, "Manager")], &PROPERTIES)?.pop()
}

fn span_of(manager: &Properties) -> BootSpan {
    let userspace = manager.microseconds_of("UserspaceTimestampMonotonic").unwrap_or(0);
    let finish = manager.microseconds_of("FinishTimestampMonotonic").filter(|finish| *finish >= userspace);
    BootSpan { userspace, finish, is_soft_reboot: manager.get::<u32>("SoftRebootsCount") > Some(0) }
}

pub(super) fn span(host: &Host) -> Option<BootSpan> {
    manager(host).as_ref().map(span_of)
}

pub fn read(host: &Host) -> Boot {
    let mut boot = manager(host).as_ref().map(phases).unwrap_or_default();
    if boot.finished == Some(false) {
        boot.waiting_for = running_jobs(host);
    }
    boot
}

fn phases(manager: &Properties) -> Boot {
    let BootSpan { userspace, finish, is_soft_reboot } = span_of(manager);
    // In a container, systemd skips setting up the kernel's security modules.
    let is_container = manager.get("SecurityStartTimestampMonotonic") == Some(0u64)
        || manager.text("Virtualization").is_some_and(|name| CONTAINERS.contains(&name.as_str()));
    let kind = match is_soft_reboot {
        true => "soft_reboot",
        _ if is_container => "container",
        _ => "full",
    };
    let own = |name| manager.microseconds_of(name).filter(|_| kind == "full");
    // The firmware's and the loader's timestamps count backwards from the start of the kernel.
    let (firmware, loader, initrd) =
        (own("FirmwareTimestampMonotonic"), own("LoaderTimestampMonotonic"), own("InitRDTimestampMonotonic"));
    let total = |finish: u64| {
        if kind == "full" { finish.saturating_add(firmware.or(loader).unwrap_or(0)) } else { finish - userspace }
    };
    Boot {
        finished: Some(finish.is_some()),
        waiting_for: None,
        kind: Some(kind),
        firmware_seconds: firmware.and_then(|firmware| firmware.checked_sub(loader.unwrap_or(0))).map(seconds),
        loader_seconds: loader.map(seconds),
        kernel_seconds: initrd.or(own("UserspaceTimestampMonotonic")).map(seconds),
        initrd_seconds: initrd.and_then(|initrd| userspace.checked_sub(initrd)).map(seconds),
        userspace_seconds: finish.map(|finish| seconds(finish - userspace)),
        total_seconds: finish.map(total).map(seconds),
        userspace_started_at: manager.time("UserspaceTimestamp").as_ref().map(Timestamp::to_string),
    }
}

fn running_jobs(host: &Host) -> Option<Vec<Job>> {
    let units = units::list(host)?;
    let queued: Vec<_> = units.iter().filter_map(|unit| Some((unit, unit.job.as_ref()?.1.as_str()))).collect();
    let states = Properties::read(host, &queued.iter().map(|(_, job)| (*job, "Job")).collect::<Vec<_>>(), &["State"])?;
    let running = queued.iter().zip(states).filter(|(_, job)| job.text("State").as_deref() == Some("running"));
    let running: Vec<_> = running.map(|((unit, _), _)| unit).collect();
    let objects: Vec<_> = running.iter().map(|unit| (unit.path.as_str(), "Unit")).collect();
    let starts = Properties::read(host, &objects, &["InactiveExitTimestampMonotonic"])?;
    let now = clock::microseconds(ClockId::Monotonic);
    let job = |(unit, start): (&&&units::Unit, Properties)| Job {
        unit: unit.name.clone(),
        running_seconds: start
            .microseconds_of("InactiveExitTimestampMonotonic")
            .map(|start| seconds(now.saturating_sub(start))),
    };
    Some(running.iter().zip(starts).map(job).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manager(userspace: u64, finish: u64) -> Properties {
        Properties::of(&[
            ("FirmwareTimestampMonotonic", 9_000_000),
            ("LoaderTimestampMonotonic", 2_000_000),
            ("InitRDTimestampMonotonic", 1_500_000),
            ("UserspaceTimestampMonotonic", userspace),
            ("FinishTimestampMonotonic", finish),
            ("SecurityStartTimestampMonotonic", userspace + 1),
        ])
    }

    fn durations(boot: &Boot) -> [Option<f64>; 6] {
        let Boot {
            firmware_seconds,
            loader_seconds,
            kernel_seconds,
            initrd_seconds,
            userspace_seconds,
            total_seconds,
            ..
        } = *boot;
        [firmware_seconds, loader_seconds, kernel_seconds, initrd_seconds, userspace_seconds, total_seconds]
    }

    #[test]
    fn the_phases_of_a_full_boot_add_up() {
        assert_eq!(durations(&phases(&manager(4_000_000, 10_000_000))), [7.0, 2.0, 1.5, 2.5, 6.0, 19.0].map(Some));
        let bare =
            Properties::of(&[("UserspaceTimestampMonotonic", 4_000_000), ("FinishTimestampMonotonic", 5_000_000)]);
        assert_eq!(durations(&phases(&bare)), [None, None, Some(4.0), None, Some(1.0), Some(5.0)]);
    }

    #[test]
    fn an_unfinished_boot_has_its_earlier_phases_and_no_total() {
        let boot = phases(&manager(4_000_000, 0));
        assert_eq!(
            (boot.finished, durations(&boot)),
            (Some(false), [Some(7.0), Some(2.0), Some(1.5), Some(2.5), None, None])
        );
    }

    #[test]
    fn an_older_kernel_is_no_part_of_a_soft_reboot_or_a_container() {
        let late = || manager(864_000_000_000, 864_003_000_000);
        for manager in [
            late().with("SoftRebootsCount", 1u32),
            late().with("Virtualization", "lxc"),
            late().with("SecurityStartTimestampMonotonic", 0u64),
        ] {
            assert_eq!(durations(&phases(&manager)), [None, None, None, None, Some(3.0), Some(3.0)]);
        }
    }
}
