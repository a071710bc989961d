use std::collections::BTreeSet;
use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;

use crate::support::*;

/// Each TCP and UDP socket as ss prints it: protocol, state, queues and both ends.
fn as_ss_prints(result: &Value) -> BTreeSet<String> {
    let line = |row: &Value| {
        let end = |side: &str| match (row[format!("{side}_address")].as_str(), &row[format!("{side}_port")]) {
            (Some(address), port) if address.contains(':') => format!("[{address}]:{port}"),
            (Some(address), port) => format!("{address}:{port}"),
            (None, _) => "*".to_owned(),
        };
        let state = row["state"].as_str().unwrap().to_uppercase().replace('_', "-");
        let state = state.replace("ESTABLISHED", "ESTAB").replace("UNCONNECTED", "UNCONN");
        format!(
            "{} {state} {} {} {} {}",
            row["protocol"].as_str().unwrap(),
            row["recv_queue"],
            row["send_queue"],
            end("local"),
            end("remote")
        )
    };
    rows(result).iter().filter(|row| row["protocol"] != "unix").map(line).collect()
}

fn ss() -> BTreeSet<String> {
    sh("ss -Hnatu | awk '{ if ($6 ~ /\\*$/) $6 = \"*\"; print $1, $2, $3, $4, $5, $6 }'")
        .lines()
        .map(str::to_owned)
        .collect()
}

/// The other tests have network namespaces too.
fn in_own_namespace(mut arguments: Value) -> Value {
    let own = arguments["where"].take();
    let conditions = own.as_array().cloned().unwrap_or_else(|| Vec::from_iter(Some(own).filter(Value::is_string)));
    arguments["where"] = conditions.into_iter().chain([json!("network_namespace = null")]).collect();
    arguments
}

#[test]
fn tcp_and_udp_agree_with_ss_by_netlink_and_by_proc() {
    enter_namespaces();
    let mut open: Vec<OwnedFd> = Vec::new();
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let listener = TcpListener::bind(address).unwrap();
        let connect = || TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut unread, server) = (connect(), listener.accept().unwrap().0);
        unread.write_all(b"seven b").unwrap();
        let (half_closed, closed) = (connect(), listener.accept().unwrap().0);
        closed.shutdown(std::net::Shutdown::Both).unwrap();
        half_closed.shutdown(std::net::Shutdown::Both).unwrap();
        let unaccepted = connect();
        let udp = UdpSocket::bind(address).unwrap();
        udp.send_to(b"x", udp.local_addr().unwrap()).unwrap();
        open.extend([listener.into(), unread.into(), server.into(), unaccepted.into(), udp.into()]);
    }
    wait_until("the sockets to settle", || {
        sh("ss -Hnat | awk '$1 == \"TIME-WAIT\" || $1 == \"ESTAB\" && $3 > 0 {print $1}'") == "TIME-WAIT\nTIME-WAIT"
    });
    let by_netlink = call("list_sockets", in_own_namespace(all_fields()));
    assert_eq!(as_ss_prints(&by_netlink), ss());
    assert_eq!(ss().len(), 14);
    assert_eq!(
        column(&by_netlink, "state").as_array().unwrap()[..4],
        ["listen", "listen", "unconnected", "unconnected"]
    );

    let mut under_root = fleetmind();
    under_root.args(["--host-root", "/"]);
    let by_proc = call_with(under_root, "list_sockets", in_own_namespace(all_fields()));
    let but_listeners =
        |all: BTreeSet<String>| all.into_iter().filter(|line| !line.contains("LISTEN")).collect::<Vec<_>>();
    assert_eq!(but_listeners(as_ss_prints(&by_proc)), but_listeners(ss()));
}

#[test]
fn a_listener_that_sixteen_workers_share_is_one_row_with_all_of_them() {
    enter_namespaces();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let worker = |_| {
        Process::running("sleep", Command::new("sleep").arg("600").stdin(OwnedFd::from(listener.try_clone().unwrap())))
    };
    let workers: Vec<Process> = (0..16).map(worker).collect();
    drop(listener);
    let pids: BTreeSet<u64> = workers.iter().map(|worker| worker.pid().into()).collect();
    // Another test's child holds every descriptor of this process between its fork and its exec.
    let result = wait_for("the workers alone to hold it", || {
        Some(call("list_sockets", in_own_namespace(json!({"where": "protocol = tcp", "fields": "*"}))))
            .filter(|result| result["rows"][0]["holder_pids"].as_array().unwrap().len() == 16)
    });
    assert_eq!(result["matched"], 1);
    assert_fields(&result["rows"][0], json!({"pid": workers[0].pid(), "process": "sleep", "user": "root"}));
    assert_eq!(serde_json::from_value::<BTreeSet<u64>>(result["rows"][0]["holder_pids"].clone()).unwrap(), pids);
    let by_ss = sh("ss -Hnltp | grep -o 'pid=[0-9]*' | cut -d= -f2");
    assert!(by_ss.lines().map(|pid| pid.parse().unwrap()).collect::<BTreeSet<u64>>().is_superset(&pids));
}

#[test]
fn unix_sockets_have_their_paths_peers_and_queues() {
    let path = format!("{}/my app.sock", scratch());
    let listener = UnixListener::bind(&path).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(b"hidden\xff").unwrap()).unwrap();
    let (mut client, _server) = (UnixStream::connect(&path).unwrap(), listener.accept().unwrap());
    client.write_all(b"abc").unwrap();
    let result = call(
        "list_sockets",
        in_own_namespace(json!({"where": format!("holder_pids = {}", std::process::id()), "fields": "*"})),
    );
    assert_eq!(result["matched"], sh_json("ss -Hnax | wc -l"));
    assert_fields(row(&result, "local_address", "@hidden\u{fffd}"), json!({"state": "listen", "local_port": null}));
    assert_fields(
        row(&result, "recv_queue", 3),
        json!({"state": "established", "local_address": path, "user": "root"}),
    );
    assert!(row(&result, "remote_address", path)["send_queue"].as_u64() > Some(0));
}

#[test]
fn a_process_in_another_network_namespace_shows_its_own_sockets() {
    let holder = std::thread::spawn(|| {
        enter_namespaces();
        let listener = OwnedFd::from(TcpListener::bind("127.0.0.1:4242").unwrap());
        Process::running("sleep", Command::new("sleep").arg("600").stdin(listener))
    });
    let holder = holder.join().unwrap();
    assert_fields(
        &call("get_process", json!({"pid": holder.pid()}))["sockets"][0],
        json!({"state": "listen", "local_port": 4242}),
    );
}

#[test]
fn a_network_chooses_the_sockets_that_ss_chooses_by_it() {
    enter_namespaces();
    sh("ip addr add 10.9.0.1/16 dev lo; ip addr add 10.10.0.1/16 dev lo");
    let addresses = ["127.0.0.1", "127.0.0.53", "10.10.0.1", "10.9.0.1", "[::1]"];
    let _open = addresses.map(|address| TcpListener::bind(format!("{address}:80")).unwrap());
    let found = |condition: &str| {
        call("list_sockets", in_own_namespace(json!({"where": ["protocol = tcp", condition], "sort": "local_address"})))
    };
    for (network, for_ss) in [("127.0.0.0/8", "127.0.0.0/8"), ("10.8.0.0/15", "10.8.0.0/15"), ("0:0::1", "[::1]")] {
        for (sign, word) in [("=", ""), ("!=", "not")] {
            let expected =
                sh(&format!("ss -Hnlt '{word} src {for_ss}' | awk '{{print $4}}' | sed 's/:80$//; s/[][]//g'"));
            let ours = column(&found(&format!("local_address {sign} {network}")), "local_address");
            let ours: BTreeSet<String> = serde_json::from_value(ours).unwrap();
            assert_eq!(ours, expected.lines().map(str::to_owned).collect(), "{sign} {network}");
        }
    }
    let in_order = json!(["10.9.0.1", "10.10.0.1", "127.0.0.1", "127.0.0.53", "::1"]);
    assert_eq!(column(&found("local_port = 80"), "local_address"), in_order);
    assert_eq!(call("list_network_interfaces", json!({"where": "addresses = 10.0.0.0/8"}))["matched"], 1);
}

#[test]
fn a_listener_that_is_bound_to_an_interface_does_not_look_open_to_all() {
    enter_namespaces();
    let script = "import signal, socket
held = [socket.socket(), socket.socket()]
for each, address in zip(held, [('0.0.0.0', 81), ('127.0.0.1', 82)]):
    each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'lo')
    each.bind(address)
    each.listen()
signal.pause()";
    let _bound = Process::spawn(Command::new("python3").args(["-c", script]));
    let _open = TcpListener::bind("0.0.0.0:80").unwrap();
    wait_until("the listeners", || sh("ss -Hnlt").lines().count() == 3);
    assert_contains(sh("ss -Hnlt"), "0.0.0.0%lo:81");
    let all = call("list_sockets", in_own_namespace(json!({"where": "protocol = tcp", "fields": "*"})));
    assert_eq!(column(&all, "local_address"), json!(["0.0.0.0", "0.0.0.0%lo", "127.0.0.1"]));
    assert_eq!(column(&all, "interface"), json!([null, "lo", "lo"]));
    assert_eq!(
        column(&call("list_sockets", in_own_namespace(json!({"where": "local_address = 0.0.0.0"}))), "local_port"),
        json!([80])
    );
    let not_on_lo =
        call("list_sockets", in_own_namespace(json!({"where": ["protocol = tcp", "local_address != 127.0.0.1%lo"]})));
    assert_eq!(column(&not_on_lo, "local_port"), json!([80, 81]));
    let by_name = json!({"where": "local_address != localhost"}).to_string();
    assert_contains(fails(fleetmind().args(["call", "list_sockets", &by_name])), "loopback is 127.0.0.0/8 and ::1");

    let mut under_root = fleetmind();
    under_root.args(["--host-root", "/"]);
    assert_unavailable(&call_with(under_root, "list_sockets", json!({})), "bound to one interface", "/proc/net");
}
