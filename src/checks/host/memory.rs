use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HOST, HostCheck, Scope, doubt_of_time};
use crate::answer::Status;
use crate::checks::finding::{Scale, Subject, percent, show};
use crate::checks::module::{About, Settings};
use crate::host::logs::kernel::Coverage;
use crate::host::{load, memory};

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

impl Settings for Memory {
    const ABOUT: &'static About = &About {
        name: "memory",
        summary: "Memory that is running out, tasks that wait for it, and OOM kills.",
        symptoms: &[
            "WARN or BAD: little is available. The page cache and ZFS's cache count as available; huge pages are left out.",
            "WARN or BAD: tasks are stalled on memory.",
            "BAD: the host ran out and killed a process within the window. WARN: a cgroup did, at its own limit.",
            "WARN: there was an OOM kill since boot, and the kernel log that would say when cannot be read, or is overwritten.",
        ],
        needs: "CAP_SYSLOG, to tell when an OOM kill happened.",
        grant: None,
    };
}

impl HostCheck for Memory {
    fn run(&self, scope: &mut Scope) {
        self.available(scope);
        scope.keep_notes();
        let subject = Subject(HOST, "pressure");
        match load::pressure(scope.host, "memory").map(|pressure| pressure.some.avg60) {
            Some(stalled) => {
                let scale = Scale::rising("percent", self.pressure_warn_pct, self.pressure_crit_pct);
                let message = format!("tasks waited for memory {stalled}% of the last minute");
                scope.add(subject.measures(stalled, scale, message).then("load_info", json!({})));
            }
            None => scope.failed_unless_absent(subject),
        }
        self.oom_kills(scope);
    }
}

impl Memory {
    fn available(&self, scope: &mut Scope) {
        let (subject, figures) = (Subject(HOST, "available"), memory::read(scope.host));
        let huge_pages = figures.meminfo.as_ref().and_then(|lines| lines.get("Hugetlb").copied()).unwrap_or(0);
        let measured = figures.total_bytes.zip(figures.available_bytes).and_then(|(total, available)| {
            let total = total.saturating_sub(huge_pages);
            let available = available.saturating_add(memory::shrinkable_zfs_cache(scope.host)).min(total);
            Some((percent(available as f64, total as f64)?, available as f64, total as f64))
        });
        let Some((share, available, total)) = measured else { return scope.failed(subject) };
        let message = format!("{share}% is available, {} of {}", show(available, "bytes"), show(total, "bytes"));
        let finding = subject.measures(
            share,
            Scale::falling("percent", self.available_warn_pct, self.available_crit_pct),
            message,
        );
        scope.add(finding.then("list_processes", json!({"sort": "-rss_bytes", "limit": 10})));
    }

    fn oom_kills(&self, scope: &mut Scope) {
        let (subject, since_boot) = (Subject(HOST, "oom_kills"), memory::oom_kills(scope.host));
        let (mut kills, mut is_of_host, mut latest) = (0, false, None);
        let mut records = memory::OomRecords::default();
        let is_known = since_boot == Some(0)
            || scope.each_kernel_message(self.oom_window_seconds, |message, entry| {
                if let Some((cause, victim)) = records.kill_in(message) {
                    kills += 1;
                    is_of_host |= !cause.contains("cgroup");
                    latest.get_or_insert(victim + doubt_of_time(entry));
                }
            }) == Coverage::Whole;
        let window = show(self.oom_window_seconds.into(), "seconds");
        let finding = match (latest, since_boot) {
            (Some(victim), _) => {
                let (scale, cause) = match is_of_host {
                    true => (Scale::rising("kills", None, 1.0), "the host ran out of memory"),
                    false => (Scale::rising("kills", 1.0, None), "a cgroup reached its limit"),
                };
                subject.measures(
                    kills.into(),
                    scale,
                    format!("{cause}: {kills} killed in the last {window}, lastly process {victim}"),
                )
            }
            (None, _) if is_known => {
                subject.is(Status::Ok, format!("no OOM kill in the last {window}")).counting(0.0, "kills")
            }
            (None, Some(count)) => {
                let message =
                    format!("{count} killed since boot; the kernel log, which says when, cannot be read that far back");
                subject.measures(count as f64, Scale::rising("kills", 1.0, None), message)
            }
            (None, None) => return scope.failed_unless_absent(subject),
        };
        scope.add(finding.then("read_dmesg", json!({"match": "oom-kill|Killed process"})));
    }
}
