//! A line for each HTTP request, at `--log-level debug`.

use actix_web::Error;
use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use tracing::Span;
use tracing_actix_web::RootSpanBuilder;

pub(super) struct RequestSpan;

impl RootSpanBuilder for RequestSpan {
    /// The query string is not logged, since a client may have put its token there by mistake.
    fn on_request_start(request: &ServiceRequest) -> Span {
        tracing::debug_span!("request", method = %request.method(), path = request.path(), peer = ?request.peer_addr())
    }

    fn on_request_end<B: MessageBody>(_: Span, outcome: &Result<ServiceResponse<B>, Error>) {
        match outcome {
            Ok(response) => tracing::debug!(status = response.status().as_u16(), "answered"),
            Err(error) => tracing::warn!(%error, "a request failed"),
        }
    }
}
