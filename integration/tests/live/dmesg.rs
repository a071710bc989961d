use crate::support::*;

#[test]
fn the_kernel_log_agrees_with_dmesg_through_kmsg_and_through_syslog() {
    enter_namespaces();
    let mark = format!("fleetmind test {}", std::process::id());
    let written = jiff::Timestamp::now();
    sh(&format!("echo '<12>{mark}' >/dev/kmsg"));
    let stamp =
        sh(&format!("dmesg --raw | grep -F '{mark}' | tail -1 | sed 's/.*\\[ *//; s/\\].*//'")).parse::<f64>().unwrap();
    let check = || {
        let result = call("read_dmesg", json!({"match": format!("^{mark}$"), "lines": 1}));
        assert_fields(&result["rows"][0], json!({"message": mark, "priority": "warning", "since_boot_seconds": stamp}));
        let time: jiff::Timestamp = result["rows"][0]["time"].as_str().unwrap().parse().unwrap();
        assert_near(&json!(time.as_second()), written.as_second() as f64, 60.0);
    };
    check();
    sh("mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3");
    check();
    let result = call_with(unprivileged(), "read_dmesg", json!({}));
    match sh("sysctl -n kernel.dmesg_restrict").as_str() {
        "0" => assert!(!rows(&result).is_empty()),
        _ => assert_unavailable(&result, "kernel log", "permission denied"),
    }
}
