//! TLS to targets: whom to trust, how far, and with which identity.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use fleetmind_actors::mesh::crypto_provider;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsConnector;

use super::certificate_chain::Authorities;
use super::leaf_certificate::Leaf;
use super::network::Stream;
use super::signature_algorithms::{ALGORITHMS, verify_tls13};
use super::{ProbeError, Unmeasured, tls_refusal};
use crate::answer::Status;
use crate::config::conform::PATH;
use crate::config::read_limited;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TlsFiles {
    /// PEM file of the authorities to trust, in place of the system's.
    #[schemars(extend("format" = PATH))]
    pub ca_cert: Option<String>,
    /// PEM file of the certificate to present.
    #[schemars(extend("format" = PATH))]
    pub client_cert: Option<String>,
    /// PEM file of its key.
    #[schemars(extend("format" = PATH))]
    pub client_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verify {
    Nothing,
    Chain,
    ChainAndName,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl TlsFiles {
    /// The authorities that `ca_cert` names, or else the system's.
    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, Unmeasured> {
        self.ca_cert.as_deref().map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
    }

    fn identity(&self) -> Result<Option<Identity>, Unmeasured> {
        match (&self.client_cert, &self.client_key) {
            (None, None) => Ok(None),
            (Some(chain), Some(key)) => {
                let parsed =
                    PrivateKeyDer::from_pem_slice(read_limited(Path::new(key)).map_err(Unmeasured)?.as_bytes());
                let key = parsed.map_err(|_| Unmeasured(format!("{key} holds no unencrypted private key in PEM")))?;
                Ok(Some((certificates(chain)?, key)))
            }
            _ => Err(Unmeasured("a client certificate and its key go together, and only one is given".into())),
        }
    }

    pub fn load(&self, verify: Verify) -> Result<Tls, Unmeasured> {
        let provider = crypto_provider();
        let authorities = if verify == Verify::Nothing { Vec::new() } else { self.authorities()? };
        let authorities = Authorities::new(&authorities);
        let trust = Arc::new(Trust { verify, authorities, is_own_authority: self.ca_cert.is_some() });
        let unusable = |error| Unmeasured::because("the client certificate cannot be used", &error);
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(RecordingVerifier::of(&trust, OnFailure::EndHandshake));
        let mut config = match self.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unusable)?,
            None => builder.with_no_client_auth(),
        };
        // Resumption is off, because a resumed session does not present the certificate.
        config.resumption = Resumption::disabled();
        Ok(Tls { config, trust })
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, Unmeasured> {
    let text = read_limited(Path::new(path)).map_err(Unmeasured)?;
    let parsed = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    parsed.ok().filter(|all| !all.is_empty()).ok_or_else(|| Unmeasured(format!("{path} holds no certificate in PEM")))
}

#[derive(Clone)]
pub struct Tls {
    pub config: ClientConfig,
    trust: Arc<Trust>,
}

/// The TLS settings of a module whose targets each name their own files. Each distinct set is loaded once.
pub struct TlsCache(HashMap<(TlsFiles, Verify), Result<Tls, Unmeasured>>);

impl TlsCache {
    /// It blocks. Files that cannot be loaded fail only the targets that use them.
    pub fn load(wanted: impl IntoIterator<Item = (TlsFiles, Verify)>) -> Self {
        let mut all = HashMap::new();
        for key in wanted {
            all.entry(key).or_insert_with_key(|(files, verify): &(TlsFiles, Verify)| files.load(*verify));
        }
        Self(all)
    }

    pub fn get(&self, key: &(TlsFiles, Verify)) -> Result<&Tls, ProbeError> {
        let loaded = self.0.get(key).ok_or_else(|| ProbeError::permanent("its TLS files were not loaded"))?;
        loaded.as_ref().map_err(|why| ProbeError::Permanent(why.clone()))
    }
}

/// What a server presented, and what came of verifying it.
#[derive(Clone, Debug)]
pub struct PresentedChain {
    pub leaf: CertificateDer<'static>,
    pub others: Vec<CertificateDer<'static>>,
    pub verdict: Result<(), rustls::Error>,
}

pub struct Handshake {
    pub stream: Result<Box<dyn Stream>, Unmeasured>,
    /// What the server presented, which may be known even if the handshake failed.
    pub presented: Option<PresentedChain>,
}

impl Tls {
    pub async fn handshake(&self, stream: Box<dyn Stream>, host: &str) -> Handshake {
        self.shake_hands(stream, host, OnFailure::EndHandshake).await
    }

    /// Finishes the handshake even if the certificate fails verification. Check the result of the verification before
    /// sending a secret on the stream.
    pub async fn inspect(&self, stream: Box<dyn Stream>, host: &str) -> Handshake {
        self.shake_hands(stream, host, OnFailure::Record).await
    }

    pub fn authorities(&self) -> &Authorities {
        &self.trust.authorities
    }

    /// Whether passing verification proves that this is the intended server. A chain from a public authority does not
    /// prove it unless the name is checked too, since anyone can get such a certificate.
    pub fn proves_identity(&self) -> bool {
        self.trust.verify == Verify::ChainAndName || (self.trust.verify == Verify::Chain && self.trust.is_own_authority)
    }

    /// Why a certificate is refused, and how to trust it.
    pub fn refusal(&self, error: &rustls::Error) -> String {
        self.refusal_naming("ca_cert", error)
    }

    /// The same, for a module in which another `key` names the file of authorities.
    pub fn refusal_naming(&self, key: &str, error: &rustls::Error) -> String {
        let advice = match error {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) if !self.trust.is_own_authority => {
                match self.trust.authorities.is_empty() {
                    true => format!("; this host's trust store is empty, so install ca-certificates or set {key}"),
                    false => format!("; for a private authority, set {key}"),
                }
            }
            _ => String::new(),
        };
        tls_refusal::in_words(error) + &advice
    }

    async fn shake_hands(&self, stream: Box<dyn Stream>, host: &str, on_failure: OnFailure) -> Handshake {
        let (verifier, mut config) = (RecordingVerifier::of(&self.trust, on_failure), self.config.clone());
        config.dangerous().set_certificate_verifier(verifier.clone());
        let connect = async {
            let secured = TlsConnector::from(Arc::new(config)).connect(server_name(host)?, stream).await;
            let failed = |error: std::io::Error| match tls_refusal::cause_of(&error) {
                Some(cause) => Unmeasured(format!("the TLS handshake failed: {}", tls_refusal::in_words(cause))),
                None => Unmeasured::because("the TLS handshake failed", &error),
            };
            Ok(Box::new(secured.map_err(failed)?) as Box<dyn Stream>)
        };
        Handshake { stream: connect.await, presented: verifier.presented() }
    }
}

impl Handshake {
    /// Returns the stream, or the error. A certificate that fails verification is a measured fault, and any other
    /// failure is transient.
    pub fn into_stream(self) -> Result<Box<dyn Stream>, ProbeError> {
        match self.presented.and_then(|presented| presented.verdict.err()) {
            Some(error) => Err(ProbeError::fault("certificate", tls_refusal::in_words(&error))),
            None => Ok(self.stream?),
        }
    }
}

/// The status that a `verify_chain` key gives to a chain that is refused.
pub fn severity(verify_chain: Option<bool>) -> Option<Status> {
    match verify_chain {
        None => Some(Status::Warn),
        Some(true) => Some(Status::Bad),
        Some(false) => None,
    }
}

fn server_name(host: &str) -> Result<ServerName<'static>, Unmeasured> {
    ServerName::try_from(host.to_owned()).map_err(|_| Unmeasured(format!("{host} is no name that TLS allows")))
}

pub fn verify_name(leaf: &CertificateDer, host: &str) -> Result<(), rustls::Error> {
    verify_server_name(
        &ParsedCertificate::try_from(&Leaf::of(leaf).der)?,
        &server_name(host).map_err(|why| rustls::Error::General(why.0))?,
    )
}

#[derive(Debug)]
struct Trust {
    verify: Verify,
    authorities: Authorities,
    /// True if the authorities come from `ca_cert`, and not from the system.
    is_own_authority: bool,
}

impl Trust {
    fn judge(
        &self,
        leaf: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        if self.verify >= Verify::Chain {
            self.authorities.verify(leaf, others, now)?;
        }
        if self.verify == Verify::ChainAndName {
            verify_server_name(&ParsedCertificate::try_from(&Leaf::of(leaf).der)?, name)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum OnFailure {
    EndHandshake,
    Record,
}

/// Verifies a server's chain, and keeps it for the finding.
#[derive(Debug)]
struct RecordingVerifier {
    trust: Arc<Trust>,
    on_failure: OnFailure,
    presented: OnceLock<PresentedChain>,
    /// Whether the server holds the key of its certificate.
    signature: OnceLock<Result<(), rustls::Error>>,
}

impl RecordingVerifier {
    fn of(trust: &Arc<Trust>, on_failure: OnFailure) -> Arc<Self> {
        Arc::new(Self { trust: trust.clone(), on_failure, presented: OnceLock::new(), signature: OnceLock::new() })
    }

    fn presented(&self) -> Option<PresentedChain> {
        let presented = self.presented.get()?.clone();
        Some(PresentedChain {
            verdict: presented.verdict.and(self.signature.get().cloned().unwrap_or(Ok(()))),
            ..presented
        })
    }

    fn enforce(&self, verdict: Result<(), rustls::Error>) -> Result<(), rustls::Error> {
        if self.on_failure == OnFailure::EndHandshake { verdict } else { Ok(()) }
    }

    /// Checks the handshake's signature only if the certificate is verified. Otherwise the signature proves nothing.
    fn signed(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trust.verify != Verify::Nothing {
            let verdict = verify().map(drop);
            self.signature.get_or_init(|| verdict.clone());
            self.enforce(verdict)?;
        }
        Ok(HandshakeSignatureValid::assertion())
    }
}

impl ServerCertVerifier for RecordingVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verdict = self.trust.judge(leaf, others, name, now);
        self.presented.get_or_init(|| PresentedChain {
            leaf: leaf.clone().into_owned(),
            others: others.iter().map(|other| other.clone().into_owned()).collect(),
            verdict: verdict.clone(),
        });
        self.enforce(verdict).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signed(|| rustls::crypto::verify_tls12_signature(message, &Leaf::of(leaf).der, signature, &ALGORITHMS))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signed(|| verify_tls13(message, &Leaf::of(leaf).der, signature))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}
