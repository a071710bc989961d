//! Targets from an Ansible inventory or from SRV records.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use futures_util::future::{join, join_all};
use hickory_resolver::proto::rr::{RData, RecordType};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{Address, Endpoint, Identify, ServiceCheck, ServiceRun, Unmeasured, inventory};
use crate::config::conform::PATH;

/// A look-up is cut short after this, so that a silent resolver leaves time for the targets of the other sources.
const LONGEST_LOOKUP: Duration = Duration::from_secs(5);

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Discovery {
    /// An INI or YAML file, or a directory of them. Each host in it is a target, at its `ansible_host`, on `port`.
    #[schemars(extend("format" = PATH))]
    ansible_inventory: Option<String>,
    /// Only the hosts of these groups of the inventory.
    ansible_groups: Vec<String>,
    /// Says that the encrypted files in `group_vars` and `host_vars` set no address. Otherwise they are an ERROR finding.
    ansible_ignore_vaults: bool,
    /// SRV records, each of whose answers is a target.
    dns_srv: Vec<Srv>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Srv {
    /// Such as _redis._tcp.example.org.
    name: Address,
    /// host or host:port, in place of the system's resolvers.
    resolver: Option<Address>,
    /// False takes the module's port in place of the record's.
    keep_port: Option<bool>,
}

pub struct Discovered {
    pub address: Address,
    /// The inventory's name for it, where that is not its address.
    pub alias: Option<String>,
    pub source: &'static str,
}

#[derive(PartialEq)]
pub struct DiscoveryFailure {
    pub source: String,
    pub why: String,
}

type Outcomes = Vec<Result<Discovered, DiscoveryFailure>>;

/// A module's keys of discovery, and how it makes a target of each host that they find.
pub struct Discoverer<'a, T> {
    pub(super) settings: &'a Discovery,
    default_port: Option<u16>,
    to_target: fn(Endpoint) -> T,
}

impl Discovery {
    /// `default_port` is for the hosts that are found without a port.
    pub fn on_port<T: From<Endpoint>>(&self, default_port: impl Into<Option<u16>>) -> Discoverer<'_, T> {
        Discoverer { settings: self, default_port: default_port.into(), to_target: T::from }
    }

    pub fn is_set(&self) -> bool {
        self.ansible_inventory.is_some() || !self.dns_srv.is_empty()
    }

    /// Reads the inventory's hosts. It blocks.
    pub fn inventory(&self) -> Outcomes {
        let Some(path) = &self.ansible_inventory else { return Vec::new() };
        let (hosts, failures) = inventory::hosts(Path::new(path), &self.ansible_groups, self.ansible_ignore_vaults);
        let found = |(name, address): (String, Address)| {
            let alias = Some(name).filter(|name| !name.eq_ignore_ascii_case(&address.host));
            Ok(Discovered { address, alias, source: "ansible_inventory" })
        };
        hosts.into_iter().map(found).chain(failures.into_iter().map(Err)).collect()
    }
}

impl Srv {
    async fn look_up(&self, run: &ServiceRun) -> Outcomes {
        let (name, now) = (&self.name.host, Instant::now());
        let deadline = now + LONGEST_LOOKUP.min(run.deadline.saturating_duration_since(now) / 2);
        let failed = |why: String| vec![Err(DiscoveryFailure { source: name.clone(), why })];
        let ask = async {
            match &self.resolver {
                Some(server) => run.network.ask(server, name, RecordType::SRV).await,
                None => run.network.look_up(name, RecordType::SRV).await,
            }
        };
        let records = match timeout_at(deadline, ask).await {
            Err(_) => return failed("the resolver did not answer".into()),
            Ok(Err(why)) => return failed(why.0),
            Ok(Ok(Err(error))) if error.is_no_records_found() => return failed("there is no such SRV record".into()),
            Ok(Ok(Err(error))) => return failed(Unmeasured::because("the look-up failed", &error).0),
            Ok(Ok(Ok(records))) => records,
        };
        let found = |data: &RData| {
            let RData::SRV(record) = data else { return None };
            // An SRV target of `.` is not a host name. It means that the service is not offered.
            let host = record.target.to_ascii();
            let address =
                Address::new(host.trim_end_matches('.'), self.keep_port.unwrap_or(true).then_some(record.port)).ok()?;
            Some(Discovered { address, alias: None, source: "dns_srv" })
        };
        let mut all: Vec<Discovered> = records.answers.iter().filter_map(|record| found(&record.data)).collect();
        all.sort_by_key(|found| found.address.to_string());
        if all.is_empty() { failed("the record names no host".into()) } else { all.into_iter().map(Ok).collect() }
    }
}

/// Returns the discovered targets that the config does not also list, each with its source, and the sources that
/// failed.
pub async fn discover<S: ServiceCheck>(
    service: &S,
    run: &ServiceRun,
) -> (Vec<(S::Target, &'static str)>, Vec<DiscoveryFailure>) {
    let Some(Discoverer { settings: discovery, default_port, to_target }) =
        service.discovery().filter(|discoverer| discoverer.settings.is_set())
    else {
        return Default::default();
    };
    let own = discovery.clone();
    let records = join_all(discovery.dns_srv.iter().map(|record| record.look_up(run)));
    let (inventory, records) = join(run.blocking(move || own.inventory()), records).await;
    let source = || discovery.ansible_inventory.clone().unwrap_or_default();
    let inventory = inventory.unwrap_or_else(|why| vec![Err(DiscoveryFailure { source: source(), why: why.0 })]);

    let with_port = |found: Discovered| match found.address.port.or(default_port) {
        Some(port) => Ok(Discovered { address: found.address.or_port(port), ..found }),
        None => Err(DiscoveryFailure { source: source(), why: "its hosts have no port; set `port`".into() }),
    };
    let mut known: HashSet<String> = service.targets().iter().map(|target| target.identity().label).collect();
    let (mut targets, mut failures) = (Vec::new(), Vec::new());
    for outcome in inventory.into_iter().chain(records.into_iter().flatten()) {
        match outcome.and_then(with_port) {
            Ok(Discovered { address, alias, source }) => {
                let target = to_target(Endpoint { address, alias, is_discovered: true });
                if known.insert(target.identity().label) {
                    targets.push((target, source));
                }
            }
            Err(failure) if failures.contains(&failure) => {}
            Err(failure) => failures.push(failure),
        }
    }
    (targets, joined_by_source(failures))
}

/// A source has one finding, which says all that is wrong with it.
fn joined_by_source(failures: Vec<DiscoveryFailure>) -> Vec<DiscoveryFailure> {
    let mut joined = Vec::<DiscoveryFailure>::new();
    for failure in failures {
        match joined.iter_mut().find(|earlier| earlier.source == failure.source) {
            Some(earlier) => earlier.why = format!("{}; {}", earlier.why, failure.why),
            None => joined.push(failure),
        }
    }
    joined
}
