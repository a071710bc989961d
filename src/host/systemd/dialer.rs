//! dbus-daemon turns away a user id that has no account. So a server with such an id keeps a small process that runs
//! as `nobody`, and does one thing: for each byte that it is sent, it connects to the bus and passes the socket back.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use tokio::io::Interest;

use super::bus::SOCKETS;
use crate::host::{Machine, files};

pub const NOBODY: u32 = 65534;
pub const COMMAND: &str = "dial-bus";

pub(in crate::host) struct Dialer(UnixStream);

impl Machine {
    /// Needs root. A host that does not run systemd gets no such process.
    pub fn start_bus_dialer(&mut self) -> io::Result<()> {
        if files::open_under(&self.root, self.is_own_root(), Path::new("run/systemd/system"), OFlags::PATH).is_err() {
            return Ok(());
        }
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("fleetmind").arg(COMMAND).args(self.is_own_root().then_some("--own-root")).env_clear();
        // The helper process exits when its stdin closes. Its stdout carries the descriptor of the host's root
        // directory.
        command.stdin(OwnedFd::from(theirs)).stdout(self.root.try_clone()?).stderr(Stdio::null()).spawn()?;
        self.bus_dialer = Some(Dialer(ours));
        Ok(())
    }
}

impl Dialer {
    pub(super) async fn dial(&self) -> io::Result<tokio::net::UnixStream> {
        // Discards any answers that were meant for callers that have given up.
        while self.receive().is_ok() {}
        (&self.0).write_all(&[0])?;
        let readiness = tokio::net::UnixStream::from_std(self.0.try_clone()?)?;
        let socket = readiness.async_io(Interest::READABLE, || self.receive()).await??;
        tokio::net::UnixStream::from_std(socket.into())
    }

    /// The inner error is the one that the dialer process met when it connected.
    fn receive(&self) -> io::Result<Result<OwnedFd, Errno>> {
        let (mut errno, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let message =
            rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut errno)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if message.bytes == 0 {
            return Err(io::Error::other("FleetMind's process for dialling it has ended; restart FleetMind"));
        }
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        Ok(socket.ok_or_else(|| Errno::from_raw_os_error(errno[0].max(1).into())))
    }
}

/// The main loop of the dialer process.
pub fn serve(is_own_root: bool) -> io::Result<()> {
    let root = io::stdout().as_fd().try_clone_to_owned()?;
    while io::stdin().read(&mut [0])? > 0 {
        let socket = connect(&root, is_own_root);
        let errno = socket.as_ref().map_or_else(|errno| errno.raw_os_error() as u8, |_| 0);
        let sockets: Vec<_> = socket.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        rustix::net::sendmsg(io::stdin(), &[IoSlice::new(&[errno])], &mut control, SendFlags::empty())?;
    }
    Ok(())
}

fn connect(root: &OwnedFd, is_own_root: bool) -> Result<OwnedFd, Errno> {
    let open = |path| files::open_under(root, is_own_root, Path::new(path), OFlags::PATH);
    let file = open(SOCKETS[0]).or_else(|_| open(SOCKETS[1]))?;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::NONBLOCK, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)?;
    Ok(socket)
}
