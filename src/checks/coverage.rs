//! What no check looks at: the services that listen on this host, and the modules that are off.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;

use super::Checks;
use super::config::Config;
use super::engine::SharedRead;
use super::kit::Check;
use super::report::Draft;
use crate::answer::{Failure, Gap};
use crate::host::{Host, interface, process, socket, system};
use crate::text::{printable, redact};

const LANE: &str = "the services that listen";
/// Callers within this time share one look at the listeners.
const SHARED_FOR: Duration = Duration::from_millis(100);
const MAX_SERVICES: usize = 20;
const MAX_PORTS: usize = 5;

/// The module that fits a service, by how its process's name begins, or else by its usual port.
const MODULES: [(&str, &[&str], &[u16]); 6] = [
    ("postgres", &["postgres", "postmaster", "pgbouncer"], &[5432]),
    ("mysql", &["mysqld", "mariadbd", "proxysql"], &[3306]),
    ("redis", &["redis-", "valkey-"], &[6379]),
    ("http", &["nginx", "apache2", "httpd", "caddy", "haproxy", "traefik", "envoy", "varnishd"], &[80, 443, 8080]),
    ("dns", &["named", "unbound", "dnsmasq", "coredns", "pdns_"], &[53]),
    ("tcp", &[], &[]),
];

#[derive(Clone, Serialize, JsonSchema)]
pub struct NotCovered {
    /// service, or source.
    pub kind: &'static str,
    /// A process that listens, or a module.
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
    /// The module that could check the service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<&'static str>,
    /// Why the source is not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<&'static str>,
}

impl NotCovered {
    pub(super) fn source(name: &str, why: &'static str) -> Self {
        Self { kind: "source", name: name.to_owned(), ports: Vec::new(), module: None, why: Some(why) }
    }
}

#[derive(Default)]
pub struct Seen {
    /// Each TCP port that is listened on, with the name of its process if that can be read.
    ports: BTreeSet<(Option<String>, u16)>,
    /// The names and addresses by which a target can mean this host.
    own_hosts: HashSet<String>,
    /// By a socket's inode, its process's pid and name. Finding those means reading every process's descriptors.
    owners: HashMap<u64, Option<(u32, Option<String>)>>,
    gaps: Vec<Gap>,
}

#[derive(Default)]
pub struct Listeners {
    shared: SharedRead<Arc<Seen>>,
    last: RefCell<Arc<Seen>>,
}

impl Listeners {
    pub async fn read(&self, checks: &Checks) -> Result<Arc<Seen>, Failure> {
        let read = async {
            let last = self.last.borrow().clone();
            let seen =
                Arc::new(checks.workers.run(LANE, checks.workers.timeout(), move |host| look(host, &last)).await?);
            self.last.replace(seen.clone());
            Ok(seen)
        };
        self.shared.not_before(Instant::now().checked_sub(SHARED_FOR).unwrap_or_else(Instant::now), read).await
    }
}

fn look(host: &Host, last: &Seen) -> Seen {
    let sockets = socket::listeners(host);
    let mut seen = Seen { gaps: host.take_gaps(), ..Seen::default() };
    let own_pid = process::own_pid(host);
    for each in sockets.iter().filter(|each| each.socket.protocol() == "tcp") {
        let Some((inode, port)) = each.socket.inode.zip(each.socket.local.as_ref().and_then(socket::Endpoint::port))
        else {
            continue;
        };
        let find = || each.owners(host).first().map(|owner| (owner.pid, owner.name.clone()));
        let owner = last.owners.get(&inode).cloned().unwrap_or_else(find);
        let (pid, name) = owner.clone().unzip();
        // Whether FleetMind answers is shown by the roster.
        if (pid.is_none() || pid != own_pid) && name.as_ref().and_then(Option::as_deref) != Some(env!("CARGO_PKG_NAME"))
        {
            seen.ports.insert((name.flatten(), port));
        }
        seen.owners.insert(inode, owner);
    }
    let addresses = interface::list(host).into_iter().flat_map(|interface| interface.addresses.unwrap_or_default());
    seen.own_hosts = addresses.filter_map(|address| Some(address.split('/').next()?.to_owned())).collect();
    seen.own_hosts
        .extend(system::hostname(host).ok().map(|name| first_label(&name)).into_iter().chain(["localhost".into()]));
    seen
}

fn first_label(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_lowercase()
}

impl Seen {
    fn is_own(&self, host: &str) -> bool {
        match host.parse::<IpAddr>() {
            Ok(address) => {
                address.is_loopback() || address.is_unspecified() || self.own_hosts.contains(&address.to_string())
            }
            Err(_) => self.own_hosts.contains(&first_label(host)),
        }
    }
}

fn module_for(name: Option<&str>, ports: &[u16]) -> usize {
    let by_name = MODULES
        .iter()
        .position(|(_, starts, _)| starts.iter().any(|start| name.is_some_and(|name| name.starts_with(start))));
    let by_port = || MODULES.iter().position(|(_, _, usual)| ports.iter().any(|port| usual.contains(port)));
    by_name.or_else(by_port).unwrap_or(MODULES.len() - 1)
}

/// `seen` is `None` if the listeners could not be read in time.
pub(super) fn add(checks: &Checks, config: &Config, seen: Option<Arc<Seen>>, draft: &mut Draft) {
    draft.has_coverage = true;
    match seen.filter(|seen| seen.gaps.iter().all(Gap::is_absence)) {
        Some(seen) => {
            let mut services = unchecked_services(checks, config, &seen);
            let more = services.drain(services.len().min(MAX_SERVICES)..).count();
            let more =
                (more > 0).then(|| Gap::for_size(format!("{more} more services in not_covered"), "call list_sockets"));
            draft.add_gaps(more.map(|gap| gap.in_general("more services in not_covered")));
            draft.not_covered.extend(services);
        }
        None => draft.not_covered.push(NotCovered::source("services", "those that listen here could not be listed")),
    }
    let off = super::registry()
        .iter()
        .filter(|module| module.is_host_module() && config.why_off(module.about.name).is_some());
    let why =
        |name| if config.is_ruled_out(name) { "its `when` does not fit this node" } else { "it is off in the config" };
    draft.not_covered.extend(off.map(|module| NotCovered::source(module.about.name, why(module.about.name))));
}

/// A service counts as checked if a target names this host and one of its ports, or an expectation names it.
fn unchecked_services(checks: &Checks, config: &Config, seen: &Seen) -> Vec<NotCovered> {
    let (mut checked_ports, mut checked_by_socket) = (HashSet::new(), HashSet::new());
    for runs in checks.modules() {
        for (host, port) in runs.board.entries().values().filter_map(|entry| entry.endpoint.as_deref()) {
            match port.filter(|_| seen.is_own(host)) {
                Some(port) => checked_ports.insert(port),
                None => host == "localhost" && checked_by_socket.insert(runs.module.about.name),
            };
        }
    }
    let expectations = || {
        let blocks = config.modules.iter().flat_map(|module| &module.blocks);
        blocks.filter_map(|(check, _)| if let Check::Expect(all) = check { Some(&all.targets) } else { None }).flatten()
    };
    // The ports of unknown processes are kept apart, since a check of one says nothing of the others.
    let mut by_process = BTreeMap::<_, Vec<u16>>::new();
    for (name, port) in &seen.ports {
        by_process.entry((name.as_deref(), name.is_none().then_some(*port))).or_default().push(*port);
    }
    let mut services = Vec::new();
    for ((name, _), mut ports) in by_process {
        let rank = module_for(name, &ports);
        let is_expected = |text: &str| expectations().any(|expectation| expectation.mentions(text));
        let is_checked = ports.iter().any(|port| checked_ports.contains(port) || is_expected(&port.to_string()))
            || checked_by_socket.contains(MODULES[rank].0)
            || name.is_some_and(is_expected);
        if !is_checked {
            ports.truncate(MAX_PORTS);
            let name = printable::text(&redact::text(name.unwrap_or("an unknown process"))).into_owned();
            services
                .push((rank, NotCovered { kind: "service", name, ports, module: Some(MODULES[rank].0), why: None }));
        }
    }
    services.sort_by_key(|(rank, _)| *rank);
    services.into_iter().map(|(_, service)| service).collect()
}
