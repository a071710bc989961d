//! The certificates that the host's services use: the files that configs and arguments name, those in the usual
//! places, and the listeners that can be asked for theirs. Nothing here connects to anything.

mod apache;
mod arguments;
mod certificate;
mod config_files;
mod haproxy;
mod instances;
mod listeners;
mod nginx;
mod places;
mod postgres;
mod services;
mod settings;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;

pub use certificate::Certificate;
pub use listeners::{Endpoint, Handshake};
pub use usage::Protocol;

use super::access::{Stop, Walker};
use super::regular_file::Expected;
use super::{Cause, Host, ReadError, readable};
use crate::answer::Gap;
use crate::config::settings::files::PathGlobs;
use crate::text::redact;
use usage::{Need, Reference};

const MAX_FILES: usize = 2000;
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A file with more certificates is a bundle of authorities, and no service's own.
const LONGEST_CHAIN: usize = 16;
/// Debian, Red Hat, SUSE and Alpine each have the trusted authorities in one of these.
const TRUST_STORES: [&str; 4] = [
    "etc/ssl/certs/ca-certificates.crt",
    "etc/pki/tls/certs/ca-bundle.crt",
    "etc/ssl/ca-bundle.pem",
    "etc/ssl/cert.pem",
];
/// Any user can start a process whose arguments name a file.
const ANY_FILE: Expected = Expected { owner: None, may_be_link: true, kind: "certificate or its config" };

pub struct Survey {
    pub files: BTreeMap<PathBuf, CertificateFile>,
    pub endpoints: Vec<Endpoint>,
    /// The authorities that this host trusts, if they can be read.
    pub authorities: Option<Vec<CertificateDer<'static>>>,
}

pub struct CertificateFile {
    pub content: Content,
    pub used_by: BTreeSet<String>,
    /// Each is a config's path and line, redacted.
    pub named_in: BTreeSet<String>,
}

pub enum Content {
    /// The certificate itself is the first.
    Chain(Vec<Certificate>),
    Absent,
    NoCertificate,
    /// A gap says why.
    Unreadable,
}

impl CertificateFile {
    pub fn chain(&self) -> &[Certificate] {
        if let Content::Chain(chain) = &self.content { chain } else { &[] }
    }
}

pub fn shown_path(path: &Path) -> String {
    redact::text(&path.to_string_lossy()).into_owned()
}

pub fn survey(host: &Host) -> Survey {
    let processes = instances::processes(host);
    let mut usages = vec![places::usage(host)];
    usages.extend(nginx::usages(host, &processes));
    usages.extend(apache::usages(host, &processes));
    usages.extend(haproxy::usages(host, &processes));
    usages.extend(postgres::usages(host, &processes));
    usages.extend(services::usages(host, &processes));
    usages.extend(arguments::usages(host, &processes));
    let mut files = BTreeMap::new();
    for usage in &usages {
        usage.references.iter().for_each(|reference| add(host, &mut files, usage.service.as_deref(), reference));
    }
    let endpoints = listeners::endpoints(host, &usages, &files);
    let authorities = if files.is_empty() && endpoints.is_empty() { None } else { authorities(host) };
    Survey { files, endpoints, authorities }
}

fn add(host: &Host, files: &mut BTreeMap<PathBuf, CertificateFile>, service: Option<&str>, reference: &Reference) {
    if !files.contains_key(&reference.path) {
        if files.len() >= MAX_FILES || host.time_left().is_zero() {
            let why = format!("there are more than {MAX_FILES} files, or more than can be read in time");
            return host.note(Gap::truncated("some certificates", why, "remove those that are no longer used"));
        }
        let Some(content) = content(host, reference) else { return };
        let file = CertificateFile { content, used_by: BTreeSet::new(), named_in: BTreeSet::new() };
        files.insert(reference.path.clone(), file);
    }
    let Some(file) = files.get_mut(&reference.path) else { return };
    file.used_by.extend(service.map(str::to_owned));
    file.named_in.extend(reference.named_in.clone());
    if let (Content::Chain(chain), Some(path)) = (&mut file.content, &reference.chain_path)
        && !is_denied(host, path)
    {
        let what = "the intermediates";
        for issuer in host.known_of(what, "files", shown_path(path), read(host, path)).unwrap_or_default() {
            if chain.len() < LONGEST_CHAIN && chain.iter().all(|known| known.der != issuer.der) {
                chain.push(issuer);
            }
        }
    }
}

/// Whether `files.deny` closes the path, which is then noted as a gap.
fn is_denied(host: &Host, path: &Path) -> bool {
    let has_rules = readable::rules_in_force().is_some_and(|rules| rules.deny != PathGlobs::default());
    let is_denied = has_rules && matches!(Walker::new(host).follow(path).end, Err(Stop::Forbidden));
    if is_denied {
        Stop::Forbidden.note(host, "the certificates", path);
    }
    is_denied
}

/// It gives `None` for a file that is worth no row.
fn content(host: &Host, Reference { path, need, .. }: &Reference) -> Option<Content> {
    if TRUST_STORES.iter().any(|store| path.strip_prefix("/") == Ok(Path::new(store))) || is_denied(host, path) {
        return None;
    }
    match read(host, path) {
        Ok(chain) if chain.len() > LONGEST_CHAIN => None,
        Ok(chain) if chain.is_empty() => (*need == Need::Certificate).then_some(Content::NoCertificate),
        Ok(chain) => Some(Content::Chain(chain)),
        // What was taken for the rest of a path may be any text of a private config.
        Err(error) if error.is_missing() && path.to_string_lossy().contains(char::is_whitespace) => None,
        Err(error) if error.is_missing() => (*need != Need::Nothing).then_some(Content::Absent),
        Err(ReadError { cause: Cause::WrongType | Cause::TooLarge, .. }) if *need == Need::Nothing => None,
        Err(error) => {
            host.note_error_of("the certificate", "files", shown_path(path), &error);
            Some(Content::Unreadable)
        }
    }
}

/// Only the certificates leave this function. The file may hold a private key too.
fn read(host: &Host, path: &Path) -> Result<Vec<Certificate>, ReadError> {
    let bytes = host.open_regular(path, ANY_FILE)?.read_whole(MAX_FILE_BYTES)?;
    Ok(certificate::in_file(&bytes).iter().take(LONGEST_CHAIN + 1).map_while(Certificate::parse).collect())
}

fn authorities(host: &Host) -> Option<Vec<CertificateDer<'static>>> {
    let mut stores = TRUST_STORES.iter().map(|path| host.text_on_host(path));
    let Some(text) = stores.find(|text| !text.as_ref().is_err_and(ReadError::is_missing)) else {
        host.note(Gap::absent("trusted", "this host has no trust store", "install ca-certificates"));
        return None;
    };
    Some(certificate::in_file(host.known("trusted", text)?.as_bytes()))
}
