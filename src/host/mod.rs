//! Readers of /proc, /sys and netlink. They return typed data, and know nothing of MCP or actors.
//!
//! Every read goes through a [`Host`], which resolves it under the host root, announces it to the watchdog, and
//! keeps the list of what could not be read.

pub mod access;
pub mod auth_messages;
pub mod block;
pub mod bonding;
pub mod btrfs;
pub mod certificates;
pub mod cgroup;
pub mod clock;
pub mod config_tree;
pub mod containers;
pub mod cpu;
pub mod cron;
pub mod device_ids;
pub mod disk_health;
pub mod disk_usage;
pub mod dmi;
pub mod file_listing;
pub mod filesystem;
pub mod fingerprint;
pub mod firewall;
pub mod fstab;
pub mod interface;
pub mod kernel;
pub mod load;
pub mod logins;
pub mod logs;
pub mod memory;
pub mod modules;
pub mod mount;
pub mod network;
pub mod package;
pub mod pci;
pub mod process;
pub mod profile;
pub mod readable;
pub mod security_module;
pub mod sensor;
pub mod socket;
pub mod sysctl;
pub mod system;
pub mod systemd;
pub mod time_zone;
pub mod usb;
pub mod users;
pub mod virtualization;
pub mod waits;
pub mod zfs;

mod block_io;
mod denial;
mod device;
mod device_names;
mod error;
mod escapes;
mod files;
mod gaps;
mod mount_table;
mod name_services;
mod netlink;
mod regular_file;
mod sampler;
mod sandbox;
mod sqlite;
mod sqlite_log;
mod watch_key;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use fleetmind_actors::history;
use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC};

use crate::helper;

pub use denial::NEVER_IN_A_SNAP;
use error::optional;
pub use error::{Cause, ReadError};
use sampler::Sampler;
use sandbox::Sandbox;
pub use watch_key::WatchKey;

/// Keeps a read that never returns from holding up the call.
pub trait Watchdog {
    /// Runs `read`, unless its source is known to be stuck.
    fn watch(&self, key: WatchKey, read: &mut dyn FnMut()) -> Result<(), Cause>;

    /// True once no one will read the result.
    fn is_cancelled(&self) -> bool;
}

/// The observed machine, and the state that is kept between calls.
pub struct Machine {
    root: OwnedFd,
    /// True if no `--host-root` was given, so that system calls and netlink describe the observed host.
    is_live: bool,
    /// The path of the host root, unless that is this process's own root.
    foreign_root: Option<PathBuf>,
    /// True if /proc is the running kernel's, and not a copy.
    has_kernel_proc: bool,
    /// Whether `list_certificates` may connect to this host's listeners.
    pub makes_handshakes: bool,
    pub helper: helper::Client,
    sandbox: Sandbox,
    plugs: denial::ConnectedPlugs,
    virtualization: OnceLock<String>,
    mount_table: mount_table::LastTable,
    bus: systemd::Bus,
    pub history: history::Access,
    bus_dialer: Option<systemd::dialer::Dialer>,
    cgroups: Sampler<cgroup::Scan>,
    cpu_times: Sampler<load::CpuTimes>,
    steal_baselines: load::StealBaselines,
    kernel_faults: logs::kernel_faults::Watches,
    oom_kill_count: memory::LastOomKillCount,
    restarts: systemd::restarts::RestartLog,
    disk_counters: Sampler<block_io::Counters>,
    processes: Sampler<process::Scan>,
    process_io: Sampler<process::IoCounters>,
    seen_waits: waits::SeenWaits,
}

/// Returns the absolute path, or `None` if it is this process's own root. Links are not followed, since /proc/PID/root
/// reads as `/` wherever it leads.
pub fn foreign_root(path: &Path) -> io::Result<Option<PathBuf>> {
    Ok(Some(std::path::absolute(path)?.components().collect()).filter(|path| path != Path::new("/")))
}

impl Machine {
    pub fn open(host_root: Option<&Path>) -> io::Result<Self> {
        let path = host_root.unwrap_or(Path::new("/"));
        let root = rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let foreign_root = foreign_root(path)?;
        if foreign_root.is_some() && crate::platform::snap::Snap::current().is_some() {
            return Err(io::Error::other("a host root needs openat2, which snapd denies to a snap; use the deb"));
        }
        let sandbox = if foreign_root.is_none() { Sandbox::detect() } else { Sandbox::None };
        let root = sandbox.hosts_root().unwrap_or(root);
        let proc = files::open_under(&root, foreign_root.is_none(), Path::new("proc"), OFlags::PATH);
        if proc.as_ref().is_err_and(|errno| *errno == rustix::io::Errno::NOSYS) {
            return Err(io::Error::other("a host root needs openat2, from Linux 5.6 on"));
        }
        let opens = |is_own_root| files::open_under(&root, is_own_root, Path::new("."), OFlags::PATH).is_ok();
        if foreign_root.is_some() && opens(true) && !opens(false) {
            return Err(io::Error::other(
                "a host root needs openat2, which a system-call filter denies to this process",
            ));
        }
        Ok(Self {
            has_kernel_proc: proc.and_then(rustix::fs::fstatfs).is_ok_and(|fs| fs.f_type == PROC_SUPER_MAGIC),
            root,
            is_live: host_root.is_none(),
            makes_handshakes: false,
            helper: helper::Client::default(),
            sandbox,
            plugs: denial::ConnectedPlugs::default(),
            foreign_root,
            bus: systemd::Bus::default(),
            history: Default::default(),
            bus_dialer: None,
            virtualization: OnceLock::new(),
            mount_table: mount_table::LastTable::default(),
            cgroups: Sampler::default(),
            cpu_times: Sampler::default(),
            steal_baselines: Default::default(),
            kernel_faults: Default::default(),
            oom_kill_count: Default::default(),
            restarts: Default::default(),
            disk_counters: Sampler::default(),
            processes: Sampler::default(),
            process_io: Sampler::default(),
            seen_waits: Default::default(),
        })
    }

    fn is_own_root(&self) -> bool {
        self.foreign_root.is_none()
    }
}

/// One call's view of the machine.
pub struct Host<'a> {
    machine: &'a Machine,
    watchdog: &'a dyn Watchdog,
    /// A little before the call's deadline, to leave time to answer with what has been read.
    stop_at: Instant,
    gaps: RefCell<Vec<gaps::GapEntry>>,
    users: OnceCell<HashMap<u32, String>>,
    containers: OnceCell<containers::Index>,
    readable: readable::Cache,
}

impl<'a> Host<'a> {
    pub fn new(machine: &'a Machine, watchdog: &'a dyn Watchdog, deadline: Instant) -> Self {
        let margin = (deadline.saturating_duration_since(Instant::now()) / 4).min(Duration::from_millis(500));
        let (gaps, users, containers, readable) = Default::default();
        Self { machine, watchdog, stop_at: deadline - margin, gaps, users, containers, readable }
    }

    pub fn is_cancelled(&self) -> bool {
        self.watchdog.is_cancelled()
    }

    pub fn history(&self) -> &history::Access {
        &self.machine.history
    }

    /// Only what it has kept may be read here. A reader must not ask it, since a reader may be run twice.
    pub fn helper(&self) -> &helper::Client {
        &self.machine.helper
    }

    /// Runs a read of the state directory, unless that is known to be stuck.
    pub fn watch_own_state(&self, read: &mut dyn FnMut()) -> bool {
        self.watchdog.watch(WatchKey::new("state directory", ()), read).is_ok()
    }

    /// How long a reader may go on before it should stop and return what it has.
    pub fn time_left(&self) -> Duration {
        if self.is_cancelled() { Duration::ZERO } else { self.stop_at.saturating_duration_since(Instant::now()) }
    }

    /// The directory of /proc that shows the host's mounts and network. In a container, `self` shows the container's.
    fn host_view(&self, entry: &str) -> String {
        let of_init = format!("proc/1/{entry}");
        match entry {
            _ if !self.machine.is_own_root() && self.exists(&of_init) => of_init,
            "net" => "proc/net".to_owned(),
            _ => format!("proc/self/{entry}"),
        }
    }

    /// Whether what the kernel says of this process's namespace (`net`, `uts`) holds for the observed host.
    fn shares_namespace(&self, kind: &str) -> bool {
        let of = |process: &str| self.link(format!("proc/{process}/ns/{kind}")).ok();
        self.machine.is_own_root() || (self.machine.has_kernel_proc && of("1").is_some_and(|ns| of("self") == Some(ns)))
    }
}

/// Measurements are given to the precision they have, which also keeps them short.
pub fn rounded(value: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (value * scale).round() / scale
}

/// Finds the first line that starts with `name` and a colon, as in /proc/PID/status, and returns the rest of it.
fn field_value<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

/// Parses a number, and converts it to bytes if it ends in `kB`.
fn amount(text: &str) -> Option<u64> {
    match text.trim().strip_suffix("kB") {
        Some(kilobytes) => kilobytes.trim().parse::<u64>().ok()?.checked_mul(1024),
        None => text.trim().parse().ok(),
    }
}
