//! Bearer tokens, and the actor that alone knows which are valid.

use actix::{Actor, Addr, Context, Handler, Message, Supervised, Supervisor};
use ring::digest::{Digest, SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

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
    /// Ignores what an editor or a shell puts around a token: white space and a byte order mark.
    pub fn parse(text: &str) -> Result<Self, TokenError> {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(TokenError::Empty),
            text if text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(text.into())),
            _ => Err(TokenError::NotPrintable),
        }
    }

    /// 32 random bytes, in hexadecimal.
    pub fn generate() -> Result<Self, TokenError> {
        let mut bytes = [0u8; 32];
        SystemRandom::new().fill(&mut bytes).map_err(|_| TokenError::NoRandomness)?;
        Ok(Self(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Digests all have one length, so comparing them does not reveal the token's.
    fn digest(&self) -> Digest {
        digest(&SHA256, self.expose().as_bytes())
    }
}

/// Which token a caller presented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    Current,
    Previous,
}

pub struct TokenKeeper {
    accepted: Vec<(Digest, Credential)>,
}

impl TokenKeeper {
    pub fn supervised(current: &Token, previous: Option<&Token>) -> Addr<Self> {
        let mut accepted = vec![(current.digest(), Credential::Current)];
        accepted.extend(previous.map(|token| (token.digest(), Credential::Previous)));
        Supervisor::start(|_| Self { accepted })
    }
}

impl Actor for TokenKeeper {
    type Context = Context<Self>;
}

impl Supervised for TokenKeeper {}

pub struct Authenticate(pub Token);

impl Message for Authenticate {
    type Result = Option<Credential>;
}

impl Handler<Authenticate> for TokenKeeper {
    type Result = Option<Credential>;

    fn handle(&mut self, Authenticate(token): Authenticate, _: &mut Context<Self>) -> Self::Result {
        let presented = token.digest();
        let matches = |known: &Digest| bool::from(known.as_ref().ct_eq(presented.as_ref()));
        self.accepted.iter().find(|(known, _)| matches(known)).map(|(_, credential)| *credential)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(text: &str) -> Token {
        Token::parse(text).unwrap()
    }

    #[test]
    fn only_the_current_and_previous_tokens_pass() {
        actix::System::new().block_on(async {
            let keeper = TokenKeeper::supervised(&token("new"), Some(&token("old")));
            for (presented, expected) in
                [("new", Some(Credential::Current)), ("old", Some(Credential::Previous)), ("ne", None), ("NEW", None)]
            {
                assert_eq!(keeper.send(Authenticate(token(presented))).await.unwrap(), expected, "{presented}");
            }
        });
    }

    #[test]
    fn a_token_saved_by_an_editor_is_the_same_token() {
        assert_eq!(token("\u{feff}abc\r\n\r\n").expose(), "abc");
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
