//! Logs in to MySQL. A server counts a handshake that is broken off against the client, but not a login that it
//! refuses. So a login that must not go on is finished without a password.

use std::time::Duration;

use super::password::{self, Exposure};
use super::security::{Encryption, Security};
use super::wire::{END, Error, Greeting, OK, Wire, until_nul};
use crate::checks::kit::Unmeasured;
use crate::checks::kit::handshake_budget::{Event, HandshakeOutcome};
use crate::checks::kit::network::{Connection, MAX_RECEIVED_BYTES, Stream};
use crate::checks::kit::tls::{Handshake, Tls, Verify};

/// The user name for a login without a password, which shows in the server's log.
const PROBE_USER: &str = "fleetmind_probe";
/// How long to wait for the server to refuse a login. MySQL's `connection_control` plugin delays each refusal longer
/// than the last, and the handshake already counts as finished, so there is no need to wait it out.
const WAIT_FOR_REFUSAL: Duration = Duration::from_secs(2);

const CLIENT_LONG_PASSWORD: u32 = 1;
const CLIENT_PROTOCOL_41: u32 = 1 << 9;
const CLIENT_SSL: u32 = 1 << 11;
const CLIENT_TRANSACTIONS: u32 = 1 << 13;
const CLIENT_SECURE_CONNECTION: u32 = 1 << 15;
const CLIENT_PLUGIN_AUTH: u32 = 1 << 19;
const CAPABILITIES: u32 =
    CLIENT_LONG_PASSWORD | CLIENT_PROTOCOL_41 | CLIENT_TRANSACTIONS | CLIENT_SECURE_CONNECTION | CLIENT_PLUGIN_AUTH;
const UTF8MB4_GENERAL_CI: u8 = 45;

/// The two replies of `caching_sha2_password` to a scramble, and the client's request for the server's public key.
const FAST_PATH_SUCCEEDED: &[u8] = &[1, 3];
const PASSWORD_NEEDED: &[u8] = &[1, 4];
const SEND_PUBLIC_KEY: &[u8] = &[2];
const MAX_ROUNDS: usize = 8;
/// The server's codes for a bad handshake, packets out of order, and an error or a timeout in reading them.
const HANDSHAKE_ERRORS: [u16; 4] = [1043, 1156, 1158, 1159];

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
    /// The name that TLS expects.
    pub host: String,
    pub security: Security,
    /// The TLS settings, or `None` if no TLS is tried.
    pub tls: Option<Tls>,
}

pub enum Failure {
    /// This side would not go on, and finished the handshake with no password.
    Declined(Unmeasured),
    Tls(Unmeasured),
    Wire(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Wire(error)
    }
}

impl Failure {
    pub fn ending(&self) -> HandshakeOutcome {
        match self {
            Self::Tls(_) => HandshakeOutcome::BrokeOff(Event::Tls),
            Self::Wire(Error::Server { code, .. }) if HANDSHAKE_ERRORS.contains(code) => {
                HandshakeOutcome::BrokeOff(Event::Login)
            }
            Self::Declined(_) | Self::Wire(_) => HandshakeOutcome::Finished,
        }
    }
}

/// Answers a greeting for a module that has no login. It fails if the server sent an error in place of its greeting.
pub async fn answer_greeting(stream: Box<dyn Stream>) -> Result<(), Error> {
    let mut wire = Wire::new(stream);
    if let Some(greeting) = Greeting::parse(&wire.receive().await?) {
        log_in_without_password(wire, &greeting, 0).await;
    }
    Ok(())
}

async fn log_in_without_password(mut wire: Wire, greeting: &Greeting, tls_flag: u32) {
    let exposure = Exposure { in_clear: true, to_its_key: true, is_encrypted: true };
    let login = authenticate(&mut wire, greeting, tls_flag, PROBE_USER, "", exposure);
    // A server with an anonymous account lets anyone in.
    if let Ok(Ok(())) = tokio::time::timeout(WAIT_FOR_REFUSAL, login).await {
        wire.quit().await;
    }
}

impl Login {
    pub async fn perform(self, Connection { stream, is_local, is_socket }: Connection) -> Result<Wire, Failure> {
        let mut wire = Wire::new(stream);
        let greeting = Greeting::parse(&wire.receive().await?).ok_or(Error::Malformed)?;
        let Some(tls) = self.tls.as_ref().filter(|_| greeting.capabilities & CLIENT_SSL != 0) else {
            if self.security.encryption == Encryption::Required {
                log_in_without_password(wire, &greeting, 0).await;
                return Err(Failure::Declined(Unmeasured("it offers no TLS, and the DSN asks for it".into())));
            }
            let exposure = self.exposure(is_local, is_socket);
            return authenticate(&mut wire, &greeting, 0, &self.user, &self.password, exposure).await.map(|()| wire);
        };
        wire.send(&preamble(&greeting, CLIENT_SSL)).await?;
        let Handshake { stream, presented } = tls.inspect(wire.stream, &self.host).await;
        wire.stream = stream.map_err(Failure::Tls)?;
        let verdict = presented.map_or(Err(rustls::Error::NoCertificatesPresented), |presented| presented.verdict);
        if let Some(error) = verdict.as_ref().err().filter(|_| self.security.verify != Verify::Nothing) {
            log_in_without_password(wire, &greeting, CLIENT_SSL).await;
            return Err(Failure::Declined(Unmeasured(tls.refusal(error))));
        }
        let exposure = self.exposure(is_local || (verdict.is_ok() && tls.proves_identity()), true);
        match authenticate(&mut wire, &greeting, CLIENT_SSL, &self.user, &self.password, exposure).await {
            Ok(()) => Ok(wire),
            // In TLS 1.3 a server refuses a client's certificate only after the client has finished.
            Err(Failure::Wire(error @ (Error::Io(_) | Error::Closed))) => {
                Err(Failure::Tls(Unmeasured::because("the TLS handshake failed", &error)))
            }
            Err(failure) => Err(failure),
        }
    }

    fn exposure(&self, is_private: bool, is_encrypted: bool) -> Exposure {
        let in_clear = is_private || self.security.allows_cleartext;
        Exposure { in_clear, to_its_key: in_clear || self.security.allows_key_retrieval, is_encrypted }
    }
}

/// A request for TLS, which is also how the response to a greeting begins.
fn preamble(greeting: &Greeting, tls_flag: u32) -> Vec<u8> {
    let capabilities = (CAPABILITIES & greeting.capabilities) | tls_flag;
    let max_packet_bytes = MAX_RECEIVED_BYTES as u32;
    [&capabilities.to_le_bytes()[..], &max_packet_bytes.to_le_bytes(), &[UTF8MB4_GENERAL_CI], &[0; 23]].concat()
}

async fn authenticate(
    wire: &mut Wire,
    greeting: &Greeting,
    tls_flag: u32,
    user: &str,
    password: &str,
    exposure: Exposure,
) -> Result<(), Failure> {
    let mut declined = None;
    let mut or_empty_password = |answer: Result<Vec<u8>, Unmeasured>| {
        answer.unwrap_or_else(|why| {
            declined.get_or_insert(why);
            password::NONE.to_vec()
        })
    };
    let exchange = async {
        // The first answer is always a scramble, whichever plugin the greeting names. A server that wants something
        // else asks again.
        let plugin = if greeting.plugin == password::CACHING_SHA2 { password::CACHING_SHA2 } else { password::NATIVE };
        let mut nonce = greeting.nonce.clone();
        let scramble = or_empty_password(password::answer(plugin, &nonce, password, exposure));
        let login = [user.as_bytes(), &[0, scramble.len() as u8], &scramble, plugin, &[0]].concat();
        wire.send(&[preamble(greeting, tls_flag), login].concat()).await?;
        for _ in 0..MAX_ROUNDS {
            let answer = match &wire.receive().await?[..] {
                [OK, ..] => return Ok(()),
                FAST_PATH_SUCCEEDED => continue,
                PASSWORD_NEEDED if !exposure.to_its_key => {
                    Err(password::identity_not_proved("allowPublicKeyRetrieval"))
                }
                PASSWORD_NEEDED if exposure.is_encrypted => Ok(password::in_clear(password)),
                PASSWORD_NEEDED => {
                    wire.send(SEND_PUBLIC_KEY).await?;
                    password::encrypted(&wire.receive().await?, &nonce, password)
                }
                [END, request @ ..] => {
                    let (plugin, data) = until_nul(request);
                    nonce = data.to_vec();
                    password::answer(plugin, &nonce, password, exposure)
                }
                _ => Err(Unmeasured("it asks for a step in logging in that is not supported".into())),
            };
            wire.send(&or_empty_password(answer)).await?;
        }
        Err(Error::Malformed)
    };
    match (exchange.await.map_err(Failure::Wire), declined) {
        (Err(failure), Some(why)) if matches!(failure.ending(), HandshakeOutcome::Finished) => {
            Err(Failure::Declined(why))
        }
        (outcome, _) => outcome,
    }
}
