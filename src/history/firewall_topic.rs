//! The firewall's rules, as a topic of the survey.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fleetmind_actors::history::Inventory;

use super::kinds::FIREWALL;
use super::topics::{LONGEST_PERIOD, SurveyContext, Topic, topic};
use crate::answer::{Fix, Gap};
use crate::helper::{self, Reply, Request};
use crate::host::firewall::{self, Chain};
use crate::text::redact;

const MAX_RULES: usize = 5000;
/// Listing a Kubernetes node's rules takes seconds. The next listing waits this many times as long as the last took.
const PAUSE_FACTOR: u32 = 500;
/// Programs rewrite these chains whenever a container starts or an address is banned.
const RESTLESS: [&str; 8] = ["KUBE-", "cali-", "CILIUM_", "CNI-", "DOCKER", "NETAVARK", "f2b-", "kube-proxy"];

pub(super) const FIREWALL_RULES: Topic = topic("firewall rules", FIREWALL, 1, rules);

/// Asks the helper before a survey, if that is due.
#[derive(Default)]
pub(super) struct FirewallSchedule(Cell<Option<Instant>>);

impl FirewallSchedule {
    pub async fn ask_if_due(&self, helper: &helper::Client, interval: Duration, is_thorough: bool) -> Option<Reply> {
        let started = Instant::now();
        if !is_thorough && self.0.get().is_some_and(|due| started < due) {
            return None;
        }
        let reply = helper.ask(&Request::Firewall, Duration::from_secs(10)).await;
        self.0.set(Some(started + (interval * LONGEST_PERIOD as u32).max(started.elapsed() * PAUSE_FACTOR)));
        Some(reply)
    }
}

fn rules(SurveyContext { host, firewall, .. }: &SurveyContext, _: &Inventory) -> Option<Inventory> {
    // Most hosts have no helper, and that is no failure of the recorder.
    let reply = firewall.filter(|reply| !reply.is_off())?;
    let ruleset = firewall::read(host, reply).filter(|ruleset| ruleset.is_whole)?;
    let is_lasting =
        |chain: &&Chain| !RESTLESS.iter().any(|start| chain.name.starts_with(start) || chain.table.starts_with(start));
    if ruleset.chains.iter().filter(is_lasting).map(|chain| chain.rules.len()).sum::<usize>() > MAX_RULES {
        host.note(Gap::truncated("the firewall's rules", format!("there are over {MAX_RULES} of them"), Fix::NONE));
        return None;
    }
    let mut inventory = Inventory::new();
    for chain in ruleset.chains.iter().filter(is_lasting) {
        for rule in chain.rules.iter() {
            let subject =
                format!("{} {} {}: {}", chain.family, chain.table, chain.name, redact::text(&rule.lasting_text()));
            inventory.insert(subject, rule.verdict().unwrap_or("no verdict").to_owned());
        }
    }
    Some(inventory)
}
