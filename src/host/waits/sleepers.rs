//! Finds the threads that sleep in a wait which another process could be causing.

use std::collections::HashMap;

use crate::answer::{Fix, Gap};
use crate::host::process::{self, Stat, threads};
use crate::host::{Cause, Host, ReadError};

/// A send on TCP sleeps here, but so does a read of a socket or a terminal.
pub(super) const ANY_WAIT_ON_A_SOCKET: &str = "wait_woken";

/// Where a thread sleeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Site {
    Lock,
    PipeRead,
    PipeWrite,
    /// Before Linux 5.6, reading, writing and opening all sleep in one function.
    Pipe,
    FifoOpen,
    SocketSend,
    Disk,
    Nfs,
    Fuse,
    FrozenFilesystem,
    Stopped,
    Traced,
    FrozenGroup,
    Child,
}

impl Site {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::PipeRead | Self::PipeWrite | Self::Pipe => "pipe",
            Self::FifoOpen => "fifo",
            Self::SocketSend => "socket",
            Self::Disk | Self::Nfs | Self::Fuse | Self::FrozenFilesystem => "disk",
            Self::Stopped | Self::Traced | Self::FrozenGroup => "stopped",
            Self::Child => "child",
        }
    }

    /// A healthy process may wait here for ever.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::PipeRead | Self::Pipe | Self::Child)
    }

    pub fn needs_all_descriptors(self) -> bool {
        matches!(self, Self::PipeRead | Self::PipeWrite | Self::Pipe | Self::Fuse)
    }

    /// The function's name varies with the kernel's version, and with what its compiler has inlined.
    fn of(state: char, function: Option<&str>) -> Option<Self> {
        let function = function.unwrap_or_default();
        let has = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
        Some(match function {
            _ if state == 'T' => Self::Stopped,
            _ if state == 't' => Self::Traced,
            "do_freezer_trap" | "__refrigerator" => Self::FrozenGroup,
            "get_signal" if state == 'S' => Self::FrozenGroup,
            "do_wait" | "kernel_wait4" | "kernel_waitid" | "wait_for_vfork_done" => Self::Child,
            "kernel_clone" | "_do_fork" if state == 'D' => Self::Child,
            "wait_for_partner" | "fifo_open" => Self::FifoOpen,
            "pipe_wait" => Self::Pipe,
            "pipe_wait_readable" | "ipipe_prep" => Self::PipeRead,
            "pipe_wait_writable" | "opipe_prep" | "wait_for_space" => Self::PipeWrite,
            ANY_WAIT_ON_A_SOCKET | "sock_alloc_send_pskb" | "sk_stream_wait_memory" | "unix_wait_for_peer" => {
                Self::SocketSend
            }
            "percpu_rwsem_wait" | "__sb_start_write" => Self::FrozenFilesystem,
            "request_wait_answer" | "fuse_get_req" => Self::Fuse,
            _ if function.ends_with("pipe_read") => Self::PipeRead,
            _ if function.ends_with("pipe_write") => Self::PipeWrite,
            _ if has(&["lock_inode_wait", "lock_file_wait", "setlk", "sys_flock", "nlmclnt_", "break_lease"]) => {
                Self::Lock
            }
            _ if state != 'D' => return None,
            _ if has(&["rpc_", "nfs"]) => Self::Nfs,
            _ if has(&["fuse_"]) => Self::Fuse,
            _ => Self::Disk,
        })
    }
}

/// Most threads sleep in one of these, which spares reading their state.
fn is_surely_resting(function: &str) -> bool {
    ["futex", "ep_poll", "do_epoll", "hrtimer_nanosleep", "poll_schedule", "do_select", "do_sys_poll"]
        .iter()
        .any(|part| function.contains(part))
}

#[derive(Clone)]
pub(super) struct Sleeper {
    pub pid: u32,
    pub tid: u32,
    pub site: Site,
    pub function: Option<String>,
}

impl Sleeper {
    pub fn is_still_there(&self, host: &Host) -> bool {
        let Ok(stat) = Stat::of_thread(host, self.pid, self.tid) else { return false };
        match threads::waiting_in(host, self.pid, self.tid) {
            Ok(Some(function)) => Site::of(stat.state, Some(&function)) == Some(self.site),
            _ => self.function.is_none() && !matches!(stat.state, 'R' | 'Z'),
        }
    }
}

/// Every process, and those of their threads that wait.
pub(super) struct Census {
    /// They are sorted by pid.
    pub processes: Vec<Stat>,
    pub sleepers: Vec<Sleeper>,
    pub children: HashMap<u32, Vec<u32>>,
    /// The kernel did not say where some thread sleeps.
    pub has_blind_spots: bool,
}

impl Census {
    pub fn take(host: &Host, followed: Option<u32>) -> Option<Self> {
        let pids = host.known("processes", process::pids(host))?;
        process::note_if_hidden(host, &pids);
        let (sleepers, children) = Default::default();
        let mut census = Self { processes: Vec::with_capacity(pids.len()), sleepers, children, has_blind_spots: false };
        let (mut named, mut unnamed) = (0, 0);
        for pid in pids {
            let read = Stat::read(host, pid).and_then(|stat| {
                census.children.entry(stat.ppid).or_default().push(pid);
                census.processes.push(stat.clone());
                census.add_threads(host, &stat, followed == Some(pid))
            });
            match read {
                Ok(Some(true)) => named += 1,
                Ok(Some(false)) => unnamed += 1,
                Err(error) if error.cause == Cause::Cancelled => return None,
                Err(error) if !error.is_missing() => {
                    census.has_blind_spots = true;
                    host.note_error_of("the waits", "processes", format_args!("pid {pid}"), &error);
                }
                _ => {}
            }
        }
        if named == 0 && unnamed > 0 && !census.has_blind_spots {
            census.has_blind_spots = true;
            let why = "this kernel does not say where a thread sleeps";
            host.note(Gap::failed(
                "the waits for pipes, FIFOs, sockets and children",
                why,
                Fix::None("Linux 5.16 and later do"),
            ));
        }
        Some(census)
    }

    /// Returns whether the kernel named the function that the main thread sleeps in, unless that runs.
    fn add_threads(&mut self, host: &Host, stat: &Stat, is_followed: bool) -> Result<Option<bool>, ReadError> {
        if stat.is_kernel_thread || (stat.state == 'Z' && stat.threads <= 1) {
            return Ok(None);
        }
        let pid = stat.pid;
        let function = threads::waiting_in(host, pid, pid);
        let site = Site::of(stat.state, function.as_ref().ok().and_then(Option::as_deref));
        // A process with other threads may be working while one of them is idle.
        let counts = |site: &Site| !site.is_idle() || stat.threads <= 1 || is_followed;
        let sleeper = |site| Sleeper { pid, tid: pid, site, function: function.clone().ok().flatten() };
        self.sleepers.extend(site.filter(counts).map(sleeper));
        let is_named = Some(function?.is_some()).filter(|_| !matches!(stat.state, 'R' | 'Z'));
        if is_named != Some(true) {
            threads::require_inspectable(host, pid)?;
        }
        if stat.threads <= 1 || matches!(site, Some(Site::Stopped | Site::Traced | Site::FrozenGroup)) {
            return Ok(is_named);
        }
        for tid in threads::thread_ids(host, pid)?.into_iter().filter(|tid| *tid != pid) {
            let function = threads::waiting_in(host, pid, tid)?;
            if function.as_deref().is_some_and(is_surely_resting) {
                continue;
            }
            let site = Stat::of_thread(host, pid, tid).ok().and_then(|own| Site::of(own.state, function.as_deref()));
            self.sleepers.extend(site.filter(counts).map(|site| Sleeper { pid, tid, site, function }));
        }
        Ok(is_named)
    }

    pub fn has_one_thread(&self, pid: u32) -> bool {
        self.stat(pid).is_some_and(|stat| stat.threads <= 1)
    }

    /// Whether a process with these waits can do nothing else. If another of its threads is free, that one may be about to
    /// drop the lock or to read the pipe.
    pub fn is_wholly_waiting(&self, pid: u32, waits: &[&Sleeper]) -> bool {
        waits.iter().any(|sleeper| sleeper.site.kind() == "stopped")
            || self.stat(pid).is_some_and(|stat| waits.len() >= stat.threads as usize)
    }

    pub fn stat(&self, pid: u32) -> Option<&Stat> {
        self.processes.binary_search_by_key(&pid, |stat| stat.pid).ok().map(|at| &self.processes[at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_known_by_each_name_that_kernels_have_given_it() {
        for (state, names, site) in [
            ('S', "pipe_read anon_pipe_read fifo_pipe_read pipe_wait_readable", Some(Site::PipeRead)),
            ('S', "pipe_write anon_pipe_write pipe_wait_writable", Some(Site::PipeWrite)),
            (
                'S',
                "locks_lock_inode_wait flock_lock_inode_wait fcntl_setlk do_lock_file_wait __break_lease",
                Some(Site::Lock),
            ),
            ('D', "rpc_wait_bit_killable nfs_wait_bit_killable", Some(Site::Nfs)),
            ('D', "folio_wait_bit_common io_schedule jbd2_log_wait_commit", Some(Site::Disk)),
            ('S', "ep_poll futex_wait_queue hrtimer_nanosleep unix_stream_read_generic rpc_pipe_poll", None),
        ] {
            names.split(' ').for_each(|name| assert_eq!(Site::of(state, Some(name)), site, "{name}"));
        }
        assert_eq!(['T', 'D', 'S'].map(|state| Site::of(state, None)), [Some(Site::Stopped), Some(Site::Disk), None]);
    }
}
