//! Which descriptor or child a sleeping thread has named in its system call.
//!
//! The kernel shows that only to a process which could also trace it. A security module denies that and logs each try,
//! so under one it is not tried, and a wait may have several candidates.

use rustix::thread::{CapabilitySet, capabilities};

use super::sleepers::Sleeper;
use crate::host::Host;

pub(super) struct SystemCall {
    number: libc::c_long,
    arguments: [u64; 3],
}

pub(super) fn may_be_read(host: &Host) -> bool {
    let label = host.text("proc/self/attr/current").unwrap_or_default();
    let is_unconfined = matches!(label.as_str(), "" | "kernel") || label.contains("unconfined");
    let is_forbidden_to_all = host.text("proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope == "3");
    is_unconfined
        && !is_forbidden_to_all
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
}

impl SystemCall {
    pub fn of(host: &Host, Sleeper { pid, tid, .. }: &Sleeper) -> Option<Self> {
        let text = host.text(format!("proc/{pid}/task/{tid}/syscall")).ok()?;
        let mut words = text.split(' ');
        let number = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(Self { number, arguments: [argument()?, argument()?, argument()?] })
    }

    /// `is_written` chooses between the two descriptors of a call that copies.
    pub fn descriptor(&self, is_written: bool) -> Option<u32> {
        use libc::*;
        const ON_FIRST: [c_long; 17] = [
            SYS_read,
            SYS_readv,
            SYS_pread64,
            SYS_preadv,
            SYS_write,
            SYS_writev,
            SYS_pwrite64,
            SYS_pwritev,
            SYS_flock,
            SYS_fcntl,
            SYS_fsync,
            SYS_fdatasync,
            SYS_getdents64,
            SYS_ftruncate,
            SYS_fallocate,
            SYS_sendto,
            SYS_sendmsg,
        ];
        let at = match self.number {
            number if ON_FIRST.contains(&number) => 0,
            number if number == SYS_splice || number == SYS_copy_file_range => 2 * usize::from(is_written),
            _ => return None,
        };
        self.arguments[at].try_into().ok()
    }

    pub fn connects(&self) -> bool {
        self.number == libc::SYS_connect
    }

    /// The descriptor that it sends on, if it sends.
    pub fn sends_on(&self) -> Option<u32> {
        use libc::*;
        let at = match self.number {
            number
                if [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_sendfile].contains(&number) =>
            {
                0
            }
            number if number == SYS_splice => 2,
            _ => return None,
        };
        self.arguments[at].try_into().ok()
    }

    /// The number is that of the caller's own pid namespace.
    pub fn awaited_child(&self) -> Option<u32> {
        let pid = match self.arguments {
            [pid, ..] if self.number == libc::SYS_wait4 => pid,
            [kind, pid, _] if self.number == libc::SYS_waitid && kind == u64::from(libc::P_PID) => pid,
            _ => return None,
        };
        (pid as i32).try_into().ok().filter(|pid| *pid > 0)
    }
}
