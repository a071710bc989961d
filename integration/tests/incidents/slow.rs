//! Services that are slow, out of reach, or still on old code.

use super::scene::Scene;
use super::script::{has, mentions};
use crate::support::*;

#[test]
fn a_loop_that_forks() {
    let scene = Scene::new();
    let looper = scene.service("", "system 'perl', '-e', '1 for 1..300000' while time - $^T < 60", "-p Nice=-15");
    scene.investigate("A loop of short commands", |result| {
        result["unit"] == looper.unit && result["children_cpu_percent"].as_f64() > result["cpu_percent"].as_f64()
    });
}

#[test]
fn a_rate_limit_that_was_left_on() {
    let (scene, kilobits) = (Scene::new(), random(8..30));
    sh(&format!("tc qdisc add dev {} root tbf rate {kilobits}kbit burst 1600 limit 1m", scene.interface));
    let send = format!(
        "$link = IO::Socket::INET->new(PeerAddr => '{}.1:9', Proto => 'udp'); send $link, 'x' x 1000, 0x40 for 1..300",
        scene.subnet
    );
    scene.service(&send, "", "");
    scene.investigate("A forgotten rate limit", |result| {
        has(&result["rows"], json!({"name": scene.interface, "rate_limit_bits_per_second": kilobits * 1000}))
    });
}

#[test]
fn a_policy_rule_that_sends_one_network_nowhere() {
    let (scene, network) = (Scene::new(), format!("172.{}.0.0/16", random(16..32)));
    sh(&format!("ip rule add to {network} blackhole"));
    scene.investigate_from(("network_info", json!({})), "A policy rule that drops a network", |result| {
        has(&result["policy_rules"], json!({"selector": format!("from all to {network}"), "action": "blackhole"}))
    });
}

#[test]
fn a_firewall_rule_that_drops_one_port() {
    let (scene, port) = (Scene::with_helper(), random(2000..30_000));
    scene.install_file("/usr/sbin/nft");
    let others: String =
        (30_000..30_000 + random(100..300)).map(|port| format!("add rule inet f c tcp dport {port} accept;")).collect();
    sh(&format!(
        "nft 'add table inet f; add chain inet f c {{ type filter hook input priority 0; }}; {others}
         add rule inet f c tcp dport {}-{} counter drop'",
        port - 5,
        port + 5
    ));
    scene.investigate_from(
        ("list_firewall_rules", json!({"port": port})),
        "A firewall rule that drops a port",
        |result| {
            result["ipv4"]["in"] == "dropped"
                && result["rows"][0]["rule"] == format!("tcp dport {}-{} drop", port - 5, port + 5)
        },
    );
}

#[test]
fn a_service_that_spins_in_one_function() {
    let scene = Scene::with_helper();
    let (name, function) = (random_name(), random_name());
    let source = format!(
        "void {function}(void) {{ for (volatile long n = 0; n < 9e10; n++); }} int main(void) {{ {function}(); }}"
    );
    sh(&format!("echo '{source}' | cc -x c -o {} -", scene.lab.path(&format!("/opt/{name}")).display()));
    scene.lab.sh(&format!("systemd-run --quiet --unit {name} -p Type=exec -p Nice=-15 /opt/{name}"));
    scene.investigate_from(
        ("profile_process", json!({"unit": name, "seconds": 1})),
        "A service that spins in one function",
        |result| result["functions"][0]["function"] == function,
    );
}

#[test]
fn a_service_that_still_runs_the_library_from_before_an_upgrade() {
    let scene = Scene::new();
    let service = scene.service("", "", "");
    scene.lab.sh(
        "library=$(realpath /usr/lib/*/libcrypt.so.1); cp $library $library.dpkg-new; mv $library.dpkg-new $library",
    );
    let restarted = scene.service("", "", "");
    let start = json!({"where": ["stale_libraries ~ libcrypt"], "fields": ["unit", "stale_libraries"]});
    scene.investigate_from(("list_processes", start), "Old code after an upgrade", |result| {
        has(&result["rows"], json!({"unit": service.unit})) && !mentions(&result["rows"], &restarted.unit)
    });
}
