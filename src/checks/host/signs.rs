//! Findings for the overview's signs, where the config gives them a status.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::answer::Status;
use crate::checks::expect::FaultStatus;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject};
use crate::checks::signs::{Sign, groups, network, processes, software, waits};
use crate::host::package::{self, Reboot};
use crate::host::{Host, cgroup, process};
use crate::platform::sources;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Signs {
    /// WARN or BAD, for a control group that is throttled in half of its periods.
    cpu_quota: Option<FaultStatus>,
    /// The same, for a group at 90% of its memory limit, not counting the page cache.
    memory_limit: Option<FaultStatus>,
    /// For an interface that has an address, and is down. Bridges do not count.
    link_down: Option<FaultStatus>,
    /// For a host with no default route.
    no_default_route: Option<FaultStatus>,
    /// For a default gateway that does not answer ARP or NDP.
    gateway: Option<FaultStatus>,
    /// For an interface with netem, or whose packets queue behind a rate limit.
    shaping: Option<FaultStatus>,
    /// For a process that is stopped, or has been held up for a second by a lock, a pipe, a socket or a disk.
    wait: Option<FaultStatus>,
    /// For a parent with 20 unreaped children.
    zombies: Option<FaultStatus>,
    /// For 8 processes in state D.
    blocked: Option<FaultStatus>,
    /// For a package that dpkg left half installed.
    packages: Option<FaultStatus>,
    /// For an installed update that waits for a reboot.
    reboot_required: Option<FaultStatus>,
}

/// One read of the host, and each kind of sign that it can find, with the status that the config gives it.
struct Look {
    read: fn(&Host) -> Vec<Sign>,
    kinds: Vec<(&'static str, Option<FaultStatus>)>,
}

impl Signs {
    /// Only the reads that some kind with a status needs.
    fn looks(&self) -> impl Iterator<Item = Look> {
        let of_software = |host: &Host| {
            let packages = package::list(host);
            let reboot = (Reboot::find(host, &packages).is_required == Some(true)).then(software::pending_reboot);
            software::of(&packages).into_iter().chain(reboot).collect()
        };
        let all = [
            Look {
                read: |host| groups::of(host, &cgroup::list(host, true)),
                kinds: vec![("cpu_quota", self.cpu_quota), ("memory_limit", self.memory_limit)],
            },
            Look {
                read: network::read,
                kinds: vec![
                    ("link_down", self.link_down),
                    ("no_default_route", self.no_default_route),
                    ("gateway", self.gateway),
                    ("shaping", self.shaping),
                ],
            },
            Look { read: waits::read, kinds: vec![("wait", self.wait)] },
            Look {
                read: |host| processes::of(&process::list(host, false)),
                kinds: vec![("zombies", self.zombies), ("blocked", self.blocked)],
            },
            Look {
                read: of_software,
                kinds: vec![("packages", self.packages), ("reboot_required", self.reboot_required)],
            },
        ];
        all.into_iter().filter(|look| look.kinds.iter().any(|(_, status)| status.is_some()))
    }
}

impl HostCheck for Signs {
    const ABOUT: &'static About = &About {
        name: "signs",
        summary: "What the overview lists as saturated or unusual, and is no fault by itself. It gives no finding until \
            the config gives a kind a status, as in `gateway: BAD`.",
        symptoms: &["WARN or BAD, as the config says: a sign of that kind is there."],
        source: &sources::NETWORK,
        other_sources: &[
            ("cpu_quota", &sources::CGROUPS),
            ("memory_limit", &sources::CGROUPS),
            ("zombies", &sources::PROCESSES),
            ("blocked", &sources::PROCESSES),
            ("wait", &sources::WAITS),
            ("packages", &sources::PACKAGES),
            ("reboot_required", &sources::PACKAGES),
        ],
    };
    const LANE: &'static str = "signs";
    /// What each of the looks found.
    type Snapshot = Vec<Reading<Vec<Sign>>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        // No sign proves nothing if a source could not be read.
        let mut observe = |look: Look| {
            observer.required(|host| {
                Some((look.read)(host))
                    .filter(|signs| !signs.is_empty() || !host.gaps().iter().any(|gap| gap.is_failure()))
            })
        };
        self.looks().map(&mut observe).collect()
    }

    fn judge(&self, readings: &Self::Snapshot) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (look, reading) in self.looks().zip(readings) {
            for (kind, status) in look.kinds.into_iter().filter_map(|(kind, status)| Some((kind, status?))) {
                findings.extend(reading.judge(Subject(HOST, kind), |signs| {
                    let finding = |sign: &Sign| Finding {
                        next: Some(sign.next.clone()),
                        ..Subject(&sign.target, kind).is(status.into(), &sign.message)
                    };
                    let found: Vec<Finding> = signs.iter().filter(|sign| sign.kind == kind).map(finding).collect();
                    if found.is_empty() {
                        vec![Subject(HOST, kind).is(Status::Ok, format!("there is no sign of {kind}"))]
                    } else {
                        found
                    }
                }));
            }
        }
        findings
    }
}
