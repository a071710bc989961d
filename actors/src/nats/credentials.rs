//! A user's JWT and NKey seed, which may be renewed while the node runs.

use std::sync::{Mutex, PoisonError};

use async_nats::{Auth, AuthError};
use nkeys::KeyPair;

#[derive(Clone)]
pub struct Credentials {
    jwt: Option<String>,
    seed: String,
}

impl Credentials {
    /// Parses the text of a credentials file, or of a user's NKey seed.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let word = |start: &str| text.split_whitespace().find(|word| word.starts_with(start)).map(str::to_owned);
        let seed = word("SU").ok_or("cannot parse it: it holds no user's NKey seed")?;
        KeyPair::from_seed(&seed).map_err(|_| "its NKey seed is damaged")?;
        match word("eyJ") {
            None if text.contains("USER JWT") => Err("cannot parse its JWT"),
            jwt => Ok(Self { jwt, seed }),
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.jwt.iter().chain([&self.seed]).map(String::as_str)
    }

    /// Adds the answer to the broker's challenge to a login.
    pub(super) fn sign(self, nonce: &[u8], mut auth: Auth) -> Result<Auth, AuthError> {
        let key = KeyPair::from_seed(&self.seed).map_err(AuthError::new)?;
        auth.signature = Some(key.sign(nonce).map_err(AuthError::new)?);
        auth.nkey = self.jwt.is_none().then(|| key.public_key());
        auth.jwt = self.jwt;
        Ok(auth)
    }
}

type Read = Box<dyn Fn() -> Result<Credentials, String> + Send + Sync>;

pub(super) struct Source {
    read: Read,
    /// The last credentials that could be read, and why the latest read failed, if it did.
    last: Mutex<(Credentials, Option<String>)>,
}

impl Source {
    pub fn new(read: Read) -> Result<Self, String> {
        Ok(Self { last: Mutex::new((read()?, None)), read })
    }

    /// Reads the credentials again, which blocks. If that fails, the last ones are used, since they may still be valid.
    pub fn current(&self) -> Credentials {
        let outcome = (self.read)();
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        match outcome {
            Ok(credentials) => *last = (credentials, None),
            Err(why) if last.1.as_ref() == Some(&why) => {}
            Err(why) => {
                tracing::warn!(why, "cannot read the NATS credentials again; logging in with the earlier ones");
                last.1 = Some(why);
            }
        }
        last.0.clone()
    }
}
