//! Where the broker is, and how to connect to it.

use std::error::Error;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::{
    Auth, AuthError, Client, ClientError, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr,
};
use percent_encoding::percent_decode_str;
use tokio::sync::mpsc;
use url::Url;

use super::credentials::{self, Credentials};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// Three unanswered pings end a connection.
const PING_PERIODS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
const SEND_QUEUE_LENGTH: usize = 64;
const EVENT_QUEUE_LENGTH: usize = 16;

/// A server's URL, and the user and password, or the token, that were written in it.
#[derive(Clone)]
pub struct ServerUrl {
    address: ServerAddr,
    login: Option<(String, Option<String>)>,
}

impl std::fmt::Debug for ServerUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}", self.address.clone().into_inner())
    }
}

impl ServerUrl {
    fn is_in_clear(&self) -> bool {
        let host = self.address.host().trim_matches(['[', ']']);
        let is_local =
            host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        !self.address.tls_required() && !is_local
    }
}

impl std::str::FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const ADVICE: &str = "write a URL such as nats://192.0.2.10:4222 or tls://nats.example.org; in a password, write , / and # as %2C, %2F and %23";
        let mut url: Url = text.trim().parse::<ServerAddr>().map_err(|_| ADVICE)?.into_inner();
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = Some((decoded(url.username()), url.password().map(decoded))).filter(|(user, _)| !user.is_empty());
        url.set_username("").and(url.set_password(None)).map_err(|()| ADVICE)?;
        let is_plain = matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
        let address = ServerAddr::from_url(url).ok().filter(|address| is_plain && !address.is_websocket());
        Ok(Self { address: address.ok_or(ADVICE)?, login })
    }
}

#[derive(Clone)]
pub struct Broker {
    servers: Vec<ServerUrl>,
    /// The login that the URLs hold.
    auth: Auth,
    credentials: Option<Arc<credentials::Source>>,
    authorities: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    /// True if TLS was not asked for, but was turned on to keep the login secret.
    is_upgraded: bool,
}

impl Broker {
    pub fn at(servers: Vec<ServerUrl>) -> Result<Self, &'static str> {
        let mut logins = servers.iter().filter_map(|server| server.login.clone());
        let login = logins.next();
        if logins.any(|other| Some(other) != login) {
            return Err("the URLs hold different users or passwords, and one login serves them all");
        }
        let mut auth = Auth::new();
        match login {
            Some((user, Some(password))) => (auth.username, auth.password) = (Some(user), Some(password)),
            Some((token, None)) => auth.token = Some(token),
            None => {}
        }
        Ok(Self { servers, auth, credentials: None, authorities: None, identity: None, is_upgraded: false })
    }

    /// Turns on TLS for each server on another machine, if the login is a password or a token, which NATS sends in
    /// clear. An NKey needs no TLS, since it only signs.
    pub fn require_tls_for_login(mut self) -> Self {
        let has_login = self.servers.iter().any(|server| server.login.is_some());
        for server in self.servers.iter_mut().filter(|server| has_login && server.is_in_clear()) {
            let mut url = server.address.clone().into_inner();
            if let Some(secured) = url.set_scheme("tls").ok().and_then(|()| ServerAddr::from_url(url).ok()) {
                (server.address, self.is_upgraded) = (secured, true);
            }
        }
        self
    }

    /// Logs in with what `read` gives. It is called now, and again for each connection, and may block.
    pub fn with_credentials(
        self,
        read: impl Fn() -> Result<Credentials, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        Ok(Self { credentials: Some(Arc::new(credentials::Source::new(Box::new(read))?)), ..self })
    }

    /// Takes the paths of PEM files, which are read anew for each connection. Giving either one makes TLS required.
    pub fn with_tls(self, authorities: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>) -> Self {
        Self { authorities, identity, ..self }
    }

    pub(super) fn name(&self) -> String {
        let servers = self.servers.iter().map(|server| format!("{server:?}")).collect::<Vec<_>>().join(", ");
        let why_tls = " (in TLS, to keep its password secret, unless --nats-allow-cleartext-password)";
        servers + if self.is_upgraded { why_tls } else { "" }
    }

    fn options(&self) -> ConnectOptions {
        let (auth, credentials) = (self.auth.clone(), self.credentials.clone());
        let mut options = ConnectOptions::with_auth_callback(move |nonce| {
            let (auth, credentials) = (auth.clone(), credentials.clone());
            async move {
                let Some(credentials) = credentials else { return Ok(auth) };
                let signed = tokio::task::spawn_blocking(move || credentials.current().sign(&nonce, auth));
                signed.await.map_err(AuthError::new)?
            }
        });
        if let Some(authorities) = self.authorities.clone() {
            options = options.add_root_certificates(authorities);
        }
        if let Some((certificate, key)) = self.identity.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        // A node connects only to addresses that its operator gave. A cluster's own may lie behind NAT.
        options.name("fleetmind").ignore_discovered_servers().client_capacity(SEND_QUEUE_LENGTH)
    }
}

/// Makes the connections to a broker. The library's client tries each server once when it has lost its connection, and
/// then ends. Further tries are made here, since a client cannot change how it begins TLS.
pub(super) struct Connector {
    broker: Broker,
    heartbeat: Duration,
    /// A broker with `handshake_first` waits for TLS to begin, where any other sends its greeting first.
    is_tls_first: bool,
    /// The tries since the last connection. It is zero only before the very first.
    tries: Arc<AtomicUsize>,
}

impl Connector {
    pub fn new(broker: Broker, heartbeat: Duration) -> Self {
        Self { broker, heartbeat, is_tls_first: false, tries: Arc::default() }
    }

    /// Tries each server once, after a random wait. The events end when the client has given up.
    pub async fn connect(&mut self) -> Result<(Client, mpsc::Receiver<Event>), String> {
        let servers: Vec<ServerAddr> = self.broker.servers.iter().map(|server| server.address.clone()).collect();
        let (heartbeat, tries) = (self.heartbeat, self.tries.clone());
        let options = if self.is_tls_first { self.broker.options().tls_first() } else { self.broker.options() };
        let options = options
            .max_reconnects(servers.len())
            .ping_interval((heartbeat / 2).clamp(PING_PERIODS.0, PING_PERIODS.1))
            .reconnect_delay_callback(move |_| match tries.fetch_add(1, Ordering::Relaxed) {
                0 => Duration::ZERO,
                tries => longest_wait(tries, heartbeat).mul_f64(fastrand::f64()),
            });
        let (event_sender, events) = mpsc::channel(EVENT_QUEUE_LENGTH);
        let error = match forward_events(options, event_sender).connect(servers).await {
            Ok(client) => return Ok((client, events)),
            Err(error) => error,
        };
        // TLS from the first byte is never less safe, so it is tried whenever a broker stays silent.
        let is_wrong_way = if self.is_tls_first { is_answer_in_clear(&error) } else { is_without_greeting(&error) };
        if is_wrong_way || error.kind() == ConnectErrorKind::TimedOut {
            self.is_tls_first = !self.is_tls_first;
        }
        // The library waits before each server. For these errors it tried none, so the caller would spin.
        if matches!(error.kind(), ConnectErrorKind::Configuration | ConnectErrorKind::ServerParse) {
            tokio::time::sleep(LONGEST_BACKOFF).await;
        }
        Err(match error.source().filter(|_| error.kind() == ConnectErrorKind::Io) {
            Some(cause) => cause.to_string(),
            None => error.to_string(),
        })
    }

    pub fn note_connected(&self) {
        self.tries.store(1, Ordering::Relaxed);
    }
}

/// A broker that waits for TLS hangs up after its `tls.timeout`. The library tells that apart only in its text.
fn is_without_greeting(error: &ConnectError) -> bool {
    error.source().is_some_and(|cause| cause.to_string().starts_with("expected INFO"))
}

fn is_answer_in_clear(error: &ConnectError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidMessage(_)))
}

/// Forwards the connection's events to a channel. For a refused connection or certificate, the library's event says
/// only "IO error". That event is replaced by the real cause, which the library reveals before its next attempt.
fn forward_events(options: ConnectOptions, event_sender: mpsc::Sender<Event>) -> ConnectOptions {
    let (failure, vague) = (|why| Event::ClientError(ClientError::Other(why)), ConnectErrorKind::Io.to_string());
    let (cause_sender, vague_event) = (event_sender.clone(), failure(vague.clone()));
    let options = options.reconnect_to_server_callback(move |servers, _| {
        let cause =
            servers.iter().find_map(|server| server.last_error.as_ref()?.strip_prefix(&vague)?.strip_prefix(": "));
        cause.map(|cause| cause_sender.try_send(failure(cause.to_owned())));
        async { None }
    });
    options.event_callback(move |event| {
        let event_sender = Some(event_sender.clone()).filter(|_| event != vague_event);
        async move {
            if let Some(event_sender) = event_sender {
                event_sender.send(event).await.unwrap_or_default();
            }
        }
    })
}

/// Returns the longest wait before a reconnection. Each node waits a random part of it, so that a fleet does not come
/// back all at once. It is never over a heartbeat, so that all are back before any would be evicted.
fn longest_wait(attempt: usize, heartbeat: Duration) -> Duration {
    (FIRST_BACKOFF * (1 << (attempt.clamp(1, 16) - 1))).min(LONGEST_BACKOFF).min(heartbeat)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_up_its_login_and_never_shows_it() {
        let url: ServerUrl = " TLS://me:p%40ss@[::1]:4000/ ".parse().unwrap();
        assert_eq!(
            (format!("{url:?}"), url.login),
            ("tls://[::1]:4000/".into(), Some(("me".into(), Some("p@ss".into()))))
        );
        assert_eq!(format!("{:?}", "broker".parse::<ServerUrl>().unwrap()), "nats://broker");
        // An unescaped slash or hash in a password would make the rest of it a path or a fragment.
        for bad in ["", "http://broker", "ws://broker", "nats://me:12/34@broker", "nats://me:12#34@broker"] {
            assert!(bad.parse::<ServerUrl>().is_err(), "{bad}");
        }
        let at = |urls: [&str; 2]| Broker::at(urls.map(|url| url.parse().unwrap()).into()).is_ok();
        assert_eq!([at(["me:x@a", "b"]), at(["me:x@a", "me:x@b"]), at(["me:x@a", "me:y@b"])], [true, true, false]);
    }

    #[test]
    fn waits_double_up_to_a_heartbeat() {
        let waits =
            [1, 2, 3, 6, 7, usize::MAX].map(|attempt| longest_wait(attempt, Duration::from_secs(9)).as_millis());
        assert_eq!(waits, [250, 500, 1000, 8000, 9000, 9000]);
    }
}
