//! The `TokenKeeper` actor: it alone knows which tokens are valid, and it holds their derived keys.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseActFuture, Supervised, WrapFuture};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use rustls::ServerConfig;

use super::{DerivedKeys, DigestKey, Token, TokenKind};
use crate::mesh::PeerTls;
use crate::nats::Seal;
use crate::orders::OrderKey;
use crate::supervisor::{self, ActorRef, Ping, run_blocking};

/// Which token a caller presented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credential {
    /// A client token may call tools and watch the roster, but may not join the fleet.
    pub is_client: bool,
    /// It is the previous token, or is derived from it. That token is still accepted while a fleet changes tokens.
    pub is_previous: bool,
}

/// Everything that needs the slow key derivation.
struct Keys {
    client_tokens: Vec<Token>,
    peer_tls: Result<PeerTls, String>,
    seals: Vec<Seal>,
    order_keys: Vec<OrderKey>,
    digest_key: DigestKey,
    tls_for_token: Result<Arc<ServerConfig>, String>,
    tls_for_client_token: Result<Arc<ServerConfig>, String>,
}

type LazyKeys = Shared<LocalBoxFuture<'static, Arc<Keys>>>;

impl Keys {
    /// The keys are derived on another thread when they are first needed, so that start-up does not wait for them.
    fn lazily(current: Token, previous: Option<Token>) -> LazyKeys {
        run_blocking(move || Arc::new(Self::derive(&current, previous.as_ref()))).boxed_local().shared()
    }

    fn derive(current: &Token, previous: Option<&Token>) -> Self {
        let (current, previous) = (DerivedKeys::from(current), previous.map(DerivedKeys::from));
        let both = || [Some(&current), previous.as_ref()].into_iter().flatten();
        let tls_for = |kind: TokenKind| kind.server(&current, previous.as_ref()).map_err(|error| error.to_string());
        Self {
            client_tokens: both().map(DerivedKeys::client_token).collect(),
            seals: both().map(Seal::from).collect(),
            order_keys: both().filter_map(|keys| OrderKey::from_seed(keys.order_seed().as_ref())).collect(),
            digest_key: current.digest_key(),
            peer_tls: PeerTls::new(&current, previous.as_ref()).map_err(|error| error.to_string()),
            tls_for_token: tls_for(TokenKind::Token),
            tls_for_client_token: tls_for(TokenKind::ClientToken),
        }
    }
}

pub struct TokenKeeper {
    current: Token,
    previous: Option<Token>,
    keys: LazyKeys,
}

impl TokenKeeper {
    /// Must be called within an actix system.
    pub fn supervised(current: &Token, previous: Option<&Token>) -> ActorRef<Self> {
        let (current, previous) = (current.clone(), previous.filter(|previous| !previous.is(current)).cloned());
        let keys = Keys::lazily(current.clone(), previous.clone());
        supervisor::start("TokenKeeper", |_| Self { current, previous, keys })
    }

    /// Replies with what `read` takes from the keys, once they have been derived.
    fn with_keys<T>(&self, read: impl FnOnce(&Keys) -> T + 'static) -> ResponseActFuture<Self, T> {
        Box::pin(self.keys.clone().map(|keys| read(&keys)).into_actor(self))
    }
}

impl Actor for TokenKeeper {
    type Context = Context<Self>;
}

impl Supervised for TokenKeeper {
    /// The tokens are kept. The keys are derived again, since that may be what panicked.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.keys = Keys::lazily(self.current.clone(), self.previous.clone());
    }
}

impl Handler<Ping> for TokenKeeper {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

/// Replaces the tokens. A link keeps the keys that it started with, so this is only for a node that has none.
pub struct SetTokens {
    pub current: Token,
    pub previous: Option<Token>,
}

impl Message for SetTokens {
    type Result = ();
}

impl Handler<SetTokens> for TokenKeeper {
    type Result = ();

    fn handle(&mut self, SetTokens { current, previous }: SetTokens, _: &mut Context<Self>) {
        self.previous = previous.filter(|previous| !previous.is(&current));
        self.keys = Keys::lazily(current.clone(), self.previous.clone());
        self.current = current;
    }
}

/// The reply is `None` if the token is not valid.
pub struct Authenticate(pub Token);

impl Message for Authenticate {
    type Result = Option<Credential>;
}

impl Handler<Authenticate> for TokenKeeper {
    type Result = ResponseActFuture<Self, Option<Credential>>;

    fn handle(&mut self, Authenticate(presented): Authenticate, _: &mut Context<Self>) -> Self::Result {
        // A full token is checked without waiting for the keys.
        match [Some(&self.current), self.previous.as_ref()].into_iter().flatten().position(|token| token.is(&presented))
        {
            Some(index) => Box::pin(actix::fut::ready(Some(Credential { is_client: false, is_previous: index > 0 }))),
            None => self.with_keys(move |keys| {
                let index = keys.client_tokens.iter().position(|token| token.is(&presented))?;
                Some(Credential { is_client: true, is_previous: index > 0 })
            }),
        }
    }
}

pub struct GetPeerTls;

impl Message for GetPeerTls {
    type Result = Result<PeerTls, String>;
}

impl Handler<GetPeerTls> for TokenKeeper {
    type Result = ResponseActFuture<Self, Result<PeerTls, String>>;

    fn handle(&mut self, _: GetPeerTls, _: &mut Context<Self>) -> Self::Result {
        self.with_keys(|keys| keys.peer_tls.clone())
    }
}

pub struct GetCallerTls(pub TokenKind);

impl Message for GetCallerTls {
    type Result = Result<Arc<ServerConfig>, String>;
}

impl Handler<GetCallerTls> for TokenKeeper {
    type Result = ResponseActFuture<Self, Result<Arc<ServerConfig>, String>>;

    fn handle(&mut self, GetCallerTls(kind): GetCallerTls, _: &mut Context<Self>) -> Self::Result {
        self.with_keys(move |keys| match kind {
            TokenKind::Token => keys.tls_for_token.clone(),
            TokenKind::ClientToken => keys.tls_for_client_token.clone(),
        })
    }
}

/// The reply is the current token's key.
pub struct GetDigestKey;

impl Message for GetDigestKey {
    type Result = DigestKey;
}

impl Handler<GetDigestKey> for TokenKeeper {
    type Result = ResponseActFuture<Self, DigestKey>;

    fn handle(&mut self, _: GetDigestKey, _: &mut Context<Self>) -> Self::Result {
        self.with_keys(|keys| keys.digest_key.clone())
    }
}

/// The reply has one seal for each token, the current token's first.
pub(crate) struct GetSeals;

impl Message for GetSeals {
    type Result = Vec<Seal>;
}

impl Handler<GetSeals> for TokenKeeper {
    type Result = ResponseActFuture<Self, Vec<Seal>>;

    fn handle(&mut self, _: GetSeals, _: &mut Context<Self>) -> Self::Result {
        self.with_keys(|keys| keys.seals.clone())
    }
}

/// The reply has one key for each token.
pub(crate) struct GetOrderKeys;

impl Message for GetOrderKeys {
    type Result = Vec<OrderKey>;
}

impl Handler<GetOrderKeys> for TokenKeeper {
    type Result = ResponseActFuture<Self, Vec<OrderKey>>;

    fn handle(&mut self, _: GetOrderKeys, _: &mut Context<Self>) -> Self::Result {
        self.with_keys(|keys| keys.order_keys.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::supervisor::testing::{EVERY_PLACE, allow_run_inside, crash, run_inside};

    allow_run_inside!(TokenKeeper);

    #[test]
    fn tokens_still_verify_after_a_panic() {
        let [current, previous, wrong] = ["new", "old", "wrong"].map(|text| Token::parse(text).unwrap());
        let client = DerivedKeys::from(&current).client_token();
        actix::System::new().block_on(async {
            let keeper = TokenKeeper::supervised(&current, Some(&previous));
            let check = async |token: &Token| keeper.ask(Authenticate(token.clone())).await;

            let failing = || run_blocking(|| std::panic::resume_unwind(Box::new("no keys"))).boxed_local().shared();
            run_inside(&keeper, move |this, _| this.keys = failing()).await.unwrap();
            assert_eq!(check(&client).await.unwrap_err().cause, "it panicked (no keys)");
            for place in EVERY_PLACE {
                crash(&keeper, place).await;
                assert_eq!(check(&previous).await, Ok(Some(Credential { is_client: false, is_previous: true })));
            }
            assert_eq!(check(&client).await, Ok(Some(Credential { is_client: true, is_previous: false })));
            assert_eq!(check(&wrong).await, Ok(None));
            assert!(keeper.ask(GetPeerTls).await.unwrap().is_ok());
        });
    }

    #[test]
    fn only_the_two_tokens_and_their_client_tokens_pass() {
        let token = |text| Token::parse(text).unwrap();
        let client = |text| DerivedKeys::from(&token(text)).client_token();
        let passes = |is_client, is_previous| Some(Credential { is_client, is_previous });
        actix::System::new().block_on(async {
            let keeper = TokenKeeper::supervised(&token("new"), Some(&token("old")));
            for (presented, expected) in [
                (token("new"), passes(false, false)),
                (token("old"), passes(false, true)),
                (client("new"), passes(true, false)),
                (client("old"), passes(true, true)),
                (client("other"), None),
                (token("ne"), None),
                (token("NEW"), None),
            ] {
                assert_eq!(keeper.ask(Authenticate(presented)).await.unwrap(), expected);
            }
        });
    }
}
