//! Why a file's contents are not given, and what the operator can do. A refusal holds paths, and never content.

use std::fmt;
use std::path::{Path, PathBuf};

use super::content::MAX_TEXT_BYTES;
use super::places;
use crate::answer::{Fix, Gap, GapKind, ToolError};
use crate::host::denial::NEVER_IN_A_SNAP;
use crate::host::{Host, ReadError};
use crate::text::{readable, redact};

/// A path in a reason is the one that `files.allow` would have to match.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Disabled,
    ConfigUnread,
    /// The text says what sort of file it is.
    Never(&'static str),
    Denied,
    /// The text says what it is instead.
    NotRegular(&'static str),
    HardLinked,
    Outside(PathBuf),
    NotPublic(PathBuf),
    OnlyRootMayRead(PathBuf),
    ConfigAmongLogs(PathBuf),
    ClosedToService(PathBuf),
    MountedFromOutside(PathBuf),
    NotText,
    TooLarge,
    NotALog,
    IsALog,
    Changing,
    HiddenInSnap,
    NoProc,
    Unreadable(ReadError),
}

impl From<ReadError> for Reason {
    fn from(error: ReadError) -> Self {
        Self::Unreadable(error)
    }
}

impl Reason {
    /// Whether `files.allow` would waive it.
    pub fn is_of_place_or_mode(&self) -> bool {
        self.path_to_allow().is_some()
    }

    fn path_to_allow(&self) -> Option<&Path> {
        match self {
            Self::Outside(path)
            | Self::NotPublic(path)
            | Self::OnlyRootMayRead(path)
            | Self::ConfigAmongLogs(path)
            | Self::ClosedToService(path)
            | Self::MountedFromOutside(path) => Some(path),
            _ => None,
        }
    }

    fn why(&self) -> String {
        match self {
            Self::Disabled => "reading files is turned off on this node".into(),
            Self::ConfigUnread => "no file is read, since the config could not be taken up".into(),
            Self::Never(what) => format!("{what} are never read"),
            Self::Denied => "`files.deny` rules it out".into(),
            Self::NotRegular(what) => format!("it is {what}, and only regular files are read"),
            Self::HardLinked => "it has another hard link, which may be a secret file's name".into(),
            Self::Outside(path) if places::may_be_other_log(path) => {
                "it is outside /var/log, and no process that may read it was seen to have it open for writing".into()
            }
            Self::Outside(_) => "it is outside the readable set: logs, configuration, and services' files".into(),
            Self::NotPublic(_) => "it is not public: a mode or an ACL, on it or above it, keeps some users out".into(),
            Self::ConfigAmongLogs(_) => "it lies among the logs, but is named like a config file".into(),
            Self::OnlyRootMayRead(_) => "only root may read it, and it is none of syslog's standard files".into(),
            Self::ClosedToService(_) => "it is an environment file that its service's user may not read".into(),
            Self::MountedFromOutside(_) => "it is mounted here from a place not known to be in the readable set".into(),
            Self::NotText => "it is not text".into(),
            Self::TooLarge => format!("it is larger than {}", readable::bytes(MAX_TEXT_BYTES as f64)),
            Self::NotALog => "it is not a log".into(),
            Self::IsALog => "it is a log".into(),
            Self::Changing => "it was renamed or replaced each time that it was opened".into(),
            Self::HiddenInSnap => "a snap does not see the host's file at this path".into(),
            Self::NoProc => "FleetMind's own /proc is not mounted, and a file is opened through that".into(),
            Self::Unreadable(error) => error.cause.to_string(),
        }
    }

    fn fix(&self, host: &Host) -> Fix {
        if let Some(path) = self.path_to_allow() {
            let path = path.to_string_lossy();
            return format!("the operator can add {} to `files.allow` in this node's config", redact::text(&path))
                .into();
        }
        match self {
            Self::Disabled => "the operator can set `files.enabled: true` in this node's config".into(),
            Self::ConfigUnread => "correct what `fleetmind validate` or the daemon's log reports, and reload".into(),
            Self::Never(_) => Fix::None("no setting allows it"),
            Self::Denied => "the operator can take it out of `files.deny` in this node's config".into(),
            Self::NotRegular(_) => "list_files shows what is there".into(),
            Self::HardLinked => "look at it on the host, or replace it there with a copy".into(),
            Self::NotALog => "call read_file".into(),
            Self::IsALog => "call read_log".into(),
            Self::Changing => "call again".into(),
            Self::HiddenInSnap => NEVER_IN_A_SNAP,
            Self::NoProc => "mount /proc where FleetMind runs".into(),
            Self::Unreadable(error) if error.is_missing() => "list_files shows what its directory holds".into(),
            Self::Unreadable(error) => host.gap_for("", error).fix,
            _ => "look at it on the host".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The path that was asked for.
    pub path: PathBuf,
    pub reason: Reason,
    fix: Fix,
}

impl Refusal {
    pub(super) fn new(host: &Host, path: &Path, reason: Reason) -> Self {
        Self { path: Path::new("/").join(path), fix: reason.fix(host), reason }
    }

    pub fn kind(&self) -> GapKind {
        match &self.reason {
            Reason::Unreadable(error) => error.cause.kind(),
            Reason::HiddenInSnap => GapKind::Denied,
            Reason::NotText => GapKind::Malformed,
            Reason::TooLarge | Reason::Changing | Reason::NoProc => GapKind::Failed,
            _ => GapKind::Forbidden,
        }
    }

    /// Whether there is no such file.
    pub fn is_missing(&self) -> bool {
        self.kind() == GapKind::Absent
    }

    /// The gap's `what` is the path.
    pub fn gap(&self) -> Gap {
        let clean = |path: &Path| redact::text(&path.to_string_lossy()).into_owned();
        let why = match self.reason.path_to_allow().filter(|resolved| *resolved != self.path) {
            Some(resolved) => format!("it leads to {}; {}", clean(resolved), self.reason.why()),
            None => self.reason.why(),
        };
        Gap::new(self.kind(), clean(&self.path), why, self.fix.clone())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Gap { what, why, fix, .. } = self.gap();
        write!(formatter, "{what}: {why}")?;
        fix.step().map_or(Ok(()), |step| write!(formatter, "; {step}"))
    }
}

impl From<Refusal> for Gap {
    fn from(refusal: Refusal) -> Self {
        refusal.gap()
    }
}

impl From<Refusal> for ToolError {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.to_string())
    }
}
