//! Recent kernel messages that show a fault.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::answer::{Fix, Gap, GapKind, Status};
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, show_amount};
use crate::host::logs::kernel_faults::{self, Fault, OOM_KILL, Severity, THIN_POOL};
use crate::host::{Host, virtualization};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Kernel {
    /// How long a message is reported for.
    window_seconds: u32,
    /// Retried disk commands or corrected PCIe errors of one device within the window, for WARN.
    #[schemars(range(min = 1))]
    retries_warn: u32,
    /// Globs of devices to leave out. An empty floppy or optical drive gives errors whenever it is probed.
    ignore: Vec<Glob>,
}

impl Default for Kernel {
    fn default() -> Self {
        Self {
            window_seconds: 3600,
            retries_warn: 10,
            ignore: ["fd?", "sr?"].into_iter().flat_map(Glob::new).collect(),
        }
    }
}

impl HostCheck for Kernel {
    const ABOUT: &'static About = &About {
        name: "kernel",
        summary: "Recent kernel messages of disk, filesystem, hardware and network errors, lockups and hung tasks.",
        symptoms: &[
            "BAD: an I/O, RAID or filesystem error, an uncorrected hardware error, a locked-up core or an oops, within the window.",
            "BAD: a thin pool is out of space or has failed. This outlasts the window, until the pool takes writes again.",
            "WARN: a corrected memory error, a task that was blocked for minutes, or packets dropped by a full table or a hung card.",
            "WARN: a file server or a multipath path has stopped answering, and has not come back.",
            "WARN: a device keeps needing retries. A few are OK, and so is a failed read of an empty loop device or card reader.",
            "ERROR: the kernel log may not be read (outside a container), or part of the window is overwritten and not in the journal.",
        ],
        source: &sources::KERNEL_LOG,
        other_sources: &[],
    };
    type Snapshot = Reading<Vec<Fault>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.optional(|host| {
            let Some(mut recent) = kernel_faults::recent(host, self.window_seconds) else {
                excuse_container(host);
                return None;
            };
            recent.faults.retain(|fault| self.counts(fault));
            // That no fault was found says nothing if part of the window could not be read.
            (recent.is_whole || !recent.faults.is_empty()).then_some(recent.faults)
        })
    }

    fn judge(&self, faults: &Self::Snapshot) -> Vec<Finding> {
        let subject = Subject(HOST, "messages");
        faults.judge(subject, |faults| {
            if !faults.is_empty() {
                return faults.iter().map(|fault| self.judge_fault(fault)).collect();
            }
            let message = format!("no I/O, filesystem, hardware or hung-task message in the last {}", self.window());
            vec![self.with_kernel_log(subject.is(Status::Ok, message), json!({"priority": "warning"}))]
        })
    }
}

/// A container is rightly kept from the log of the kernel that it shares, so there the log counts as absent.
fn excuse_container(host: &Host) {
    if host.gaps().iter().any(|gap| gap.kind == GapKind::Denied) && virtualization::is_container(host) {
        host.take_gaps();
        let fix = Fix::None("a FleetMind on the container's host can read it");
        host.note(Gap::absent("the kernel log", "not present in this container: permission denied", fix));
    }
}

impl Kernel {
    fn window(&self) -> String {
        show_amount(self.window_seconds.into(), "seconds")
    }

    fn counts(&self, fault: &Fault) -> bool {
        let is_ignored = self.ignore.iter().any(|glob| glob.fits(fault.device.as_deref().unwrap_or(HOST)));
        // The memory module reports OOM kills.
        fault.kind != OOM_KILL && !is_ignored && (fault.severity > Severity::Minor || fault.count >= self.retries_warn)
    }

    fn judge_fault(&self, fault: &Fault) -> Finding {
        let Fault { kind, device, count, message, .. } = fault;
        let status = if fault.severity == Severity::Fault { Status::Bad } else { Status::Warn };
        let time = fault.time.map(|time| format!(" at {time:.0}")).unwrap_or_default();
        let span =
            if *kind == THIN_POOL { "with no recovery since".into() } else { format!("in the last {}", self.window()) };
        let message = format!("{count} {span}; the last{time}{}: {message}", fault.time_caveat());
        let finding = Subject(device.as_deref().unwrap_or(HOST), kind).is(status, message);
        let finding = finding.with_value((*count).into(), "messages");
        let filter = match (device, *kind) {
            (Some(number), THIN_POOL) => {
                return finding.with_next("read_dmesg", json!({"match": format!("thin: {number}:")}));
            }
            (Some(device), _) => json!({"match": regex::escape(device)}),
            (None, "machine_check") => json!({"match": "Hardware Error|EDAC|Memory failure|mce: |NMI: "}),
            (None, "network") => json!({"match": "table full|table overflow|TCP: out of memory"}),
            (None, _) => json!({"priority": "warning"}),
        };
        self.with_kernel_log(finding, filter)
    }

    fn with_kernel_log(&self, finding: Finding, mut arguments: Value) -> Finding {
        arguments["since"] = format!("{} seconds ago", self.window_seconds).into();
        arguments["summarize"] = true.into();
        finding.with_next("read_dmesg", arguments)
    }
}
