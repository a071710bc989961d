//! Why a daemon would not start, though each of its keys is right by itself.

use std::ffi::OsString;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::config::{ConfigFile, Node, Place, Problem, Scope, canonical};
use crate::confine::Account;
use crate::host::Machine;
use crate::settings::{InFile, Settings, check_tokens, token};

/// A step of a daemon's start, which changes nothing.
struct Step {
    /// Those that it goes by. The first that is set takes the blame, unless the error points at another.
    keys: &'static [&'static str],
    is_of_host: bool,
    attempt: fn(&Settings) -> Result<()>,
}

const STEPS: [Step; 8] = [
    Step {
        keys: &["join_url", "nats_url", "fleet", "bind", "advertise_url", "eviction_seconds", "heartbeat_seconds"],
        is_of_host: false,
        attempt: Settings::check_fleet,
    },
    Step {
        keys: &["tls_key", "tls_cert", "require_tls", "allow_plain_http"],
        is_of_host: false,
        attempt: |settings| settings.client_tls().map(drop),
    },
    Step {
        keys: &["nats_url", "nats_creds", "nats_ca", "nats_cert", "nats_key"],
        is_of_host: false,
        attempt: |settings| settings.fleet.nats.broker().map(drop),
    },
    Step { keys: &["bind"], is_of_host: true, attempt: has_address },
    Step { keys: &["bind", "nats_url"], is_of_host: true, attempt: has_long_token },
    Step { keys: &["state_dir"], is_of_host: true, attempt: can_store_token },
    Step {
        keys: &["user"],
        is_of_host: true,
        attempt: |settings| settings.serving.user.as_deref().map_or(Ok(()), |name| Account::find(name).map(drop)),
    },
    Step { keys: &["host_root"], is_of_host: true, attempt: has_host_root },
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

pub fn find(file: &ConfigFile, root: &Node, in_file: &InFile, scope: Scope) -> Vec<Problem> {
    let mut flags = in_file.flags.clone();
    match scope {
        Scope::ThisHost => flags.extend(file.overrides.clone()),
        // Half of a pair stays, since it is refused before any file is read.
        Scope::AnyHost => {
            for (key, _) in FILE_KEYS.iter().filter(|(_, other)| other.is_none_or(|other| root.get(other).is_some())) {
                flags.remove(*key);
            }
        }
    }
    let Ok(settings) = Settings::of_flags(flags.values().flatten()) else { return Vec::new() };
    let written = |key: &str| root.get(key).filter(|_| scope == Scope::AnyHost || !file.overrides.contains_key(key));
    // Without a key whose value is bad or not known, a step would fail for a false reason.
    let is_unsure =
        |key: &&str| written(key).is_some_and(|node| node.holds_unknown() || !in_file.flags.contains_key(*key));

    let steps = STEPS.iter().filter(|step| scope == Scope::ThisHost || !step.is_of_host);
    let problem = |step: &Step| {
        let keys: Vec<_> = step.keys.iter().filter_map(|key| Some((*key, written(key)?))).collect();
        if keys.is_empty() || step.keys.iter().any(is_unsure) {
            return None;
        }
        let why = format!("{:#}", (step.attempt)(&settings).err()?);
        let mention = |key: &str| flags.get(key).map_or(0, |words| longest_mention(&why, words));
        let (key, node) = keys.into_iter().rev().max_by_key(|(key, _)| mention(key))?;
        Some(blame(key, &node.place, &why))
    };
    steps.filter_map(problem).collect()
}

/// How much of a flag's name, or of its value, an error repeats. `words` are `--flag=value`.
fn longest_mention(error: &str, words: &[OsString]) -> usize {
    let in_word =
        |word: &OsString| word.to_string_lossy().splitn(2, '=').filter(|part| error.contains(part)).map(str::len).max();
    words.iter().filter_map(in_word).max().unwrap_or(0)
}

/// It speaks of keys where the daemon speaks of flags.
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

/// The port is not tried, since the daemon that this config is for may well hold it.
fn has_address(settings: &Settings) -> Result<()> {
    let address = settings.listen.bind;
    UdpSocket::bind((address, 0)).map(drop).with_context(|| format!("this machine cannot listen on {address}"))
}

/// A token that this user cannot read, or that would run no node anywhere, says nothing about the config.
fn has_long_token(settings: &Settings) -> Result<()> {
    let found = [token::find(settings), token::previous(settings)].map(|found| found.ok().flatten());
    let usable = found
        .iter()
        .flatten()
        .filter(|found| check_tokens([*found].into_iter(), Ipv4Addr::LOCALHOST.into(), false).is_ok());
    check_tokens(usable, settings.listen.bind, settings.fleet.nats.is_on())
}

/// That this user may not write there is no obstacle, since root may start the daemon.
fn can_store_token(settings: &Settings) -> Result<()> {
    if matches!(token::find(settings), Ok(Some(_))) {
        return Ok(());
    }
    let token = token::path(settings)?;
    if token.try_exists().is_ok_and(|exists| exists) {
        return Ok(());
    }
    let nearest = token.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    ensure!(nearest.is_dir(), "{} is no directory, so no token can be stored", nearest.display());
    let is_read_only = access(nearest, Access::WRITE_OK) == Err(Errno::ROFS);
    ensure!(!is_read_only, "{} is on a read-only filesystem, so no token can be stored", nearest.display());
    Ok(())
}

fn has_host_root(settings: &Settings) -> Result<()> {
    let Some(root) = &settings.places.host_root else { return Ok(()) };
    Machine::open(Some(root)).map(drop).with_context(|| format!("cannot use {}", root.display()))
}
