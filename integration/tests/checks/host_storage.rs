//! Pools, drives, fstab and crowded mount tables.

use super::host_files::{healthy, on, tuned};
use super::*;

const ROOT: &str = "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n";

/// The findings of `disk` about anything but the fill of the filesystem that holds the tree.
fn faults_of_mounts(tree: &Tree) -> Vec<String> {
    on(tree, "disk").faults().into_iter().filter(|fault| !fault.ends_with(" space")).collect()
}

#[test]
fn a_zfs_pool_is_ok_only_while_it_is_online() {
    let states =
        "tank/state=DEGRADED|vault/state=SUSPENDED|old/state=UNAVAIL|rpool/state=ONLINE|new/state=TRANSITIONING";
    let tree =
        healthy().files("proc/spl/kstat/zfs", states).files("proc/spl/kstat/zfs", "arcstats=|$import/state=FAULTED");
    let report = on(&tree, "zfs");
    report.assert_faults(&["BAD old state", "BAD tank state", "BAD vault state"]);
    assert_eq!(report.assert_says("tank", "state", "DEGRADED").findings().len(), 4);
    tuned(&tree, "zfs: {ignore: [old, vault]}").assert_faults(&["BAD tank state"]);
    let closed = healthy().file("proc/spl/kstat/zfs/tank/state", "ONLINE").mode("proc/spl/kstat/zfs/tank/state", 0o600);
    Report::of(closed.under(unprivileged()), "zfs").assert_faults(&["ERROR tank state"]);
}

#[test]
fn btrfs_counts_errors_and_is_less_bad_while_a_device_is_replaced() {
    let tree = healthy()
        .files("sys/fs/btrfs", "features/raid56=0|a/label=data|a/devinfo/1/missing=0|a/devinfo/1/error_stats=invalid")
        .files("sys/fs/btrfs/b/devinfo", "1/missing=0|1/error_stats=write_errs 0\ncorruption_errs 7")
        .files("sys/fs/btrfs/c/devinfo", "0/missing=0|0/replace_target=1|1/missing=0|2/missing=1")
        .files("sys/fs/btrfs/d/devinfo", "1/missing=perhaps");
    let report = on(&tree, "btrfs");
    report.assert_faults(&["ERROR d devices", "WARN b errors", "WARN c devices"]);
    report.assert_says("b", "errors", "counted 7 corruption_errs on devid 1").assert_says(
        "a",
        "devices",
        "data has all",
    );
}

#[test]
fn a_real_btrfs_mirror_that_has_lost_a_device() {
    scratch();
    // Loop devices that are detached while in use go away with their last user.
    let uuid = sh("cd /mnt; mkdir pool; truncate -s 128M one two; one=$(losetup -f --show one); two=$(losetup -f --show two)
        trap 'losetup -d $one $two' EXIT
        mkfs.btrfs -q -d raid1 -m raid1 $one $two >/dev/null; mount -o device=$two $one pool; blkid -p -s UUID -o value one");
    assert_eq!(Report::of(fleetmind(), "btrfs").finding(&uuid, "devices")["status"], "OK");
    sh("cd /mnt; umount pool; truncate -s 0 two; mount -o loop,degraded one pool");
    let report = Report::of(fleetmind(), "btrfs");
    assert_eq!(report.assert_says(&uuid, "devices", "devid 2").finding(&uuid, "devices")["status"], "BAD");
}

#[test]
fn a_real_xfs_that_has_shut_down_stays_bad() {
    scratch();
    sh("cd /mnt; mkdir data; truncate -s 300M image; mkfs.xfs -q image; mount -o loop image data");
    assert_eq!(Report::of(fleetmind(), "disk").finding("/mnt/data", "space")["status"], "OK");
    sh("xfs_io -x -c shutdown /mnt/data; ! touch /mnt/data/file 2>/dev/null");
    assert_eq!(Report::of(fleetmind(), "disk").finding("/mnt/data", "shutdown")["status"], "BAD");
}

#[test]
fn a_drive_is_bad_once_the_kernel_has_given_it_up() {
    let fine = healthy()
        .files("sys/block", "sda/device/state=running|sdb/device/state=blocked|nvme0n1/device/state=resetting");
    on(&fine, "drives").assert_faults(&[]).assert_says("host", "drives", "none of 3");
    let tree = fine
        .files("sys/block", "sdb/device/state=transport-offline|sdc/device/state=offline|nvme0n1/device/state=dead");
    let report = on(&tree, "drives");
    report.assert_faults(&["BAD nvme0n1 state", "BAD sdb state", "BAD sdc state"]);
    report.assert_leads_to("sdc", "state", tree.under(fleetmind()), "offline");
}

#[test]
fn an_fstab_entry_must_be_mounted_unless_it_need_not_be() {
    let fstab = "/dev/sda1 / ext4 defaults 0 1\r\nproc /proc proc defaults\nUUID=1 /home/ ext4 defaults\n\
        UUID=2 /data xfs defaults\nfiles:/srv /srv/files nfs4 hard\nLABEL=\"here\" /cache ext4 nofail\n\
        LABEL=away /media/usb ext4 nofail\n/dev/sr0 /media/cd auto user,noauto\n/swapfile none swap sw\n\
        /dev/sdb2 /swap swap sw\nfiles:/old /old nfs x-systemd.automount\n  # UUID=3 /gone ext4 defaults\n";
    let mounts = format!("{ROOT}2 1 0:5 / /proc rw - proc proc rw\n3 1 8:2 / /var/home rw - ext4 /dev/sda2 rw\n");
    let tree = healthy().file("etc/fstab", fstab).file("proc/self/mountinfo", mounts);
    let tree = tree.dir("var/home").link("home", "var/../var/home").file("dev/disk/by-label/here", "");
    let all = ["BAD /data not_mounted", "BAD /srv/files not_mounted", "WARN /cache not_mounted"];
    assert_eq!(faults_of_mounts(&tree), all);
    tuned(&tree, "disk: {ignore: [/, /var/home, nfs*, /cache]}").assert_faults(&all[..1]);
    let booting = tree.file("proc/uptime", "20.00 9.00");
    assert_eq!(faults_of_mounts(&booting), all[..1]);
    let container = booting.file("proc/uptime", "900.00 9.00").file("run/systemd/container", "lxc");
    assert_eq!(faults_of_mounts(&container), all[1..2]);
}

#[test]
fn thousands_of_read_only_mounts_read_fstab_once() {
    let each = |line: fn(u32) -> String| (2..2002).map(line).collect::<String>();
    let tree = healthy()
        .file("proc/self/mountinfo", ROOT.to_owned() + &each(|n| format!("{n} 1 0:{n} / /m/{n} ro - tmpfs none ro\n")))
        .file("etc/fstab", each(|n| format!("none /m/{n} tmpfs {}\n", if n == 7 { "rw" } else { "ro" })));
    let tree = (2..2002).fold(tree, |tree, n| tree.dir(format!("m/{n}")));
    assert_eq!(faults_of_mounts(&tree), ["BAD /m/7 read_only"]);
    assert_eq!(traced(&tree, "check_run", json!({"module": "disk"})).matches("\"etc/fstab\"").count(), 1);
}

#[test]
fn the_mounts_of_pods_are_listed_only_when_they_fill_up() {
    scratch();
    sh("cd /mnt; mkdir lower; for n in $(seq 20); do pod=kubelet/pods/$n; mkdir -p $pod/{token,data,root,upper,work}
          mount -t tmpfs -o size=8k token $pod/token; mount --bind lower $pod/data
          mount -t overlay -o lowerdir=/mnt/lower,upperdir=/mnt/$pod/upper,workdir=/mnt/$pod/work overlay $pod/root
        done; head -c 8k /dev/zero >kubelet/pods/7/token/all");
    let report = Report::of(fleetmind(), "disk");
    let targets = report.findings().iter().map(|finding| finding["target"].as_str().unwrap());
    assert_eq!(Vec::from_iter(targets.filter(|path| path.starts_with("/mnt"))), ["/mnt/kubelet/pods/7/token", "/mnt"]);
}

#[test]
fn a_locked_history_loses_only_the_forecast() {
    let config = Config::only("", "disk: {}");
    let daemon = Daemon::spawn(
        config.command().env("FLEETMIND_TOKEN", TOKEN).args(["--port=0", "--history-interval-seconds=0.1"]),
    );
    let find = format!("find {} -name history.db 2>/dev/null || true", config.0.path("state").display());
    wait_until("the store", || !sh(&find).is_empty());
    drop(daemon);
    let holder = rusqlite::Connection::open(sh(&find)).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let report = config.check();
    assert_ne!(report.finding("/", "space")["status"], "ERROR");
    assert_unavailable(&report.0, "the disk forecast", "");
}
