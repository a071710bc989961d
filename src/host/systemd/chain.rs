//! The critical chain: from a unit, to the last of those that it had to start after, and so on.

use std::collections::{HashMap, HashSet};

use super::properties::Properties;
use super::status::{self, NoSuchUnit};
use super::{Startup, UnitName, name, startups};
use crate::answer::Gap;
use crate::host::Host;

const MAX_LINKS: usize = 200;

pub struct Link {
    pub depth: usize,
    pub startup: Startup,
}

/// Returns `None` if systemd cannot be asked. If several units became active in the same microsecond, all are followed.
pub fn read(host: &Host, unit: &UnitName) -> Option<Result<Vec<Link>, NoSuchUnit>> {
    let of_unit = |unit: &str, names| Properties::read(host, &[(&name::object_path(unit), "Unit")], names)?.pop();
    let first = of_unit(unit.as_str(), &["Id", "LoadState", "ActiveState"])?;
    let Some(id) = status::id_if_it_exists(&first) else { return Some(Err(status::no_such_unit(host, unit))) };
    let all = startups(host)?;
    let by_name: HashMap<&str, &Startup> = all.iter().map(|startup| (startup.unit.as_str(), startup)).collect();
    let Some(first) = by_name.get(id.as_str()) else {
        host.note(Gap::absent(
            format!("the chain of {id}"),
            "it has not been started in this boot",
            "ask for a unit that has",
        ));
        return Some(Ok(Vec::new()));
    };

    let mut links = Vec::new();
    let mut followed = HashSet::new();
    let mut stack = vec![(0, *first)];
    while let Some((depth, startup)) = stack.pop().filter(|_| links.len() < MAX_LINKS) {
        links.push(Link { depth, startup: startup.clone() });
        if followed.insert(&startup.unit) {
            let after = of_unit(&startup.unit, &["After"])?.names("After");
            let earlier: Vec<&Startup> = after.iter().filter_map(|name| by_name.get(name.as_str()).copied()).collect();
            let latest = earlier.iter().filter_map(|earlier| finished_at(earlier)).max();
            let critical = earlier.into_iter().filter(|earlier| latest.is_some() && finished_at(earlier) == latest);
            stack.extend(critical.rev().map(|earlier| (depth + 1, earlier)));
        }
    }
    if links.len() == MAX_LINKS {
        host.note(Gap::truncated(
            "the rest of the chain",
            format!("it has over {MAX_LINKS} links"),
            "ask for a unit further down",
        ));
    }
    Some(Ok(links))
}

/// Returns the time by which a unit's dependencies are ranked. Only what happened during the boot counts. While the
/// boot goes on, a unit that is still starting ranks as the latest.
fn finished_at(startup: &Startup) -> Option<u64> {
    match startup.boot.finish {
        None if startup.is_pending => Some(u64::MAX),
        None => startup.became_active,
        Some(finish) => startup.became_active.filter(|active| *active <= finish),
    }
}
