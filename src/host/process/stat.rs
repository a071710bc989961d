//! /proc/PID/stat: the one file that is read for every process.

use std::fmt::Display;
use std::io::Write;

use jiff::{SignedDuration, Timestamp};

use crate::host::{Cause, Host, ReadError};

const PF_KTHREAD: u64 = 0x0020_0000;

#[derive(Clone, Debug)]
pub struct Stat {
    pub pid: u32,
    pub ppid: u32,
    pub name: Box<str>,
    pub state: char,
    pub is_kernel_thread: bool,
    pub has_terminal: bool,
    pub nice: i32,
    pub threads: u32,
    pub virtual_bytes: u64,
    pub(in crate::host) start_ticks: u64,
    /// The CPU that it last ran on.
    pub processor: Option<u32>,
    pub(in crate::host) cpu_ticks: u64,
    /// The CPU time of the children that it has reaped, and of theirs.
    pub(super) children_ticks: u64,
    pub(super) faults: u64,
    /// This is approximate, since the kernel leaves out what each CPU has not yet reported.
    pub(super) rough_rss_pages: u64,
}

impl Stat {
    pub(in crate::host) fn read(host: &Host, pid: u32) -> Result<Self, ReadError> {
        with_small_file(host, pid, "stat", |bytes| Self::parse(pid, bytes))
    }

    /// Its `pid` is then the thread's id.
    pub(in crate::host) fn of_thread(host: &Host, pid: u32, tid: u32) -> Result<Self, ReadError> {
        with_small_file(host, pid, format_args!("task/{tid}/stat"), |bytes| Self::parse(tid, bytes))
    }

    /// The kernel counts the start in ticks of 10 ms since the boot.
    pub(in crate::host) fn started_at(&self, boot: Timestamp) -> Option<Timestamp> {
        let milliseconds = self.start_ticks.checked_mul(1000)? / procfs::ticks_per_second();
        boot.checked_add(SignedDuration::from_millis(milliseconds.try_into().ok()?)).ok()
    }

    fn parse(pid: u32, bytes: &[u8]) -> Option<Self> {
        // A name may hold anything, `)` and newlines included, so it ends at the last `)`.
        let (open, close) = (bytes.iter().position(|b| *b == b'(')?, bytes.iter().rposition(|b| *b == b')')?);
        let mut words = str::from_utf8(&bytes[close + 1..]).ok()?.split_ascii_whitespace();
        let fields: [&str; 37] = std::array::from_fn(|_| words.next().unwrap_or_default());
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields[number - 3];
        let count = |number: usize| field(number).parse::<u64>().ok();
        Some(Self {
            pid,
            ppid: field(4).parse().ok()?,
            name: String::from_utf8_lossy(bytes.get(open + 1..close)?).into(),
            state: field(3).chars().next()?,
            is_kernel_thread: count(9)? & PF_KTHREAD != 0,
            has_terminal: field(7) != "0",
            nice: field(19).parse().ok()?,
            threads: field(20).parse().ok()?,
            virtual_bytes: count(23)?,
            start_ticks: count(22)?,
            cpu_ticks: count(14)?.saturating_add(count(15)?),
            children_ticks: count(16)?.saturating_add(count(17)?),
            processor: field(39).parse().ok(),
            faults: count(10)?.wrapping_add(count(12)?),
            rough_rss_pages: count(24)?,
        })
    }
}

/// Reads and parses a short file of a process without allocating.
pub(super) fn with_small_file<T>(
    host: &Host,
    pid: u32,
    file: impl Display,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T, ReadError> {
    let mut path = std::io::Cursor::new([0; 48]);
    let length = write!(path, "proc/{pid}/{file}").map_or(0, |()| path.position() as usize);
    let path = str::from_utf8(&path.get_ref()[..length]).unwrap_or_default();
    let mut buffer = [0; 1024];
    let parsed = host.read_into(path, &mut buffer).and_then(|bytes| match bytes {
        // The file is empty while the process is being reaped.
        [] => Err(Cause::Missing),
        bytes => parse(bytes).ok_or(Cause::Malformed),
    });
    parsed.map_err(|cause| ReadError::at(path, cause))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_name_shifts_the_fields(name in prop::collection::vec(prop_oneof![1u8.., prop::sample::select(b"() \nR7")], 0..16)) {
            let line = [b"40 (", &name[..], b") S 1 40 40 0 -1 0 10 0 2 0 250 50 0 0 20 -5 3 0 9000 8192000 100 0 0\n"].concat();
            let stat = Stat::parse(40, &line).unwrap();
            prop_assert_eq!(&*stat.name, String::from_utf8_lossy(&name));
            prop_assert_eq!((stat.state, stat.ppid, stat.threads, stat.nice), ('S', 1, 3, -5));
            prop_assert_eq!((stat.cpu_ticks, stat.start_ticks, stat.rough_rss_pages), (300, 9000, 100));
        }

        #[test]
        fn a_damaged_line_is_rejected(line in "[() S0-9]{0,40}") {
            prop_assert!(Stat::parse(1, line.as_bytes()).is_none());
        }
    }
}
