//! The mount table, from mountinfo.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Host, ReadError};
use crate::text::redact;

#[derive(Debug)]
pub struct MountEntry {
    pub id: u64,
    parent_id: u64,
    /// `major:minor`.
    pub device: String,
    /// The directory of the filesystem that is mounted: `/` unless this is a bind mount or a subvolume.
    pub root: String,
    /// The raw bytes, which need not be UTF-8.
    pub path: PathBuf,
    pub fstype: String,
    raw_source: String,
    /// The mount's options followed by the filesystem's, still escaped.
    raw_options: String,
    /// True if another mount hides this one, so that its path leads somewhere else.
    pub is_covered: bool,
}

impl MountEntry {
    pub fn source(&self) -> String {
        redact::text(&self.raw_source).into_owned()
    }

    /// The source of a ZFS mount is `pool/dataset@snapshot`.
    pub(super) fn zfs_pool(&self) -> Option<String> {
        self.raw_source.split(['/', '@']).next().filter(|_| self.fstype == "zfs").map(str::to_owned)
    }

    /// A filesystem that an error turned read-only keeps `rw` on its mounts, so both levels count.
    pub fn is_read_only(&self) -> bool {
        self.raw_options.starts_with("ro") || self.is_filesystem_read_only()
    }

    /// Since Linux 6.15, ext4 says `emergency_ro` beside `rw`.
    pub fn is_filesystem_read_only(&self) -> bool {
        split_options(&self.raw_options).skip(1).any(|option| matches!(option, "ro" | "emergency_ro"))
    }

    /// Since Linux 6.15, ext4 says so when it has been shut down.
    pub(super) fn has_shutdown_option(&self) -> bool {
        self.has_option("shutdown")
    }

    pub(super) fn has_option(&self, name: &str) -> bool {
        split_options(&self.raw_options).any(|option| option == name)
    }

    /// The mount allows writes, and the filesystem does not.
    pub fn is_read_only_beneath(&self) -> bool {
        self.raw_options.starts_with("rw") && self.is_filesystem_read_only()
    }

    /// Where an overlay keeps what is written to it.
    pub(super) fn upper_directory(&self) -> Option<PathBuf> {
        let options = Some(&self.raw_options).filter(|_| self.fstype == "overlay")?;
        let path = split_options(options).find_map(|option| option.strip_prefix("upperdir="))?;
        Some(OsString::from_vec(unescape(path.as_bytes()).into()).into())
    }

    pub fn options(&self) -> Vec<String> {
        let mut seen = BTreeSet::from(["ro", "rw"]);
        let rest = split_options(&self.raw_options).filter(|option| seen.insert(option));
        let rest = rest.map(|option| redact::setting(&unescaped_text(option.as_bytes())).into_owned());
        std::iter::once(if self.is_read_only() { "ro" } else { "rw" }.to_owned()).chain(rest).collect()
    }
}

/// Splits at commas outside quotes, since a quoted SELinux context holds commas.
fn split_options(options: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let ends_option = move |c: char| {
        quoted ^= c == '"';
        c == ',' && !quoted
    };
    options.split(ends_option).filter(|option| !option.is_empty())
}

/// A cache of the last mount table, with the text that it was parsed from. The file is read for every call, but seldom
/// changes.
#[derive(Default)]
pub(super) struct LastTable(Mutex<(Vec<u8>, Vec<Arc<MountEntry>>)>);

pub(super) fn read(host: &Host) -> Result<Vec<Arc<MountEntry>>, ReadError> {
    const MAX_BYTES_KEPT: usize = 4 << 20;
    let (bytes, path) = host.mountinfo()?;
    let mut last = host.machine.mount_table.0.lock().unwrap_or_else(PoisonError::into_inner);
    if last.0 == bytes {
        return Ok(last.1.clone());
    }
    let lines = || bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let parse = |(index, line)| {
        let entry = parse_line(line).ok_or_else(|| ReadError::malformed(&path));
        host.known_of("the mount", "lines", format_args!("line {}", index + 1), entry)
    };
    let mut mounts: Vec<MountEntry> = lines().enumerate().filter_map(parse).collect();
    mark_covered(&mut mounts);
    let mounts: Vec<_> = mounts.into_iter().map(Arc::new).collect();
    // A table with a bad line is parsed each time, so that each call notes it.
    if bytes.len() <= MAX_BYTES_KEPT && mounts.len() == lines().count() {
        *last = (bytes, mounts.clone());
    }
    Ok(mounts)
}

/// The mounts of any namespace's table, without `is_covered`. A line that is not understood is left out.
pub(super) fn parse_lines(table: &[u8]) -> Vec<MountEntry> {
    table.split(|byte| *byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    // Split on single spaces: the source may be empty.
    let mut fields = line.split(|byte| *byte == b' ');
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
    let (id, parent_id) = (number()?, number()?);
    let (device, root, path, options) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let mut fields = fields.skip_while(|field| field != b"-").skip(1);
    let (fstype, source, super_options) = (fields.next()?, fields.next()?, fields.next().unwrap_or_default());
    Some(MountEntry {
        id,
        parent_id,
        device: unescaped_text(device),
        root: unescaped_text(root),
        path: OsString::from_vec(unescape(path).into()).into(),
        fstype: unescaped_text(fstype),
        raw_source: unescaped_text(source),
        raw_options: String::from_utf8_lossy(&[options, super_options].join(&b',')).into_owned(),
        is_covered: false,
    })
}

fn unescaped_text(field: &[u8]) -> String {
    String::from_utf8_lossy(&unescape(field)).into_owned()
}

/// The kernel writes space, tab, newline, backslash and a few more as three octal digits.
pub(super) fn unescape(mut field: &[u8]) -> Cow<'_, [u8]> {
    if !field.contains(&b'\\') {
        return field.into();
    }
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return bytes.into(),
        };
    }
}

/// Sets `is_covered` by walking each mount's path as the kernel would. If the walk ends in a different mount, that one
/// covers it.
fn mark_covered(mounts: &mut [MountEntry]) {
    let ids: BTreeSet<u64> = mounts.iter().map(|mount| mount.id).collect();
    let parent = |mount: &MountEntry| Some(mount.parent_id).filter(|id| *id != mount.id && ids.contains(id));
    let children: BTreeMap<(Option<u64>, &[u8]), u64> =
        mounts.iter().map(|mount| ((parent(mount), mount.path.as_os_str().as_bytes()), mount.id)).collect();
    // Mounts can be stacked thousands deep, so each stack is climbed once.
    let mut tops = BTreeMap::new();
    let mut on_top = Vec::with_capacity(mounts.len());
    for path in mounts.iter().map(|mount| mount.path.as_os_str().as_bytes()) {
        let mut current = None;
        for end in (1..=path.len()).filter(|end| *end == 1 || path.get(*end).is_none_or(|byte| *byte == b'/')) {
            let step = &path[..end];
            let Some(first) = children.get(&(current, step)).or_else(|| children.get(&(None, step))) else { continue };
            let stack = std::iter::successors(Some(first), |below| children.get(&(Some(**below), step)));
            current = *tops.entry(first).or_insert_with(|| stack.take(mounts.len()).last().copied());
        }
        on_top.push(current);
    }
    for (mount, top) in mounts.iter_mut().zip(on_top) {
        mount.is_covered = top != Some(mount.id);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_mount_point_survives_the_kernels_escaping(
            name in prop::collection::vec(prop_oneof![1u8.., prop::sample::select(b" \t\n\\040-")], 0..24),
        ) {
            let escape = |byte: &u8| if b" \t\n\\".contains(byte) { format!("\\{byte:03o}").into_bytes() } else { vec![*byte] };
            let escaped: Vec<u8> = name.iter().flat_map(escape).collect();
            let line = [b"30 1 8:1 / /", &escaped[..], b" rw shared:1 master:2 - ext4  rw"].concat();
            let mount = parse_line(&line).unwrap();
            prop_assert_eq!(&mount.path.as_os_str().as_bytes()[1..], name);
            prop_assert_eq!((mount.fstype.as_str(), mount.raw_source.as_str()), ("ext4", ""));
        }
    }
}
