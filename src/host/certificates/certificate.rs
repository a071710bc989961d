//! The fields of a certificate that may be shown.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{AuthorityInfoAccessSyntax, SubjectAltName};

use crate::text::redact;

const MAX_NAMES: usize = 256;
const MAX_TEXT_BYTES: usize = 300;
const CA_ISSUERS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.48.2");

/// Its text is redacted.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub subject: String,
    pub issuer: String,
    /// The host names and addresses that it is for.
    pub names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// It says where its issuer's certificate can be fetched, as those from an intermediate authority do.
    pub links_to_issuer: bool,
}

impl Certificate {
    pub fn parse(der: &CertificateDer) -> Option<Self> {
        let parsed = CertificateInner::<Raw>::from_der(der).ok()?;
        let fields = parsed.tbs_certificate();
        let extensions = fields.extensions().map_or(&[][..], Vec::as_slice);
        let alternatives = extension::<SubjectAltName>(extensions).map(|names| names.0).unwrap_or_default();
        let access = extension::<AuthorityInfoAccessSyntax>(extensions).map(|access| access.0).unwrap_or_default();
        // "Never expires" is written as a date that is past the latest time that jiff can represent.
        let time = |seconds: u64| {
            Timestamp::from_second(seconds as i64).or(Timestamp::from_second(Timestamp::MAX.as_second()))
        };
        Some(Self {
            der: der.clone().into_owned(),
            subject: shown(&fields.subject().to_string()),
            issuer: shown(&fields.issuer().to_string()),
            names: alternatives.iter().filter_map(host_name).take(MAX_NAMES).collect(),
            not_before: time(fields.validity().not_before.to_unix_duration().as_secs()).ok()?,
            not_after: time(fields.validity().not_after.to_unix_duration().as_secs()).ok()?,
            links_to_issuer: access.iter().any(|each| each.access_method == CA_ISSUERS),
        })
    }

    /// The SHA-256 of the certificate, in hexadecimal.
    pub fn fingerprint(&self) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, &self.der);
        digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn extension<'e, T: AssociatedOid + Decode<'e>>(all: &'e [Extension]) -> Option<T> {
    T::from_der(all.iter().find(|each| each.extn_id == T::OID)?.extn_value.as_bytes()).ok()
}

fn host_name(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DnsName(name) => Some(shown(name.as_str())),
        GeneralName::IpAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

fn shown(text: &str) -> String {
    redact::shortened(text, MAX_TEXT_BYTES)
}

/// The certificates of a PEM file, or the one of a DER file. Sections of any other kind, such as a key, are not decoded.
pub(super) fn in_file(bytes: &[u8]) -> Vec<CertificateDer<'static>> {
    // A certificate in DER is a sequence whose length takes two bytes.
    if bytes.starts_with(&[0x30, 0x82]) {
        return vec![bytes.to_vec().into()];
    }
    let decode = |section: &str| {
        let encoded: String = section.split_once("-----END")?.0.split_whitespace().collect();
        let mut der = BASE64_STANDARD.decode(encoded).ok()?;
        // OpenSSL's `TRUSTED CERTIFICATE` has the uses that it is trusted for after the certificate.
        if let [0x30, 0x82, high, low, ..] = der[..] {
            der.truncate(4 + usize::from(u16::from_be_bytes([high, low])));
        }
        Some(CertificateDer::from(der))
    };
    let text = String::from_utf8_lossy(bytes);
    let starts_line = |at: &usize| {
        text[..*at].trim_end_matches([' ', '\t', '\u{feff}']).chars().next_back().is_none_or(|c| "\r\n-".contains(c))
    };
    let bodies = text.match_indices("-----BEGIN ").map(|(at, _)| at).filter(starts_line).filter_map(|at| {
        let label =
            text[at..].trim_start_matches("-----BEGIN ").trim_start_matches("TRUSTED ").trim_start_matches("X509 ");
        label.strip_prefix("CERTIFICATE-----")?.split("-----BEGIN ").next()
    });
    // A damaged section stays, as one that cannot be parsed, so that the next does not pass for the first.
    bodies.map(|section| decode(section).unwrap_or(Vec::new().into())).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

        #[test]
        fn a_file_gives_its_certificate_however_it_was_saved(
            name in "[a-z]{1,8}\\.test", line_end in "\r?\n", mark in "\u{feff}?", is_key_first in any::<bool>(),
        ) {
            let made = rcgen::generate_simple_self_signed([name.clone(), "192.0.2.7".into()]).unwrap();
            let mut sections = [made.cert.pem(), "Bag Attributes\n".into(), made.signing_key.serialize_pem()];
            if is_key_first {
                sections.reverse();
            }
            let found = in_file((mark + &sections.concat().replace('\n', &line_end)).as_bytes());
            prop_assert_eq!(&found, std::slice::from_ref(made.cert.der()));
            prop_assert_eq!(&in_file(made.cert.der()), &found);
            prop_assert_eq!(Certificate::parse(&found[0]).unwrap().names, [name, "192.0.2.7".into()]);
        }
    }
}
