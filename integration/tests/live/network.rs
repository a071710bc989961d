use crate::support::*;

#[test]
fn interfaces_agree_with_ip() {
    enter_namespaces();
    sh("ip link add left mtu 1400 type veth peer name right; ip link add br0 type bridge; ip link set right master br0
        ip addr add 10.9.0.1/24 dev left; ip addr add 10.9.1.1 peer 10.9.1.2 dev left; ip addr add 2001:db8::5/64 dev left
        ip link set left up; echo hello >/dev/udp/127.0.0.1/9");
    let result = call("list_network_interfaces", all_fields());
    let links = sh_json("ip -j -s -d addr");
    assert_eq!(result["total"], links.as_array().unwrap().len());
    for link in links.as_array().unwrap() {
        let addresses = link["addr_info"].as_array().unwrap().iter();
        let addresses: Vec<_> =
            addresses.map(|each| format!("{}/{}", each["local"].as_str().unwrap(), each["prefixlen"])).collect();
        let ours = row(&result, "name", link["ifname"].clone());
        let expected = json!({
            "index": link["ifindex"], "mtu": link["mtu"], "master": link["master"], "addresses": addresses,
            "state": link["operstate"].as_str().unwrap().to_lowercase(), "rx_bytes": link["stats64"]["rx"]["bytes"],
            "tx_packets": link["stats64"]["tx"]["packets"], "tx_dropped": link["stats64"]["tx"]["dropped"],
        });
        assert_fields(ours, expected);
        if link["link_type"] == "ether" {
            assert_fields(ours, json!({"mac": link["address"], "driver": link["linkinfo"]["info_kind"]}));
        }
    }
    assert!(row(&result, "name", "lo")["rx_bytes"].as_u64() > Some(0));
}

#[test]
fn speed_is_taken_only_from_this_namespaces_sysfs() {
    enter_namespaces();
    sh("ip link add eth0 type veth peer name far; ip link set eth0 up; ip link set far up");
    let speed = || {
        call("list_network_interfaces", json!({"where": "name = eth0", "fields": "speed_mbps,driver"}))["rows"].take()
    };
    assert_eq!(speed(), json!([{"driver": "veth"}]));
    sh("mount -t sysfs sysfs /sys");
    assert_eq!(speed(), json!([{"speed_mbps": 10_000, "driver": "veth"}]));
}
