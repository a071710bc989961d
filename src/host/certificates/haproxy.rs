//! The certificates and the TLS ports in HAProxy's config.

use std::path::{Path, PathBuf};

use super::config_files::{ConfigFiles, place, words};
use super::instances::{Process, with_configs};
use super::usage::{self, FORWARDS_CONNECTIONS, MAX_ENTRIES, Need, ServerName, Site, Usage, WANTS_PROXY_HEADER};
use crate::host::Host;

const USUAL: [&str; 2] = ["/etc/haproxy/haproxy.cfg", "/usr/local/etc/haproxy/haproxy.cfg"];
/// HAProxy loads a file with one of these endings together with the certificate that it is named after.
const COMPANIONS: [&str; 4] = ["key", "ocsp", "issuer", "sctl"];

struct Parser<'p> {
    files: &'p ConfigFiles<'p>,
    /// `crt-base`, or else the working directory.
    base: Option<PathBuf>,
    is_in_defaults: bool,
    is_http_by_default: bool,
    is_http: bool,
    /// The sites of the current section, whose mode may be written after them.
    sites: Vec<Site>,
    usage: Usage,
}

pub(super) fn usages(host: &Host, processes: &[Process]) -> Vec<Usage> {
    let named = |process: &Process| {
        let named = process.arguments.windows(2).filter(|pair| pair[0] == "-f");
        named.filter_map(|pair| process.path(host, &pair[1])).collect()
    };
    let instances = with_configs(host, processes, &["haproxy"], USUAL.map(PathBuf::from).into(), named);
    let pid = |(process, _): &(Option<&Process>, PathBuf)| process.map(|process| process.pid);
    // The files of one process are one config.
    let read = |configs: &[(Option<&Process>, PathBuf)]| {
        let files = ConfigFiles::new(host);
        let mut parser = Parser {
            files: &files,
            base: configs[0].0.and_then(|process| process.working_directory(host)),
            is_in_defaults: false,
            is_http_by_default: false,
            is_http: false,
            sites: Vec::new(),
            usage: Usage::of("haproxy", pid(&configs[0])),
        };
        for (_, config) in configs {
            let in_directory = files.in_directory(config).map(|_| files.matching(&config.join("*.cfg")));
            in_directory.unwrap_or(vec![config.clone()]).iter().for_each(|path| parser.read(path));
        }
        parser.end_section();
        Usage { lists_every_site: files.is_whole(), ..parser.usage }
    };
    instances.chunk_by(|a, b| pid(a) == pid(b)).map(read).collect()
}

impl Parser<'_> {
    fn read(&mut self, path: &Path) {
        self.files.read(path, |text| {
            for (index, line) in text.lines().enumerate() {
                self.line(&words(line), &|| place(path, index + 1));
            }
        });
    }

    fn line(&mut self, words: &[String], place: &dyn Fn() -> String) {
        let [keyword, values @ ..] = words else { return };
        match (keyword.as_str(), values) {
            ("global" | "defaults" | "frontend" | "backend" | "listen" | "peers" | "log-forward", _) => {
                self.end_section();
                self.is_in_defaults = keyword == "defaults";
                self.is_http_by_default &= !self.is_in_defaults;
                self.is_http = self.is_http_by_default && matches!(keyword.as_str(), "frontend" | "listen");
            }
            ("mode", [mode]) if self.is_in_defaults => self.is_http_by_default = mode == "http",
            ("mode", [mode]) => self.is_http = mode == "http",
            ("crt-base", [base]) if base.starts_with('/') => self.base = Some(base.into()),
            ("server" | "default-server" | "load" | "ssl-f-use", _) => _ = self.certificates(values, place),
            ("bind", [sockets, options @ ..]) if options.iter().any(|option| option == "ssl") => {
                let certificates = self.certificates(options, place);
                let obstacle = options.iter().any(|option| option == "accept-proxy").then_some(WANTS_PROXY_HEADER);
                let over_tcp = sockets.split(',').filter(|socket| !socket.starts_with("quic"));
                for (address, port) in over_tcp.filter_map(|socket| usage::address_and_port(socket.rsplit('@').next()?))
                {
                    let site = Site { address, port: Some(port), obstacle, ..Site::default() };
                    let of_file = |path: &PathBuf| Site {
                        server_name: ServerName::InCertificate,
                        certificates: vec![path.clone()],
                        ..site.clone()
                    };
                    let room = MAX_ENTRIES.saturating_sub(self.sites.len() + self.usage.sites.len());
                    let of_no_file = certificates.is_empty().then(|| site.clone());
                    self.sites.extend(certificates.iter().map(of_file).chain(of_no_file).take(room));
                }
            }
            _ => {}
        }
    }

    fn end_section(&mut self) {
        let obstacle = (!self.is_http).then_some(FORWARDS_CONNECTIONS);
        self.usage.sites.extend(self.sites.drain(..).map(|site| Site { obstacle: site.obstacle.or(obstacle), ..site }));
    }

    /// Notes the files that the options `crt` and `crt-list` name, and returns them.
    fn certificates(&mut self, options: &[String], place: &dyn Fn() -> String) -> Vec<PathBuf> {
        let mut all = Vec::new();
        for pair in options.windows(2) {
            match (pair[0].as_str(), self.path(&pair[1])) {
                ("crt", Some(path)) => all.extend(self.files_at(path)),
                ("crt-list", Some(list)) => self.files.read(&list, |text| {
                    let named = text.lines().filter_map(|line| self.path(words(line).first()?));
                    all.extend(named.take(MAX_ENTRIES));
                }),
                _ => {}
            }
            all.truncate(MAX_ENTRIES.saturating_sub(self.usage.references.len()));
        }
        all.iter().for_each(|path| self.usage.refer(path.clone(), Some(place()), Need::Certificate));
        all
    }

    /// A name that starts with `@` is an entry of a `crt-store`, whose own line names the file.
    fn path(&self, value: &str) -> Option<PathBuf> {
        usage::path_in(self.base.as_deref(), value).filter(|_| !value.starts_with('@'))
    }

    /// `crt` names a file, a directory of them, or the stem of `NAME.rsa` and `NAME.ecdsa`.
    fn files_at(&self, path: PathBuf) -> Vec<PathBuf> {
        if let Some(mut files) = self.files.in_directory(&path) {
            files.retain(|file| !COMPANIONS.iter().any(|ending| file.extension().is_some_and(|own| own == *ending)));
            return files;
        }
        let by_kind_of_key = ["rsa", "ecdsa"].map(|kind| path.with_added_extension(kind));
        let bundle: Vec<PathBuf> = by_kind_of_key.into_iter().filter(|file| self.files.exists(file)).collect();
        if bundle.is_empty() || self.files.exists(&path) { vec![path] } else { bundle }
    }
}
