//! No secret of a real service's configuration comes out of any tool. The samples are model-labelled.

mod planted;

use std::collections::BTreeMap;
use std::fs;

use rustix::process::Signal;

use crate::support::*;
use planted::{GENERATED, HEXADECIMAL, LONGER_WORD, MARK, Planted, WEAK, WORD};

/// It matches every canary, and is none itself, so a result may repeat it.
const PROBE: &str = "fac[a]de";
/// A debug build takes seconds over Squid's file of 9,000 lines.
const PATIENT: &str = "--call-timeout-seconds=120";

#[test]
fn no_canary_comes_out_of_the_samples() {
    assert_nothing_leaks(&Planted::on(Tree::new()));
}

#[test]
#[ignore = "it takes the packages that `just test-canaries` fetches"]
fn no_canary_comes_out_of_the_packages_own_files() {
    assert_nothing_leaks(&Planted::on(with_default_files()));
}

/// With `--nocapture`, this prints each line of which something is hidden.
#[test]
#[ignore = "it takes the packages that `just test-canaries` fetches"]
fn little_is_hidden_in_the_packages_untouched_files() {
    let tree = with_default_files();
    let daemon = Daemon::start(&["--host-root", tree.root(), &tree.unscheduled(), PATIENT]);
    let (mut files, mut lines, mut hidden) = (0, 0, 0);
    for path in sh(&format!("cd {}; find etc -type f | sort", tree.root())).lines() {
        let result =
            daemon.call("read_file", json!({"path": format!("/{path}"), "match": "\\[redacted]", "lines": 10_000}));
        let Some(total) = result["total_lines"].as_u64() else { continue };
        result["text"].as_str().unwrap_or_default().lines().for_each(|line| println!("{path}: {line}"));
        (files, lines, hidden) = (files + 1, lines + total, hidden + result["matched_lines"].as_u64().unwrap());
    }
    println!("Something is hidden in {hidden} of {lines} lines, in {files} files.");
    assert!(files > 500 && hidden * 50 < lines);
}

fn with_default_files() -> Tree {
    let configs = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/configs/etc");
    assert!(fs::exists(configs).unwrap(), "`just test-canaries` unpacks the packages");
    let tree = Tree::new();
    sh(&format!("cp -r {configs} {0}/etc; chmod -R a+rX {0}/etc", tree.root()));
    tree
}

#[track_caller]
fn clean(result: Value) -> Value {
    let text = result.to_string();
    let leak = text.split("\\n").find(|line| line.to_lowercase().contains(MARK));
    assert!(leak.is_none(), "{} leaks: {leak:?}", result["path"]);
    result
}

fn assert_nothing_leaks(host: &Planted) {
    let mut command = host.tree.under(fleetmind());
    command
        .env("FLEETMIND_STATE_DIR", host.tree.path("state"))
        .env("FLEETMIND_TOKEN", TOKEN)
        .env("FLEETMIND_PORT", "0");
    let mut daemon =
        Daemon::spawn(command.args(["--history-interval-seconds=0.05", PATIENT, &host.tree.unscheduled()]));
    let texts = read_all(host, &daemon);
    assert!(texts.len() * 5 >= host.files.len() * 4, "only {} files could be read", texts.len());
    host.plant(LONGER_WORD, "");
    assert!(read_all(host, &daemon) == texts, "a text tells how long a secret is");
    for canary in [WORD, WEAK, GENERATED, HEXADECIMAL] {
        host.plant(canary, "");
        read_all(host, &daemon);
        ask_other_tools(&daemon);
    }
    daemon.process.signal(Signal::TERM);
    assert!(daemon.process.exit_status().success() && !daemon.log().contains(MARK));
}

fn ask_other_tools(daemon: &Daemon) {
    let jobs = clean(daemon.call("list_cron_jobs", all_fields()));
    assert_contains(jobs.to_string(), "mysqldump");
}

/// The text of each file that is not refused whole.
fn read_all(host: &Planted, daemon: &Daemon) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for path in host.files.keys() {
        let result = clean(daemon.call("read_file", json!({"path": path, "lines": 10_000})));
        match result["text"].as_str() {
            Some(text) => {
                assert_eq!(
                    (text.lines().count(), &result["truncated"]),
                    (host.files[path].lines().count(), &Value::Null)
                );
                let probe = daemon.call("read_file", json!({"path": path, "match": PROBE}));
                assert_eq!(probe["matched_lines"], 0, "{probe}");
                texts.insert(path.clone(), text.to_owned());
            }
            None => assert_eq!(result["unavailable"][0]["kind"], "forbidden", "{result}"),
        }
    }
    texts
}
