//! Plays a daemon that has been taken over: confines itself with the daemon's code, then tries to change things.
//!
//! `probe [--user NAME | --unconfined] ATTEMPT=TARGET...` prints a JSON object with "done" or the error for each.
//! Unconfined it does what it says, so name only targets that were made for it.
#![allow(unsafe_code)] // Some of these calls have no safe wrapper, for good reason.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use clap::Parser;
use fleetmind::confine::{self, Account};
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal};
use rustix::time::ClockId;

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    unconfined: bool,
    attempts: Vec<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.unconfined {
        confine::enter(&Account::choose(arguments.user.as_deref())?)?;
    }
    let outcome = |text: &String| {
        let (name, target) = text.split_once('=').unwrap_or((text, ""));
        (text.clone(), attempt(name, target).map_or_else(|error| format!("{error:#}"), |()| "done".into()).into())
    };
    println!("{}", serde_json::Value::Object(arguments.attempts.iter().map(outcome).collect()));
    Ok(())
}

fn attempt(name: &str, target: &str) -> Result<()> {
    let pid = || Pid::from_raw(target.parse()?).context("not a pid");
    match name {
        "read" => drop(File::open(target)?),
        "write" => File::options().create(true).append(true).open(target)?.write_all(b"7\n")?,
        // A process that does not ask for this signal ignores it.
        "signal" => rustix::process::kill_process(pid()?, Signal::URG)?,
        "take-descriptor" => {
            let process = rustix::process::pidfd_open(pid()?, PidfdFlags::empty())?;
            rustix::process::pidfd_getfd(process, 0, PidfdGetfdFlags::empty())?;
        }
        "trace" => call(libc::SYS_ptrace, [libc::PTRACE_SEIZE as usize, target.parse()?])?,
        "read-memory" => read_memory(target.parse()?)?,
        "write-memory" => drop(File::options().write(true).open(format!("/proc/{target}/mem"))?),
        "mount" => {
            let [kind, place] = [c"tmpfs".to_owned(), std::ffi::CString::new(target)?];
            call(libc::SYS_mount, [&kind, &place, &kind].map(|text| text.as_ptr() as usize))?;
        }
        "new-namespace" => call(libc::SYS_unshare, [libc::CLONE_NEWUTS as usize])?,
        "add-address" => add_to_loopback(target.parse()?)?,
        "stop-unit" => tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(stop(target))?,
        "open-firewall" => {
            drop(rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(rustix::net::netlink::NETFILTER))?)
        }
        "flood-helper" => flood(target)?,
        "clear-kernel-log" => call(libc::SYS_syslog, [5])?,
        "set-clock" => rustix::time::clock_settime(ClockId::Realtime, rustix::time::clock_gettime(ClockId::Realtime))?,
        "load-module" => {
            const COMPRESSED: usize = 4;
            let file = File::open(target)?;
            call(libc::SYS_finit_module, [file.as_raw_fd() as usize, c"".as_ptr() as usize, COMPRESSED])?;
        }
        _ => bail!("no such attempt"),
    }
    Ok(())
}

fn call<const N: usize>(number: libc::c_long, given: [usize; N]) -> Result<()> {
    let [a, b, c, d, e, f] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: every pointer among the arguments is to memory of the caller's, which outlives the call.
    if unsafe { libc::syscall(number, a, b, c, d, e, f) } < 0 {
        Err(std::io::Error::last_os_error().into())
    } else {
        Ok(())
    }
}

/// Sends every kind of request with all sorts of numbers and text after it. It fails unless some are answered and some
/// refused, since it would then have shown nothing.
fn flood(socket: &str) -> Result<()> {
    let pids = [0, 1, 2, std::process::id(), 1 << 22, u32::MAX].map(|pid| pid.to_le_bytes().to_vec());
    let texts =
        [&b""[..], b"flush ruleset\0\0\0", b"--smart=off\0", b"$(reboot)", &[1, 0, 0, 0].repeat(65), &[0xff; 1 << 16]];
    let mut replies = std::collections::HashSet::new();
    for kind in [0, 1, 2, 3, 4, 5, 255] {
        for milliseconds in [0u16, 1, u16::MAX] {
            for rest in pids.iter().map(Vec::as_slice).chain(texts) {
                let (mut stream, mut reply) = (UnixStream::connect(socket)?, Vec::new());
                // The helper may close the connection before it has read everything.
                let request = [&[1, kind], &milliseconds.to_le_bytes(), rest].concat();
                let _ = stream.write_all(&request).and_then(|()| stream.shutdown(Shutdown::Write));
                let _ = stream.read_to_end(&mut reply);
                replies.extend(reply.first_chunk::<4>().copied());
            }
        }
    }
    anyhow::ensure!(replies == [*br#"{"Ok"#, *br#"{"Er"#].into(), "its replies began with {replies:?}");
    Ok(())
}

fn read_memory(pid: usize) -> Result<()> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let address = usize::from_str_radix(maps.split('-').next().unwrap_or_default(), 16)?;
    let mut byte = 0u8;
    let [ours, theirs] = [&raw mut byte as usize, address].map(|base| libc::iovec { iov_base: base as _, iov_len: 1 });
    call(libc::SYS_process_vm_readv, [pid, &raw const ours as usize, 1, &raw const theirs as usize, 1])
}

fn add_to_loopback(address: Ipv4Addr) -> Result<()> {
    let mut new = AddressMessage::default();
    (new.header.family, new.header.prefix_len, new.header.index) = (netlink_packet_route::AddressFamily::Inet, 32, 1);
    new.attributes.push(AddressAttribute::Local(address.into()));
    let mut request = NetlinkMessage::from(RouteNetlinkMessage::NewAddress(new));
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE;
    request.finalize();
    let mut packet = [0; 1024];
    request.serialize(&mut packet);
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::net::send(&socket, &packet[..request.buffer_len()], SendFlags::empty())?;
    let (length, _) = rustix::net::recv(&socket, &mut packet, RecvFlags::empty())?;
    match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&packet[..length])?.payload {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io().into()),
        _ => Ok(()),
    }
}

async fn stop(unit: &str) -> Result<()> {
    let stream = tokio::net::UnixStream::connect("/run/dbus/system_bus_socket").await?;
    let bus = zbus::connection::Builder::unix_stream(stream).build().await?;
    let (service, manager) = ("org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager");
    bus.call_method(Some(service), "/org/freedesktop/systemd1", Some(manager), "StopUnit", &(unit, "replace")).await?;
    Ok(())
}
