//! Connections to a port that may turn out to be MySQL's. Such a server greets first, and blocks an address that
//! leaves too many greetings unanswered, so its greeting is answered whichever module met it.

use std::io::Cursor;
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::time::{timeout, timeout_at};

use super::handshakes::{Ending, Server, Step, Turn};
use super::mysql::login;
use super::mysql::wire::{Error, GREETING_START_BYTES, starts_greeting, starts_refusal};
use super::network::{Connection, LONGEST_HANDSHAKE, Network, Stream};
use super::screen::Screened;
use super::vigil::{self, Vigil};
use super::{Address, Attempt, Unmeasured, quoted};

const MYSQL_PORT: u16 = 3306;
const HOST_IS_BLOCKED: u16 = 1129;
/// This node has no account there, which a check of the port does not need.
const HOST_NOT_ALLOWED: u16 = 1130;
/// How long any port is given to greet, beside two round trips.
const BRIEFLY: Duration = Duration::from_millis(200);
/// The same, for a port of which nothing is known yet.
const AT_FIRST: Duration = Duration::from_secs(1);
/// How long a client that speaks first holds back, on a port where MySQL was met before.
const BEFORE_SPEAKING: Duration = Duration::from_secs(1);
/// Ends a wait just before the limit that would make an error of it.
const MARGIN: Duration = Duration::from_millis(50);

enum Heard {
    Mysql {
        refusal: Option<String>,
    },
    Other,
    /// With nothing said.
    Closed,
    Nothing,
}

/// For a client that speaks first.
pub async fn connect(network: &Network, address: &Address) -> Result<Connection, Unmeasured> {
    let peers = network.resolve(address).await?;
    let server = Server::at(&peers);
    let turn = if server.is_mysql() { Some(Turn::take(server).await?) } else { None };
    let Connection { mut stream, is_local, .. } = network.dial(address, &peers).await?;
    if let Some(turn) = turn {
        let handshake = async move { (Ending::Finished, hear(stream, server, BEFORE_SPEAKING).await) };
        let heard;
        (heard, stream) = network.finish(turn.count(handshake)).await?;
        if matches!(heard, Heard::Mysql { .. }) {
            return Err(Unmeasured("it is a MySQL or MariaDB server; check it with mysql, or tcp without tls".into()));
        }
        server.is_not_mysql();
    }
    Ok(Connection { stream: watched(stream, server), is_local, is_socket: false })
}

pub struct Listened {
    /// It gives all that the server says.
    pub stream: Box<dyn Stream>,
    /// How long connecting took.
    pub took: Duration,
    /// Why a MySQL server would not serve this node.
    pub refusal: Option<String>,
}

/// For a client that says nothing. Without `needs_banner`, a server that is slow to speak may pass for silent.
pub async fn listen(attempt: Attempt<'_>, address: &Address, needs_banner: bool) -> Result<Listened, Unmeasured> {
    let (network, started) = (attempt.network, Instant::now());
    let peers = network.resolve(address).await?;
    let (server, resolving) = (Server::at(&peers), started.elapsed());
    let is_expected = server.is_mysql() || address.port == Some(MYSQL_PORT);
    let has_refused = server.is_mysql() && !server.times(Step::Refused).is_empty();
    let waits = needs_banner || has_refused || (is_expected && !network.is_hurried);
    let silent = |took| Listened { stream: silence(), took, refusal: None };
    if let Some(took) = vigil::under_way(server).filter(|_| !waits) {
        return Ok(silent(took));
    }
    if network.is_hurried {
        vigil::allows_haste(server)?;
    }
    let turn = if server.is_mysql() { Some(Turn::take(server).await?) } else { None };
    let dialled = Instant::now();
    let stream = network.dial(address, &peers).await.inspect_err(|_| vigil::has_stopped(server))?.stream;
    let (took, briefly) = (resolving + dialled.elapsed(), BRIEFLY + dialled.elapsed() * 2);
    let is_new = vigil::is_unknown(server) && !network.is_hurried;
    let vigil = Vigil::begin(network, server, took);
    let is_kept = is_expected || vigil.is_some();
    let patience = match &vigil {
        Some(vigil) if vigil.is_awaited => (network.deadline - MARGIN - tokio::time::Instant::now()).max(briefly),
        _ if is_kept => Duration::MAX,
        _ => briefly,
    };
    let patience = patience.min(LONGEST_HANDSHAKE - MARGIN);
    let handshake = async move {
        let (heard, stream) = hear(stream, server, patience).await;
        if let Some(vigil) = vigil {
            vigil.end(matches!(heard, Heard::Other | Heard::Nothing));
        }
        match heard {
            Heard::Nothing => (Ending::Silent, Listened { stream: watched(stream, server), took, refusal: None }),
            Heard::Mysql { refusal } => (Ending::Finished, Listened { stream, took, refusal }),
            Heard::Other | Heard::Closed => (Ending::Finished, Listened { stream, took, refusal: None }),
        }
    };
    let counted = async move {
        match turn {
            Some(turn) => turn.count(handshake).await,
            None => handshake.await.1,
        }
    };
    let wait = match () {
        () if waits => LONGEST_HANDSHAKE,
        () if is_new && is_kept => briefly.max(AT_FIRST),
        () => briefly,
    };
    let until = (attempt.deadline - MARGIN).min(tokio::time::Instant::now() + wait);
    // It took the connection, whatever comes of the wait. To a reader, a server that is not done by then is silent.
    Ok(timeout_at(until, network.finish(counted)).await.ok().and_then(Result::ok).unwrap_or_else(|| silent(took)))
}

/// Waits for a greeting, and answers it if it is MySQL's. The stream gives what was heard again.
async fn hear(mut stream: Box<dyn Stream>, server: Server, patience: Duration) -> (Heard, Box<dyn Stream>) {
    let mut first = Vec::with_capacity(512);
    let read = async {
        // Text is no packet's header, so a short greeting in text is not waited on.
        let may_be_header = |bytes: &[u8]| bytes.iter().skip(2).take(2).all(|byte| *byte <= 1);
        while first.len() < GREETING_START_BYTES && may_be_header(&first) {
            let Ok(1..) = stream.read_buf(&mut first).await else { break };
        }
    };
    let is_silent = timeout(patience, read).await.is_err();
    let (reader, writer) = tokio::io::split(stream);
    let stream = Box::new(tokio::io::join(Cursor::new(first.clone()).chain(reader), writer));
    match () {
        () if starts_greeting(&first) || starts_refusal(&first) => server.greeted(),
        () if is_silent => return (Heard::Nothing, stream),
        () if first.is_empty() => return (Heard::Closed, stream),
        () => return (Heard::Other, stream),
    }
    let refusal = login::turn_away(stream).await.err().and_then(refusal);
    server.forget(&[Step::Refused]);
    if refusal.is_some() {
        server.note(Step::Refused);
    }
    (Heard::Mysql { refusal }, Box::new(tokio::io::join(Cursor::new(first), tokio::io::sink())))
}

fn refusal(error: Error) -> Option<String> {
    match error {
        Error::Server { code: HOST_IS_BLOCKED, .. } => Some(format!(
            "it has blocked this node's address for unfinished handshakes (error {HOST_IS_BLOCKED}); \
             run `mysqladmin flush-hosts` on it"
        )),
        Error::Server { code, .. } if code != HOST_NOT_ALLOWED => {
            Some(format!("it turns connections away: {}", quoted(&error.to_string())))
        }
        _ => None,
    }
}

/// A greeting that comes unexpected cannot be answered any more, but the next one can.
fn watched(stream: Box<dyn Stream>, server: Server) -> Box<dyn Stream> {
    Box::new(Screened::new(stream, GREETING_START_BYTES, move |first| {
        if starts_greeting(first) {
            server.greeted_in_vain();
        }
        Ok(())
    }))
}

/// Reading from it never ends, since it holds its own other end.
fn silence() -> Box<dyn Stream> {
    let (reader, writer) = tokio::io::duplex(1);
    Box::new(tokio::io::join(reader, writer))
}
