//! Each kind of wait, staged for real in a pid namespace of its own.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::*;

/// `start` returns once its process sleeps, so each step of a scene finds the earlier ones in place.
const PRELUDE: &str = r#"
import ctypes, fcntl, os, signal, socket, struct, sys, threading, time
os.chdir("/mnt")
def rest(): time.sleep(600)
def start(name, *steps):
    pid = os.fork()
    if pid == 0:
        with open("/proc/self/comm", "w") as comm: comm.write(name)
        kept = [step() for step in steps]
        rest()
    asleep = lambda: open(f"/proc/{pid}/stat").read().split()[1:3] in [[f"({name})", state] for state in "SDT"]
    while not (asleep() and (time.sleep(0.02) or asleep())): time.sleep(0.01)
    return pid
def lock(kind, path, shared=False):
    file = open(path, "a+")
    how = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if kind == "flock": fcntl.flock(file, how)
    if kind == "posix": fcntl.lockf(file, how)
    if kind == "ofd": fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0))
    return file
def locking(*arguments): return lambda: lock(*arguments)
def keeping(*kept): return lambda: [os.close(fd) for fd in map(int, os.listdir("/proc/self/fd")) if fd not in kept and os.path.exists(f"/proc/self/fd/{fd}")]
def stop(): os.kill(os.getpid(), signal.SIGSTOP)
def flood(fd): return lambda: [os.write(fd, b"x" * 65536) for _ in range(1000)]
def until(path): return lambda: [time.sleep(0.01) for _ in iter(lambda: os.path.exists(path), True)]
"#;

struct Stage(Process);

impl Stage {
    fn of(scene: &str) -> Self {
        scratch();
        Self::in_scratch(scene)
    }

    fn in_scratch(scene: &str) -> Self {
        let script = format!("{PRELUDE}\n{scene}\nprint(flush=True); keeping()(); rest()");
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "--kill-child", "/usr/bin/python3", "-c", &script]);
        let mut process = Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()));
        assert!(BufReader::new(process.0.stdout.take().unwrap()).lines().next().is_some(), "the scene failed");
        Self(process)
    }

    fn command(&self, words: &[&str]) -> Command {
        let (mut command, pid) = (isolated(Command::new("nsenter")), self.0.pid());
        command
            .args([format!("--pid=/proc/{pid}/ns/pid_for_children"), format!("--mount=/proc/{pid}/ns/mnt")])
            .args(words);
        command
    }

    fn call(&self, arguments: Value) -> Value {
        call_with(self.command(&[BINARY]), "list_waits", arguments)
    }

    /// The file plays the label that a security module gives the daemon.
    fn call_as_if_confined(&self) -> Value {
        std::fs::write("/mnt/label", "fleetmind (enforce)").unwrap();
        let confined = format!("mount --bind /mnt/label /proc/$$/attr/current; exec {BINARY} \"$@\"");
        call_with(self.command(&["bash", "-c", &confined, "-"]), "list_waits", json!({}))
    }

    /// Waits until the rows are these, each as `process kind blocked_by root`, and returns the result.
    #[track_caller]
    fn assert_rows(&self, expected: &[&str]) -> Value {
        let started = std::time::Instant::now();
        wait_for("the waits", || {
            let result = self.call(all_fields());
            let line = |row: &Value| {
                ["process", "kind", "blocked_by", "root"].map(|field| row[field].as_str().unwrap_or("-")).join(" ")
            };
            let mut lines: Vec<String> = rows(&result).iter().map(line).collect();
            lines.sort();
            assert!(lines == expected || started.elapsed().as_secs() < 30, "{lines:?} in {result:#}");
            (lines == expected).then_some(result)
        })
    }
}

fn pid_of(result: &Value, process: &str) -> Value {
    row(result, "process", process)["pid"].clone()
}

#[test]
fn a_chain_of_each_kind_of_lock_leads_to_its_holder() {
    for (kind, words) in [("flock", "flock"), ("posix", "POSIX lock"), ("ofd", "OFD lock")] {
        let stage = Stage::of(&format!(
            "start('holder', locking('{kind}', 'b')); start('middle', locking('{kind}', 'a'), locking('{kind}', 'b'))\n\
             start('last', locking('{kind}', 'a')); start('later', locking('{kind}', 'a')); start('other', locking('{kind}', 'c'))"
        ));
        let result =
            stage.assert_rows(&["last lock middle holder", "later lock middle holder", "middle lock holder holder"]);
        assert_fields(
            row(&result, "process", "last"),
            json!({"object": format!("/mnt/a ({words})"), "depth": 2, "held_up": 3}),
        );
        assert_eq!(result["next"][0]["arguments"]["pid"], result["rows"][0]["root_pid"]);
        assert_eq!(result.get("unavailable"), None);
        // lslocks knows no process for an OFD lock.
        if kind != "ofd" {
            let listed: Value =
                serde_json::from_str(&succeeds(&mut stage.command(&["lslocks", "--json", "-o", "PID,BLOCKER,MODE"])))
                    .unwrap();
            let waiters = listed["locks"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|lock| lock["pid"].as_i64() > Some(0) && lock["mode"] == "WRITE*");
            let same =
                waiters.filter(|lock| row(&result, "pid", lock["pid"].clone())["blocked_by_pid"] == lock["blocker"]);
            assert_eq!(same.count(), 3, "{listed}");
        }
    }
}

#[test]
fn a_lock_is_followed_to_the_child_that_inherited_it_from_a_taker_who_has_gone() {
    let stage = Stage::of(
        "held = open('a', 'w'); taker = os.fork()\nif taker == 0: fcntl.flock(held, fcntl.LOCK_EX); os._exit(0)\n\
         os.waitpid(taker, 0); start('daemon'); held.close(); start('job', locking('flock', 'a'))",
    );
    let inside = stage.assert_rows(&["job lock daemon daemon"]);
    assert_fields(&inside["rows"][0], json!({"object": "/mnt/a (flock)"}));
    std::fs::write("/mnt/config.yml", "checks: {locks: {warn_seconds: 0.1}}").unwrap();
    let report =
        call_with(stage.command(&[BINARY, "--config", "/mnt/config.yml"]), "check_run", json!({"module": "locks"}));
    assert_fields(&report["findings"][0], json!({"status": "WARN", "target": "job"}));
}

#[test]
fn all_the_readers_of_a_shared_lock_are_named_and_a_lease_has_its_holder() {
    let stage = Stage::of(
        "start('first', locking('flock', 'a', True)); start('second', locking('flock', 'a', True)); start('writer', locking('flock', 'a'))",
    );
    assert_eq!(stage.assert_rows(&["writer lock first first"])["rows"][0]["candidates"].as_array().unwrap().len(), 2);
    let stage = Stage::of(
        "open('l', 'w').close(); signal.signal(signal.SIGIO, signal.SIG_IGN)\n\
         start('server', lambda: fcntl.fcntl(os.open('l', os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)); start('opener', lambda: open('l', 'w'))",
    );
    assert_fields(&stage.assert_rows(&["opener lock server server"])["rows"][0], json!({"object": "/mnt/l (lease)"}));
}

#[test]
fn a_deadlock_of_locks_is_named_also_for_those_behind_it() {
    let stage = Stage::of(
        "for own, next in ['ab', 'bc', 'ca']: start(own, locking('flock', own), until('go'), locking('flock', next))\n\
         open('go', 'w'); start('late', locking('flock', 'a'))",
    );
    let result = stage.assert_rows(&["a lock b -", "b lock c -", "c lock a -", "late lock a -"]);
    let cycle = json!(["a", "b", "c"].map(|name| pid_of(&result, name)));
    assert!(rows(&result).iter().all(|row| row["cycle"] == cycle), "{result}");
}

#[test]
fn full_and_empty_pipes_lead_to_the_stopped_process_between_them() {
    let stage = Stage::of(
        "(r1, w1), (r2, w2), (r3, w3), (r4, w4) = [os.pipe() for _ in range(4)]\n\
         start('stopped', keeping(r2, w3), stop); start('filter', keeping(r1, w2), flood(w2)); start('source', keeping(w1), flood(w1))\n\
         start('reader', keeping(r3, w4), lambda: os.read(r3, 1)); start('sink', keeping(r4), lambda: os.read(r4, 1))",
    );
    let result = stage.assert_rows(&[
        "filter pipe stopped stopped",
        "reader pipe stopped stopped",
        "sink pipe reader stopped",
        "source pipe filter stopped",
        "stopped stopped - stopped",
    ]);
    let link =
        succeeds(&mut stage.command(&["bash", "-c", &format!("readlink /proc/{}/fd/*", pid_of(&result, "source"))]));
    assert_fields(
        row(&result, "process", "source"),
        json!({"object": format!("{link}, which is full"), "root_state": "T"}),
    );
}

#[test]
fn a_parent_that_waits_for_the_child_whose_output_it_should_read_is_a_deadlock() {
    let stage = Stage::of(
        "def parent():\n  r, w = os.pipe(); child = start('child', keeping(w), flood(w)); os.close(w); os.waitpid(child, 0)\n\
         start('parent', keeping(), parent)",
    );
    let result = stage.assert_rows(&["child pipe parent -", "parent child child -"]);
    assert_eq!(result["rows"][0]["cycle"], json!(["parent", "child"].map(|name| pid_of(&result, name))));
}

#[test]
fn two_readers_that_wait_for_each_other_are_a_deadlock() {
    let stage = Stage::of(
        "(r1, w1), (r2, w2) = os.pipe(), os.pipe()\n\
         start('a', keeping(r1, w2), lambda: os.read(r1, 1)); start('b', keeping(r2, w1), lambda: os.read(r2, 1))",
    );
    assert_eq!(stage.assert_rows(&["a pipe b -", "b pipe a -"])["rows"][0]["cycle"].as_array().unwrap().len(), 2);
}

#[test]
fn a_lock_leads_through_a_waiting_parent_to_a_fifo_that_no_one_opens() {
    let stage = Stage::of(
        "os.mkfifo('queue'); start('script', locking('posix', 'a'), lambda: os.waitpid(os.spawnlp(os.P_NOWAIT, 'cat', 'cat', 'queue'), 0))\n\
         start('job', locking('posix', 'a'))",
    );
    let result = stage.assert_rows(&["cat fifo - cat", "job lock script cat", "script child cat cat"]);
    assert_contains(row(&result, "process", "cat")["object"].as_str().unwrap(), "queue, whose other end");
}

#[test]
fn a_send_that_does_not_go_through_leads_to_the_receiver() {
    let stage = Stage::of(
        "near, far = socket.socketpair(); server = socket.create_server(('127.0.0.1', 7000))\n\
         client = socket.create_connection(('127.0.0.1', 7000)); accepted = server.accept()[0]\n\
         start('collector', keeping(accepted.fileno()), stop); start('relay', keeping(far.fileno(), client.fileno()), flood(client.fileno()))\n\
         start('app', keeping(near.fileno()), flood(near.fileno()))\n\
         quiet = socket.create_connection(('127.0.0.1', 7000)); start('listening', keeping(quiet.fileno()), lambda: quiet.recv(1))",
    );
    let result = stage.assert_rows(&[
        "app socket relay collector",
        "collector stopped - collector",
        "relay socket collector collector",
    ]);
    assert_fields(row(&result, "process", "relay"), json!({"object": "sending to 127.0.0.1:7000"}));
    assert_eq!(column(&stage.call_as_if_confined(), "root"), json!(["collector", "collector", "collector"]));
}

#[test]
fn a_write_to_a_frozen_filesystem_is_the_root_of_those_behind_it() {
    struct Thaw;
    impl Drop for Thaw {
        fn drop(&mut self) {
            sh("fsfreeze --unfreeze /mnt/disk");
        }
    }
    scratch();
    sh("cd /mnt; truncate -s 8M image; mkfs.ext4 -q image; mkdir disk; mount -o loop image disk");
    let stage = Stage::in_scratch(
        "data = os.open('disk/data', os.O_WRONLY | os.O_CREAT); start('writer', locking('flock', 'a'), until('go'), flood(data))\n\
         start('middle', locking('flock', 'b'), locking('flock', 'a')); start('last', locking('flock', 'b'))",
    );
    let _thaw = Thaw;
    sh("fsfreeze --freeze /mnt/disk; touch /mnt/go");
    let result = stage.assert_rows(&["last lock middle writer", "middle lock writer writer", "writer disk - writer"]);
    assert_fields(
        row(&result, "process", "writer"),
        json!({"object": "/mnt/disk/data, on a filesystem that may be frozen", "root_state": "D"}),
    );
}

#[test]
fn a_fuse_mount_leads_to_its_stopped_server_and_a_traced_process_to_its_debugger() {
    let stage = Stage::of(
        "libc = ctypes.CDLL(None); fuse = os.open('/dev/fuse', os.O_RDWR); os.mkdir('remote')\n\
         assert libc.mount(b'remote', b'remote', b'fuse', 0, b'fd=%d,rootmode=40000,user_id=0,group_id=0' % fuse) == 0\n\
         start('server', stop); os.close(fuse); start('reader', lambda: os.listdir('remote'))\n\
         subject = start('subject'); start('debugger', lambda: libc.ptrace(16, subject, 0, 0))",
    );
    stage.assert_rows(&["reader disk server server", "server stopped - server", "subject stopped debugger debugger"]);
}

#[test]
fn idle_waits_are_no_rows_unless_their_process_is_asked_for() {
    let stage = Stage::of(
        "r, w = os.pipe(); start('writer', keeping(w)); start('reader', keeping(r), lambda: os.read(r, 1))\n\
         start('shell', keeping(), lambda: os.waitpid(start('command'), 0)); start('alone', keeping(), locking('flock', 'a'))\n\
         os.mkfifo('control'); start('daemon', keeping(), lambda: os.read(os.open('control', os.O_RDWR), 1))",
    );
    assert_eq!(stage.assert_rows(&[]).get("unavailable"), None);
    let reader: u32 = succeeds(&mut stage.command(&["pgrep", "-x", "reader"])).parse().unwrap();
    let followed = stage.call(json!({"pid": reader}));
    assert_fields(row(&followed, "pid", reader), json!({"kind": "pipe", "blocked_by": "writer", "root": "writer"}));
}

#[test]
fn one_thread_that_waits_for_a_lock_is_found_and_is_no_deadlock_with_its_own_process() {
    let stage = Stage::of(
        "start('holder', locking('flock', 'a')); in_thread = lambda path: lambda: threading.Thread(target=locking('flock', path)).start()\n\
         start('server', locking('flock', 'b'), in_thread('a'), in_thread('b'))",
    );
    let result = stage.assert_rows(&["server lock - -", "server lock holder holder"]);
    assert!(rows(&result).iter().all(|row| row["tid"] != row["pid"] && row.get("cycle").is_none()), "{result}");
}

#[test]
fn without_the_system_call_a_writer_to_two_pipes_has_candidates() {
    let stage = Stage::of(
        "(r1, w1), (r2, w2) = os.pipe(), os.pipe()\n\
         start('one', keeping(r1)); start('other', keeping(r2)); start('writer', keeping(w1, w2), flood(w2))",
    );
    let root = stage.assert_rows(&["writer pipe other other"])["rows"][0]["root_pid"].as_u64().unwrap();
    let result = stage.call_as_if_confined();
    assert_fields(&result["rows"][0], json!({"candidates": [root - 1, root], "blocked_by": null, "root": null}));
}

#[test]
fn an_ordinary_user_sees_the_locks_and_is_told_what_is_hidden() {
    let stage = Stage::of("start('holder', locking('flock', 'a')); start('waiter', locking('flock', 'a'))");
    stage.assert_rows(&["waiter lock holder holder"]);
    let mut command = stage.command(&["setpriv", "--reuid=65534", "--clear-groups", "/proc/self/fd/0"]);
    command.stdin(std::fs::File::open(BINARY).unwrap());
    let result = call_with(command, "list_waits", json!({}));
    assert_fields(&result["rows"][0], json!({"process": "waiter", "root": "holder"}));
    assert_unavailable(&result, "the waits of", "permission denied");
}

#[test]
fn a_wait_that_lasts_becomes_a_finding_and_is_never_said_to_be_longer_than_it_is() {
    let started = std::time::Instant::now();
    let stage = Stage::of("start('holder', locking('flock', 'a')); start('waiter', locking('flock', 'a'))");
    std::fs::write("/mnt/config.yml", "checks: {locks: {warn_seconds: 2}}").unwrap();
    let mut command = stage.command(&[BINARY, "--port", "0", "--config", "/mnt/config.yml"]);
    let daemon = Daemon::spawn(command.env("FLEETMIND_TOKEN", TOKEN));
    let finding = wait_for("the finding", || {
        Some(daemon.call("check_run", json!({"module": "locks"}))["findings"][0].clone())
            .filter(|finding| finding["status"] != "OK")
    });
    assert_fields(&finding, json!({"status": "WARN", "target": "waiter"}));
    assert_contains(finding["message"].as_str().unwrap(), "behind holder (pid 2), on /mnt/a (flock)");
    assert!(finding["value"].as_f64().unwrap() <= started.elapsed().as_secs_f64(), "{finding}");
}

#[test]
fn a_chain_ends_at_a_process_with_a_free_thread_and_two_such_are_no_deadlock() {
    let stage = Stage::of(
        "in_thread = lambda path: lambda: threading.Thread(target=lambda: (until('go')(), lock('flock', path))).start()\n\
         for own, next in ['ab', 'ba']: start(own, locking('flock', own), in_thread(next))\nopen('go', 'w')",
    );
    assert!(rows(&stage.assert_rows(&["a lock b b", "b lock a a"])).iter().all(|row| row.get("cycle").is_none()));
}

#[test]
fn workers_that_share_a_fifo_or_take_turns_to_accept_are_idle() {
    let stage = Stage::of(
        "os.mkfifo('jobs'); jobs = os.open('jobs', os.O_RDWR); listener = socket.create_server(('127.0.0.1', 7000))\n\
         pool = lambda *steps: lambda: [start('worker', *steps) for _ in range(3)] and os.wait()\n\
         start('readers', pool(lambda: os.read(jobs, 1))); start('server', pool(locking('posix', 'turn'), listener.accept))",
    );
    stage.assert_rows(&[]);
}

#[test]
fn where_the_kernel_does_not_tell_which_range_a_waiter_wants_both_holders_are_candidates() {
    let stage = Stage::of(
        "byte = lambda at: lambda: fcntl.fcntl(os.open('f', os.O_RDWR | os.O_CREAT), fcntl.F_OFD_SETLKW, struct.pack('hhqqi', fcntl.F_WRLCK, 0, at, 1, 0))\n\
         start('low', byte(0)); start('high', byte(9)); start('one', byte(0)); start('other', byte(9))",
    );
    assert_eq!(column(&stage.assert_rows(&["one lock - -", "other lock - -"]), "candidates"), json!([[2, 3], [2, 3]]));
}

#[test]
fn a_thousand_threads_that_wait_for_one_lock_are_answered_in_time() {
    let stage = Stage::of(
        "threading.stack_size(1 << 16); start('holder', locking('flock', 'a'))\n\
         start('server', lambda: [threading.Thread(target=locking('flock', 'a')).start() for _ in range(1000)])",
    );
    stage.assert_rows(&["server lock holder holder"; 1000]);
}

#[test]
fn a_pipeline_whose_reader_is_at_work_is_a_row_but_no_sign() {
    let stage = Stage::of(
        "r, w = os.pipe(); start('slow', keeping(r), lambda: [time.sleep(0.05) for _ in range(9999)]); start('fast', keeping(w), flood(w))",
    );
    let daemon = Daemon::spawn(stage.command(&[BINARY, "--port", "0"]).env("FLEETMIND_TOKEN", TOKEN));
    wait_until("the wait to last", || {
        daemon.call("list_waits", json!({}))["rows"][0]["waiting_seconds"].as_f64() > Some(1.0)
    });
    let overview = daemon.call("host_overview", crate::incidents::patient());
    assert!(!crate::incidents::has(&overview["unusual"], json!({"kind": "wait"})), "{overview}");
}
