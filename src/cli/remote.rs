//! Calling a tool on a running daemon.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fleetmind_actors::mesh::crypto_provider;
use serde_json::{Map, Value, json};
use url::Url;

use crate::runtime;
use crate::settings::{Settings, token};

/// A result at its largest, once as JSON and once more escaped as text.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// So that the daemon's own account of a missed deadline arrives first.
const TRANSIT: Duration = Duration::from_secs(5);

/// The MCP endpoint, from that or from the daemon's bare address.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let mut url = Url::parse(&text).map_err(|error| error.to_string())?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("write a URL such as http://127.0.0.1:8765".to_owned());
    }
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    Ok(url)
}

/// `SSL_CERT_FILE` names other authorities.
fn trusting_the_system() -> Result<Arc<rustls::ClientConfig>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder = rustls::ClientConfig::builder_with_provider(crypto_provider());
    Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth()))
}

pub fn call(settings: &Settings, url: &Url, tool: &str, arguments: Map<String, Value>) -> Result<Value> {
    let tls = (url.scheme() == "https").then(trusting_the_system).transpose()?;
    let asked = arguments
        .get("timeout_seconds")
        .and_then(Value::as_f64)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds.min(300.0)).ok());
    let found = token::find(settings)?.context("there is no token; set FLEETMIND_TOKEN to the daemon's")?;
    let request =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
    let exchange = async {
        let connector = tls.into_iter().fold(awc::Connector::new(), awc::Connector::rustls_0_23);
        let client = awc::Client::builder().connector(connector).disable_redirects().disable_timeout().finish();
        let sent = client.post(url.as_str()).bearer_auth(found.token.expose()).send_json(&request).await;
        let mut response = sent.map_err(|error| anyhow!("cannot reach {url}: {error}"))?;
        let body = response.body().limit(MAX_REPLY_BYTES).await.map_err(|error| anyhow!("{url} broke off: {error}"))?;
        anyhow::Ok((response.status(), serde_json::from_slice::<Value>(&body).unwrap_or_default()))
    };
    let patience = asked.unwrap_or(settings.calls.call_timeout) + TRANSIT;
    let timed = runtime::block_on(async { tokio::time::timeout(patience, exchange).await })?;
    let (status, reply) = timed.map_err(|_| anyhow!("{url} did not answer within {patience:?}"))??;
    if status == awc::http::StatusCode::UNAUTHORIZED {
        bail!("{url} refused the token in {}; set FLEETMIND_TOKEN to that daemon's", found.place);
    }
    if let Some(result) = reply["result"].get("structuredContent") {
        return Ok(result.clone());
    }
    let reasons = [&reply["result"]["content"][0]["text"], &reply["error"]["message"], &reply["error"]];
    match reasons.into_iter().find_map(Value::as_str) {
        Some(reason) => bail!("{reason}"),
        None => bail!("{url} answered {status}, and not as an MCP server would"),
    }
}
