use super::*;

#[test]
fn what_comes_and_goes_on_the_running_kernel_is_told() {
    let directory = scratch();
    let daemon = Daemon::start(&[QUICKLY]);
    wait_for_baseline(&daemon);
    let before = Timestamp::now();
    sh(&format!(
        "cd {directory}; truncate -s 8M image; mkfs.ext4 -q image; mkdir 'new disk'; mount -o loop image 'new disk'"
    ));
    sh("ip link add probe type bridge; ip address add 192.0.2.7/24 dev probe; ip link add veth1 type veth peer veth2");
    sh("echo 777 >/proc/sys/net/core/somaxconn");
    let listeners =
        (std::net::TcpListener::bind("127.0.0.1:4040").unwrap(), std::net::UdpSocket::bind("127.0.0.1:5353").unwrap());
    let (place, own_name) = (format!("{directory}/new disk"), std::fs::read_to_string("/proc/self/comm").unwrap());
    let source = sh(&format!("findmnt -no SOURCE '{place}'"));
    let comings = [
        ("mount", place.as_str(), format!("{source} (ext4, rw)")),
        ("address", "192.0.2.7/24", "probe".to_owned()),
        ("device", "net probe", "down".to_owned()),
        ("listener", "tcp 127.0.0.1:4040", own_name.trim().to_owned()),
        ("listener", "udp 127.0.0.1:5353", own_name.trim().to_owned()),
    ];
    for (kind, subject, state) in &comings {
        let change = wait_for_change(&daemon, kind, subject, Some(state));
        assert!(
            change["before"].is_null()
                && time(&change["not_before"]) <= time(&change["time"])
                && time(&change["time"]) >= before
        );
    }
    wait_for_change(&daemon, "device", &source.replace("/dev/", "disk "), Some("8.0 MiB"));
    assert_eq!(wait_for_change(&daemon, "sysctl", "net.core.somaxconn", Some("777"))["before"], "4096");

    drop(listeners);
    sh(&format!("umount '{place}'; ip link delete probe"));
    for (kind, subject, state) in &comings {
        assert_eq!(wait_for_change(&daemon, kind, subject, None)["before"], *state);
    }
    // Neither the kernel's own counters nor a container's cables are changes.
    assert_eq!(daemon.call("list_changes", json!({"where": "kind = sysctl"}))["matched"], 1);
    assert_eq!(daemon.call("list_changes", json!({"where": "subject ~ veth"}))["matched"], 0);
}

#[test]
fn units_that_fail_recover_or_restart_are_told() {
    enter_namespaces();
    let tree = Tree::new()
        .enabled("web.service", "[Service]|ExecStart=sleep 999|Restart=always|RestartSec=0")
        .enabled("db.service", "[Service]|ExecStart=sleep 999");
    let lab = Lab::boot(&tree);
    let daemon = lab.daemon(&[QUICKLY]);
    wait_for_baseline(&daemon);
    // A start is known to the second.
    lab.wait_until("[ $(date +%s) -gt $(date +%s -d \"$(systemctl show --value -p ExecMainStartTimestamp web)\") ]");
    lab.sh("systemctl kill --signal=KILL web db");
    assert_eq!(wait_for_change(&daemon, "unit", "db.service", Some("failed (signal)"))["before"], "active");
    wait_for_change(&daemon, "restart", "web.service", Some("automatic restart 1"));
    lab.sh("systemctl start db");
    assert_eq!(wait_for_change(&daemon, "unit", "db.service", Some("active"))["before"], "failed (signal)");
}

fn dpkg_status(packages: &[(&str, &str)]) -> String {
    let entry = |(name, version): &(&str, &str)| {
        format!("Package: {name}\nStatus: install ok installed\nVersion: {version}\n\n")
    };
    packages.iter().map(entry).collect()
}

#[test]
fn what_changed_while_the_host_was_down_is_told_after_the_reboot() {
    let module = |name: &str| format!("{name} 4096 0 - Live 0x0\n");
    let tree = host()
        .file("var/lib/dpkg/status", dpkg_status(&[("openssl", "3.0.1"), ("telnet", "1"), ("zsh", "5")]))
        .file("proc/modules", module("wireguard") + &module("xfs"))
        .file("proc/cmdline", "ro")
        .files("sys/bus/usb/devices/1-1", "idVendor=0781|idProduct=5583|product=Stick")
        .dir("sys/bus/pci/devices");
    let daemon = recording(&tree);
    wait_until("the inventories", || {
        store::stored(&tree, "SELECT count(*) FROM inventories WHERE name = 'unwatched'") == Some(1)
    });
    stop(daemon);

    let booted_at = Timestamp::now().as_second() + 1;
    wait_until("the next second", || Timestamp::now().as_second() >= booted_at);
    std::fs::remove_dir_all(tree.path("sys/bus/usb/devices/1-1")).unwrap();
    let tree = tree
        .file("var/lib/dpkg/status", dpkg_status(&[("openssl", "3.0.2"), ("nginx", "1.22"), ("zsh", "5")]))
        .files("proc/sys/kernel", "osrelease=6.1.0-2|random/boot_id=second")
        .files("proc", &format!("uptime=9.00 9.00|stat=btime {booted_at}|cmdline=ro root_password=hunter2|modules="))
        .files("sys/bus/pci/devices/0000:00:05.0", "vendor=0x8086|device=0x1533");
    let daemon = recording(&tree);
    let reboot = wait_for_change(&daemon, "reboot", "host", Some("second"));
    assert_eq!(time(&reboot["time"]).as_second(), booted_at);
    // One module comes back while the host is still starting, and so is never missed.
    replace(&tree, "proc/modules", &module("xfs"));
    replace(&tree, "proc/uptime", "200.00 9.00");
    wait_for_change(&daemon, "module", "wireguard", None);

    let changes =
        daemon.call("list_changes", json!({"fields": ["kind", "subject", "before", "after"], "sort": "kind,subject"}));
    let expected = json!([
        {"kind": "device", "subject": "pci 0000:00:05.0", "after": "8086:1533"},
        {"kind": "device", "subject": "usb 1-1", "before": "0781:5583 Stick"},
        {"kind": "kernel", "subject": "cmdline", "before": "ro", "after": "ro root_password=[redacted]"},
        {"kind": "kernel", "subject": "release", "before": "6.1.0-1", "after": "6.1.0-2"},
        {"kind": "module", "subject": "wireguard", "before": "loaded"},
        {"kind": "package", "subject": "nginx", "after": "1.22"},
        {"kind": "package", "subject": "openssl", "before": "3.0.1", "after": "3.0.2"},
        {"kind": "package", "subject": "telnet", "before": "1"},
        {"kind": "reboot", "subject": "host", "before": "first", "after": "second"},
    ]);
    assert_eq!(changes["rows"], expected);
    assert_unavailable(&changes, "changes before", "does not reach back");
    let history = daemon.call("read_history", json!({"metrics": "load1"}));
    assert_eq!(list(&history, "gaps").iter().map(|gap| &gap["kind"]).collect::<Vec<_>>(), ["not_recorded", "reboot"]);
}

#[test]
fn oom_kills_are_named_and_what_cannot_be_read_has_not_gone() {
    let booted_at = Timestamp::now().as_second() - 100;
    let kill = |number: u32, victim: &str| {
        format!("3,{number},{number}000000,-;Out of memory: Killed process {victim} total-vm:9kB\n")
    };
    let tree = host()
        .files("proc", &format!("vmstat=oom_kill 1|stat=btime {booted_at}|modules=xfs 4096 0 - Live 0x0"))
        .file("dev/kmsg", kill(10, "7 (old)"));
    let daemon = recording(&tree);
    wait_until("the inventories", || {
        store::stored(&tree, "SELECT count(*) FROM inventories WHERE name = 'modules'") == Some(1)
    });
    replace(&tree, "proc/modules", "damaged");
    replace(&tree, "dev/kmsg", &(kill(10, "7 (old)") + &kill(90, "812 (java (x))")));
    replace(&tree, "proc/vmstat", "oom_kill 2");
    let change = wait_for_change(&daemon, "oom_kill", "java (x)", Some("pid 812 killed: Out of memory"));
    assert_eq!(time(&change["time"]).as_second(), booted_at + 90);
    std::fs::remove_file(tree.path("dev/kmsg")).unwrap();
    replace(&tree, "proc/vmstat", "oom_kill 5");
    wait_for_change(&daemon, "oom_kill", "an unknown process", Some("3 killed"));
    wait_until("the note", || daemon.call("list_changes", json!({})).to_string().contains("changes to modules"));
    assert_eq!(daemon.call("list_changes", json!({}))["total"], 2);
}

#[test]
fn a_time_that_nothing_recorded_is_not_one_without_changes() {
    let tree = host();
    let calls = [("list_changes", json!({})), ("host_overview", json!({"wait_seconds": 8}))];
    let daemon = recording(&tree);
    let [changes, overview] = calls.clone().map(|(tool, arguments)| daemon.call(tool, arguments));
    assert_unavailable(&overview, "earlier changes", "shorter than a day");
    assert!(!changes.to_string().contains("changes after"), "{changes}");
    stop(daemon);

    let an_hour_older = "UPDATE samples SET since_ms = since_ms - 3600000, until_ms = until_ms - 3600000";
    rusqlite::Connection::open(&store_files(&tree)[0]).unwrap().execute(an_hour_older, []).unwrap();
    for (tool, arguments) in calls {
        assert_unavailable(&call_with(on(&tree), tool, arguments), "changes after", "nothing was recording");
    }
}

/// With real packages, in a database of the tree's own.
fn install(tree: &Tree, name: &str) {
    let control = format!("Package: {name}\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: none\n");
    std::fs::write(tree.path(format!("{name}/DEBIAN/control")), control).unwrap();
    sh(&format!("cd {}; dpkg-deb --build {name}; dpkg --root=$PWD --log=/dev/null --install {name}.deb", tree.root()));
}

fn with_dpkg() -> Tree {
    let tree = host().file("var/lib/dpkg/status", "").dir("var/lib/dpkg/updates").dir("var/lib/dpkg/info");
    install(&tree, "base");
    tree
}

#[test]
fn a_package_is_listed_as_soon_as_it_is_installed_and_dated_no_earlier() {
    let tree = with_dpkg();
    let daemon = Daemon::spawn(on(&tree).arg("--history-interval-seconds=60"));
    let changes = || daemon.call("list_changes", all_fields());
    assert_eq!(changes()["total"], 0);
    let last_look = Timestamp::now().as_second() + 1;
    wait_until("the next second", || Timestamp::now().as_second() >= last_look);
    assert_eq!(changes()["total"], 0);

    install(&tree, "nginx");
    let installed_at = Timestamp::now().as_millisecond();
    let change = row(&changes(), "subject", "nginx").clone();
    assert!(time(&change["not_before"]).as_second() >= last_look, "{change}");
    assert!(time(&change["time"]).as_millisecond() >= installed_at, "{change}");
    assert_eq!(changes()["total"], 1);
    install(&tree, "redis");
    wait_until("the overview", || {
        daemon.call("host_overview", json!({"wait_seconds": 8}))["recent_changes"][0]["subject"] == "redis"
    });
}

#[test]
fn the_command_line_sees_a_package_that_the_store_lacks_and_gives_its_window() {
    let tree = with_dpkg();
    let daemon = recording(&tree);
    let own = daemon.call("list_changes", json!({"since": "2h"}));
    assert_eq!(time(&own["window"]["until"]).duration_since(time(&own["window"]["since"])).as_mins(), 120);
    assert!(time(&own["covered"]["since"]) > time(&own["window"]["since"]), "{own}");
    assert_eq!(own["covered"]["until"], own["window"]["until"]);
    assert_unavailable(&daemon.call("list_changes", json!({"since": "in 1h", "until": "in 2h"})), "every", "future");
    stop(daemon);

    install(&tree, "nginx");
    let installed_at = Timestamp::now();
    let changes = call_with(on(&tree), "list_changes", json!({}));
    assert_fields(row(&changes, "kind", "package"), json!({"subject": "nginx", "after": "1.0"}));
    assert_unavailable(&changes, "the newest changes", "only the daemon knows them");

    let daemon = recording(&tree);
    wait_for_change(&daemon, "package", "nginx", Some("1.0"));
    let until_then = daemon.call("list_changes", json!({"until": installed_at}));
    assert!(until_then["total"] == 1 || until_then.to_string().contains("noticed after until"), "{until_then}");
}

#[test]
fn changes_that_were_noted_under_a_wrong_clock_are_listed_at_their_true_times() {
    enter_namespaces();
    const YEAR: i64 = 365 * 86_400;
    for (offset, is_restarted) in [(YEAR, false), (YEAR, true), (-YEAR, false)] {
        let (tree, began) = (host().file("offset", "+0"), Timestamp::now().as_second());
        let mut daemon = Daemon::spawn(&mut with_false_clock(&tree));
        let step = |daemon: &Daemon, to: i64, by: i64| {
            replace(&tree, "offset", &format!("{to:+}"));
            wait_for_change(daemon, "clock_step", &format!("{by:+} s"), Some(""));
        };
        wait_for_samples(&daemon, 2);
        daemon.call("list_changes", json!({}));
        step(&daemon, offset, offset);
        replace(&tree, "proc/sys/kernel/osrelease", "6.1.0-2");
        wait_for_change(&daemon, "kernel", "release", Some("6.1.0-2"));
        if is_restarted {
            stop(daemon);
            assert_unavailable(&call_with(on(&tree), "list_changes", json!({})), "more changes", "in the future");
            daemon = recording(&tree);
        } else {
            step(&daemon, 0, -offset);
        }
        let change = wait_for_change(&daemon, "kernel", "release", Some("6.1.0-2"));
        let since_start = began - 1..=Timestamp::now().as_second();
        assert!(since_start.contains(&time(&change["time"]).as_second()), "{change}");
        assert_near(&(time(&change["clock_time"]).as_second() - began).into(), offset as f64, 600.0);
        if offset > 0 {
            assert_unavailable(&daemon.call("read_history", json!({})), "while the clock was ahead", "future");
        }
    }
}

#[test]
fn counters_that_the_recorder_cannot_read_are_named() {
    let tree = host().dir("proc/vmstat").process(1, "init", 'S').file("proc/7/stat", "damaged");
    let daemon = recording(&tree);
    assert_unavailable(&daemon.call("list_changes", json!({})), "changes to the count of OOM kills", "vmstat");
    wait_until("the note", || daemon.call("read_history", json!({})).to_string().contains("of some processes\""));
}

#[test]
fn a_new_pattern_covers_what_was_stored_and_is_itself_no_change() {
    let tree = host().file("proc/cmdline", "ro").file("config.yml", "redact: {patterns: ['site-[0-9]+']}");
    let daemon = recording(&tree);
    wait_until("the inventories", || {
        store::stored(&tree, "SELECT count(*) FROM inventories WHERE name = 'unwatched'") == Some(1)
    });
    replace(&tree, "proc/cmdline", "ro owner=site-42");
    wait_for_change(&daemon, "kernel", "cmdline", Some("site-42"));
    stop(daemon);

    let daemon = Daemon::spawn(on(&tree).env("FLEETMIND_CONFIG", tree.path("config.yml")).arg(QUICKLY));
    replace(&tree, "proc/sys/kernel/osrelease", "6.1.0-2");
    wait_for_change(&daemon, "kernel", "release", Some("6.1.0-2"));
    let changes = daemon.call("list_changes", json!({"where": "subject = cmdline", "fields": ["before", "after"]}));
    assert_eq!(changes["rows"], json!([{"before": "ro", "after": "ro owner=[redacted]"}]));
}

#[test]
fn a_status_file_that_is_cut_short_removes_no_package() {
    let tree = with_dpkg();
    install(&tree, "zsh");
    let whole = std::fs::read_to_string(tree.path("var/lib/dpkg/status")).unwrap();
    let daemon = Daemon::spawn(on(&tree).arg("--history-interval-seconds=60"));
    assert_eq!(daemon.call("list_changes", json!({}))["total"], 0);
    for end in [".0\nDescription", "Package: zsh", "sh\nStatus"] {
        replace(&tree, "var/lib/dpkg/status", &whole[..whole.rfind(end).unwrap()]);
        let changes = daemon.call("list_changes", json!({}));
        assert_eq!(changes["total"], 0, "{changes}");
        assert_unavailable(&changes, "packages", "is cut short");
    }
}

#[test]
fn what_came_before_and_after_is_matched_but_never_ranked_as_text() {
    let tree = with_dpkg();
    let daemon = Daemon::spawn(on(&tree).arg("--history-interval-seconds=60"));
    assert_eq!(daemon.call("list_changes", json!({}))["total"], 0);
    install(&tree, "nginx");
    assert_eq!(column(&daemon.call("list_changes", json!({"where": "after = 1.*"})), "subject"), json!(["nginx"]));
    assert_eq!(
        daemon.call("list_changes", json!({"group_by": "after"}))["rows"],
        json!([{"after": "1.0", "count": 1}])
    );
    for query in [
        json!({"where": "after < 3.0.13"}),
        json!({"where": "before >= 3.0.13"}),
        json!({"sort": "-after"}),
        json!({"group_by": "after", "sort": "after"}),
        json!({"fields": "max(before)"}),
    ] {
        assert_contains(daemon.call_error("list_changes", query.clone()), "compare versions in list_packages");
        assert_contains(
            daemon.call_error("fleet_query", json!({"tool": "list_changes", "merge": query})),
            "no one order",
        );
    }
}

fn listen_on(interface: &str) -> Process {
    let script = "import signal, socket, sys\nbound = socket.socket()\n\
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, sys.argv[1].encode())\n\
        bound.bind(('127.0.0.53', 53))\nbound.listen()\nsignal.pause()";
    let process = Process::spawn(Command::new("python3").args(["-c", script, interface]));
    wait_until("the listener", || sh("ss -Hnlt").contains(&format!("127.0.0.53%{interface}:53")));
    process
}

#[test]
fn listeners_are_told_apart_by_interface_and_an_upgrade_changes_none() {
    let state = identity::released_state();
    sh("ip link add probe type bridge");
    let (_on_lo, on_probe) = (listen_on("lo"), listen_on("probe"));
    // The first release knew these two as one, and a third that has gone since.
    let stored = json!({"tcp 127.0.0.53:53": "python3", "tcp 127.0.0.1:25": "exim"}).to_string();
    let store = rusqlite::Connection::open(state.path("state/nodes/0/history.db")).unwrap();
    store.execute("INSERT INTO inventories VALUES ('listeners', ?)", [stored]).unwrap();
    // On a host that has just booted, listeners are not compared.
    let state = state.file("uptime", "5000.00 9000.00\n");
    sh(&format!("mount --bind {}/uptime /proc/uptime", state.root()));
    let told = |node: &Daemon| {
        let query = json!({"where": ["kind = listener", "subject !~ :8701$"], "fields": "subject, before, after", "sort": "time"});
        node.call("list_changes", query)["rows"].take()
    };
    let node = identity::start(&state, "--node-name=first --port=8701");
    wait_for_change(&node, "listener", "tcp 127.0.0.1:25", None);
    drop(on_probe);
    wait_for_change(&node, "listener", "tcp 127.0.0.53%probe:53", None);
    let gone = [
        json!({"subject": "tcp 127.0.0.1:25", "before": "exim"}),
        json!({"subject": "tcp 127.0.0.53%probe:53", "before": "python3"}),
    ];
    assert_eq!(told(&node), json!(gone));
    let _back = listen_on("probe");
    wait_for_change(&node, "listener", "tcp 127.0.0.53%probe:53", Some("python3"));
}
