//! Recent kernel messages that show a fault.

use std::collections::BTreeMap;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, kernel_log, show_amount};
use crate::host::Host;
use crate::host::logs::kernel::Coverage;
use crate::platform::sources;
use crate::text::glob::Glob;

/// Each is an aspect, its status, and a pattern whose capture group, if it has one, is the device. The first pattern
/// that matches a message counts.
const FAULT_PATTERNS: [(&str, Status, &str); 7] = [
    (
        "io",
        Status::Bad,
        r"(?:I/O|critical [\w ]+|timeout|device offline|recoverable transport|reservation conflict|protection) error(?:,| on) dev(?:ice)? ([^ ,]+)|^nvme (\w+): controller is down",
    ),
    (
        "filesystem",
        Status::Bad,
        r"^(?:EXT\d-fs error|BTRFS:? (?:error|critical)) \(device ([^ )]+)|^(?:XFS|EXT\d-fs) \(([^)]+)\): .*(?:[Cc]orruption|I/O error|[Ss]hutting down|Remounting filesystem read-only)",
    ),
    (
        "machine_check",
        Status::Bad,
        r"^EDAC .* UE |\[Hardware Error\].*(?:[Uu]ncorrected|[Ff]atal|Exception)|^Memory failure:",
    ),
    ("machine_check", Status::Warn, r"^EDAC .* CE |\[Hardware Error\]"),
    ("lockup", Status::Bad, r"soft lockup - CPU|hard LOCKUP|rcu\w* (?:self-)?detected stall"),
    ("hung_task", Status::Warn, r"^INFO: task .* blocked .*for more than"),
    ("oops", Status::Bad, r"^(?:Oops|kernel BUG at|BUG: (?:unable to handle|kernel NULL))|: [0-9a-f]+ \[#\d+\]"),
];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Kernel {
    /// How long a message is reported for.
    window_seconds: u32,
    /// Globs of devices to leave out. An empty floppy or optical drive gives errors whenever it is probed.
    ignore: Vec<Glob>,
}

impl Default for Kernel {
    fn default() -> Self {
        Self { window_seconds: 3600, ignore: ["fd?", "sr?"].into_iter().flat_map(Glob::new).collect() }
    }
}

/// The messages that show a fault, by device and aspect.
type Faults = BTreeMap<(String, &'static str), Messages>;

#[derive(Default)]
pub struct Messages {
    worst: Status,
    count: u32,
    /// The time and the text of the newest message that has the worst status.
    newest: String,
}

impl HostCheck for Kernel {
    const ABOUT: &'static About = &About {
        name: "kernel",
        summary: "Recent kernel messages of I/O and filesystem errors, machine checks, lockups and hung tasks.",
        symptoms: &[
            "BAD: an I/O or filesystem error, an uncorrected hardware error, a locked-up core or an oops, within the window.",
            "WARN: a corrected hardware error, or a task that was blocked for minutes.",
            "ERROR: the kernel log may not be read, or part of the window is overwritten and not in the journal.",
        ],
        source: &sources::KERNEL_LOG,
        other_sources: &[],
    };
    type Snapshot = Reading<Faults>;

    fn observe(&self, observer: &mut Observer) -> Reading<Faults> {
        observer.optional(|host| self.count_faults(host))
    }

    fn judge(&self, faults: &Reading<Faults>) -> Vec<Finding> {
        let (subject, window) = (Subject(HOST, "messages"), show_amount(self.window_seconds.into(), "seconds"));
        let with_kernel_log = |finding: Finding, mut arguments: Value| {
            arguments["since"] = format!("{} seconds ago", self.window_seconds).into();
            arguments["summarize"] = true.into();
            finding.with_next("read_dmesg", arguments)
        };
        faults.judge(subject, |faults| {
            if faults.is_empty() {
                let message = format!("no I/O, filesystem, hardware or hung-task message in the last {window}");
                return vec![with_kernel_log(subject.is(Status::Ok, message), json!({"priority": "warning"}))];
            }
            let mut findings = Vec::new();
            for ((device, aspect), Messages { worst, count, newest }) in faults {
                let message = format!("{count} in the last {window}, where any is a fault; the last{newest}");
                let finding = Subject(device, aspect).is(*worst, message).with_value((*count).into(), "messages");
                let filter = match (device.as_str(), *aspect) {
                    (HOST, "machine_check") => json!({"match": "Hardware Error|EDAC|Memory failure"}),
                    (HOST, _) => json!({"priority": "warning"}),
                    _ => json!({"match": regex::escape(device)}),
                };
                findings.push(with_kernel_log(finding, filter));
            }
            findings
        })
    }
}

impl Kernel {
    /// Counts the messages as they are read, since there may be too many to keep. It gives `None` if it found no
    /// fault but could not read the whole window.
    fn count_faults(&self, host: &Host) -> Option<Faults> {
        let compile = |(aspect, status, pattern)| Some((aspect, status, Regex::new(pattern).ok()?));
        let patterns: Vec<_> = FAULT_PATTERNS.into_iter().filter_map(compile).collect();
        let mut faults = Faults::new();
        let coverage = kernel_log::each_message(host, self.window_seconds, |message, entry| {
            let matched = patterns
                .iter()
                .find_map(|(aspect, status, pattern)| Some((*aspect, *status, pattern.captures(message)?)));
            let Some((aspect, status, groups)) = matched else { return };
            let device =
                groups.iter().skip(1).flatten().next().map_or(HOST, |name| name.as_str().trim_end_matches(':'));
            if self.ignore.iter().any(|glob| glob.fits(device)) {
                return;
            }
            let messages = faults.entry((device.to_owned(), aspect)).or_default();
            messages.count += 1;
            if status > messages.worst {
                let time = entry.time.map(|time| format!(" at {time:.0}")).unwrap_or_default();
                messages.worst = status;
                messages.newest = format!("{time}{}: {message}", kernel_log::time_caveat(entry));
            }
        });
        (coverage == Coverage::Whole || !faults.is_empty()).then_some(faults)
    }
}
