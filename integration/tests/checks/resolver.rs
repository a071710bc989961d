//! How targets' names are looked up and dialled, against getent and curl.

use std::net::{TcpListener, UdpSocket};
use std::time::Duration;

use super::names_and_time::dnsmasq;
use super::servers::{self, Server};
use super::*;

fn reaches(name: &str) -> bool {
    check(&format!("tcp: {{targets: ['{name}:8080']}}")).faults().is_empty()
}

/// A name server on 127.0.0.1 that is slow to pass on the answers of the one on port 5301.
fn slow_name_server() {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    std::thread::spawn(move || {
        let (behind, mut packet) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 1500]);
        for _ in 0..500 {
            let Ok((length, client)) = socket.recv_from(&mut packet) else { return };
            behind.send_to(&packet[..length], "127.0.0.1:5301").unwrap();
            let length = behind.recv(&mut packet).unwrap();
            std::thread::sleep(Duration::from_millis(50));
            socket.send_to(&packet[..length], client).unwrap();
        }
    });
}

#[test]
fn name_servers_are_asked_in_the_order_of_resolv_conf() {
    servers::enter();
    let _first = dnsmasq(5301, "-a 127.0.0.1 --local=/lab.test/ --host-record=inner.lab.test,127.0.0.9");
    slow_name_server();
    let zone = "--local=/test/ --host-record=outer.lab.test,127.0.0.9 --host-record=far.other.test,127.0.0.9";
    let line =
        format!("dnsmasq -k -C /dev/null --pid-file= --no-resolv --no-hosts --bind-interfaces -a 127.0.0.2 {zone}");
    let _fallback = Server::start(&line, "[[ $(ss -Hlnu src 127.0.0.2:53) ]]");
    let _silent = UdpSocket::bind("127.0.0.3:53").unwrap();
    let _service = TcpListener::bind("127.0.0.9:8080").unwrap();
    let agrees = |name: &str, is_found: bool| {
        assert_eq!(servers::works(&format!("getent ahosts {name}")), is_found, "getent {name}");
        assert_eq!(reaches(name), is_found, "{name}");
    };
    sh(
        "printf 'nameserver 127.0.0.%s\\n' 1 2 >/mnt/resolv.conf; echo search none.lab.test lab.test >>/mnt/resolv.conf",
    );
    // The first server denies `outer`, and refuses to answer for `far`.
    for (name, is_found) in
        [("inner.lab.test", true), ("inner", true), ("outer.lab.test", false), ("far.other.test", true)]
    {
        agrees(name, is_found);
    }
    sh("printf 'nameserver 127.0.0.%s\\n' 3 4 2 >/mnt/resolv.conf; echo options timeout:1 >>/mnt/resolv.conf");
    agrees("outer.lab.test", true);
}

#[test]
fn a_name_is_reached_at_whichever_of_its_addresses_answers() {
    servers::enter();
    let _names = dnsmasq(
        53,
        "-a 127.0.0.1 --local=/lab.test/ --host-record=both.lab.test,127.0.0.9,::1 --host-record=pinned.lab.test,::1",
    );
    sh("echo '127.0.0.9 pinned.lab.test' >/mnt/hosts; mount --bind /mnt/hosts /etc/hosts");
    let _service =
        Server::start("socat TCP6-LISTEN:8080,bind=[::1],fork EXEC:'echo HTTP/1.0 200 OK'", &servers::listening(8080));
    for (name, is_reached) in [("both.lab.test", true), ("pinned.lab.test", false)] {
        assert_eq!(
            servers::run(&format!("curl -sv {name}:8080 2>&1 || true")).contains("Connected to"),
            is_reached,
            "curl {name}"
        );
        assert_eq!(reaches(name), is_reached, "{name}");
    }
}
