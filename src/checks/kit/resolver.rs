//! Looks names up in the order that the C library does: /etc/hosts, and then each name of the search list at each name
//! server in turn. The library itself is not used, since its look-ups cannot be cancelled, and a dead name server would
//! hold a thread for each target.

use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::maybe_done;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};
use tokio::time::timeout;

/// The C library passes over any further `nameserver` lines.
const MAX_NAME_SERVERS: usize = 3;
/// How long a name's IPv6 addresses are waited for once it has IPv4 ones. Some firewalls drop those queries.
const WAIT_FOR_IPV6: Duration = Duration::from_secs(1);

pub struct Resolver {
    hosts: Hosts,
    /// Every name server of /etc/resolv.conf.
    pub name_servers: Vec<IpAddr>,
    /// A client for each name server, since one client for all would ask them at once and take the first answer.
    clients: Vec<TokioResolver>,
    search: Vec<Name>,
    options: ResolverOpts,
}

impl Resolver {
    /// It reads /etc/resolv.conf and /etc/hosts.
    pub fn of_system() -> Self {
        // With no name server in resolv.conf, the local one is meant.
        let local = |_| {
            let server = NameServerConfig::udp_and_tcp(Ipv4Addr::LOCALHOST.into());
            (ResolverConfig::from_name_servers(vec![server]), ResolverOpts::default())
        };
        let (config, options) = system_conf::read_system_conf().unwrap_or_else(local);
        let client = |server: &NameServerConfig| {
            let mut options = options.clone();
            (options.attempts, options.max_active_requests, options.use_hosts_file) = (0, 1024, ResolveHosts::Never);
            let config = ResolverConfig::from_name_servers(vec![server.clone()]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
                .with_options(options)
                .build()
                .ok()
        };
        Self {
            hosts: Hosts::from_system().unwrap_or_default(),
            name_servers: config.name_servers().iter().map(|server| server.ip).collect(),
            clients: config.name_servers().iter().take(MAX_NAME_SERVERS).filter_map(client).collect(),
            search: match config.search() {
                [] => config.domain().into_iter().cloned().collect(),
                search => search.to_vec(),
            },
            options,
        }
    }

    /// The name's addresses, with IPv4 first and the two families taking turns.
    pub async fn addresses(&self, name: &Name) -> Result<Vec<IpAddr>, NetError> {
        let written = |kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind));
        let written = alternating(written(RecordType::A), written(RecordType::AAAA));
        if !written.is_empty() {
            return Ok(written);
        }
        self.search(name, async |name| {
            let mut ipv6 = pin!(maybe_done(self.ask_in_turn(name, RecordType::AAAA)));
            let mut ipv4 = pin!(self.ask_in_turn(name, RecordType::A));
            let ipv4 = tokio::select! {
                biased;
                found = &mut ipv4 => found,
                () = &mut ipv6 => ipv4.await,
            };
            // A timeout leaves `ipv6` without an output.
            let _ = timeout(if ipv4.is_ok() { WAIT_FOR_IPV6 } else { Duration::MAX }, &mut ipv6).await;
            match (ipv4, ipv6.take_output().and_then(Result::ok)) {
                (Err(error), None) => Err(error),
                (ipv4, ipv6) => Ok(alternating(ipv4.ok(), ipv6)),
            }
        })
        .await
    }

    pub async fn records(&self, name: &Name, kind: RecordType) -> Result<Lookup, NetError> {
        self.search(name, async |name| self.ask_in_turn(name, kind).await).await
    }

    /// Tries each full name that `name` may stand for. A name server's failure is told in preference to a denial.
    async fn search<T>(&self, name: &Name, ask: impl AsyncFn(&Name) -> Result<T, NetError>) -> Result<T, NetError> {
        let mut failure: Option<NetError> = None;
        for name in full_names(name, &self.search, self.options.ndots) {
            match ask(&name).await {
                Err(error) if !matches!(error, NetError::Timeout) => {
                    failure = failure.filter(|earlier| !earlier.is_no_records_found()).or(Some(error));
                }
                outcome => return outcome,
            }
        }
        Err(failure.unwrap_or(NetError::NoConnections))
    }

    /// The next name server is asked only if one is silent, refuses or fails. Its word that there is no such name is
    /// final.
    async fn ask_in_turn(&self, name: &Name, kind: RecordType) -> Result<Lookup, NetError> {
        let mut failure = NetError::NoConnections;
        for client in self.clients.iter().cycle().take(self.clients.len() * self.options.attempts.clamp(1, 5)) {
            let asked = timeout(self.options.timeout.max(Duration::from_secs(1)), client.lookup(name.clone(), kind));
            match asked.await.unwrap_or(Err(NetError::Timeout)) {
                Err(error) if !error.is_no_records_found() => failure = error,
                outcome => return outcome,
            }
        }
        Err(failure)
    }
}

/// A name with at least `ndots` dots is first tried as it stands, and one with fewer last.
fn full_names(name: &Name, search: &[Name], ndots: usize) -> Vec<Name> {
    let mut names: Vec<Name> = match name.is_fqdn() || name.is_localhost() {
        true => Vec::new(),
        false => search.iter().filter_map(|domain| name.clone().append_domain(domain).ok()).collect(),
    };
    names.insert(if usize::from(name.num_labels()) > ndots { 0 } else { names.len() }, name.clone());
    names.iter_mut().for_each(|name| name.set_fqdn(true));
    names
}

fn alternating(ipv4: Option<Lookup>, ipv6: Option<Lookup>) -> Vec<IpAddr> {
    let numbered = |found: &Lookup| -> Vec<(usize, IpAddr)> {
        found.answers().iter().filter_map(|record| record.data.ip_addr()).enumerate().collect()
    };
    let mut all: Vec<(usize, IpAddr)> = ipv4.iter().chain(&ipv6).flat_map(numbered).collect();
    all.sort_by_key(|(turn, _)| *turn);
    all.into_iter().map(|(_, address)| address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_list_is_tried_first_only_for_a_name_with_few_dots() {
        let tried = |name: &str, ndots| {
            let search = ["a.test", "b.test"].map(|domain| Name::from_utf8(domain).unwrap());
            let names = full_names(&Name::from_utf8(name).unwrap(), &search, ndots);
            names.iter().map(Name::to_string).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(tried("db", 1), "db.a.test. db.b.test. db.");
        assert_eq!(tried("db.x", 1), "db.x. db.x.a.test. db.x.b.test.");
        assert_eq!(tried("db.x", 2), "db.x.a.test. db.x.b.test. db.x.");
        assert_eq!(tried("db.", 5), "db.");
    }
}
