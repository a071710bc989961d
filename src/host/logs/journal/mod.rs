//! The journal, through `journalctl -o json`.

pub mod events;

mod entry;
mod files;
mod kernel_messages;
mod scan;
mod unknown_names;

use std::io;
use std::ops::ControlFlow;

use super::{Entry, ReadStatus, Window};
use crate::answer::{Fix, Gap, GapKind};
use crate::host::systemd::UnitName;
use crate::host::{Host, system};
use crate::platform::program::Termination;
use crate::text::redact;

pub use files::Journal;
pub(super) use kernel_messages::{JournalCopy, each_kernel_message};

const MAKE_PERSISTENT: &str = "to keep it from now on, create /var/log/journal and run `journalctl --flush`";
const VERIFY: &str = "run `journalctl --verify` on the host; FleetMind's journalctl may be older than the host's";

#[derive(Clone, Default)]
pub struct Selection {
    pub window: Window,
    pub unit: Option<UnitName>,
    pub identifier: Option<String>,
    pub pid: Option<u32>,
    /// A container's whole id.
    pub container: Option<String>,
    /// 0 is the latest, -1 the one before.
    pub boot: Option<i32>,
    /// If not empty, entries whose message holds none of these, in any case, may be skipped. journalctl searches
    /// ten times faster than it prints.
    pub needles: Vec<Vec<u8>>,
}

/// The request names something that the journal does not have.
#[derive(Debug)]
pub struct NotInJournal(pub String);

type OnEntry<'e> = &'e mut dyn FnMut(Entry) -> ControlFlow<()>;

pub fn read(host: &Host, selection: &Selection, each: OnEntry) -> Result<ReadStatus, NotInJournal> {
    Journal::open(host).map_or(Ok(ReadStatus::Unreadable), |journal| journal.read(selection, each))
}

impl Journal<'_> {
    pub fn read(&self, selection: &Selection, each: OnEntry) -> Result<ReadStatus, NotInJournal> {
        let host = self.host;
        let unreadable = |kind, why: &str, fix: Fix| {
            host.note(Gap::new(kind, "the journal", why, fix));
            Ok(ReadStatus::Unreadable)
        };
        let run = match self.scan(selection, each) {
            Ok(run) => run,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return unreadable(
                    GapKind::Failed,
                    "not available here: journalctl is not installed",
                    "install it beside FleetMind".into(),
                );
            }
            Err(error) => {
                return unreadable(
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
        if says("insufficient permissions") || (says("Permission denied") && run.ending == Termination::Exited(Some(1)))
        {
            return unreadable(GapKind::Denied, "permission denied", files::fix_denial(host));
        } else if says("without pattern matching") && !selection.needles.is_empty() {
            return self.read(&Selection { needles: Vec::new(), ..selection.clone() }, each);
        }
        // For an unknown boot, some versions of journalctl exit 0, and each words the error differently.
        if let Some(boot) = selection.boot.filter(|_| says("boot") && (says("No ") || says("no persistent"))) {
            return match (self.is_whole, self.is_persistent) {
                // The boot may be in the part that has been noted as unreadable.
                (false, _) => Ok(ReadStatus::Unreadable),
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
            host.note(Gap::truncated(
                "entries from before this boot",
                "the journal is not persistent",
                MAKE_PERSISTENT,
            ));
        }
        // journalctl skips a file that it cannot read with only a remark, so every remark that is not known to be
        // harmless becomes a gap.
        let is_harmless = |line: &&str| {
            ["not seeing messages", "Users in groups", "Pass -q"].iter().any(|text| line.contains(text))
                || (line.contains("No data available") && selection.unit.is_some())
        };
        for line in run.stderr.lines().filter(|line| !is_harmless(line)).take(3) {
            host.note(Gap::failed(
                "some or all of the journal",
                format!("journalctl says: {}", redact::text(line)),
                VERIFY,
            ));
        }
        match run.ending {
            Termination::OutOfTime => return Ok(ReadStatus::OutOfTime),
            Termination::Stopped | Termination::Exited(Some(0)) => {}
            // journalctl exits 1 in silence when a search finds nothing.
            Termination::Exited(Some(1)) if !selection.needles.is_empty() || !run.stderr.is_empty() => {}
            Termination::Exited(_) => {
                host.note(Gap::failed("some or all of the journal", "journalctl failed or was killed", VERIFY))
            }
        }
        Ok(ReadStatus::Done)
    }

    fn has_lost_earlier_boots(&self, window: &Window) -> bool {
        !self.is_persistent
            && window.earliest_bound().is_some_and(|time| system::boot_time(self.host).is_ok_and(|boot| time < boot))
    }

    /// Notes a gap if the journal starts after the window does. Call it only after a read that was not cut short.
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
