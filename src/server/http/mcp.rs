//! `POST /mcp`: Streamable HTTP in its stateless form.

use std::borrow::Cow;
use std::convert::Infallible;
use std::rc::Rc;

use actix_web::http::Method;
use actix_web::http::header::{self, ContentType, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, Responder, web};
use actix_web_lab::sse::{Data, Event, Sse};
use clap::ValueEnum;
use futures_util::{FutureExt, StreamExt, future, stream};
use tokio::sync::mpsc;

use super::body::read_body;
use super::caller::{Right, authenticate, check_before_token, header_text};
use super::{ServerState, busy, refusal};
use crate::config::settings::ToolSet;
use crate::server::mcp::{self, Headers, Reply, Status};

const NOTIFICATIONS_WAITING: usize = 64;

pub(super) async fn handle(request: HttpRequest, body: web::Payload, state: web::Data<ServerState>) -> HttpResponse {
    if let Some(refusal) = check_before_token(&request, &state) {
        return refusal;
    }
    let mut response = match (request.method(), request.headers().get(header::ORIGIN)) {
        (&Method::OPTIONS, Some(_)) => preflight(),
        _ => exchange(&request, body, state).await.unwrap_or_else(|refusal| refusal),
    };
    if let Some(origin) = request.headers().get(header::ORIGIN) {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        response.headers_mut().insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
        response.headers_mut().insert(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}

/// Answers the CORS preflight request, which a browser sends without the token before a page of another origin may
/// call.
fn preflight() -> HttpResponse {
    let headers = "authorization, content-type, mcp-protocol-version, mcp-method, mcp-name";
    HttpResponse::NoContent()
        .insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "POST"))
        .insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, headers))
        .insert_header((header::ACCESS_CONTROL_MAX_AGE, 600))
        .finish()
}

async fn exchange(
    request: &HttpRequest,
    body: web::Payload,
    state: web::Data<ServerState>,
) -> Result<HttpResponse, HttpResponse> {
    let caller = authenticate(request, &state, Right::Observe).await?;
    if request.method() != Method::POST {
        let mut response = HttpResponse::MethodNotAllowed();
        response.insert_header((header::ALLOW, "POST"));
        return Err(refusal(response, "use POST: this server has no event stream and no session"));
    }
    let body = read_body(request, body).await?;
    let header = |name: &str| header_text(request, name).map(Cow::into_owned);
    let headers = Headers {
        version: header("mcp-protocol-version"),
        method: header("mcp-method"),
        name: header("mcp-name"),
        tools: tool_set(request).map_err(|why| refusal(HttpResponse::BadRequest(), why))?,
    };
    let message = mcp::parse(&body);
    let takes_events = header_text(request, header::ACCEPT).is_some_and(|types| types.contains("text/event-stream"));
    let wants_progress =
        message.as_ref().is_ok_and(|message| message["params"]["_meta"].get("progressToken").is_some());
    if !takes_events || !wants_progress {
        let reply = state.dispatcher.dispatch(message, Some(&headers), &caller, None).await;
        return Ok(reply.map_or_else(accepted, answered));
    }

    // The reply becomes an event stream only at the first progress notification. A stream always has status 200, so
    // starting it sooner would hide an error's HTTP status.
    let (notifier, mut notifications) = mpsc::channel(NOTIFICATIONS_WAITING);
    let held = request.clone();
    let reply = async move {
        let _keeps_its_connection = held;
        state.dispatcher.dispatch(message, Some(&headers), &caller, Some(&notifier)).await
    };
    let mut reply = reply.boxed_local().map(Rc::new).shared();
    let first = tokio::select! {
        biased;
        reply = &mut reply => notifications.try_recv().map_err(|_| reply),
        Some(first) = notifications.recv() => Ok(first),
    };
    let first = match first {
        Ok(first) => first,
        Err(reply) => return Ok((*reply).clone().map_or_else(accepted, answered)),
    };
    // The call's future is polled together with the notifications, whose channel closes when the call ends.
    let progress = stream::select(
        stream::poll_fn(move |cx| notifications.poll_recv(cx)),
        reply.clone().into_stream().filter_map(|_| future::ready(None)),
    );
    let last = reply.into_stream().filter_map(|reply| {
        future::ready((*reply).as_ref().map(|reply| String::from_utf8_lossy(&reply.body).into_owned()))
    });
    let events =
        stream::iter([first]).chain(progress).chain(last).map(|json| Ok::<Event, Infallible>(Data::new(json).into()));
    Ok(Sse::from_stream(events)
        .customize()
        .insert_header(("x-accel-buffering", "no"))
        .respond_to(request)
        .map_into_boxed_body())
}

fn tool_set(request: &HttpRequest) -> Result<Option<ToolSet>, &'static str> {
    let asked = url::form_urlencoded::parse(request.query_string().as_bytes()).find(|(key, _)| key == "tools");
    asked
        .map(|(_, set)| ToolSet::from_str(&set, true))
        .transpose()
        .map_err(|_| "`tools` in the URL is either core or all")
}

fn accepted() -> HttpResponse {
    HttpResponse::Accepted().finish()
}

fn answered(reply: Reply) -> HttpResponse {
    let mut response = match reply.status {
        Status::Ok => HttpResponse::Ok(),
        Status::BadRequest => HttpResponse::BadRequest(),
        Status::NotFound => HttpResponse::NotFound(),
        Status::Busy => busy(),
    };
    response.insert_header(ContentType::json()).body(reply.body)
}
