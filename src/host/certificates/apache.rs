//! The certificates and the TLS ports in Apache's config.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::config_files::{ConfigFiles, place, words};
use super::instances::{Process, with_configs};
use super::usage::{self, MAX_ENTRIES, Need, Reference, ServerName, Site, Usage, WANTS_PROXY_HEADER};
use crate::host::Host;
use crate::host::process::flag_value;

const USUAL: [&str; 4] = [
    "/etc/apache2/apache2.conf",
    "/etc/apache2/httpd.conf",
    "/etc/httpd/conf/httpd.conf",
    "/usr/local/apache2/conf/httpd.conf",
];
const MAX_PER_HOST: usize = 16;
const MAX_LINE_BYTES: usize = 8192;

/// A virtual host, or what is written outside any.
#[derive(Default)]
struct VirtualHost {
    sockets: Vec<(Option<IpAddr>, u16)>,
    name: Option<String>,
    is_tls: bool,
    wants_proxy_header: bool,
    certificates: Vec<Reference>,
    chain: Option<PathBuf>,
}

struct Parser<'p> {
    files: &'p ConfigFiles<'p>,
    server_root: PathBuf,
    variables: HashMap<String, String>,
    /// How many sections are open whose condition is not known. A file that they name may rightly be absent.
    conditions: usize,
    main: VirtualHost,
    current: Option<VirtualHost>,
    hosts: Vec<VirtualHost>,
}

pub(super) fn usages(host: &Host, processes: &[Process]) -> Vec<Usage> {
    let root_of = |process: &Process| process.path(host, flag_value(&process.arguments, &["-d"])?);
    let named = |process: &Process| {
        let config =
            flag_value(&process.arguments, &["-f"]).map(|config| root_of(process).unwrap_or_default().join(config));
        config.into_iter().filter(|config| config.is_absolute()).collect()
    };
    let programs = ["apache2", "httpd", "httpd-prefork", "/usr/sbin/apach", "/usr/sbin/httpd"];
    let read = |(process, config): (Option<&Process>, PathBuf)| {
        let files = ConfigFiles::new(host);
        let mut parser = Parser {
            files: &files,
            server_root: process.and_then(root_of).unwrap_or_else(|| config.parent().unwrap_or(&config).to_owned()),
            variables: HashMap::new(),
            conditions: 0,
            main: VirtualHost::default(),
            current: None,
            hosts: Vec::new(),
        };
        parser.read(&config);
        parser.into_usage(Usage::of("apache", process.map(|process| process.pid)))
    };
    with_configs(host, processes, &programs, USUAL.map(PathBuf::from).into(), named).into_iter().map(read).collect()
}

impl Parser<'_> {
    fn read(&mut self, path: &Path) {
        self.files.read(path, |text| {
            let mut joined = String::new();
            for (index, line) in text.lines().map(str::trim).enumerate() {
                joined.push_str(line.strip_suffix('\\').unwrap_or(line));
                if !line.ends_with('\\') {
                    let line = self.expanded(&std::mem::take(&mut joined));
                    self.directive(&words(line.strip_suffix('>').unwrap_or(&line)), path, index + 1);
                }
            }
        });
    }

    /// Replaces each `${NAME}` that `Define` has set.
    fn expanded(&self, line: &str) -> String {
        let mut parts = line.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let known = part.split_once('}').and_then(|(name, rest)| Some((self.variables.get(name)?, rest)));
            match known.filter(|_| expanded.len() < MAX_LINE_BYTES) {
                Some((value, rest)) => expanded.extend([value, rest]),
                None => expanded.extend(["${", part]),
            }
        }
        expanded
    }

    fn directive(&mut self, words: &[String], path: &Path, line: usize) {
        let [name, values @ ..] = words else { return };
        let host = self.current.as_mut().unwrap_or(&mut self.main);
        match (name.to_ascii_lowercase().as_str(), values) {
            ("<virtualhost", _) => {
                let sockets = values.iter().filter_map(|socket| usage::address_and_port(socket)).take(MAX_PER_HOST);
                self.current = Some(VirtualHost { sockets: sockets.collect(), ..VirtualHost::default() });
            }
            ("</virtualhost", _) => self.hosts.extend(self.current.take().filter(|_| self.hosts.len() < MAX_ENTRIES)),
            ("<ifdefine" | "<iffile" | "<ifversion" | "<macro", _) => self.conditions += 1,
            ("</ifdefine" | "</iffile" | "</ifversion" | "</macro", _) => {
                self.conditions = self.conditions.saturating_sub(1)
            }
            ("serverroot", [root]) if root.starts_with('/') => self.server_root = root.into(),
            ("define", [name, value]) if value.len() < 256 && self.variables.len() < MAX_ENTRIES => {
                _ = self.variables.insert(name.clone(), value.clone())
            }
            ("include" | "includeoptional", [pattern]) => {
                for path in self.files.matching(&self.server_root.join(pattern)) {
                    self.files.in_directory(&path).unwrap_or(vec![path]).iter().for_each(|path| self.read(path));
                }
            }
            ("servername", [name]) => {
                let name = name.rsplit("://").next().and_then(|name| name.split(':').next());
                host.name = name.and_then(usage::askable_name);
            }
            ("sslengine", [switch]) => host.is_tls = switch.eq_ignore_ascii_case("on"),
            ("remoteipproxyprotocol", [switch]) => host.wants_proxy_header = switch.eq_ignore_ascii_case("on"),
            ("sslcertificatechainfile", [file]) => host.chain = usage::file_in(&self.server_root, file),
            ("sslcertificatefile", [file]) if host.certificates.len() < MAX_PER_HOST => {
                let need = if self.conditions == 0 { Need::Certificate } else { Need::Nothing };
                let reference =
                    |file| Reference { path: file, chain_path: None, named_in: Some(place(path, line)), need };
                host.certificates.extend(usage::file_in(&self.server_root, file).map(reference));
            }
            _ => {}
        }
    }

    fn into_usage(self, mut usage: Usage) -> Usage {
        let Self { main, hosts, .. } = self;
        // The first host of a socket answers a client who names none.
        let mut seen = HashSet::new();
        for host in &hosts {
            let certificates = if host.certificates.is_empty() { &main.certificates } else { &host.certificates };
            for &(address, port) in host.sockets.iter().take(MAX_ENTRIES - usage.sites.len()) {
                let is_first = seen.insert((address, port));
                let server_name = host.name.clone().map(ServerName::Given).or(is_first.then_some(ServerName::None));
                usage.sites.extend(server_name.filter(|_| host.is_tls).map(|server_name| Site {
                    address,
                    port: Some(port),
                    server_name,
                    certificates: certificates.iter().map(|reference| reference.path.clone()).collect(),
                    obstacle: (host.wants_proxy_header || main.wants_proxy_header).then_some(WANTS_PROXY_HEADER),
                    ..Site::default()
                }));
            }
        }
        let shared_chain = main.chain.clone();
        for VirtualHost { certificates, chain, .. } in hosts.into_iter().chain([main]) {
            let chain_path = chain.or(shared_chain.clone());
            let with_chain = |reference| Reference { chain_path: chain_path.clone(), ..reference };
            usage.references.extend(certificates.into_iter().map(with_chain));
        }
        usage
    }
}
