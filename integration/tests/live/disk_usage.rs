use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use crate::support::*;

fn usage(path: &str, mut arguments: Value) -> Value {
    arguments["path"] = path.into();
    call("disk_usage", arguments)
}

fn by_path(result: &Value, field: &str) -> BTreeMap<String, u64> {
    rows(result).iter().map(|row| (row["path"].as_str().unwrap().to_owned(), row[field].as_u64().unwrap())).collect()
}

fn du(options: &str, path: &str) -> BTreeMap<String, u64> {
    let entry = |line: &str| line.split_once('\t').map(|(amount, path)| (path.to_owned(), amount.parse().unwrap()));
    sh(&format!("du -0x {options} '{path}'")).split('\0').filter_map(entry).collect()
}

#[test]
fn sizes_and_counts_agree_with_du_and_nothing_but_directories_is_opened() {
    let disk = super::storage::mount_disk(scratch());
    sh(&format!(
        r"cd '{disk}'; mkdir -p a/b/c other bound; head -c 70000 /dev/urandom >a/b/c/$'odd\n\xff'; truncate -s 1G a/sparse
          ln -s / a/root; ln -s b a/near; mkfifo a/fifo; mount -t tmpfs other other; head -c 1M /dev/zero >other/beyond
          mkdir links; head -c 1M /dev/urandom >links/1; ln links/1 links/2; ln links/1 links/3"
    ));
    let result = usage(&disk, json!({"where": "path !~ links/", "fields": "*", "limit": 1000}));
    for (field, options) in [("size_bytes", "-aB1"), ("inodes", "-a --inodes")] {
        let mut expected = du(options, &disk);
        expected.retain(|path, _| !path.contains("links/"));
        assert_eq!(by_path(&result, field), expected);
    }
    assert_fields(&result, json!({"complete": true, "skipped": [format!("{disk}/other")], "deleted_open": []}));
    assert_fields(row(&result, "path", format!("{disk}/links")), json!({"files": 1, "type": "directory", "depth": 1}));
    assert_fields(row(&result, "path", format!("{disk}/a/sparse")), json!({"apparent_bytes": 1 << 30, "user": "root"}));
    assert_eq!(
        by_path(&usage(&disk, json!({"depth": 1, "where": "type = directory"})), "size_bytes"),
        du("-B1 -d1", &disk)
    );

    let log = tempfile::NamedTempFile::new().unwrap();
    let mut strace = isolated(Command::new("strace"));
    strace.args(["-f", "-y", "-e", "trace=openat,openat2,ioprio_set", "-o"]).arg(log.path()).arg(BINARY);
    call_with(strace, "disk_usage", json!({"path": disk}));
    let log = String::from_utf8_lossy(&fs::read(log.path()).unwrap()).into_owned();
    let steps: Vec<&str> = log.lines().filter(|line| line.contains("ioprio_set(") || line.contains("a disk")).collect();
    let walk: Vec<&&str> = steps.iter().skip_while(|line| line.contains("O_PATH")).collect();
    let [first, opens @ .., last] = &walk[..] else { panic!("{log}") };
    assert!(first.contains("IOPRIO_CLASS_IDLE") && last.contains("ioprio_set(") && !last.contains("IDLE"), "{log}");
    assert!(
        opens.len() > 5 && opens.iter().all(|line| line.contains("O_DIRECTORY") && line.contains("O_NOFOLLOW")),
        "{log}"
    );
}

#[test]
fn a_confined_daemon_names_who_holds_deleted_files_and_who_writes() {
    let directory = scratch();
    let script = format!(
        "cd {directory}; head -c 2M /dev/zero >gone; head -c 1M /dev/zero | tee log >'read (deleted)'
         exec 3<gone 4<gone 5>>log 6<'read (deleted)' 7>/var/tmp/$$; rm gone /var/tmp/$$; exec sleep 600"
    );
    let holder = Process::running("sleep", &mut shell(&script));
    let result = Daemon::start(&[]).call("disk_usage", json!({"path": directory}));
    let gone = json!({"path": "/mnt/gone", "size_bytes": 2 << 20, "pid": holder.pid(), "process": "sleep", "process_count": 1});
    assert_fields(&result, json!({"deleted_open": [gone], "deleted_open_count": 1, "complete": true}));
    assert_fields(&rows(&result)[0], json!({"path": directory, "size_bytes": 2 << 20, "deleted_open_bytes": 2 << 20}));
    assert_fields(row(&result, "path", "/mnt/log"), json!({"writer_pid": holder.pid(), "writer": "sleep"}));
    assert_fields(row(&result, "path", "/mnt/read (deleted)"), json!({"writer_pid": null}));
    assert!(!result["unavailable"].to_string().contains("priority"), "{result}");

    let process = call("get_process", json!({"pid": holder.pid()}));
    let files = json!({"rows": process["files"]});
    assert_fields(row(&files, "path", "/mnt/gone"), json!({"descriptors": 2, "deleted": true, "writing": false}));
}

#[test]
fn a_deleted_file_that_is_only_mapped_is_named_too() {
    let directory = scratch();
    sh(&format!("cd {directory}; cp /usr/bin/sleep old; cp old 'kept (deleted)'"));
    let holder = Process::running("old", Command::new("/mnt/old").arg("600"));
    let _bystander = Process::running("kept (deleted)", Command::new("/mnt/kept (deleted)").arg("600"));
    let daemon = Daemon::start(&[]);
    assert_fields(&daemon.call("disk_usage", json!({"path": directory})), json!({"deleted_mapped": null}));
    let size: f64 = sh("stat -c %s /mnt/old; rm /mnt/old").parse().unwrap();
    let result = daemon.call("disk_usage", json!({"path": directory}));
    assert_fields(&result, json!({"deleted_open": [], "deleted_mapped_count": 1}));
    assert_fields(&result["deleted_mapped"][0], json!({"path": "/mnt/old", "pid": holder.pid(), "process": "old"}));
    assert_near(&result["deleted_mapped"][0]["mapped_bytes"], size, 8192.0);
}

#[test]
fn a_path_that_leads_elsewhere_is_refused() {
    let directory = scratch();
    sh(&format!("cd {directory}; mkdir -p real/below; ln -s real link"));
    for (path, why) in [
        ("/mnt/link", "symbolic link"),
        ("/mnt/link/below", "symbolic link"),
        ("/mnt/real/../link", "no .."),
        ("mnt", "must start with /"),
        ("/mnt/none/below", "\"/mnt/none\" does not exist"),
        ("/proc/1/root", "takes up no disk"),
    ] {
        assert_contains(fails(fleetmind().args(["call", "disk_usage", &json!({"path": path}).to_string()])), why);
    }
    let tree = Tree::new().files("proc/self", "mountinfo=36 1 0:52 / /net rw - autofs systemd-1 rw").dir("net/share");
    assert_contains(tree.call_error("disk_usage", json!({"path": "/net/share"})), "autofs");
    let inside = tree.link("out", "/usr").file("var/a", "a").call("disk_usage", json!({"sort": "path"}));
    assert_eq!(
        column(&inside, "path"),
        json!(["/", "/out", "/proc", "/proc/self", "/proc/self/mountinfo", "/var", "/var/a"])
    );
    assert_unavailable(&inside, "deleted_open", "not the running kernel's");
}

#[test]
fn a_hung_mount_below_the_path_is_not_touched() {
    let directory = scratch();
    let _hung: Vec<File> = crate::stuck::hang(directory, 1, crate::stuck::OPEN_TO_ALL);
    let result = usage(directory, json!({}));
    assert_fields(&result, json!({"complete": true, "skipped": ["/mnt/hung0"]}));
}

#[test]
fn whatever_is_not_counted_makes_it_incomplete() {
    let directory = scratch();
    sh(&format!("cd {directory}; mkdir -p deep/$(printf 'd/%.0s' {{1..210}}) some/closed many; chmod 700 some/closed"));
    let closed = call_with(unprivileged(), "disk_usage", json!({"path": "/mnt/some"}));
    assert_unavailable(&closed, "/mnt/some/closed", "permission denied");
    assert!(rows(&closed).iter().all(|row| row["path"] != "/mnt/some/closed"), "{closed}");
    let deep = usage("/mnt/deep", json!({}));
    assert_unavailable(&deep, "deepest", "200 levels");

    // Each entry is made to take 5 ms, and the call has 2 s.
    sh("cd /mnt/many; seq 2500 | xargs touch; head -c 9000 /dev/zero >1234");
    let mut slowed = isolated(Command::new("strace"));
    slowed.args([
        "-f",
        "--seccomp-bpf",
        "-o",
        "/dev/null",
        "-P",
        "/mnt/many",
        "-e",
        "trace=statx",
        "-e",
        "inject=statx:delay_enter=5000",
        BINARY,
    ]);
    slowed.env("FLEETMIND_CALL_TIMEOUT_SECONDS", "2");
    let late = call_with(slowed, "disk_usage", json!({"path": "/mnt/many"}));
    assert_unavailable(&late, "the rest of the tree", "time ran out");
    assert!([&closed, &deep, &late].iter().all(|result| result["complete"] == false));

    let many = usage("/mnt/many", json!({"limit": 2}));
    assert_eq!((column(&many, "files"), &many["complete"]), (json!([2500, 1]), &json!(true)));
    assert_eq!(rows(&many)[1]["path"], "/mnt/many/1234");
    assert_unavailable(&many, "counted but not listed", "size budget");
}

#[test]
fn like_calls_at_once_share_one_walk_and_a_later_call_walks_again() {
    let directory = scratch();
    sh(&format!("cd {directory}; mkdir many; cd many; seq 300 | xargs touch"));
    // Each entry is made to take 5 ms, so that all the calls arrive during the first walk.
    let log = tempfile::NamedTempFile::new().unwrap();
    let daemon = Daemon::start(&[]);
    let mut strace = Command::new("strace");
    strace.args(["-f", "-P", "/mnt/many", "-e", "trace=statx", "-e", "inject=statx:delay_enter=5000", "-o"]);
    let _strace = Process::spawn(strace.arg(log.path()).args(["-q", "-p", &daemon.process.pid().to_string()]));
    let status = format!("/proc/{}/task/*/status", daemon.process.pid());
    wait_until("strace", || !sh(&format!("grep -h TracerPid {status}")).lines().any(|line| line.ends_with("\t0")));
    let request = call_request("disk_usage", json!({"path": "/mnt/many", "limit": 1}));
    let send = |_| {
        let mut connection = daemon.connect();
        connection.send(&request);
        connection
    };
    for connection in (0..8).map(send).collect::<Vec<_>>() {
        let reply = connection.reply();
        assert!(reply.contains(r#""complete":true"#) && reply.contains(r#""files":300"#), "{reply}");
    }
    assert_eq!(fs::read_to_string(log.path()).unwrap().matches(r#""300""#).count(), 1);
    sh("rm /mnt/many/{2..300}");
    assert_eq!(daemon.call("disk_usage", json!({"path": "/mnt/many"}))["rows"][0]["files"], 1);
}
