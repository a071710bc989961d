//! Collecting the facts that the policy decides on.

use std::path::{Path, PathBuf};

use super::mounts::{self, Source};
use super::policy::{Facts, Origin};
use super::resolve::{FileId, Resolved, resolve};
use super::rules::InForce;
use super::{Reason, never, places};
use crate::host::{Cause, Host, ReadError, WatchKey};

/// The magic numbers, from statfs(2), of the filesystems that belong under /proc, /sys and /dev.
const KERNEL_FILESYSTEMS: [u32; 17] = [
    0x0000_9fa0, // proc
    0x6265_6572, // sysfs
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x7363_6673, // securityfs
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0xde5e_81e4, // efivarfs
    0xcafe_4a11, // bpf
    0x6265_6570, // configfs
    0x6165_676c, // pstore
    0xf97c_ff8c, // selinuxfs
    0x4341_5d53, // smackfs
    0x0000_1cd1, // devpts
    0x1980_0202, // mqueue
    0x6e73_6673, // nsfs
    0x4249_4e4d, // binfmt_misc
];

/// Where the places that the policy names really are on this host.
pub(super) struct Landmarks {
    /// What /var/log leads to, if root has made it a link.
    moved_logs: Option<PathBuf>,
    closed: Vec<ClosedPlace>,
    own_ids: Vec<FileId>,
    own_paths: Vec<PathBuf>,
}

/// A place that is never read, or that `files.deny` names. A link or a mount may give it other paths.
struct ClosedPlace {
    name: PathBuf,
    real_path: PathBuf,
    id: FileId,
}

impl Landmarks {
    fn find(host: &Host, InForce { rules, own }: &InForce) -> Result<Self, Reason> {
        let is_moved_by_root = |logs: &Resolved| {
            let is_roots = !logs.links.is_empty() && logs.links.iter().all(|link| link.is_roots);
            is_roots && !places::is_system_directory(&logs.path)
        };
        let moved_logs = resolve(host, Path::new(places::LOG_DIRECTORY)).ok().filter(is_moved_by_root);
        let find_place = |name: &Path| {
            let found = resolve(host, name).ok()?;
            Some(ClosedPlace { name: name.to_owned(), id: found.id(), real_path: found.path })
        };
        let names = never::PLACES.iter().map(|(place, _)| Path::new(place)).chain(rules.deny.fixed_starts());
        let closed = names.filter_map(find_place).collect();

        let (mut own_ids, mut own_paths) = (Vec::new(), Vec::new());
        for path in own.config.paths_read().iter().chain(&own.others) {
            let find = || Ok((rustix::fs::stat(path)?, path.canonicalize()));
            match host.watched(WatchKey::new("own file", path), find) {
                Ok((stat, real_path)) => {
                    own_ids.push((stat.st_dev, stat.st_ino));
                    own_paths.extend(real_path);
                }
                // What is not there, or is closed to this process, cannot be given out by it.
                Err(Cause::Missing | Cause::Denied) => {}
                // A state directory that hangs must not cost the host its logs, so it is known by its name alone.
                Err(Cause::Stuck | Cause::TooManyStuck | Cause::Failed(_)) => own_paths.push(path.clone()),
                Err(cause) => return Err(ReadError::at(path, cause).into()),
            }
        }
        Ok(Self { moved_logs: moved_logs.map(|logs| logs.path), closed, own_ids, own_paths })
    }

    /// The facts that the walk alone gives. `mounted_at` has the paths at which other mounts show the file.
    fn facts(&self, resolved: &Resolved, mounted_at: &[PathBuf]) -> Facts {
        let respelt = |path: &Path, real: &Path, name: &Path| -> Option<PathBuf> {
            Some(name.components().chain(path.strip_prefix(real).ok()?.components()).collect())
        };
        let among_logs = |path: &Path| respelt(path, self.moved_logs.as_ref()?, Path::new(places::LOG_DIRECTORY));
        let mut other_names: Vec<PathBuf> = resolved.links.iter().map(|link| link.spelling.clone()).collect();
        let real_paths = || std::iter::once(&resolved.path).chain(mounted_at);
        for path in real_paths() {
            other_names.push(path.clone());
            other_names.extend(among_logs(path));
            other_names.extend(self.closed.iter().filter_map(|place| respelt(path, &place.real_path, &place.name)));
        }
        for (step, step_path) in resolved.steps().rev().zip(resolved.path.ancestors()) {
            let same_places = self.closed.iter().filter(|place| place.id == step.id());
            other_names.extend(same_places.filter_map(|place| respelt(&resolved.path, step_path, &place.name)));
        }
        Facts {
            path: among_logs(&resolved.path).unwrap_or_else(|| resolved.path.clone()),
            other_names,
            file_type: resolved.last.file_type(),
            link_count: resolved.last.stat.st_nlink as _,
            access: resolved.access(),
            is_kernels: false,
            is_fleetminds: resolved.steps().any(|step| self.own_ids.contains(&step.id()))
                || real_paths().any(|path| self.own_paths.iter().any(|own| path.starts_with(own))),
            origin: Origin::Here,
            writers: Vec::new(),
            is_of_service: false,
            environment_users: Vec::new(),
        }
    }
}

/// Every fact but those of processes and services, which are costly and are added only if they could matter.
pub(super) fn facts(host: &Host, resolved: &Resolved, in_force: &InForce) -> Result<Facts, Reason> {
    let landmarks = match host.readable.landmarks.get() {
        Some(landmarks) => landmarks,
        None => {
            let found = Landmarks::find(host, in_force)?;
            host.readable.landmarks.get_or_init(|| found)
        }
    };
    let failed = |cause| ReadError::at(&resolved.path, cause);
    let filesystem = host.watched(resolved.key, || rustix::fs::fstatfs(&resolved.last.fd)).map_err(failed)?;
    let mounting = mounts::of(host, resolved).map_err(failed)?;
    let origin = match &mounting.source {
        Source::Here => Origin::Here,
        Source::Unknown => Origin::Unknown,
        Source::At(path) => match resolve(host, path) {
            Ok(source) if source.id() == resolved.id() => Origin::Elsewhere(Box::new(landmarks.facts(&source, &[]))),
            _ => Origin::Unknown,
        },
    };
    let is_kernels = KERNEL_FILESYSTEMS.contains(&(filesystem.f_type as u32));
    Ok(Facts { is_kernels, origin, ..landmarks.facts(resolved, &mounting.other_paths) })
}
