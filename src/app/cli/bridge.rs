//! Passing the messages of a stdio client on to a daemon.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use awc::http::{Method, StatusCode, header};
use futures_util::StreamExt;
use serde_json::Value;

use super::remote::{self, Daemon, MAX_REPLY_BYTES, Response};
use crate::server::mcp::{Headers, Notifier, Reply, Status};

/// A daemon that cannot be reached costs only this message, so the client's session outlasts a restart of the node.
pub async fn forward(daemon: &Daemon, message: &Value, notifier: &Notifier, call_timeout: Duration) -> Option<Reply> {
    match daemon.with_timeout(remote::reply_timeout(message, call_timeout), exchange(daemon, message, notifier)).await {
        // The reply is serialised again, so that it is one line even if a proxy has reformatted it.
        Ok(reply) => reply.map(|reply| Reply { status: Status::Ok, body: reply.to_string().into_bytes() }),
        Err(error) => Reply::undelivered(message, &format!("{error:#}")),
    }
}

async fn exchange(daemon: &Daemon, message: &Value, notifier: &Notifier) -> Result<Option<Value>> {
    let Headers { version, method, name, .. } = Headers::for_message(message);
    let mut request =
        daemon.request(Method::POST, "mcp")?.insert_header((header::ACCEPT, "application/json, text/event-stream"));
    for (header, value) in [("mcp-protocol-version", version), ("mcp-method", method), ("mcp-name", name)] {
        if let Some(value) = value {
            request = request.insert_header((header, value));
        }
    }
    let mut response = daemon.send(request, Some(message)).await?;
    let content_type = response.headers().get(header::CONTENT_TYPE);
    if content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
        return reply_after_progress(daemon, response, notifier).await.map(Some);
    }
    let reply: Value = serde_json::from_slice(&daemon.body(&mut response).await?).unwrap_or_default();
    match response.status() {
        StatusCode::ACCEPTED => Ok(None),
        _ if reply.get("jsonrpc").is_some() || reply.is_array() => Ok(Some(reply)),
        status => Err(daemon.refusal(status, &reply)),
    }
}

/// Passes on the progress notifications of an event stream, and returns the reply that ends it. The daemon writes each
/// event as one `data` line.
async fn reply_after_progress(daemon: &Daemon, mut response: Response, notifier: &Notifier) -> Result<Value> {
    let mut line = Vec::new();
    while let Some(chunk) = response.next().await {
        for piece in chunk.map_err(|error| daemon.broke_off(error))?.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            ensure!(line.len() <= MAX_REPLY_BYTES, daemon.broke_off("an event is too large"));
            if !line.ends_with(b"\n") {
                continue;
            }
            match std::mem::take(&mut line).strip_prefix(b"data:").map(serde_json::from_slice::<Value>).transpose()? {
                // Progress that the client is too slow for is not worth waiting on.
                Some(event) if event.get("method").is_some() => drop(notifier.try_send(event.to_string())),
                Some(reply) => return Ok(reply),
                None => {}
            }
        }
    }
    bail!(daemon.broke_off("its events ended with no reply"))
}
