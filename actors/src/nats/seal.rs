//! The subjects and the encryption key that are derived from one token. These constants are part of the wire protocol.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::message::Destination;
use crate::token::{DerivedKeys, hex};

const VERSION: u8 = 1;
const SALT_BYTES: usize = 16;

#[derive(Clone)]
pub(crate) struct Seal {
    prefix: String,
    key: hmac::Key,
}

impl From<&DerivedKeys> for Seal {
    fn from(derived: &DerivedKeys) -> Self {
        Self {
            prefix: format!("fleetmind.{}", hex(&derived.nats_subject().as_ref()[..8])),
            key: hmac::Key::new(hmac::HMAC_SHA256, derived.nats_seal().as_ref()),
        }
    }
}

impl Seal {
    pub(super) fn subject(&self, to: &Destination) -> String {
        match to {
            Destination::All => format!("{}.all", self.prefix),
            Destination::Watchers => format!("{}.watchers", self.prefix),
            Destination::Instance(instance) => format!("{}.node.{instance}", self.prefix),
        }
    }

    /// Returns the subject on which the broker tells `asker` that no one listens for `instance`.
    pub(super) fn absence_subject(&self, asker: &str, instance: &str) -> String {
        format!("{}.absent.{asker}.{instance}", self.prefix)
    }

    /// Derives a key for one message. A large fleet sends too many messages to use random nonces safely under a single
    /// key.
    fn key_for(&self, salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&self.key, salt).as_ref()).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }

    /// Encrypts `text`. The subject is authenticated too, so the broker cannot deliver the message on another one.
    pub(super) fn encrypt(&self, subject: &str, text: &[u8]) -> Option<Vec<u8>> {
        let mut salt = [0; SALT_BYTES];
        SystemRandom::new().fill(&mut salt).ok()?;
        let (key, nonce) = self.key_for(&salt)?;
        let mut sealed = [&[VERSION][..], &salt, text].concat();
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(subject), &mut sealed[1 + SALT_BYTES..]).ok()?;
        sealed.extend(tag.as_ref());
        Some(sealed)
    }

    pub(super) fn decrypt(&self, subject: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (salt, rest) = sealed.strip_prefix(&[VERSION])?.split_at_checked(SALT_BYTES)?;
        let ((key, nonce), mut text) = (self.key_for(salt)?, rest.to_vec());
        let length = key.open_in_place(nonce, Aad::from(subject), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::token::Token;

    #[test]
    fn only_the_same_token_subject_and_bytes_open() {
        let [ours, theirs] =
            ["ours", "theirs"].map(|token| Seal::from(&DerivedKeys::from(&Token::parse(token).unwrap())));
        assert_ne!(ours.subject(&Destination::All), theirs.subject(&Destination::All));
        let sealed = ours.encrypt("a", b"a question").unwrap();
        assert_eq!(ours.decrypt("a", &sealed).unwrap(), b"a question");
        assert_ne!(ours.encrypt("a", b"a question").unwrap()[1 + SALT_BYTES..], sealed[1 + SALT_BYTES..]);
        assert_eq!([ours.decrypt("b", &sealed), theirs.decrypt("a", &sealed)], [None, None]);
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] ^= 1;
            assert_eq!([ours.decrypt("a", &altered), ours.decrypt("a", &sealed[..at])], [None, None]);
        }
    }
}
