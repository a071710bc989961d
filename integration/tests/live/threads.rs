//! Threads, and what `list_processes` says of children, limits, memory and stale code.

use std::process::Command;

use crate::support::*;

fn process(pid: u32, fields: &str) -> Value {
    call("list_processes", json!({"where": format!("pid = {pid}"), "fields": fields}))["rows"][0].clone()
}

#[test]
fn threads_are_those_of_ps_and_two_that_share_a_cpu_wait_for_it() {
    let program = "import hashlib, threading, time\n\
        def spin(name): open('/proc/thread-self/comm', 'w').write(name); hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)\n\
        for name in 'left', 'right': threading.Thread(target=spin, args=[name]).start()\ntime.sleep(600)";
    let subject = Process::spawn(Command::new("taskset").args(["-c", "0", "/usr/bin/python3", "-c", program]));
    let result = wait_for("both threads to have run and waited", || {
        let result = call("list_threads", json!({"pid": subject.pid(), "sort": "tid"}));
        let has_both =
            |row: &&Value| ["cpu_percent", "run_delay_percent"].iter().all(|field| row[field].as_f64() > Some(0.0));
        (column(&result, "name") == json!(["python3", "left", "right"])
            && rows(&result).iter().filter(has_both).count() == 2)
            .then_some(result)
    });
    assert_eq!(column(&result, "tid"), sh_json(&format!("ps -L -o tid= -p {} | sort -n | jq -s .", subject.pid())));
    assert_fields(
        &result["rows"][0],
        json!({"cpu_percent": 0.0, "waiting_in": sh(&format!("cat /proc/{}/wchan", subject.pid()))}),
    );
    let used: f64 = rows(&result).iter().map(|row| row["cpu_percent"].as_f64().unwrap()).sum();
    assert!(used <= 105.0, "one CPU gave {used}%");
    let by_thread = call("list_threads", json!({"pid": result["rows"][1]["tid"], "fields": "tid,kernel_stack"}));
    assert_eq!(by_thread["total"], 3);
    assert_unavailable(&by_thread, "kernel_stack", "it takes the helper");
}

#[test]
fn a_loop_of_short_commands_shows_in_its_parent() {
    let looper =
        Process::spawn(&mut shell("while [ $SECONDS -lt 120 ]; do awk 'BEGIN { while (n++ < 200000); }'; done"));
    wait_until("the children's share", || {
        let row = process(looper.pid(), "cpu_percent,children_cpu_percent");
        row["children_cpu_percent"].as_f64().unwrap() > 5.0 + 2.0 * row["cpu_percent"].as_f64().unwrap()
    });
}

#[test]
fn a_child_that_has_run_long_is_no_burst_in_its_parent_when_it_ends() {
    let tree = Tree::new().process(1, "parent", 'S').process(2, "child", 'S').file("proc/uptime", "500 500");
    let daemon = tree.daemon();
    let share =
        || daemon.call("list_processes", json!({"where": "pid = 1"}))["rows"][0]["children_cpu_percent"].clone();
    assert_eq!(share(), 0.0);
    std::fs::remove_dir_all(tree.path("proc/2")).unwrap();
    let stat = std::fs::read_to_string(tree.path("proc/1/stat")).unwrap();
    std::fs::write(tree.path("proc/1/stat"), stat.replace("250 50 0 0", "250 50 250 50")).unwrap();
    assert_eq!(share(), 0.0);
}

#[test]
fn the_share_of_descriptors_and_of_memory_are_the_kernels() {
    let subject = Process::running(
        "sleep",
        &mut shell("ulimit -n 50; for _ in {1..37}; do exec {fd}</dev/null; done; exec sleep 600"),
    );
    subject.wait_for_state("S");
    let open: f64 = sh(&format!("ls /proc/{}/fd | wc -l", subject.pid())).parse().unwrap();
    let row = process(subject.pid(), "open_files_percent,pss_bytes,rss_bytes,executable,stale_libraries");
    assert_fields(
        &row,
        json!({"open_files_percent": open * 2.0, "executable": sh("realpath /bin/sleep"), "stale_libraries": null}),
    );
    // Its share of a library changes as other processes come and go.
    let by_kernel: f64 =
        sh(&format!("awk '/^Pss:/ {{ print $2 * 1024 }}' /proc/{}/smaps_rollup", subject.pid())).parse().unwrap();
    assert_near(&row["pss_bytes"], by_kernel, by_kernel / 2.0);
    assert!(row["pss_bytes"].as_u64() < row["rss_bytes"].as_u64());
}

#[test]
fn replaced_code_is_stale_and_deleted_data_or_compiled_code_is_not() {
    scratch();
    sh(
        "cd /mnt; echo 'int f;' | cc -x c -shared -o libold.so -; cp libold.so libsame.so; cp libold.so 'odd (deleted)'; echo x >data",
    );
    let program = "import ctypes, mmap, os, time\nos.chdir('/mnt'); kept = [ctypes.CDLL('/mnt/' + name) for name in ('libold.so', 'libsame.so', 'odd (deleted)')]\n\
        jit = os.memfd_create('jit'); os.ftruncate(jit, 4096); code = mmap.mmap(jit, 0, prot=5); shared = mmap.mmap(-1, 4096, prot=7)\n\
        data = mmap.mmap(os.open('data', os.O_RDWR), 0); os.remove('data'); time.sleep(600)";
    let subject = Process::spawn(Command::new("/usr/bin/python3").args(["-c", program]));
    wait_until("its mappings", || !std::fs::exists("/mnt/data").unwrap());
    assert_eq!(process(subject.pid(), "pid,stale_libraries").get("stale_libraries"), None);
    sh("cd /mnt; cp libold.so new; mv new libold.so");
    let stale = call("list_processes", json!({"where": "stale_libraries ~ libold", "fields": "pid,stale_libraries"}));
    assert_fields(row(&stale, "pid", subject.pid()), json!({"stale_libraries": ["/mnt/libold.so"]}));
}

#[test]
fn a_thread_that_gets_no_cpu_at_all_has_waited_all_the_time() {
    let tree = Tree::new()
        .process(1, "starved", 'R')
        .file("proc/1/status", "Tgid:\t1\n")
        .file("proc/1/task/1/schedstat", "5 7 1\n");
    std::fs::copy(tree.path("proc/1/stat"), tree.path("proc/1/task/1/stat")).unwrap();
    assert_fields(
        &tree.call("list_threads", json!({"pid": 1}))["rows"][0],
        json!({"cpu_percent": 0.0, "run_delay_percent": 100.0}),
    );
}
