//! Mutual TLS between nodes that share a token. Each derives the same authority, and issues itself a certificate.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::server::WebPkiClientVerifier;
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig};

use crate::token::DerivedKeys;
use crate::token::authority::{Authority, FIXED_TIME, Issued, NodeVerifier, TlsError};

/// A peer offers this name in ALPN, which tells it from a client. The connection then carries HTTP/1.1.
pub const PEER_PROTOCOL: &[u8] = b"fleetmind-peer/1";

#[derive(Clone)]
pub struct PeerTls {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
}

#[allow(deprecated)] // It has no post-quantum key exchange; the provider that has needs a large C library.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // The provider's own first choice is P-384, which took a quarter of the time of a join.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..default_provider() })
}

/// For a server whose clients are all FleetMind. A rustls server ranks the key exchanges itself, whatever their order
/// here. If it knew P-384, it would spend a round trip to reject the client's X25519 share and ask for that.
pub(crate) fn x25519_only_provider() -> Arc<CryptoProvider> {
    let mut provider = CryptoProvider::clone(&crypto_provider());
    provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
    Arc::new(provider)
}

impl PeerTls {
    pub(crate) fn new(current: &DerivedKeys, previous: Option<&DerivedKeys>) -> Result<Self, TlsError> {
        let (authority, previous) = (Authority::of_fleet(current)?, previous.map(Authority::of_fleet).transpose()?);
        let Issued { chain, key } = authority.issue(previous.as_ref())?;
        let (roots, provider) = (authority.roots(previous.as_ref())?, crypto_provider());
        let versions = &[&rustls::version::TLS13];
        let mut server = ServerConfig::builder_with_details(x25519_only_provider(), Arc::new(FixedTime))
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?,
            )
            .with_single_cert(chain.clone(), key.clone_key())?;
        let mut client = ClientConfig::builder_with_details(provider, Arc::new(FixedTime))
            .with_protocol_versions(versions)?
            .dangerous()
            .with_custom_certificate_verifier(NodeVerifier::new(roots, RootCertStore::empty())?)
            .with_client_auth_cert(chain, key)?;
        (server.alpn_protocols, client.alpn_protocols) = (vec![PEER_PROTOCOL.into()], vec![PEER_PROTOCOL.into()]);
        // Resumption is off: connections are kept open anyway, and with a fixed time a ticket would never expire.
        (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
        Ok(Self { server: Arc::new(server), client: Arc::new(client) })
    }
}

#[derive(Debug)]
struct FixedTime;

impl TimeProvider for FixedTime {
    fn current_time(&self) -> Option<UnixTime> {
        Some(FIXED_TIME)
    }
}
