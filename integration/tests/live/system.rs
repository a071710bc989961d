use crate::support::*;

#[test]
fn identity_agrees_with_uname_and_the_shell() {
    let expected = json!({
        "hostname": sh("uname -n"), "kernel_release": sh("uname -r"), "architecture": sh("uname -m"),
        "boot_id": sh("cat /proc/sys/kernel/random/boot_id"),
    });
    let result = call("system_info", json!({}));
    assert_fields(&result, expected);
    assert_eq!(result["os"]["pretty_name"], sh(". /etc/os-release; echo \"$PRETTY_NAME\""));
    let booted: f64 = sh("date -d \"$(uptime -s)\" +%s").parse().unwrap();
    assert_near(&result["uptime_seconds"], sh("date +%s").parse::<f64>().unwrap() - booted, 30.0);
}

#[test]
fn cpu_agrees_with_lscpu() {
    let result = call("cpu_info", json!({}));
    let distinct = |columns: &str| sh_json(&format!("lscpu --online -p={columns} | grep -v '^#' | sort -u | wc -l"));
    assert_fields(
        &result,
        json!({"logical_cores": distinct("cpu"), "physical_cores": distinct("core,socket"), "sockets": distinct("socket")}),
    );
    let line = |name: &str| sh(&format!("lscpu | sed -n 's/^ *{name}: *//p' | head -1"));
    assert_fields(&result, json!({"model": line("Model name"), "vendor": line("Vendor ID")}));
    assert_eq!(result["flags"], json!(line("Flags").split(' ').collect::<Vec<_>>()));
    // lscpu changes the kernel's colons to semicolons, or drops them.
    let words = |verdict: &str| verdict.replace([':', ';'], "");
    for (name, label) in [("meltdown", "Meltdown"), ("spectre_v2", "Spectre v2")] {
        let own = result["vulnerabilities"][name].as_str().unwrap();
        assert_eq!(words(own), words(&line(&format!("Vulnerability {label}"))));
    }
}

#[test]
fn memory_agrees_with_free() {
    let result = call("memory_info", json!({}));
    let free = |line: &str, column: u32| sh_json(&format!("free -b | awk '/^{line}/ {{print ${column}}}'"));
    assert_fields(&result, json!({"total_bytes": free("Mem", 2), "swap_total_bytes": free("Swap", 2)}));
    assert_near(&result["available_bytes"], free("Mem", 7).as_f64().unwrap(), free("Mem", 2).as_f64().unwrap() / 10.0);
    assert_eq!(result["meminfo"].as_object().unwrap().len().to_string(), sh("wc -l </proc/meminfo"));
}

#[test]
fn cpu_use_adds_up_and_shows_a_busy_loop() {
    let _busy = Process::spawn(&mut shell("while :; do :; done"));
    let result = call("load_info", json!({}));
    let total: f64 = result["cpu"].as_object().unwrap().values().map(|share| share.as_f64().unwrap()).sum();
    assert_near(&json!(total), 100.0, 0.3);
    let cores = result["logical_cores"].as_f64().unwrap();
    assert!(result["cpu"]["idle_percent"].as_f64().unwrap() < 100.0 - 25.0 / cores, "{result}");
}

#[test]
fn sysctls_agree_with_sysctl() {
    enter_namespaces();
    let result = call("kernel_info", json!({"sysctl": "net.ipv4.conf.", "limit": 10_000}));
    let ours = result["sysctl"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| format!("{name} = {}", value.as_str().unwrap()));
    assert_eq!(ours.collect::<Vec<_>>().join("\n"), sh("sysctl -a -r '^net.ipv4.conf' 2>/dev/null | sort"));
    assert_eq!(result["version"], sh("uname -v"));
    let everything = call("kernel_info", json!({"sysctl": "*", "limit": 100_000}));
    assert_eq!(everything["sysctl"]["net.ipv4.tcp_fastopen_key"], "[redacted]");
}

#[test]
fn a_container_does_not_pass_off_its_own_namespaces_as_the_hosts() {
    let directory = scratch();
    let ask = |tool: &str| {
        sh_json(&format!(
            "cd {directory}; mkdir -p host/proc host/etc; echo thehost >host/etc/hostname
             unshare --pid --fork --mount-proc bash -ec 'mount --bind /proc host/proc
                 unshare --net --uts {BINARY} --config /dev/null --host-root host call {tool}; :'"
        ))
    };
    assert_eq!(ask("system_info")["hostname"], "thehost");
    let kernel = ask("kernel_info");
    assert_fields(
        &kernel["sysctl"],
        json!({"net.core.somaxconn": null, "vm.swappiness": sh("sysctl -n vm.swappiness")}),
    );
    assert_unavailable(&kernel, "net.core.somaxconn", "container");
}

#[test]
fn every_table_takes_every_query_argument() {
    for tool in table_tools() {
        let call = |tool, mut arguments: Value| {
            if ["disk_usage", "list_files"].contains(&tool) {
                arguments["path"] = "/etc".into();
            }
            call(tool, arguments)
        };
        let all = call(tool, all_fields());
        let Some((field, _)) = rows(&all).first().and_then(|row| row.as_object()?.iter().next()) else { continue };
        let grouped = call(
            tool,
            json!({"where": format!("{field} != null"), "group_by": field, "sort": "-count", "limit": 100_000}),
        );
        let counted: u64 = rows(&grouped).iter().map(|group| group["count"].as_u64().unwrap()).sum();
        assert_eq!(grouped["matched"], counted, "{tool}");
    }
}

#[test]
fn a_host_root_through_proc_is_not_taken_for_its_own() {
    let script = "exec unshare -pf --mount-proc --kill-child sh -c 'mount -t tmpfs theirs /mnt; touch /mnt/ready; exec sleep 600'";
    let other = Process::running("unshare", &mut shell(script));
    let root = format!("/proc/{}/root", other.pid());
    wait_until("its mount", || std::path::Path::new(&root).join("mnt/ready").exists());
    let mut command = fleetmind();
    command.args(["--host-root", &root]);
    assert_eq!(
        column(&call_with(command, "list_mounts", json!({"where": "source = theirs"})), "mount_point"),
        json!(["/mnt"])
    );
}
