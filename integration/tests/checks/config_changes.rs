//! A config that is being rewritten, that has lost its checks, or that is not the one that the user meant.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const TARGETS: &str = "checks:\n  tcp:\n    targets:\n      - 127.0.0.1:1\n      - 127.0.0.1:2\n";

#[test]
fn a_file_that_is_rewritten_in_place_is_never_read_in_part() {
    for rewritten in ["config.yml", "role.yml"] {
        let config = Config(Config::of("include: role.yml").0.file(rewritten, TARGETS));
        let (daemon, is_done) = (config.daemon(), AtomicBool::new(false));
        let results = std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in (0..2_000_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    let mut file = File::create(config.0.path(rewritten)).unwrap();
                    TARGETS.split_inclusive('\n').for_each(|line| file.write_all(line.as_bytes()).unwrap());
                    // So that the file is whole for some of the time.
                    (0..20).for_each(|_| drop(file.metadata()));
                }
            });
            let request = call_request("check_targets", json!({}));
            let results: Vec<_> = (0..25).map(|_| daemon.post(&[], &request).json()["result"].take()).collect();
            is_done.store(true, Ordering::Relaxed);
            results
        });
        for result in results {
            let is_refused = result["isError"] == true && result.to_string().contains("keeps changing");
            assert!(is_refused || result["structuredContent"]["count"] == 2, "{result}");
        }
        assert_eq!(daemon.call("check_targets", json!({}))["count"], 2);
    }
}

#[test]
fn a_config_that_has_lost_its_targets_is_a_finding_until_that_is_undone_or_meant() {
    enter_namespaces();
    let config = Config(Config::only("include: role.yml", "").0.file("role.yml", TARGETS));
    let (daemon, path) = (config.daemon(), format!("{}/config.yml", config.0.root()));
    let with_role = |text: &str| {
        fs::write(config.0.path("role.yml"), text).unwrap();
        Report(daemon.call("check_run", json!({})))
    };
    for text in ["", "# Managed by Ansible\n", "checks:\n  tcp:\n    targets:\n"] {
        with_role(text).assert_faults(&[&format!("ERROR {path} checks")]).assert_says(&path, "checks", "checked: tcp");
    }
    assert_contains(daemon.call("host_overview", json!({"wait_seconds": 5})).to_string(), "lost all its targets");
    with_role(TARGETS).assert_faults(&["ERROR 127.0.0.1:1 reachability", "ERROR 127.0.0.1:2 reachability"]);
    assert_eq!(with_role("").0["worst"], "ERROR");
    assert_eq!(with_role("checks: {tcp: false}").0["worst"], "OK");
    assert_eq!(with_role("").0["worst"], "OK");
}

#[test]
fn what_a_failed_write_leaves_is_not_taken_for_a_config() {
    let of_config = |text: &str| Config::of(text).check().findings().iter().find(|it| it["check"] == "config").cloned();
    assert_eq!(of_config("").unwrap()["status"], "WARN");
    assert_eq!(of_config("checks: {}"), None);
    let (status, said) = Config::of(format!("retries: 1\n{}", "\0".repeat(50))).run(&["check"]);
    assert!(status == 1 && said.contains("line 2: it has NUL bytes"), "{said}");
}

#[test]
fn a_config_in_the_working_directory_is_not_passed_over_in_silence() {
    let tree = Tree::new().file("checkfleet.yml", TARGETS).mode(".", 0o777);
    let bare = |command: &str| {
        let mut bare = unprivileged();
        bare.env_remove("FLEETMIND_CONFIG").env("HOME", tree.root()).current_dir(tree.root()).arg(command);
        bare
    };
    for command in ["validate", "check", "targets"] {
        assert_contains(fails(&mut bare(command)), "pass --config checkfleet.yml");
    }
    assert_contains(succeeds(bare("targets").args(["--config", "checkfleet.yml"])), "127.0.0.1");

    fs::write(tree.path(".config/fleetmind/config.yml"), "checks: {ntp: {targets: own.test}}").unwrap();
    assert_contains(succeeds(&mut bare("targets")), "own.test");
    assert_contains(String::from_utf8(bare("targets").output().unwrap().stderr).unwrap(), "./checkfleet.yml");
}
