//! The actor that alone knows which tokens are valid.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture, Supervised, Supervisor};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use rustls::ServerConfig;

use super::{Derived, Holding, Token};
use crate::mesh::PeerTls;
use crate::nats::Seal;

/// Which token a caller presented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credential {
    /// One that may call tools and watch the roster, but not join.
    pub is_client: bool,
    /// It is, or derives from, the token that is only accepted.
    pub is_previous: bool,
}

/// What takes the slow derivation.
struct Keys {
    client_tokens: Vec<Token>,
    tls: Result<PeerTls, String>,
    seals: Vec<Seal>,
    for_token: Option<Arc<ServerConfig>>,
    for_client_token: Option<Arc<ServerConfig>>,
}

pub struct TokenKeeper {
    /// The current one first.
    tokens: Vec<Token>,
    /// Worked out on another thread when first needed, so that start-up does not wait for it.
    keys: Shared<LocalBoxFuture<'static, Option<Arc<Keys>>>>,
}

impl TokenKeeper {
    pub fn supervised(current: &Token, previous: Option<&Token>) -> Addr<Self> {
        let (current, previous) = (current.clone(), previous.filter(|previous| !previous.is(current)).cloned());
        let tokens = [Some(current.clone()), previous.clone()].into_iter().flatten().collect();
        let derive = move || {
            let (current, previous) = (Derived::from(&current), previous.as_ref().map(Derived::from));
            let both = || [Some(&current), previous.as_ref()].into_iter().flatten();
            Arc::new(Keys {
                client_tokens: both().map(Derived::client_token).collect(),
                seals: both().map(Seal::from).collect(),
                tls: PeerTls::new(&current, previous.as_ref()).map_err(|error| error.to_string()),
                for_token: Holding::Token.server(&current, previous.as_ref()).ok(),
                for_client_token: Holding::ClientToken.server(&current, previous.as_ref()).ok(),
            })
        };
        let keys = async { tokio::task::spawn_blocking(derive).await.ok() }.boxed_local().shared();
        Supervisor::start(|_| Self { tokens, keys })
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
    type Result = ResponseFuture<Option<Credential>>;

    fn handle(&mut self, Authenticate(presented): Authenticate, _: &mut Context<Self>) -> Self::Result {
        let find = move |known: &[Token], is_client| {
            known.iter().position(|token| token.is(&presented)).map(|at| Credential { is_client, is_previous: at > 0 })
        };
        let (full, keys) = (find(&self.tokens, false), self.keys.clone());
        Box::pin(async move { if full.is_some() { full } else { find(&keys.await?.client_tokens, true) } })
    }
}

pub struct GetPeerTls;

impl Message for GetPeerTls {
    type Result = Result<PeerTls, String>;
}

impl Handler<GetPeerTls> for TokenKeeper {
    type Result = ResponseFuture<Result<PeerTls, String>>;

    fn handle(&mut self, _: GetPeerTls, _: &mut Context<Self>) -> Self::Result {
        let keys = self.keys.clone();
        Box::pin(async { keys.await.ok_or("the key derivation failed")?.tls.clone() })
    }
}

pub struct GetCallerTls(pub Holding);

impl Message for GetCallerTls {
    type Result = Option<Arc<ServerConfig>>;
}

impl Handler<GetCallerTls> for TokenKeeper {
    type Result = ResponseFuture<Option<Arc<ServerConfig>>>;

    fn handle(&mut self, GetCallerTls(holding): GetCallerTls, _: &mut Context<Self>) -> Self::Result {
        let keys = self.keys.clone();
        Box::pin(async move {
            let keys = keys.await?;
            match holding {
                Holding::Token => keys.for_token.clone(),
                Holding::ClientToken => keys.for_client_token.clone(),
            }
        })
    }
}

/// The current token's first.
pub(crate) struct GetSeals;

impl Message for GetSeals {
    type Result = Option<Vec<Seal>>;
}

impl Handler<GetSeals> for TokenKeeper {
    type Result = ResponseFuture<Option<Vec<Seal>>>;

    fn handle(&mut self, _: GetSeals, _: &mut Context<Self>) -> Self::Result {
        let keys = self.keys.clone();
        Box::pin(async { Some(keys.await?.seals.clone()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_tokens_and_their_client_tokens_pass() {
        let token = |text| Token::parse(text).unwrap();
        let client = |text| Derived::from(&token(text)).client_token();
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
                assert_eq!(keeper.send(Authenticate(presented)).await.unwrap(), expected);
            }
        });
    }
}
