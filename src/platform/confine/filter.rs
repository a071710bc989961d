//! The seccomp allow-lists. Any other call fails with EPERM. The programs that a process starts run under its list too.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const ALLOWED: &[&[c_long]] = &[
    // Memory.
    &[SYS_brk, SYS_madvise, SYS_membarrier, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_msync, SYS_munmap],
    // Threads, and running a program. Without CAP_KILL, a signal reaches only this user's processes.
    &[SYS_execve, SYS_exit, SYS_exit_group, SYS_futex, SYS_kill, SYS_restart_syscall, SYS_rseq, SYS_rt_sigaction,
      SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigtimedwait, SYS_sched_getaffinity, SYS_sched_yield,
      SYS_set_robust_list, SYS_set_tid_address, SYS_sigaltstack, SYS_tgkill, SYS_wait4, SYS_waitid],
    // Asking about itself and the machine.
    &[SYS_capget, SYS_getcpu, SYS_getcwd, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getgroups, SYS_getpgid, SYS_getpid,
      SYS_getppid, SYS_getpriority, SYS_getrandom, SYS_getresgid, SYS_getresuid, SYS_getrusage, SYS_gettid, SYS_getuid,
      SYS_sysinfo, SYS_umask, SYS_uname],
    // Time.
    &[SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_gettimeofday, SYS_nanosleep],
    // Descriptors, and waiting on them.
    &[SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
      SYS_eventfd2, SYS_fcntl, SYS_pipe2, SYS_ppoll, SYS_pselect6, SYS_write, SYS_writev],
    // Reading files.
    &[SYS_faccessat, SYS_faccessat2, SYS_fgetxattr, SYS_fstat, SYS_fstatfs, SYS_getdents64, SYS_getxattr, SYS_lseek,
      SYS_newfstatat, SYS_openat, SYS_pread64, SYS_read, SYS_readlinkat, SYS_readv, SYS_statfs, SYS_statx],
    // Sockets.
    &[SYS_accept4, SYS_bind, SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg,
      SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_setsockopt, SYS_shutdown, SYS_socketpair],
    // The older forms of the above.
    #[cfg(target_arch = "x86_64")]
    &[SYS_access, SYS_arch_prctl, SYS_dup2, SYS_epoll_wait, SYS_lstat, SYS_open, SYS_poll, SYS_readlink, SYS_select,
      SYS_stat, SYS_time],
];

#[rustfmt::skip]
const ALLOWED_TO_SERVER: &[&[c_long]] = &[
    // A filter cannot tell reading the clock's state from setting it; setting it needs CAP_SYS_TIME.
    &[SYS_adjtimex, SYS_clock_adjtime, SYS_connect, SYS_listen, SYS_openat2],
    // Keeping its own state.
    &[SYS_fdatasync, SYS_flock, SYS_fsync, SYS_ftruncate, SYS_mkdirat, SYS_pwrite64, SYS_renameat, SYS_renameat2,
      SYS_unlinkat],
    #[cfg(target_arch = "x86_64")]
    &[SYS_mkdir, SYS_rename, SYS_unlink],
];

/// SG_IO and SG_GET_VERSION_NUM, then NVME_IOCTL_ID and NVME_IOCTL_ADMIN_CMD. smartctl asks a disk with these.
const DISK_IOCTLS: [u64; 4] = [0x2285, 0x2282, 0x4e40, 0xc048_4e41];
/// The crate that takes samples asks for each event's id.
const PERF_EVENT_IOC_ID: u64 = 0x8008_2407;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Server,
    Helper,
}

const NEW_NAMESPACES: c_int =
    CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;
/// syslog(2)'s other actions clear the log, consume it, or silence the console.
const SYSLOG_READ_ALL: u64 = 3;
const IOPRIO_WHO_PROCESS: u64 = 1;

type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

pub(super) fn install(role: Role) -> Result<()> {
    // A filter cannot read clone3's flags, which are behind a pointer. ENOSYS makes libc fall back to `clone`.
    let no_clone3 = Rules::from([(SYS_clone3, Vec::new())]);
    apply(no_clone3, SeccompAction::Errno(ENOSYS as u32), SeccompAction::Allow)?;
    if role == Role::Helper {
        // smartctl first opens a disk for writing, and on this error alone tries again for reading.
        apply(opens_for_writing()?, SeccompAction::Errno(EROFS as u32), SeccompAction::Allow)?;
    }
    apply(allowed(role)?, SeccompAction::Allow, SeccompAction::Errno(EPERM as u32))
}

fn opens_for_writing() -> Result<Rules> {
    let with_flag_in = |index| -> Result<Vec<_>> {
        let has = |flag| SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag);
        [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC]
            .iter()
            .map(|flag| Ok(SeccompRule::new(vec![has(*flag as u64)?])?))
            .collect()
    };
    Ok(Rules::from([
        (SYS_openat, with_flag_in(2)?),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, with_flag_in(1)?),
    ]))
}

fn apply(rules: Rules, if_listed: SeccompAction, otherwise: SeccompAction) -> Result<()> {
    let filter = SeccompFilter::new(rules, otherwise, if_listed, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

fn allowed(role: Role) -> Result<Rules> {
    let argument = |index, operator, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value);
    let is = |index, value| argument(index, SeccompCmpOp::Eq, value);
    let one_of = |index, values: &[u64]| -> Result<Vec<_>> {
        values.iter().map(|value| Ok(SeccompRule::new(vec![is(index, *value)?])?)).collect()
    };
    let socket = |family: c_int, protocol: c_int| -> Result<_> {
        Ok(SeccompRule::new(vec![is(0, family as u64)?, is(2, protocol as u64)?])?)
    };
    let no_namespace = argument(0, SeccompCmpOp::MaskedEq(NEW_NAMESPACES as u64), 0)?;
    // The process may open any device for reading, and many ioctls that change a device need no more than that.
    let mut ioctls = vec![FIOCLEX, FIONBIO, FIONREAD, SIOCGIFINDEX, TCGETS, TCGETS2, TIOCGWINSZ];
    let mut sockets = vec![SeccompRule::new(vec![is(0, AF_UNIX as u64)?])?, socket(AF_NETLINK, NETLINK_ROUTE)?];
    let mut rules: Rules = ALLOWED.concat().into_iter().map(|call| (call, Vec::new())).collect();
    match role {
        Role::Server => {
            sockets.extend(one_of(0, &[AF_INET as u64, AF_INET6 as u64])?);
            sockets.push(socket(AF_NETLINK, NETLINK_SOCK_DIAG)?);
            rules.extend(ALLOWED_TO_SERVER.concat().into_iter().map(|call| (call, Vec::new())));
            rules.extend([
                // It may get and set the I/O priority of the calling thread alone.
                (SYS_ioprio_get, one_of(1, &[0])?),
                (SYS_ioprio_set, vec![SeccompRule::new(vec![is(0, IOPRIO_WHO_PROCESS)?, is(1, 0)?])?]),
                (SYS_syslog, one_of(0, &[SYSLOG_READ_ALL])?),
            ]);
        }
        Role::Helper => {
            // The legacy iptables reads its tables through a raw socket.
            let for_rules = [(AF_NETLINK, NETLINK_NETFILTER), (AF_INET, IPPROTO_RAW), (AF_INET6, IPPROTO_RAW)];
            for (family, protocol) in for_rules {
                sockets.push(socket(family, protocol)?);
            }
            ioctls.extend(DISK_IOCTLS.into_iter().chain([PERF_EVENT_IOC_ID]));
            rules.extend([(SYS_capset, Vec::new()), (SYS_perf_event_open, Vec::new())]);
        }
    }
    rules.extend([
        (SYS_clone, vec![SeccompRule::new(vec![no_namespace])?]),
        (SYS_clone3, Vec::new()),
        (SYS_ioctl, one_of(1, &ioctls)?),
        (SYS_prctl, one_of(0, &[PR_CAPBSET_READ, PR_GET_NAME, PR_SET_NAME].map(|option| option as u64))?),
        // It may get and set its own limits alone.
        (SYS_prlimit64, one_of(0, &[0])?),
        (SYS_socket, sockets),
    ]);
    Ok(rules)
}
