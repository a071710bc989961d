//! Profiles of programs whose hot function is known, beside perf.

use std::process::Command;

use super::*;

/// It spends three quarters of its time in `hot_loop`, under `handle_request`.
const PROGRAM: &str = r#"
#include <time.h>
#define SPIN(name, turns) __attribute__((noinline)) static void name(void) { for (volatile long n = 0; n < turns; n++); }
SPIN(hot_loop, 3000000) SPIN(cold_loop, 1000000)
__attribute__((noinline)) static void handle_request(void) { hot_loop(); }
int main(void) { for (time_t end = time(0) + 200; time(0) < end;) { handle_request(); cold_loop(); } }
"#;

fn build(then: &str) -> Process {
    std::fs::write("/mnt/subject.c", PROGRAM).unwrap();
    sh(&format!("cd /mnt; cc -O0 -Wl,--build-id -o subject subject.c; {then}"));
    // Ahead of the other tests, so that it gets enough samples.
    Process::running("subject", Command::new("nice").args(["-n", "-10", "/mnt/subject"]))
}

fn profile(daemon: &Daemon, subject: &Process) -> Value {
    wait_for("enough samples", || {
        Some(daemon.call("profile_process", json!({"pid": subject.pid(), "seconds": 2})))
            .filter(|result| result["samples"].as_u64().unwrap_or_else(|| panic!("{result}")) >= 150)
    })
}

#[test]
fn the_top_function_is_perfs_and_its_stack_has_its_callers() {
    scratch();
    let (subject, daemon) = (build("true"), daemon_with_helper(&[]));
    let result = profile(&daemon, &subject);
    let by_perf = sh(&format!(
        "cd /mnt; perf record -q -N -e cpu-clock -F 499 -p {} -o perf.data -- sleep 2
         perf report -i perf.data --stdio -q --sort symbol | awk 'NR == 1 {{ print $1 + 0, $3 }}'",
        subject.pid()
    ));
    let (percent, function) = by_perf.split_once(' ').unwrap();
    assert_fields(&result["functions"][0], json!({"function": function, "library": "subject"}));
    assert_eq!(function, "hot_loop");
    assert_near(&result["functions"][0]["percent"], percent.parse().unwrap(), 15.0);
    assert_eq!(result["stacks"][0]["frames"].as_array().unwrap()[..3], ["hot_loop", "handle_request", "main"]);
    assert_fields(&result["states"][0], json!({"state": "R", "percent": 100.0}));
    assert_eq!((&result["threads"][0]["tid"], result.get("unavailable")), (&json!(subject.pid()), None));

    sh("cd /mnt; cp /bin/true new; mv new subject");
    assert_eq!(profile(&daemon, &subject)["functions"][0]["function"], "hot_loop", "after its file was replaced");
}

#[test]
fn a_profile_of_an_idle_process_says_that_it_tells_little() {
    scratch();
    let (idle, daemon) = (Process::running("sleep", Command::new("sleep").arg("600")), daemon_with_helper(&[]));
    let result = daemon.call("profile_process", json!({"pid": idle.pid(), "seconds": 0.2}));
    assert_unavailable(&result, "shares that can be relied on", "hardly on a CPU");
}

#[test]
fn a_stripped_program_says_so_until_its_debug_symbols_are_installed() {
    scratch();
    let (subject, daemon) =
        (build("objcopy --only-keep-debug subject symbols; strip subject"), daemon_with_helper(&[]));
    let stripped = profile(&daemon, &subject);
    assert_fields(&stripped["functions"][0], json!({"function": null, "library": "subject"}));
    assert_unavailable(&stripped, "the names of functions in subject", "stripped");
    sh("id=$(readelf -n /mnt/subject | sed -n 's/.*Build ID: //p'); mkdir /mnt/upper /mnt/work
        install -D /mnt/symbols /mnt/upper/debug/.build-id/${id:0:2}/${id:2}.debug
        mount -t overlay -o lowerdir=/usr/lib,upperdir=/mnt/upper,workdir=/mnt/work debug /usr/lib");
    assert_eq!(profile(&daemon, &subject)["functions"][0]["function"], "hot_loop");
}

#[test]
fn time_in_the_kernel_and_in_compiled_code_has_names() {
    scratch();
    sh("mount -t tmpfs tmp /tmp");
    let daemon = daemon_with_helper(&[]);
    let copier = Process::running(
        "dd",
        Command::new("nice").args(["-n", "-10", "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100000"]),
    );
    let result = profile(&daemon, &copier);
    assert_eq!(result["libraries"][0]["library"], "[kernel]");
    assert_contains(result["functions"].to_string(), "chacha");
    drop(copier);

    let script = "function renderPage() { let sum = 0; for (let n = 0; n < 1e7; n++) sum = (sum + n) % 7; return sum }
        for (const end = Date.now() + 2e5; Date.now() < end;) renderPage()";
    let node = Process::running(
        "node",
        Command::new("nice").current_dir("/mnt").args([
            "-n",
            "-10",
            "node",
            "--perf-basic-prof",
            "--no-turbo-inlining",
            "-e",
            script,
        ]),
    );
    wait_until("the compiled function", || profile(&daemon, &node)["functions"][0].to_string().contains("renderPage"));
}

#[test]
fn a_threads_kernel_stack_is_the_one_in_proc() {
    scratch();
    let (sleeper, daemon) = (Process::running("sleep", Command::new("sleep").arg("600")), daemon_with_helper(&[]));
    sleeper.wait_for_state("S");
    let result = daemon.call("list_threads", json!({"pid": sleeper.pid(), "fields": "kernel_stack"}));
    let by_kernel = sh_json(&format!("cut -d' ' -f2 /proc/{}/stack | cut -d+ -f1 | jq -R . | jq -s .", sleeper.pid()));
    assert_eq!(result["rows"][0]["kernel_stack"], by_kernel);
}
