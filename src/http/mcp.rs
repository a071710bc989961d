//! `POST /mcp`: Streamable HTTP in its stateless form.

use std::borrow::Cow;
use std::time::Duration;

use actix_web::http::header::{self, AsHeaderName, ContentType, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, web};
use fleetmind_actors::token::{Authenticate, Credential, Token};

use super::server::Reached;
use super::{Node, refusal};
use crate::mcp::{self, Headers, MAX_MESSAGE_BYTES, Reply, Status};
use crate::tools::Caller;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn handle(request: HttpRequest, body: web::Payload, node: web::Data<Node>) -> HttpResponse {
    let (host, origin) = (text(&request, header::HOST), text(&request, header::ORIGIN));
    let reached = request.conn_data::<Reached>().map_or(request.app_config().local_addr(), |reached| reached.0);
    if let Err(why) = node.access.check(host.as_deref(), origin.as_deref(), reached) {
        return refusal(HttpResponse::Forbidden(), &why);
    }
    let mut response = match (request.method(), &origin) {
        (&Method::OPTIONS, Some(_)) => preflight(),
        _ => exchange(&request, body, &node).await.unwrap_or_else(|refusal| refusal),
    };
    if let Some(origin) = request.headers().get(header::ORIGIN) {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        response.headers_mut().insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
        response.headers_mut().insert(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}

fn text(request: &HttpRequest, name: impl AsHeaderName) -> Option<Cow<'_, str>> {
    Some(String::from_utf8_lossy(request.headers().get(name)?.as_bytes().trim_ascii()))
}

/// A browser asks this, without the token, before a page of another origin may call.
fn preflight() -> HttpResponse {
    let headers = "authorization, content-type, mcp-protocol-version, mcp-method, mcp-name";
    HttpResponse::NoContent()
        .insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "POST"))
        .insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, headers))
        .insert_header((header::ACCESS_CONTROL_MAX_AGE, 600))
        .finish()
}

async fn exchange(request: &HttpRequest, body: web::Payload, node: &Node) -> Result<HttpResponse, HttpResponse> {
    let caller = authenticate(request, node).await.ok_or_else(|| {
        let mut response = HttpResponse::Unauthorized();
        response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        refusal(response, "send `Authorization: Bearer TOKEN`; `fleetmind token` prints it on the node")
    })?;
    if request.method() != Method::POST {
        let mut response = HttpResponse::MethodNotAllowed();
        response.insert_header((header::ALLOW, "POST"));
        return Err(refusal(response, "use POST: this server has no event stream and no session"));
    }
    let body = read_body(request, body).await?;
    let header = |name: &str| text(request, name).map(Cow::into_owned);
    let headers =
        Headers { version: header("mcp-protocol-version"), method: header("mcp-method"), name: header("mcp-name") };
    Ok(node.dispatcher.dispatch(mcp::parse(&body), Some(&headers), &caller).await.map_or_else(accepted, answered))
}

async fn authenticate(request: &HttpRequest, node: &Node) -> Option<Caller> {
    let authorization = text(request, header::AUTHORIZATION)?;
    let (_, token) = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let credential = match node.tokens.send(Authenticate(Token::parse(token).ok()?)).await.ok()?? {
        Credential::Current => "token",
        Credential::Previous => "previous_token",
    };
    Some(Caller { caller: request.peer_addr()?.to_string(), credential: Some(credential) })
}

async fn read_body(request: &HttpRequest, body: web::Payload) -> Result<web::Bytes, HttpResponse> {
    let too_large = || refusal(HttpResponse::PayloadTooLarge(), "a message may be at most 1 MiB");
    if request.get_header::<header::ContentLength>().is_some_and(|length| *length > MAX_MESSAGE_BYTES) {
        return Err(too_large());
    }
    if !request.content_type().eq_ignore_ascii_case("application/json") {
        return Err(refusal(HttpResponse::UnsupportedMediaType(), "send `Content-Type: application/json`"));
    }
    match tokio::time::timeout(BODY_TIMEOUT, body.to_bytes_limited(MAX_MESSAGE_BYTES)).await {
        Ok(Ok(Ok(bytes))) => Ok(bytes),
        Ok(Ok(Err(error))) => Err(refusal(HttpResponse::BadRequest(), &error.to_string())),
        Ok(Err(_)) => Err(too_large()),
        Err(_) => Err(refusal(HttpResponse::RequestTimeout(), "the body did not arrive within 10 s")),
    }
}

fn accepted() -> HttpResponse {
    HttpResponse::Accepted().finish()
}

fn answered(reply: Reply) -> HttpResponse {
    let mut response = HttpResponse::build(match reply.status {
        Status::Ok => StatusCode::OK,
        Status::BadRequest => StatusCode::BAD_REQUEST,
        Status::NotFound => StatusCode::NOT_FOUND,
        Status::Busy => StatusCode::SERVICE_UNAVAILABLE,
    });
    if reply.status == Status::Busy {
        response.insert_header((header::RETRY_AFTER, 1));
    }
    response.insert_header(ContentType::json()).body(reply.body)
}
