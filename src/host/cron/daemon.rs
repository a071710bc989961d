//! Which cron the host has, and whether it is running.

use std::path::Path;

use crate::answer::Gap;
use crate::host::process::{self, Process};
use crate::host::{Host, field_value, optional};

pub(super) const DEBIAN_SPOOL: &str = "/var/spool/cron/crontabs";
pub(super) const SUSE_SPOOL: &str = "/var/spool/cron/tabs";
pub(super) const RED_HAT_SPOOL: &str = "/var/spool/cron";
const PROGRAMS: [&str; 3] = ["usr/sbin/cron", "usr/sbin/crond", "usr/bin/crond"];
/// BusyBox's crond, and systemd-cron.
const SIGNS_OF_OTHER_KINDS: [&str; 2] = ["etc/crontabs", "usr/lib/systemd/system-generators/systemd-crontab-generator"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flavour {
    Debian,
    Cronie,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Unasked,
    Unknown,
    Running,
    Suspended,
    NotRunning,
    NotInstalled,
}

pub(super) struct Daemon {
    pub flavour: Flavour,
    pub state: State,
    /// The rules of neither flavour can be relied on.
    pub is_of_another_kind: bool,
    pub is_on_debian: bool,
    /// Where it looks for users' crontabs.
    pub spool: &'static Path,
    /// The name under which it logs the start of a job.
    pub log_name: &'static str,
    /// The letters of the options that it was started with.
    options: String,
}

impl Daemon {
    pub fn installed(host: &Host) -> Self {
        let program = PROGRAMS.into_iter().find(|program| host.exists(program));
        Self::named(host, program.and_then(|program| program.rsplit('/').next()))
    }

    fn named(host: &Host, name: Option<&str>) -> Self {
        let (is_on_debian, is_on_suse) = (host.exists("etc/debian_version"), host.exists(&SUSE_SPOOL[1..]));
        let is_crond = name.map_or(!is_on_debian && !is_on_suse, |name| name == "crond");
        // SUSE installs cronie under the name `cron`.
        let flavour = if is_crond || is_on_suse { Flavour::Cronie } else { Flavour::Debian };
        let spool = match flavour {
            _ if is_on_suse => SUSE_SPOOL,
            Flavour::Cronie if !is_on_debian => RED_HAT_SPOOL,
            _ => DEBIAN_SPOOL,
        };
        Self {
            flavour,
            state: State::Unasked,
            is_of_another_kind: false,
            is_on_debian: is_on_debian || flavour == Flavour::Debian,
            spool: Path::new(spool),
            log_name: if is_crond { "CROND" } else { "CRON" },
            options: String::new(),
        }
    }

    pub fn running(host: &Host) -> Self {
        let processes = process::list(host, false);
        let daemon = match processes.iter().find(|process| is_daemon(host, process)) {
            Some(process) => {
                let words = process.command(host).unwrap_or_default().split(' ');
                Self {
                    state: if process.stat().state == 'T' { State::Suspended } else { State::Running },
                    options: words.filter_map(|word| word.strip_prefix('-')).collect(),
                    ..Self::named(host, Some(&process.stat().name))
                }
            }
            None => {
                let state = match processes.first() {
                    Some(first) if first.stat().pid == 1 => {
                        let is_absent = PROGRAMS.iter().all(|program| host.try_exists(program) == Ok(false));
                        if is_absent { State::NotInstalled } else { State::NotRunning }
                    }
                    _ => {
                        let fix = "run `pgrep -a cron` on the host";
                        host.note(Gap::failed("whether cron is running", "not every process can be seen", fix));
                        State::Unknown
                    }
                };
                Self { state, ..Self::installed(host) }
            }
        };
        let is_of_another_kind = SIGNS_OF_OTHER_KINDS.iter().any(|path| host.exists(path));
        if is_of_another_kind {
            let why = "this host has BusyBox's crond or systemd-cron, and only the rules of Debian's cron and cronie are known";
            host.note(Gap::truncated("ignored_because", why, "see that program's log, or list_timers"));
        }
        Self { is_of_another_kind, ..daemon }
    }

    pub fn has_option(&self, letter: char) -> bool {
        self.options.contains(letter)
    }

    pub fn why_nothing_runs(&self) -> Option<&'static str> {
        match self.state {
            State::Suspended => Some("cron is stopped by a signal"),
            State::NotRunning => Some("cron is not running"),
            State::NotInstalled => Some("cron is not installed"),
            State::Unasked | State::Unknown | State::Running => None,
        }
    }
}

/// Tells the host's daemon from a container's, and from a child that waits for a job and may outlive the daemon.
fn is_daemon(host: &Host, process: &Process) -> bool {
    let stat = process.stat();
    if !matches!(&*stat.name, "cron" | "crond") || stat.state == 'Z' {
        return false;
    }
    let status = optional(host.text(format!("proc/{}/status", stat.pid))).ok().flatten().unwrap_or_default();
    let is_in_container = field_value(&status, "NSpid").is_some_and(|pids| pids.split_whitespace().count() > 1);
    let is_roots = field_value(&status, "Uid").is_none_or(|uids| uids.split_whitespace().next() == Some("0"));
    // A child puts its name into capitals.
    let is_child = || {
        process.command(host).is_some_and(|command| command.split(' ').next().is_some_and(|name| name.contains("CRON")))
    };
    is_roots && !is_in_container && !is_child()
}
