//! Reaching the path that a caller names, one step at a time, so that no link is followed and nothing is mounted.

use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Statx};

use super::walk::{stat, watch_key_of};
use crate::host::mount::{self, MountEntry};
use crate::host::{Cause, Host, ReadError};

const MAX_PATH_BYTES: usize = 4096;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PathError {
    #[error("path must start with / and have no .. or NUL in it, in at most {MAX_PATH_BYTES} bytes")]
    Malformed,
    #[error("{0:?} does not exist; list its parent with depth 1")]
    Missing(PathBuf),
    #[error("{0:?} is a symbolic link to {1:?}, and none is followed; ask for the path that it leads to")]
    Link(PathBuf, String),
    #[error("{0:?} is an autofs trigger: looking into it would mount it")]
    Trigger(PathBuf),
    #[error("{0:?} is on {1}, which takes up no disk; list_mounts gives the filesystems that do")]
    Pseudo(PathBuf, String),
}

pub(super) struct Start {
    /// An `O_PATH` descriptor, which refers to the file without opening it.
    pub fd: OwnedFd,
    pub stat: Statx,
}

impl Start {
    pub fn device(&self) -> (u32, u32) {
        (self.stat.stx_dev_major, self.stat.stx_dev_minor)
    }
}

pub fn normalised(path: &str) -> Result<PathBuf, PathError> {
    let parts = Path::new(path).components();
    let has_parent_step = parts.clone().any(|part| part == Component::ParentDir);
    if !path.starts_with('/') || path.len() > MAX_PATH_BYTES || path.contains('\0') || has_parent_step {
        return Err(PathError::Malformed);
    }
    Ok(parts.collect())
}

fn mount_of<'m>(path: &Path, mounts: &'m [Arc<MountEntry>]) -> Option<&'m Arc<MountEntry>> {
    let above = mounts.iter().filter(|mount| !mount.is_covered && path.starts_with(&mount.path));
    above.max_by_key(|mount| mount.path.as_os_str().len())
}

/// Returns the device number that the mount table gives for the filesystem that holds `path`.
pub(super) fn whole_device(path: &Path, mounts: &[Arc<MountEntry>]) -> Option<(u32, u32)> {
    let (major, minor) = mount_of(path, mounts)?.device.split_once(':')?;
    major.parse().ok().zip(minor.parse().ok())
}

pub(super) fn find(host: &Host, path: &Path, mounts: &[Arc<MountEntry>]) -> Result<Option<Start>, PathError> {
    match mount_of(path, mounts) {
        Some(mount) if mount.fstype == "autofs" => return Err(PathError::Trigger(mount.path.clone())),
        Some(mount) if mount::is_pseudo(mount) => return Err(PathError::Pseudo(path.into(), mount.fstype.clone())),
        _ => {}
    }
    let mut reached: Option<Start> = None;
    for step in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
        let take_step = || {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let fd = match reached.as_ref().zip(step.file_name()) {
                Some((parent, name)) => rustix::fs::openat(&parent.fd, name, flags, Mode::empty())?,
                None => host.open_root_toward(path, flags)?,
            };
            Ok(Start { stat: stat(&fd, c"", AtFlags::EMPTY_PATH)?, fd })
        };
        let start = match host.watched(watch_key_of(step), take_step) {
            Ok(start) => start,
            Err(Cause::Missing) if host.machine.is_live => return Err(PathError::Missing(step.into())),
            Err(cause) => return Ok(host.known("sizes", Err(ReadError::at(step, cause)))),
        };
        if FileType::from_raw_mode(start.stat.stx_mode.into()) == FileType::Symlink {
            let target = host.watched(watch_key_of(step), || rustix::fs::readlinkat(&start.fd, c"", Vec::new()));
            return Err(PathError::Link(step.into(), target.unwrap_or_default().to_string_lossy().into_owned()));
        }
        reached = Some(start);
    }
    Ok(reached)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_path_is_refused_or_made_of_plain_names(path in "[/.a\\x00]{0,9}") {
            let names: Vec<&str> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
            let is_sound = path.starts_with('/') && !names.contains(&"..") && !path.contains('\0');
            let found = normalised(&path).map(|path| path.to_string_lossy().into_owned());
            prop_assert_eq!(found.ok(), is_sound.then(|| format!("/{}", names.join("/"))));
        }
    }
}
