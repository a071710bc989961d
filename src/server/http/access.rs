//! The `Host` and `Origin` checks, which keep a web page from using a browser to reach this daemon.

use std::net::{IpAddr, SocketAddr};

use url::{Host, Url};

use crate::text::origin::{authority, parse_origin};

pub struct Access {
    /// This machine's names and those of `--allow-host`, in lower case.
    names: Vec<String>,
    /// What follows the hostname in its full names, such as `.example.org`.
    domains: Vec<String>,
    origins: Vec<String>,
}

fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

impl Access {
    /// Reads this machine's names: its hostname, and those that /etc/hosts gives beside it.
    pub fn new(allowed_origins: &[String], allowed_hosts: &[String]) -> Self {
        let hostname = hostname();
        let hosts = std::fs::read_to_string("/etc/hosts").unwrap_or_default().to_lowercase();
        let entries = hosts.lines().map(|line| line.split('#').next().unwrap_or(line).split_whitespace().skip(1));
        let aliases = entries.filter(|names| names.clone().any(|name| name == hostname)).flatten();
        let domains = aliases.clone().filter_map(|name| name.strip_prefix(&hostname));
        let domains = domains.filter(|rest| rest.starts_with('.')).map(str::to_owned).collect();
        let names = aliases.chain(["localhost", &hostname]).map(str::to_owned).chain(allowed_hosts.iter().cloned());
        Self { names: names.collect(), domains, origins: allowed_origins.to_vec() }
    }

    pub fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    /// `reached` is the local address of the connection.
    pub(super) fn check(&self, host: Option<&str>, origin: Option<&str>, reached: SocketAddr) -> Result<(), String> {
        // DNS rebinding needs a name, so any IP address may stand in `Host`. NAT and tunnels put their own there.
        let is_known = |url: Url| url.domain().is_none_or(|name| self.is_own_name(name));
        if host.is_some_and(|host| !authority(host).is_some_and(is_known)) {
            return Err("this Host is not one of this node's names; list it in --allow-host".into());
        }
        let passes = |origin: String| self.origins.contains(&origin) || self.is_own_origin(&origin, host, reached);
        if origin.is_some_and(|origin| !parse_origin(origin).is_ok_and(passes)) {
            return Err("this Origin is not allowed; list it in --allow-origin".into());
        }
        Ok(())
    }

    /// A host that is renamed answers to its new name at once, in the same domains, and to its old one until a restart.
    fn is_own_name(&self, name: &str) -> bool {
        let name = name.trim_end_matches('.');
        let is_own_domain = |rest: &str| rest.is_empty() || self.domains.iter().any(|domain| domain == rest);
        self.names.iter().any(|own| own == name) || name.strip_prefix(&hostname()).is_some_and(is_own_domain)
    }

    fn is_own_origin(&self, origin: &str, host: Option<&str>, reached: SocketAddr) -> bool {
        let Ok(url) = Url::parse(origin) else { return false };
        let is_own_address = |address: IpAddr| address.is_loopback() || address == reached.ip().to_canonical();
        let is_own_host = match url.host() {
            Some(Host::Domain(name)) => self.is_own_name(name),
            Some(Host::Ipv4(address)) => is_own_address(address.into()),
            Some(Host::Ipv6(address)) => is_own_address(address.into()),
            None => false,
        };
        // Through a tunnel the port differs, so the port of `Host` is accepted too. The host itself must still be this
        // node.
        let is_own_port = url.port_or_known_default() == Some(reached.port())
            || host.is_some_and(|host| host.eq_ignore_ascii_case(url.authority()));
        matches!(url.scheme(), "http" | "https") && is_own_host && is_own_port
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::origin::parse_host;

    #[test]
    fn only_listed_origins_and_the_nodes_own_pass() {
        let listed = parse_origin("HTTPS://Ops.Example.org:443/").unwrap();
        let access = Access::new(&[listed], &[parse_host("Node1.example.org:8765").unwrap()]);
        for (host, origin, passes) in [
            ("127.0.0.1:8765", None, true),
            ("198.51.100.7:80", None, true),
            ("node1.example.org.:8765", None, true),
            ("evil.example:8765", None, false),
            ("localhost.evil.example", None, false),
            ("evil.example@localhost", None, false),
            ("127.0.0.1:8765", Some("https://ops.example.org"), true),
            ("127.0.0.1:8765", Some("http://ops.example.org"), false),
            ("127.0.0.1:8765", Some("http://localhost:8765"), true),
            ("[::1]:8765", Some("http://[::1]:8765"), true),
            ("192.0.2.9:8765", Some("http://192.0.2.9:8765"), true),
            ("node1.example.org", Some("https://node1.example.org"), true),
            ("localhost:9000", Some("http://localhost:9000"), true),
            ("localhost:8765", Some("http://localhost:3000"), false),
            ("198.51.100.7:8765", Some("http://198.51.100.7:8765"), false),
            ("evil.example:8765", Some("http://evil.example:8765"), false),
            ("127.0.0.1:8765", Some("null"), false),
        ] {
            let verdict = access.check(Some(host), origin, "192.0.2.9:8765".parse().unwrap());
            assert_eq!(verdict.is_ok(), passes, "{host} {origin:?}");
        }
    }
}
