//! `host_overview` where things are missing, late or too many. What it finds is in `incidents`.

use std::fs;
use std::net::TcpListener;

use crate::incidents::{config_with_only, config_without, has, patient};
use crate::support::*;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[test]
fn on_this_machine_it_agrees_with_the_tools_and_its_calls_work() {
    let daemon = Daemon::start(&[]);
    let (overview, system) = (daemon.call("host_overview", patient()), daemon.call("system_info", json!({})));
    assert_fields(
        &overview["identity"],
        json!({"hostname": system["hostname"], "os_name": system["os"]["pretty_name"]}),
    );
    assert_eq!(overview["saturation"]["logical_cores"], daemon.call("cpu_info", json!({}))["logical_cores"]);
    let sizes: Vec<_> =
        overview["top_memory"].as_array().unwrap().iter().map(|each| each["rss_bytes"].as_u64()).collect();
    assert!(sizes.is_sorted_by(|a, b| a >= b) && sizes[0] > Some(1 << 20), "{overview}");
    // A busy process may have ended by now.
    for call in overview["next"].as_array().unwrap().iter().filter(|call| call["tool"] != "get_process") {
        daemon.call(text(&call["tool"]), call["arguments"].clone());
    }
}

#[test]
fn a_host_that_cannot_be_read_is_not_healthy_or_idle() {
    let overview = Tree::new().call("host_overview", patient());
    assert_fields(
        &overview,
        json!({"worst": "ERROR", "top_cpu": null, "top_io": null, "recent_errors": null, "saturation": {}}),
    );
    assert!(overview["unavailable"].as_array().unwrap().len() > 1);
}

#[test]
fn a_silent_service_is_named_as_not_checked_beside_what_was() {
    enter_namespaces();
    let silent = TcpListener::bind("127.0.0.1:7000").unwrap();
    let services = "  http: {targets: [{url: 'http://127.0.0.1:7000/'}]}\n  tcp: {targets: [{name: closed, address: '127.0.0.1:7001'}]}\n";
    let tree = Tree::new().file("config.yml", config_without(&["btrfs", "clock", "kernel", "memory"]) + services);
    let daemon = Daemon::start(&["--config", tree.path("config.yml").to_str().unwrap()]);
    let overview = daemon.call("host_overview", json!({"wait_seconds": 3}));
    // A target that is within its own timeout is not at fault for the overview's haste.
    assert_eq!(overview["findings"].as_array().unwrap().iter().filter(|finding| finding["check"] == "http").count(), 0);
    assert!(has(&overview["findings"], json!({"target": "closed"})), "{overview}");
    assert_unavailable(&overview, "the findings of http", "not checked within 3 s");
    drop(silent);
    wait_until("the run to end without its caller", || {
        has(&daemon.call("host_overview", json!({}))["findings"], json!({"check": "http", "status": "ERROR"}))
    });
}

#[test]
fn a_part_that_hangs_is_named_and_the_rest_is_given() {
    let tree = Tree::new().fifo("var/lib/dpkg/status").files("proc/sys/kernel", "hostname=web");
    // A read is given up after a second, which is later than this call waits.
    let overview = wait_for("the quick parts", || {
        Some(tree.call("host_overview", json!({}))).filter(|overview| overview["identity"]["hostname"] == "web")
    });
    assert_unavailable(&overview, "packages", "not read within 440 ms");
}

#[test]
fn however_much_is_wrong_it_fits_and_says_what_it_left_out() {
    let directory = scratch();
    sh(&format!(
        r#"cd {directory}; for n in $(seq 30); do
             place=$n$(printf '\1"%.0s' {{1..30}}); mkdir "$place"; mount -t tmpfs -o size=4k full "$place"; echo >"$place/file"
           done"#
    ));
    let _listeners: Vec<_> = (7000..7030)
        .map(|port| {
            let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
            rustix::net::listen(&listener, 0).unwrap();
            (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), listener)
        })
        .collect();
    // A busy machine's own faults would come first.
    let tree = Tree::new().file("config.yml", config_without(&["btrfs", "clock", "cpu", "kernel", "memory"]));
    let mut command = fleetmind();
    command.env("FLEETMIND_CONFIG", tree.path("config.yml"));
    let overview = call_with(command, "host_overview", patient());
    assert!(overview["summary"]["BAD"].as_u64() >= Some(30), "{overview}");
    assert_unavailable(&overview, "more findings", "size budget");
    assert_eq!(
        (&overview["findings"][0]["status"], &overview["next"][0]["tool"]),
        (&json!("BAD"), &json!("disk_usage"))
    );
    assert_eq!(call("disk_usage", overview["next"][0]["arguments"].clone())["complete"], true);
}

#[test]
fn merged_it_gives_a_line_for_each_node_worst_first() {
    let roots = [900, 20, 80].map(|available| {
        Tree::new()
            .files(
                "proc",
                &format!("meminfo=MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: {available} kB|vmstat=oom_kill 0"),
            )
            .file("config.yml", config_with_only(&["memory"]))
    });
    let nodes: [Daemon; 3] = fleet_of(|number, command| {
        command.args(["--host-root", roots[number].root(), "--config"]).arg(roots[number].path("config.yml"));
    });
    let answer = nodes[0].ask(json!({"tool": "host_overview", "arguments": patient(), "merge": {}}));
    assert_eq!(
        (column(&answer, "node"), column(&answer, "worst")),
        (json!(["b", "c", "a"]), json!(["BAD", "WARN", "OK"]))
    );
    assert_contains(text(&rows(&answer)[0]["headline"]), "2% is available");
    assert_eq!((&answer["worst"], &answer["next"][0]["arguments"]["nodes"]), (&json!("BAD"), &json!(["b"])));
}

#[test]
fn its_own_throttling_is_no_lead_unless_it_shares_the_group() {
    let tree = Tree::new().files("sys/fs/cgroup", "cgroup.controllers=cpu").dir("sys/fs/cgroup/any.service");
    let (daemon, group) = (tree.daemon(), tree.path("sys/fs/cgroup/any.service"));
    let mut periods = 0;
    let mut throttled_with = |pids: String| {
        periods += 100;
        let stat = format!("usage_usec {periods}000\nnr_periods {periods}\nnr_throttled {periods}\n");
        fs::write(group.join("cpu.stat"), stat).unwrap();
        fs::write(group.join("cgroup.procs"), pids).unwrap();
        daemon.call("host_overview", patient()).to_string().contains("any.service is throttled")
    };
    // A call with no recent sample takes both after the write, and so sees no change.
    for _ in 0..2 {
        wait_until("the lead", || throttled_with(format!("{}\n1\n", daemon.process.pid())));
        assert!((0..5).all(|_| !throttled_with(format!("{}\n", daemon.process.pid()))));
    }
}

#[test]
fn a_lost_ipv4_route_shows_beside_a_sound_ipv6_one() {
    enter_namespaces();
    sh(
        "ip link add v0 up type veth peer name v1; ip link set v1 up; ip addr add 10.9.9.2/24 dev v0; ip -6 route add default dev v0",
    );
    let unusual = || call("host_overview", patient())["unusual"].to_string();
    assert_contains(unusual(), "there is no IPv4 default route");
    sh("ip route add default dev v0");
    assert!(!unusual().contains("default route"));
}

#[test]
fn as_a_containers_first_process_it_still_sees_the_services_of_the_hosts_init() {
    let inside = format!("{BINARY} --config /dev/null --host-root / call host_overview '{}'", patient());
    let script = format!("cp /bin/sh /mnt/spinner; /mnt/spinner -c 'while :; do :; done' & unshare -pf {inside}; true");
    scratch();
    let overview = sh_json(&format!("unshare -pf --mount-proc sh <<'END'\n{script}\nEND"));
    assert_eq!(overview["top_cpu"][0]["name"], "spinner", "{overview}");
}
