//! Where the broker is, and how to connect to it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::{ClientError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;
use tokio::sync::mpsc;
use url::Url;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// Three unanswered pings end a connection.
const PING_PERIODS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
const SEND_QUEUE_LENGTH: usize = 64;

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
    options: ConnectOptions,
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
        let options = match login {
            Some((user, Some(password))) => ConnectOptions::with_user_and_password(user, password),
            Some((token, None)) => ConnectOptions::with_token(token),
            None => ConnectOptions::new(),
        };
        Ok(Self { servers, options, is_upgraded: false })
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

    /// Logs in with the text of a credentials file, or of a user's NKey seed.
    pub fn with_credentials(self, text: &str) -> std::io::Result<Self> {
        let options = match text.trim() {
            text if text.starts_with("SU") => {
                // The tool that makes a seed prints the public key on the next line.
                let seed = text.split_whitespace().next().unwrap_or(text);
                nkeys::KeyPair::from_seed(seed).map_err(|_| std::io::Error::other("its NKey seed is damaged"))?;
                self.options.nkey(seed.to_owned())
            }
            // The library's parser needs a newline after the last line.
            file => self.options.credentials(&format!("{file}\n"))?,
        };
        Ok(Self { options, ..self })
    }

    /// Takes the paths of PEM files, which are read anew for each connection. Giving either one makes TLS required.
    pub fn with_tls(mut self, authorities: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>) -> Self {
        if let Some(authorities) = authorities {
            self.options = self.options.add_root_certificates(authorities);
        }
        if let Some((certificate, key)) = identity {
            self.options = self.options.add_client_certificate(certificate, key);
        }
        self
    }

    pub(super) fn name(&self) -> String {
        let servers = self.servers.iter().map(|server| format!("{server:?}")).collect::<Vec<_>>().join(", ");
        let why_tls = " (in TLS, to keep its password secret, unless --nats-allow-cleartext-password)";
        servers + if self.is_upgraded { why_tls } else { "" }
    }

    pub(super) fn into_parts(self, heartbeat: Duration) -> (Vec<ServerAddr>, ConnectOptions) {
        let has_begun = Arc::new(AtomicBool::new(false));
        let options = (self.options.name("fleetmind").retry_on_initial_connect())
            // A node connects only to addresses that its operator gave. A cluster's own may lie behind NAT.
            .ignore_discovered_servers()
            .client_capacity(SEND_QUEUE_LENGTH)
            .ping_interval((heartbeat / 2).clamp(PING_PERIODS.0, PING_PERIODS.1))
            .reconnect_delay_callback(move |attempt| match has_begun.swap(true, Ordering::Relaxed) {
                true => longest_wait(attempt, heartbeat).mul_f64(fastrand::f64()),
                false => Duration::ZERO,
            });
        (self.servers.into_iter().map(|server| server.address).collect(), options)
    }
}

/// Forwards the connection's events to a channel. For a refused connection or certificate, the library's event says
/// only "IO error". That event is replaced by the real cause, which the library reveals before its next attempt.
pub(super) fn forward_events(options: ConnectOptions, event_sender: mpsc::Sender<Event>) -> ConnectOptions {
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
