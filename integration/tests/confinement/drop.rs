//! Whom a server becomes, as the kernel reports it.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::*;

/// dac_read_search, sys_ptrace and syslog.
const FOR_READING: &str = "0000000400080004";

/// A field of /proc/PID/status, which must be the same in every thread.
fn status(process: &Process, field: &str) -> String {
    let values = sh(&format!("sed -n 's/^{field}:\\s*//p' /proc/{}/task/*/status | sort -u", process.pid()));
    assert!(values.lines().count() <= 1, "the threads differ in {field}: {values}");
    values.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_confined(process: &Process, [uid, gid]: [u32; 2], capabilities: &str) {
    let ids = |id| format!("{id} {id} {id} {id}");
    let fields = ["Uid", "Gid", "Groups", "CapPrm", "CapEff", "NoNewPrivs", "Seccomp"];
    let expected = [&ids(uid), &ids(gid), "", capabilities, capabilities, "1", "2"];
    assert_eq!(fields.map(|field| status(process, field)), expected);
}

/// Gives this test a list of accounts of its own.
fn with_accounts(lines: &str) {
    let passwd = format!("{}/passwd", scratch());
    fs::write(&passwd, format!("root:x:0:0::/root:/bin/sh\n{lines}")).unwrap();
    sh(&format!("mount --bind {passwd} /etc/passwd"));
}

fn through_setpriv(flags: &[&str]) -> Command {
    let mut command = isolated(Command::new("setpriv"));
    command.env("FLEETMIND_TOKEN", TOKEN).args(flags).args([BINARY, "--port", "0"]);
    command
}

#[test]
fn root_becomes_an_id_that_no_account_has_in_every_way_of_serving() {
    with_accounts("taken:x:65520:100::/:/bin/sh\n");
    let node = Daemon::spawn(&mut through_setpriv(&["--groups=4,6"]));
    let listening = Daemon::spawn(fleetmind().env("FLEETMIND_TOKEN", TOKEN).args(["mcp", "--listen", "0"]));
    let stdio = Process::spawn(fleetmind().arg("mcp").stdin(Stdio::piped()));
    wait_until("its threads", || fs::read_dir(format!("/proc/{}/task", stdio.pid())).unwrap().count() > 1);
    for process in [&node.process, &listening.process, &stdio] {
        assert_confined(process, [65521; 2], FOR_READING);
    }
}

#[test]
fn the_fleetmind_account_is_preferred_and_user_names_another() {
    with_accounts("fleetmind:x:901:902::/:/bin/false\nother:x:903:904::/:/bin/false\n");
    for (flags, ids) in [(&[][..], [901, 902]), (&["--user", "other"], [903, 904]), (&["--user", "905"], [905; 2])] {
        assert_confined(&Daemon::start(flags).process, ids, FOR_READING);
    }
    for name in ["absent", "4294967295"] {
        assert_contains(fails(fleetmind().args(["mcp", "--user", name])), &format!("no account named `{name}`"));
    }
    assert_contains(fails(unprivileged().args(["mcp", "--user", "other"])), "only root can become other");
}

#[test]
fn user_root_opts_out_with_a_warning() {
    let daemon = Daemon::start(&["--user", "root"]);
    assert_eq!(status(&daemon.process, "Uid"), "0 0 0 0");
    wait_until("the warning", || daemon.log().contains("serving as root"));
}

#[test]
fn it_keeps_no_more_than_it_was_given_and_no_more_than_it_needs() {
    with_accounts("");
    let in_container = Daemon::spawn(&mut through_setpriv(&["--bounding-set=-dac_read_search,-sys_ptrace,-syslog"]));
    assert_confined(&in_container.process, [65520; 2], "0000000000000000");

    let too_many = "+dac_read_search,+net_admin,+kill";
    let [inheritable, ambient] = ["inh", "ambient"].map(|set| format!("--{set}-caps={too_many}"));
    let mut ordinary = through_setpriv(&["--reuid=900", "--regid=900", "--clear-groups", &inheritable, &ambient]);
    assert_confined(&Daemon::spawn(&mut ordinary).process, [900; 2], "0000000000000004");
}

#[test]
fn a_root_that_cannot_become_anyone_else_does_not_serve() {
    let mut command = through_setpriv(&["--bounding-set=-setuid"]);
    assert_contains(fails(command.args(["--state-dir", Tree::new().root()])), "cannot give up root");
}

#[test]
fn it_still_sees_into_other_users_processes() {
    let mut sleeper = Command::new("setpriv");
    let sleeper = Process::running("sleep", sleeper.args(["--reuid=900", "sleep", "600"]));
    let details = Daemon::start(&[]).call("get_process", json!({"pid": sleeper.pid()}));
    assert!(details["executable"].as_str().unwrap().ends_with("/sleep"), "{details}");
    assert_fields(&details, json!({"read_bytes_per_second": 0, "unavailable": null}));
}

#[test]
fn doctor_says_how_it_and_a_running_server_are_confined() {
    let daemon = Daemon::start(&["--user", "906"]);
    let tree = Tree::new();
    let printed = succeeds(tree.under(fleetmind()).env("FLEETMIND_USER", "907").arg("doctor"));
    let rights = "with dac_read_search, sys_ptrace, syslog; no-new-privs; seccomp filter";
    assert_contains(&printed, &format!("Confinement:  uid 907 {rights}"));
    assert_contains(&printed, &format!("pid {}: uid 906 {rights}", daemon.process.pid()));
}

#[test]
fn an_id_with_no_account_reaches_the_bus_through_a_powerless_process_that_ends_with_it() {
    let tree = Tree::new();
    let lab = Lab::boot(&tree);
    let daemon = lab.daemon(&[]);
    assert_fields(&daemon.call("boot_time", json!({})), json!({"finished": true, "unavailable": null}));
    let find = "grep -lx fleetmind-dial /proc/[0-9]*/comm";
    let rights = lab.sh(&format!("grep -E '^(Uid|CapPrm|Seccomp):' $(dirname $({find}))/status | cut -f2 | xargs"));
    assert_eq!(rights, format!("{NOBODY} 0000000000000000 2"));
    lab.sh("kill -KILL $(grep -lx fleetmind /proc/[0-9]*/comm | cut -d/ -f3)");
    lab.wait_until(&format!("! {find}"));
}

#[test]
fn the_snap_keeps_the_capability_that_writes_only_where_the_one_that_reads_is_of_no_use() {
    with_accounts("snap_daemon:x:584788:584788::/:/bin/false\n");
    // dac_read_search and syslog, or else dac_override and syslog.
    for (flag, capabilities) in [
        ("--bounding-set=+dac_read_search", "0000000400000004"),
        ("--bounding-set=-dac_read_search", "0000000400000002"),
    ] {
        let tree = Tree::new().dir("common").file("config.json", "{}");
        let mut command = through_setpriv(&[flag]);
        command
            .env("PATH", super::with_stand_ins())
            .env("SNAP_NAME", "fleetmind")
            .env("SNAP_COMMON", tree.path("common"));
        assert_confined(&Daemon::spawn(&mut command).process, [584_788; 2], capabilities);
        assert_eq!(sh(&format!("ls -A {}/common", tree.root())), "");
    }
}
