//! Looks up names and makes connections.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_resolver::config::{ConnectionConfig, NameServerConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{DnsRequestOptions, Message, Query};
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{NameServerPool, PoolContext, TlsConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::time::Instant;

use super::resolver::Resolver;
use super::{Address, Unmeasured};

/// The most that is read from one connection. Client libraries would allocate whatever length a server claims.
pub const MAX_RECEIVED_BYTES: u64 = 4 << 20;
/// The most addresses of one name that are tried.
const MAX_ADDRESSES: usize = 8;
/// How long an address is tried before the name's next address is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// A handshake is given as long as MySQL itself waits for one.
pub const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    /// True for a Unix socket or loopback, where what is sent crosses no network.
    pub is_local: bool,
    pub is_socket: bool,
}

impl Connection {
    pub async fn to_socket(path: &Path) -> Result<Self, Unmeasured> {
        let failed = |error| Unmeasured::because(&format!("cannot connect to {}", path.display()), &error);
        Ok(Self { stream: limited(UnixStream::connect(path).await.map_err(failed)?), is_local: true, is_socket: true })
    }
}

pub struct Network {
    resolver: Resolver,
    pub name_servers: Vec<Address>,
    /// Each handshake that is being finished holds a receiver.
    finishing: watch::Sender<()>,
    /// True if the caller will not wait for a server that is slow to greet.
    pub cannot_wait: bool,
    /// The deadline of the whole run.
    pub deadline: Instant,
    holds_answer: AtomicBool,
}

impl Network {
    pub fn of_system(deadline: Instant, cannot_wait: bool) -> Self {
        let resolver = Resolver::of_system();
        Self {
            name_servers: resolver
                .name_servers
                .iter()
                .map(|ip| Address { host: ip.to_string(), port: Some(53) })
                .collect(),
            resolver,
            finishing: watch::Sender::new(()),
            cannot_wait,
            deadline,
            holds_answer: false.into(),
        }
    }

    /// Returns at least one address.
    pub async fn resolve(&self, address: &Address) -> Result<Vec<SocketAddr>, Unmeasured> {
        let (host, port) = (&address.host, address.port.unwrap_or_default());
        if let Ok(ip) = host.parse::<IpAddr>() {
            return Ok(vec![(ip, port).into()]);
        }
        let failed = |error: &NetError| match error.is_no_records_found() {
            true => Unmeasured(format!("the name {host} has no address")),
            false => Unmeasured::because(&format!("cannot look up {host}"), error),
        };
        let found = self.resolver.addresses(&dns_name(host)?).await.map_err(|error| failed(&error))?;
        let found: Vec<SocketAddr> = found.into_iter().take(MAX_ADDRESSES).map(|ip| (ip, port).into()).collect();
        if found.is_empty() { Err(Unmeasured(format!("the name {host} has no address"))) } else { Ok(found) }
    }

    /// Connects to the first of `peers` that answers. Modules use `connect` instead, which protects the servers that a
    /// dropped connection harms.
    pub async fn dial(&self, address: &Address, peers: &[SocketAddr]) -> Result<Connection, Unmeasured> {
        let dial = async |peer: SocketAddr| {
            let stream = TcpStream::connect(peer).await?;
            stream.set_nodelay(true)?;
            std::io::Result::Ok(Connection {
                stream: limited(stream),
                is_local: peer.ip().to_canonical().is_loopback(),
                is_socket: false,
            })
        };
        let (mut waiting, mut dials, mut first_failure) = (peers.iter(), FuturesUnordered::new(), None);
        loop {
            dials.extend(waiting.next().map(|peer| dial(*peer)));
            let head_start = if waiting.len() > 0 { HEAD_START } else { Duration::MAX };
            match tokio::time::timeout(head_start, dials.next()).await {
                Ok(Some(Ok(connection))) => return Ok(connection),
                // The first failure is kept, since a later one often says only that this host has no route for IPv6.
                Ok(Some(Err(error))) => _ = first_failure.get_or_insert(error),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        let error = first_failure.unwrap_or(std::io::ErrorKind::AddrNotAvailable.into());
        Err(Unmeasured::because(&format!("cannot connect to {address}"), &error))
    }

    /// Runs a handshake to its end, even if the attempt times out or its caller goes.
    pub async fn finish<T: Send + 'static>(
        &self,
        handshake: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Unmeasured> {
        let unfinished = self.finishing.subscribe();
        let task = tokio::spawn(async move {
            let _unfinished = unfinished;
            tokio::time::timeout(LONGEST_HANDSHAKE, handshake).await
        });
        let outcome = task.await.map_err(|error| Unmeasured::because("the handshake failed", &error))?;
        outcome.map_err(|_| Unmeasured(format!("no answer within {} s", LONGEST_HANDSHAKE.as_secs())))
    }

    /// Returns once nothing that was given to `finish` is running.
    pub async fn finished(&self) {
        self.finishing.closed().await;
    }

    /// Makes the run wait for [`Self::finished`] before it returns its result, since a command exits once it has the
    /// result.
    pub fn hold_answer(&self) {
        self.holds_answer.store(true, Ordering::Relaxed);
    }

    pub fn holds_answer(&self) -> bool {
        self.holds_answer.load(Ordering::Relaxed)
    }

    /// Looks a name up through the system's resolvers. The inner error is a negative answer, or a timeout.
    pub async fn look_up(&self, name: &str, kind: RecordType) -> Result<Result<Message, NetError>, Unmeasured> {
        Ok(self.resolver.records(&dns_name(name)?, kind).await.map(|lookup| lookup.message().clone()))
    }

    /// Asks this one server directly. A resolver would answer for `localhost` and similar names without asking it.
    pub async fn ask(
        &self,
        server: &Address,
        name: &str,
        kind: RecordType,
    ) -> Result<Result<Message, NetError>, Unmeasured> {
        let peer = self.resolve(&server.or_port(53)).await?[0];
        let name = dns_name(&format!("{}.", name.trim_end_matches('.')))?;
        let mut connections = vec![ConnectionConfig::udp(), ConnectionConfig::tcp()];
        connections.iter_mut().for_each(|connection| connection.port = peer.port());
        let ask = async {
            let context = PoolContext::new(ResolverOpts::default(), TlsConfig::new()?);
            let server = NameServerConfig::new(peer.ip(), true, connections);
            let pool = NameServerPool::from_config([server], context.into(), TokioRuntimeProvider::default());
            let response = pool.lookup(Query::query(name, kind), DnsRequestOptions::default()).first_answer().await?;
            Ok(DnsError::from_response(response)?.into_message())
        };
        Ok(ask.await)
    }
}

fn dns_name(name: &str) -> Result<Name, Unmeasured> {
    Name::from_str_relaxed(name).map_err(|error| Unmeasured::because("it is no name that DNS allows", &error))
}

fn limited(stream: impl Stream) -> Box<dyn Stream> {
    let (reader, writer) = tokio::io::split(stream);
    Box::new(tokio::io::join(reader.take(MAX_RECEIVED_BYTES), writer))
}
