use std::fs::File;

use crate::support::*;

crate::on_both_links!(
    a_merge_is_the_query_on_all_the_nodes_rows,
    any_other_tool_merges_as_one_row_for_each_node_and_logs_as_their_rows,
    unmerged_results_are_paged_by_node_and_a_failed_tool_is_that_nodes_error,
    nodes_are_chosen_by_name_and_label_and_mistakes_are_caught_before_anything_is_sent,
    a_selector_excludes_or_is_refused,
    a_reply_past_the_bound_is_that_nodes_failure,
    progress_is_streamed_to_a_client_that_asks,
    a_client_that_hangs_up_stops_the_work_on_other_nodes_and_waiting_holds_no_worker,
);

/// Three hosts: `a` and `b` on one kernel, `c` on another and with no memory file. Each has 300 processes.
fn hosts() -> [Tree; 3] {
    [0u32, 1, 2].map(|number| {
        let add = |tree: Tree, pid: u32| {
            let rss = (pid * 7 + number * 3) % 1000;
            tree.process(pid, format!("p{}", pid % 4), 'S')
                .file(&format!("proc/{pid}/status"), format!("Uid:\t0\t0\nVmRSS:\t{rss} kB\n"))
        };
        let tree = (1..=300).fold(Tree::new(), add).file("etc/os-release", format!("ID=os{number}"));
        let tree = tree
            .file("proc/sys/kernel/osrelease", if number == 2 { "5.4" } else { "6.1" })
            .file("sys/class/dmi/id/bios_date", ["12/01/2019", "04/01/2021", "06/15/2020"][number as usize])
            .file("proc/stat", "btime 1767225600");
        let tree = tree
            .file("proc/sys/vm/swappiness", (number * 10).to_string())
            .file("dev/kmsg", format!("3,0,{}000000,-;disk{number} failed\n", 9 - number));
        if number == 2 { tree } else { tree.file("proc/meminfo", format!("MemTotal: {} kB", 100 + number)) }
    })
}

fn fleet(link: &Link, hosts: &[Tree; 3]) -> [Daemon; 3] {
    link.fleet(|number, command| {
        _ = command.args([
            "--host-root",
            hosts[number].root(),
            "--label",
            ["role=web,site=x", "role=db,site=x", "role=db"][number],
        ])
    })
}

fn a_merge_is_the_query_on_all_the_nodes_rows(link: &Link) {
    let hosts = hosts();
    let [a, _b, c] = fleet(link, &hosts);
    let mut union = Vec::new();
    for (name, host) in ["a", "b", "c"].iter().zip(&hosts) {
        let own = host.call("list_processes", json!({"fields": "pid,rss_bytes", "where": "name = p1", "limit": 1000}));
        union.extend(
            rows(&own).iter().map(|row| json!({"node": name, "pid": row["pid"], "rss_bytes": row["rss_bytes"]})),
        );
    }
    union.sort_by_key(|row| {
        (std::cmp::Reverse(row["rss_bytes"].as_u64()), row["node"].to_string(), row["pid"].as_u64())
    });
    let (mut merged, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page = c.ask(json!({"tool": "list_processes", "merge": {"fields": "pid,rss_bytes", "where": "name = p1", "sort": "-rss_bytes", "offset": offset}}));
        assert_fields(&page, json!({"answered": 3, "matched": 225, "total": 900}));
        merged.extend(rows(&page).clone());
        offset = page["next_offset"].clone();
    }
    assert_eq!(merged, union);

    let grouped = a.ask(json!({"tool": "list_processes", "merge": {"where": ["node != a", "name = p1"], "group_by": "name", "fields": "sum(rss_bytes)"}}));
    let sum: u64 = union.iter().filter(|row| row["node"] != "a").map(|row| row["rss_bytes"].as_u64().unwrap()).sum();
    assert_eq!(
        grouped["rows"],
        json!([{"name": "p1", "count": 150, "sum(rss_bytes)": sum, "nodes": ["b", "c"], "node_count": 2}])
    );
}

fn any_other_tool_merges_as_one_row_for_each_node_and_logs_as_their_rows(link: &Link) {
    let hosts = hosts();
    let [a, ..] = &fleet(link, &hosts);
    let merged = |tool: &str, arguments: Value, merge: Value| {
        a.ask(json!({"tool": tool, "arguments": arguments, "merge": merge}))
    };
    let kernels = merged("system_info", json!({}), json!({"group_by": ["kernel_release"]}));
    assert_eq!(column(&kernels, "nodes"), json!([["a", "b"], ["c"]]));
    assert_eq!(
        merged("system_info", json!({}), json!({"where": "os.id = os1", "fields": "os.id"}))["rows"],
        json!([{"node": "b", "os.id": "os1"}])
    );
    assert_eq!(
        column(&merged("kernel_info", json!({"sysctl": "vm"}), json!({})), "sysctl.vm.swappiness"),
        json!(["0", "10", "20"])
    );
    let over_nine =
        merged("kernel_info", json!({}), json!({"where": "sysctl.vm.swappiness > 9", "fields": "sysctl.vm.other"}));
    assert_eq!(column(&over_nine, "node"), json!(["b", "c"]));
    let tunables = |merge| merged("kernel_info", json!({"tunables": true}), merge);
    assert_eq!(column(&tunables(json!({"where": "value > 9"})), "value"), json!(["10", "20"]));
    let old = merged("system_info", json!({}), json!({"where": "kernel_release < 5.15"}));
    assert_eq!(column(&old, "node"), json!(["c"]));
    assert_eq!(column(&merged("list_dmi", json!({}), json!({"sort": "bios_date"})), "node"), json!(["a", "c", "b"]));
    let nobody = merged("system_info", json!({}), json!({"where": "node = bb"}));
    assert_eq!(nobody["no_match"], json!({"where": "node = bb", "nearest": ["node = b"]}));
    let misspelt = merged("memory_info", json!({}), json!({"group_by": "meminfo.MemTotl"}));
    assert_eq!(row(&json!({"rows": misspelt["unavailable"]}), "what", "meminfo.MemTotl")["node_count"], 3);
    for (condition, matched) in [("priority >= err", 3), ("priority > WARNING", 3), ("priority >= crit", 0)] {
        assert_eq!(merged("read_dmesg", json!({}), json!({"where": condition}))["matched"], matched, "{condition}");
    }
    let memory = merged("memory_info", json!({}), json!({"sort": "-meminfo.MemTotal"}));
    assert_eq!(column(&memory, "node"), json!(["b", "a", "c"]));
    assert_eq!(row(&json!({"rows": memory["unavailable"]}), "what", "memory")["nodes"], json!(["c"]));
    assert_eq!(
        column(&merged("read_dmesg", json!({}), json!({"sort": "time", "limit": 2})), "message"),
        json!(["disk2 failed", "disk1 failed"])
    );
    assert_eq!(
        column(
            &merged("read_dmesg", json!({"summarize": true}), json!({"group_by": "pattern", "fields": "sum(count)"})),
            "sum(count)"
        ),
        json!([3])
    );
    assert_eq!(merged("read_dmesg", json!({}), json!({}))["truncated"], false);
    std::fs::write(hosts[1].path("dev/kmsg"), "6,0,1,-;earlier\n3,1,8000000,-;disk1 failed\n").unwrap();
    assert_fields(&merged("read_dmesg", json!({"lines": 1}), json!({})), json!({"matched": null, "truncated": true}));
    for tool in TOOLS.iter().filter(|tool| tool["inputSchema"].get("required").is_none()) {
        assert_eq!(
            merged(tool["name"].as_str().unwrap(), json!({}), json!({"fields": "*"}))["answered"],
            3,
            "{}",
            tool["name"]
        );
    }
}

fn unmerged_results_are_paged_by_node_and_a_failed_tool_is_that_nodes_error(link: &Link) {
    let [first, second, third] = hosts();
    let hosts = [first, second.process(999, "only", 'S'), third];
    let [a, ..] = &fleet(link, &hosts);
    for (offset, name) in ["a", "b", "c"].iter().enumerate() {
        let page = a.ask(json!({"tool": "list_processes", "offset": offset}));
        assert_fields(&page, json!({"answered": 3, "truncated": offset < 2}));
        assert_fields(&page["results"][0], json!({"node": name, "self": offset == 0}));
        let own = &page["results"][0]["result"];
        assert_fields(own, json!({"truncated": true, "next_offset": rows(own).len()}));
    }
    let mut query = json!({"tool": "get_process", "arguments": {"pid": 999}});
    let each = json!({"rows": a.ask(query.clone())["results"]});
    assert_contains(each["rows"][0]["error"].to_string(), "no such process");
    assert_eq!(each["rows"][1]["result"]["name"], "only");
    query["merge"] = json!({"fields": "name"});
    let merged = a.ask(query);
    assert_fields(&merged, json!({"rows": [{"node": "b", "name": "only"}], "missing_count": 2}));
    assert_eq!(column(&json!({"rows": merged["missing"]}), "kind"), json!(["failed", "failed"]));
}

fn nodes_are_chosen_by_name_and_label_and_mistakes_are_caught_before_anything_is_sent(link: &Link) {
    let hosts = hosts();
    let [a, b, _c] = fleet(link, &hosts);
    let chosen = |nodes: Value| column(&a.ask(json!({"tool": "list_dmi", "nodes": nodes, "merge": {}})), "node");
    assert_eq!(chosen(json!(["A", "c*"])), json!(["a", "c"]));
    assert_eq!(chosen(json!(["?", "role=db", "site!=x"])), json!(["c"]));
    let id = row(&b.roster(), "self", true)["node_id"].as_str().unwrap().to_owned();
    for (query, advice) in [
        (json!({"tool": "fleet_query"}), "cannot run itself"),
        (json!({"tool": "kernel_info", "arguments": {"sysctl": "vm", "tunables": true}, "merge": {}}), "not both"),
        (json!({"tool": "list_mount"}), "did you mean `list_mounts`?"),
        (json!({"tool": "list_mounts", "arguments": {"sort": "sise"}}), "unknown field"),
        (json!({"tool": "read_journal", "arguments": {"since": "soon"}}), "not a time"),
        (json!({"tool": "list_changes", "arguments": {"since": "soon"}}), "not a time"),
        (json!({"tool": "list_systemd_units", "arguments": {"type": "servce"}}), "did you mean `service`?"),
        (json!({"tool": "check_run", "arguments": {"module": "dsk"}, "merge": {}}), "did you mean `disk`?"),
        (json!({"tool": "check_targets", "arguments": {"module": "dsk"}}), "did you mean `disk`?"),
        (json!({"tool": "host_overview", "merge": {"where": "worst = BAAD"}}), "did you mean `BAD`?"),
        (json!({"tool": "read_dmesg", "merge": {"where": "priority = error"}}), "unknown priority"),
        (json!({"tool": "system_info", "merge": {"sort": "kernel"}}), "did you mean `kernel_release`?"),
        (json!({"tool": "system_info", "merge": {"limt": 1}}), "did you mean `limit`?"),
        (json!({"tool": "system_info", "nodes": ["a", "zzz"]}), "no node is called `zzz`"),
        (json!({"tool": "system_info", "nodes": [format!("{}*", &id[..2])]}), "no node is called"),
        (
            json!({"tool": "list_mounts", "arguments": {"all": true, "limit": 1}, "merge": {}}),
            r#""arguments":{"all":true},"merge":{"offset":0,"limit":1}"#,
        ),
    ] {
        assert_contains(a.call_error("fleet_query", query), advice);
    }
    assert_eq!(chosen(json!(id.to_uppercase())), json!(["b"]));
    wait_until("the one call", || b.log().contains(r#""credential":"peer""#));
    assert_eq!(b.log().matches(r#""credential":"peer""#).count(), 1);

    let own = json!({"node_id": id, "timeout_seconds": 5});
    for tool in ["fleet_query", "a_newer_tool"] {
        let mut call = own.clone();
        (call["tool"], call["arguments"]) = (json!(tool), json!({"tool": "list_dmi"}));
        assert!(b.request("POST", "/fleet/call", &[], &call.to_string()).json()["error"].is_string());
    }
}

fn a_selector_excludes_or_is_refused(link: &Link) {
    let hosts = hosts();
    let [a, _b, _c] = fleet(link, &hosts);
    let query = |nodes: &Value| json!({"tool": "list_dmi", "nodes": nodes, "merge": {}});
    for (nodes, chosen) in [
        (json!("!a"), json!(["b", "c"])),
        (json!("node!=b"), json!(["a", "c"])),
        (json!("node = b"), json!(["b"])),
        (json!(["!c", "role=db"]), json!(["b"])),
        (json!(["b", "c", "!B*"]), json!(["c"])),
        (json!("!role=web"), json!(["b", "c"])),
    ] {
        assert_eq!(column(&a.ask(query(&nodes)), "node"), chosen, "{nodes}");
    }
    for (selector, advice) in [
        ("!bb", "excludes nothing; did you mean b?"),
        ("node!=zzz", "no node is called `zzz`"),
        ("name!=b", "no node has the label `name`"),
        ("rol!=db", "did you mean role"),
        ("role!=dbb", "did you mean db?"),
        ("!*", "no node fits"),
    ] {
        assert_contains(a.call_error("fleet_query", query(&json!(selector))), advice);
    }
}

#[test]
fn a_merged_logs_counts_are_true_on_every_page() {
    let tree = Tree::new().file("dev/kmsg", (0..385).map(|n| format!("6,{n},{n},-;line {n}\n")).collect::<String>());
    let (mut seen, mut offset) = (0, json!(0));
    while !offset.is_null() {
        let page = tree.call("fleet_query", json!({"tool": "read_dmesg", "merge": {"offset": offset}}));
        assert_fields(&page, json!({"matched": 385, "total": 385}));
        (seen, offset) = (seen + rows(&page).len(), page["next_offset"].clone());
    }
    assert_eq!(seen, 385);
}

#[test]
fn a_merge_of_logs_that_are_cut_has_no_counts() {
    // The first node's entries are a second apart, and the second's a minute.
    let hosts = [(25, 1), (4, 60)].map(|(count, seconds): (u64, u64)| {
        let line = |n: u64| format!("6,{n},{},-;{seconds} times {n}\n", (n + 1) * seconds * 1_000_000);
        Tree::new().file("proc/stat", "btime 1767225600").file("dev/kmsg", (0..count).map(line).collect::<String>())
    });
    let [a, _b] = fleet_of(|number, command| _ = command.args(["--host-root", hosts[number].root()]));
    let ask = |until: &Value, merge: Value| {
        a.ask(json!({"tool": "read_dmesg", "arguments": {"lines": 10, "until": until}, "merge": merge}))
    };
    let by_node = ask(&Value::Null, json!({"group_by": "node"}));
    assert_eq!(by_node["rows"], json!([{"node": "a", "partial": {"count": 10}}, {"node": "b", "count": 4}]));
    assert_fields(&by_node, json!({"next_until": null}));
    let last = ask(&json!("2026-01-01T00:00:07Z"), json!({}));
    assert_fields(&last, json!({"matched": 7, "total": 7, "next_until": null}));
}

#[test]
fn paging_a_merge_of_logs_gives_every_entry_once() {
    // Both logs are cut. Entries come in threes within one millisecond, and the two nodes share some times.
    let hosts = [(40, 1), (16, 2)].map(|(count, seconds): (u64, u64)| {
        let line = |n: u64| format!("6,{n},{},-;{seconds} times {n}\n", n / 3 * seconds * 1_000_000 + 100 + n);
        Tree::new().file("proc/stat", "btime 1767225600").file("dev/kmsg", (0..count).map(line).collect::<String>())
    });
    let [a, _b] = fleet_of(|number, command| _ = command.args(["--host-root", hosts[number].root()]));
    let follow = |lines: usize, limit: usize| {
        let (mut seen, mut until, mut offset) = (Vec::new(), Value::Null, json!(0));
        for _ in 0..100 {
            let merge = json!({"limit": limit, "offset": offset, "fields": "message"});
            let page =
                a.ask(json!({"tool": "read_dmesg", "arguments": {"lines": lines, "until": until}, "merge": merge}));
            seen.extend(rows(&page).iter().map(|row| row["message"].to_string()));
            match (page.get("next_offset"), page.get("next_until")) {
                (Some(next), None) => offset = next.clone(),
                (None, Some(next)) => (until, offset) = (next.clone(), json!(0)),
                (None, None) => return seen,
                _ => panic!("two ways to go on: {page}"),
            }
        }
        panic!("it does not end");
    };
    for (lines, limit) in [(10, 100), (8, 4), (4, 1)] {
        let seen = follow(lines, limit);
        assert_eq!((seen.len(), std::collections::BTreeSet::from_iter(&seen).len()), (56, 56), "{seen:?}");
    }
    // With fewer lines than share a time, it still ends, and says what it passes over.
    follow(2, 100);
    let tied = json!({"tool": "read_dmesg", "arguments": {"lines": 2, "until": "2026-01-01T00:00:02Z"}, "merge": {}});
    assert_unavailable(&a.ask(tied), "any more entries of 2026-01-01T00:00:02Z", "that one time");
}

fn a_reply_past_the_bound_is_that_nodes_failure(link: &Link) {
    let add =
        |tree: Tree, pid: u32| tree.process(pid, "p", 'S').file(&format!("proc/{pid}/cmdline"), "x".repeat(120_000));
    let tree = (1..=40).fold(Tree::new(), add);
    let [a, _b] = link.fleet(|_, command| _ = command.args(["--host-root", tree.root()]));
    let answer =
        a.ask(json!({"tool": "list_processes", "timeout_seconds": 60, "merge": {"fields": "command", "offset": 39}}));
    assert_fields(&answer["missing"][0], json!({"node": "b", "why": "its reply is over 4 MiB"}));
}

#[test]
fn a_long_log_is_searched_whole_in_a_merge_and_keeps_its_newest_rows_when_cut() {
    let tree = Tree::new().file("dev/kmsg", (0..400).map(|n| format!("6,{n},{n},-;line {n}\n")).collect::<String>());
    let found = tree.call("fleet_query", json!({"tool": "read_dmesg", "merge": {"where": "message = line 0"}}));
    assert_fields(&found, json!({"matched": 1, "total": 400}));
    let cut =
        tree.call("fleet_query", json!({"tool": "read_dmesg", "arguments": {"lines": 300}}))["results"][0]["result"]
            .take();
    assert_fields(&cut, json!({"truncated": true, "cursor": null}));
    assert_eq!(rows(&cut).last().unwrap()["message"], "line 399");
}

fn progress_is_streamed_to_a_client_that_asks(link: &Link) {
    let [a, _b, _c] = link.fleet(|_, _| {});
    let mut request = call_request("fleet_query", json!({"tool": "list_dmi"}));
    request["params"]["_meta"] = json!({"progressToken": "t"});
    let response = a.post(&[("accept", "application/json, text/event-stream")], &request);
    let messages: Vec<Value> =
        response.body.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect();
    let steps: Vec<Value> = messages.iter().map(|message| message["params"].clone()).collect();
    assert_eq!(steps[..3], [1, 2, 3].map(|done| json!({"progressToken": "t", "progress": done, "total": 3})));
    assert_eq!((messages.len(), &messages[3]["result"]["structuredContent"]["answered"]), (4, &json!(3)));
    assert_eq!(a.post(&[("accept", "application/json")], &request).json()["result"]["isError"], false);
}

fn a_client_that_hangs_up_stops_the_work_on_other_nodes_and_waiting_holds_no_worker(link: &Link) {
    let tree = Tree::new().fifo("proc/meminfo");
    let unscheduled = tree.unscheduled();
    let [a, b] = link.fleet(|number, command| {
        command.arg(&unscheduled);
        _ = command.args((number == 1).then_some(["--host-root", tree.root()]).into_iter().flatten())
    });
    let mut connection = a.connect();
    connection.send(&call_request("fleet_query", json!({"tool": "memory_info", "nodes": "b"})));
    let _meminfo = File::options().write(true).open(tree.path("proc/meminfo")).unwrap();
    b.process.signal(rustix::process::Signal::STOP);
    assert_contains(a.request("GET", "/metrics", &[], "").body, "fleetmind_executor_queue_depth 0");
    connection.0.shutdown(std::net::Shutdown::Both).unwrap();
    wait_until("the asker to stop", || a.log().contains(r#""outcome":"cancelled""#));
    b.process.signal(rustix::process::Signal::CONT);
    wait_until("the peer to stop", || b.log().contains(r#""outcome":"cancelled""#));
}
