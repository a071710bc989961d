//! Who is asking, and whether they may.

use std::borrow::Cow;

use actix_web::http::header::{self, AsHeaderName};
use actix_web::{HttpRequest, HttpResponse};
use fleetmind_actors::supervisor::ActorError;
use fleetmind_actors::token::{Authenticate, Credential, Token};

use super::connection::{ConnectionInfo, Security};
use super::{ServerState, actor_failure, refusal};
use crate::server::audit::Caller;
use crate::text::decode;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Right {
    /// The right to call tools and watch the roster.
    Observe,
    /// The right to act as a node.
    Join,
    /// The right to give standing orders.
    Administer,
}

pub(super) fn header_text(request: &HttpRequest, name: impl AsHeaderName) -> Option<Cow<'_, str>> {
    Some(String::from_utf8_lossy(request.headers().get(name)?.as_bytes().trim_ascii()))
}

fn security(request: &HttpRequest) -> Security {
    request.conn_data::<ConnectionInfo>().map_or(Security::Plain, |channel| channel.security)
}

/// Runs the checks that come before the token's: plain HTTP, `Host` and `Origin`. The last two only guard against
/// browsers, so connections that no browser can make skip them.
pub(super) fn check_before_token(request: &HttpRequest, state: &ServerState) -> Option<HttpResponse> {
    let why = reason_to_refuse(header_text(request, header::ORIGIN).as_deref(), request, state)?;
    Some(refusal(HttpResponse::Forbidden(), &why))
}

pub(super) fn reason_to_refuse(origin: Option<&str>, request: &HttpRequest, state: &ServerState) -> Option<String> {
    let reached = request
        .conn_data::<ConnectionInfo>()
        .and_then(|channel| channel.reached)
        .unwrap_or(request.app_config().local_addr());
    let policy = state.policy.borrow();
    let check_names = || policy.access.check(header_text(request, header::HOST).as_deref(), origin, reached);
    let verdict = match security(request) {
        Security::Peer | Security::ByToken => Ok(()),
        Security::Tls => check_names(),
        Security::Plain => {
            let caller = request.peer_addr().map(|caller| caller.ip());
            let carries_token = request.headers().contains_key(header::AUTHORIZATION);
            policy.plain_http.check(caller, reached.ip(), carries_token).and_then(|()| check_names())
        }
    };
    verdict.err()
}

pub(super) async fn admit(request: &HttpRequest, state: &ServerState, right: Right) -> Result<Caller, HttpResponse> {
    match check_before_token(request, state) {
        Some(refusal) => Err(refusal),
        None => authenticate(request, state, right).await,
    }
}

pub(super) async fn authenticate(
    request: &HttpRequest,
    state: &ServerState,
    right: Right,
) -> Result<Caller, HttpResponse> {
    let credential = match security(request) {
        Security::Peer => "peer",
        _ => match credential(request, state).await? {
            None => {
                let mut response = HttpResponse::Unauthorized();
                response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
                return Err(refusal(
                    response,
                    "send `Authorization: Bearer TOKEN`; `fleetmind token` prints it on the node",
                ));
            }
            Some(Credential { is_client: true, .. }) if right == Right::Join => {
                return Err(refusal(HttpResponse::Forbidden(), "a client token may not act as a node"));
            }
            Some(Credential { is_client: true, .. }) if right == Right::Administer => {
                let why = "standing orders take the fleet's own token, and this is a client token";
                return Err(refusal(HttpResponse::Forbidden(), why));
            }
            Some(Credential { is_client: false, is_previous: false }) => "token",
            Some(Credential { is_client: false, is_previous: true }) => "previous_token",
            Some(Credential { is_client: true, is_previous: false }) => "client_token",
            Some(Credential { is_client: true, is_previous: true }) => "previous_client_token",
        },
    };
    let caller = Caller {
        caller: request.peer_addr().map(|address| address.to_string()).unwrap_or_default(),
        credential: Some(credential),
    };
    if matches!(credential, "previous_token" | "previous_client_token") {
        state.toolbox().audit().note_previous_token(&caller, request.path());
    }
    Ok(caller)
}

/// Returns `None` if the request has no valid token, and an error if its token could not be checked.
async fn credential(request: &HttpRequest, state: &ServerState) -> Result<Option<Credential>, HttpResponse> {
    let Some(token) = bearer_token(request) else { return Ok(None) };
    state.tokens.ask(Authenticate(token)).await.map_err(|error| {
        // The caller is still unknown, so it is not shown the panic's message.
        actor_failure(ActorError { cause: "it failed (the node's log says how)".into(), ..error })
    })
}

fn bearer_token(request: &HttpRequest) -> Option<Token> {
    let authorization = header_text(request, header::AUTHORIZATION)?;
    let (_, token) = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    // A token that a shell took from a file may still have the file's byte order mark.
    Token::parse(&decode(token.as_bytes())).ok()
}
