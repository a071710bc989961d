//! The sockets of the other network namespaces. Entering one takes a capability that can write, so each is read through
//! the /proc/PID/net of a process in it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;

use rustix::fs::OFlags;

use super::{Socket, TABLES, Table, tables};
use crate::answer::Gap;
use crate::host::{Host, ReadError, WatchKey, optional, process};
use crate::platform::snap::Snap;

#[derive(Debug)]
pub struct Namespace {
    /// As in `net:[4026532301]`.
    pub name: String,
    /// The first process in it.
    pub pid: u32,
}

/// `is_wanted` is given each namespace's name.
pub(super) fn sockets(host: &Host, is_wanted: impl Fn(&str) -> bool) -> Vec<Socket> {
    let mut sockets = Vec::new();
    for namespace in others(host).into_iter().filter(|namespace| is_wanted(&namespace.name)).map(Rc::new) {
        if host.time_left() < std::time::Duration::from_secs(1) {
            let fix = "ask for one with network_namespace, or give the call a longer deadline";
            host.note(Gap::timeout(
                "the sockets of some network namespaces",
                "there are too many to read in time",
                fix,
            ));
            break;
        }
        let (directory, before) = (format!("proc/{}/net", namespace.pid), sockets.len());
        let counts = ["sockstat", "sockstat6"].map(|file| host.text(format!("{directory}/{file}")).unwrap_or_default());
        for table in TABLES.iter().filter(|table| !is_empty(table, &counts)) {
            // The process may have ended, and a kernel may lack IPv6.
            let read = optional(tables::read(host, &directory, table, &mut sockets));
            host.known_of("the sockets", "network namespaces", &namespace.name, read);
        }
        sockets[before..].iter_mut().for_each(|socket| socket.namespace = Some(namespace.clone()));
    }
    sockets
}

/// For each TCP table, the kernel walks the connections of all namespaces, which takes milliseconds on a large machine.
fn is_empty(table: &Table, [sockstat, sockstat6]: &[String; 2]) -> bool {
    let has_none = |text: &str, line: &str| text.lines().any(|own| own == line || own.starts_with(&format!("{line} ")));
    let has_none_closing = sockstat.lines().any(|line| line.starts_with("TCP:") && line.contains(" tw 0 "));
    match table.file {
        "tcp" => has_none_closing && has_none(sockstat, "TCP: inuse 0"),
        "tcp6" => has_none_closing && has_none(sockstat6, "TCP6: inuse 0"),
        _ => false,
    }
}

fn others(host: &Host) -> Vec<Namespace> {
    // A snap is denied every such link, and each try would put a line into the kernel's log.
    let name = |process: &str| {
        let link = Snap::current().is_none().then(|| host.link(format!("proc/{process}/ns/net")).ok()).flatten();
        Some(link?.to_string_lossy().into_owned())
    };
    // Each namespace has its own files in /proc/PID/net. Anyone may look at those, but it costs more than the link.
    let identity = |process: &str| {
        let path = PathBuf::from(format!("proc/{process}/net/dev"));
        let stat = host.watched(WatchKey::of(&path), || rustix::fs::fstat(host.open_fd(&path, OFlags::PATH)?));
        optional(stat.map(|stat| stat.st_ino).map_err(|cause| ReadError::at(&path, cause)))
    };
    let own = if host.machine.is_own_root() { "self" } else { "1" };
    let Some(own_identity) = identity(own).ok().flatten().filter(|_| host.machine.has_kernel_proc) else {
        return Vec::new();
    };
    let (mut names, mut identities) = (HashSet::<String>::from_iter(name(own)), HashSet::from([own_identity]));
    let (pids, mut found) = (process::pids(host).unwrap_or_default(), Vec::new());
    process::note_if_hidden(host, &pids);
    for pid in pids {
        let name = name(&pid.to_string());
        if name.as_ref().is_some_and(|name| names.contains(name)) {
            continue;
        }
        let read =
            host.known_of("the network namespace", "processes", format_args!("pid {pid}"), identity(&pid.to_string()));
        let Some(identity) = read.flatten() else { continue };
        names.extend(name.clone());
        if identities.insert(identity) {
            found.push(Namespace { name: name.unwrap_or_else(|| format!("that of pid {pid}")), pid });
        }
    }
    found
}
