//! Which revision of the protocol a request speaks. Each request says so itself: there is no session to remember.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::message::{HEADER_MISMATCH, INVALID_PARAMS, Request, RpcError, UNSUPPORTED_VERSION};
use crate::config::settings::ToolSet;
use crate::text::suggest::excerpt;

const MODERN: &str = "2026-07-28";
pub(super) const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", BATCHING, "2024-11-05"];
/// The only revision with batches, and the one that a request with no version header speaks.
const BATCHING: &str = "2025-03-26";

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

/// `MCP-Protocol-Version`, `Mcp-Method` and `Mcp-Name`. stdio has none of these.
#[derive(Debug, Default)]
pub struct Headers {
    pub version: Option<String>,
    pub method: Option<String>,
    pub name: Option<String>,
    /// From `?tools=` in the URL.
    pub tools: Option<ToolSet>,
}

impl Headers {
    /// The headers that a message from stdio needs in order to mean the same over HTTP.
    pub fn for_message(message: &Value) -> Self {
        if Revision::of(message, None) == Revision::Legacy {
            return Self::default();
        }
        let plain = |text: &Value| {
            text.as_str().filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic())).map(str::to_owned)
        };
        let name = &message["params"]["name"];
        let encoded = || name.as_str().map(|name| format!("=?base64?{}?=", BASE64_STANDARD.encode(name)));
        Self {
            version: plain(&message["params"]["_meta"][VERSION_KEY]),
            method: plain(&message["method"]),
            name: plain(name).or_else(encoded),
            tools: None,
        }
    }
}

/// Whether a request speaks the modern revision, or one of the older ones that begin with `initialize`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Revision {
    Modern,
    Legacy,
}

pub(super) fn supported_versions() -> Vec<&'static str> {
    [MODERN].into_iter().chain(LEGACY).collect()
}

fn header_version(headers: Option<&Headers>) -> Option<&str> {
    headers?.version.as_deref()
}

/// A client sends the version header once it has negotiated a revision.
pub(super) fn has_negotiated(headers: Option<&Headers>) -> bool {
    header_version(headers).is_some()
}

pub(super) fn allows_batches(headers: Option<&Headers>) -> bool {
    header_version(headers).is_none_or(|version| version == BATCHING)
}

impl Revision {
    /// Legacy clients send `_meta` too, for progress, so only the version in it counts.
    pub fn of(message: &Value, headers: Option<&Headers>) -> Self {
        let names_newer_version =
            message["params"]["_meta"].get(VERSION_KEY).is_some_and(|tag| LEGACY.iter().all(|old| tag != old));
        let is_modern =
            names_newer_version || header_version(headers) == Some(MODERN) || message["method"] == "server/discover";
        if is_modern { Self::Modern } else { Self::Legacy }
    }

    /// The order of these checks is part of the protocol.
    pub fn check(self, request: &Request, headers: Option<&Headers>) -> Result<(), RpcError> {
        if self == Self::Legacy {
            return header_version(headers).map_or(Ok(()), check_supported);
        }
        let meta = request.params.get("_meta").unwrap_or(&Value::Null);
        let Some(version) = meta[VERSION_KEY].as_str().filter(|_| meta[CAPABILITIES_KEY].is_object()) else {
            let why = format!("params._meta must hold {VERSION_KEY} and {CAPABILITIES_KEY}");
            return Err(RpcError::bad_request(INVALID_PARAMS, why));
        };
        let Some(headers) = headers else { return check_supported(version) };
        check_header("MCP-Protocol-Version", headers.version.as_deref(), version)?;
        check_supported(version)?;
        check_header("Mcp-Method", headers.method.as_deref(), &request.method)?;
        match request.params.get("name").and_then(Value::as_str).filter(|_| request.method == "tools/call") {
            Some(name) => check_header("Mcp-Name", headers.name.as_deref().and_then(decoded).as_deref(), name),
            None => Ok(()),
        }
    }
}

fn check_supported(version: &str) -> Result<(), RpcError> {
    if supported_versions().contains(&version) {
        return Ok(());
    }
    let mut error = RpcError::bad_request(UNSUPPORTED_VERSION, "unsupported protocol version");
    error.data = Some(Box::new(json!({"supported": supported_versions(), "requested": excerpt(version)})));
    Err(error)
}

fn check_header(name: &str, value: Option<&str>, in_body: &str) -> Result<(), RpcError> {
    if value == Some(in_body) {
        return Ok(());
    }
    let why = format!("the {name} header must be `{}`, as in the body", excerpt(in_body));
    Err(RpcError::bad_request(HEADER_MISMATCH, why))
}

fn decoded(value: &str) -> Option<String> {
    match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.to_owned()),
    }
}
