//! The host's identity.

use std::time::Instant;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Cause, Host, Machine, ReadError, WatchKey, Watchdog, clock, virtualization};

#[derive(Serialize, JsonSchema)]
pub struct System {
    pub hostname: Option<String>,
    pub kernel_release: Option<String>,
    /// As `uname -m` prints it.
    pub architecture: Option<String>,
    /// From os-release.
    pub os: Option<Os>,
    /// Time since boot, suspend included.
    pub uptime_seconds: Option<f64>,
    /// Changes at every boot.
    pub boot_id: Option<String>,
    /// The container or else the hypervisor, named as systemd-detect-virt names it; `none` on bare metal.
    pub virtualization: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Os {
    pub id: Option<String>,
    pub name: Option<String>,
    pub version_id: Option<String>,
    pub pretty_name: Option<String>,
}

pub fn read(host: &Host) -> System {
    System {
        hostname: host.known("hostname", hostname(host)),
        kernel_release: host.known("kernel_release", host.text("proc/sys/kernel/osrelease")),
        architecture: host.known("architecture", architecture(host)),
        os: host.known("os", os_release(host)),
        uptime_seconds: host.known("uptime_seconds", uptime_seconds(host)),
        boot_id: host.known("boot_id", boot_id(host)),
        virtualization: virtualization::detect(host),
    }
}

/// The hostname, for naming this node at start-up, when there is no watchdog yet.
pub fn own_name(machine: &Machine) -> Option<String> {
    struct Unwatched;
    impl Watchdog for Unwatched {
        fn watch(&self, _: WatchKey, read: &mut dyn FnMut()) -> Result<(), Cause> {
            read();
            Ok(())
        }

        fn is_cancelled(&self) -> bool {
            false
        }
    }
    hostname(&Host::new(machine, &Unwatched, Instant::now())).ok()
}

pub fn hostname(host: &Host) -> Result<String, ReadError> {
    let configured = || {
        let is_name = |line: &&str| !line.is_empty() && !line.starts_with('#');
        host.parsed("etc/hostname", |text| text.lines().map(str::trim).find(is_name).map(str::to_owned))
    };
    // Even through the host's /proc, the kernel gives a container its own name.
    if host.machine.has_kernel_proc && !host.shares_namespace("uts") {
        return configured();
    }
    host.text("proc/sys/kernel/hostname").or_else(|error| configured().map_err(|_| error))
}

fn architecture(host: &Host) -> Result<String, ReadError> {
    if host.machine.has_kernel_proc {
        return Ok(rustix::system::uname().machine().to_string_lossy().into_owned());
    }
    host.text("proc/sys/kernel/arch")
}

pub fn boot_id(host: &Host) -> Result<String, ReadError> {
    host.text("proc/sys/kernel/random/boot_id")
}

pub fn uptime_seconds(host: &Host) -> Result<f64, ReadError> {
    host.parsed("proc/uptime", |text| text.split_whitespace().next()?.parse().ok().filter(|up: &f64| up.is_finite()))
}

/// The time is to the millisecond on a running kernel, and otherwise to the second.
pub fn boot_time(host: &Host) -> Result<Timestamp, ReadError> {
    let whole_second = host.parsed("proc/stat", |text| {
        Timestamp::from_second(text.lines().find_map(|line| line.strip_prefix("btime "))?.trim().parse().ok()?).ok()
    })?;
    let by_clocks = host.machine.has_kernel_proc.then(clock::boot_time).flatten();
    Ok(by_clocks.filter(|time| time.as_second() == whole_second.as_second()).unwrap_or(whole_second))
}

fn os_release(host: &Host) -> Result<Os, ReadError> {
    let text = match host.text_on_host("etc/os-release") {
        Err(error) if error.is_missing() => host.text_on_host("usr/lib/os-release"),
        result => result,
    };
    Ok(parse_os_release(&text?))
}

/// The file is shell assignments: quotes and escapes are the shell's, and the last one wins.
fn parse_os_release(text: &str) -> Os {
    let value = |key: &str| {
        let raw = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))?;
        Some(shlex::split(raw).map_or_else(|| raw.to_owned(), |words| words.join(" "))).filter(|text| !text.is_empty())
    };
    Os { id: value("ID"), name: value("NAME"), version_id: value("VERSION_ID"), pretty_name: value("PRETTY_NAME") }
}
