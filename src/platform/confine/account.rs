//! The account that a server runs as.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, User};
use rustix::process::{Gid, Uid, getegid, geteuid, getuid};

use crate::config::settings::Settings;
use crate::platform::snap::Snap;

/// Debian and systemd give these ids to no one, and a container's 65,536 ids include them.
const SPARE_IDS: Range<u32> = 65520..65530;
const SNAP_ACCOUNT: &str = "snap_daemon";

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    name: Option<String>,
}

impl Account {
    pub(crate) fn of_server(settings: &Settings) -> Result<Self> {
        Self::choose(settings.serving.user.as_deref())
    }

    /// `wanted` is what `--user` says: a name or a number.
    pub fn choose(wanted: Option<&str>) -> Result<Self> {
        let own = Self { uid: geteuid(), gid: getegid(), name: None };
        let may_switch = own.uid.is_root() || getuid().is_root();
        let Some(wanted) = wanted else { return if may_switch { Self::default_for_root() } else { Ok(own) } };
        let account = Self::find(wanted)?;
        ensure!(may_switch || account.uid == own.uid, "--user: only root can become {account}");
        let is_allowed =
            Snap::current().is_none() || account.uid == own.uid || account.name.as_deref() == Some(SNAP_ACCOUNT);
        ensure!(is_allowed, "--user: snapd lets a snap become no one but {SNAP_ACCOUNT}");
        Ok(account)
    }

    pub fn find(wanted: &str) -> Result<Self> {
        Self::named(wanted)?.with_context(|| format!("--user: there is no account named `{wanted}`"))
    }

    fn default_for_root() -> Result<Self> {
        if Snap::current().is_some() {
            return Self::named(SNAP_ACCOUNT)?.context("snapd has not made the account snap_daemon");
        }
        if let Some(account) = Self::named("fleetmind")? {
            return Ok(account);
        }
        // `nobody` will not do: other programs run as that user, and they and FleetMind could then signal each other
        // and change each other's files.
        let is_free = |id: &u32| {
            !matches!(User::from_uid((*id).into()), Ok(Some(_)))
                && !matches!(Group::from_gid((*id).into()), Ok(Some(_)))
        };
        SPARE_IDS.into_iter().find(is_free).map(Self::numbered).context("no spare user id; name an account with --user")
    }

    fn named(name: &str) -> Result<Option<Self>> {
        // To the kernel, the largest number means "leave it as it is".
        let number = name.parse::<u32>().ok().filter(|id| *id != u32::MAX);
        let found = match number.map_or_else(|| User::from_name(name), |id| User::from_uid(id.into())) {
            // A container image may have no /etc/passwd.
            Err(nix::Error::ENOENT) => None,
            found => found.with_context(|| format!("cannot look up the account `{name}`"))?,
        };
        let account = found.map(|user| Self {
            uid: Uid::from_raw(user.uid.as_raw()),
            gid: Gid::from_raw(user.gid.as_raw()),
            name: Some(user.name),
        });
        Ok(account.or(number.map(Self::numbered)))
    }

    /// Whether root is about to take an id that the user database does not know.
    pub(crate) fn is_nameless(&self) -> bool {
        self.name.is_none() && !self.uid.is_root() && geteuid().is_root()
    }

    pub(super) fn numbered(id: u32) -> Self {
        Self { uid: Uid::from_raw(id), gid: Gid::from_raw(id), name: None }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "uid {}", self.uid.as_raw()),
        }
    }
}
