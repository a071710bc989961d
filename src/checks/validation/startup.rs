//! Finds why a daemon would not start, though each key of its config is valid by itself.

use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::CommandFactory;
use rustix::fs::{Access, access, statfs};
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_reuseaddr;
use rustix::net::{AddressFamily, SocketType, bind, socket};

use super::DaemonUser;
use crate::config::settings::{BadSetting, FileSettings, Settings};
use crate::config::{ConfigFile, Place, Problem, Scope, YamlNode, canonical};
use crate::host::Machine;
use crate::platform::confine::Account;
use crate::platform::service_unit::ServiceUnit;
use crate::platform::token::{self, check_tokens};

/// A dry run of one step of a daemon's start.
struct Step {
    /// The keys that the step uses. A failure is reported at the first that is set, unless the error is a
    /// [`BadSetting`], which names its own.
    keys: &'static [&'static str],
    depends_on: DependsOn,
    attempt: fn(&Settings) -> Result<()>,
}

enum DependsOn {
    File,
    Host,
    /// It depends on the privileges of the user who starts the daemon.
    DaemonUser,
}

const AS_ROOT: &str = "if root starts the daemon, run validate with sudo";

/// Filesystems in which not even root can store a file.
const KERNEL_FILESYSTEMS: [u32; 9] = [
    libc::PROC_SUPER_MAGIC as u32,
    libc::SYSFS_MAGIC as u32,
    libc::DEVPTS_SUPER_MAGIC as u32,
    libc::CGROUP_SUPER_MAGIC as u32,
    libc::CGROUP2_SUPER_MAGIC as u32,
    libc::DEBUGFS_MAGIC as u32,
    libc::TRACEFS_MAGIC as u32,
    libc::SECURITYFS_MAGIC as u32,
    libc::BPF_FS_MAGIC as u32,
];

const STEPS: [Step; 10] = [
    Step {
        keys: &["join_url", "nats_url", "fleet", "bind", "advertise_url", "eviction_seconds", "heartbeat_seconds"],
        depends_on: DependsOn::File,
        attempt: |settings| Ok(settings.check_fleet()?),
    },
    Step {
        keys: &["tls_key", "tls_cert", "require_tls", "allow_plain_http"],
        depends_on: DependsOn::File,
        attempt: |settings| Ok(settings.client_tls().map(drop)?),
    },
    Step {
        keys: &["nats_url", "nats_creds", "nats_ca", "nats_cert", "nats_key"],
        depends_on: DependsOn::File,
        attempt: |settings| Ok(settings.fleet.nats.broker().map(drop)?),
    },
    Step { keys: &["bind"], depends_on: DependsOn::Host, attempt: has_address },
    Step { keys: &["bind", "nats_url"], depends_on: DependsOn::Host, attempt: has_long_token },
    Step { keys: &["state_dir"], depends_on: DependsOn::Host, attempt: can_store_token },
    Step { keys: &["state_dir"], depends_on: DependsOn::DaemonUser, attempt: may_have_token },
    Step { keys: &["port"], depends_on: DependsOn::DaemonUser, attempt: may_use_port },
    Step {
        keys: &["user"],
        depends_on: DependsOn::Host,
        attempt: |settings| settings.serving.user.as_deref().map_or(Ok(()), |name| Account::find(name).map(drop)),
    },
    Step { keys: &["host_root"], depends_on: DependsOn::Host, attempt: has_host_root },
];

/// The keys that name files, each with the key that it needs beside it.
const FILE_KEYS: [(&str, Option<&str>); 6] = [
    ("tls_cert", Some("tls_key")),
    ("tls_key", Some("tls_cert")),
    ("nats_cert", Some("nats_key")),
    ("nats_key", Some("nats_cert")),
    ("nats_creds", None),
    ("nats_ca", None),
];

pub fn find(
    file: &ConfigFile,
    root: &YamlNode,
    in_file: &FileSettings,
    scope: Scope,
    daemon_user: DaemonUser,
) -> Vec<Problem> {
    let mut flags = in_file.flags.clone();
    match scope {
        Scope::ThisHost => flags.extend(file.overrides.clone()),
        // Another host's files cannot be read here, so their keys are dropped. A key that lacks its partner stays,
        // since that is refused before any file is read.
        Scope::AnyHost => {
            for (key, _) in FILE_KEYS.iter().filter(|(_, other)| other.is_none_or(|other| root.get(other).is_some())) {
                flags.remove(*key);
            }
        }
    }
    let Ok(settings) = Settings::from_flags(flags.values().flatten()) else { return Vec::new() };
    let written = |key: &str| root.get(key).filter(|_| scope == Scope::AnyHost || !file.overrides.contains_key(key));
    // A step is skipped if one of its keys has a bad or unknown value, since it would fail for a false reason.
    let is_unsure =
        |key: &&str| written(key).is_some_and(|node| node.holds_unknown() || !in_file.flags.contains_key(*key));

    let steps = STEPS.iter().filter(|step| match step.depends_on {
        DependsOn::File => true,
        DependsOn::Host => scope == Scope::ThisHost,
        DependsOn::DaemonUser => scope == Scope::ThisHost && daemon_user == DaemonUser::ThisUser,
    });
    let problem = |step: &Step| {
        if step.keys.iter().all(|key| written(key).is_none()) || step.keys.iter().any(is_unsure) {
            return None;
        }
        let error = (step.attempt)(&settings).err()?;
        let keys = error.downcast_ref::<BadSetting>().map_or(step.keys, |bad| bad.keys);
        // The key at fault may come from a flag or a variable, and then has no line.
        let (key, place) = match keys.iter().find_map(|key| Some((*key, written(key)?))) {
            Some((key, node)) => (key, node.place.clone()),
            None => (*keys.first()?, Place::whole(&root.place.file)),
        };
        Some(blame(key, &place, &format!("{error:#}")))
    };
    let mut problems: Vec<Problem> = steps.filter_map(problem).collect();
    let is_for_this_host = scope == Scope::ThisHost && daemon_user == DaemonUser::ThisUser;
    if let Some(unit) = file.path().filter(|_| is_for_this_host && problems.is_empty()).and_then(ServiceUnit::reading) {
        let obstacles = in_service(&unit, &settings).into_iter();
        problems.extend(obstacles.filter_map(|(key, why)| Some(blame(key, &written(key)?.place, &why))));
    }
    problems
}

/// What would stop the installed service, though root could start a daemon by hand. Each comes with its key.
fn in_service(unit: &ServiceUnit, settings: &Settings) -> Vec<(&'static str, String)> {
    let mut obstacles = Vec::new();
    let files = settings.tls_files().chain(settings.fleet.nats.files());
    for (key, path) in files.chain(settings.directories.host_root.as_deref().map(|root| ("host_root", root))) {
        if let Some(directory) = unit.hides(path) {
            obstacles.push((key, format!("fleetmind.service cannot see {directory}; move it, as to /etc/fleetmind")));
        }
    }
    let uid = |name: &str| Account::find(name).ok().map(|account| account.uid);
    if let Some((own, wanted)) = unit.user().zip(settings.serving.user.as_deref())
        && uid(own).is_some_and(|own| !own.is_root() && Some(own) != uid(wanted))
    {
        obstacles.push(("user", format!("fleetmind.service starts as {own}, and only root can become someone else")));
    }
    if let Ok(directory) = settings.state_dir()
        && !unit.may_write_in(&directory)
        && !unit.has_variable(token::VARIABLE)
        && matches!(token::find(settings), Ok(None))
    {
        let why =
            "fleetmind.service may not write there, so no token can be stored; add it to the unit's ReadWritePaths=";
        obstacles.push(("state_dir", why.to_owned()));
    }
    obstacles
}

/// Reports the error at the key, and rewrites each `--flag` in it as the config's key.
fn blame(key: &str, place: &Place, why: &str) -> Problem {
    let command = Settings::command();
    let is_flag = |word: &&str| command.get_arguments().any(|flag| flag.get_long() == Some(*word));
    let reword = |word: &str| {
        let bare = word.trim_end_matches([',', ':', ';', ')']);
        let flag = bare.strip_prefix("--").filter(is_flag);
        flag.map_or(word.to_owned(), |flag| format!("`{}`{}", canonical(flag), &word[bare.len()..]))
    };
    let why = why.split(' ').map(reword).collect::<Vec<_>>().join(" ");
    let why = why.strip_prefix(&format!("`{key}`: ")).unwrap_or(&why);
    place.problem(format!("`{key}` keeps a daemon from starting: {why}"))
}

fn has_address(settings: &Settings) -> Result<()> {
    let address = settings.listen.bind;
    UdpSocket::bind((address, 0)).map(drop).with_context(|| format!("this machine cannot listen on {address}"))
}

/// A port that is in use is no obstacle, since the daemon that this config is for may well hold it.
fn may_use_port(settings: &Settings) -> Result<()> {
    let address = SocketAddr::new(settings.listen.bind, settings.listen.port);
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    // The socket shares its address and never listens, so it cannot get in the way of a daemon that starts meanwhile.
    let bound = socket(family, SocketType::STREAM, None)
        .and_then(|socket| set_socket_reuseaddr(&socket, true).and_then(|()| bind(&socket, &address)));
    let port = address.port();
    ensure!(
        bound != Err(Errno::ACCESS),
        "this user may not listen on port {port}; choose one above 1023, or {AS_ROOT}"
    );
    Ok(())
}

/// Tokens that this user cannot read, or that are too weak for any node, are left out, since they say nothing about the
/// config.
fn has_long_token(settings: &Settings) -> Result<()> {
    let found = [token::find(settings), token::previous(settings)].map(|found| found.ok().flatten());
    let usable = found.iter().flatten().filter(|found| check_tokens([*found].into_iter(), false).is_ok());
    check_tokens(usable, settings.is_token_exposed())
}

/// The deepest existing ancestor of the token's file, if a daemon would have to store a new token.
fn place_for_new_token(settings: &Settings) -> Result<Option<PathBuf>> {
    if matches!(token::find(settings), Ok(Some(_))) {
        return Ok(None);
    }
    let token = token::path(settings)?;
    let nearest = token.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
    Ok((nearest != token).then(|| nearest.to_owned()))
}

/// Finds what would keep any user, even root, from storing a token.
fn can_store_token(settings: &Settings) -> Result<()> {
    let Some(place) = place_for_new_token(settings)? else { return Ok(()) };
    let filesystem = statfs(&place).ok();
    let fault = if !place.is_dir() {
        "is no directory"
    } else if access(&place, Access::WRITE_OK) == Err(Errno::ROFS) {
        "is on a read-only filesystem"
    } else if filesystem.is_some_and(|found| KERNEL_FILESYSTEMS.contains(&(found.f_type as u32))) {
        "is on one of the kernel's own filesystems"
    } else if filesystem
        .is_some_and(|found| (found.f_blocks > 0 && found.f_bfree == 0) || (found.f_files > 0 && found.f_ffree == 0))
    {
        "is on a full filesystem"
    } else {
        return Ok(());
    };
    bail!("{} {fault}, so no token can be stored", place.display())
}

fn may_have_token(settings: &Settings) -> Result<()> {
    // The step before this one has already reported what stops every user.
    if can_store_token(settings).is_err() {
        return Ok(());
    }
    token::find(settings)?;
    let Some(place) = place_for_new_token(settings)? else { return Ok(()) };
    let may_write = access(&place, Access::WRITE_OK | Access::EXEC_OK).is_ok();
    ensure!(may_write, "this user may not write in {}, so no token can be stored; {AS_ROOT}", place.display());
    Ok(())
}

fn has_host_root(settings: &Settings) -> Result<()> {
    let Some(root) = &settings.directories.host_root else { return Ok(()) };
    Machine::open(Some(root)).map(drop).with_context(|| format!("cannot use {}", root.display()))
}
