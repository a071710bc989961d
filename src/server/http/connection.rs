//! Tells what kind a new connection is. One port takes plain HTTP, clients' TLS and peers' mutual TLS.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use fleetmind_actors::mesh::PEER_PROTOCOL;
use fleetmind_actors::supervisor::{ActorError, ActorRef};
use fleetmind_actors::token::{GetCallerTls, GetPeerTls, TokenKeeper, TokenKind};
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::ClientPolicy;
use super::open_connections::Usage;

/// The first byte of a TLS handshake. No HTTP method begins with it.
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Security {
    Plain,
    Tls,
    /// TLS with a certificate from a token's authority, which no browser asks for.
    ByToken,
    /// The caller has shown a certificate from the token's authority.
    Peer,
}

/// What a handler knows of its connection.
pub(super) struct ConnectionInfo {
    pub security: Security,
    /// The local address.
    pub reached: Option<SocketAddr>,
    pub usage: Option<Rc<Usage>>,
}

impl ConnectionInfo {
    pub fn of(stream: &Stream, usage: Option<Rc<Usage>>) -> Self {
        let (socket, security) = match stream {
            Either::Left(socket) => (socket, Security::Plain),
            // Only the peers' configuration asks for a certificate.
            Either::Right(tls) if tls.get_ref().1.peer_certificates().is_some() => (tls.get_ref().0, Security::Peer),
            Either::Right(tls) if tls.get_ref().1.alpn_protocol().and_then(TokenKind::from_protocol).is_some() => {
                (tls.get_ref().0, Security::ByToken)
            }
            Either::Right(tls) => (tls.get_ref().0, Security::Tls),
        };
        Self { security, reached: socket.local_addr().ok(), usage }
    }
}

pub struct Tls {
    pub policy: Rc<RefCell<ClientPolicy>>,
    pub tokens: ActorRef<TokenKeeper>,
    /// Only a node in a mesh accepts connections from peers.
    pub takes_peers: bool,
}

impl Tls {
    /// Completes the TLS handshake if the caller begins one. `wait` limits each wait on the caller. Deriving the keys
    /// does not count against it, since that takes longer on a starved host.
    pub(super) async fn accept(&self, socket: TcpStream, wait: Duration) -> io::Result<Stream> {
        let deadline = Instant::now() + wait;
        let mut first = [0];
        if timeout_at(deadline, socket.peek(&mut first)).await?? == 0 || first != [TLS_HANDSHAKE] {
            return Ok(Either::Left(socket));
        }
        let start = timeout_at(deadline, LazyConfigAcceptor::new(Acceptor::default(), socket)).await??;
        let is_peer = start.client_hello().alpn().is_some_and(|mut offered| offered.any(|name| name == PEER_PROTOCOL));
        let token_kind = start.client_hello().alpn().and_then(|mut offered| offered.find_map(TokenKind::from_protocol));
        let config = match token_kind {
            _ if is_peer && !self.takes_peers => None,
            _ if is_peer => Some(from_keeper(self.tokens.ask(GetPeerTls).await)?.server),
            Some(token_kind) => Some(from_keeper(self.tokens.ask(GetCallerTls(token_kind)).await)?),
            None => self.policy.borrow().tls(),
        };
        let handshake = start.into_stream(config.ok_or(io::ErrorKind::Unsupported)?);
        Ok(Either::Right(Box::new(timeout(wait, handshake).await??)))
    }
}

/// Before its handshake a caller cannot be told why it is turned away, so the cause goes to the log.
fn from_keeper<T>(reply: Result<Result<T, String>, ActorError>) -> io::Result<T> {
    let config = reply.map_err(|error| error.to_string()).flatten();
    config.inspect_err(|why| tracing::warn!(why, "cannot take a TLS connection")).map_err(io::Error::other)
}
