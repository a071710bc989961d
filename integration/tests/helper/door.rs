//! Who may ask the helper, and what it is left able to do.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use super::*;

fn helper_pid(daemon: &Daemon) -> String {
    sh(&format!("pgrep --parent {} -x fleetmind-help", daemon.process.pid()))
}

fn exchange(request: &[u8]) -> String {
    let (mut stream, mut reply) = (UnixStream::connect(SOCKET).unwrap(), String::new());
    // It stops reading, and so resets the connection, once a request is too long.
    let _ = stream.write_all(request).and_then(|()| stream.shutdown(std::net::Shutdown::Write));
    let _ = stream.read_to_string(&mut reply);
    reply
}

#[test]
fn the_daemon_gains_nothing_and_the_helper_ends_with_it() {
    scratch();
    let daemon = daemon_with_helper(&[]);
    let rights =
        |pid: &str| sh(&format!("grep -E '^(Uid|CapPrm|NoNewPrivs|Seccomp):' /proc/{pid}/status | cut -f2 | xargs"));
    assert_eq!(rights(&daemon.process.pid().to_string()), "901 0000000400080004 1 2");
    // dac_read_search, net_admin, net_raw, sys_rawio, sys_ptrace, sys_admin and perfmon.
    let helper = helper_pid(&daemon);
    assert_eq!(rights(&helper), "0 00000040002a3004 1 2");
    assert_eq!(sh(&format!("stat -c '%u %a' {SOCKET}")), "901 600");
    assert_contains(fails(fleetmind().args(["helper", "--helper-socket", SOCKET])), "another helper is running");
    drop(daemon);
    wait_until("the helper to end", || UnixStream::connect(SOCKET).is_err());
    assert_eq!(daemon_with_helper(&[]).call("list_firewall_rules", json!({})).get("unavailable"), None);
}

#[test]
fn only_root_starts_it_and_another_user_gets_no_answer_even_through_an_open_socket() {
    scratch();
    assert_contains(fails(unprivileged().arg("helper")), "only root can start the helper");
    let _daemon = daemon_with_helper(&[]);
    let ask = || call_with_socket(unprivileged());
    assert_unavailable(&ask(), "the firewall's rules", "only the daemon's user and root");
    sh(&format!("chmod 666 {SOCKET}"));
    assert_unavailable(&ask(), "the firewall's rules", "closed the connection");
}

fn call_with_socket(mut command: Command) -> Value {
    command.env("FLEETMIND_HELPER_SOCKET", SOCKET);
    call_with(command, "list_firewall_rules", json!({}))
}

#[test]
fn a_socket_that_is_not_roots_is_not_believed() {
    scratch();
    sh("mkdir -m 777 /mnt/helper");
    let listen = format!("UNIX-LISTEN:{SOCKET},fork");
    let _impostor = Process::spawn(Command::new("setpriv").args(["--reuid=65534", "socat", &listen, "OPEN:/dev/null"]));
    wait_until("its socket", || UnixStream::connect(SOCKET).is_ok());
    assert_unavailable(&call_with_socket(fleetmind()), "the firewall's rules", "is not root's");
}

#[test]
fn a_helper_that_never_answers_holds_up_no_call_past_its_deadline() {
    scratch();
    sh("mkdir /mnt/helper");
    let _silent = UnixListener::bind(SOCKET).unwrap();
    let mut command = fleetmind();
    command.env("FLEETMIND_CALL_TIMEOUT_SECONDS", "2");
    assert_unavailable(&call_with_socket(command), "the firewall's rules", "did not answer in time");
}

#[test]
fn anything_but_a_request_is_refused_and_changes_nothing() {
    scratch();
    sh("nft 'add table ip kept; add chain ip kept c'");
    let (daemon, before) = (daemon_with_helper(&[]), sh("nft list ruleset"));
    let too_many_pids = [&[1, 3, 0, 0][..], &[1, 0, 0, 0].repeat(65)].concat();
    for request in [
        &b""[..],
        b"flush ruleset\n",
        b"\x01\x01\0\0flush ruleset\0\0\0",
        b"\x01\x09\0\0",
        b"\x01\x04\xff\xff\x01\0\0\0",
        &too_many_pids,
    ] {
        assert!(exchange(request).starts_with(r#"{"Err":"#), "{request:?}");
    }
    assert!(!exchange(&vec![1; 4 << 20]).contains("Ok"));
    assert!(exchange(b"\x01\x01\0\0").starts_with(r#"{"Ok":"#));
    assert_eq!(sh("nft list ruleset"), before);
    assert_eq!(daemon.call("list_firewall_rules", json!({})).get("unavailable"), None);
}

#[test]
fn a_program_that_it_runs_has_only_its_own_capabilities_and_can_write_no_file() {
    scratch();
    std::fs::write(
        "/mnt/nft",
        "#!/usr/bin/perl\nopen S, '/proc/self/status'; warn grep /CapPrm/, <S>; open W, '>/mnt/written' or die $!",
    )
    .unwrap();
    sh("chmod +x /mnt/nft; mount --bind /mnt/nft $(realpath /usr/sbin/nft)");
    let result = daemon_with_helper(&[]).call("list_firewall_rules", json!({"port": 22}));
    assert_unavailable(&result, "nftables' rules", "0000000000003000");
    assert_unavailable(&result, "nftables' rules", "Read-only file system");
    assert_fields(&result, json!({"ipv4": null}));
}
