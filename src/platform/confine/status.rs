//! How a process is confined, as the kernel has it.

use std::io::Read;
use std::{fmt, fs};

use nix::unistd::User;
use procfs::process::Process;
use rustix::thread::CapabilitySet;
use serde::Serialize;

const FILTER_MODE: u32 = 2;

#[derive(Serialize)]
pub struct Status {
    pid: i32,
    uid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    capabilities: Vec<String>,
    no_new_privs: bool,
    seccomp: bool,
    /// Its AppArmor profile or SELinux context.
    #[serde(skip_serializing_if = "Option::is_none")]
    security_label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<String>,
}

impl Status {
    pub fn own() -> Option<Self> {
        Self::of(&Process::myself().ok()?)
    }

    /// The other FleetMind processes on this machine.
    pub fn of_others() -> Vec<Self> {
        let is_other = |process: &Process| {
            process.pid as u32 != std::process::id()
                && fs::read(format!("/proc/{}/comm", process.pid))
                    .is_ok_and(|name| matches!(&name[..], b"fleetmind\n" | b"fleetmind-help\n"))
        };
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        processes.filter(is_other).filter_map(|process| Self::of(&process)).collect()
    }

    fn of(process: &Process) -> Option<Self> {
        let status = process.status().ok().filter(|status| !status.state.starts_with('Z'))?;
        let mut label = String::new();
        let has_label =
            process.open_relative("attr/current").is_ok_and(|mut file| file.read_to_string(&mut label).is_ok());
        let label = label.trim_end_matches(['\0', '\n']);
        let cgroups = process.cgroups().into_iter().flatten();
        let held = CapabilitySet::from_bits_retain(status.capprm);
        Some(Self {
            pid: process.pid,
            uid: status.euid,
            user: User::from_uid(status.euid.into()).ok().flatten().map(|user| user.name),
            capabilities: held.iter_names().map(|(name, _)| name.to_lowercase()).collect(),
            no_new_privs: status.nonewprivs == Some(1),
            seccomp: status.seccomp == Some(FILTER_MODE),
            security_label: (has_label && !matches!(label, "" | "unconfined" | "kernel")).then(|| label.to_owned()),
            service: cgroups
                .filter_map(|group| Some(group.pathname.rsplit('/').next()?.to_owned()))
                .find(|unit| unit.ends_with(".service")),
        })
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_ref().map_or_else(|| format!("uid {}", self.uid), Clone::clone);
        let capabilities = match self.capabilities.len() {
            0 => "no capabilities".to_owned(),
            1..=3 => self.capabilities.join(", "),
            count => format!("{count} capabilities"),
        };
        let parts = [
            Some(format!("{user} with {capabilities}")),
            self.no_new_privs.then(|| "no-new-privs".to_owned()),
            Some(if self.seccomp { "seccomp filter" } else { "no seccomp filter" }.to_owned()),
            self.security_label.as_ref().map(|label| format!("profile {label}")),
            self.service.as_ref().map(|service| format!("in {service}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}
