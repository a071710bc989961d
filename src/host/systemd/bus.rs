//! systemd over the system D-Bus. Only `ListUnits`, `Get` and `GetAll` can be sent: a confined snap may send no more.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rustix::fs::OFlags;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use zbus::message::{Flags, Type};
use zbus::{Connection, Message, MessageStream};

use super::dialer::NOBODY;
use crate::answer::Gap;
use crate::host::{Cause, Host, WatchKey};

const SYSTEMD: &str = "org.freedesktop.systemd1";
pub(super) const SOCKETS: [&str; 2] = ["run/dbus/system_bus_socket", "var/run/dbus/system_bus_socket"];
/// How many calls may await a reply at once. The bus allows a connection 128, and zbus queues 64 replies.
const MAX_IN_FLIGHT: usize = 48;
/// systemd answers nothing while it reloads, which takes seconds on a large host.
const REPLY_TIMEOUT: Duration = Duration::from_secs(4);
/// How long systemd may be off the bus, as it is while it or the bus restarts.
const RESTART_TIME: Duration = Duration::from_secs(2);

pub(super) enum Call<'a> {
    ListUnits,
    /// An object's path, one of systemd's interfaces (`Unit`, `Service`), and a property.
    Get(&'a str, &'a str, &'a str),
    GetAll(&'a str, &'a str),
}

impl Call<'_> {
    fn message(&self) -> zbus::Result<Message> {
        let begin = |path, interface, method| {
            Message::method_call(path, method)?
                .destination(SYSTEMD)?
                .interface(interface)?
                .with_flags(Flags::NoAutoStart)
        };
        let properties = |path, method| begin(path, "org.freedesktop.DBus.Properties", method);
        match *self {
            Self::ListUnits => begin(super::MANAGER, "org.freedesktop.systemd1.Manager", "ListUnits")?.build(&()),
            Self::Get(path, interface, name) => {
                properties(path, "Get")?.build(&(format!("{SYSTEMD}.{interface}"), name))
            }
            Self::GetAll(path, interface) => properties(path, "GetAll")?.build(&(format!("{SYSTEMD}.{interface}"),)),
        }
    }
}

enum Failure {
    NoSocket,
    Denied(String),
    NoAnswer,
    /// The bus or systemd has gone, perhaps only for a moment.
    Disconnected(String),
}

impl From<zbus::Error> for Failure {
    fn from(error: zbus::Error) -> Self {
        Self::Disconnected(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied(error.to_string()),
            // The bus socket's backlog is full.
            io::ErrorKind::WouldBlock => Self::NoAnswer,
            _ => Self::Disconnected(error.to_string()),
        }
    }
}

/// The one connection, made at first use. Calls take turns on it.
#[derive(Default)]
pub(in crate::host) struct Bus(tokio::sync::Mutex<Option<Connection>>);

/// The runtime has no thread of its own. Whichever worker is waiting for systemd drives it.
fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Each call's reply, or `None` where systemd has no such object or property. If systemd cannot be asked, the whole
/// is `None` and the reason is noted.
pub(super) fn ask(host: &Host, calls: &[Call]) -> Option<Vec<Option<Message>>> {
    let started = Instant::now();
    let mut is_retry = false;
    let gap = loop {
        let attempt = || {
            runtime()?.block_on(async {
                timeout(host.time_left(), exchange(host, calls)).await.unwrap_or(Err(Failure::NoAnswer))
            })
        };
        break match attempt() {
            Ok(replies) => return Some(replies),
            // The kept connection may have gone stale, so the first failure is retried at once.
            Err(Failure::Disconnected(_)) if !is_retry => {
                is_retry = true;
                continue;
            }
            Err(Failure::NoSocket | Failure::Disconnected(_)) if !super::is_booted(host) => {
                Gap::absent("systemd", "not available here: this host does not run systemd", host.fix(&Cause::Missing))
            }
            Err(Failure::Disconnected(_)) if started.elapsed() < RESTART_TIME && !host.is_cancelled() => {
                std::thread::sleep(Duration::from_millis(50));
                continue;
            }
            Err(Failure::NoSocket) => {
                Gap::failed("systemd", "not available here: there is no system D-Bus", "install and start dbus")
            }
            Err(Failure::Disconnected(why)) => {
                Gap::failed("systemd", format!("it cannot be reached on the system D-Bus: {why}"), "check dbus.service")
            }
            Err(Failure::Denied(why)) => {
                let fix =
                    host.connect_command("/run/dbus").unwrap_or("allow it in the D-Bus or security policy".into());
                Gap::denied("systemd", format!("permission denied: {why}"), fix)
            }
            Err(Failure::NoAnswer) => Gap::timeout(
                "systemd",
                "unresponsive: systemd or the system D-Bus does not answer",
                "look at pid 1 and dbus with list_processes",
            ),
        };
    };
    host.note(gap);
    None
}

async fn exchange(host: &Host<'_>, calls: &[Call<'_>]) -> Result<Vec<Option<Message>>, Failure> {
    let mut kept = host.machine.bus.0.lock().await;
    // The connection is put back only after a whole exchange, so a broken or backed-up one is never used again.
    let connection = match kept.take() {
        Some(connection) => connection,
        None => timeout(REPLY_TIMEOUT, connect(host)).await.map_err(|_| Failure::NoAnswer)??,
    };
    let mut incoming = MessageStream::from(&connection);
    let mut unsent = calls.iter().enumerate();
    let (mut awaited, mut replies) = (HashMap::new(), vec![None; calls.len()]);
    while !host.is_cancelled() {
        for (index, call) in unsent.by_ref().take(MAX_IN_FLIGHT - awaited.len()) {
            let message = call.message()?;
            awaited.insert(message.primary_header().serial_num(), index);
            connection.send(&message).await?;
        }
        if awaited.is_empty() {
            *kept = Some(connection);
            return Ok(replies);
        }
        let next = timeout(REPLY_TIMEOUT, incoming.next()).await.map_err(|_| Failure::NoAnswer)?;
        let message = next.ok_or_else(|| Failure::Disconnected("the connection closed".into()))??;
        if let Some(index) = message.header().reply_serial().and_then(|serial| awaited.remove(&serial)) {
            replies[index] = answer(message)?;
        }
    }
    Err(Failure::NoAnswer)
}

fn answer(reply: Message) -> Result<Option<Message>, Failure> {
    if reply.message_type() != Type::Error {
        return Ok(Some(reply));
    }
    let detail = || reply.body().deserialize::<String>().unwrap_or_default();
    match reply.header().error_name().and_then(|name| name.strip_prefix("org.freedesktop.DBus.Error.")) {
        Some("AccessDenied") => Err(Failure::Denied(detail())),
        None | Some("UnknownObject" | "UnknownInterface" | "UnknownProperty" | "InvalidArgs") => Ok(None),
        Some(_) => Err(Failure::Disconnected(detail())),
    }
}

async fn connect(host: &Host<'_>) -> Result<Connection, Failure> {
    let open = |path| host.watched(WatchKey::of(Path::new(path)), || host.open_fd(Path::new(path), OFlags::PATH));
    let socket = match open(SOCKETS[0]).or_else(|_| open(SOCKETS[1])) {
        Ok(socket) => socket,
        Err(Cause::Missing) => return Err(Failure::NoSocket),
        Err(Cause::Denied) => return Err(Failure::Denied(format!("/{}", SOCKETS[0]))),
        Err(cause) => return Err(Failure::Disconnected(cause.to_string())),
    };
    if let Some(dialer) = &host.machine.bus_dialer {
        return Ok(zbus::connection::Builder::unix_stream(dialer.dial().await?).user_id(NOBODY).build().await?);
    }
    // Through the descriptor, the path stays inside the host root and may be longer than a socket's address.
    let stream = tokio::net::UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd())).await?;
    Ok(zbus::connection::Builder::unix_stream(stream).build().await?)
}
