use crate::support::*;

#[test]
fn the_group_that_the_kernel_puts_this_test_in_is_listed_with_its_memory() {
    let path = sh("(grep :memory: /proc/self/cgroup || grep ^0:: /proc/self/cgroup) | cut -d: -f3-");
    let result = call("list_cgroups", json!({"where": [format!("path = {path}")], "fields": "*"}));
    assert!(row(&result, "path", path)["memory_bytes"].as_u64() > Some(1 << 20), "{result}");
}

#[test]
fn services_agree_with_systemd_and_a_busy_one_has_a_rate() {
    let tree = Tree::new()
        .enabled("idle.service", "[Service]|ExecStart=bash -c 'for _ in {1..20000}; do :; done; exec sleep 600'")
        .unit("busy.service", "[Service]|ExecStart=timeout 60 sha256sum /dev/zero");
    let lab = Lab::boot(&tree);
    lab.wait_until("grep -qx sleep /proc/$(systemctl show --value -p MainPID idle)/comm");
    lab.sh("systemctl start busy");
    let arguments = json!({"where": "unit ~ ^(busy|idle)", "sort": "unit", "fields": "*"});
    let is_busy = |result: &Value| rows(result)[0]["cpu_percent"].as_f64() > Some(5.0);
    let result = wait_for("CPU use", || Some(lab.call("list_cgroups", arguments.clone())).filter(is_busy));
    assert_eq!(column(&result, "process_names"), json!([["sha256sum", "timeout"], ["sleep"]]));
    let idle = row(&result, "path", lab.show("idle.service", "ControlGroup"));
    assert_fields(idle, json!({"cpu_percent": 0.0, "throttled_percent": 0.0, "at_limit": false}));
    assert_near(&idle["cpu_seconds"], lab.show("idle.service", "CPUUsageNSec").parse::<f64>().unwrap() / 1e9, 0.002);
}
