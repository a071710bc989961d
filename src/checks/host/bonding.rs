//! Bonded network interfaces that have lost a member, or all of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Status;
use crate::checks::kit::{About, Finding, HOST, HostCheck, Observer, Reading, Subject, rows_where};
use crate::host::bonding::{self, Bond};
use crate::platform::sources;
use crate::text::glob::Glob;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bonding {
    /// Globs of bonds, or of members, to leave out.
    ignore: Vec<Glob>,
}

impl HostCheck for Bonding {
    const ABOUT: &'static About = &About {
        name: "bonding",
        summary: "Bonded network interfaces that have lost a member, or all of them.",
        symptoms: &[
            "WARN: a member's link is down. A backup that stands ready is OK.",
            "BAD: the bond has no link. One that is switched off gives no finding.",
            "ERROR: its members cannot be read.",
        ],
        source: &sources::NETWORK,
        other_sources: &[],
    };
    type Snapshot = Reading<Vec<Bond>>;

    fn observe(&self, observer: &mut Observer) -> Self::Snapshot {
        observer.optional(bonding::list)
    }

    fn judge(&self, bonds: &Self::Snapshot) -> Vec<Finding> {
        bonds.judge(Subject(HOST, "bonds"), |bonds| {
            let watched = bonds.iter().filter(|bond| !self.is_ignored(&bond.name));
            let with_members = |bond: &Bond| {
                self.judge_bond(bond).with_next("list_network_interfaces", rows_where("master", &bond.name))
            };
            Vec::from_iter(watched.map(with_members))
        })
    }
}

impl Bonding {
    fn is_ignored(&self, name: &str) -> bool {
        self.ignore.iter().any(|glob| glob.fits(name))
    }

    fn judge_bond(&self, bond: &Bond) -> Finding {
        let subject = Subject(&bond.name, "members");
        let Some(members) = &bond.members else { return subject.unmeasured("its members cannot be read") };
        let down = members.iter().filter(|member| !member.is_up && !self.is_ignored(&member.name));
        let down = Vec::from_iter(down.map(|member| member.name.as_str()));
        let up = members.iter().filter(|member| member.is_up).count();
        let counts = format!("{up} of {} members are up", members.len());
        let finding = if up == 0 || !bond.has_carrier {
            subject.is(Status::Bad, format!("the bond has no link: {counts}"))
        } else if down.is_empty() {
            subject.is(Status::Ok, counts)
        } else {
            subject.is(Status::Warn, format!("{counts}; down: {}", down.join(", ")))
        };
        finding.with_value(up as f64, "members")
    }
}
