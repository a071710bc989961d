//! The processes and control groups that use the most.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fleetmind_actors::history::{Subject, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gauges::{SampleValues, amount};
use super::metric;
use crate::host::Host;
use crate::host::cgroup::{self, Group};
use crate::host::containers::{Names, RememberedNames};
use crate::host::process::{Activity, Stat, Tracked};
use crate::text::redact;

const COMMAND_CHARACTERS: usize = 160;
const MIB: f64 = 1_048_576.0;
/// A host with more control groups than this has them all read only once in a few samples, so that this many are read
/// for each sample on average. In between, only those that are likely to be at the top are read.
const GROUPS_PER_SAMPLE: usize = 300;
const MAX_SAMPLES_BETWEEN_SCANS: usize = 12;

/// What identifies a process or a control group.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Only a control group has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(flatten)]
    pub container_names: Names,
    /// The start of the command line, redacted, from when the process first came to the top.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Identity {
    pub fn of(subject: &Subject) -> Self {
        let stored: Self = serde_json::from_str(&subject.details).unwrap_or_default();
        Self { command: stored.command.as_deref().map(redact::stored_command), ..stored }
    }

    fn to_subject(&self, name: String) -> Arc<Subject> {
        Arc::new(Subject { name, details: serde_json::to_string(self).unwrap_or_default() })
    }
}

/// What the next sample starts from.
#[derive(Default)]
pub(super) struct Counters {
    processes: Option<Activity>,
    /// The subjects by pid. A subject stays the same while its program runs, even if the program rewrites its command
    /// line.
    subjects: HashMap<u32, (Arc<Stat>, Arc<Subject>)>,
    groups: Option<cgroup::Baseline>,
    /// The paths of the groups that have been at the top since all were last read.
    top_groups: BTreeSet<String>,
    samples_since_scan: usize,
    container_names: RememberedNames,
}

pub(super) fn read(host: &Host, last: &Counters) -> (Vec<Value>, Counters) {
    let mut sample = SampleValues::default();
    let mut subjects = last.subjects.clone();
    let mut container_names = last.container_names.clone();
    let mut top_pids = Vec::new();
    let processes = Activity::since(host, last.processes.as_ref());
    if let Some(activity) = &processes {
        subjects.retain(|pid, (stat, _)| activity.find(*pid).is_some_and(|now| now.is_same_program(stat)));
        let measures: [Measure<Tracked>; 4] = [
            (5, 1.0, &|process| process.cpu_percent),
            (5, MIB, &|process| Some(process.rough_rss_bytes())),
            (3, MIB, &|process| Some(process.rss_growth_bytes())),
            (3, 16.0 * 1024.0, &|process| Some(process.io_bytes_per_second?.iter().sum())),
        ];
        for process in leaders(&activity.processes, &measures) {
            top_pids.push(process.stat.pid);
            let (_, subject) = subjects
                .entry(process.stat.pid)
                .or_insert_with(|| (process.stat.clone(), identify(host, process, &mut container_names)));
            sample.add_for(
                subject.clone(),
                [
                    (metric::PROCESS_CPU, process.cpu_percent),
                    (metric::PROCESS_RSS, amount(process.rss_bytes(host))),
                    (metric::PROCESS_READ, process.io_bytes_per_second.map(|[read, _]| read)),
                    (metric::PROCESS_WRITE, process.io_bytes_per_second.map(|[_, written]| written)),
                ],
            );
        }
    }

    let scan_every =
        |baseline: &cgroup::Baseline| baseline.group_count().div_ceil(GROUPS_PER_SAMPLE).min(MAX_SAMPLES_BETWEEN_SCANS);
    let recent_scan = last.groups.as_ref().filter(|baseline| last.samples_since_scan + 1 < scan_every(baseline));
    let (mut groups, baseline, mut top_groups, samples_since_scan) = match recent_scan {
        Some(earlier) => {
            // A group that turns busy shows through its processes, which are all read for every sample.
            let group_of = |pid: &u32| processes.as_ref()?.find(*pid)?.process().cgroup(host)?.path.clone();
            let paths = top_pids.iter().filter_map(group_of).chain(last.top_groups.iter().cloned()).collect();
            let (groups, baseline) = cgroup::some_since(host, earlier, &paths);
            (groups, Some(baseline), last.top_groups.clone(), last.samples_since_scan + 1)
        }
        None => {
            let (groups, baseline) = cgroup::since(host, last.groups.as_ref());
            (groups, baseline, BTreeSet::new(), 0)
        }
    };
    // Only groups without children are ranked, since a parent's figures repeat theirs.
    groups.retain(|group| group.is_leaf() != Some(false) && group.path() != "/");
    let measures: [Measure<Group>; 3] = [
        (4, 1.0, &Group::cpu_percent),
        (4, MIB, &|group| amount(group.memory_bytes(host))),
        (2, 1.0, &Group::throttled_percent),
    ];
    for group in leaders(&groups, &measures) {
        let (path, owner) = (group.path(), group.owner());
        top_groups.insert(path.clone());
        let identity = Identity {
            path: Some(path.clone()),
            container_names: container_names.of(host, &owner),
            unit: owner.unit,
            container: owner.container,
            ..Identity::default()
        };
        sample.add_for(
            identity.to_subject(path),
            [
                (metric::CGROUP_CPU, group.cpu_percent()),
                (metric::CGROUP_MEMORY, amount(group.memory_bytes(host))),
                (metric::CGROUP_THROTTLED, group.throttled_percent()),
            ],
        );
    }
    (sample.0, Counters { processes, subjects, groups: baseline, top_groups, samples_since_scan, container_names })
}

/// How many to take, the least that counts, and what is measured.
type Measure<'a, T> = (usize, f64, &'a dyn Fn(&T) -> Option<f64>);

/// Returns the items that are among the top ones by any measure, in the order of `all`.
fn leaders<'a, T>(all: &'a [T], measures: &[Measure<T>]) -> Vec<&'a T> {
    let mut chosen = BTreeSet::new();
    for (count, least, measure) in measures {
        let measured = all.iter().enumerate().filter_map(|(index, item)| Some((measure(item)?, index)));
        let mut ranked: Vec<_> = measured.filter(|(value, _)| value >= least).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        chosen.extend(ranked.into_iter().take(*count).map(|(_, index)| index));
    }
    chosen.into_iter().map(|index| &all[index]).collect()
}

fn identify(host: &Host, tracked: &Tracked, container_names: &mut RememberedNames) -> Arc<Subject> {
    let process = tracked.process();
    let Stat { pid, name, .. } = &*tracked.stat;
    let cgroup = process.cgroup(host);
    let identity = Identity {
        pid: Some(*pid),
        name: Some(name.to_string()),
        path: None,
        user: process.status(host).and_then(|status| status.uid).map(|uid| host.user_name(uid)),
        unit: cgroup.and_then(|cgroup| cgroup.unit.clone()),
        container: cgroup.and_then(|cgroup| cgroup.container.clone()),
        container_names: cgroup.map(|cgroup| container_names.of(host, cgroup)).unwrap_or_default(),
        command: process.command(host).map(|command| super::survey::clipped(command, COMMAND_CHARACTERS)),
    };
    identity.to_subject(format!("{name}[{pid}]"))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::host::{Cause, Machine, WatchKey, Watchdog};

    #[derive(Default)]
    struct CountsReads(Cell<usize>);

    impl Watchdog for CountsReads {
        fn watch(&self, _: WatchKey, read: &mut dyn FnMut()) -> Result<(), Cause> {
            self.0.set(self.0.get() + 1);
            read();
            Ok(())
        }

        fn is_cancelled(&self) -> bool {
            false
        }
    }

    #[test]
    fn of_many_groups_the_top_ones_are_in_every_sample_and_the_rest_are_read_now_and_then() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let set_memory = |group: usize, mebibytes: u64| {
            write(&format!("sys/fs/cgroup/{group}/memory.current"), &(mebibytes << 20).to_string());
        };
        write("sys/fs/cgroup/cgroup.controllers", "memory");
        (0..800).for_each(|group| set_memory(group, 0));
        set_memory(1, 10);
        let (machine, reads) = (Machine::open(Some(root.path())).unwrap(), CountsReads::default());
        let mut counters = Counters::default();
        let mut sample = || {
            let host = Host::new(&machine, &reads, Instant::now() + Duration::from_secs(60));
            let (values, next) = read(&host, &counters);
            counters = next;
            let of_groups = values.iter().filter(|value| value.metric == metric::CGROUP_MEMORY.name);
            let shown: Vec<_> =
                of_groups.map(|value| format!("{}={}", value.subject.name, f64::from(value.value) / MIB)).collect();
            (shown.join(" "), reads.0.take() > 800)
        };
        assert_eq!(sample(), ("/1=10".to_owned(), true));
        for (group, mebibytes) in [(1, 11), (2, 20), (3, 30)] {
            set_memory(group, mebibytes);
        }
        assert_eq!(sample(), ("/1=11".to_owned(), false));
        write("proc/7/stat", "7 (db) S 1 7 7 0 -1 0 10 0 0 0 250 50 0 0 20 0 3 0 9000 81920000 9000 0 0");
        write("proc/7/cgroup", "0::/2");
        assert_eq!(sample(), ("/1=11 /2=20".to_owned(), false));
        assert_eq!(sample(), ("/1=11 /2=20 /3=30".to_owned(), true));
    }

    #[test]
    fn a_command_that_was_stored_under_older_rules_is_redacted_when_read() {
        let stored = Identity { command: Some("sqlplus -S app/marzipan@db".into()), ..Identity::default() };
        let read = Identity::of(&stored.to_subject("sqlplus[7]".into()));
        assert_eq!(read.command.as_deref(), Some("sqlplus -S app/[redacted]@db"));
    }
}
