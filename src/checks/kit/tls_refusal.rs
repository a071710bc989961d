//! Why a certificate or a handshake is refused, in words. rustls has only a name for many of its errors.

use std::error::Error;
use std::io;

use rustls::{AlertDescription, CertificateError, PeerMisbehaved};

use super::sanitize;

pub fn in_words(error: &rustls::Error) -> String {
    let words = match error {
        rustls::Error::InvalidCertificate(why) => return of_certificate(why),
        rustls::Error::PeerMisbehaved(PeerMisbehaved::SignedKxWithWrongAlgorithm) => {
            "FleetMind takes its kind of key, such as one for RSA-PSS alone, only in TLS 1.3"
        }
        rustls::Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            "it wants a client certificate, or shares no cipher or kind of key with FleetMind, such as Ed448, or P-521 in TLS 1.2"
        }
        rustls::Error::AlertReceived(AlertDescription::CertificateRequired) => "it wants a client certificate",
        rustls::Error::AlertReceived(AlertDescription::ProtocolVersion) => "it speaks neither TLS 1.2 nor 1.3",
        rustls::Error::InvalidMessage(_) => "its answer is not TLS",
        other => return sanitize(&other.to_string()),
    };
    words.to_owned()
}

/// The error of TLS that caused `error`, if one did.
pub fn cause_of<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e rustls::Error> {
    std::iter::successors(Some(error), |error| (*error).source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

fn of_certificate(why: &CertificateError) -> String {
    let words = match why {
        CertificateError::UnknownIssuer => {
            "its certificate is not from a trusted authority, or its chain lacks an intermediate"
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "its chain cannot be verified here: it is signed by an algorithm that FleetMind lacks, such as SHA-1, \
            Ed448, or RSA-PSS with a salt that is not as long as its hash, though some clients may take it"
        }
        CertificateError::BadSignature => {
            "a signature in its chain or its handshake is wrong, or is by an RSA key of under 2048 bits"
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            // webpki writes each name as `DnsName("a")` or `IpAddress(192.0.2.1)`.
            let names = presented.iter().filter_map(|name| name.split_once('(')?.1.strip_suffix(')'));
            let names: Vec<&str> = names.map(|name| name.trim_matches('"')).collect();
            let own =
                if names.is_empty() { "it names no host".into() } else { format!("it is for {}", names.join(", ")) };
            return sanitize(&format!("its certificate is not valid for name {}; {own}", expected.to_str()));
        }
        CertificateError::BadEncoding => "a certificate in its chain is malformed",
        CertificateError::Expired => "its certificate has expired",
        CertificateError::NotValidYet => "its certificate is not valid yet",
        // rustls passes these causes on from its verifier, webpki.
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "its certificate is an authority's own, and that is not a trusted one"
            }
            Some(webpki::Error::EndEntityUsedAsCa) => "a certificate in its chain signs another, and is no authority",
            Some(webpki::Error::UnsupportedCertVersion) => {
                "an intermediate in its chain is older than X.509 version 3, and so cannot be an authority"
            }
            Some(webpki::Error::UnsupportedCriticalExtension) => {
                "a certificate in its chain has a critical extension that FleetMind does not know"
            }
            Some(webpki::Error::NameConstraintViolation) => "its authority may not issue certificates for that name",
            Some(webpki::Error::PathLenConstraintViolated | webpki::Error::MaximumPathDepthExceeded) => {
                "its chain is longer than is allowed"
            }
            _ => return format!("its chain breaks a rule of X.509: {}", sanitize(&other.0.to_string())),
        },
        other => return format!("its certificate is refused: {}", sanitize(&other.to_string())),
    };
    words.to_owned()
}
