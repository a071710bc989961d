//! Connects to a port that may turn out to be MySQL's. A MySQL server sends its greeting first, and blocks an address
//! that leaves too many greetings unanswered. So every module connects through here, and the greeting is answered
//! whichever module receives it.

use std::io::Cursor;
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::time::{timeout, timeout_at};

use super::greeting_wait::{self, GreetingWait};
use super::handshake_budget::{Event, HandshakeOutcome, HandshakePermit, Server};
use super::inspected_stream::InspectedStream;
use super::mysql_client::login;
use super::mysql_client::wire::{Error, GREETING_START_BYTES, starts_greeting, starts_refusal};
use super::network::{Connection, LONGEST_HANDSHAKE, Network, Stream};
use super::{Address, Attempt, Unmeasured, sanitize};

const MYSQL_PORT: u16 = 3306;
const HOST_IS_BLOCKED: u16 = 1129;
/// This node has no account on the server. That is no fault, since a check of the port needs none.
const HOST_NOT_ALLOWED: u16 = 1130;
/// How long any port is given to send its first bytes, on top of two round trips.
const SHORT_WAIT: Duration = Duration::from_millis(200);
/// How long a port of which nothing is known yet is given to send them.
const UNKNOWN_PORT_WAIT: Duration = Duration::from_secs(1);
/// How long a client that speaks first holds back, on a port where MySQL was met before.
const BEFORE_SPEAKING: Duration = Duration::from_secs(1);
/// A wait ends this long before the limit that would turn it into an error.
const MARGIN: Duration = Duration::from_millis(50);

enum FirstBytes {
    Mysql {
        refusal: Option<String>,
    },
    Other,
    /// The server closed the connection without sending anything.
    Closed,
    Nothing,
}

/// Connects for a protocol in which the client speaks first, such as HTTP or TLS.
pub async fn client_first(network: &Network, address: &Address) -> Result<Connection, Unmeasured> {
    let peers = network.resolve(address).await?;
    let server = Server::at(&peers);
    let permit = if server.is_mysql() { Some(HandshakePermit::take(server).await?) } else { None };
    let Connection { mut stream, is_local, .. } = network.dial(address, &peers).await?;
    if let Some(permit) = permit {
        let handshake =
            async move { (HandshakeOutcome::Finished, read_greeting(stream, server, BEFORE_SPEAKING).await) };
        let first_bytes;
        (first_bytes, stream) = network.finish(permit.count(handshake)).await?;
        if matches!(first_bytes, FirstBytes::Mysql { .. }) {
            return Err(Unmeasured("it is a MySQL or MariaDB server; check it with mysql, or tcp without tls".into()));
        }
        server.forget_mysql();
    }
    Ok(Connection { stream: noting_mysql_greeting(stream, server), is_local, is_socket: false })
}

pub struct ServerFirstConnection {
    /// Reading it gives all that the server has sent, from the first byte.
    pub stream: Box<dyn Stream>,
    /// How long connecting took.
    pub took: Duration,
    /// Why a MySQL server would not serve this node.
    pub refusal: Option<String>,
}

/// Connects for a client that sends nothing. Without `needs_banner`, a server that is slow to speak may pass for
/// silent.
pub async fn server_first(
    attempt: Attempt<'_>,
    address: &Address,
    needs_banner: bool,
) -> Result<ServerFirstConnection, Unmeasured> {
    let (network, started) = (attempt.network, Instant::now());
    let peers = network.resolve(address).await?;
    let (server, resolving) = (Server::at(&peers), started.elapsed());
    let expects_mysql = server.is_mysql() || address.port == Some(MYSQL_PORT);
    let has_refused = server.is_mysql() && !server.times(Event::Refused).is_empty();
    let waits_for_greeting = needs_banner || has_refused || (expects_mysql && !network.cannot_wait);
    let silent = |took| ServerFirstConnection { stream: silent_stream(), took, refusal: None };
    if let Some(took) = greeting_wait::open_connection_time(server).filter(|_| !waits_for_greeting) {
        return Ok(silent(took));
    }
    if network.cannot_wait {
        greeting_wait::allows_leaving_early(server)?;
    }
    let permit = if server.is_mysql() { Some(HandshakePermit::take(server).await?) } else { None };
    let dialled = Instant::now();
    let stream = network.dial(address, &peers).await.inspect_err(|_| greeting_wait::forget_service(server))?.stream;
    let (took, short_wait) = (resolving + dialled.elapsed(), SHORT_WAIT + dialled.elapsed() * 2);
    let is_new = greeting_wait::is_unknown(server) && !network.cannot_wait;
    let greeting_wait = GreetingWait::begin(network, server, took);
    // A kept connection goes on waiting in the background, for `longest_wait`. The check itself waits only for `wait`.
    let is_kept = expects_mysql || greeting_wait.is_some();
    let longest_wait = match &greeting_wait {
        Some(greeting_wait) if greeting_wait.is_awaited => {
            (network.deadline - MARGIN - tokio::time::Instant::now()).max(short_wait)
        }
        _ if is_kept => Duration::MAX,
        _ => short_wait,
    };
    let longest_wait = longest_wait.min(LONGEST_HANDSHAKE - MARGIN);
    let handshake = async move {
        let (first_bytes, stream) = read_greeting(stream, server, longest_wait).await;
        if let Some(greeting_wait) = greeting_wait {
            greeting_wait.end(matches!(first_bytes, FirstBytes::Other | FirstBytes::Nothing));
        }
        match first_bytes {
            FirstBytes::Nothing => (
                HandshakeOutcome::Silent,
                ServerFirstConnection { stream: noting_mysql_greeting(stream, server), took, refusal: None },
            ),
            FirstBytes::Mysql { refusal } => {
                (HandshakeOutcome::Finished, ServerFirstConnection { stream, took, refusal })
            }
            FirstBytes::Other | FirstBytes::Closed => {
                (HandshakeOutcome::Finished, ServerFirstConnection { stream, took, refusal: None })
            }
        }
    };
    let counted = async move {
        match permit {
            Some(permit) => permit.count(handshake).await,
            None => handshake.await.1,
        }
    };
    let wait = if waits_for_greeting {
        LONGEST_HANDSHAKE
    } else if is_new && is_kept {
        short_wait.max(UNKNOWN_PORT_WAIT)
    } else {
        short_wait
    };
    let until = (attempt.deadline - MARGIN).min(tokio::time::Instant::now() + wait);
    // The server accepted the connection, so the wait cannot fail the check. If it has not spoken by then, it counts as
    // silent.
    Ok(timeout_at(until, network.finish(counted)).await.ok().and_then(Result::ok).unwrap_or_else(|| silent(took)))
}

/// Waits for the server's first bytes, and answers them if they are MySQL's greeting. The returned stream gives those
/// bytes again.
async fn read_greeting(
    mut stream: Box<dyn Stream>,
    server: Server,
    longest_wait: Duration,
) -> (FirstBytes, Box<dyn Stream>) {
    let mut first = Vec::with_capacity(512);
    let read = async {
        // Text cannot be a MySQL packet's header, so the rest of a short banner in text is not waited for.
        let may_be_header = |bytes: &[u8]| bytes.iter().skip(2).take(2).all(|byte| *byte <= 1);
        while first.len() < GREETING_START_BYTES && may_be_header(&first) {
            let Ok(1..) = stream.read_buf(&mut first).await else { break };
        }
    };
    let is_silent = timeout(longest_wait, read).await.is_err();
    let (reader, writer) = tokio::io::split(stream);
    let stream = Box::new(tokio::io::join(Cursor::new(first.clone()).chain(reader), writer));
    if !starts_greeting(&first) && !starts_refusal(&first) {
        let first_bytes = match (is_silent, first.is_empty()) {
            (true, _) => FirstBytes::Nothing,
            (false, true) => FirstBytes::Closed,
            (false, false) => FirstBytes::Other,
        };
        return (first_bytes, stream);
    }
    server.record_greeting();
    let refusal = login::answer_greeting(stream).await.err().and_then(refusal);
    server.forget(&[Event::Refused]);
    if refusal.is_some() {
        server.record(Event::Refused);
    }
    (FirstBytes::Mysql { refusal }, Box::new(tokio::io::join(Cursor::new(first), tokio::io::sink())))
}

fn refusal(error: Error) -> Option<String> {
    match error {
        Error::Server { code: HOST_IS_BLOCKED, .. } => Some(format!(
            "it has blocked this node's address for unfinished handshakes (error {HOST_IS_BLOCKED}); \
             run `mysqladmin flush-hosts` on it"
        )),
        Error::Server { code, .. } if code != HOST_NOT_ALLOWED => {
            Some(format!("it turns connections away: {}", sanitize(&error.to_string())))
        }
        _ => None,
    }
}

/// Records it if the stream turns out to start with MySQL's greeting. That one can no longer be answered, but the next
/// can.
fn noting_mysql_greeting(stream: Box<dyn Stream>, server: Server) -> Box<dyn Stream> {
    Box::new(InspectedStream::new(stream, GREETING_START_BYTES, move |first| {
        if starts_greeting(first) {
            server.record_unanswered_greeting();
        }
        Ok(())
    }))
}

/// Returns a stream on which a read waits for ever. It keeps its own writing end open, so it never reaches the end of
/// input.
fn silent_stream() -> Box<dyn Stream> {
    let (reader, writer) = tokio::io::duplex(1);
    Box::new(tokio::io::join(reader, writer))
}
