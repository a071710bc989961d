//! A server's own certificate, in the form that the verifier takes.
//!
//! psql and curl take three forms that webpki refuses: X.509 version 1, a host name in the common name alone, and a
//! certificate that an authority issued with the mark of an authority. Such a certificate is restated in the strict
//! form, and webpki checks that one in full: its dates, its purpose, its path and any limits on names. Only the
//! issuer's signature is checked over the bytes that the server sent.

use std::net::IpAddr;

use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::asn1::{AnyRef, Ia5String, OctetString};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode, Tag, TagNumber, Tagged};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, SubjectAltName};

/// The field that says "version 3", in DER.
const VERSION_3: &[u8] = &[0xa0, 3, 2, 1, 2];
const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };

pub struct Leaf {
    pub der: CertificateDer<'static>,
    /// The signed part as it is in `der`, and as the server sent it. It is `None` if they are the same.
    restatement: Option<(Vec<u8>, Vec<u8>)>,
}

impl Leaf {
    pub fn of(sent: &CertificateDer) -> Self {
        restated(sent).unwrap_or_else(|| Self { der: sent.clone().into_owned(), restatement: None })
    }

    /// `algorithm`, for verifying the chain of this certificate.
    pub fn verified_by<'a>(&'a self, algorithm: &'a dyn SignatureVerificationAlgorithm) -> OverSentBytes<'a> {
        OverSentBytes { algorithm, restatement: self.restatement.as_ref() }
    }
}

/// It gives `None` if the certificate needs no change, or cannot be parsed.
fn restated(sent: &[u8]) -> Option<Leaf> {
    let parsed = CertificateInner::<Raw>::from_der(sent).ok()?;
    let fields = parsed.tbs_certificate();
    let sent_extensions = fields.extensions().cloned().unwrap_or_default();
    let mut extensions = sent_extensions.clone();
    if fields.issuer() != fields.subject() {
        extensions.retain(|extension| !marks_an_authority(extension));
    }
    if !extensions.iter().any(|extension| extension.extn_id == SubjectAltName::OID) {
        let common_name = fields.subject().common_name().ok().flatten();
        extensions.extend(common_name.and_then(|name| alternative_name(&name.value())));
    }
    let is_version_1 = fields.version() == x509_cert::Version::V1;
    if !is_version_1 && extensions == sent_extensions {
        return None;
    }

    let [signed, algorithm, signature] = <[AnyRef; 3]>::try_from(Vec::<AnyRef>::from_der(sent).ok()?).ok()?;
    let signed = signed.to_der().ok()?;
    let mut content = if is_version_1 { VERSION_3.to_vec() } else { Vec::new() };
    for field in Vec::<AnyRef>::from_der(&signed).ok()?.iter().filter(|field| field.tag() != EXTENSIONS) {
        content.extend(field.to_der().ok()?);
    }
    if !extensions.is_empty() {
        content.extend(tagged(EXTENSIONS, &extensions.to_der().ok()?)?);
    }
    let strict = tagged(Tag::Sequence, &content)?;
    let whole = [strict.clone(), algorithm.to_der().ok()?, signature.to_der().ok()?].concat();
    Some(Leaf { der: tagged(Tag::Sequence, &whole)?.into(), restatement: Some((strict, signed)) })
}

fn tagged(tag: Tag, content: &[u8]) -> Option<Vec<u8>> {
    AnyRef::new(tag, content).ok()?.to_der().ok()
}

fn marks_an_authority(extension: &Extension) -> bool {
    extension.extn_id == BasicConstraints::OID
        && BasicConstraints::from_der(extension.extn_value.as_bytes()).is_ok_and(|constraints| constraints.ca)
}

/// It gives `None` for a common name that is no host's name or address.
fn alternative_name(common_name: &str) -> Option<Extension> {
    let name = match common_name.parse::<IpAddr>() {
        Ok(IpAddr::V4(ip)) => GeneralName::IpAddress(OctetString::new(ip.octets().to_vec()).ok()?),
        Ok(IpAddr::V6(ip)) => GeneralName::IpAddress(OctetString::new(ip.octets().to_vec()).ok()?),
        Err(_) => {
            rustls::pki_types::DnsName::try_from(common_name.strip_prefix("*.").unwrap_or(common_name)).ok()?;
            GeneralName::DnsName(Ia5String::new(common_name).ok()?)
        }
    };
    let extn_value = OctetString::new(SubjectAltName(vec![name]).to_der().ok()?).ok()?;
    Some(Extension { extn_id: SubjectAltName::OID, critical: false, extn_value })
}

#[derive(Debug)]
pub struct OverSentBytes<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    restatement: Option<&'a (Vec<u8>, Vec<u8>)>,
}

impl SignatureVerificationAlgorithm for OverSentBytes<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let sent = self.restatement.filter(|(strict, _)| strict == message).map_or(message, |(_, sent)| sent);
        self.algorithm.verify_signature(key, sent, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
