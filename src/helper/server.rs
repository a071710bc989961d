//! The helper's socket. Each connection brings one request, and gets one JSON reply.

use std::fs::{self, DirBuilder};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, TryLockError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::process::Uid;
use rustix::thread::CapabilitySet;
use serde::Serialize;

use super::request::{self, Request};
use super::{disks, firewall, samples, stacks};
use crate::platform::confine;

const MOST_CONNECTIONS: usize = 8;
/// How long each read of a request, and each write of a reply, may wait for the client.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a request may take, beside the time that it samples for. The default deadline of a call is ten seconds.
const TIME_FOR_WORK: Duration = Duration::from_secs(8);
const BUSY: &str = "it is busy with another such request; try again";

pub struct Server {
    listener: UnixListener,
    client: Uid,
    connections: AtomicUsize,
    /// One request of each kind is worked on at a time. This bounds the load that the helper can be made to cause.
    turns: [Mutex<()>; 4],
}

impl Server {
    /// Makes a socket that only `client` and root can use.
    pub fn listen(path: &Path, client: Uid) -> Result<Self> {
        rustix::process::umask(Mode::from_raw_mode(0o022));
        if let Some(directory) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
        }
        if fs::symlink_metadata(path).is_ok_and(|old| old.file_type().is_socket()) {
            ensure!(UnixStream::connect(path).is_err(), "another helper is running");
            fs::remove_file(path)?;
        }
        rustix::process::umask(Mode::from_raw_mode(0o177));
        let listener = UnixListener::bind(path)?;
        std::os::unix::fs::lchown(path, Some(client.as_raw()), None).context("cannot give it to the daemon's user")?;
        Ok(Self { listener, client, connections: AtomicUsize::new(0), turns: Default::default() })
    }

    /// All that any request takes.
    pub fn capabilities() -> CapabilitySet {
        let samples = Request::Samples { pids: Vec::new(), duration: Duration::ZERO };
        let all = [Request::Firewall, Request::DiskHealth, Request::KernelStacks { threads: Vec::new() }, samples];
        all.iter().map(capabilities_for).collect()
    }

    pub fn serve(&self) -> io::Result<()> {
        std::thread::scope(|scope| {
            loop {
                let stream = match self.listener.accept() {
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                    accepted => accepted?.0,
                };
                let peer = rustix::net::sockopt::socket_peercred(&stream);
                if !peer.is_ok_and(|peer| peer.uid == self.client || peer.uid.is_root()) {
                    continue;
                }
                if self.connections.load(Ordering::Relaxed) >= MOST_CONNECTIONS {
                    // The client sees the connection close, and says that the helper is busy.
                    continue;
                }
                self.connections.fetch_add(1, Ordering::Relaxed);
                let answer = move || {
                    // A client that has left needs no reply.
                    let _ = self.answer(&stream);
                    self.connections.fetch_sub(1, Ordering::Relaxed);
                };
                std::thread::Builder::new().spawn_scoped(scope, answer)?;
            }
        })
    }

    fn answer(&self, stream: &UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut bytes = Vec::new();
        stream.take(request::MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let request = match Request::decode(&bytes) {
            Ok(request) => request,
            Err(why) => return refuse(stream, why),
        };
        // Capabilities belong to a thread, so a program that this one starts has only what its own job takes.
        confine::keep_in_this_thread(capabilities_for(&request))?;
        let deadline = Instant::now() + TIME_FOR_WORK + request.duration();
        let should_continue = || Instant::now() < deadline && !has_hung_up(stream);
        let turn = &self.turns[usize::from(bytes[1] - 1)];
        let _turn = loop {
            match turn.try_lock() {
                Ok(turn) => break turn,
                Err(TryLockError::Poisoned(turn)) => break turn.into_inner(),
                // Samples that came later would not be of the time that the caller measures.
                Err(_) if !request.duration().is_zero() || !should_continue() => return refuse(stream, BUSY),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        match request {
            Request::Firewall => reply(stream, Ok(firewall::read(&should_continue))),
            Request::DiskHealth => reply(stream, disks::read(&should_continue)),
            Request::KernelStacks { threads } => reply(stream, Ok(stacks::read(&threads))),
            Request::Samples { pids, duration } => reply(stream, samples::take(&pids, duration, &should_continue)),
        }
    }
}

fn capabilities_for(request: &Request) -> CapabilitySet {
    let to_inspect = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    match request {
        Request::Firewall => CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW,
        Request::DiskHealth => CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_RAWIO,
        Request::KernelStacks { .. } => CapabilitySet::SYS_ADMIN | to_inspect,
        // CAP_PERFMON does not do before Linux 5.8, nor on every kernel of Debian's and Ubuntu's.
        Request::Samples { .. } => CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN | to_inspect,
    }
}

/// A client that has only closed its sending side has not hung up.
fn has_hung_up(stream: &UnixStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::empty())], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

fn refuse(stream: &UnixStream, why: &str) -> io::Result<()> {
    reply(stream, Err::<(), _>(why.to_owned()))
}

fn reply<T: Serialize>(stream: &UnixStream, reply: Result<T, String>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(64 << 10, stream);
    serde_json::to_writer(&mut writer, &reply)?;
    writer.flush()
}
