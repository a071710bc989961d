//! Memory that is running out, tasks that wait for it, and OOM kills.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, Thresholds, show_amount};
use crate::host::logs::kernel_faults::{self, OOM_KILL, Severity};
use crate::host::{Host, load, memory};
use crate::platform::sources;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Memory {
    /// Memory available, caches included, under which it is WARN.
    #[schemars(range(max = 100))]
    available_warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    available_crit_pct: f64,
    /// Share of the last minute in which some task waited for memory, for WARN.
    #[schemars(range(max = 100))]
    pressure_warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    pressure_crit_pct: f64,
    /// How long an OOM kill is reported for.
    oom_window_seconds: u32,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            available_warn_pct: 10.0,
            available_crit_pct: 5.0,
            pressure_warn_pct: 10.0,
            pressure_crit_pct: 40.0,
            oom_window_seconds: 3600,
        }
    }
}

pub struct Snapshot {
    available: Reading<memory::Usable>,
    pressure_percent: Reading<f64>,
    oom_kills: Reading<OomKills>,
}

enum OomKills {
    NoneInWindow,
    InWindow {
        count: u32,
        is_host_wide: bool,
        last_victim: String,
    },
    /// The kernel counts these kills, but its log does not reach back far enough to say when they were.
    SinceBoot {
        count: u64,
    },
}

impl HostCheck for Memory {
    const ABOUT: &'static About = &About {
        name: "memory",
        summary: "Memory that is running out, tasks that wait for it, and OOM kills.",
        symptoms: &[
            "WARN or BAD: little is available. The page cache and ZFS's cache count as available; huge pages are left out.",
            "WARN or BAD: tasks are stalled on memory.",
            "BAD: the host ran out and killed a process within the window. WARN: a cgroup did, at its own limit.",
            "WARN: there was an OOM kill since boot, and the kernel log that would say when cannot be read, or is overwritten. A daemon drops this after a window with no new kill.",
        ],
        source: &sources::MEMORY,
        other_sources: &[("pressure", &sources::LOAD), ("oom_kills", &sources::KERNEL_LOG)],
    };
    type Snapshot = Snapshot;

    fn observe(&self, observer: &mut Observer) -> Snapshot {
        Snapshot {
            available: observer.required(|host| memory::read(host).usable(host)),
            pressure_percent: observer.optional(|host| Some(load::pressure(host, "memory")?.some.avg60)),
            oom_kills: observer.optional(|host| oom_kills(host, self.oom_window_seconds)),
        }
    }

    fn judge(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "available");
        let available = snapshot.available.judge(subject, |usable| {
            let share = usable.available_percent();
            let [bytes, total] =
                [usable.available_bytes, usable.total_bytes].map(|bytes| show_amount(bytes as f64, "bytes"));
            let thresholds = Thresholds::falling("percent", self.available_warn_pct, self.available_crit_pct);
            let finding = subject.measures(share, thresholds, format!("{share}% is available, {bytes} of {total}"));
            [finding.with_next("list_processes", json!({"sort": "-rss_bytes", "limit": 10}))]
        });
        let subject = Subject(HOST, "pressure");
        let pressure = snapshot.pressure_percent.judge(subject, |&stalled| {
            let thresholds = Thresholds::rising("percent", self.pressure_warn_pct, self.pressure_crit_pct);
            let message = format!("tasks waited for memory {stalled}% of the last minute");
            [subject.measures(stalled, thresholds, message).with_next("load_info", json!({}))]
        });
        let subject = Subject(HOST, "oom_kills");
        let oom_kills = snapshot.oom_kills.judge(subject, |kills| {
            [self.judge_oom_kills(subject, kills).with_next("read_dmesg", json!({"match": "oom-kill|Killed process"}))]
        });
        [available, pressure, oom_kills].concat()
    }
}

fn oom_kills(host: &Host, window_seconds: u32) -> Option<OomKills> {
    let since_boot = memory::oom_kills(host);
    let is_old = |count| memory::oom_kills_unchanged_for(host, count).as_secs() >= window_seconds.into();
    if since_boot.is_some_and(|count| count == 0 || is_old(count)) {
        return Some(OomKills::NoneInWindow);
    }
    let recent = kernel_faults::recent(host, window_seconds);
    match recent.iter().flat_map(|recent| &recent.faults).find(|fault| fault.kind == OOM_KILL) {
        Some(kills) => Some(OomKills::InWindow {
            count: kills.count,
            is_host_wide: kills.severity == Severity::Fault,
            last_victim: format!("{}{}", kills.message, kills.time_caveat()),
        }),
        None if recent.as_ref().is_some_and(|recent| recent.is_whole) => Some(OomKills::NoneInWindow),
        None => since_boot.map(|count| OomKills::SinceBoot { count }),
    }
}

impl Memory {
    fn judge_oom_kills(&self, subject: Subject, kills: &OomKills) -> Finding {
        let window = show_amount(self.oom_window_seconds.into(), "seconds");
        match kills {
            OomKills::NoneInWindow => {
                subject.is(Status::Ok, format!("no OOM kill in the last {window}")).with_value(0.0, "kills")
            }
            OomKills::InWindow { count, is_host_wide, last_victim } => {
                let (thresholds, cause) = match is_host_wide {
                    true => (Thresholds::rising("kills", None, 1.0), "the host ran out of memory"),
                    false => (Thresholds::rising("kills", 1.0, None), "a cgroup reached its limit"),
                };
                let message = format!("{cause}: {count} killed in the last {window}, lastly process {last_victim}");
                subject.measures((*count).into(), thresholds, message)
            }
            OomKills::SinceBoot { count } => {
                let message =
                    format!("{count} killed since boot; the kernel log, which says when, cannot be read that far back");
                subject.measures(*count as f64, Thresholds::rising("kills", 1.0, None), message)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::kit::outline;

    #[test]
    fn only_a_recent_kill_for_the_whole_host_is_bad() {
        let judge = |kills| {
            let snapshot = Snapshot {
                available: Reading::Absent,
                pressure_percent: Reading::Absent,
                oom_kills: Reading::Value(kills),
            };
            outline(Memory::default().judge(&snapshot))
        };
        let recent = |is_host_wide| OomKills::InWindow { count: 1, is_host_wide, last_victim: "7 (java)".into() };
        assert_eq!(judge(recent(true)), ["BAD host oom_kills"]);
        assert_eq!(judge(recent(false)), ["WARN host oom_kills"]);
        assert_eq!(judge(OomKills::SinceBoot { count: 9 }), ["WARN host oom_kills"]);
        assert_eq!(judge(OomKills::NoneInWindow), ["OK host oom_kills"]);
    }
}
