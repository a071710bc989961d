//! The kernel's messages that show a fault, and those that only look so.
//!
//! Every pattern is anchored at the start of the message, since the rest may hold names that any user can choose.

use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexSet};

use super::Severity;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Is(Severity),
    /// It ends the earlier faults of its kind on its device.
    Recovery,
    Harmless,
}

pub const THIN_POOL: &str = "thin_pool";

const FAULT: Meaning = Meaning::Is(Severity::Fault);
const WARNING: Meaning = Meaning::Is(Severity::Warning);
const MINOR: Meaning = Meaning::Is(Severity::Minor);

/// Each is a kind, a meaning, and a pattern whose capture group, if it has one, is the device. The first that matches
/// counts.
#[rustfmt::skip]
const PATTERNS: &[(&str, Meaning, &str)] = &[
    // A crashed program's message starts with its own name.
    ("", Meaning::Harmless, r".{1,15}\[\d+\]: (?:segfault|unhandled|potentially)"),

    // The block layer. A disk that lacks an optional command refuses it, and the kernel then does without.
    ("io", Meaning::Harmless, r"(?:\w+: )?critical target error, dev \S+ sector \d+ op \w+:\((?:DISCARD|WRITE_ZEROES|WRITE_SAME)\)"),
    ("io", FAULT, r"(?:\w+: )?(?:I/O|critical (?:medium|target|nexus|space allocation)|timeout|device offline|recoverable transport|reservation conflict|protection) error, dev ([^ ,]+)"),
    ("io", FAULT, r"Buffer I/O error on dev(?:ice)? ([^ ,]+)"),
    ("io", FAULT, r"(\S+): writeback error on "),

    // NVMe, SCSI and ATA. One command that times out or is retried loses nothing.
    ("io", FAULT, r"nvme (\w+): (?:controller is down|Device not ready; aborting (?:reset|initialisation)|Disabling device after reset failure|Removing after probe failure|I/O .* timeout, (?:reset|disable) controller)"),
    ("io", MINOR, r"nvme (\w+): I/O .* timeout, (?:aborting|completion polled)"),
    ("io", FAULT, r"block (nvme\w+): no available path - failing I/O"),
    ("io", WARNING, r"block (nvme\w+): no usable path - requeuing I/O"),
    ("io", FAULT, r"(?:sd|scsi) ([\d:]+): (?:\[\w+\] )?(?:tag#\d+ )?(?:Device offlined|rejecting I/O to offline device|timing out command)"),
    ("io", FAULT, r"(ata\d+)(?:\.\d+)?: (?:reset failed, giving up|EH pending after \d+ tries, giving up|error: \{ [A-Z ]*UNC )"),
    ("io", MINOR, r"(ata\d+)(?:\.\d+)?: exception Emask "),

    // Software RAID and the device mapper.
    ("raid", FAULT, r"md/raid\d*: ?(md\w+): (?:Disk failure on|Cannot continue|.*unrecoverable I/O read error|read error not correctable)"),
    ("raid", WARNING, r"md/raid\d*: ?(md\w+): read error corrected"),
    (THIN_POOL, Meaning::Recovery, r"device-mapper: thin: ([\d:]+): switching pool to write mode"),
    (THIN_POOL, FAULT, r"device-mapper: thin: ([\d:]+): switching pool to "),
    ("multipath", Meaning::Recovery, r"device-mapper: multipath: (?:[\d:]+: )?Reinstating path (\d+:\d+)"),
    ("multipath", WARNING, r"device-mapper: multipath: (?:[\d:]+: )?Failing path (\d+:\d+)"),
    ("io", FAULT, r"device-mapper: (?:cache: (\S+): switching cache to (?:fail|read-only) mode|verity: (\S+): \w+ block \d+ is corrupted|integrity: (\S+): Checksum failed|snapshots: Invalidating snapshot)"),

    // Filesystems. btrfs also logs as errors what it has repaired, and a mount or a command that it refuses.
    ("filesystem", FAULT, r"EXT\d-fs error \(device ([^ )]+)"),
    ("filesystem", FAULT, r"EXT\d-fs \(([^)]+)\): (?:Remounting filesystem read-only|(?:previous )?I/O error|.*(?:Data will be lost|potential data loss))"),
    ("filesystem", FAULT, r"(?:Aborting journal on device|JBD2: I/O error when updating journal superblock for) (\S+?)(?:-\d+)?\.$"),
    ("filesystem", FAULT, r"XFS \(([^)]+)\): .*(?:[Cc]orruption|CRC error|I/O [Ee]rror|Internal error|[Ss]hutting down|has been shut down)"),
    ("filesystem", Meaning::Harmless, r"BTRFS error \(device [^)]+\): (?:unrecognized |cannot (?:disable|mount|remount)|open_ctree failed|balance[: ])"),
    ("filesystem", WARNING, r"BTRFS (?:error|warning) \(device ([^ ):]+)[^)]*\): (?:(?:scrub: )?fixed up error|csum failed|checksum verify failed)"),
    ("filesystem", FAULT, r"BTRFS:? (?:error|critical) \(device ([^ ):]+)"),
    ("filesystem", FAULT, r"BTRFS \w+ \(device ([^ ):]+)[^)]*\): (?:forced readonly|lost (?:page|super block) write)"),
    ("filesystem", FAULT, r"F2FS-fs \(([^)]+)\): (?:Remounting filesystem read-only|Stopped filesystem due to reason: [1-9]|.*run fsck to fix)"),
    ("filesystem", FAULT, r"(?:ex)?FAT-fs \(([^)]+)\): (?:error, |Filesystem has been set read-only)"),
    ("filesystem", FAULT, r"(?i:gfs2): fsid=(\S+): (?:fatal: |about to withdraw)|OCFS2: ERROR \(device ([^ )]+)"),
    ("filesystem", FAULT, r"WARNING: Pool '([^']+)' has encountered an uncorrectable I/O failure"),
    ("filesystem", FAULT, r"WARNING: MMP writes to pool '([^']+)' have not succeeded"),
    ("io", FAULT, r"zio pool=(\S+) vdev=.* error=(?:5|6|52|61) type=[12] "),

    // File servers. The `disk` module tells whether a mount hangs now.
    ("file_server", Meaning::Recovery, r"(?:nfs|lockd): server (\S+) OK"),
    ("file_server", WARNING, r"(?:nfs|lockd): server (\S+) not responding"),
    ("file_server", WARNING, r"CIFS:? VFS: (?:\\\\|\\x5c\\x5c|Server )(\S+) has not responded in"),
    ("file_locks", WARNING, r"NFS: (\S+): lost \d+ locks"),

    // Hardware. A report has many lines, of which only the one with its severity counts. To the firmware,
    // "recoverable" means that the error was not corrected.
    ("machine_check", FAULT, r"(?:\{\d+\}|mce: )?\[Hardware Error\]: +(?:event severity: (?:recoverable|fatal)|CPU \d+: Machine Check Exception|Uncorrected, |System Fatal error)"),
    ("machine_check", WARNING, r"(?:\{\d+\}|mce: )?\[Hardware Error\]: +(?:event severity: corrected|Machine check events logged|CPU \d+: Machine Check: |Corrected error|Deferred error)"),
    ("machine_check", FAULT, r"EDAC \S+ (?:\d+ )?UE[ :]|Memory failure: 0x|mce: Uncorrected hardware memory error|NMI: (?:PCI system|IOCK) error"),
    ("machine_check", WARNING, r"EDAC \S+ (?:\d+ )?CE[ :]"),
    ("pcie", FAULT, r"(?:\S+ (\S+): )?(?:AER: )?(?:PCIe Bus Error: severity=Uncorrect\w+ \(Fatal\)|[Dd]evice recovery failed)"),
    ("pcie", WARNING, r"(?:\S+ (\S+): )?(?:AER: )?PCIe Bus Error: severity=Uncorrect"),
    ("pcie", MINOR, r"(?:\S+ (\S+): )?(?:AER: )?PCIe Bus Error: severity=Correct"),
    ("temperature", FAULT, r"thermal (\w+): (?:\S+: )?critical temperature reached"),

    // The network.
    ("network", WARNING, r"NETDEV WATCHDOG: (\S+) \(|\S+ \S+ (\S+): NETDEV WATCHDOG: "),
    ("network", WARNING, r"nf_conntrack: (?:nf_conntrack: )?table full|(?:neighbour: )?\w+: neighbor table overflow|TCP: out of memory"),

    // The kernel itself. An expedited stall is reported after as little as 20 ms, so it is left out.
    ("lockup", FAULT, r"(?:(?:NMI )?watchdog: )?(?:BUG: soft lockup - CPU|(?:CPU\d+: )?Watchdog detected hard LOCKUP)|(?:rcu: )?INFO: rcu\w* (?:self-)?detected stall|BUG: workqueue lockup"),
    ("hung_task", WARNING, r"INFO: task .* blocked .*for more than"),
    ("oops", FAULT, r"Oops[:\[ ]|kernel BUG at |BUG: (?:unable to handle|kernel NULL|Bad page (?:state|map) in|scheduling while atomic)|Unable to handle kernel "),
    ("oops", FAULT, r"[\w ,:()-]+: [0-9a-f]+ \[#\d+\]|PANIC(?: at \S+:\d+:|: zfs: )"),
];

fn anchored(pattern: &str) -> String {
    format!("(?-u)^(?:{pattern})")
}

/// Returns the message's kind, its meaning and its device.
pub fn classify(message: &str) -> Option<(&'static str, Meaning, Option<String>)> {
    static ALL: LazyLock<Option<RegexSet>> =
        LazyLock::new(|| RegexSet::new(PATTERNS.iter().map(|(.., pattern)| anchored(pattern))).ok());
    // A set cannot capture. On most hosts none of these is ever compiled.
    static EACH: [OnceLock<Option<Regex>>; PATTERNS.len()] = [const { OnceLock::new() }; PATTERNS.len()];

    let index = ALL.as_ref()?.matches(message.as_bytes()).into_iter().next()?;
    let (kind, meaning, pattern) = PATTERNS[index];
    let groups =
        EACH[index].get_or_init(|| Regex::new(&anchored(pattern)).ok()).as_ref()?.captures(message.as_bytes())?;
    let device = groups.iter().skip(1).flatten().next().map(|name| String::from_utf8_lossy(name.as_bytes()).into());
    Some((kind, meaning, device))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is `MEANING KIND DEVICE | MESSAGE`, where the message fills in a format of the kernel's or of OpenZFS.
    const MESSAGES: &str = include_str!("messages.txt");

    #[test]
    fn each_message_has_its_meaning() {
        for line in MESSAGES.lines().filter(|line| !line.is_empty()) {
            let (expected, message) = line.split_once(" | ").unwrap();
            let found = match classify(message) {
                None | Some((_, Meaning::Harmless, _)) => "Harmless".to_owned(),
                Some((kind, Meaning::Is(severity), device)) => {
                    format!("{severity:?} {kind} {}", device.unwrap_or("-".into()))
                }
                Some((kind, Meaning::Recovery, device)) => format!("Recovery {kind} {}", device.unwrap()),
            };
            assert_eq!(found, expected, "{message}");
        }
    }

    #[test]
    fn each_pattern_has_a_message() {
        for (.., pattern) in PATTERNS {
            let regex = Regex::new(&anchored(pattern)).unwrap();
            let mut messages = MESSAGES.lines().filter_map(|line| Some(line.split_once(" | ")?.1));
            assert!(messages.any(|message| regex.is_match(message.as_bytes())), "{pattern}");
        }
    }
}
