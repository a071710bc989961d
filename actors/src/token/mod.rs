//! Bearer tokens, and the keys that are derived from them.

pub(crate) mod authority;
mod caller_tls;
mod derived;
mod keeper;

use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

pub use caller_tls::{TokenKind, tls_for_caller};
pub use derived::{DerivedKeys, DigestKey};
pub use keeper::{Authenticate, Credential, GetCallerTls, GetDigestKey, GetPeerTls, SetTokens, TokenKeeper};
pub(crate) use keeper::{GetOrderKeys, GetSeals};

/// A secret that fits in an `Authorization` header. `Debug` does not print it.
#[derive(Clone, Debug)]
pub struct Token(SecretString);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("it is empty")]
    Empty,
    #[error("it may hold only printable ASCII characters, with no spaces")]
    NotPrintable,
    #[error("the system's random number generator failed")]
    NoRandomness,
}

impl Token {
    /// Ignores the white space that an editor or a shell puts around a token. The caller has decoded the text.
    pub fn parse(text: &str) -> Result<Self, TokenError> {
        match text.trim() {
            "" => Err(TokenError::Empty),
            text if text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(text.into())),
            _ => Err(TokenError::NotPrintable),
        }
    }

    /// Makes a token of 32 random bytes, in hexadecimal.
    pub fn generate() -> Result<Self, TokenError> {
        Ok(Self(random_hex::<32>()?.into()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Compares in constant time. It compares digests, which all have one length, so that the token's length is not
    /// revealed either.
    pub fn is(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|token| digest(&SHA256, token.expose().as_bytes()));
        ours.as_ref().ct_eq(theirs.as_ref()).into()
    }
}

pub fn random_hex<const BYTES: usize>() -> Result<String, TokenError> {
    let mut bytes = [0u8; BYTES];
    SystemRandom::new().fill(&mut bytes).map_err(|_| TokenError::NoRandomness)?;
    Ok(hex(&bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(text: &str) -> Token {
        Token::parse(text).unwrap()
    }

    #[test]
    fn a_token_saved_by_an_editor_is_the_same_token() {
        assert_eq!(token(" abc\r\n\r\n").expose(), "abc");
        assert_eq!(Token::parse(" \n").unwrap_err(), TokenError::Empty);
        assert_eq!(Token::parse("a\nb").unwrap_err(), TokenError::NotPrintable);
    }

    #[test]
    fn generated_tokens_differ_and_stay_out_of_debug_output() {
        let (first, second) = (Token::generate().unwrap(), Token::generate().unwrap());
        assert_eq!(first.expose().len(), 64);
        assert_ne!(first.expose(), second.expose());
        assert!(!format!("{first:?}").contains(first.expose()));
    }
}
