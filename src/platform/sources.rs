//! Every data source, with the access that it takes and the group of data that it belongs to.
//!
//! Each tool's fields and each check module name their source here. The advice on a denied read, `doctor` and
//! docs/sources.md are made from this list.

use super::source::{Group, InSnap, PLUG_FOR_ROOTS_FILES, Privilege, Source};

macro_rules! sources {
    ($($constant:ident = $source:expr;)+) => {
        $(pub static $constant: Source = $source;)+
        pub static ALL: &[&Source] = &[$(&$constant),+];
    };
}

sources! {
    SYSTEM = Source {
        name: "system",
        reads: "/proc/sys/kernel, /proc/uptime, /proc/cmdline, /etc/os-release, /etc/localtime",
        paths: &["/var/lib/snapd/hostfs/etc/os-release", "/var/lib/snapd/hostfs/usr/lib/os-release", "/proc/sys/kernel/panic", "/proc/sys/kernel/threads-max", "/sys/fs/ext4", "/proc/sys/vm/max_map_count", "/proc/sys/vm/panic_on_oom", "/proc/sys/vm/swappiness"],
        needs: Privilege::None,
        in_snap: InSnap::Plug("system-observe"),
        group: Group::Status,
    };
    CPU = Source {
        name: "cpu",
        reads: "/proc/cpuinfo, /sys/devices/system/cpu",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("hardware-observe"),
        group: Group::Status,
    };
    MEMORY = Source {
        name: "memory",
        reads: "/proc/meminfo",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Open,
        group: Group::Status,
    };
    LOAD = Source {
        name: "load",
        reads: "/proc/loadavg, /proc/stat, /proc/pressure",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("system-observe"),
        group: Group::Status,
    };
    PROCESSES = Source {
        name: "processes",
        reads: "/proc/PID, /etc/passwd",
        paths: &["/proc/"],
        needs: Privilege::None,
        in_snap: InSnap::Plug("system-observe"),
        group: Group::Processes,
    };
    DESCRIPTOR_COUNTS = Source {
        name: "descriptor_counts",
        reads: "the listing of /proc/PID/fd",
        paths: &["/proc/PID/fd"],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Plug(PLUG_FOR_ROOTS_FILES),
        group: Group::Processes,
    };
    PROCESS_IO = Source {
        name: "process_io",
        reads: "/proc/PID/io",
        paths: &["/proc/PID/io"],
        needs: Privilege::InspectAnyProcess,
        in_snap: InSnap::Hidden { what_is_left: "" },
        group: Group::Processes,
    };
    PROCESS_DETAILS = Source {
        name: "process_details",
        reads: "exe, cwd, limits, maps, smaps_rollup and the links of fd in /proc/PID",
        paths: &["/proc/PID/cwd", "/proc/PID/exe", "/proc/PID/limits", "/proc/PID/maps", "/proc/PID/smaps", "/proc/PID/oom_score_adj"],
        needs: Privilege::InspectAnyProcess,
        in_snap: InSnap::Hidden { what_is_left: "The number of a process's open files; a socket's `user`, and for TCP and UDP its `unit`, which are then shown unasked" },
        group: Group::Processes,
    };
    WAITS = Source {
        name: "waits",
        reads: "/proc/locks, and wchan, sched, syscall, fd and fdinfo in /proc/PID",
        paths: &["/proc/PID/fdinfo", "/proc/PID/wchan", "/proc/PID/sched"],
        needs: Privilege::InspectAnyProcess,
        in_snap: InSnap::Hidden { what_is_left: "Stopped processes, those in state D, and the waits for a lock whose holder /proc/locks names" },
        group: Group::Processes,
    };
    PROFILES = Source {
        name: "profiles",
        reads: "the kernel's stacks and CPU samples, and the symbols of the code that a process has mapped",
        paths: &[],
        needs: Privilege::Helper,
        in_snap: InSnap::Hidden { what_is_left: "`profile_process` still has the shares by thread and by state" },
        group: Group::Processes,
    };
    CGROUPS = Source {
        name: "cgroups",
        reads: "/sys/fs/cgroup, version 2 or 1",
        paths: &["/sys/fs"],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "`unit_status` has a service's memory and CPU time, and the kernel log has the OOM kills" },
        group: Group::Status,
    };
    CONTAINERS = Source {
        name: "containers",
        reads: "the state of Docker, Podman, containerd and CRI-O under /var/lib, /run and users' homes",
        paths: &["/var/lib/docker", "/var/lib/containers", "/var/lib/containerd"],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Hidden { what_is_left: "Each container's id in `list_processes`, and for Kubernetes its name and pod, from /var/log/containers" },
        group: Group::Processes,
    };
    BLOCK_DEVICES = Source {
        name: "block_devices",
        reads: "/sys/block, /run/udev/data, /proc/diskstats",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("hardware-observe"),
        group: Group::Status,
    };
    DISK_HEALTH = Source {
        name: "disk_health",
        reads: "SMART and NVMe's health log, through smartctl",
        paths: &[],
        needs: Privilege::Helper,
        in_snap: InSnap::Hidden { what_is_left: "The `kernel` module reports I/O errors as they happen" },
        group: Group::Status,
    };
    MOUNTS = Source {
        name: "mounts",
        reads: "/proc/self/mountinfo, statfs",
        paths: &["/etc/fstab", "/proc/PID/mount", "/proc/swaps"],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Plug("mount-observe"),
        group: Group::Status,
    };
    ZFS = Source {
        name: "zfs",
        reads: "the pools' states in /proc/spl/kstat/zfs",
        paths: &["/proc/spl"],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "The `kernel` module reports a pool's I/O errors, and its suspension" },
        group: Group::Status,
    };
    BTRFS = Source {
        name: "btrfs",
        reads: "/sys/fs/btrfs",
        paths: &["/sys/fs/btrfs"],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "The `kernel` module reports btrfs's errors as they happen" },
        group: Group::Status,
    };
    DIRECTORIES = Source {
        name: "directories",
        reads: "the names and sizes under a path",
        paths: &[],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Hidden { what_is_left: "`disk_usage` still walks /var/log, and `list_mounts` has each filesystem's fill" },
        group: Group::Status,
    };
    LOG_DIRECTORY = Source {
        name: "log_directory",
        reads: "the names and sizes under /var/log",
        paths: &["/var/log"],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Plug("log-observe"),
        group: Group::Status,
    };
    FILES = Source {
        name: "files",
        reads: "the files of the readable set: configuration, units, and services' files",
        paths: &[],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Hidden { what_is_left: "The few files of /etc that snapd opens to it, such as passwd, group, hosts and fstab" },
        group: Group::Files,
    };
    NETWORK = Source {
        name: "network",
        reads: "rtnetlink or /proc/net, /sys/class/net, /proc/sys/net, /etc/resolv.conf",
        paths: &["/proc/PID/net", "/proc/net", "/proc/sys/net", "/proc/sys", "netlink"],
        needs: Privilege::None,
        in_snap: InSnap::Plug("network-observe"),
        group: Group::Status,
    };
    SOCKETS = Source {
        name: "sockets",
        reads: "sock_diag netlink or /proc/net, and /proc/PID/net for other namespaces",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("network-observe"),
        group: Group::Status,
    };
    FIREWALL = Source {
        name: "firewall",
        reads: "nftables and iptables, through nft and iptables-save",
        paths: &[],
        needs: Privilege::Helper,
        in_snap: InSnap::Hidden { what_is_left: "" },
        group: Group::Files,
    };
    DEVICES = Source {
        name: "devices",
        reads: "/sys/bus, /run/udev/data, pci.ids, usb.ids",
        paths: &["/sys/", "/run/udev"],
        needs: Privilege::None,
        in_snap: InSnap::Plug("hardware-observe"),
        group: Group::Status,
    };
    FIRMWARE = Source {
        name: "firmware",
        reads: "/sys/class/dmi/id",
        paths: &[],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Plug("hardware-observe"),
        group: Group::Status,
    };
    SENSORS = Source {
        name: "sensors",
        reads: "/sys/class/hwmon",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("hardware-observe"),
        group: Group::Status,
    };
    SYSCTLS = Source {
        name: "sysctls",
        reads: "/proc/sys, /sys/kernel",
        paths: &["/proc/sys/", "/sys/kernel"],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "The sysctls under `net.`, and a few others; under an older snapd, the `limits` module does without `kernel.threads-max`" },
        group: Group::Status,
    };
    SECURITY_MODULE = Source {
        name: "security_module",
        reads: "/sys/fs/selinux, /sys/kernel/security/apparmor",
        paths: &["/sys/kernel/security"],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "" },
        group: Group::Status,
    };
    KERNEL_MODULES = Source {
        name: "kernel_modules",
        reads: "/proc/modules",
        paths: &["/proc/modules", "/sys/module"],
        needs: Privilege::None,
        in_snap: InSnap::Plug("kernel-module-observe"),
        group: Group::Status,
    };
    CLOCK = Source {
        name: "clock",
        reads: "the kernel's clock discipline, through adjtimex(2)",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "The `ntp` module measures the clock" },
        group: Group::Status,
    };
    PACKAGES = Source {
        name: "packages",
        reads: "/var/lib/dpkg, rpm's database, /snap, /run/reboot-required",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "" },
        group: Group::Status,
    };
    ACCOUNTS = Source {
        name: "accounts",
        reads: "/etc/passwd, /etc/group; outside the snap, /etc/nsswitch.conf and the names of systemd's user records",
        paths: &["/etc/passwd", "/etc/group"],
        needs: Privilege::None,
        in_snap: InSnap::Open,
        group: Group::Files,
    };
    CERTIFICATES = Source {
        name: "certificates",
        reads: "the certificates that configs and arguments name, the trust store, and this host's TLS listeners",
        paths: &["/etc/ssl", "/etc/pki", "/etc/letsencrypt"],
        needs: Privilege::InspectAnyProcess,
        in_snap: InSnap::Hidden { what_is_left: "What a systemd service presents on a usual port of TLS, such as 443" },
        group: Group::Files,
    };
    SHADOW = Source {
        name: "shadow",
        reads: "the locks and dates in /etc/shadow",
        paths: &["/etc/shadow"],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Hidden { what_is_left: "" },
        group: Group::Files,
    };
    LOGINS = Source {
        name: "logins",
        reads: "lastlog, wtmp and wtmp.db in /var/log; outside the snap, /var/lib/lastlog and /var/lib/wtmpdb",
        paths: &["/var/log/lastlog", "/var/log/wtmp"],
        needs: Privilege::None,
        in_snap: InSnap::Plug("log-observe"),
        group: Group::Logs,
    };
    CRON = Source {
        name: "cron",
        reads: "/etc/crontab, /etc/cron.*, /etc/anacrontab, /var/spool/cron, /var/spool/anacron, and the expiry dates in /etc/shadow",
        paths: &["/etc/cron", "/etc/anacrontab", "/var/spool/cron", "/var/spool/anacron"],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Hidden { what_is_left: "`read_journal` has each job that cron started, and `list_timers` has systemd's timers" },
        group: Group::Processes,
    };
    FILE_METADATA = Source {
        name: "file_metadata",
        reads: "the names, owners, modes, ACLs and links under a path",
        paths: &[],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Hidden { what_is_left: "`list_files` still lists /var/log" },
        group: Group::Files,
    };
    SYSTEMD = Source {
        name: "systemd",
        reads: "systemd over D-Bus",
        paths: &["/run/dbus"],
        needs: Privilege::None,
        in_snap: InSnap::Plug("system-observe"),
        group: Group::Status,
    };
    UNIT_FILES = Source {
        name: "unit_files",
        reads: "the names in systemd's unit directories",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Hidden { what_is_left: "`list_systemd_units` has the units that systemd holds in memory, and any other that is asked for as in `unit = NAME`" },
        group: Group::Status,
    };
    JOURNAL = Source {
        name: "journal",
        reads: "/var/log/journal and /run/log/journal, through journalctl",
        paths: &["/var/log/journal", "/run/log"],
        needs: Privilege::ReadJournal,
        in_snap: InSnap::Plug("log-observe"),
        group: Group::Logs,
    };
    LOG_FILES = Source {
        name: "log_files",
        reads: "the logs of the readable set: /var/log, containers' logs, and the *.log files that processes write",
        paths: &["/var/log"],
        needs: Privilege::InspectAnyProcess,
        in_snap: InSnap::Plug("log-observe"),
        group: Group::Logs,
    };
    KERNEL_LOG = Source {
        name: "kernel_log",
        reads: "/dev/kmsg or syslog(2)",
        paths: &["/dev/kmsg"],
        needs: Privilege::ReadKernelLog,
        in_snap: InSnap::Plug("kernel-module-observe"),
        group: Group::Logs,
    };
    SECURITY_DENIALS = Source {
        name: "security_denials",
        reads: "the denials of AppArmor and SELinux in the kernel's log and /var/log/audit/audit.log",
        paths: &[],
        needs: Privilege::ReadKernelLog,
        in_snap: InSnap::Plug("kernel-module-observe"),
        group: Group::Logs,
    };
    HISTORY = Source {
        name: "history",
        reads: "the daemon's history",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Open,
        group: Group::Status,
    };
    PROCESS_HISTORY = Source {
        name: "process_history",
        reads: "the top processes, and the changes of containers and cron jobs, in the daemon's history",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Open,
        group: Group::Processes,
    };
    LOGIN_HISTORY = Source {
        name: "login_history",
        reads: "the logins and sudo commands in the daemon's history, which it takes from the journal or wtmp",
        paths: &[],
        needs: Privilege::ReadJournal,
        in_snap: InSnap::Plug("log-observe"),
        group: Group::Logs,
    };
    FILE_HISTORY = Source {
        name: "file_history",
        reads: "the changes and the redacted versions of config files in the daemon's history",
        paths: &[],
        needs: Privilege::ReadAnyFile,
        in_snap: InSnap::Hidden { what_is_left: "" },
        group: Group::Files,
    };
    CONFIG = Source {
        name: "config",
        reads: "the config file, and the inventories and SRV records that it names",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Open,
        group: Group::Status,
    };
    FINDINGS = Source {
        name: "findings",
        reads: "what each check module reads",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Open,
        group: Group::Status,
    };
    TARGETS = Source {
        name: "targets",
        reads: "the servers that the config names",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("network"),
        group: Group::Status,
    };
    DATABASE_SESSIONS = Source {
        name: "database_sessions",
        reads: "the sessions and statements of the PostgreSQL and MySQL servers that the config names",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("network"),
        group: Group::Logs,
    };
    CATALOGUE = Source {
        name: "catalogue",
        reads: "FleetMind's own list of check modules",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Open,
        group: Group::Status,
    };
    FLEET = Source {
        name: "fleet",
        reads: "this node's roster, and the other nodes",
        paths: &[],
        needs: Privilege::None,
        in_snap: InSnap::Plug("network"),
        group: Group::Status,
    };
}

/// The source that a path on the host belongs to. The longest of the paths that it starts with decides.
pub fn of_path(path: &str) -> Option<&'static Source> {
    let is_process = |name: &str| name == "self" || name.parse::<u32>().is_ok();
    let of_process = path.strip_prefix("/proc/").and_then(|rest| rest.split_once('/')).filter(|(id, _)| is_process(id));
    let path = of_process.map_or_else(|| path.to_owned(), |(_, file)| format!("/proc/PID/{file}"));
    let starts = ALL.iter().flat_map(|source| source.paths.iter().map(move |start| (*start, *source)));
    starts.filter(|(start, _)| path.starts_with(start)).max_by_key(|(start, _)| start.len()).map(|(_, source)| source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plug_is_named_only_if_it_would_help() {
        for (path, plug) in [
            ("/proc/17/cmdline", Some("system-observe")),
            ("/proc/17/io", None),
            ("/proc/sys/kernel/threads-max", Some("system-observe")),
            ("/sys/fs/ext4/sda1/errors_count", Some("system-observe")),
            ("/proc/self/mountinfo", Some("mount-observe")),
            ("/proc/sys/net/ipv4/ip_forward", Some("network-observe")),
            ("/proc/sys/kernel/tainted", None),
            ("/sys/fs/cgroup/init.scope/cpu.stat", None),
            ("/sys/class/hwmon/hwmon0/name", Some("hardware-observe")),
            ("/etc/shadow", None),
        ] {
            assert_eq!(of_path(path).and_then(Source::plug), plug, "{path}");
        }
    }

    #[test]
    fn the_snap_asks_for_each_plug_that_a_source_needs_and_for_no_other() {
        let manifest = include_str!("../../snap/snapcraft.yaml");
        let listed =
            manifest.split_once("&plugs\n").unwrap().1.lines().map_while(|line| line.trim().strip_prefix("- "));
        let mut needed: Vec<&str> = ALL.iter().filter_map(|source| source.plug()).chain(["network-bind"]).collect();
        needed.sort_unstable();
        needed.dedup();
        assert_eq!(listed.collect::<Vec<_>>(), needed);
    }
}
