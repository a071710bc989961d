use std::collections::BTreeMap;

use regex::RegexBuilder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HOST, HostCheck, Scope, doubt_of_time};
use crate::answer::Status;
use crate::checks::finding::{Subject, show};
use crate::checks::module::{About, Settings};
use crate::host::logs::kernel::Coverage;
use crate::text::glob::Glob;

/// An aspect, its status, and the messages that show it. The first that fits a message counts. A group is the device.
const SIGNS: [(&str, Status, &str); 7] = [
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

impl Settings for Kernel {
    const ABOUT: &'static About = &About {
        name: "kernel",
        summary: "Recent kernel messages of I/O and filesystem errors, machine checks, lockups and hung tasks.",
        symptoms: &[
            "BAD: an I/O or filesystem error, an uncorrected hardware error, a locked-up core or an oops, within the window.",
            "WARN: a corrected hardware error, or a task that was blocked for minutes.",
            "ERROR: the kernel log may not be read, or part of the window is overwritten and not in the journal.",
        ],
        needs: "CAP_SYSLOG, where kernel.dmesg_restrict is set.",
        grant: None,
    };
}

impl HostCheck for Kernel {
    fn run(&self, scope: &mut Scope) {
        let compile = |(aspect, status, pattern)| Some((aspect, status, RegexBuilder::new(pattern).build().ok()?));
        let signs: Vec<_> = SIGNS.into_iter().filter_map(compile).collect();
        // By device and aspect: the worst status, the count, and the newest message of that status.
        let mut seen: BTreeMap<(String, &str), (Status, u32, String)> = BTreeMap::new();
        let coverage = scope.each_kernel_message(self.window_seconds, |message, entry| {
            let mut signs = signs.iter();
            let Some((aspect, status, found)) =
                signs.find_map(|(aspect, status, sign)| Some((aspect, status, sign.captures(message)?)))
            else {
                return;
            };
            let device = found.iter().skip(1).flatten().next().map_or(HOST, |name| name.as_str().trim_end_matches(':'));
            if !self.ignore.iter().any(|glob| glob.fits(device)) {
                let (worst, count, newest) = seen.entry((device.to_owned(), aspect)).or_default();
                *count += 1;
                if *status > *worst {
                    let time = entry.time.map(|time| format!(" at {time:.0}")).unwrap_or_default();
                    (*worst, *newest) = (*status, format!("{time}{}: {message}", doubt_of_time(entry)));
                }
            }
        });
        let (whole, window) = (Subject(HOST, "messages"), show(self.window_seconds.into(), "seconds"));
        let arguments = |mut arguments: serde_json::Value| {
            arguments["since"] = format!("{} seconds ago", self.window_seconds).into();
            arguments["summarize"] = true.into();
            arguments
        };
        if coverage != Coverage::Whole && seen.is_empty() {
            return scope.failed_unless_absent(whole);
        }
        if seen.is_empty() {
            let finding =
                whole.is(Status::Ok, format!("no I/O, filesystem, hardware or hung-task message in the last {window}"));
            scope.add(finding.then("read_dmesg", arguments(json!({"priority": "warning"}))));
        }
        for ((device, aspect), (status, count, newest)) in seen {
            let finding = Subject(&device, aspect)
                .is(status, format!("{count} in the last {window}, where any is a fault; the last{newest}"));
            let filter = match (device.as_str(), aspect) {
                (HOST, "machine_check") => json!({"match": "Hardware Error|EDAC|Memory failure"}),
                (HOST, _) => json!({"priority": "warning"}),
                _ => json!({"match": regex::escape(&device)}),
            };
            scope.add(finding.counting(count.into(), "messages").then("read_dmesg", arguments(filter)));
        }
    }
}
