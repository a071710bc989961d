//! Reading the body of a request from someone who has the token.

use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpMessage, HttpRequest, HttpResponse, web};
use futures_util::StreamExt;
use tokio::sync::Semaphore;

use super::connection::ConnectionInfo;
use super::open_connections::BusyGuard;
use super::{busy, refusal};
use crate::server::mcp::MAX_MESSAGE_BYTES;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Nearly every message is smaller than this.
const LARGE_BYTES: usize = 16 << 10;
/// Limits how many large messages are handled at once. A parsed message may take several times its size, and is held
/// for as long as its call.
static LARGE_AT_ONCE: Semaphore = Semaphore::const_new(4);

pub(super) async fn read_body(request: &HttpRequest, body: web::Payload) -> Result<Vec<u8>, HttpResponse> {
    if request.get_header::<header::ContentLength>().is_some_and(|length| *length > MAX_MESSAGE_BYTES) {
        return Err(too_large());
    }
    if !request.content_type().eq_ignore_ascii_case("application/json") {
        return Err(refusal(HttpResponse::UnsupportedMediaType(), "send `Content-Type: application/json`"));
    }
    let late = |_| refusal(HttpResponse::RequestTimeout(), "the body did not arrive within 10 s");
    let bytes = tokio::time::timeout(TIMEOUT, collect(request, body)).await.map_err(late)??;
    keep_connection(request);
    Ok(bytes)
}

/// Marks the request's connection as busy, so that it is not closed to make room while the request or a clone of it is
/// held.
pub(super) fn keep_connection(request: &HttpRequest) {
    if let Some(usage) = request.conn_data::<ConnectionInfo>().and_then(|channel| channel.usage.clone()) {
        request.extensions_mut().insert(BusyGuard::begin(usage));
    }
}

async fn collect(request: &HttpRequest, mut body: web::Payload) -> Result<Vec<u8>, HttpResponse> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.next().await {
        let chunk = chunk.map_err(|error| refusal(HttpResponse::BadRequest(), &error.to_string()))?;
        let length = bytes.len() + chunk.len();
        if length > MAX_MESSAGE_BYTES {
            return Err(too_large());
        }
        if (bytes.len()..length).contains(&LARGE_BYTES) {
            let permit = LARGE_AT_ONCE.try_acquire().map_err(|_| refusal(busy(), "too many large messages at once"))?;
            request.extensions_mut().insert(permit);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn too_large() -> HttpResponse {
    refusal(HttpResponse::PayloadTooLarge(), "a message may be at most 1 MiB")
}
