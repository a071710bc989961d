//! Whether this host trusts a chain, and whether all that it lacks is an intermediate.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};

use crate::checks::{Authorities, ChainCertificate, refusal_in_words};
use crate::host::certificates::{Certificate, Survey, shown_path};

/// Public chains have one or two intermediates.
const MAX_MISSING: usize = 3;

pub struct Trust<'s> {
    authorities: Authorities,
    has_trust_store: bool,
    /// The certificates in the host's files that another has signed, by their subject.
    issuers: HashMap<&'s str, (&'s Path, &'s Certificate)>,
}

pub struct Verdict {
    /// It is `None` if that cannot be told.
    pub is_trusted: Option<bool>,
    pub why_untrusted: Option<String>,
    pub missing_intermediate: Option<String>,
    pub ends_at: Timestamp,
    /// The subject of the certificate that ends then, unless that is the first.
    pub ending_issuer: Option<String>,
}

impl<'s> Trust<'s> {
    pub fn new(survey: &'s Survey) -> Self {
        let all =
            survey.files.iter().flat_map(|(path, file)| file.chain().iter().map(move |each| (path.as_path(), each)));
        let mut signed: Vec<_> = all.filter(|(_, each)| each.subject != each.issuer).collect();
        // Of several with one subject, the last to expire is kept.
        signed.sort_by_key(|(_, each)| each.not_after);
        Self {
            authorities: Authorities::new(survey.authorities.as_deref().unwrap_or_default()),
            has_trust_store: survey.authorities.is_some(),
            issuers: signed.into_iter().map(|(path, each)| (each.subject.as_str(), (path, each))).collect(),
        }
    }

    /// The chain must not be empty.
    pub fn judge(&self, chain: &[Certificate]) -> Verdict {
        let (leaf, others) = (&chain[0], ders(&chain[1..]));
        let soonest = ChainCertificate::parse(&leaf.der).map(|leaf| self.authorities.soonest_end(&leaf, &others));
        let (ends_at, ending_issuer) = soonest.map_or((leaf.not_after, None), |end| (end.at, end.issuer));
        let result = self.has_trust_store.then(|| self.authorities.verify(&leaf.der, &others, UnixTime::now()));
        let error = result.as_ref().and_then(|result| result.as_ref().err());
        let cause = if let Some(rustls::Error::InvalidCertificate(cause)) = error { Some(cause) } else { None };
        // The verifier judges only servers' certificates, and knows fewer algorithms than some clients do.
        let is_for_clients =
            matches!(cause, Some(CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. }));
        let is_beyond_verifier = is_for_clients
            || matches!(
                cause,
                Some(
                    CertificateError::UnsupportedSignatureAlgorithmContext { .. }
                        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
                )
            );
        Verdict {
            is_trusted: result.as_ref().filter(|_| !is_beyond_verifier).map(Result::is_ok),
            why_untrusted: match is_for_clients {
                true => Some("it is not for servers, and only those are verified".into()),
                false => error.map(refusal_in_words),
            },
            missing_intermediate: cause
                .filter(|cause| **cause == CertificateError::UnknownIssuer)
                .and_then(|_| self.missing_intermediate(chain)),
            ends_at,
            ending_issuer,
        }
    }

    /// An unknown issuer may also be a private authority's root, which is no fault. This tells the two apart.
    fn missing_intermediate(&self, chain: &[Certificate]) -> Option<String> {
        let lacks_issuer = |each: &&Certificate| chain.iter().all(|other| other.subject != each.issuer);
        let last = chain.iter().find(lacks_issuer)?;
        let issuer_of = |each: &Certificate| self.issuers.get(each.issuer.as_str()).copied();
        let on_disk: Vec<_> =
            std::iter::successors(issuer_of(last), |(_, each)| issuer_of(each)).take(MAX_MISSING).collect();
        let completed = ders(chain[1..].iter().chain(on_disk.iter().map(|(_, each)| *each)));
        let words = format!("its chain lacks {}", last.issuer);
        match on_disk.first() {
            Some((path, _)) if self.authorities.verify(&chain[0].der, &completed, UnixTime::now()).is_ok() => {
                Some(format!("{words}, which {} has", shown_path(path)))
            }
            _ => (last.der == chain[0].der && last.links_to_issuer).then(|| words + ", unless that is a private root"),
        }
    }
}

fn ders<'c>(certificates: impl IntoIterator<Item = &'c Certificate>) -> Vec<CertificateDer<'static>> {
    certificates.into_iter().map(|certificate| certificate.der.clone()).collect()
}
