//! The files that a process has mapped into its memory.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Process;
use crate::host::{Host, ReadError, WatchKey, amount, field_value};
use crate::text::redact;

const DELETED: &str = " (deleted)";
/// The most of a maps file that is read. The kernel's usual limit of 65,530 mappings fits in it.
const MAX_BYTES: usize = 16 << 20;
/// The kernel calls these deleted, though they never were files on a disk. A JIT compiler keeps its code in them.
const NO_FILES: [&str; 6] = ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage", "/[", "/secretmem"];

#[derive(Debug, PartialEq)]
pub(in crate::host) struct Mapping<'a> {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    pub offset: u64,
    pub device: (u32, u32),
    pub inode: u64,
    /// It is empty for anonymous memory, and a name such as `[vdso]` for the kernel's own.
    pub path: &'a str,
    /// The kernel says so, or else the file's own name ends in " (deleted)".
    pub seems_deleted: bool,
}

pub(in crate::host) fn read(host: &Host, pid: u32, is_blocked: bool) -> Result<String, ReadError> {
    let bytes = host.head(WatchKey::process_memory(pid, is_blocked), format!("proc/{pid}/maps"), MAX_BYTES)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.strip_suffix(DELETED).unwrap_or(line).splitn(6, ' ');
        let (range, access, offset, device) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self {
            addresses: Some(hex(start)?..hex(end)?).filter(|range| !range.is_empty())?,
            is_executable: access.contains('x'),
            offset: hex(offset)?,
            device: (hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?),
            inode: fields.next()?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start(),
            seems_deleted: line.ends_with(DELETED),
        })
    }

    pub fn is_of_file(&self) -> bool {
        self.path.starts_with('/') && !NO_FILES.iter().any(|start| self.path.starts_with(start))
    }

    pub fn is_deleted(&self, host: &Host, pid: u32) -> bool {
        self.seems_deleted && !host.exists(format!("proc/{pid}/root{}{DELETED}", self.path))
    }

    /// A package manager gives a file a name of its own for the moment before it replaces it.
    fn installed_path(&self) -> &str {
        let is_rpms_mark = |mark: &str| mark.len() == 8 && mark.bytes().all(|byte| byte.is_ascii_hexdigit());
        let by_rpm = self.path.rsplit_once(';').filter(|(_, mark)| is_rpms_mark(mark)).map(|(path, _)| path);
        let by_dpkg = || [".dpkg-new", ".dpkg-tmp"].iter().find_map(|mark| self.path.strip_suffix(mark));
        by_rpm.or_else(by_dpkg).unwrap_or(self.path)
    }
}

impl Process {
    /// The code that it runs from files which have since been deleted or replaced, its own program included.
    pub fn stale_libraries(&self, host: &Host) -> Option<Vec<String>> {
        let (pid, is_blocked) = (self.stat().pid, self.stat().state == 'D');
        if self.stat().virtual_bytes == 0 {
            return None;
        }
        let maps = self.known(host, "stale_libraries", read(host, pid, is_blocked))?;
        let deleted = maps.lines().filter(|line| line.ends_with(DELETED)).filter_map(Mapping::parse);
        let stale = deleted.filter(|each| each.is_executable && each.is_of_file() && each.is_deleted(host, pid));
        let paths: BTreeSet<String> = stale.map(|each| redact::text(each.installed_path()).into_owned()).collect();
        Some(Vec::from_iter(paths)).filter(|paths| !paths.is_empty())
    }

    /// The kernel walks the process's page tables for this, which takes a few milliseconds for each GiB.
    pub fn pss_bytes(&self, host: &Host) -> Option<u64> {
        if self.stat().virtual_bytes == 0 {
            return None;
        }
        let (key, path) =
            (WatchKey::process_memory(self.stat().pid, self.stat().state == 'D'), self.path("smaps_rollup"));
        let parse = |bytes: Vec<u8>| amount(field_value(&String::from_utf8_lossy(&bytes), "Pss")?);
        let read =
            host.head(key, &path, 4096).and_then(|bytes| parse(bytes).ok_or_else(|| ReadError::malformed(&path)));
        self.known(host, "pss_bytes", read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_file_whatever_that_is_called() {
        let line = "7f00000000-7f00003000 r-xs 00001000 103:0a 12      /srv/a b (deleted)";
        let expected = Mapping {
            addresses: 0x7f_0000_0000..0x7f_0000_3000,
            is_executable: true,
            offset: 0x1000,
            device: (259, 10),
            inode: 12,
            path: "/srv/a b",
            seems_deleted: true,
        };
        assert_eq!(Mapping::parse(line), Some(expected));
        assert_eq!(Mapping::parse("1-2 rwxp 0 00:00 0 ").unwrap().path, "");
        assert_eq!(["2-1 r 0 0:0 1 /a (deleted)", " (deleted)"].map(Mapping::parse), [None, None]);
    }

    #[test]
    fn a_replaced_file_is_named_as_its_package_has_it() {
        for (mapped, installed) in [("/a.so;5f3a0b1c", "/a.so"), ("/a.so.dpkg-new", "/a.so"), ("/a;b", "/a;b")] {
            let line = format!("1-2 r-xp 0 8:1 5 {mapped} (deleted)");
            assert_eq!(Mapping::parse(&line).unwrap().installed_path(), installed);
        }
    }
}
