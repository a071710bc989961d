//! Requests to one other node: HTTP/1.1 in mutual TLS, on kept-alive connections.

use std::net::SocketAddr;
use std::time::Duration;

use awc::error::{ConnectError, PayloadError, SendRequestError};
use awc::http::{Method, StatusCode, header};
use tokio::sync::OnceCell;
use url::{Host, Url};

use super::client_cache::ClientCache;
use super::tls::PeerTls;
use crate::fleet::{LinkError, MAX_REPLY_BYTES, Reply};
use crate::supervisor::ActorRef;
use crate::token::{GetPeerTls, TokenKeeper};

/// How long an idle connection is kept. It is shorter than the server's keep-alive, so that the server never closes a
/// connection just as it is reused.
const KEEP_ALIVE: Duration = Duration::from_secs(100);
/// This turns awc's timeouts off, because callers set their own deadlines.
const NEVER: Duration = Duration::from_secs(365 * 86_400);

pub(super) struct Dialler {
    tokens: ActorRef<TokenKeeper>,
    tls: OnceCell<PeerTls>,
    /// Each address has its own client. awc checks a kept connection only when its address is dialled again, so one
    /// shared client would keep its connections to nodes that have gone for good.
    clients: ClientCache<awc::Client>,
}

impl Dialler {
    pub fn new(tokens: ActorRef<TokenKeeper>) -> Self {
        Self { tokens, tls: OnceCell::new(), clients: ClientCache::new(KEEP_ALIVE) }
    }

    async fn client(&self, address: &str) -> Result<awc::Client, LinkError> {
        let derive = async || self.tokens.ask(GetPeerTls).await.map_err(|error| error.to_string())?;
        let tls = self.tls.get_or_try_init(derive).await.map_err(LinkError::Unreachable)?;
        Ok(self.clients.get(address, || {
            let connector =
                awc::Connector::new().rustls_0_23(tls.client.clone()).timeout(NEVER).handshake_timeout(NEVER);
            let builder = awc::Client::builder().connector(connector.conn_keep_alive(KEEP_ALIVE).conn_lifetime(NEVER));
            builder.disable_redirects().disable_timeout().no_default_headers().finish()
        }))
    }

    /// Sends an HTTP POST, with no deadline. Dropping the future cancels the request at both ends.
    pub async fn post(&self, url: &str, path: &str, body: Vec<u8>) -> Reply {
        // Advertised URLs say `http`, because other clients of the port may use that. Peers always use TLS.
        let address = authority(url);
        let (url, client) = (format!("https://{address}{path}"), self.client(&address).await?);
        let send = || request_to(&client, Method::POST, &url).content_type("application/json").send_body(body.clone());
        let sent = match send().await {
            // The request is tried once more, because a kept connection may have died when the peer restarted.
            Err(
                SendRequestError::Send(_)
                | SendRequestError::Response(_)
                | SendRequestError::Connect(ConnectError::Disconnected),
            ) => send().await,
            sent => sent,
        };
        let mut response = sent.map_err(unreachable)?;
        let reply = response.body().limit(MAX_REPLY_BYTES).await.map_err(|error| match error {
            PayloadError::Overflow => LinkError::too_large(),
            error => LinkError::Unreachable(format!("its reply broke off: {error}")),
        })?;
        match response.status() {
            StatusCode::OK => Ok(reply.into()),
            StatusCode::SERVICE_UNAVAILABLE => Err(LinkError::Busy),
            status => Err(LinkError::BadReply(format!("it answered HTTP {status}"))),
        }
    }
}

/// Builds a request, and works around a fault in awc: it passes an IPv6 address to TLS with its brackets, which is not
/// a valid server name. Such a URL gets a placeholder name, which is never looked up.
pub fn request_to(client: &awc::Client, method: Method, url: &str) -> awc::ClientRequest {
    let with_stand_in = || {
        let mut url = Url::parse(url).ok().filter(|url| url.scheme() == "https")?;
        let Host::Ipv6(address) = url.host()? else { return None };
        let (address, authority) =
            (SocketAddr::from((address, url.port_or_known_default()?)), url.authority().to_owned());
        // awc pools connections by name, so each address needs its own name.
        url.set_host(Some(&format!("ip{}.invalid", address.ip().to_string().replace([':', '.'], "x")))).ok()?;
        Some(client.request(method.clone(), url.as_str()).address(address).insert_header((header::HOST, authority)))
    };
    with_stand_in().unwrap_or_else(|| client.request(method.clone(), url))
}

/// Returns the URL's host and port. Port 80 is written out, because the default would change once the scheme becomes
/// `https`.
fn authority(url: &str) -> String {
    let (scheme, authority) = url.split_once("://").unwrap_or(("http", url));
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port || scheme == "https" { authority.to_owned() } else { format!("{authority}:80") }
}

fn unreachable(error: SendRequestError) -> LinkError {
    let text = match &error {
        SendRequestError::Connect(error) => error.to_string(),
        error => error.to_string(),
    };
    LinkError::Unreachable(match text.contains("certificate") || text.contains("UnknownCA") {
        true => "unreachable: it does not have this fleet's token".to_owned(),
        false => format!("unreachable: {text}"),
    })
}
