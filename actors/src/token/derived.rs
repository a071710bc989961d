//! Keys that are derived from a token. These constants must not change: they are part of the wire protocol, and every
//! client token depends on them.

use std::num::NonZeroU32;

use ring::{hmac, pbkdf2};

use super::{Token, hex};

const SALT: &[u8] = b"fleetmind/v1";
/// Anyone who reaches the port can get a certificate to test guesses against, so each guess must be slow.
const ITERATIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(599_999);
const CLIENT_PREFIX: &str = "fmc_";

pub struct DerivedKeys(hmac::Key);

impl From<&Token> for DerivedKeys {
    /// This blocks for a good part of a second.
    fn from(token: &Token) -> Self {
        let mut master = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, SALT, token.expose().as_bytes(), &mut master);
        Self(hmac::Key::new(hmac::HMAC_SHA256, &master))
    }
}

impl DerivedKeys {
    pub fn client_token(&self) -> Token {
        Token(format!("{CLIENT_PREFIX}{}", hex(hmac::sign(&self.0, b"client token").as_ref())).into())
    }

    pub(crate) fn nats_subject(&self) -> hmac::Tag {
        hmac::sign(&self.0, b"nats subject")
    }

    pub(crate) fn nats_seal(&self) -> hmac::Tag {
        hmac::sign(&self.0, b"nats seal")
    }

    pub(crate) fn order_seed(&self) -> hmac::Tag {
        hmac::sign(&self.0, b"standing orders")
    }

    pub(crate) fn digest_key(&self) -> DigestKey {
        let id = hex(&hmac::sign(&self.0, b"file digest id").as_ref()[..4]);
        DigestKey { key: hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.0, b"file digests").as_ref()), id }
    }

    pub(crate) fn authority_seed(&self) -> hmac::Tag {
        hmac::sign(&self.0, b"certificate authority")
    }
}

/// The key of files' digests. A client token does not lead to it, so a client cannot test guesses at a file's content.
#[derive(Clone)]
pub struct DigestKey {
    key: hmac::Key,
    id: String,
}

impl DigestKey {
    /// The key's id, a colon, and the first half of the HMAC. A path holds no NUL, so one sets it apart.
    pub fn digest(&self, path: &[u8], content: &[u8]) -> String {
        let mut context = hmac::Context::with_key(&self.key);
        [path, b"\0", content].iter().for_each(|part| context.update(part));
        format!("{}:{}", self.id, hex(&context.sign().as_ref()[..16]))
    }
}

impl Token {
    pub fn is_client_token(&self) -> bool {
        self.expose().starts_with(CLIENT_PREFIX)
    }
}
