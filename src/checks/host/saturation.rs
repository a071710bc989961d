//! A process, a control group or a listener that has used up what it may have.

use std::collections::HashSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::{Call, Status};
use crate::checks::kit::{
    About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, percent, rows_where,
};
use crate::checks::signs::{groups, processes};
use crate::host::socket::{self, Endpoint, Socket};
use crate::host::{Host, cgroup, network, process};
use crate::platform::sources;
use crate::text::glob::Glob;

/// A limit below this is ignored, since a sandbox sets a tiny one on purpose.
const MIN_DESCRIPTORS: u64 = 32;
/// The same holds for tasks: systemd keeps some of its own services to a few.
const MIN_TASKS: u64 = 4;
/// A queue must still be full after this long, since a burst fills a short one for a moment.
const BURST: Duration = Duration::from_millis(100);
const MAX_FINDINGS_PER_ASPECT: usize = 20;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Saturation {
    /// Share of a limit that is in use, for WARN.
    #[schemars(range(max = 100))]
    warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    crit_pct: f64,
    /// Globs of targets to pass over: names of processes, units, or addresses.
    ignore: Vec<Glob>,
}

impl Default for Saturation {
    fn default() -> Self {
        Self { warn_pct: 80.0, crit_pct: 98.0, ignore: Vec::new() }
    }
}

pub struct Snapshot {
    descriptors: Reading<Vec<Use>>,
    pids_limit: Reading<Vec<Use>>,
    ephemeral_ports: Reading<Vec<Use>>,
    listen_queue: Reading<Vec<Use>>,
}

/// How much of one limit is in use.
struct Use {
    target: String,
    percent: f64,
    message: String,
    next: Call,
}

impl HostCheck for Saturation {
    const ABOUT: &'static About = &About {
        name: "saturation",
        summary: "Each process's descriptors, each control group's tasks, each listener's queue, and the ports for \
            outgoing connections.",
        symptoms: &[
            "WARN or BAD: a process has opened nearly all the descriptors that it may, a group has nearly all its \
            tasks, or the connections to one destination have nearly all the ephemeral ports.",
            "WARN: a listener's queue is full, and still is a tenth of a second later. New connections are dropped.",
        ],
        source: &sources::SOCKETS,
        other_sources: &[("descriptors", &sources::DESCRIPTOR_COUNTS), ("pids_limit", &sources::CGROUPS)],
    };
    const LANE: &'static str = "saturation checks";
    type Snapshot = Snapshot;

    fn observe(&self, observer: &mut Observer) -> Snapshot {
        Snapshot {
            descriptors: observer.optional(|host| descriptors(host, self.warn_pct.min(self.crit_pct))),
            pids_limit: observer.optional(tasks),
            ephemeral_ports: observer.optional(|host| ephemeral_ports(host, self.warn_pct.min(self.crit_pct))),
            listen_queue: observer.optional(full_queues),
        }
    }

    fn judge(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let thresholds = Some(Thresholds::rising("percent", self.warn_pct, self.crit_pct));
        [
            self.judge_uses(
                "descriptors",
                &snapshot.descriptors,
                thresholds,
                "no process is near its limit of descriptors",
            ),
            self.judge_uses(
                "pids_limit",
                &snapshot.pids_limit,
                thresholds,
                "no control group is near its limit of tasks",
            ),
            self.judge_uses(
                "ephemeral_ports",
                &snapshot.ephemeral_ports,
                thresholds,
                "there are ports for outgoing connections",
            ),
            self.judge_uses("listen_queue", &snapshot.listen_queue, None, "no listener's queue is full"),
        ]
        .concat()
    }
}

impl Saturation {
    /// Each target that is near its limit has a finding. If there is none, the host has one that is OK.
    fn judge_uses(
        &self,
        aspect: &'static str,
        uses: &Reading<Vec<Use>>,
        thresholds: Option<Thresholds>,
        calm: &str,
    ) -> Vec<Finding> {
        uses.judge(Subject(HOST, aspect), |uses| {
            let mut uses: Vec<&Use> =
                uses.iter().filter(|each| !self.ignore.iter().any(|glob| glob.fits(&each.target))).collect();
            uses.sort_by(|a, b| b.percent.total_cmp(&a.percent));
            // The fullest of the workers of one program stands for them all.
            let mut targets = HashSet::new();
            uses.retain(|each| targets.insert(&each.target));
            let finding = |Use { target, percent, message, next }: &Use| {
                let subject = Subject(target, aspect);
                let finding = thresholds
                    .map_or_else(|| subject.is(Status::Warn, message), |at| subject.measures(*percent, at, message));
                Finding { next: Some(next.clone()), ..finding }
            };
            let faults: Vec<Finding> = uses
                .into_iter()
                .map(finding)
                .take_while(|finding| !finding.is_ok())
                .take(MAX_FINDINGS_PER_ASPECT)
                .collect();
            if faults.is_empty() { vec![Subject(HOST, aspect).is(Status::Ok, calm)] } else { faults }
        })
    }
}

/// A process that is far below `least_percent` of its limit may be left out.
fn descriptors(host: &Host, least_percent: f64) -> Option<Vec<Use>> {
    let all = Some(process::list(host, false)).filter(|all| !all.is_empty())?;
    let of_process = |each: &process::Process| {
        let open =
            each.open_files_if_near_limit(host, least_percent / 2.0).filter(|open| *open >= MIN_DESCRIPTORS * 3 / 4)?;
        let limit = each.open_files_limit(host).filter(|limit| *limit >= MIN_DESCRIPTORS)?;
        Some(Use {
            target: each.stat().name.to_string(),
            percent: percent(open as f64, limit as f64)?,
            message: format!("{} has {open} of its {limit} descriptors open", processes::label(each)),
            next: Call::new("get_process", json!({"pid": each.stat().pid})),
        })
    };
    Some(all.iter().filter(|each| !each.stat().is_kernel_thread).filter_map(of_process).collect())
}

fn tasks(host: &Host) -> Option<Vec<Use>> {
    let all = Some(cgroup::since(host, None).0).filter(|all| !all.is_empty())?;
    let of_group = |group: &cgroup::Group| {
        let limit = group.pids_max(host).filter(|limit| *limit >= MIN_TASKS)?;
        let (count, name) = (group.pids(host)?, groups::name(group));
        Some(Use {
            percent: percent(count as f64, limit as f64)?,
            message: format!("{name} has {count} of its {limit} tasks"),
            target: name,
            next: Call::new("list_cgroups", rows_where("path", &group.path())),
        })
    };
    Some(all.iter().filter_map(of_group).collect())
}

fn ephemeral_ports(host: &Host, least_percent: f64) -> Option<Vec<Use>> {
    // Listing every socket is costly on a busy server, and the kernel's count shows when there are too few to matter.
    let most_percent = || percent(socket::tcp_count(host)? as f64, socket::ephemeral_range(host)?.len() as f64);
    if most_percent().is_some_and(|most| most < least_percent) {
        return Some(Vec::new());
    }
    // The count was only a short cut, so its gaps do not matter.
    host.take_gaps();
    let ports = network::ephemeral_ports(host, &socket::list(host))?;
    let busiest = ports.used_percent.zip(ports.busiest_destination).map(|(percent, destination)| {
        let to = [format!("remote_address = {}", destination.ip()), format!("remote_port = {}", destination.port())];
        Use {
            target: destination.to_string(),
            percent,
            message: format!("connections to {destination} have {percent:.0}% of the ephemeral ports"),
            next: Call::new("list_sockets", json!({"where": to, "group_by": ["pid", "process", "state"], "limit": 10})),
        }
    });
    Some(Vec::from_iter(busiest))
}

fn full_queues(host: &Host) -> Option<Vec<Use>> {
    let look = || Some(socket::accepting(host)?.iter().filter_map(full_queue).collect::<Vec<_>>());
    let first = look()?;
    if first.is_empty() {
        return Some(first);
    }
    std::thread::sleep(BURST);
    let was_full: HashSet<String> = first.into_iter().map(|queue| queue.target).collect();
    Some(look()?.into_iter().filter(|queue| was_full.contains(&queue.target)).collect())
}

fn full_queue(socket: &Socket) -> Option<Use> {
    // The kernel queues one connection more than the backlog, so the queue is full only above it.
    let waiting = socket.recv_queue.filter(|waiting| socket.send_queue.is_some_and(|backlog| *waiting > backlog))?;
    let (target, mut arguments) = match socket.local.as_ref()? {
        Endpoint::Inet(address) => (address.to_string(), rows_where("local_port", &address.port().to_string())),
        unix => (unix.address(), rows_where("local_address", &unix.address())),
    };
    arguments["where"] = json!([arguments["where"][0], "state = listen"]);
    let message = format!("the listen queue of {target} is full: {waiting} connections wait to be accepted");
    Some(Use { target, percent: 100.0, message, next: Call::new("list_sockets", arguments) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::outline;

    #[test]
    fn each_program_near_its_limit_has_one_finding_and_a_calm_host_one_for_each_aspect() {
        let uses = |all: &[(&str, f64)]| {
            let each = |(target, percent): &(&str, f64)| Use {
                target: (*target).into(),
                percent: *percent,
                message: String::new(),
                next: Call::new("", json!({})),
            };
            Reading::Value(all.iter().map(each).collect())
        };
        let snapshot = Snapshot {
            descriptors: uses(&[("web", 80.0), ("db", 79.9), ("web", 98.0), ("batch", 100.0), ("cache", 80.0)]),
            pids_limit: uses(&[("app.service", 10.0)]),
            ephemeral_ports: Reading::Absent,
            listen_queue: uses(&[("0.0.0.0:80", 100.0)]),
        };
        let settings = Saturation { ignore: vec![Glob::new("bat*").unwrap()], ..Saturation::default() };
        assert_eq!(
            outline(settings.judge(&snapshot)),
            ["BAD web descriptors", "WARN cache descriptors", "OK host pids_limit", "WARN 0.0.0.0:80 listen_queue"]
        );
    }
}
