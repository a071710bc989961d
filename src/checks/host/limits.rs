//! The kernel's tables of file handles, process ids and tracked connections.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, percent};
use crate::host::sysctl::Parameter;
use crate::host::{Host, load, network};
use crate::platform::sources;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    /// Share of a table that is in use, for WARN.
    #[schemars(range(max = 100))]
    warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    crit_pct: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { warn_pct: 80.0, crit_pct: 95.0 }
    }
}

pub struct Snapshot {
    file_handles: Reading<Table>,
    pids: Reading<Table>,
    conntrack: Reading<Table>,
}

struct Table {
    used: u64,
    most: u64,
    unread_limits: Vec<String>,
}

impl Table {
    /// Call it after the table's reads, since it takes the names of the unread limits from their gaps.
    fn new(host: &Host, used: u64, most: u64) -> Self {
        Self { used, most, unread_limits: host.gaps().into_iter().map(|gap| gap.what).collect() }
    }
}

impl HostCheck for Limits {
    const ABOUT: &'static About = &About {
        name: "limits",
        summary: "The kernel's tables of file handles, process ids and tracked connections.",
        symptoms: &[
            "WARN or BAD: a table is nearly full. When it is, opens, forks or new connections fail on the whole host.",
        ],
        source: &sources::SYSTEM,
        other_sources: &[("pids", &sources::SYSCTLS), ("conntrack", &sources::NETWORK)],
    };
    type Snapshot = Snapshot;

    fn observe(&self, observer: &mut Observer) -> Snapshot {
        Snapshot {
            file_handles: observer
                .optional(|host| load::file_handles(host).map(|handles| Table::new(host, handles.open, handles.most))),
            pids: observer.optional(pids),
            conntrack: observer
                .if_present(|host| network::conntrack(host).map(|table| Table::new(host, table.count, table.max))),
        }
    }

    fn judge(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let holders = json!({"sort": "-open_files", "fields": ["pid", "name", "unit", "open_files"], "limit": 10});
        let spawners = json!({"group_by": ["name"], "fields": ["sum(threads)"], "sort": "-sum(threads)", "limit": 10});
        let peers = json!({"group_by": ["remote_address", "state"], "limit": 10});
        [
            self.judge_table("file_handles", &snapshot.file_handles, ("list_processes", holders)),
            self.judge_table("pids", &snapshot.pids, ("list_processes", spawners)),
            self.judge_table("conntrack", &snapshot.conntrack, ("list_sockets", peers)),
        ]
        .concat()
    }
}

/// Each thread takes an id, and counts against both limits. A snap may not read the second limit.
fn pids(host: &Host) -> Option<Table> {
    let limit = |name| Parameter::named(name).numbers(host).map(|[most]| most);
    let tasks = load::total_tasks(host)?;
    let most_ids: u64 = limit("kernel.pid_max")?;
    let most = limit("kernel.threads-max").map_or(most_ids, |most_threads| most_ids.min(most_threads));
    Some(Table::new(host, tasks, most))
}

impl Limits {
    fn judge_table(
        &self,
        aspect: &'static str,
        table: &Reading<Table>,
        (tool, arguments): (&'static str, Value),
    ) -> Vec<Finding> {
        let subject = Subject(HOST, aspect);
        table.judge(subject, |Table { used, most, unread_limits }| {
            // A limit of zero means that there is no limit, and so no finding.
            let share = percent(*used as f64, *most as f64)?;
            let mut message = format!("{}: {used} of {most} are in use, {share}%", aspect.replace('_', " "));
            if !unread_limits.is_empty() {
                message += &format!("; {} cannot be read, and may be lower", unread_limits.join(", "));
            }
            let thresholds = Thresholds::rising("percent", self.warn_pct, self.crit_pct);
            Some(subject.measures(share, thresholds, message).with_next(tool, arguments))
        })
    }
}
