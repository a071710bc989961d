//! Certificate authorities that are derived from a token, so that TLS needs no files and no set-up.
//!
//! A certificate proves only that its holder knows the token, so names and dates play no part.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ED25519};
use ring::hmac;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{DerivedKeys, Token, hex};
use crate::mesh::crypto_provider;

const NODE_NAME: &str = "peer.fleetmind.invalid";
/// Certificates are checked against this time and not the clock, so that a wrong clock cannot cut a node off.
pub(crate) const FIXED_TIME: UnixTime = UnixTime::since_unix_epoch(Duration::from_secs(2_000_000_000));
/// PKCS #8 for an Ed25519 key, up to its 32-byte seed (RFC 8410).
const ED25519_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub type TlsError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Authority {
    params: CertificateParams,
    key: KeyPair,
}

impl Authority {
    pub fn of_fleet(derived: &DerivedKeys) -> Result<Self, TlsError> {
        Self::from_seed(derived.authority_seed())
    }

    /// Any client can sign with this authority, so a holder of the full token must never trust it.
    pub fn of_clients(client_token: &Token) -> Result<Self, TlsError> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, client_token.expose().as_bytes());
        Self::from_seed(hmac::sign(&key, b"client certificate authority"))
    }

    fn from_seed(seed: hmac::Tag) -> Result<Self, TlsError> {
        let der = PrivatePkcs8KeyDer::from([&ED25519_PREFIX, seed.as_ref()].concat());
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&der, &PKCS_ED25519)?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("FleetMind {}", hex(&key.public_key_raw()[..8])));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self { params, key })
    }

    fn sign(&self, params: &CertificateParams, key: &KeyPair) -> Result<CertificateDer<'static>, TlsError> {
        Ok(params.signed_by(key, &Issuer::from_params(&self.params, &self.key))?.into())
    }

    /// Makes a new key, and a certificate for it.
    pub fn issue(&self, previous: Option<&Self>) -> Result<Issued, TlsError> {
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let mut chain = vec![self.sign(&CertificateParams::new([NODE_NAME.to_owned()])?, &key)?];
        // The old authority vouches for the new one, so whoever has only the old token still accepts this node.
        chain.extend(previous.map(|previous| previous.sign(&self.params, &self.key)).transpose()?);
        Ok(Issued { chain, key: PrivatePkcs8KeyDer::from(key.serialize_der()).into() })
    }

    pub fn roots(&self, previous: Option<&Self>) -> Result<Arc<RootCertStore>, TlsError> {
        let mut roots = RootCertStore::empty();
        for authority in [Some(self), previous].into_iter().flatten() {
            roots.add(authority.sign(&authority.params, &authority.key)?)?;
        }
        Ok(Arc::new(roots))
    }
}

pub(crate) struct Issued {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

/// Verifies a node's certificate against the one name that all nodes share, whatever address was dialled.
#[derive(Debug)]
pub(crate) struct NodeVerifier {
    by_token: Arc<WebPkiServerVerifier>,
    /// This verifies a proxy in front of a node, which has an ordinary certificate for the name that was dialled.
    by_name: Option<Arc<WebPkiServerVerifier>>,
}

impl NodeVerifier {
    pub fn new(of_token: Arc<RootCertStore>, others: RootCertStore) -> Result<Arc<Self>, TlsError> {
        let verifier = |roots| WebPkiServerVerifier::builder_with_provider(roots, crypto_provider()).build();
        let by_name = (!others.is_empty()).then(|| verifier(Arc::new(others))).transpose()?;
        Ok(Arc::new(Self { by_token: verifier(of_token)?, by_name }))
    }
}

impl ServerCertVerifier for NodeVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let name = ServerName::try_from(NODE_NAME).map_err(|_| rustls::Error::UnsupportedNameType)?;
        match (self.by_token.verify_server_cert(own, intermediates, &name, ocsp, FIXED_TIME), &self.by_name) {
            (Err(_), Some(by_name)) => by_name.verify_server_cert(own, intermediates, dialled, ocsp, now),
            (verdict, _) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_token.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_token.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_token.supported_verify_schemes()
    }
}
