//! What the operator says of findings once they are made: which are expected, which follow from another, and what to
//! do about each.

mod depends_on;
mod maintenance;
mod path_glob;
mod runbooks;
mod silence;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

pub use depends_on::Dependency;
pub use maintenance::Window;
pub use runbooks::Runbook;
pub use silence::Silence;

use super::Finding;
use crate::config::conform::Review;
use crate::config::{Content, Place, YamlNode};
use crate::host::{Host, time_zone};

/// Every rule is held against every finding, at every call.
const MAX_RULES: usize = 256;

#[derive(Default)]
pub struct Rules {
    maintenance: Vec<Window>,
    /// The zone of the windows' times of day. While it is not known, no daily window holds.
    zone: Option<TimeZone>,
    depends_on: Vec<Dependency>,
    runbooks: Vec<Runbook>,
}

impl Rules {
    /// A rule with a mistake is a problem in `review`, and is left out. That mutes nothing, and so hides no fault.
    pub fn read(root: &YamlNode, runbooks: Vec<Runbook>, review: &mut Review) -> Self {
        let windows: Vec<(Window, Place)> = each_rule(root, "maintenance", review);
        for (window, place) in &windows {
            review.notes.extend(window.advice().map(|advice| place.problem(advice)));
        }
        Self {
            maintenance: windows.into_iter().map(|(window, _)| window).collect(),
            zone: None,
            depends_on: depends_on::without_cycles(each_rule(root, "depends_on", review), review),
            runbooks,
        }
    }

    /// Reads the host's time zone, if a rule needs it.
    pub fn read_zone(&mut self, host: &Host) {
        if !self.maintenance.is_empty() {
            self.zone = time_zone::rules(host).map(|(_, zone)| zone);
        }
    }

    /// Whether a finding of the first module may be lowered for one of the second.
    pub fn depends(&self, module: &str, on: &str) -> bool {
        self.depends_on.iter().any(|rule| rule.links(module, on))
    }

    pub fn apply(&self, findings: &mut [Finding], now: Timestamp) {
        maintenance::apply(&self.maintenance, findings, now, self.zone.as_ref().map(|zone| zone.to_datetime(now)));
        depends_on::apply(&self.depends_on, findings);
        runbooks::apply(&self.runbooks, findings);
    }
}

fn each_rule<T: DeserializeOwned + JsonSchema>(root: &YamlNode, key: &str, review: &mut Review) -> Vec<(T, Place)> {
    let items = root.get(key).map_or(&[][..], YamlNode::items);
    if let Some(first_too_many) = items.get(MAX_RULES) {
        review.problems.push(first_too_many.place.problem(format!("`{key}` takes at most {MAX_RULES} rules")));
    }
    // An empty item would be a rule with no conditions, which fits every finding.
    let written = items.iter().take(MAX_RULES).filter(|item| !item.items().is_empty() && !item.holds_unknown());
    let read = |item: &YamlNode| {
        // A key that was left blank would otherwise make the rule fit always, or everything.
        let is_blank = |value: &YamlNode| value.items().is_empty();
        let problem = match item.entries().iter().find(|(_, value)| is_blank(value)) {
            Some((_, value)) => value.place.problem(format!("a key of this rule of `{key}` has no value")),
            None if item.content == Content::Map(Vec::new()) => {
                item.place.problem(format!("this rule of `{key}` is empty"))
            }
            None => return Some((review.read(item, key)?, item.place.clone())),
        };
        review.problems.push(problem);
        None
    };
    written.filter_map(read).collect()
}

#[cfg(test)]
mod tests;
