//! What to do about a source that may not be read, which depends on how this process is confined.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::thread::{CapabilitySet, capabilities};

use super::Host;
use super::program::{self, Argument, Ending, Program};
use crate::platform::snap::Snap;

/// Asking snapd starts a program, and a scan of processes meets thousands of denials.
const PLUGS_KEPT_FOR: Duration = Duration::from_secs(10);

pub(super) const NEVER_IN_A_SNAP: &str = "none: a snap's confinement does not allow it, though the deb's does";

/// It is the one that grants CAP_DAC_OVERRIDE.
const FOR_ROOTS_FILES: &str = "log-observe";

/// The start of a source's name, and the plug that opens it, if any does. The first that fits counts.
const PLUG_OF: &[(&str, Option<&str>)] = &[
    // It is the one that grants CAP_SYSLOG.
    ("/dev/kmsg", Some("kernel-module-observe")),
    ("/etc/fstab", Some("mount-observe")),
    ("/proc/PID/cwd", None),
    ("/proc/PID/exe", None),
    ("/proc/PID/fd", Some(FOR_ROOTS_FILES)),
    ("/proc/PID/io", None),
    ("/proc/PID/limits", None),
    ("/proc/PID/mount", Some("mount-observe")),
    ("/proc/PID/net", Some("network-observe")),
    ("/proc/PID/oom_score_adj", None),
    ("/proc/modules", Some("kernel-module-observe")),
    ("/proc/net", Some("network-observe")),
    ("/proc/swaps", Some("mount-observe")),
    ("/proc/sys/kernel/panic", Some("system-observe")),
    ("/proc/sys/net", Some("network-observe")),
    ("/proc/sys/vm/max_map_count", Some("system-observe")),
    ("/proc/sys/vm/panic_on_oom", Some("system-observe")),
    ("/proc/sys/vm/swappiness", Some("system-observe")),
    ("/proc/sys/", None),
    ("/proc/sys", Some("network-observe")),
    ("/proc/", Some("system-observe")),
    ("/run/dbus", Some("system-observe")),
    ("/run/log", Some("log-observe")),
    ("/run/udev", Some("hardware-observe")),
    ("/sys/fs", None),
    ("/sys/kernel", None),
    ("/sys/module", Some("kernel-module-observe")),
    ("/sys/", Some("hardware-observe")),
    ("/var/lib/snapd/hostfs/etc/os-release", Some("system-observe")),
    ("/var/lib/snapd/hostfs/usr/lib/os-release", Some("system-observe")),
    ("/var/log", Some("log-observe")),
    ("netlink", Some("network-observe")),
];

/// What snapd last said, and when.
#[derive(Default)]
pub(super) struct ConnectedPlugs(Mutex<Option<(Instant, Option<Vec<String>>)>>);

fn plug_of(source: &str) -> Option<&'static str> {
    let is_process = |name: &str| name == "self" || name.parse::<u32>().is_ok();
    let of_process =
        source.strip_prefix("/proc/").and_then(|rest| rest.split_once('/')).filter(|(id, _)| is_process(id));
    let source = of_process.map_or_else(|| source.to_owned(), |(_, file)| format!("/proc/PID/{file}"));
    PLUG_OF.iter().find(|(start, _)| source.starts_with(start))?.1
}

fn may_read_any_file() -> bool {
    let either = CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(either))
}

impl Host<'_> {
    /// The fix for a denial of `source`. `for_a_user` is the one for an ordinary user outside the snap.
    pub(super) fn fix_denial(&self, source: &str, for_a_user: &str) -> String {
        if let Some(connect) = self.connect_command(source) {
            return connect;
        }
        match (Snap::current(), may_read_any_file()) {
            (Some(_), false) if plug_of(source).is_some() => {
                return self.command_for(FOR_ROOTS_FILES).unwrap_or_else(|| "use sudo".to_owned());
            }
            (Some(_), _) => NEVER_IN_A_SNAP,
            (None, _) if rustix::process::geteuid().is_root() => {
                "a container's limits or a security module forbid it even to root; allow it there"
            }
            (None, true) => "a server does not keep root, which this needs; use `sudo fleetmind call` on the host",
            (None, false) => for_a_user,
        }
        .to_owned()
    }

    /// In the snap, if the plug that opens `source` is not connected.
    pub(super) fn connect_command(&self, source: &str) -> Option<String> {
        self.command_for(plug_of(source)?)
    }

    fn command_for(&self, plug: &str) -> Option<String> {
        let command = format!("sudo snap connect {}:{plug}", Snap::current()?.name);
        match self.is_connected(plug) {
            Some(is_connected) => (!is_connected).then_some(command),
            None => Some(format!("if it is not yet connected: {command}")),
        }
    }

    fn is_connected(&self, plug: &str) -> Option<bool> {
        let kept = || self.machine.plugs.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept().as_ref().is_none_or(|(at, _)| at.elapsed() > PLUGS_KEPT_FOR) {
            let plugs = self.ask_snapd();
            *kept() = Some((Instant::now(), plugs));
        }
        Some(kept().as_ref()?.1.as_ref()?.iter().any(|connected| connected == plug))
    }

    fn ask_snapd(&self) -> Option<Vec<String>> {
        let mut plugs = Vec::new();
        let keep = |line: &[u8]| {
            plugs.push(String::from_utf8_lossy(line).into_owned());
            ControlFlow::Continue(())
        };
        // The call's own work matters more than this advice.
        let give_up = Instant::now() + self.time_left() / 2;
        let arguments = ["is-connected", "--list"].map(Argument::Fixed);
        let run = program::run(Program::Snapctl, &arguments, || Instant::now() < give_up, keep).ok()?;
        (run.ending == Ending::Exited(Some(0))).then_some(plugs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plug_is_named_only_if_it_would_help() {
        for (source, plug) in [
            ("/proc/17/cmdline", Some("system-observe")),
            ("/proc/17/io", None),
            ("/proc/self/mountinfo", Some("mount-observe")),
            ("/proc/sys/net/ipv4/ip_forward", Some("network-observe")),
            ("/proc/sys/kernel/tainted", None),
            ("/sys/fs/cgroup/init.scope/cpu.stat", None),
            ("/sys/class/hwmon/hwmon0/name", Some("hardware-observe")),
            ("/etc/shadow", None),
        ] {
            assert_eq!(plug_of(source), plug, "{source}");
        }
    }
}
