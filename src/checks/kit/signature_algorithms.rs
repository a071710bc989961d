//! The signatures that a target's certificates may have. To those of the TLS provider it adds two that OpenSSL's
//! clients take: those by P-521 keys, and those by keys that are marked for RSA-PSS alone.

use std::sync::LazyLock;

use fleetmind_actors::mesh::crypto_provider;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use ring::{digest, signature};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};
use rustls::{CertificateError, DigitallySignedStruct, SignatureScheme};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// The object identifier id-RSASSA-PSS with no parameters, which marks a key that may be used with any hash.
const ANY_PSS_KEY: AlgorithmIdentifier =
    AlgorithmIdentifier::from_slice(&[0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, 0x0a]);

static P521_SHA256: P521 = P521(alg_id::ECDSA_SHA256, &digest::SHA256);
static P521_SHA384: P521 = P521(alg_id::ECDSA_SHA384, &digest::SHA384);
static P521_SHA512: P521 = P521(alg_id::ECDSA_SHA512, &digest::SHA512);

/// Each has its number in TLS, which RFC 8446 calls rsa_pss_pss_sha256 and so on.
static PSS_SCHEMES: [(u16, AlgorithmIdentifier, &signature::RsaParameters); 3] = [
    (0x0809, alg_id::RSA_PSS_SHA256, &signature::RSA_PSS_2048_8192_SHA256),
    (0x080a, alg_id::RSA_PSS_SHA384, &signature::RSA_PSS_2048_8192_SHA384),
    (0x080b, alg_id::RSA_PSS_SHA512, &signature::RSA_PSS_2048_8192_SHA512),
];

/// rustls wants lists that live for ever, so they are made once and leaked.
pub static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let provided = crypto_provider().signature_verification_algorithms;
    let (mut all, mut mapping) = (provided.all.to_vec(), provided.mapping.to_vec());
    all.extend([&P521_SHA256 as Algorithm, &P521_SHA384, &P521_SHA512]);
    mapping.push((SignatureScheme::ECDSA_NISTP521_SHA512, vec![&P521_SHA512 as Algorithm].leak()));
    for (number, signature, parameters) in PSS_SCHEMES {
        // A key that is bound to one hash is marked just as its signatures are.
        let both =
            [ANY_PSS_KEY, signature].map(|key| &*Box::leak(Box::new(Pss { key, signature, parameters })) as Algorithm);
        all.extend(both);
        mapping.push((SignatureScheme::from(number), both.to_vec().leak()));
    }
    WebPkiSupportedAlgorithms { all: all.leak(), mapping: mapping.leak() }
});

/// Verifies the signature of a handshake in TLS 1.3.
pub fn verify_tls13(
    message: &[u8],
    leaf: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    if !PSS_SCHEMES.iter().any(|(number, ..)| *number == u16::from(signed.scheme)) {
        return rustls::crypto::verify_tls13_signature(message, leaf, signed, &ALGORITHMS);
    }
    // rustls would try only a scheme's first algorithm, and these schemes have one for each way to mark a key.
    let leaf = webpki::EndEntityCert::try_from(leaf).map_err(|_| CertificateError::BadEncoding)?;
    let mut algorithms =
        ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| *all);
    match algorithms.any(|algorithm| leaf.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

#[derive(Debug)]
struct P521(AlgorithmIdentifier, &'static digest::Algorithm);

impl SignatureVerificationAlgorithm for P521 {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = digest::digest(self.1, message);
        let key = p521::ecdsa::VerifyingKey::from_sec1_bytes(key).map_err(|_| InvalidSignature)?;
        let signature = p521::ecdsa::Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        key.verify_prehash(hash.as_ref(), &signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Debug)]
struct Pss {
    key: AlgorithmIdentifier,
    signature: AlgorithmIdentifier,
    parameters: &'static signature::RsaParameters,
}

impl SignatureVerificationAlgorithm for Pss {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        signature::UnparsedPublicKey::new(self.parameters, key).verify(message, signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.key
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.signature
    }
}
