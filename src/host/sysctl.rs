//! Kernel parameters. A caller's prefix only selects among the names that a walk finds; it is never opened as a path.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Cause, Host, ReadError};
use crate::answer::Gap;
use crate::text::redact;

const ROOT: &str = "proc/sys";

/// The parameters that most often explain an incident.
const COMMON: [&str; 13] = [
    "fs.file-max",
    "fs.file-nr",
    "kernel.panic",
    "kernel.panic_on_oops",
    "kernel.pid_max",
    "kernel.threads-max",
    "net.core.somaxconn",
    "net.ipv4.ip_forward",
    "net.ipv4.ip_local_port_range",
    "vm.max_map_count",
    "vm.overcommit_memory",
    "vm.panic_on_oom",
    "vm.swappiness",
];

/// Entering the first triggers an automount. Reading the others makes the kernel do something.
const NEVER_TOUCHED: [&str; 3] = ["fs.binfmt_misc", "vm.stat_refresh", "kernel.random.uuid"];
/// The first three are commands, with no value. Reading the others writes a warning to the kernel log.
const SKIPPED_ENDINGS: [&str; 5] =
    [".flush", ".drop_caches", ".compact_memory", ".base_reachable_time", ".retrans_time"];

/// The parameters that belong to a namespace. The kernel gives their values for the reader's own namespace, even
/// through the host's /proc.
const NAMESPACED: [(&str, &[&str]); 3] = [
    ("net", &["net."]),
    ("uts", &["kernel.hostname", "kernel.domainname"]),
    ("ipc", &["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."]),
];

/// The kernel's own counts and states, which no one sets.
const VOLATILE: [&str; 19] = [
    "dev.cdrom.info",
    "fs.aio-nr",
    "fs.dentry-state",
    "fs.file-nr",
    "fs.inode-",
    "fs.nfs.nsm_local_state",
    "fs.quota.",
    "kernel.hung_task_detect_count",
    "kernel.hung_task_warnings",
    "kernel.ns_last_pid",
    "kernel.osrelease",
    "kernel.pty.nr",
    "kernel.random.",
    "kernel.sched_domain.",
    "kernel.spl.",
    "kernel.version",
    "net.netfilter.nf_conntrack_count",
    "sunrpc.transports",
    "vm.nr_pdflush_threads",
];

pub struct Parameter {
    /// The name with dots, as sysctl prints it. A dot in an interface's name becomes a slash.
    pub name: String,
    path: PathBuf,
}

pub fn common() -> Vec<Parameter> {
    COMMON.map(Parameter::named).into()
}

/// Returns the parameters sorted by name, or `None` if /proc/sys could not be searched.
pub fn starting_with(host: &Host, prefix: &str) -> Option<Vec<Parameter>> {
    let mut found = Vec::new();
    let prefix = comparable(prefix.trim().trim_start_matches("/proc/sys/").trim_end_matches('*'));
    let gaps = || host.gaps.borrow().len();
    let before = gaps();
    host.known("sysctl", walk(host, Path::new(ROOT), "", &prefix, &|_| false, &mut found))?;
    let is_partial = gaps() > before;
    if is_partial {
        // A snap may read some parameters whose directory it may not list.
        found.extend(common().into_iter().filter(|known| known.name.starts_with(&prefix)));
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found.dedup_by(|a, b| a.name == b.name);
    Some(found).filter(|found| !found.is_empty() || !is_partial)
}

/// Lists the parameters that are settings and not counters. Those of single interfaces are left out, since a host may
/// have thousands.
pub fn settings(host: &Host) -> Option<Vec<Parameter>> {
    let is_of_interface = |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
        ["net", _, "conf" | "neigh", interface] => !matches!(interface, "all" | "default"),
        _ => false,
    };
    let skips = |name: &str| VOLATILE.iter().any(|prefix| name.starts_with(prefix)) || is_of_interface(name);
    let mut found = Vec::new();
    host.known("sysctl", walk(host, Path::new(ROOT), "", "", &skips, &mut found))?;
    Some(found)
}

fn comparable(name: &str) -> String {
    name.replace('/', ".").to_lowercase()
}

fn walk(
    host: &Host,
    directory: &Path,
    parent: &str,
    prefix: &str,
    skips: &dyn Fn(&str) -> bool,
    found: &mut Vec<Parameter>,
) -> Result<(), ReadError> {
    for entry in host.list(directory)? {
        let name = parent.to_owned() + &entry.name.to_string_lossy().replace('.', "/");
        let path = directory.join(&entry.name);
        if NEVER_TOUCHED.contains(&name.as_str())
            || SKIPPED_ENDINGS.iter().any(|ending| name.ends_with(ending))
            || skips(&name)
        {
            continue;
        }
        let is_under_prefix = comparable(&name).starts_with(prefix);
        if entry.is_dir && (is_under_prefix || prefix.starts_with(&(comparable(&name) + "."))) {
            host.known_of(
                "the parameters",
                "directories",
                &name,
                walk(host, &path, &format!("{name}."), prefix, skips, found),
            );
        } else if is_under_prefix {
            found.push(Parameter { name, path });
        }
    }
    Ok(())
}

impl Parameter {
    /// The name is `'static` so that a caller's text can never become a path.
    pub fn named(name: &'static str) -> Self {
        Self { name: name.to_owned(), path: Path::new(ROOT).join(name.replace('.', "/")) }
    }

    /// Parses the first `N` numbers of the parameter's value.
    pub fn numbers<T: FromStr, const N: usize>(&self, host: &Host) -> Option<[T; N]> {
        let words: Vec<T> = self.value(host)?.split_whitespace().take(N).map_while(|word| word.parse().ok()).collect();
        let numbers = words.try_into().ok();
        if numbers.is_none() {
            host.note(Gap::malformed(
                &self.name,
                format!("{} is not a number", self.name),
                host.fix(&Cause::Malformed),
            ));
        }
        numbers
    }

    pub fn value(&self, host: &Host) -> Option<String> {
        // tcp_fastopen_key, stable_secret and netdev_rss_key are not read at all.
        if redact::is_secret_name(&self.name) {
            return Some(redact::REDACTED.to_owned());
        }
        let namespace =
            NAMESPACED.iter().find(|(_, prefixes)| prefixes.iter().any(|prefix| self.name.starts_with(prefix)));
        if let Some((kind, _)) =
            namespace.filter(|(kind, _)| host.machine.has_kernel_proc && !host.shares_namespace(kind))
        {
            let fix = format!("run FleetMind in the host's {kind} namespace");
            host.note_of("sysctls", &self.name, Gap::denied("the value", "only this container's can be read", fix));
            return None;
        }
        match host.text(&self.path) {
            // The kernel answers EIO for a parameter that has never been set.
            Err(ReadError { cause: Cause::Failed(rustix::io::Errno::IO), .. }) => None,
            result => {
                let text = host.known_of("the value", "sysctls", &self.name, result)?;
                Some(redact::text(&text.replace('\t', " ")).into_owned())
            }
        }
    }
}
