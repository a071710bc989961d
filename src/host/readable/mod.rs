//! The readable set: the files whose contents a caller may get, and the one door to them.
//!
//! [`resolve`] walks to a file without opening it, [`gather`] collects the facts, and [`policy`] decides on those
//! alone. Only then is the same inode opened for reading. Whatever cannot be established is a refusal.

mod content;
mod file;
mod gather;
mod mounts;
mod never;
mod open_logs;
mod permissions;
mod places;
mod policy;
mod refusal;
mod resolve;
mod rules;
mod services;

#[cfg(test)]
mod policy_tests;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::{Cause, Host, ReadError};
use policy::Facts;
use resolve::Resolved;

pub use file::ReadableFile;
pub use open_logs::OpenLog;
pub use places::CONFIGURATION_DIRECTORIES;
pub use policy::Kind;
pub use refusal::{Reason, Refusal};
pub use rules::{OwnFiles, close, rules_in_force, set_rules};
#[cfg(any(test, fuzzing))]
pub use services::parse_for_fuzzing;

/// A log that is rotated, or a config that is replaced, just as it is opened deserves another try.
const ATTEMPTS: usize = 4;

/// What one call has learnt of the host, so that it need not look again for each file.
#[derive(Default)]
pub(super) struct Cache {
    landmarks: OnceCell<gather::Landmarks>,
    mount_tables: mounts::Tables,
    open_logs: OnceCell<open_logs::Scan>,
    services: services::Cache,
}

/// Which rows of the set a caller has a use for. The others' evidence is costly, and is not looked for.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Any,
    Log,
    Configuration,
}

/// Opens a file of the set. `path` is absolute, as the host knows it.
///
/// Any file but a log is read whole at once, and is refused if it is no text, holds a private key, or is larger than
/// [`content::MAX_TEXT_BYTES`].
pub fn open<'h>(host: &'h Host<'h>, path: &Path) -> Result<ReadableFile<'h>, Refusal> {
    open_as(host, path, Wanted::Any)
}

/// Like [`open`], but refuses all but logs. A reader that redacts line by line must use this, since that is not enough
/// for a config file.
pub fn open_log<'h>(host: &'h Host<'h>, path: &Path) -> Result<ReadableFile<'h>, Refusal> {
    open_as(host, path, Wanted::Log)
}

/// Like [`open`], but looks at no process, cron job or container, so it is cheap enough for all of /etc. It refuses
/// logs, and the files that only one of those or a unit would bring into the set.
pub fn open_configuration<'h>(host: &'h Host<'h>, path: &Path) -> Result<ReadableFile<'h>, Refusal> {
    open_as(host, path, Wanted::Configuration)
}

/// Whether the path alone shows that no setting lets this file be read.
pub fn is_never_read(path: &Path) -> bool {
    never::by_name(path).is_some()
}

/// False if `files.enabled` is, or if the config could not be read.
pub fn is_enabled(_: &Host) -> bool {
    rules::current().is_ok()
}

/// The `*.log` files of the set that processes have open for writing, sorted by path. It notes a gap for the processes
/// that it cannot see into.
pub fn open_logs(host: &Host) -> Vec<OpenLog> {
    if !is_enabled(host) {
        return Vec::new();
    }
    let is_in_set = |log: &OpenLog| admit(host, &log.path, Wanted::Log).is_ok();
    open_logs::list(host).into_iter().filter(is_in_set).collect()
}

fn open_as<'h>(host: &'h Host<'h>, path: &Path, wanted: Wanted) -> Result<ReadableFile<'h>, Refusal> {
    let attempt = || admit(host, path, wanted).and_then(|(resolved, kind)| ReadableFile::open(host, &resolved, kind));
    let settled = (0..ATTEMPTS).map(|_| attempt()).find(|opened| !matches!(opened, Err(Reason::Changing)));
    settled.unwrap_or(Err(Reason::Changing)).map_err(|reason| Refusal::new(host, path, reason))
}

fn admit(host: &Host, path: &Path, wanted: Wanted) -> Result<(Resolved, Kind), Reason> {
    let in_force = rules::current()?;
    let rules = &in_force.rules;
    let asked: PathBuf = Path::new("/").join(path).components().collect();
    // What is ruled out by its name is not even looked up.
    policy::screen_name(&asked, rules)?;
    let resolved = resolve::resolve(host, &asked)?;
    let mut facts: Facts = gather::facts(host, &resolved, &in_force)?;
    let mut verdict = policy::decide(&facts, rules);
    let may_yet_be_admitted = |verdict: &Result<Kind, Reason>| verdict.as_ref().is_err_and(Reason::is_of_place_or_mode);
    if wanted != Wanted::Configuration && may_yet_be_admitted(&verdict) && places::may_be_other_log(&facts.path) {
        facts.writers = open_logs::writers_of(host, resolved.id());
        verdict = policy::decide(&facts, rules);
    }
    let may_be_services_log = wanted == Wanted::Log && places::has_log_name(&facts.path) && facts.access.is_public();
    if (wanted == Wanted::Any || may_be_services_log) && may_yet_be_admitted(&verdict) {
        services::add_uses(host, &resolved, &mut facts);
        verdict = policy::decide(&facts, rules);
    }
    // A search that was cut short must not pass for a verdict.
    if may_yet_be_admitted(&verdict) && wanted != Wanted::Configuration && host.time_left().is_zero() {
        return Err(ReadError::at(asked, Cause::Cancelled).into());
    }
    match (verdict?, wanted) {
        (kind, Wanted::Log) if !kind.is_log() => Err(Reason::NotALog),
        (kind, Wanted::Configuration) if kind.is_log() => Err(Reason::IsALog),
        (kind, _) => Ok((resolved, kind)),
    }
}
