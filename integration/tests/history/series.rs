use std::io::Write;
use std::process::Stdio;

use super::*;

#[test]
fn a_series_has_the_figures_that_the_host_gave_and_none_that_it_did_not() {
    let tree = host().files("sys/class/hwmon/hwmon0", "name=cpu|temp1_input=47500|temp2_input=61000|fan1_input=900");
    let daemon = recording(&tree);
    let before = Timestamp::now();
    replace(&tree, "proc/loadavg", "12.25 0.40 0.30 1/120 99\n");
    wait_for_samples(&daemon, 3);
    replace(&tree, "proc/loadavg", "0.75 0.40 0.30 1/120 99\n");
    wait_for_samples(&daemon, 3);

    let result =
        daemon.call("read_history", json!({"metrics": ["load1", "memory_used_bytes", "temperature", "cpu", "swap"]}));
    let [load, memory, temperature] = list(&result, "series") else { panic!("{result}") };
    assert_fields(load, json!({"metric": "load1", "subject": null, "min": 0.5, "max": 12.3, "last": 0.75}));
    assert!((before..Timestamp::now()).contains(&time(&load["peak_at"])));
    assert!((3..=36).contains(&list(load, "points").len()));
    assert_fields(memory, json!({"min": 2u64 << 30, "mean": 2u64 << 30, "max": 2u64 << 30}));
    assert_fields(temperature, json!({"subject": "cpu/hwmon0", "mean": 61}));
    assert_fields(&result["gaps"][0], json!({"kind": "not_recorded", "until": result["since"]}));

    assert_unavailable(&result, "the metrics cpu, swap", "lacks them");
    let in_one_point = daemon.call("read_history", json!({"metrics": "load1", "points": 1}));
    assert_fields(&in_one_point["series"][0], json!({"last": 0.75, "last_is_mean": null}));
    let asked = time(&result["window"]["until"]).duration_since(time(&result["window"]["since"]));
    assert_eq!(asked.as_secs(), 3600);

    let ranking = daemon.call("read_history", json!({}));
    assert_eq!(list(&ranking, "series").iter().map(|row| &row["metric"]).collect::<Vec<_>>(), ["load1"]);
    assert_eq!(
        ranking["next"][0],
        json!({"tool": "read_history", "arguments": {"at": load["peak_at"]}, "why": "what ran at the peak of load1"})
    );
    assert!(ranking["matched"] == 1 && ranking["total"].as_u64() > Some(1), "{ranking}");
    assert_eq!(daemon.call("read_history", ranking["next"][0]["arguments"].clone())["host"]["load1"], 12.3);
}

#[test]
fn processes_that_the_recorder_cannot_see_are_not_absent() {
    let tree = host();
    let daemon = recording(&tree);
    let none = daemon.call("read_history", json!({"at": "now"}));
    assert_fields(&none, json!({"processes": null, "cgroups": null}));
    assert_unavailable(&none, "processes", "could not be read");
    stop(daemon);

    let mounts = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n21 20 0:5 / /proc rw - proc proc rw,hidepid=2\n";
    let tree = tree.file("proc/self/mountinfo", mounts).process(900, "mine", 'S');
    let daemon = recording(&tree);
    let has_note = |result: Value| result["unavailable"].to_string().contains("hidepid=2");
    wait_until("the note in the store", || has_note(call_with(on(&tree), "read_history", json!({"at": "now"}))));
    assert_unavailable(&daemon.call("read_history", json!({})), "history of other users' processes", "hidepid=2");
    assert!(!has_note(daemon.call("read_history", json!({"metrics": "load1"}))));
}

#[test]
fn an_ordinary_users_recorder_says_whose_writing_it_misses() {
    let daemon = Daemon::spawn(unprivileged().env("FLEETMIND_TOKEN", TOKEN).args(["--port=0", QUICKLY]));
    let writers = || daemon.call("read_history", json!({"metrics": "process_write"}));
    wait_until("the note", || writers().to_string().contains("some processes' I/O"));
    assert_unavailable(&writers(), "the history of some processes' I/O", "ermission denied");
}

#[test]
fn mistakes_are_explained() {
    let tree = host();
    let daemon = recording(&tree);
    assert_contains(daemon.call_error("read_history", json!({"metrics": "laod1"})), "did you mean `load1`");
    assert_contains(daemon.call_error("read_history", json!({"at": "1m", "since": "1h"})), "at stands alone");
    assert_contains(daemon.call_error("list_changes", json!({"since": "1h", "until": "2h"})), "is not before until");
    assert_unavailable(&daemon.call("read_history", json!({"metrics": "disk:sdz"})), "those metrics", "lacks them");
    assert_unavailable(&daemon.call("read_history", json!({"until": "2d"})), "every series", "nothing was recorded");
    let long_ago = daemon.call("read_history", json!({"at": "2d"}));
    assert_unavailable(&long_ago, "the top processes", "nothing was recorded");
    assert!(daemon.call("read_history", long_ago["next"][0]["arguments"].clone())["host"].is_object());
}

#[test]
fn a_spike_and_a_leak_are_traced_to_processes_that_have_exited() {
    let leak =
        "s=; while true; do s+=$(printf %4000000s); sleep 0.05; [ ${#s} -lt 80000000 ] || exec -a done sleep 99; done";
    let tree = Tree::new()
        .unit("spike.service", "[Service]|ExecStart=/tmp/cruncher -c 'while :; do :; done' --password=hunter2")
        .unit("leak.service", "[Service]|ExecStart=/tmp/hoarder /leak")
        .file("files/leak", leak);
    let lab = Lab::boot(&tree);
    let daemon = lab.daemon(&["--history-interval-seconds=0.2"]);
    wait_for_samples(&daemon, 2);
    lab.sh("cp /bin/bash /tmp/cruncher; cp /bin/bash /tmp/hoarder; systemctl start spike leak");
    let [cruncher, hoarder] = ["spike", "leak"].map(|unit| lab.show(unit, "MainPID").parse::<u32>().unwrap());
    let ranked = |metric: &str, subject: String| {
        let ranking = daemon.call("read_history", json!({}));
        list(&ranking, "series").iter().find(|row| row["metric"] == metric && row["subject"] == subject).cloned()
    };
    let spike = || ranked("process_cpu_percent", format!("cruncher[{cruncher}]"));
    let leak = || ranked("process_rss_bytes", format!("hoarder[{hoarder}]"));
    wait_until("both to stand out", || {
        spike().is_some() && leak().is_some_and(|leak| leak["max"].as_u64() > Some(50_000_000))
    });
    lab.sh("systemctl stop spike leak");
    wait_for_samples(&daemon, 3);

    let then = daemon.call("read_history", json!({"at": spike().unwrap()["peak_at"]}));
    let process = list(&then, "processes").iter().find(|process| process["pid"] == cruncher).unwrap();
    assert_fields(process, json!({"name": "cruncher", "user": "root", "unit": "spike.service"}));
    assert_contains(process["command"].as_str().unwrap(), "--password=[redacted]");
    assert!((10.0..=150.0).contains(&process["cpu_percent"].as_f64().unwrap()), "{process}");
    let group = list(&then, "cgroups").iter().find(|group| group["unit"] == "spike.service").unwrap();
    assert!(group["cpu_percent"].as_f64() > Some(1.0) && then["host"]["cpu_busy_percent"].as_f64() > Some(0.0));
    assert!(leak().is_some());
    let now = daemon.call("read_history", json!({"at": "now"}));
    assert!(
        !list(&now, "processes").is_empty() && list(&now, "processes").iter().all(|process| process["pid"] != cruncher)
    );
    let stores = "cat /tmp/.tmp*/nodes/0/history.db";
    lab.wait_until(&format!("{stores} | grep -ac cruncher"));
    assert_eq!(lab.sh(&format!("{stores} | grep -ac hunter2 || true")), "0");
}

#[test]
fn rates_add_up_to_what_was_written_and_sent() {
    let directory = scratch();
    sh(&format!(
        "cd {directory}; truncate -s 64M image; mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 image; mkdir disk; mount -o loop image disk; touch disk/file; sync -f disk"
    ));
    let disk = sh(&format!("basename $(findmnt -no SOURCE {directory}/disk)"));
    let daemon = Daemon::start(&["--history-interval-seconds=0.5"]);
    wait_for_samples(&daemon, 3);
    sh(&format!("dd if=/dev/zero of={directory}/disk/file bs=1M count=24 conv=fsync status=none"));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sender = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let reader = std::thread::spawn(move || std::io::copy(&mut listener.accept().unwrap().0, &mut std::io::sink()));
    sender.write_all(&vec![0; 48 << 20]).unwrap();
    drop(sender);
    reader.join().unwrap().unwrap();
    wait_for_samples(&daemon, 3);

    let metrics =
        [format!("disk_write:{disk}"), "network_tx:lo".to_owned(), format!("filesystem_available:{directory}/disk")];
    let result = daemon.call("read_history", json!({"metrics": metrics, "points": 360, "limit": 3}));
    // A point is a sample, at the middle of its time.
    let mebibytes = |series: &Value| {
        let points: Vec<[f64; 3]> = serde_json::from_value(series["points"].clone()).unwrap();
        series["mean"].as_f64().unwrap() * (points[points.len() - 1][0] - points[0][0] + 0.5) / 1_048_576.0
    };
    assert_near(&mebibytes(&result["series"][0]).into(), 24.0, 8.0);
    assert_near(&mebibytes(&result["series"][1]).into(), 48.0, 16.0);
    assert_eq!(
        result["series"][2]["last"].to_string(),
        sh(&format!("df -B1 --output=avail {directory}/disk | tail -1")).trim()
    );
}

#[test]
fn stuck_reads_do_not_stop_the_recording() {
    let tree = host()
        .files("sys/class/hwmon/hwmon0", "name=cpu")
        .fifo("sys/class/hwmon/hwmon0/temp1_input")
        .fifo("proc/modules");
    let daemon = recording(&tree);
    wait_for_samples(&daemon, 10);
    wait_until("the note", || daemon.call("list_changes", json!({})).to_string().contains("changes to modules"));
    assert_unavailable(&daemon.call("list_changes", json!({})), "changes to modules", "unresponsive");
    assert!(daemon.threads() < 20);
}

#[test]
fn steps_of_the_clock_show_as_such() {
    enter_namespaces();
    let tree = host().file("offset", "-7200");
    let daemon = Daemon::spawn(&mut with_false_clock(&tree));
    let query = json!({"metrics": "load1", "since": "3h"});
    wait_until("a sample", || daemon.call("read_history", query.clone())["series"].is_array());
    replace(&tree, "offset", "+0");
    let step = wait_for_change(&daemon, "clock_step", "+7200 s", Some(""));
    wait_for_samples(&daemon, 2);

    let result = daemon.call("read_history", query);
    let gap = list(&result, "gaps").iter().find(|gap| gap["kind"] == "clock_step").unwrap();
    assert_near(&time(&gap["until"]).duration_since(time(&gap["since"])).as_secs().into(), 7200.0, 30.0);
    assert!(time(&step["time"]) >= time(&gap["until"]));
    assert_eq!((list(&result["series"][0], "points").len(), &result["series"][0]["min"]), (2, &json!(0.5)));
}

#[test]
fn the_command_line_and_stdio_read_the_daemons_store() {
    let tree = host();
    let ask = |command: Command| call_with(command, "read_history", json!({"metrics": "load1"}));
    assert_unavailable(&ask(on(&tree)), "the history", "no daemon has recorded any");
    let daemon = recording(&tree);
    wait_until("the first batch", || ask(on(&tree))["series"][0]["max"] == 0.5);
    replace(&tree, "proc/loadavg", "3.00 0.40 0.30 1/120 99\n");
    wait_for_samples(&daemon, 3);
    stop(daemon);
    assert_eq!(ask(on(&tree))["series"][0]["last"], 3);

    let mut session =
        on(&tree).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    writeln!(session.stdin.take().unwrap(), "{}", call_request("read_history", json!({"metrics": "load1"}))).unwrap();
    let reply: Value = serde_json::from_slice(&session.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(reply["result"]["structuredContent"]["series"][0]["max"], 3);

    let mut stranger = tree.under(unprivileged());
    stranger.env("FLEETMIND_STATE_DIR", tree.path("state"));
    assert_unavailable(&ask(stranger), "the history", "ermission denied");
    let mut of_this_machine = fleetmind();
    of_this_machine.env("FLEETMIND_STATE_DIR", tree.path("state"));
    assert_unavailable(&ask(of_this_machine), "the history", "no daemon has recorded any");
}

#[test]
fn a_fleet_merges_its_histories_and_names_the_node_that_has_none() {
    let (trees, began) = ([host(), host(), host()], Timestamp::now());
    let nodes: [Daemon; 3] = fleet_of(|number, command| {
        command.args(["--host-root", trees[number].root()]).args((number < 2).then_some(QUICKLY));
    });
    nodes[..2].iter().for_each(|node| wait_for_samples(node, 15));
    replace(&trees[1], "proc/loadavg", "40.00 0.40 0.30 1/120 99\n");
    replace(&trees[0], "proc/sys/kernel/osrelease", "6.1.0-2");
    wait_for_samples(&nodes[1], 3);
    wait_for_change(&nodes[0], "kernel", "release", Some("6.1.0-2"));

    let merged =
        |tool: &str, arguments: Value| nodes[2].ask(json!({"tool": tool, "arguments": arguments, "merge": {}}));
    let ranking = merged("read_history", json!({}));
    assert_fields(row(&ranking, "metric", "load1"), json!({"node": "b", "max": 40}));
    let notes = json!({"rows": ranking["unavailable"]});
    assert_eq!(row(&notes, "what", "the history")["nodes"], json!(["c"]));
    assert_eq!(row(&notes, "what", "part of the time")["nodes"], json!(["a", "b"]));
    let loads = merged("read_history", json!({"metrics": "load1"}));
    assert_eq!((column(&loads, "node"), column(&loads, "points")), (json!(["b", "a"]), json!([null, null])));
    let month = merged("read_history", json!({"metrics": "load1", "since": "30d"}));
    assert_unavailable(&month, "part of the time", "covers under 1% of the window");
    for (result, hours) in [(&month, 720), (&merged("list_changes", json!({})), 24)] {
        assert_eq!(time(&result["window"]["until"]).duration_since(time(&result["window"]["since"])).as_hours(), hours);
    }
    for series in rows(&month) {
        assert!((began.as_second()..=time(&series["until"]).as_second()).contains(&time(&series["since"]).as_second()));
        assert!(series["covered_percent"].as_f64().unwrap() < 0.01, "{series}");
    }
    assert_fields(row(&merged("list_changes", json!({})), "kind", "kernel"), json!({"node": "a", "before": "6.1.0-1"}));
    assert_eq!(merged("read_history", json!({"at": "now"}))["answered"], 3);
    let whole = nodes[2].ask(json!({"tool": "read_history", "arguments": {"metrics": "load1"}, "nodes": "b"}));
    assert!(whole["results"][0]["result"]["series"][0]["points"].is_array());
}

#[test]
fn a_merge_sees_more_series_than_one_result_holds() {
    let directory = scratch();
    sh(&format!(
        "cd {directory}; for n in $(seq 20); do mkdir $n; mount -t tmpfs -o size=1m,nr_inodes=9 small $n; done"
    ));
    let daemon = Daemon::start(&[QUICKLY]);
    wait_for_samples(&daemon, 2);
    let arguments = json!({"metrics": format!("filesystem:{directory}/*")});
    assert_eq!(daemon.call("read_history", arguments.clone())["truncated"], true);
    let merged = daemon.ask(json!({"tool": "read_history", "arguments": arguments, "merge": {"group_by": "metric"}}));
    assert_eq!(column(&merged, "count"), json!([20, 20, 20]), "{merged}");
}

#[test]
fn the_disk_check_warns_of_a_filesystem_that_is_filling() {
    let directory = scratch();
    sh(&format!(
        "cd {directory}; mkdir logs still; mount -t tmpfs -o size=200m logs logs; mount -t tmpfs -o size=200m still still"
    ));
    let (state, logs) = (Tree::new(), format!("{directory}/logs"));
    let with_state = || {
        let mut command = fleetmind();
        command.env("FLEETMIND_STATE_DIR", state.root()).env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_PORT", "0");
        command
    };
    let daemon = Daemon::spawn(with_state().arg("--history-interval-seconds=0.1"));
    let forecast = |report: &Value, target: &str| {
        list(report, "findings")
            .iter()
            .find(|finding| finding["aspect"] == "forecast" && finding["target"] == target)
            .cloned()
    };
    let disks = json!({"module": "disk", "limit": 1000});
    wait_for_samples(&daemon, 5);
    sh(&format!("fallocate -l 100M {directory}/still/one-large-file"));
    let writer =
        Process::spawn(&mut shell(&format!("for _ in $(seq 4000); do printf %20000s >>{logs}/log; sleep 0.02; done")));
    let finding = wait_for("the warning", || forecast(&daemon.call("check_run", disks.clone()), &logs));
    assert_fields(&finding, json!({"status": "WARN", "unit": "seconds", "threshold": 6 * 3600}));
    // The writer manages a megabyte a second at the most.
    assert!(finding["value"].as_u64() > Some(100), "{finding}");
    assert_eq!(daemon.call("read_history", finding["next"]["arguments"].clone())["series"][0]["subject"], logs);
    wait_for("it from the store", || forecast(&call_with(with_state(), "check_run", disks.clone()), &logs));
    assert_eq!(forecast(&daemon.call("check_run", disks.clone()), &format!("{directory}/still")), None);
    drop(writer);
    wait_until("it to pass", || forecast(&daemon.call("check_run", disks.clone()), &logs).is_none());
}
