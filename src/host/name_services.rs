//! The directory services that nsswitch.conf names. They are never asked.

use super::{Host, optional};
use crate::answer::Gap;

/// Where systemd keeps accounts of its own, and how their files' names end.
const SYSTEMD_USER_RECORDS: [(&str, &str); 3] =
    [("etc/userdb", ".user"), ("run/userdb", ".user"), ("var/lib/systemd/home", ".identity")];

/// Notes each place, other than the local files, from which the host takes accounts or groups.
pub(super) fn note_unlisted(host: &Host) {
    // A snap sees its base's nsswitch.conf in place of the host's. openSUSE keeps the default one under /usr.
    let read = |path| optional(host.text_on_host(path)).transpose();
    let config = read("etc/nsswitch.conf").or_else(|| read("usr/etc/nsswitch.conf"));
    let Some(config) = config.and_then(|read| host.known("whether a directory service has more accounts", read)) else {
        return;
    };
    let has_systemd_records = || {
        SYSTEMD_USER_RECORDS.iter().any(|(directory, ending)| {
            let files = host.known("whether systemd has more accounts", optional(host.list(directory))).flatten();
            files.into_iter().flatten().any(|file| file.name.to_string_lossy().ends_with(ending))
        })
    };
    for (database, what) in [("passwd", "accounts"), ("group", "groups")] {
        let mut services = services_for(&config, database);
        // Nearly every host lists `systemd`, mostly just for services' temporary users. So it counts only if it has
        // stored user records.
        services.retain(|service| match *service {
            "files" | "compat" => false,
            "systemd" => has_systemd_records(),
            _ => true,
        });
        if !services.is_empty() {
            host.note(Gap::truncated(
                format!("{what} of a directory service"),
                format!("nsswitch.conf also takes them from {}, and only local files are read", services.join(", ")),
                "ask `getent passwd NAME` or `id NAME` on the host",
            ));
        }
    }
}

/// The services on a line such as `passwd: files [NOTFOUND=return] sss`.
fn services_for<'c>(config: &'c str, database: &str) -> Vec<&'c str> {
    let lines = config.lines().filter_map(|line| line.split('#').next()?.split_once(':'));
    let lists = lines.filter(|(name, _)| name.trim() == database).map(|(_, list)| list);
    let outside_brackets = lists.flat_map(|list| list.split(['[', ']']).step_by(2));
    outside_brackets.flat_map(str::split_whitespace).collect()
}
