use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::*;

fn sleeper() -> Process {
    let process =
        Process::running("sleep", &mut shell(&format!("exec nice -n 7 setpriv --reuid={NOBODY} sleep 600 </dev/null")));
    process.wait_for_state("S");
    process
}

fn only(pid: u32, fields: &[&str]) -> Value {
    json!({"where": format!("pid = {pid}"), "fields": fields})
}

#[test]
fn a_process_agrees_with_ps() {
    require_root();
    let process = sleeper();
    let ps = |column: &str| sh(&format!("ps -ww -o {column}= -p {}", process.pid())).trim().to_owned();
    let number = |column: &str| ps(column).parse::<u64>().unwrap();
    let result = call("list_processes", only(process.pid(), &["*"]));
    let expected = json!({
        "ppid": number("ppid"), "name": ps("comm"), "state": ps("s"), "user": ps("user"), "command": ps("args"),
        "threads": number("nlwp"), "nice": number("ni"), "rss_bytes": number("rss") * 1024,
        "virtual_bytes": number("vsz") * 1024, "cpu_percent": 0.0, "write_bytes_per_second": 0,
        "open_files": sh_json(&format!("ls /proc/{}/fd | wc -l", process.pid())),
    });
    assert_fields(&result["rows"][0], expected);
    // ps drops the fractions of a second from both the boot's time and the process's age.
    let ours: jiff::Timestamp = result["rows"][0]["started_at"].as_str().unwrap().parse().unwrap();
    let theirs: i64 = sh(&format!("date -d '{}' +%s", ps("lstart"))).parse().unwrap();
    assert!((theirs..=theirs + 1).contains(&ours.as_second()), "{ours}");
}

#[test]
fn the_list_is_the_same_as_that_of_ps() {
    require_root();
    let script = format!(
        "for i in $(seq 300); do sleep 600 & done; \
         {BINARY} call list_processes '{{\"fields\": \"pid,name\", \"sort\": \"pid\", \"limit\": 1000}}'; ps -eo pid="
    );
    let output = succeeds(isolated(Command::new("unshare")).args([
        "--pid",
        "--fork",
        "--mount-proc",
        "bash",
        "-c",
        &format!("{script}; :"),
    ]));
    let (ours, theirs) = output.split_once('\n').unwrap();
    let mut ours = column(&serde_json::from_str(ours).unwrap(), "pid").as_array().unwrap().clone();
    let mut theirs: Vec<Value> = theirs.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    // The last of each is the program that made the list.
    assert!(ours.pop() != theirs.pop() && ours.len() == 301);
    assert_eq!(ours, theirs);
}

#[test]
fn cpu_percent_is_current_and_not_a_lifetime_average() {
    let daemon = Daemon::start(&[]);
    let busy = Process::spawn(&mut shell("while :; do :; done"));
    let measure = || daemon.call("list_processes", only(busy.pid(), &["cpu_percent", "cpu_seconds"]))["rows"][0].take();
    wait_until("half a second of work", || measure()["cpu_seconds"].as_f64() > Some(0.5));
    assert!(
        (1.0..=125.0)
            .contains(&wait_for("a reading", || measure()["cpu_percent"].as_f64().filter(|share| *share > 0.0)))
    );
    busy.signal(Signal::STOP);
    busy.wait_for_state("T");
    assert_eq!(call("list_processes", only(busy.pid(), &["cpu_percent"]))["rows"], json!([{"cpu_percent": 0.0}]));
    wait_until("the daemon's sample to move on", || measure()["cpu_percent"] == 0.0);
}

#[test]
fn resident_size_follows_a_process_between_calls() {
    let daemon = Daemon::start(&[]);
    let mut process = Process::running(
        "bash",
        shell("read -r; printf -v ballast '%30000000s' ''; kill -STOP $$").stdin(Stdio::piped()),
    );
    let rss = || daemon.call("list_processes", only(process.pid(), &["rss_bytes"]))["rows"][0]["rss_bytes"].take();
    assert!(rss().as_u64() < Some(20_000_000));
    let pid = process.pid();
    std::io::Write::write_all(process.0.stdin.as_mut().unwrap(), b"\n").unwrap();
    process.wait_for_state("T");
    let after = daemon.call("list_processes", only(pid, &["rss_bytes"]))["rows"][0]["rss_bytes"].take();
    assert_eq!(after, sh_json(&format!("ps -o rss= -p {pid}")).as_u64().unwrap() * 1024);
}

#[test]
fn processes_that_come_and_go_never_fail_a_call() {
    let _churn = [0, 1].map(|_| Process::spawn(&mut shell("while :; do /bin/true; done")));
    let daemon = Daemon::start(&[]);
    for _ in 0..100 {
        let result =
            daemon.call("list_processes", json!({"fields": "pid,command,user,unit", "sort": "-pid", "limit": 20}));
        assert!(!result["unavailable"].to_string().contains("format"), "{result}");
    }
}

#[test]
fn one_process_has_its_limits_and_children_but_no_environment() {
    let script = "ulimit -Sn 123; echo 300 >/proc/self/oom_score_adj; cd /usr
        until read -r name </proc/$$/comm && [ $name = sleep ]; do :; done & exec sleep 600";
    let process = Process::running("sleep", shell(script).env("COLOUR", "ultramarine"));
    let result = wait_for("its child to end", || {
        Some(call("get_process", json!({"pid": process.pid()}))).filter(|result| result["children"][0]["state"] == "Z")
    });
    assert_fields(&result, json!({"oom_score_adj": 300, "working_directory": "/usr", "child_count": 1}));
    assert_eq!(result["limits"]["open_files"]["soft"], 123);
    assert!(!result.to_string().contains("ultramarine"));
}

#[test]
fn a_thread_id_leads_to_its_process() {
    let thread = rustix::thread::gettid().as_raw_nonzero();
    let message = fails(fleetmind().args(["call", "get_process", &json!({"pid": thread}).to_string()]));
    assert_contains(message, &format!("is a thread of process {}", std::process::id()));
}

#[test]
fn unprivileged_it_gives_what_it_may_see_and_names_the_rest() {
    let process = Process::running("sleep", Command::new("sleep").arg("600"));
    let result = call_with(unprivileged(), "list_processes", only(process.pid(), &["*"]));
    assert_fields(
        &result["rows"][0],
        json!({"user": "root", "command": "sleep 600", "open_files": null, "read_bytes_per_second": null}),
    );
    assert_unavailable(&result, "io counters", "permission denied");
    assert_unavailable(&result, "open_files", "permission denied");
    assert_unavailable(
        &call_with(unprivileged(), "list_sockets", json!({"where": "pid = 1"})),
        "socket ownership",
        "permission denied",
    );
}

#[test]
fn a_real_hidepid_mount_is_noticed() {
    enter_namespaces();
    sh("mount -t proc -o hidepid=2 proc /proc");
    assert_unavailable(&call_with(unprivileged(), "list_processes", json!({})), "other users", "hidepid");
}

#[test]
fn a_name_of_over_15_bytes_finds_its_own_program_and_no_other_that_starts_alike() {
    let directory = scratch();
    let start = |name: &str| {
        sh(&format!("ln -s \"$(command -v sleep)\" {directory}/{name}"));
        Process::running(&name[..15], Command::new(format!("{directory}/{name}")).arg("600"))
    };
    let (daemon, upload) = (start("example-journald"), start("example-journal-upload"));
    let pids = |condition: &str| column(&call("list_processes", json!({"where": condition, "sort": "pid"})), "pid");
    assert_eq!(pids("name = example-journald"), json!([daemon.pid()]));
    assert_eq!(pids("name ~ ^example-.*upload$"), json!([upload.pid()]));
    assert_eq!(pids("name = example-journal").as_array().unwrap().len(), 2);
    assert_eq!(pids("name = example-journal-remote"), json!([]));
}

#[test]
fn an_open_file_has_its_length_and_the_space_that_it_takes() {
    let directory = scratch();
    let script = format!(
        "cd {directory}; head -c 94 /dev/zero >short; truncate -s 1G sparse; exec 3<short 4<sparse; exec sleep 600"
    );
    let process = Process::running("sleep", &mut shell(&script));
    let files = json!({"rows": call("get_process", json!({"pid": process.pid()}))["files"]});
    for path in ["/mnt/short", "/mnt/sparse"] {
        let expected = sh_json(&format!(
            r#"stat -c '{{"size_bytes": %s, "on_disk_bytes": '$(du -B1 {path} | cut -f1)'}}' {path}"#
        ));
        assert_fields(row(&files, "path", path), expected);
    }
}

#[test]
fn descriptors_are_counted_without_listing_them_where_the_kernel_can() {
    let process =
        Process::running("sleep", &mut shell("for _ in {1..900}; do exec {fd}</dev/null; done; exec sleep 600"));
    process.wait_for_state("S");
    let directory = format!("/proc/{}/fd", process.pid());
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut strace = isolated(Command::new("strace"));
    strace.args(["-f", "-y", "-e", "trace=getdents64", "-o"]).arg(log.path()).arg(BINARY);
    let result = call_with(strace, "list_processes", only(process.pid(), &["open_files"]));
    assert_eq!(result["rows"][0]["open_files"], sh_json(&format!("ls {directory} | wc -l")));
    let kernel_counts = std::fs::metadata(&directory).unwrap().len() > 0;
    assert_eq!(std::fs::read_to_string(log.path()).unwrap().contains(&directory), !kernel_counts);
}
