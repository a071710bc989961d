//! The journal, through `journalctl -o json`.

mod entry;
mod files;
mod nearest;
mod receipts;
mod scan;

use std::io;
use std::ops::ControlFlow;

use super::{Entry, Reading, Window};
use crate::answer::{Fix, Gap, GapKind};
use crate::host::program::Ending;
use crate::host::systemd::UnitName;
use crate::host::{Host, system};
use crate::text::redact;

pub use files::Journal;
pub(super) use receipts::{Receipt, each_kernel_receipt};

const MAKE_PERSISTENT: &str = "to keep it from now on, create /var/log/journal and run `journalctl --flush`";
const VERIFY: &str = "run `journalctl --verify` on the host; FleetMind's journalctl may be older than the host's";

#[derive(Clone, Default)]
pub struct Selection {
    pub window: Window,
    pub unit: Option<UnitName>,
    pub identifier: Option<String>,
    pub pid: Option<u32>,
    /// 0 is the latest, -1 the one before.
    pub boot: Option<i32>,
    /// If not empty, entries whose message holds none of these, in any case, may be skipped. journalctl searches
    /// ten times faster than it prints.
    pub needles: Vec<Vec<u8>>,
}

/// The request names something that the journal does not have.
#[derive(Debug)]
pub struct NotInJournal(pub String);

type Each<'e> = &'e mut dyn FnMut(Entry) -> ControlFlow<()>;

pub fn read(host: &Host, selection: &Selection, each: Each) -> Result<Reading, NotInJournal> {
    Journal::open(host).map_or(Ok(Reading::Impossible), |journal| journal.read(selection, each))
}

impl Journal<'_> {
    pub fn read(&self, selection: &Selection, each: Each) -> Result<Reading, NotInJournal> {
        let host = self.host;
        let impossible = |kind, why: &str, fix: Fix| {
            host.note(Gap::new(kind, "the journal", why, fix));
            Ok(Reading::Impossible)
        };
        let run = match self.scan(selection, each) {
            Ok(run) => run,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return impossible(
                    GapKind::Failed,
                    "not available here: journalctl is not installed",
                    "install it beside FleetMind".into(),
                );
            }
            Err(error) => {
                return impossible(
                    GapKind::Failed,
                    &format!("journalctl cannot be run: {error}"),
                    "see the host's limits and policy".into(),
                );
            }
        };
        if run.overlong_lines > 0 {
            let what = format!("{} entries", run.overlong_lines);
            host.note(
                Gap::truncated(what, "each is over 4 MiB", "read them with journalctl on the host")
                    .in_general("some entries"),
            );
        }
        let says = |text| run.stderr.contains(text);
        if says("insufficient permissions") || (says("Permission denied") && run.ending == Ending::Exited(Some(1))) {
            return impossible(GapKind::Denied, "permission denied", files::fix_denial(host));
        } else if says("without pattern matching") && !selection.needles.is_empty() {
            return self.read(&Selection { needles: Vec::new(), ..selection.clone() }, each);
        }
        // Some versions exit 0 here, and each words it in its own way.
        if let Some(boot) = selection.boot.filter(|_| says("boot") && (says("No ") || says("no persistent"))) {
            return match (self.is_whole, self.is_persistent) {
                // The boot may be in the part that has been noted as unreadable.
                (false, _) => Ok(Reading::Impossible),
                (true, true) => Err(NotInJournal(format!(
                    "no such boot: boot {boot} is not stored in the journal; it was rotated out, or never was"
                ))),
                (true, false) => Err(NotInJournal(format!(
                    "the journal is not persistent, so it holds only this boot; {MAKE_PERSISTENT}"
                ))),
            };
        }
        if says("cursor") && selection.window.cursor.is_some() {
            return Err(NotInJournal("that is not a cursor from read_journal".into()));
        }
        if self.has_lost_earlier_boots(&selection.window) {
            host.note(Gap::absent("entries from before this boot", "the journal is not persistent", MAKE_PERSISTENT));
        }
        // It skips a file that it cannot read with only a remark, so whatever it says that is not known to be idle is passed on.
        let is_idle = |line: &&str| {
            ["not seeing messages", "Users in groups", "Pass -q"].iter().any(|text| line.contains(text))
                || (line.contains("No data available") && selection.unit.is_some())
        };
        for line in run.stderr.lines().filter(|line| !is_idle(line)).take(3) {
            host.note(Gap::failed(
                "some or all of the journal",
                format!("journalctl says: {}", redact::text(line)),
                VERIFY,
            ));
        }
        match run.ending {
            Ending::OutOfTime => return Ok(Reading::OutOfTime),
            Ending::Stopped | Ending::Exited(Some(0)) => {}
            // It exits 1 in silence when a search finds nothing.
            Ending::Exited(Some(1)) if !selection.needles.is_empty() || !run.stderr.is_empty() => {}
            Ending::Exited(_) => {
                host.note(Gap::failed("some or all of the journal", "journalctl failed or was killed", VERIFY))
            }
        }
        Ok(Reading::Done)
    }

    fn has_lost_earlier_boots(&self, window: &Window) -> bool {
        !self.is_persistent
            && window.earliest_bound().is_some_and(|time| system::boot_time(self.host).is_ok_and(|boot| time < boot))
    }

    /// For a reading that went to the start of its window: the journal may not reach back that far.
    pub fn note_if_younger_than(&self, window: &Window) {
        let Some(bound) = window.earliest_bound().filter(|_| !self.has_lost_earlier_boots(window)) else { return };
        let oldest = self.first_entry(&Selection::default()).ok().and_then(|(entry, _)| entry?.time);
        if let Some(oldest) = oldest.filter(|oldest| *oldest > bound) {
            self.host.note(
                Gap::truncated(
                    format!("entries before {oldest:.0}"),
                    "the journal does not reach back further",
                    "to keep more, raise SystemMaxUse= or MaxRetentionSec= in journald.conf",
                )
                .in_general("older entries"),
            );
        }
    }
}
