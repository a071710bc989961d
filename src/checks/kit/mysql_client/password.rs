//! The form in which each of MySQL's authentication plugins is sent the password.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mysql_common::scramble::{create_response_for_ed25519, scramble_native, scramble_sha256};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::der::Decode;
use x509_cert::der::asn1::UintRef;
use x509_cert::spki::SubjectPublicKeyInfoRef;

use crate::checks::kit::{Unmeasured, sanitize};

pub const NATIVE: &[u8] = b"mysql_native_password";
pub const CACHING_SHA2: &[u8] = b"caching_sha2_password";
const ED25519: &[u8] = b"client_ed25519";
const CLEAR: &[u8] = b"mysql_clear_password";
/// The empty password, as the plugins that read text take it.
pub const NONE: &[u8] = &[0];
const NONCE_BYTES: usize = 20;
/// The bytes of a block that RSA's padding, OAEP with SHA-1, takes up.
const PADDING_BYTES: usize = 42;

/// The forms in which this server may be sent the password itself. A scramble (a hash of the password and a nonce) may
/// be sent to any server.
#[derive(Clone, Copy)]
pub struct Exposure {
    pub in_clear: bool,
    /// True if the password may be encrypted with a key that the server itself supplies, in TLS or for RSA. Anyone who
    /// poses as the server can then read it.
    pub to_its_key: bool,
    /// True if the server considers the link secure, and so expects no RSA encryption on it.
    pub is_encrypted: bool,
}

/// The first thing that a plugin is sent.
pub fn answer(plugin: &[u8], nonce: &[u8], password: &str, exposure: Exposure) -> Result<Vec<u8>, Unmeasured> {
    let (bytes, short_nonce) = (password.as_bytes(), nonce.get(..NONCE_BYTES).unwrap_or(nonce));
    match plugin {
        NATIVE => Ok(scramble_native(short_nonce, bytes).map(Vec::from).unwrap_or_default()),
        CACHING_SHA2 => Ok(scramble_sha256(short_nonce, bytes).map(Vec::from).unwrap_or_default()),
        ED25519 => Ok(create_response_for_ed25519(bytes, nonce).into()),
        CLEAR if exposure.in_clear => Ok(in_clear(password)),
        CLEAR => Err(identity_not_proved("allowCleartextPasswords")),
        _ => Err(Unmeasured(format!(
            "it refused the user, or wants a way of logging in that is not supported: {}",
            sanitize(&String::from_utf8_lossy(plugin))
        ))),
    }
}

/// Says why the password was not sent. `parameter` is the DSN's parameter that would allow it.
pub fn identity_not_proved(parameter: &str) -> Unmeasured {
    Unmeasured(format!(
        "it asks for the password itself, and has not proved who it is, so none was sent; \
         write tls=true or ssl-ca=FILE in the DSN, or {parameter}=true to send it all the same"
    ))
}

pub fn in_clear(password: &str) -> Vec<u8> {
    [password.as_bytes(), NONE].concat()
}

/// Encrypts the password with the RSA key in `packet`.
pub fn encrypted(packet: &[u8], nonce: &[u8], password: &str) -> Result<Vec<u8>, Unmeasured> {
    let (mut text, nonce) = (in_clear(password), nonce.iter().take(NONCE_BYTES));
    text.iter_mut().zip(nonce.cycle()).for_each(|(byte, mask)| *byte ^= mask);
    let key = usable_key(packet.get(1..).unwrap_or_default(), text.len());
    let key = key.ok_or_else(|| Unmeasured("it gave no RSA key that can carry the password; use TLS".into()))?;
    Ok(mysql_common::crypto::encrypt(&text, key.as_bytes()))
}

/// Checks the key and encodes it again, since the library panics on a key that is malformed or too short for the text.
fn usable_key(pem: &[u8], text_bytes: usize) -> Option<String> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?;
    let key = SubjectPublicKeyInfoRef::from_der(&der).ok()?.subject_public_key.as_bytes()?;
    let [modulus, exponent] = Vec::<UintRef>::from_der(key).ok()?[..] else { return None };
    // The library leaves a leading byte of 1 out of the block's size, so this does the same.
    let block_bytes = modulus.as_bytes().strip_prefix(&[1]).unwrap_or(modulus.as_bytes()).len();
    let fits = (text_bytes + PADDING_BYTES..=1024).contains(&block_bytes) && exponent.as_bytes().len() <= 8;
    fits.then(|| format!("-----BEGIN RSA PUBLIC KEY-----\n{}\n-----END RSA PUBLIC KEY-----", STANDARD.encode(key)))
}

#[cfg(test)]
mod tests {
    use x509_cert::der::Encode;
    use x509_cert::der::asn1::BitStringRef;
    use x509_cert::spki::{AlgorithmIdentifierRef, ObjectIdentifier};

    use super::*;

    fn key_packet(modulus: &[u8]) -> Vec<u8> {
        let key = vec![UintRef::new(modulus).unwrap(), UintRef::new(&[3]).unwrap()].to_der().unwrap();
        let algorithm =
            AlgorithmIdentifierRef { oid: ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1"), parameters: None };
        let info = SubjectPublicKeyInfoRef { algorithm, subject_public_key: BitStringRef::from_bytes(&key).unwrap() };
        let body = STANDARD.encode(info.to_der().unwrap());
        format!("\x01-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n").into()
    }

    #[test]
    fn a_key_that_is_too_short_by_any_amount_is_refused() {
        for (first, shortest) in [(0, 52), (1, 52), (2, 51), (0x7f, 51), (0x80, 51), (0xff, 51)] {
            for length in 1..=53 {
                let packet = key_packet(&[vec![first], vec![0xff; length - 1]].concat());
                let outcome = encrypted(&packet, &[7; NONCE_BYTES], "marzipan");
                assert_eq!(outcome.is_ok(), length >= shortest, "{length} bytes that start with {first}");
            }
        }
    }
}
