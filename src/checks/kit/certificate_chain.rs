//! Chains of certificates: whether one leads to a trusted authority, and until when.

use std::time::Duration;

use jiff::Timestamp;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;

use super::leaf_certificate::Leaf;
use super::sanitize;
use super::signature_algorithms::ALGORITHMS;

/// The most certificates that are read beside the server's own. No client follows a longer chain.
const MAX_OTHERS: usize = 16;

#[derive(Debug)]
pub struct Certificate {
    der: CertificateDer<'static>,
    subject: String,
    issuer: String,
    pub begins: Timestamp,
    pub ends: Timestamp,
}

impl Certificate {
    pub fn parse(der: &CertificateDer) -> Option<Self> {
        let parsed = CertificateInner::<Raw>::from_der(der).ok()?;
        let signed = parsed.tbs_certificate();
        // Certificates write "never expires" as a date that is one day past the latest time that jiff can represent.
        let time = |seconds: u64| Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX);
        Some(Self {
            der: der.clone().into_owned(),
            subject: signed.subject().to_string(),
            issuer: signed.issuer().to_string(),
            begins: time(signed.validity().not_before.to_unix_duration().as_secs()),
            ends: time(signed.validity().not_after.to_unix_duration().as_secs()),
        })
    }
}

/// When a chain stops being valid.
pub struct SoonestEnd {
    pub at: Timestamp,
    /// The subject of the certificate that ends then, unless that is the leaf.
    pub issuer: Option<String>,
}

#[derive(Debug)]
pub struct Authorities {
    /// Each authority, with its dates and names if they can be read.
    all: Vec<(CertificateDer<'static>, Option<Certificate>)>,
}

impl Authorities {
    pub fn new(all: &[CertificateDer<'static>]) -> Self {
        Self { all: all.iter().map(|der| (der.clone(), Certificate::parse(der))).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn verify(&self, leaf: &CertificateDer, others: &[CertificateDer], at: UnixTime) -> Result<(), rustls::Error> {
        // rustls does not read an authority's dates, though OpenSSL and Go refuse one that has expired.
        let has_ended = |authority: &Certificate| authority.ends.as_second() < at.as_secs() as i64;
        let current = self.all.iter().filter(|(_, parsed)| !parsed.as_ref().is_some_and(has_ended));
        // A self-signed certificate that is in the trust store is accepted as the server's own, although it is marked
        // as a CA.
        match self.all.iter().find(|(der, _)| der == leaf).and_then(|(_, own)| own.as_ref()) {
            Some(own) if has_ended(own) => return Err(CertificateError::Expired.into()),
            Some(own) if own.begins.as_second() > at.as_secs() as i64 => {
                return Err(CertificateError::NotValidYet.into());
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(current.map(|(der, _)| CertificateDer::from(der.as_ref())));
        let leaf = Leaf::of(leaf);
        let algorithms: Vec<_> = ALGORITHMS.all.iter().map(|algorithm| leaf.verified_by(*algorithm)).collect();
        let algorithms: Vec<_> = algorithms.iter().map(|each| each as &dyn SignatureVerificationAlgorithm).collect();
        let parsed = ParsedCertificate::try_from(&leaf.der)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &roots, others, at, &algorithms)
    }

    /// Finds when the chain stops being valid. A certificate that is sent but not needed, such as an old
    /// cross-signature, does not count.
    pub fn soonest_end(&self, leaf: &Certificate, others: &[CertificateDer]) -> SoonestEnd {
        let sent: Vec<Certificate> = others.iter().take(MAX_OTHERS).filter_map(Certificate::parse).collect();
        let is_named = |authority: &&Certificate| {
            sent.iter().chain([leaf]).any(|certificate| certificate.issuer == authority.subject)
        };
        let trusted: Vec<&Certificate> =
            self.all.iter().filter_map(|(_, parsed)| parsed.as_ref()).filter(is_named).collect();
        let now = Timestamp::now();
        let holds_at = |second: i64| {
            self.verify(&leaf.der, others, UnixTime::since_unix_epoch(Duration::from_secs(second as u64))).is_ok()
        };
        let soonest = if holds_at(now.as_second()) {
            // The chain expires with the first certificate after whose expiry no valid path to an authority remains.
            let mut earlier: Vec<&Certificate> = sent.iter().chain(trusted).collect();
            earlier.retain(|issuer| (now..leaf.ends).contains(&issuer.ends));
            earlier.sort_by_key(|issuer| issuer.ends);
            earlier.into_iter().find(|issuer| !holds_at(issuer.ends.as_second() + 1))
        } else {
            issuers_by_name(leaf, &sent, &trusted).into_iter().min_by_key(|issuer| issuer.ends)
        };
        match soonest.filter(|issuer| issuer.ends < leaf.ends) {
            Some(issuer) => SoonestEnd { at: issuer.ends, issuer: Some(sanitize(&issuer.subject)) },
            None => SoonestEnd { at: leaf.ends, issuer: None },
        }
    }
}

/// Follows the issuers by their names, as a client would. It is for a chain that does not verify.
fn issuers_by_name<'c>(
    leaf: &'c Certificate,
    sent: &'c [Certificate],
    trusted: &[&'c Certificate],
) -> Vec<&'c Certificate> {
    let (mut issuers, mut last) = (Vec::new(), leaf);
    while last.issuer != last.subject && issuers.len() < MAX_OTHERS {
        let signed_it = |issuer: &&Certificate| issuer.subject == last.issuer;
        if let Some(authority) = trusted.iter().copied().filter(signed_it).max_by_key(|issuer| issuer.ends) {
            issuers.push(authority);
            break;
        }
        let Some(issuer) = sent.iter().filter(signed_it).max_by_key(|issuer| issuer.ends) else { break };
        issuers.push(issuer);
        last = issuer;
    }
    issuers
}
