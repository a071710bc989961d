//! Speaking to a running daemon, so that the token never crosses a network in clear.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use awc::error::{ConnectError, SendRequestError};
use awc::http::{Method, StatusCode};
use awc::{ClientRequest, ClientResponse};
use clap::Args;
use fleetmind_actors::mesh::request_to;
use fleetmind_actors::token::{Token, tls_for_caller};
use rustls::RootCertStore;
use serde_json::{Map, Value, json};
use url::{Host, Url};

use crate::config::settings::{Settings, is_exposed};
use crate::platform::token::{self, FoundToken};

/// This holds the largest result twice: once as JSON, and once more escaped as text.
pub const MAX_REPLY_BYTES: usize = 4 << 20;
/// This is added to a call's deadline, so that the daemon's own report of a timeout arrives first.
const TRANSIT_MARGIN: Duration = Duration::from_secs(5);

/// At its first handshake a node derives its keys, which on a starved host is slow. Each exchange has its own deadline.
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(300);

/// A response whose body is still to be read.
pub type Response = ClientResponse<actix_http::BoxedPayloadStream>;

/// This flag counts only when it is typed. A setting for this host's own daemon says nothing about the network path to
/// another.
#[derive(Args)]
pub struct Encryption {
    /// Keep an http:// URL of another machine in clear, as for a proxy or over a VPN
    #[arg(long)]
    pub allow_plain_http: bool,
}

/// The MCP endpoint, given that endpoint, the console's address or the daemon's.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let mut url = Url::parse(&text).map_err(|error| error.to_string())?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("write a URL such as http://127.0.0.1:8765".to_owned());
    }
    let path = url.path().trim_end_matches('/');
    let prefix = ["/mcp", "/ui"].iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path);
    url.set_path(&format!("{prefix}/mcp"));
    url.set_fragment(None);
    Ok(url)
}

/// The MCP endpoint of the daemon that these settings would start.
pub fn own_url(settings: &Settings) -> Result<Url> {
    Ok(Url::parse(&settings.local_url(SocketAddr::new(settings.listen.bind, settings.listen.port)))?)
}

/// Whether a request to the URL would leave this machine in plain HTTP.
pub fn is_in_clear(url: &Url) -> bool {
    url.scheme() == "http" && is_off_loopback(url)
}

fn is_off_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => is_exposed(address.into()) && !address.is_unspecified(),
        Some(Host::Ipv6(address)) => is_exposed(address.into()) && !address.is_unspecified(),
        _ => url.domain() != Some("localhost"),
    }
}

/// The same URL with https. The port stays, since a daemon takes both on one port.
pub fn in_tls(url: &Url) -> Url {
    let mut secured = url.clone();
    // Neither call can fail for an HTTP URL.
    let _ = secured.set_scheme("https").and_then(|()| secured.set_port(url.port_or_known_default()));
    secured
}

/// What the other end must prove before it is sent the token.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    Nothing,
    /// The other end must prove that it has the same token.
    Token,
    /// The other end must have the same token, or a certificate for its name that the system or `SSL_CERT_FILE` trusts.
    TokenOrName,
}

impl Proof {
    pub fn for_url(url: &Url, allow_plain_http: bool) -> Self {
        match url.scheme() {
            "https" => Self::TokenOrName,
            _ if is_in_clear(url) && !allow_plain_http => Self::Token,
            _ => Self::Nothing,
        }
    }
}

pub fn find_token(settings: &Settings) -> Result<FoundToken> {
    token::find(settings)?.context("there is no token; set FLEETMIND_TOKEN to the daemon's")
}

/// The client token for the daemon at `url`, or for this host's. No token is created for another machine, which would
/// not know it.
pub fn client_token(settings: &Settings, url: Option<&Url>) -> Result<Token> {
    if url.is_some_and(is_off_loopback) {
        find_token(settings)?;
    }
    token::for_clients(settings)
}

pub struct Daemon {
    /// The URL as it was given, for messages. Requests may use its https form.
    url: Url,
    proof: Proof,
    found: FoundToken,
    client: awc::Client,
}

impl Daemon {
    /// Prepares the client, and does not connect yet.
    pub async fn new(url: Url, proof: Proof, found: FoundToken) -> Result<Self> {
        let token = found.token.clone();
        let derive = move || {
            let mut others = RootCertStore::empty();
            if proof == Proof::TokenOrName {
                others.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            tls_for_caller(&token, others).map_err(|error| anyhow!(error))
        };
        let mut connector = awc::Connector::new().handshake_timeout(LONGEST_HANDSHAKE);
        if proof != Proof::Nothing {
            connector = connector.rustls_0_23(tokio::task::spawn_blocking(derive).await??);
        }
        let client = awc::Client::builder().connector(connector).disable_redirects().disable_timeout().finish();
        Ok(Self { url, proof, found, client })
    }

    /// A client for another daemon that has the same token.
    pub fn at(&self, url: Url) -> Self {
        Self { url, proof: self.proof, found: self.found.clone(), client: self.client.clone() }
    }

    /// `route` is relative, so that it holds behind a proxy that adds a prefix.
    pub fn request(&self, method: Method, route: &str) -> Result<ClientRequest> {
        let mut url = self.url.join(route)?;
        url.set_query(self.url.query());
        let url = if self.proof == Proof::Token { in_tls(&url) } else { url };
        Ok(request_to(&self.client, method, url.as_str()).bearer_auth(self.found.token.expose()).no_decompress())
    }

    pub async fn send(&self, request: ClientRequest, body: Option<&Value>) -> Result<Response> {
        let request = request.freeze().map_err(|error| anyhow!("cannot ask {}: {error}", self.url))?;
        let send = || body.map_or_else(|| request.send(), |body| request.send_json(body));
        let sent = match send().await {
            // A kept connection may have died with the daemon's last process. Sending again is safe, since no call
            // changes anything, and an order that is given twice does no more than once.
            Err(
                SendRequestError::Send(_)
                | SendRequestError::Response(_)
                | SendRequestError::Connect(ConnectError::Disconnected),
            ) => send().await,
            sent => sent,
        };
        let response = sent.map_err(|error| self.unreachable(&error))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            bail!("{} refused the token in {}; set FLEETMIND_TOKEN to that daemon's", self.url, self.found.place);
        }
        Ok(response)
    }

    fn unreachable(&self, error: &SendRequestError) -> anyhow::Error {
        let (url, place) = (&self.url, &self.found.place);
        let SendRequestError::Connect(ConnectError::Io(cause)) = error else {
            return anyhow!("cannot reach {url}: {error}");
        };
        let in_handshake = cause.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
        let hung_up = matches!(cause.kind(), std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::ConnectionReset);
        match (in_handshake, self.proof) {
            (Some(rustls::Error::InvalidCertificate(_)), Proof::Token) => {
                anyhow!(
                    "{url} does not have the token in {place}, so that was not sent; set FLEETMIND_TOKEN to that daemon's"
                )
            }
            (Some(why @ rustls::Error::InvalidCertificate(_)), _) => anyhow!(
                "{url} has neither the token in {place} nor a certificate that this machine trusts ({why}); set \
                 FLEETMIND_TOKEN to that daemon's, or SSL_CERT_FILE to its proxy's authority"
            ),
            (_, Proof::Token) if hung_up || in_handshake.is_some() => anyhow!(
                "{url} does not speak TLS ({cause}), so the token was not sent. If it is an older FleetMind, upgrade it. \
                 Where the way to it is safe, as over a VPN, add --allow-plain-http"
            ),
            _ => anyhow!("cannot reach {url}: {error}"),
        }
    }

    pub fn broke_off(&self, error: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{} broke off: {error}", self.url)
    }

    pub async fn body(&self, response: &mut Response) -> Result<Vec<u8>> {
        Ok(response.body().limit(MAX_REPLY_BYTES).await.map_err(|error| self.broke_off(error))?.into())
    }

    /// Why a reply holds no result.
    pub fn refusal(&self, status: StatusCode, reply: &Value) -> anyhow::Error {
        let reasons = [&reply["result"]["content"][0]["text"], &reply["error"]["message"], &reply["error"]];
        match reasons.into_iter().find_map(Value::as_str) {
            Some(reason) => anyhow!("{reason}"),
            None => anyhow!("{} answered {status}, and not as FleetMind would", self.url),
        }
    }

    pub async fn with_timeout<T>(&self, timeout: Duration, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        let timed = tokio::time::timeout(timeout, exchange).await;
        timed.map_err(|_| anyhow!("{} did not answer within {timeout:?}", self.url))?
    }

    pub async fn get(&self, route: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.exchange(Method::GET, route, None, timeout).await
    }

    pub async fn post(&self, route: &str, body: &Value, timeout: Duration) -> Result<Vec<u8>> {
        self.exchange(Method::POST, route, Some(body), timeout).await
    }

    async fn exchange(&self, method: Method, route: &str, body: Option<&Value>, timeout: Duration) -> Result<Vec<u8>> {
        self.with_timeout(timeout, async {
            let mut response = self.send(self.request(method, route)?, body).await?;
            let body = self.body(&mut response).await?;
            match response.status() {
                StatusCode::OK => Ok(body),
                status => Err(self.refusal(status, &serde_json::from_slice(&body).unwrap_or_default())),
            }
        })
        .await
    }

    pub async fn call(&self, tool: &str, arguments: Map<String, Value>, call_timeout: Duration) -> Result<Value> {
        let params = json!({"name": tool, "arguments": arguments});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        self.with_timeout(reply_timeout(&message, call_timeout), async {
            let mut response = self.send(self.request(Method::POST, "mcp")?, Some(&message)).await?;
            let reply: Value = serde_json::from_slice(&self.body(&mut response).await?).unwrap_or_default();
            reply["result"].get("structuredContent").cloned().ok_or_else(|| self.refusal(response.status(), &reply))
        })
        .await
    }
}

/// How long the reply to a message may take.
pub fn reply_timeout(message: &Value, call_timeout: Duration) -> Duration {
    let asked = message["params"]["arguments"]["timeout_seconds"].as_f64();
    asked.and_then(|seconds| Duration::try_from_secs_f64(seconds.min(300.0)).ok()).unwrap_or(call_timeout)
        + TRANSIT_MARGIN
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_of_a_daemon_gives_its_endpoint() {
        for (typed, endpoint) in [
            ("node1:8765", "http://node1:8765/mcp"),
            ("https://ops.example.org/ops/fm/", "https://ops.example.org/ops/fm/mcp"),
            ("https://ops.example.org/ops/fm/mcp/", "https://ops.example.org/ops/fm/mcp"),
            ("https://node1:8765/ui/#token=fmc_1", "https://node1:8765/mcp"),
        ] {
            assert_eq!(parse_url(typed).unwrap().as_str(), endpoint);
        }
    }

    #[test]
    fn only_this_machine_is_reached_in_plain_http() {
        for (typed, secured) in [
            ("127.0.0.1:8765", None),
            ("LOCALHOST:8765", None),
            ("[::1]:8765", None),
            ("0.0.0.0:8765", None),
            ("localhost.example.org:8765", Some("https://localhost.example.org:8765/mcp")),
            ("192.0.2.10", Some("https://192.0.2.10:80/mcp")),
            ("[2001:db8::1]:443", Some("https://[2001:db8::1]/mcp")),
        ] {
            let url = parse_url(typed).unwrap();
            assert_eq!(is_in_clear(&url).then(|| in_tls(&url).to_string()).as_deref(), secured, "{typed}");
        }
    }
}
