//! Host modules on faults that only a tree of files can stage without harm to the machine.

use super::*;

fn pressure(some: f64) -> String {
    format!("some avg10=0.00 avg60={some:.2} avg300=0.00 total=1\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=1\n")
}

/// Booted two hours ago, with most of its memory in the page cache.
pub(super) fn healthy() -> Tree {
    Tree::new()
        .file("proc/meminfo", "MemTotal: 1000000 kB\nMemFree: 1000 kB\nMemAvailable: 800000 kB\nCached: 900000 kB\n")
        .file("proc/vmstat", "oom_kill 0\n")
        .file("proc/locks", "")
        .file("proc/stat", format!("cpu  1 0 1 1 0 0 0 0 0 0\nbtime {}\n", sh("date -d '2 hours ago' +%s")))
        .file("proc/loadavg", "9.00 9.00 9.00 9/300 4000\n")
        .file("proc/pressure/cpu", pressure(12.0))
        .file("proc/pressure/memory", pressure(0.4))
        .file("proc/self/mountinfo", "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n")
        .files("proc/sys", "fs/file-nr=2000\t0\t100000|kernel/pid_max=32768|kernel/threads-max=60000")
        .files("proc/sys/net/netfilter", "nf_conntrack_count=10|nf_conntrack_max=1000")
        .file(
            "dev/kmsg",
            "6,0,0,-;Linux version 6.12\n6,1,7000000000,-;EXT4-fs (sda1): mounted filesystem, errors=remount-ro\n",
        )
        .files("sys/block/md0", "size=8|md/level=raid1|md/array_state=clean|md/degraded=0|md/sync_action=check")
        .files("sys/block/sda", "size=8|device/state=running")
        .file("proc/spl/kstat/zfs/tank/state", "ONLINE\n")
        .file("sys/fs/btrfs/1234/devinfo/1/missing", "0\n")
        .files("sys/class/net", "bonding_masters=bond0|bond0/bonding/slaves=eth0|eth0/bonding_slave/mii_status=up")
        .files("sys/block/md127", "size=0|md/array_state=inactive|md/metadata_version=external:imsm")
        .files(
            "sys/class/hwmon/hwmon0",
            "name=cpu|temp1_input=60000|temp1_max=80000|temp1_crit=100000|fan1_input=0|fan1_min=0",
        )
        .files("sys/class/hwmon/hwmon1", "name=board|in0_input=3300|in0_min=0|in0_max=0|in0_alarm=1")
}

#[track_caller]
pub(super) fn on(tree: &Tree, module: &str) -> Report {
    Report::of(tree.under(fleetmind()), module)
}

#[track_caller]
pub(super) fn tuned(tree: &Tree, modules: &str) -> Report {
    let config = Config::only("", modules);
    Report::of(tree.under(config.command()), "all")
}

#[test]
fn a_healthy_host_is_quiet_and_each_finding_names_a_call_that_works() {
    let tree = healthy();
    let config = Config::of("checks: {disk: {warn_pct: 100, crit_pct: 100}}");
    let report = Report::of(tree.under(config.command()), "all");
    report.assert_faults(&[]);
    for staged in
        host_modules().into_iter().filter(|name| !["units", "clock", "saturation", "signs"].contains(&name.as_str()))
    {
        assert!(report.findings().iter().any(|finding| finding["check"] == staged), "{staged} gave no finding");
    }
    for next in report.findings().iter().map(|finding| &finding["next"]) {
        tree.call(next["tool"].as_str().unwrap(), next["arguments"].clone());
    }
}

#[test]
fn what_a_host_lacks_gives_no_finding_and_what_it_must_have_gives_an_error() {
    let report = on(&Tree::new(), "all");
    report.assert_faults(&["ERROR host mounts", "ERROR host available"]);
    assert_eq!(report.0["count"], 2);
    assert_unavailable(&report.0, "the kernel log", "not present");
    assert_fields(&on(&Tree::new(), "sensors").0, json!({"count": 0, "worst": "OK", "unavailable": null}));

    let closed = healthy().mode("dev/kmsg", 0o600).mode("sys/class/hwmon", 0o700).file("proc/vmstat", "oom_kill 2\n");
    let as_nobody = |module| Report::of(closed.under(unprivileged()), module);
    as_nobody("kernel").assert_faults(&["ERROR host messages"]).assert_says("host", "messages", "permission denied");
    as_nobody("sensors").assert_faults(&["ERROR host sensors"]);
    as_nobody("memory").assert_faults(&["WARN host oom_kills"]).assert_says("host", "oom_kills", "2 killed since boot");
}

#[test]
fn a_finding_that_rests_on_two_failed_reads_names_both() {
    let closed = healthy().mode("proc/vmstat", 0o600).mode("dev/kmsg", 0o600);
    Report::of(closed.under(unprivileged()), "memory")
        .assert_faults(&["ERROR host oom_kills"])
        .assert_says("host", "oom_kills", "/proc/vmstat")
        .assert_says("host", "oom_kills", "the kernel log: permission denied");
}

#[test]
fn memory() {
    let with = |lines: &str| healthy().file("proc/meminfo", format!("MemTotal: 1000000 kB\n{lines}\n"));
    on(&with("MemAvailable: 99000 kB"), "memory").assert_faults(&["WARN host available"]);
    let short = with("MemAvailable: 40000 kB");
    let expected = json!({"status": "BAD", "value": 4, "unit": "percent", "threshold": 5});
    assert_fields(on(&short, "memory").finding("host", "available"), expected);
    tuned(&short, "memory: {available_warn_pct: 3, available_crit_pct: 1}").assert_faults(&[]);
    let on_zfs = short.file("proc/spl/kstat/zfs/arcstats", "c_min 4 1000\nsize 4 500000000\n");
    on(&on_zfs, "memory").assert_faults(&[]);
    let guest = on_zfs.file("proc/self/mountinfo", "1 1 0:9 /proc/meminfo /proc/meminfo rw - fuse.lxcfs lxcfs rw\n");
    on(&guest, "memory").assert_faults(&["BAD host available"]);
    on(&with("MemAvailable: 40000 kB\nHugetlb: 900000 kB"), "memory").assert_faults(&[]);
    let before_the_sum = with("MemAvailable: 40000 kB\nHugePages_Total: 450\nHugepagesize: 2000 kB");
    assert_eq!(on(&before_the_sum, "memory").assert_faults(&[]).finding("host", "available")["value"], 40);
    on(&with("MemAvailable: 40000 kB\nHugetlb: 9000000 kB"), "memory").assert_faults(&["BAD host available"]);
    on(&healthy().file("proc/pressure/memory", pressure(45.0)), "memory").assert_faults(&["BAD host pressure"]);

    let killed = |seconds: u64, cause: &str| {
        let record = format!("3,0,{seconds}000000,-;{cause}: Killed process 812 (java) total-vm:9kB, anon-rss:8kB\n");
        healthy().file("proc/vmstat", "oom_kill 1\n").file("dev/kmsg", record)
    };
    let tree = killed(7000, "Out of memory");
    let report = on(&tree, "memory");
    report.assert_faults(&["BAD host oom_kills"]).assert_says("host", "oom_kills", "812 (java)");
    report.assert_leads_to("host", "oom_kills", tree.under(fleetmind()), "java");
    on(&killed(7000, "Memory cgroup out of memory"), "memory").assert_faults(&["WARN host oom_kills"]);
    on(&killed(60, "Out of memory"), "memory").assert_faults(&[]);
    let old_kernel = "3,0,7000000000,-;Memory cgroup out of memory: Kill process 5 (sh) score 9 or sacrifice child\n\
        3,1,7000000001,-;Killed process 812 (java) total-vm:9kB\n";
    let report = on(&tree.file("dev/kmsg", old_kernel), "memory");
    report.assert_faults(&["WARN host oom_kills"]).assert_says("host", "oom_kills", "1 killed");
    report.assert_says("host", "oom_kills", "812 (java)");
}

#[test]
fn cpu() {
    on(&healthy().file("proc/pressure/cpu", pressure(60.0)), "cpu").assert_faults(&["WARN host pressure"]);
    let cores = |count: usize| "cpu  1 0 1 1\n".to_owned() + &"cpu0 1 0 1 1\n".repeat(count);
    let stalled = |count| healthy().file("proc/pressure/cpu", pressure(95.0)).file("proc/stat", cores(count));
    on(&stalled(4), "cpu").assert_faults(&["BAD host pressure"]);
    on(&stalled(8), "cpu").assert_faults(&[]).assert_says("host", "pressure", "only 1.13 for each core");
    tuned(&stalled(8), "cpu: {pressure_min_load_per_core: 0}").assert_faults(&["BAD host pressure"]);
    for (stolen, faults) in [(1, &[][..]), (6, &["BAD host steal"][..])] {
        let tree = healthy();
        let report = std::thread::scope(|scope| {
            let checking = scope.spawn(|| on(&tree, "cpu"));
            for tick in (1u64..).take_while(|_| !checking.is_finished()) {
                std::fs::write(
                    tree.path("proc/next"),
                    format!("cpu  0 0 0 {} 0 0 0 {} 0 0\n", tick * (10 - stolen), tick * stolen),
                )
                .unwrap();
                std::fs::rename(tree.path("proc/next"), tree.path("proc/stat")).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            checking.join().unwrap()
        });
        assert_eq!(report.assert_faults(faults).finding("host", "steal")["value"], stolen * 10);
    }
}

#[test]
fn raid() {
    let tree = healthy()
        .files("sys/block/md1", "size=8|md/level=raid5|md/array_state=clean|md/degraded=1|md/sync_action=idle")
        .files("sys/block/md2", "size=8|md/level=raid1|md/array_state=active|md/degraded=1|md/sync_action=recover")
        .files("sys/block/md3", "size=0|md/array_state=inactive|md/metadata_version=1.2");
    let report = on(&tree, "raid");
    report.assert_faults(&["BAD md1 members", "BAD md3 members", "WARN md2 members"]);
    report.assert_leads_to("md1", "members", tree.under(fleetmind()), "degraded");
    tuned(&tree, "raid: {ignore: [md1, md3]}").assert_faults(&["WARN md2 members"]);
}

#[test]
fn sensors() {
    let readings = "name=x|temp1_input=85000|temp1_max=80000|temp1_crit=100000|temp2_input=100000|temp2_crit=100000|temp2_label=Core 2\
        |fan1_input=0|fan1_min=300|in0_input=11000|in0_min=11400|in0_max=12600|temp3_input=20000|temp3_alarm=1|temp4_input=127000";
    let tree = healthy().files("sys/class/hwmon/hwmon2", readings);
    let report = on(&tree, "sensors");
    report.assert_faults(&[
        "BAD x/hwmon2/temp2 temperature",
        "WARN x/hwmon2/fan1 fan",
        "WARN x/hwmon2/in0 voltage",
        "WARN x/hwmon2/temp1 temperature",
        "WARN x/hwmon2/temp3 temperature",
    ]);
    report.assert_says("x/hwmon2/temp2", "temperature", "Core 2 reads 100 °C (BAD from 100 °C)");
    report.assert_leads_to("x/hwmon2/temp2", "temperature", tree.under(fleetmind()), "Core 2");
    tuned(&tree, "sensors: {ignore: x/*}").assert_faults(&[]);
}

#[test]
fn sensors_are_not_held_to_limits_that_cannot_be_real() {
    for readings in [
        "name=x|temp1_input=35000|temp1_min=127000|temp1_max=127000|temp1_alarm=1",
        "name=x|temp1_input=35000|temp1_min=127000",
        "name=x|temp1_input=35000|temp1_max=-128000|temp1_crit=-1000|temp1_alarm=1",
        "name=x|temp1_input=35000|temp1_min=40000|temp1_max=30000",
        "name=x|temp1_input=35000|temp1_max=0|temp1_crit=100000|temp1_alarm=1",
        "name=x|temp1_input=127500|temp1_max=80000|temp2_input=-128000|temp2_min=5000",
        "name=x|in0_input=1000|in0_min=2040|in0_max=2040|in0_alarm=1|in1_input=900|in1_min=1500|in1_max=0",
        "name=x|fan1_input=900|fan1_min=675000|fan1_alarm=1",
        "name=k10temp|temp1_input=85000|temp1_max=70000|temp1_crit=100000",
        "name=drivetemp|temp1_input=70000|temp1_crit=60000|device/block/sda/queue/rotational=1",
    ] {
        on(&healthy().files("sys/class/hwmon/hwmon2", readings), "sensors").assert_faults(&[]);
    }
    for readings in [
        "name=x|temp1_input=101000|temp1_min=127000|temp1_max=127000|temp1_crit=100000",
        "name=coretemp|temp1_input=100000|temp1_max=80000|temp1_crit=100000",
        "name=drivetemp|temp1_input=70000|temp1_crit=60000|device/block/sda/queue/rotational=0",
    ] {
        assert_eq!(on(&healthy().files("sys/class/hwmon/hwmon2", readings), "sensors").0["worst"], "BAD");
    }
    let twin = |tree: Tree, (chip, millidegrees): (&str, u32)| {
        let readings = format!("name=x|temp1_input={millidegrees}|temp1_max=80000|temp1_crit=100000");
        tree.files(chip, &readings).link(&format!("{chip}/device"), "../../card")
    };
    let twins = [("sys/class/hwmon/hwmon2", 90_000), ("sys/class/hwmon/hwmon3", 110_000)];
    on(&twins.into_iter().fold(healthy(), twin), "sensors").assert_faults(&["BAD x/card/temp1 temperature"]);
}

#[test]
fn bonding() {
    let tree = healthy()
        .files("sys/class/net", "bonding_masters=bond0 half dead blind off few")
        .files("sys/class/net", "half/bonding/slaves=eth0 eth1|eth1/bonding_slave/mii_status=down|eth1/operstate=down")
        .link("sys/class/net/eth1/master", "../half")
        .files("sys/class/net", "dead/bonding/slaves=eth2|eth2/bonding_slave/mii_status=going down")
        .files("sys/class/net", "blind/bonding/slaves=eth0 eth3|eth3/bonding_slave/mii_status=up|eth3/operstate=down")
        .files("sys/class/net", "off/flags=0x1402|off/bonding/slaves=|few/operstate=down|few/bonding/slaves=eth0");
    let report = on(&tree, "bonding");
    report.assert_faults(&["BAD dead members", "BAD few members", "WARN blind members", "WARN half members"]);
    report.assert_says("half", "members", "down: eth1").assert_leads_to(
        "half",
        "members",
        tree.under(fleetmind()),
        "eth1",
    );
    tuned(&tree, "bonding: {ignore: [dead, few, eth3]}").assert_faults(&["WARN half members"]);
}

#[test]
fn kernel() {
    for (message, fault) in [
        ("I/O error, dev sdb, sector 8 op 0x1:(WRITE) flags 0x0", "BAD sdb io"),
        ("blk_update_request: critical medium error, dev nvme0n1, sector 2", "BAD nvme0n1 io"),
        ("Buffer I/O error on dev dm-3, logical block 0, lost async page write", "BAD dm-3 io"),
        ("EXT4-fs error (device sda1): ext4_lookup:1855: inode #2: comm ls: deleted inode", "BAD sda1 filesystem"),
        ("XFS (dm-0): Corruption of in-memory data (0x8) detected", "BAD dm-0 filesystem"),
        ("BTRFS error (device sdc state EA): bdev /dev/sdc errs: wr 1", "BAD sdc filesystem"),
        ("mce: [Hardware Error]: Machine check events logged", "WARN host machine_check"),
        ("EDAC MC0: 1 UE memory read error on DIMM_A1", "BAD host machine_check"),
        ("INFO: task jbd2/sda1-8:310 blocked for more than 122 seconds.", "WARN host hung_task"),
        ("watchdog: BUG: soft lockup - CPU#1 stuck for 26s! [kworker:7]", "BAD host lockup"),
        ("Oops: 0002 [#1] SMP NOPTI", "BAD host oops"),
        ("Internal error: Oops: 0000000096000004 [#1] SMP", "BAD host oops"),
        ("divide error: 0000 [#2] SMP", "BAD host oops"),
        ("critical space allocation error, dev sdd, sector 8", "BAD sdd io"),
        (
            "WARNING: Pool 'tank' has encountered an uncorrectable I/O failure and has been suspended.",
            "BAD tank filesystem",
        ),
        ("pcieport 0000:00:1c.0: PCIe Bus Error: severity=Uncorrectable (Fatal)", "BAD 0000:00:1c.0 pcie"),
        ("TCP: out of memory -- consider tuning tcp_mem", "WARN host network"),
        ("recoverable transport error, dev sde, sector 8", "BAD sde io"),
    ] {
        let logged = |seconds: u64| healthy().file("dev/kmsg", format!("3,0,{seconds}000000,-;{message}\n"));
        let (tree, [_, target, aspect]) = (logged(7000), fault.split(' ').collect::<Vec<_>>().try_into().unwrap());
        let report = on(&tree, "kernel");
        report.assert_faults(&[fault]).assert_says(target, aspect, message);
        report.assert_leads_to(target, aspect, tree.under(fleetmind()), message.split([' ', ':']).next().unwrap());
        on(&logged(60), "kernel").assert_faults(&[]);
    }
    on(&healthy().file("dev/kmsg", "3,0,7000000000,-;I/O error, dev fd0, sector 0\n"), "kernel").assert_faults(&[]);
}

#[test]
fn limits() {
    let tree = healthy()
        .files("proc/sys", "fs/file-nr=96000\t0\t100000|kernel/threads-max=350|net/netfilter/nf_conntrack_count=1000");
    let report = on(&tree, "limits");
    report.assert_faults(&["BAD host conntrack", "BAD host file_handles", "WARN host pids"]).assert_says(
        "host",
        "pids",
        "300 of 350",
    );
    on(&healthy().files("proc/sys", "fs/file-nr=many"), "limits").assert_faults(&["ERROR host file_handles"]);
}
