//! Connections to a port that may turn out to be MySQL's. Such a server greets first, and blocks an address that
//! leaves too many greetings unanswered, so its greeting is answered whichever module met it.

use std::io::Cursor;
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::time::{timeout, timeout_at};

use super::handshakes::{Ending, Server, Turn};
use super::mysql::login;
use super::mysql::wire::{GREETING_START_BYTES, starts_greeting};
use super::network::{Connection, LONGEST_HANDSHAKE, Network, Stream};
use super::screen::Screened;
use super::{Address, Attempt, Unmeasured};

const MYSQL_PORT: u16 = 3306;
/// How long any port is given to greet, beside two round trips.
const BRIEFLY: Duration = Duration::from_millis(200);
/// How long a client that speaks first holds back, on a port where MySQL was met before.
const BEFORE_SPEAKING: Duration = Duration::from_secs(1);
/// Ends a wait just before the limit that would make an error of it.
const MARGIN: Duration = Duration::from_millis(50);

#[derive(PartialEq)]
enum Heard {
    Mysql,
    Other,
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
        if heard == Heard::Mysql {
            return Err(Unmeasured("it is a MySQL or MariaDB server; check it with mysql, or tcp without tls".into()));
        }
        server.is_not_mysql();
    }
    Ok(Connection { stream: watched(stream, server), is_local, is_socket: false })
}

/// For a client that says nothing. It gives all that the server says, and how long connecting took.
pub async fn listen(attempt: Attempt<'_>, address: &Address) -> Result<(Box<dyn Stream>, Duration), Unmeasured> {
    let (network, started) = (attempt.network, Instant::now());
    let peers = network.resolve(address).await?;
    let (server, resolving) = (Server::at(&peers), started.elapsed());
    let turn = if server.is_mysql() { Some(Turn::take(server).await?) } else { None };
    let dialled = Instant::now();
    let stream = network.dial(address, &peers).await?.stream;
    let round_trip = dialled.elapsed();
    let is_expected = turn.is_some() || address.port == Some(MYSQL_PORT);
    let patience = (if is_expected { Duration::MAX } else { BRIEFLY + round_trip * 2 }).min(LONGEST_HANDSHAKE - MARGIN);
    let handshake = async move {
        let (heard, stream) = hear(stream, server, patience).await;
        match heard {
            Heard::Mysql | Heard::Other => (Ending::Finished, stream),
            Heard::Nothing => (Ending::Silent, watched(stream, server)),
        }
    };
    let counted = async move {
        match turn {
            Some(turn) => turn.count(handshake).await,
            None => handshake.await.1,
        }
    };
    // It took the connection, whatever comes of the wait. To a reader, a server that is not done by then is silent.
    let stream = timeout_at(attempt.deadline - MARGIN, network.finish(counted)).await.ok().and_then(Result::ok);
    Ok((stream.unwrap_or_else(silence), resolving + round_trip))
}

/// Waits for a greeting, and answers it if it is MySQL's. The stream gives what was heard again.
async fn hear(mut stream: Box<dyn Stream>, server: Server, patience: Duration) -> (Heard, Box<dyn Stream>) {
    let mut first = Vec::with_capacity(512);
    let read = async {
        // Text is no packet's header, so a short greeting in text is not waited on.
        let may_be_header = |bytes: &[u8]| bytes.iter().skip(2).take(2).all(|byte| *byte == 0);
        while first.len() < GREETING_START_BYTES && may_be_header(&first) {
            let Ok(1..) = stream.read_buf(&mut first).await else { break };
        }
    };
    let is_silent = timeout(patience, read).await.is_err();
    let (reader, writer) = tokio::io::split(stream);
    let stream = Box::new(tokio::io::join(Cursor::new(first.clone()).chain(reader), writer));
    if !starts_greeting(&first) {
        return (if is_silent { Heard::Nothing } else { Heard::Other }, stream);
    }
    server.greeted();
    login::turn_away(stream).await;
    (Heard::Mysql, Box::new(tokio::io::join(Cursor::new(first), tokio::io::sink())))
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
