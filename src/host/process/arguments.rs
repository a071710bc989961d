//! How a process was started, for readers that follow it to a program's files. Nothing here is redacted.

use super::{Cgroup, MAX_COMMAND_BYTES, Stat};
use crate::host::{Host, ReadError, WatchKey, field_value};

pub(in crate::host) fn arguments(host: &Host, stat: &Stat) -> Result<Vec<String>, ReadError> {
    let key = WatchKey::process_memory(stat.pid, stat.state == 'D');
    let bytes = host.head(key, format!("proc/{}/cmdline", stat.pid), MAX_COMMAND_BYTES)?;
    Ok(String::from_utf8_lossy(&bytes).split('\0').filter(|word| !word.is_empty()).map(str::to_owned).collect())
}

/// The value of the last of these flags, written as `--flag value` or `--flag=value`.
pub(in crate::host) fn flag_value<'a>(arguments: &'a [String], flags: &[&str]) -> Option<&'a str> {
    arguments.iter().enumerate().rev().find_map(|(index, word)| match word.split_once('=') {
        Some((flag, value)) => flags.contains(&flag).then_some(value),
        None => arguments.get(index + 1).filter(|_| flags.contains(&word.as_str())).map(String::as_str),
    })
}

/// The user who started the process. A setuid program does not change it by being run.
pub(in crate::host) fn real_uid(host: &Host, pid: u32) -> Result<u32, ReadError> {
    let parse = |status: &str| field_value(status, "Uid")?.split_whitespace().next()?.parse().ok();
    host.parsed(format!("proc/{pid}/status"), parse)
}

/// Whether the process is in a container that the host's init is not in, so that its paths are not the host's.
pub(in crate::host) fn is_in_container(host: &Host, pid: u32) -> bool {
    let container = |pid: u32| Cgroup::parse(&host.text(format!("proc/{pid}/cgroup")).ok()?).container;
    container(pid).is_some_and(|own| Some(own) != container(1))
}
