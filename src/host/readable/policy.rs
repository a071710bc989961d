//! Which files are in the readable set. It is pure: facts in, verdict out.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::permissions::{Access, Identity};
use super::{Reason, never, places};
use crate::config::settings::files::FileRules;

/// The row of the set that admits a file. It decides how the file is redacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Log,
    OtherLog,
    Configuration,
    ServiceFile,
    EnvironmentFile,
}

impl Kind {
    pub fn is_log(self) -> bool {
        matches!(self, Self::Log | Self::OtherLog)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::OtherLog => "other_log",
            Self::Configuration => "configuration",
            Self::ServiceFile => "service_file",
            Self::EnvironmentFile => "environment_file",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Facts {
    /// With every link resolved. It alone can bring a file into the set.
    pub path: PathBuf,
    /// What links and mounts also call it. Any of these can keep it out.
    pub other_names: Vec<PathBuf>,
    pub file_type: FileType,
    pub link_count: u64,
    pub access: Access,
    /// It is on procfs, sysfs or their like, wherever that is mounted.
    pub is_kernels: bool,
    /// It is FleetMind's config, or in its state directory.
    pub is_fleetminds: bool,
    pub origin: Origin,
    /// The users of the processes that have this very inode open for writing.
    pub writers: Vec<Identity>,
    /// A unit, cron job or container that root controls leads to it.
    pub is_of_service: bool,
    /// The users of the units, among those that root controls, whose environment file it is.
    pub environment_users: Vec<Identity>,
}

/// Where a file is from, if a bind mount has put it at its path.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    Here,
    Elsewhere(Box<Facts>),
    Unknown,
}

pub(super) fn decide(facts: &Facts, rules: &FileRules) -> Result<Kind, Reason> {
    screen(facts, rules)?;
    let kind = if rules.allow.matches(&facts.path) {
        kind_of_allowed(&facts.path)
    } else {
        let kind = by_row(facts)?;
        if !is_origin_fit(facts, kind, rules) {
            return Err(Reason::MountedFromOutside(facts.path.clone()));
        }
        kind
    };
    // An environment file gets the strictest redaction, whichever row admits it.
    Ok(if names(facts).any(places::is_named_like_environment_file) { Kind::EnvironmentFile } else { kind })
}

pub(super) fn screen_name(name: &Path, rules: &FileRules) -> Result<(), Reason> {
    match never::by_name(name) {
        Some(what) => Err(Reason::Never(what)),
        None if rules.deny.matches_or_is_above(name) => Err(Reason::Denied),
        None => Ok(()),
    }
}

fn names(facts: &Facts) -> impl Iterator<Item = &Path> {
    std::iter::once(&facts.path).chain(&facts.other_names).map(PathBuf::as_path)
}

/// The conditions that no row and no `files.allow` waives.
fn screen(facts: &Facts, rules: &FileRules) -> Result<(), Reason> {
    if !rules.is_enabled {
        return Err(Reason::Disabled);
    }
    if facts.is_kernels {
        return Err(Reason::Never(never::KERNEL_FILES));
    }
    if facts.is_fleetminds {
        return Err(Reason::Never(never::OWN_FILES));
    }
    names(facts).try_for_each(|name| screen_name(name, rules))?;
    if let Origin::Elsewhere(origin) = &facts.origin {
        screen(origin, rules)?;
    }
    match (facts.file_type, facts.link_count) {
        (FileType::RegularFile, 1) => Ok(()),
        (FileType::RegularFile, 0) => Err(Reason::Changing),
        (FileType::RegularFile, _) => Err(Reason::HardLinked),
        (FileType::Directory, _) => Err(Reason::NotRegular("a directory")),
        (FileType::Fifo, _) => Err(Reason::NotRegular("a FIFO")),
        (FileType::Socket, _) => Err(Reason::NotRegular("a socket")),
        _ => Err(Reason::NotRegular("a device")),
    }
}

fn by_row(facts: &Facts) -> Result<Kind, Reason> {
    let Facts { path, access, .. } = facts;
    let any_may_read = |users: &[Identity]| users.iter().any(|user| access.may_read(user));
    let is_in_log_directory = path.starts_with(places::LOG_DIRECTORY);
    if is_log(facts) {
        Ok(Kind::Log)
    } else if places::is_configuration(path) && access.is_public() {
        Ok(Kind::Configuration)
    } else if places::may_be_other_log(path) && any_may_read(&facts.writers) {
        Ok(Kind::OtherLog)
    } else if any_may_read(&facts.environment_users) {
        Ok(Kind::EnvironmentFile)
    } else if facts.is_of_service && access.is_public() {
        Ok(if places::has_log_name(path) { Kind::OtherLog } else { Kind::ServiceFile })
    } else if !facts.environment_users.is_empty() {
        Err(Reason::ClosedToService(path.clone()))
    } else if is_in_log_directory && places::is_named_like_config(path) {
        Err(Reason::ConfigAmongLogs(path.clone()))
    } else if is_in_log_directory {
        Err(Reason::OnlyRootMayRead(path.clone()))
    } else if facts.is_of_service || places::is_configuration(path) {
        Err(Reason::NotPublic(path.clone()))
    } else {
        Err(Reason::Outside(path.clone()))
    }
}

fn is_log(Facts { path, access, .. }: &Facts) -> bool {
    let is_a_users = access.file.uid != 0;
    // Whoever may write to a directory can give a root's file in it any name, so the name alone is not enough.
    let is_runtimes = places::is_runtime_log(path) && (is_a_users || access.are_directories_roots());
    let is_open_to_a_user =
        access.may_a_user_read() || (is_a_users && path.starts_with(places::DYNAMIC_USERS_LOG_DIRECTORY));
    // A config that was copied among the logs would be redacted only as a log is.
    let is_among_logs = path.starts_with(places::LOG_DIRECTORY) && !places::is_named_like_config(path);
    is_runtimes || places::is_syslogs(path) || (is_among_logs && is_open_to_a_user)
}

/// A bind mount must neither open what a directory above its source closes, nor pass a config off as a log, which is
/// redacted less.
fn is_origin_fit(facts: &Facts, kind: Kind, rules: &FileRules) -> bool {
    let origin = match &facts.origin {
        Origin::Here => return true,
        Origin::Unknown => return false,
        Origin::Elsewhere(origin) => origin,
    };
    match decide(origin, rules) {
        Ok(own_kind) => own_kind.is_log() == kind.is_log(),
        Err(_) if kind.is_log() => {
            let Facts { path, access, .. } = &**origin;
            let is_private_place = places::is_personal(path) || places::is_configuration(path);
            places::is_named_like_log(path) && !is_private_place && access.may_a_user_read()
        }
        Err(_) => origin.access.is_public(),
    }
}

fn kind_of_allowed(path: &Path) -> Kind {
    if places::is_configuration(path) {
        Kind::Configuration
    } else if places::is_named_like_config(path) {
        Kind::ServiceFile
    } else if path.starts_with(places::LOG_DIRECTORY) || places::is_runtime_log(path) {
        Kind::Log
    } else if places::is_named_like_log(path) {
        Kind::OtherLog
    } else {
        Kind::ServiceFile
    }
}
