//! Whether URLs answer a GET with the expected status and text, and how fast.

mod body;

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::Empty;
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use crate::answer::Status;
use crate::checks::kit::network::{Connection, Stream};
use crate::checks::kit::tls::{Tls, TlsFiles, Verify};
use crate::checks::kit::{
    About, Access, Address, Attempt, Finding, Identify, Identity, ProbeError, ServiceCheck, TargetName, Unmeasured,
    connect,
};
use crate::platform::sources;
use crate::text::redact;

const MAX_REDIRECTS: usize = 10;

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
    url: HttpUrl,
    /// What findings call it. Without one, the URL less its user, password and query.
    name: Option<String>,
    /// Any other is BAD. Redirects within the host are followed, unless this is one.
    #[serde(default = "ok")]
    #[schemars(range(min = 100, max = 599))]
    expect_status: u16,
    /// A slower answer is WARN.
    max_latency_ms: Option<u32>,
    /// Text that must be in the first MiB of the body, once gzip or deflate is undone.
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
struct HttpUrl {
    url: Url,
    address: Address,
}

impl HttpUrl {
    fn of(url: Url) -> Option<Self> {
        let address = Address::new(url.host_str()?, url.port_or_known_default()).ok()?;
        matches!(url.scheme(), "http" | "https").then_some(Self { url, address })
    }

    /// The Authorization header for a request to `url`. A login goes only to its own origin.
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

impl TryFrom<String> for HttpUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Url::parse(&text).ok().and_then(Self::of).ok_or("write a URL that begins with http:// or https://")
    }
}

impl From<HttpUrl> for String {
    fn from(link: HttpUrl) -> Self {
        link.url.origin().ascii_serialization() + link.url.path()
    }
}

impl Identify for Target {
    fn identity(&self) -> Identity {
        Identity { label: self.url.clone().into(), ..Identity::at(&self.url.address, self.name.as_ref()) }
    }
}

/// The last response, after any redirects that were followed.
pub enum Snapshot {
    ExpectedStatus { status: StatusCode, took: Duration, has_text: bool },
    OtherStatus { status: StatusCode, redirect_host: Option<String> },
    TooManyRedirects,
}

impl ServiceCheck for Http {
    const ABOUT: &'static About = &About {
        name: "http",
        summary: "Whether URLs answer a GET with the expected status and text, and how fast.",
        symptoms: &[
            "BAD: another status, a body without the text, or a certificate that does not verify.",
            "WARN: the answer took longer than max_latency_ms.",
            "ERROR: no connection, no answer, a body that cannot be unpacked, or credentials that would cross a network in clear.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access = Access {
        needs: "A route to each target; no proxy is used. Credentials or a client certificate only if the URL wants them.",
        grant: None,
    };
    type Target = Target;
    type Prepared = Tls;
    type Snapshot = Snapshot;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn prepare(&self) -> Result<Tls, Unmeasured> {
        self.files.load(Verify::ChainAndName)
    }

    async fn observe(&self, tls: &Tls, target: &Target, attempt: Attempt<'_>) -> Result<Snapshot, ProbeError> {
        let (mut took, mut link) = (Duration::ZERO, target.url.clone());
        for _ in 0..=MAX_REDIRECTS {
            let started = Instant::now();
            let stream = open(tls, target, &link, attempt).await?;
            let response = get(stream, &link.url, target.url.authorization(&link.url)).await?;
            took += started.elapsed();
            let status = response.status();
            if status == target.expect_status {
                let (head, mut rest) = response.into_parts();
                let text = target.expect_body.as_deref().unwrap_or_default();
                let has_text = text.is_empty() || body::contains(&head.headers, &mut rest, text).await?;
                body::finish(rest, attempt.deadline).await;
                return Ok(Snapshot::ExpectedStatus { status, took, has_text });
            }
            let follows = status.is_redirection() && target.expect_status / 100 != 3;
            let location = response.headers().get(header::LOCATION).filter(|_| follows).cloned();
            body::finish(response.into_body(), attempt.deadline).await;
            match location.and_then(|location| HttpUrl::of(link.url.join(location.to_str().ok()?).ok()?)) {
                // Only the config may name a host, so a redirect to another is not followed.
                Some(next) if next.address.host == link.address.host => link = next,
                next => return Ok(Snapshot::OtherStatus { status, redirect_host: next.map(|next| next.address.host) }),
            }
        }
        Ok(Snapshot::TooManyRedirects)
    }

    fn judge(&self, snapshot: &Snapshot, target: &Target, target_name: TargetName) -> Vec<Finding> {
        let expected = target.expect_status;
        let fault = match snapshot {
            Snapshot::ExpectedStatus { status, took, has_text: true } => {
                return vec![target_name.latency(
                    "response",
                    &format!("it answered {status}"),
                    *took,
                    target.max_latency_ms,
                )];
            }
            Snapshot::ExpectedStatus { status, .. } => {
                format!("it answered {status}, but without the text of expect_body")
            }
            Snapshot::OtherStatus { status, redirect_host: None } => format!("it answered {status}, not {expected}"),
            Snapshot::OtherStatus { status, redirect_host: Some(host) } => {
                format!("it answered {status}, not {expected}; its redirect to {host} is not followed")
            }
            Snapshot::TooManyRedirects => format!("it redirects more than {MAX_REDIRECTS} times"),
        };
        vec![target_name.about("response").is(Status::Bad, fault)]
    }
}

/// Connects for a request to `link`, which is the target's URL or one that it redirects to.
async fn open(tls: &Tls, target: &Target, link: &HttpUrl, attempt: Attempt<'_>) -> Result<Box<dyn Stream>, ProbeError> {
    let Connection { stream, is_local, .. } = connect::client_first(attempt.network, &link.address).await?;
    if link.url.scheme() == "https" {
        return tls.handshake(stream, &link.address.host).await.into_stream();
    }
    if !is_local && !target.allow_cleartext_password && target.url.has_credentials_in(&link.url) {
        let remedy = if target.url.url.scheme() == "https" { "fix its redirect to plain HTTP" } else { "use https" };
        return Err(ProbeError::permanent(format!(
            "the URL's credentials were not sent, since they would cross the network in clear; \
             {remedy}, or give the target `allow_cleartext_password: true` to send them so"
        )));
    }
    Ok(stream)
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
        .header(header::ACCEPT_ENCODING, "identity")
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
