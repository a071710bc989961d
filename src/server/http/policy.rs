//! Who may connect, and which certificate they are shown.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConfig;

use super::access::Access;
use super::plain::PlainHttp;
use super::self_signed::{CertificateNames, SelfSigned};
use crate::config::settings::{Settings, is_exposed};
use crate::text::origin;

pub struct ClientPolicy {
    pub(super) access: Access,
    pub(super) plain_http: PlainHttp,
    /// The certificate of `--tls-cert`.
    pub given_tls: Option<Arc<ServerConfig>>,
    /// The certificate that the node made itself, if it needs one.
    pub self_signed: Option<SelfSigned>,
}

impl ClientPolicy {
    /// `earlier` is a certificate that the node has made, and `directory` is where it keeps one. The text is a warning
    /// for the operator. This blocks.
    pub fn new(
        settings: &Settings,
        address: SocketAddr,
        given_tls: Option<Arc<ServerConfig>>,
        earlier: Option<SelfSigned>,
        directory: Option<&Path>,
    ) -> Result<(Self, Option<String>)> {
        let url = settings.own_url(address);
        let advertised = url.split_once("://").and_then(|(_, host)| origin::parse_host(host).ok());
        let own_hosts: Vec<String> = settings.serving.allow_host.iter().cloned().chain(advertised).collect();
        let access = Access::new(&settings.serving.allow_origin, &own_hosts);
        let (self_signed, warning) = if given_tls.is_none() && (is_exposed(address.ip()) || settings.tls.require_tls) {
            let names = CertificateNames::new(address.ip(), own_hosts, access.names());
            let (made, warning) = match earlier.filter(|earlier| earlier.is_for(&names)) {
                Some(earlier) => (earlier, None),
                None => SelfSigned::load_or_create(directory, &names).context("cannot make a certificate")?,
            };
            (Some(made), warning)
        } else {
            (None, None)
        };
        Ok((Self { access, plain_http: PlainHttp::new(&settings.tls), given_tls, self_signed }, warning))
    }

    pub(super) fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.given_tls.clone().or_else(|| Some(self.self_signed.as_ref()?.config.clone()))
    }
}
