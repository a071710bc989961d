//! Merges that are large, and many of them at once.

use crate::support::*;

const PACKAGES: usize = 4000;

/// Four nodes, each with versions of its packages that no other has.
fn nodes_with_packages() -> ([Tree; 4], [Daemon; 4]) {
    let hosts = [0, 1, 2, 3].map(|node| {
        let package = |number| {
            format!(
                "Package: package-{number}\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1.{node}\n\n"
            )
        };
        Tree::new().file("var/lib/dpkg/status", String::from_iter((0..PACKAGES).map(package)))
    });
    let nodes = fleet_of(|number, command| _ = command.args(["--host-root", hosts[number].root()]));
    (hosts, nodes)
}

#[test]
fn the_groups_that_an_overview_suggests_fit_and_deep_merges_share_one_budget() {
    let (_hosts, [a, ..]) = &nodes_with_packages();
    let overview = a.ask(json!({"tool": "host_overview", "merge": {}}));
    let mut suggested = overview["next"].as_array().unwrap().iter().map(|next| next["arguments"].clone());
    let mut by_version = suggested.find(|query| query["tool"] == "list_packages").unwrap();
    by_version["timeout_seconds"] = 120.into();
    assert_eq!(a.ask(by_version)["groups"], 4 * PACKAGES);

    let deep = json!({"tool": "list_packages", "merge": {"offset": 15_000, "limit": 10}, "timeout_seconds": 300});
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| assert_eq!(rows(&a.ask(deep.clone())).len(), 10));
        }
    });
    let peak_kib: u64 = sh(&format!("awk '/VmHWM/ {{print $2}}' /proc/{}/status", a.process.pid())).parse().unwrap();
    assert!(peak_kib < 128 << 10, "the asking node reached {} MiB", peak_kib >> 10);
}
