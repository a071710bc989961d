//! The operator's own checks, and a config that goes by each node's labels.

use std::net::TcpListener;

use super::*;

#[test]
fn a_process_must_run_a_port_must_not_listen_and_a_package_must_be_new_enough() {
    enter_namespaces();
    let _telnet = TcpListener::bind("127.0.0.1:23").unwrap();
    let (name, version) = (random_name(), sh("dpkg-query -W -f '${Version}' bash"));
    let _running = Process::spawn(Command::new("perl").args(["-e", "sleep 600", &name]));
    let config = Config::only(
        "",
        &format!(
            "expect: [
              {{name: runs, tool: list_processes, where: [name = perl, command ~ {name}]}},
              {{name: two run, tool: list_processes, where: [name = perl, command ~ {name}], expect: count >= 2, status: warn}},
              {{name: no telnet, tool: list_sockets, where: [state = listen, local_port = 23], expect: count = 0}},
              {{name: new enough, tool: list_packages, where: [name = bash, 'version >= {version}']}},
              {{name: too old, tool: list_packages, where: [name = bash, version >= 10]}},
            ]"
        ),
    );
    let report = config.check();
    report.assert_faults(&["BAD no telnet count", "BAD too old count", "WARN two run count"]);
    assert_fields(
        report.finding("runs", "count"),
        json!({"check": "expect", "status": "OK", "value": 1, "threshold": 1}),
    );
    report.assert_leads_to("no telnet", "count", config.command(), "127.0.0.1");
    assert!(report.findings().iter().all(|finding| !finding["message"].as_str().unwrap().contains(&name)));
}

#[test]
fn a_source_that_cannot_be_read_proves_no_absence() {
    let config =
        Config::only("", "expect: [{name: no telnet, tool: list_packages, where: name = telnetd, expect: count = 0}]");
    let tree = Tree::new();
    Report::of(tree.under(config.command()), "expect").assert_faults(&["ERROR no telnet count"]);
}

#[test]
fn a_wrong_call_fails_validate_and_costs_only_its_own_expectation() {
    for (call, why) in [
        ("tool: list_proceses", "did you mean `list_processes`"),
        ("tool: list_processes, where: nmae = x", "did you mean `name`"),
        ("tool: system_info", "has no rows to count"),
        ("tool: fleet_query, arguments: {tool: list_processes}", "has no rows to count"),
        ("tool: list_processes, arguments: {node: other}", "takes no `node`"),
        ("tool: list_processes, arguments: {where: [name = x]}", "go in `where`"),
    ] {
        let config =
            Config::only("", &format!("expect: [{{name: wrong, {call}}}, {{name: right, tool: list_mounts}}]"));
        let (status, said) = config.run(&["validate", "--portable"]);
        assert!(status == 1 && said.contains("`wrong`") && said.contains(why), "{said}");
        config
            .check()
            .assert_faults(&["ERROR wrong count"])
            .assert_says("wrong", "count", why)
            .finding("right", "count");
    }
}

#[test]
fn one_config_serves_nodes_of_every_role() {
    enter_namespaces();
    let config = Config::only(
        "",
        "memory: {when: {role: [db, cache]}},
         redis: {when: role=cache, targets: '127.0.0.1:1', username: '${ONLY_ON_CACHES}'},
         certs: {targets: [{address: '127.0.0.1:2', when: role=web}]},
         tcp: {targets: ['127.0.0.1:3', {name: x, address: '127.0.0.1:4', when: [role!=web, node=b]}]},
         expect: [{name: own, tool: list_mounts, when: role=db}]",
    );
    let [web, _db] = fleet_of(|at, command| {
        command.env("FLEETMIND_CONFIG", config.0.path("config.yml")).arg(["--label=role=web", "--label=role=db"][at]);
    });
    let checked = |arguments: Value| {
        let merge = json!({"group_by": ["node", "check", "target"], "sort": "node,check,target"});
        let answer = web.ask(json!({"tool": "check_run", "arguments": arguments, "merge": merge}));
        let line = |row: &Value| ["node", "check", "target"].map(|field| row[field].as_str().unwrap()).join(" ");
        (rows(&answer).iter().map(line).collect::<Vec<_>>().join(", "), answer)
    };
    let all = "a certs 127.0.0.1:2, a tcp 127.0.0.1:3, b expect own, b memory host, b tcp 127.0.0.1:3, b tcp x";
    assert_eq!(checked(json!({})).0, all);
    // A node that does not have the module has no finding of it, and is not missing.
    let (own, answer) = checked(json!({"module": "expect"}));
    assert_eq!(own, "b expect own");
    assert_fields(&answer, json!({"worst": "OK", "missing_count": 0, "nodes_without_rows": ["a"]}));

    assert_eq!(config.run(&["validate"]).0, 0);
    let (status, said) =
        Config::of("checks: {disk: {when: role=db, warn_pcnt: 80}, cpu: {when: db}}").run(&["validate"]);
    assert!(
        status == 1 && said.contains("did you mean `warn_pct`") && said.contains("`when` takes conditions"),
        "{said}"
    );
}

#[test]
fn a_zombie_does_not_run_and_a_size_needs_no_holders() {
    let (name, tree) = (random_name(), Tree::new().file("spool/small", "x").mode("spool", 0o755));
    let _parent =
        Process::spawn(Command::new("perl").args(["-e", &format!("fork or do {{ $0 = '{name}'; exit }}; sleep 600")]));
    wait_until("the zombie", || sh(&format!("ps -C {name} -o state= || true")) == "Z");
    let config = Config::only(
        "",
        &format!(
            "expect: [
              {{name: runs, tool: list_processes, where: name = {name}}},
              {{name: is dead, tool: list_processes, where: [name = {name}, state = Z]}},
              {{name: small, tool: disk_usage, arguments: {{path: {}/spool}}, where: size_bytes > 1GiB, expect: count = 0}},
            ]",
            tree.root()
        ),
    );
    // This user cannot see which files the other users' processes hold.
    let mut command = unprivileged();
    command.env("FLEETMIND_CONFIG", config.0.path("config.yml"));
    Report::of(command, "expect").assert_faults(&["BAD runs count"]);
}

#[test]
fn a_command_goes_by_the_labels_of_the_hosts_daemon() {
    let config = Config::only(
        "",
        "expect: [{name: own, tool: list_mounts, expect: count = 0, when: role=db}], memory: {when: role=db}",
    );
    let (status, said) = config.run(&["check", "memory"]);
    assert!(status == 1 && said.contains("a `when` that does not fit"), "{said}");
    let _daemon = Daemon::spawn(config.command().env("FLEETMIND_TOKEN", TOKEN).args(["--port=0", "--label=role=db"]));
    assert_eq!(config.run(&["check", "expect", "--exit-on", "bad"]).0, 2);
}
