//! The certificate that a node makes for itself, for browsers and other clients that can be told to trust one.
//!
//! It is a leaf with a random key, so whoever trusts it trusts this node under these names, and nothing else.

use std::io::{self, Write};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fleetmind_actors::mesh::crypto_provider;
use fleetmind_actors::token::random_hex;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;

use crate::platform::confine::CERTIFICATE_FILE;

/// The most addresses that the certificate names. A host of containers has hundreds.
const MAX_ADDRESSES: usize = 32;
const CERTIFICATE_BEGINS: &str = "-----BEGIN CERTIFICATE-----";

#[derive(Clone)]
pub struct SelfSigned {
    pub config: Arc<ServerConfig>,
    /// The certificate in PEM, without its key.
    pub certificate: String,
    with_key: String,
}

/// The names and addresses that the certificate is for.
pub struct CertificateNames {
    /// The names that the settings give. A certificate that lacks one is replaced.
    pub given: Vec<String>,
    /// The names that the host has now. A change in these does not replace the certificate: they come and go, and every
    /// client would have to trust the new one.
    pub found: Vec<String>,
}

impl CertificateNames {
    pub fn new(bind: IpAddr, mut given: Vec<String>, of_host: Vec<String>) -> Self {
        if !bind.is_unspecified() {
            given.push(bind.to_string());
        }
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten().filter(|_| bind.is_unspecified());
        let addresses = interfaces.filter_map(|interface| {
            let address = interface.address?;
            let v6 = address.as_sockaddr_in6().map(|v6| v6.ip()).filter(|v6| !v6.is_unicast_link_local());
            v6.map(IpAddr::from).or(address.as_sockaddr_in().map(|v4| v4.ip().into()))
        });
        let addresses = addresses.take(MAX_ADDRESSES).map(|address| address.to_string());
        // A tunnel's end is on loopback, whatever the node listens on.
        Self { given, found: addresses.chain(of_host).chain(["127.0.0.1", "::1"].map(String::from)).collect() }
    }
}

/// An IPv6 address may have the brackets of a URL.
fn server_name(host: &str) -> Option<ServerName<'_>> {
    ServerName::try_from(host.trim_matches(['[', ']'])).ok()
}

/// Whether the certificate is valid for the host. A host name that no certificate could hold counts as valid.
pub fn is_certificate_for(host: &str, certificate: &CertificateDer) -> bool {
    let verify = |name| ParsedCertificate::try_from(certificate).and_then(|parsed| verify_server_name(&parsed, &name));
    server_name(host).is_none_or(|name| verify(name).is_ok())
}

impl SelfSigned {
    /// Loads the certificate that is stored in `directory`, or else makes and stores a new one. The text is a warning
    /// for the operator.
    pub fn load_or_create(directory: Option<&Path>, names: &CertificateNames) -> Result<(Self, Option<String>)> {
        let Some(directory) = directory else {
            let why = "this process keeps no state, so its certificate is new at each start; --tls-cert gives it one";
            return Ok((Self::from_pem(&new_pem(names)?, names)?, Some(why.to_owned())));
        };
        let file = directory.join(CERTIFICATE_FILE);
        let replaced = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => match read.map_err(Into::into).and_then(|pem| Self::from_pem(&pem, names)) {
                Ok(leaf) => return Ok((leaf, None)),
                Err(why) => Some(format!("{} is replaced, and clients must trust the new one: {why}", file.display())),
            },
        };
        let pem = new_pem(names)?;
        let unsaved = save(directory, &file, &pem).err();
        let unsaved =
            unsaved.map(|why| format!("cannot write {}, so it will not outlast a restart: {why}", file.display()));
        Ok((Self::from_pem(&pem, names)?, unsaved.or(replaced)))
    }

    pub fn is_for(&self, names: &CertificateNames) -> bool {
        Self::from_pem(&self.with_key, names).is_ok()
    }

    /// Writes the certificate, unless `directory` has one.
    pub fn store(&self, directory: &Path) -> io::Result<()> {
        let file = directory.join(CERTIFICATE_FILE);
        if file.exists() { Ok(()) } else { save(directory, &file, &self.with_key) }
    }

    fn from_pem(pem: &str, names: &CertificateNames) -> Result<Self> {
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes())?;
        if let Some(lacking) = names.given.iter().find(|name| !is_certificate_for(name, &certificate)) {
            anyhow::bail!("it is not for {lacking}");
        }
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        let begin = pem.find(CERTIFICATE_BEGINS).context("it holds no certificate")?;
        // Only the certificate's own lines are copied, so that a file that was edited cannot give its key away.
        let lines = pem[begin..].lines().skip(1).take_while(|line| !line.starts_with('-'));
        let body: String = lines.map(|line| format!("{line}\n")).collect();
        Ok(Self {
            config: Arc::new(config),
            certificate: format!("{CERTIFICATE_BEGINS}\n{body}-----END CERTIFICATE-----\n"),
            with_key: pem.to_owned(),
        })
    }
}

/// The dates are rcgen's, 1975 to 4096. Clients trust this very certificate, so an expiry would only cut them all off.
fn new_pem(names: &CertificateNames) -> Result<String> {
    let all = names.given.iter().chain(&names.found).filter_map(|name| server_name(name));
    let all: std::collections::BTreeSet<String> = all.map(|name| name.to_str().into_owned()).collect();
    let mut params = CertificateParams::new(Vec::from_iter(all))?;
    // Trust stores look a certificate up by its subject, so no two nodes may share one.
    params.distinguished_name.push(DnType::CommonName, format!("FleetMind node {}", random_hex::<8>()?));
    params.is_ca = IsCa::ExplicitNoCa;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok(key.serialize_pem() + &params.self_signed(&key)?.pem())
}

/// Writes the file with mode 0600, either whole or not at all.
fn save(directory: &Path, file: &Path, pem: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(directory)?;
    new.write_all(pem.as_bytes())?;
    new.as_file().sync_data()?;
    new.persist(file).map(drop).map_err(|failure| failure.error)
}
