//! The processes that may use certificates, and which config each service has.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::answer::Gap;
use crate::host::process::{self, Stat};
use crate::host::{Host, optional};

const MAX_INSTANCES: usize = 32;

/// A process of the host itself, whose parent is another program. Its workers are left out.
pub(super) struct Process {
    pub pid: u32,
    pub name: Box<str>,
    /// They are not redacted.
    pub arguments: Vec<String>,
}

impl Process {
    pub fn working_directory(&self, host: &Host) -> Option<PathBuf> {
        host.link(format!("proc/{}/cwd", self.pid)).ok()
    }

    /// The arguments of a program that has rewritten them as one line, as nginx does.
    pub fn words(&self) -> Vec<String> {
        match &self.arguments[..] {
            [line] => line.split_whitespace().map(str::to_owned).collect(),
            arguments => arguments.to_vec(),
        }
    }

    /// Resolves a path among the arguments.
    pub fn path(&self, host: &Host, path: &str) -> Option<PathBuf> {
        let base = if path.starts_with('/') { "/".into() } else { self.working_directory(host)? };
        Some(base.join(path).components().collect())
    }
}

/// Those of root and of the system's accounts come first, so that a user's cannot crowd them out.
pub(super) fn processes(host: &Host) -> Vec<Process> {
    let pids = host.known("the certificates that processes name", process::pids(host)).unwrap_or_default();
    process::note_if_hidden(host, &pids);
    let stats: HashMap<u32, Stat> = pids.iter().filter_map(|pid| Some((*pid, Stat::read(host, *pid).ok()?))).collect();
    let is_first =
        |stat: &&Stat| !stat.is_kernel_thread && stats.get(&stat.ppid).is_none_or(|parent| parent.name != stat.name);
    let describe = |stat: &Stat| {
        let arguments = optional(process::arguments(host, stat));
        let arguments = host.known_of("the arguments", "processes", format_args!("pid {}", stat.pid), arguments)??;
        Some(Process { pid: stat.pid, name: stat.name.clone(), arguments })
    };
    let of_host = stats.values().filter(is_first).filter(|stat| !process::is_in_container(host, stat.pid));
    let mut all: Vec<Process> = of_host.filter_map(describe).collect();
    all.sort_by_cached_key(|each| (process::real_uid(host, each.pid).unwrap_or(u32::MAX), each.pid));
    all
}

/// Pairs each running instance of a service with its configs, which are the `usual` ones unless `named` finds others in
/// its arguments. A usual config that no instance has is listed too: a missing certificate may be why none runs.
pub(super) fn with_configs<'p>(
    host: &Host,
    processes: &'p [Process],
    programs: &[&str],
    usual: Vec<PathBuf>,
    named: impl Fn(&Process) -> Vec<PathBuf>,
) -> Vec<(Option<&'p Process>, PathBuf)> {
    let mut running = processes.iter().filter(|process| programs.contains(&&*process.name));
    let mut all = Vec::new();
    for process in running.by_ref().take(MAX_INSTANCES) {
        let configs = Some(named(process)).filter(|named| !named.is_empty()).unwrap_or_else(|| usual.clone());
        all.extend(configs.into_iter().take(MAX_INSTANCES).map(|config| (Some(process), config)));
    }
    if let Some(Process { name, .. }) = running.next() {
        let why = format!("more than {MAX_INSTANCES} instances of it run");
        host.note(Gap::truncated(format!("some certificates of {name}"), why, "look at their configs on the host"));
    }
    let unused: Vec<_> = usual.into_iter().filter(|config| all.iter().all(|(_, used)| used != config)).collect();
    all.extend(unused.into_iter().map(|config| (None, config)));
    all
}
