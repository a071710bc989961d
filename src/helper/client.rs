//! The daemon's side of the helper's socket.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::Request;
use crate::answer::{Fix, Gap};
use crate::platform::snap::Snap;
use crate::platform::source::Privilege;

const MOST_REPLY_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Client {
    /// It is `None` for a host root, which a helper on this machine would not describe.
    socket: Option<PathBuf>,
    last_disk_health: Mutex<Option<(Instant, Reply)>>,
}

/// The helper's reply, or why there is none. It may be large, so it is parsed on a worker.
#[derive(Clone)]
pub struct Reply(Result<Arc<Vec<u8>>, Unanswered>);

#[derive(Clone, Debug, PartialEq)]
pub enum Unanswered {
    /// No helper is running.
    Off,
    OtherUser,
    TimedOut,
    Failed(String),
}

impl Client {
    pub fn new(socket: Option<PathBuf>) -> Self {
        Self { socket, ..Self::default() }
    }

    pub async fn ask(&self, request: &Request, timeout: Duration) -> Reply {
        let Some(socket) = self.socket.as_ref().filter(|_| Snap::current().is_none()) else {
            return Reply(Err(Unanswered::Off));
        };
        let exchange = async {
            let mut stream = UnixStream::connect(socket).await?;
            if stream.peer_cred()?.uid() != 0 {
                return Err(io::Error::other("what listens on its socket is not root's"));
            }
            stream.write_all(&request.encode()).await?;
            stream.shutdown().await?;
            let mut bytes = Vec::new();
            stream.take(MOST_REPLY_BYTES).read_to_end(&mut bytes).await?;
            if bytes.is_empty() { Err(ErrorKind::ConnectionReset.into()) } else { Ok(Arc::new(bytes)) }
        };
        let outcome = tokio::time::timeout(timeout, exchange).await.map_err(|_| Unanswered::TimedOut);
        Reply(outcome.and_then(|outcome| outcome.map_err(Unanswered::from)))
    }

    /// Asks the disks, unless they have answered within `max_age`. A disk that is asked often may never spin down.
    pub async fn disk_health(&self, max_age: Duration, timeout: Duration) -> Reply {
        let is_good = |(at, reply): &(Instant, Reply)| {
            at.elapsed() <= max_age && reply.0.as_ref().is_ok_and(|bytes| bytes.starts_with(br#"{"Ok""#))
        };
        if let Some((_, reply)) = self.last_disk_health().filter(is_good) {
            return reply;
        }
        let reply = self.ask(&Request::DiskHealth, timeout).await;
        *self.last_disk_health.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), reply.clone()));
        reply
    }

    /// What came of the last time that the disks were asked, and when that was.
    pub fn last_disk_health(&self) -> Option<(Instant, Reply)> {
        self.last_disk_health.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Reply {
    /// No helper runs, or none that this user may ask.
    pub fn is_off(&self) -> bool {
        matches!(self.0, Err(Unanswered::Off | Unanswered::OtherUser))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Unanswered> {
        let bytes = self.0.as_ref().map_err(Clone::clone)?;
        let parsed: Result<T, String> = serde_json::from_slice(bytes)
            .map_err(|_| Unanswered::Failed("its reply is cut short, too large, or of another release".into()))?;
        parsed.map_err(Unanswered::Failed)
    }
}

impl From<io::Error> for Unanswered {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Self::Off,
            ErrorKind::PermissionDenied => Self::OtherUser,
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::WouldBlock => {
                Self::Failed("it closed the connection: it is busy, or has stopped".into())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl Unanswered {
    pub fn gap(&self, what: &str) -> Gap {
        match self {
            Self::Off if Snap::current().is_some() => {
                Gap::denied(what, "it takes the helper", Fix::None("the snap has no helper, though the deb has"))
            }
            Self::Off => Gap::denied(what, "it takes the helper, which is not running", Privilege::Helper.fix()),
            Self::OtherUser => {
                Gap::denied(what, "the helper answers only the daemon's user and root", "ask the daemon, or use sudo")
            }
            Self::TimedOut => Gap::timeout(what, "the helper did not answer in time", "call again"),
            Self::Failed(why) => {
                Gap::failed(what, format!("the helper failed: {why}"), "see `journalctl -u fleetmind-helper`")
            }
        }
    }
}
