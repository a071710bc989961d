//! What one service's config, or one process's arguments, say of certificates.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use rustls::pki_types::DnsName;

/// The most files, and the most sites, that are kept of one config. It is far above what gets a row or a handshake, and
/// those lower limits are reported.
pub(super) const MAX_ENTRIES: usize = 10_000;
const EXTENSIONS: [&str; 5] = ["pem", "crt", "cer", "cert", "der"];

#[derive(Default)]
pub(super) struct Usage {
    /// There is none for a file that was only found in a usual place.
    pub service: Option<String>,
    /// The service's first process, if it runs.
    pub pid: Option<u32>,
    pub references: Vec<Reference>,
    pub sites: Vec<Site>,
    /// The whole config was understood, so a port without a site is known to have no TLS.
    pub lists_every_site: bool,
}

pub(super) struct Reference {
    pub path: PathBuf,
    /// A second file, with the intermediates that are sent with it.
    pub chain_path: Option<PathBuf>,
    pub named_in: Option<String>,
    pub need: Need,
}

/// What must be at a path for the service to work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Certificate,
    /// It may hold a key alone.
    File,
    /// The path is only worth a look.
    Nothing,
}

/// A port on which the config has the service speak TLS, with what it should present there.
#[derive(Clone, Default)]
pub(super) struct Site {
    /// `None` stands for any address. An unspecified one stands for the wildcard of its family alone.
    pub address: Option<IpAddr>,
    /// `None` stands for every port that the service's first process listens on.
    pub port: Option<u16>,
    pub server_name: ServerName,
    /// It presents one of these. The list is empty if the config does not tell.
    pub certificates: Vec<PathBuf>,
    pub protocol: Protocol,
    /// Why a handshake must not be made there.
    pub obstacle: Option<&'static str>,
}

/// The name that a client must ask for to be shown a site's certificate.
#[derive(Clone, Default)]
pub(super) enum ServerName {
    #[default]
    None,
    Given(String),
    /// The service goes by the names in its certificates, so another of its files may have the same one.
    InCertificate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Tls,
    /// TLS starts after PostgreSQL's request for it.
    Postgres,
}

pub(super) const FORWARDS_CONNECTIONS: &str = "each connection is passed on to another server, which may count it";
pub(super) const WANTS_PROXY_HEADER: &str = "it expects a proxy's header before the handshake";

impl Usage {
    pub fn of(service: &str, pid: Option<u32>) -> Self {
        Self { service: Some(service.to_owned()), pid, ..Self::default() }
    }

    pub fn refer(&mut self, path: PathBuf, named_in: Option<String>, need: Need) {
        if self.references.len() < MAX_ENTRIES {
            self.references.push(Reference { path, chain_path: None, named_in, need });
        }
    }
}

pub(super) fn has_certificate_extension(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(end)))
}

/// Makes a path of a config's value. It gives `None` for one with a variable, and for one that may be no path at all:
/// such a value could be a secret, and would be shown as a file that is absent.
pub(super) fn path_in(base: Option<&Path>, value: &str) -> Option<PathBuf> {
    if value.len() >= 4096 || value.contains(['$', '%', '\n', '\0']) {
        return None;
    }
    let base = if value.starts_with('/') { Path::new("/") } else { base.filter(|_| has_certificate_extension(value))? };
    Some(base.join(value).components().collect())
}

/// Like [`path_in`], for a directive that takes nothing but a file, under any name.
pub(super) fn file_in(base: &Path, value: &str) -> Option<PathBuf> {
    path_in(None, base.join(value).to_str().filter(|_| !value.is_empty() && !value.contains(':'))?)
}

/// A name that a client can send, from a name or a wildcard in a config or a certificate.
pub(super) fn askable_name(name: &str) -> Option<String> {
    let name =
        name.strip_prefix("*.").map_or(name.trim_start_matches('.').to_owned(), |rest| format!("any-name.{rest}"));
    (name != "_" && name.parse::<IpAddr>().is_err() && DnsName::try_from(name.as_str()).is_ok()).then_some(name)
}

/// Parses `443`, `*:443`, `10.0.0.1:443`, `[::]:443` or `:::443`. The address is `None` if none is given, or only a name.
pub(super) fn address_and_port(text: &str) -> Option<(Option<IpAddr>, u16)> {
    let (address, port) = text.rsplit_once(':').unwrap_or(("", text));
    let address = match address.trim_matches(['[', ']']) {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        address => address.parse().ok(),
    };
    Some((address, port.parse().ok()?))
}
