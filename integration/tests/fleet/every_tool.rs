//! What every tool can do in a fleet: run on another node, and merge with labels, gaps and the nodes that had no row.

use crate::support::*;

crate::on_both_links!(
    node_gives_that_nodes_own_whole_result,
    a_nodes_next_calls_lead_back_to_it,
    labels_are_fields_of_a_merge,
    a_merge_names_the_nodes_without_a_row_but_not_one_that_could_not_tell,
    gaps_that_differ_only_in_their_pids_are_folded,
    a_merge_keeps_what_lies_beside_the_rows,
);

/// `a` and `b` run nginx, and `c` does not. Their other processes have pids of their own, and no status file.
fn hosts() -> [Tree; 3] {
    [0u32, 1, 2].map(|number| {
        let tree = Tree::new().process(1, if number == 2 { "init" } else { "nginx" }, 'S').file("proc/1/fd/0", "");
        let tree = (0..3).fold(tree, |tree, index| {
            let pid = 100 * (number + 1) + index;
            tree.process(pid, "worker", 'S').dir(format!("proc/{pid}/io"))
        });
        let tree = tree.file("proc/sys/kernel/osrelease", format!("6.{number}")).file("srv/data", "x");
        let tree = tree.file("proc/stat", "btime 1767225600").file("dev/kmsg", "6,0,1,-;booted\n");
        match number {
            0 => tree.file("proc/modules", "xfs 2000 0 - Live 0x0\n"),
            1 => tree.file("proc/modules", ""),
            _ => tree.dir("proc/modules"),
        }
    })
}

fn fleet(link: &Link, hosts: &[Tree; 3]) -> [Daemon; 3] {
    link.fleet(|number, command| {
        command.args([
            "--host-root",
            hosts[number].root(),
            "--label",
            ["role=web,site=x,rack=9", "role=web,rack=10", "role=db"][number],
        ]);
    })
}

/// The gaps that the nodes reported, without those of the roster.
fn of_nodes(merged: &Value) -> Value {
    merged["unavailable"].as_array().unwrap().iter().filter(|gap| gap["nodes"].is_array()).cloned().collect()
}

fn node_gives_that_nodes_own_whole_result(link: &Link) {
    let hosts = hosts();
    let [a, b, c] = fleet(link, &hosts);
    let query = json!({"where": "name = worker", "fields": "pid,name", "limit": 2});
    for (tool, arguments) in [("system_info", json!({})), ("list_processes", query), ("list_kernel_modules", json!({}))]
    {
        for (name, own) in [("a", &a), ("B", &b), ("role=db", &c)] {
            let mut aimed = arguments.clone();
            aimed["node"] = name.into();
            assert_eq!(a.call(tool, aimed), own.call(tool, arguments.clone()), "{tool} on {name}");
        }
    }
    for tool in TOOLS.iter().filter(|tool| tool["inputSchema"].get("required").is_none()) {
        a.call(tool["name"].as_str().unwrap(), json!({"node": "b"}));
    }
    for (tool, arguments, why) in [
        ("system_info", json!({"node": "bb"}), "no node is called `bb`; did you mean b"),
        ("system_info", json!({"node": "role=web"}), "fits 2 nodes, such as a, b"),
        ("kernel_info", json!({"node": "b", "sysctl": "vm.", "tunables": true}), "not both"),
        ("disk_usage", json!({"node": "b", "path": "srv"}), "must start with /"),
        ("fleet_query", json!({"tool": "system_info", "arguments": {"node": "b"}}), "takes no `node`"),
    ] {
        assert_contains(a.call_error(tool, arguments), why);
    }
    assert_contains(a.call_error("get_process", json!({"node": "b", "pid": 999})), "on b: no such process");
    wait_until("the last call's audit line", || b.log().contains(r#""pid":999"#));
    assert!(!b.log().contains("tunables") && !b.log().contains("srv\""), "a mistake was sent on to the node");
    drop(c);
    assert_contains(a.call_error("system_info", json!({"node": "c"})), "c did not answer");
}

fn a_nodes_next_calls_lead_back_to_it(link: &Link) {
    let hosts = hosts();
    let [a, _b, _c] = fleet(link, &hosts);
    let overview = a.call("host_overview", json!({"node": "b", "wait_seconds": 8}));
    let calls = overview["next"].as_array().unwrap();
    assert!(!calls.is_empty() && calls.iter().all(|call| call["arguments"]["node"] == "b"), "{overview}");
    calls.iter().for_each(|call| _ = a.call(call["tool"].as_str().unwrap(), call["arguments"].clone()));
}

fn labels_are_fields_of_a_merge(link: &Link) {
    let hosts = hosts();
    let [a, _b, _c] = fleet(link, &hosts);
    let by_role = a.ask(json!({"tool": "list_processes", "merge": {"group_by": "label.role"}}));
    assert_fields(row(&by_role, "label.role", "web"), json!({"count": 8, "nodes": ["a", "b"]}));
    assert_fields(row(&by_role, "label.role", "db"), json!({"count": 4, "nodes": ["c"]}));
    let merge = json!({"where": "label.site != x", "fields": "label.role,kernel_release", "sort": "label.role"});
    let expected = json!([
        {"node": "c", "label.role": "db", "kernel_release": "6.2"}, {"node": "b", "label.role": "web", "kernel_release": "6.1"}
    ]);
    assert_eq!(a.ask(json!({"tool": "system_info", "merge": merge}))["rows"], expected);
    let racks = a.ask(json!({"tool": "system_info", "merge": {"where": "label.rack > 9", "fields": "label.rack"}}));
    assert_eq!(racks["rows"], json!([{"node": "b", "label.rack": "10"}]));
    // Any other name would be taken for one of its strings.
    assert_eq!(a.ask(json!({"tool": "list_dmi", "merge": {"where": "label.role = db"}}))["matched"], 1);
    let misspelt = json!({"tool": "system_info", "merge": {"group_by": "label.rol"}});
    assert_contains(a.call_error("fleet_query", misspelt), "no node has the label `rol`; did you mean role");
}

fn a_merge_names_the_nodes_without_a_row_but_not_one_that_could_not_tell(link: &Link) {
    let hosts = hosts();
    let [a, _b, _c] = fleet(link, &hosts);
    for merge in [json!({"where": "name = nginx", "limit": 1}), json!({"where": "name = nginx", "group_by": "name"})] {
        let nginx = a.ask(json!({"tool": "list_processes", "merge": merge}));
        assert_fields(&nginx, json!({"nodes_without_rows": ["c"], "nodes_without_rows_count": 1}));
    }
    let unreadable =
        a.ask(json!({"tool": "list_processes", "merge": {"where": ["name = worker", "read_bytes_per_second > 0"]}}));
    assert_fields(&unreadable, json!({"matched": 0, "nodes_without_rows": []}));
    // The kernel's log cannot tell what happened before the boot.
    for (since, without_rows) in [("2026-01-01T00:00:05Z", json!(["a"])), ("2025-12-01T00:00:00Z", json!([]))] {
        let arguments = json!({"since": since, "match": "oom-kill"});
        let kills = a.ask(json!({"tool": "read_dmesg", "arguments": arguments, "nodes": "a", "merge": {}}));
        assert_eq!(kills["nodes_without_rows"], without_rows, "{kills}");
    }
    let modules = a.ask(json!({"tool": "list_kernel_modules", "merge": {}}));
    assert_fields(&modules, json!({"nodes_without_rows": ["b"], "nodes_without_rows_count": 1}));
    assert_fields(&of_nodes(&modules)[0], json!({"kind": "failed", "nodes": ["c"]}));
}

fn gaps_that_differ_only_in_their_pids_are_folded(link: &Link) {
    let hosts = hosts();
    let [a, _b, _c] = fleet(link, &hosts);
    let merge = json!({"where": "name = worker", "fields": "read_bytes_per_second"});
    let gaps = |nodes: &str| of_nodes(&a.ask(json!({"tool": "list_processes", "nodes": nodes, "merge": merge})));
    let (all, one) = (gaps("*"), gaps("b"));
    assert_eq!((all.as_array().unwrap().len(), &all[0]["node_count"]), (1, &json!(3)), "{all}");
    assert_contains(all[0]["what"].as_str().unwrap(), "of some processes");
    assert_contains(one[0]["what"].as_str().unwrap(), "of 3 processes (pid 20");
}

fn a_merge_keeps_what_lies_beside_the_rows(link: &Link) {
    let hosts = hosts();
    let mounted = hosts[1].path("srv/mounted");
    sh(&format!("mkdir {0}; mount -t tmpfs none {0}", mounted.display()));
    let [a, b, _c] = fleet(link, &hosts);
    let usage = a.ask(json!({"tool": "disk_usage", "arguments": {"path": "/srv"}, "merge": {}}));
    sh(&format!("umount {}", mounted.display()));
    assert_unavailable(&usage, "skipped /srv/mounted", "other filesystems");

    let process = |merge: Value| json!({"tool": "get_process", "arguments": {"pid": 1}, "nodes": "b", "merge": merge});
    let own = b.call("get_process", json!({"pid": 1}));
    assert!(own["descriptors"].is_object(), "{own}");
    assert_eq!(rows(&a.ask(process(json!({"fields": "descriptors"}))))[0]["descriptors"], own["descriptors"]);
    assert_contains(a.call_error("fleet_query", process(json!({"sort": "descriptors"}))), "unknown field");
}
