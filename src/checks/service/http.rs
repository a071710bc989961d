use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::network::{Connection, Stream};
use super::tls::{Tls, TlsFiles, Verify};
use super::{Address, Attempt, Identity, Probed, Service, Unmeasured, greeting};
use crate::answer::Status;
use crate::checks::module::{About, Settings};
use crate::text::redact;

const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Http {
    /// Each gets one GET.
    targets: Vec<Target>,
    #[serde(flatten)]
    files: TlsFiles,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// http:// or https://. A user and password in it are sent as basic authentication.
    url: Link,
    /// What findings call it. Without one, the URL less its user, password and query.
    name: Option<String>,
    /// Any other is BAD. Redirects within the host are followed, unless this is one.
    #[serde(default = "ok")]
    #[schemars(range(min = 100, max = 599))]
    expect_status: u16,
    /// A slower answer is WARN.
    max_latency_ms: Option<u32>,
    /// Text that must be in the first MiB of the body.
    expect_body: Option<String>,
    /// Send the URL's login, or a token in its query, to another machine even without TLS, as over a VPN.
    #[serde(default)]
    allow_cleartext_password: bool,
}

fn ok() -> u16 {
    200
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
struct Link {
    url: Url,
    address: Address,
}

impl Link {
    fn of(url: Url) -> Option<Self> {
        let address = Address::new(url.host_str()?, url.port_or_known_default()).ok()?;
        matches!(url.scheme(), "http" | "https").then_some(Self { url, address })
    }

    /// The header for a request to `url`. A login goes only to its own origin.
    fn authorization(&self, url: &Url) -> Option<String> {
        let login = format!("{}:{}", self.url.username(), self.url.password().unwrap_or_default());
        let is_sent = login != ":" && url.origin() == self.url.origin();
        is_sent.then(|| format!("Basic {}", STANDARD.encode(Vec::from_iter(percent_decode_str(&login)))))
    }

    /// Whether a request to `url` carries this link's credentials. A redirect may repeat the query.
    fn has_credentials_in(&self, url: &Url) -> bool {
        let holds_token = |url: &Url| redact::holds_secret(&url[Position::BeforeHost..Position::AfterQuery]);
        self.authorization(url).is_some() || (holds_token(&self.url) && holds_token(url))
    }
}

impl TryFrom<String> for Link {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Url::parse(&text).ok().and_then(Self::of).ok_or("write a URL that begins with http:// or https://")
    }
}

impl From<Link> for String {
    fn from(link: Link) -> Self {
        link.url.origin().ascii_serialization() + link.url.path()
    }
}

impl Settings for Http {
    const ABOUT: &'static About = &About {
        name: "http",
        summary: "Whether URLs answer a GET with the expected status and text, and how fast.",
        symptoms: &[
            "BAD: another status, a body without the text, or a certificate that does not verify.",
            "WARN: the answer took longer than max_latency_ms.",
            "ERROR: no connection, no answer, or credentials that would cross a network in clear.",
        ],
        needs: "A route to each target; no proxy is used. Credentials or a client certificate only if the URL wants them.",
        grant: None,
    };
}

impl Service for Http {
    type Target = Target;
    type Prepared = Tls;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn identify(&self, target: &Target) -> Identity {
        Identity { label: target.url.clone().into(), ..Identity::at(&target.url.address, target.name.as_ref()) }
    }

    fn prepare(&self) -> Result<Tls, Unmeasured> {
        self.files.load(Verify::ChainAndName)
    }

    async fn probe(&self, tls: &Tls, target: &Target, attempt: Attempt<'_>) -> Probed {
        let (started, expected, mut link) = (Instant::now(), target.expect_status, target.url.clone());
        let bad = |message: String| Ok(vec![attempt.about("response").is(Status::Bad, message)]);
        for _ in 0..=MAX_REDIRECTS {
            let Connection { mut stream, is_local, .. } = greeting::connect(attempt.network, &link.address).await?;
            if link.url.scheme() == "https" {
                stream = match tls.handshake(stream, &link.address.host).await.or_outcome(attempt) {
                    Ok(stream) => stream,
                    Err(outcome) => return outcome,
                };
            } else if !is_local && !target.allow_cleartext_password && target.url.has_credentials_in(&link.url) {
                let remedy =
                    if target.url.url.scheme() == "https" { "fix its redirect to plain HTTP" } else { "use https" };
                let why = format!(
                    "the URL's credentials were not sent, since they would cross the network in clear; \
                     {remedy}, or give the target `allow_cleartext_password: true` to send them so"
                );
                return Ok(vec![attempt.about("reachability").unmeasured(why)]);
            }
            let response = get(stream, &link.url, target.url.authorization(&link.url)).await?;
            let (status, took) = (response.status(), started.elapsed());
            if status != expected {
                let location =
                    response.headers().get(header::LOCATION).filter(|_| status.is_redirection() && expected / 100 != 3);
                match location.and_then(|location| Link::of(link.url.join(location.to_str().ok()?).ok()?)) {
                    Some(next) if next.address.host == link.address.host => link = next,
                    // Only the config may name a host.
                    Some(next) => {
                        return bad(format!(
                            "it answered {status}, not {expected}; its redirect to {} is not followed",
                            next.address.host
                        ));
                    }
                    None => return bad(format!("it answered {status}, not {expected}")),
                }
            } else if holds(response.into_body(), target.expect_body.as_deref().unwrap_or_default().as_bytes()).await? {
                return Ok(vec![attempt.timed(
                    "response",
                    &format!("it answered {status}"),
                    took,
                    target.max_latency_ms,
                )]);
            } else {
                return bad(format!("it answered {status}, but without the text of expect_body"));
            }
        }
        bad(format!("it redirects more than {MAX_REDIRECTS} times"))
    }
}

async fn get(
    stream: Box<dyn Stream>,
    url: &Url,
    authorization: Option<String>,
) -> Result<Response<Incoming>, Unmeasured> {
    let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(header::USER_AGENT, concat!("fleetmind/", env!("CARGO_PKG_VERSION")))
        .header(header::ACCEPT, "*/*")
        .header(header::CONNECTION, "close");
    if let Some(authorization) = authorization {
        request = request.header(header::AUTHORIZATION, authorization);
    }
    let request =
        request.body(Empty::<Bytes>::new()).map_err(|error| Unmeasured::because("cannot make the request", &error))?;
    let failed = |error| Unmeasured::because("no HTTP answer", &error);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(failed)
}

/// It stops at the text, so a stream that never ends can be checked too.
async fn holds(mut body: Incoming, text: &[u8]) -> Result<bool, Unmeasured> {
    let (mut recent, mut received) = (Vec::new(), 0);
    while !text.is_empty() && memchr::memmem::find(&recent, text).is_none() {
        let Some(frame) = body.frame().await.filter(|_| received < MAX_BODY_BYTES) else { return Ok(false) };
        let data =
            frame.map_err(|error| Unmeasured::because("the body broke off", &error))?.into_data().unwrap_or_default();
        recent.drain(..recent.len().saturating_sub(text.len()));
        recent.extend(&data);
        received += data.len();
    }
    Ok(true)
}
