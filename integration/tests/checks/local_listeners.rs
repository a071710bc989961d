//! `list_certificates` on real servers, with openssl as the oracle. Each test has a network of its own, so that the tool
//! meets no listener but the test's.

use std::net::TcpListener;

use super::servers::{self, Server};
use super::*;

/// Has `root` trusted, and makes `NAME.pem` with its key and its chain for each of these names.
fn enter(names: &str) {
    servers::enter();
    issue("root", "");
    issue("middle", "root");
    names.split(' ').for_each(|name| issue(name, "middle"));
    sh("mount -t tmpfs store /etc/ssl/certs; cp /mnt/work/root.crt /etc/ssl/certs/ca-certificates.crt");
}

fn issue(name: &str, issuer: &str) {
    let (is_leaf, signer) = (issuer == "middle", format!("-CA {issuer}.crt -CAkey {issuer}.key"));
    servers::run(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.crt -days 90 \
           -subj /CN={name} -addext subjectAltName=DNS:{name}.test -addext basicConstraints=CA:{} {}
         umask 077; cat {name}.crt {} {name}.key >{name}.pem",
        if is_leaf { "FALSE" } else { "TRUE" },
        if issuer.is_empty() { "" } else { &signer },
        if is_leaf { "middle.crt" } else { "" },
    ));
}

/// Call this only after [`enter`].
fn with_handshakes() -> Command {
    let mut command = fleetmind();
    command.env_remove("FLEETMIND_NO_LOCAL_HANDSHAKES");
    command
}

/// Only the rows of listeners, since other tests' processes name files too.
fn of_listeners() -> Value {
    json!({"where": "listener != null", "fields": ["*"], "limit": 100})
}

fn listed() -> Value {
    call_with(with_handshakes(), "list_certificates", of_listeners())
}

/// The fingerprint of the certificate that this command prints.
fn fingerprint(command: &str) -> String {
    let printed =
        servers::run(&format!("{{ {command} </dev/null || true; }} | openssl x509 -noout -fingerprint -sha256"));
    printed.split_once('=').unwrap().1.replace(':', "").to_lowercase()
}

fn nginx(http: &str, last_port: u16) -> Server {
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
    let config = format!("daemon off; pid nginx.pid; events {{}} http {{ access_log access.log; {temporary} {http} }}");
    std::fs::write("/mnt/work/nginx.conf", config).unwrap();
    let ready = format!("{} && pgrep -P $(cat nginx.pid)", servers::listening(last_port));
    Server::start("nginx -p /mnt/work -c nginx.conf -e error.log", &ready)
}

fn site(listen: &str, name: &str, file: &str) -> String {
    format!(
        "server {{ listen {listen}; server_name {name}.test; ssl_certificate {file}; ssl_certificate_key {name}.key; }}"
    )
}

/// How many connections this network has begun.
fn connections() -> u64 {
    sh("awk '/^Tcp: [0-9]/ { print $6 }' /proc/net/snmp").parse().unwrap()
}

#[test]
fn nginx_shows_each_site_a_missing_intermediate_and_a_renewal_that_was_not_loaded() {
    enter("shop blog bare mutual");
    let mutual = site("9445 ssl", "mutual", "mutual.pem")
        .replace('}', "ssl_verify_client on; ssl_client_certificate root.crt; }");
    let sites = [
        site("9443 ssl; listen [::]:9443 ssl", "shop", "shop.pem"),
        site("9443", "blog", "blog.pem"),
        site("9444 ssl", "bare", "bare.crt"),
    ];
    let server = nginx(&(sites.concat() + &mutual), 9445);
    let served =
        |name: &str, port: u16| fingerprint(&format!("openssl s_client -connect 127.0.0.1:{port} -servername {name}"));
    let result = listed();
    assert_eq!(rows(&result).len(), 4, "{result}");
    for (name, port) in [("shop.test", 9443), ("blog.test", 9443), ("bare.test", 9444), ("mutual.test", 9445)] {
        let verify =
            format!("openssl s_client -connect 127.0.0.1:{port} -servername {name} -verify_return_error </dev/null");
        let expected = json!({
            "listener": format!("0.0.0.0:{port}"), "names": [name], "used_by": ["nginx"], "fingerprint": served(name, port),
            "trusted": servers::works(&verify), "problem": (port == 9444).then_some("missing_intermediate"),
        });
        assert_fields(row(&result, "server_name", name), expected);
    }

    issue("blog", "middle");
    let (result, renewed) = (listed(), fingerprint("cat blog.crt"));
    let stale = json!({"server_name": "blog.test", "problem": "stale", "fingerprint": served("blog.test", 9443)});
    assert_fields(&rows(&result)[0], stale);
    assert_contains(rows(&result)[0]["detail"].as_str().unwrap(), "/mnt/work/blog.pem holds");
    server.0.signal(rustix::process::Signal::HUP);
    wait_until("the old worker to end", || {
        sh(&format!("pgrep -cP {}", server.0.pid())) == "1" && served("blog.test", 9443) == renewed
    });
    assert_fields(row(&listed(), "server_name", "blog.test"), json!({"problem": null, "fingerprint": renewed}));
    assert_eq!(servers::run("cat access.log; grep -v notice error.log || true"), "");
}

#[test]
fn postgresql_and_redis_are_asked_in_their_own_ways_and_log_nothing() {
    enter("db cache");
    servers::run(
        "initdb -D data -U admin --no-sync --no-locale; cp db.pem data/server.crt; cp db.pem data/server.key; echo ssl = on >>data/postgresql.conf",
    );
    let settings = "-c dynamic_shared_memory_type=mmap -c shared_buffers=8MB";
    let _database = Server::start(
        &format!("postgres -D data -k /mnt/work {settings} 2>data.log"),
        "pg_isready -h /mnt/work -U admin",
    );
    let config = "port 0\ntls-port 6380\ntls-cert-file /mnt/work/cache.pem\ntls-key-file cache.pem\ntls-auth-clients no\n\
        set-proc-title no\nlogfile redis.log";
    std::fs::write("/mnt/work/redis.conf", config).unwrap();
    let _cache = Server::start("redis-server /mnt/work/redis.conf", "grep Ready redis.log");
    let logs = servers::run("cat data.log redis.log");
    let result = listed();
    assert_eq!(servers::run("cat data.log redis.log"), logs);
    for (listener, service, flags) in
        [("127.0.0.1:5432", "postgresql", "5432 -starttls postgres"), ("0.0.0.0:6380", "redis", "6380")]
    {
        let oracle = fingerprint(&format!("openssl s_client -connect 127.0.0.1:{flags}"));
        let expected = json!({"used_by": [service], "fingerprint": oracle, "trusted": true, "problem": null});
        assert_fields(row(&result, "listener", listener), expected);
    }
    issue("db", "middle");
    servers::run("cp db.pem data/server.crt");
    let result = listed();
    assert_fields(&rows(&result)[0], json!({"listener": "127.0.0.1:5432", "problem": "stale"}));
    assert_contains(rows(&result)[0]["detail"].as_str().unwrap(), "/mnt/work/data/server.crt");
}

#[test]
fn a_listener_that_could_be_harmed_or_lead_elsewhere_gets_no_connection() {
    enter("shop");
    sh("sysctl -q net.ipv4.ip_nonlocal_bind=1");
    let sites = [site("192.0.2.50:9443 ssl", "shop", "shop.pem"), site("9444 ssl proxy_protocol", "shop", "shop.pem")];
    let _nginx = nginx(&(sites.concat() + "server { listen 8443; }"), 8443);
    let _one_shot = Server::start("socat TCP-LISTEN:443 /dev/null", &servers::listening(443));
    let narrow = "python3 -c 'import socket, time; s = socket.create_server((\"\", 993), backlog=1); time.sleep(99)'";
    let _narrow = Server::start(narrow, &servers::listening(993));
    let _printer = TcpListener::bind("127.0.0.1:9100").unwrap();
    let before = connections();
    let result = listed();
    assert_eq!((rows(&result).len(), connections()), (0, before), "{result}");
    for (port, why) in [
        ("443 (socat)", "can harm that program"),
        ("993 (python3)", "room for one connection"),
        ("8443 (nginx), 9100", "nothing shows that TLS starts there"),
        ("9443 (nginx)", "not this host's now"),
        ("9444 (nginx)", "a proxy's header"),
    ] {
        assert_unavailable(&result, port, why);
    }
}

#[test]
fn a_program_with_no_known_config_is_tried_for_its_port_or_its_arguments() {
    enter("shop api");
    sh("sysctl -q net.ipv6.conf.lo.disable_ipv6=1");
    let script = "import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[2])
port = int(sys.argv[3].rpartition(':')[2])
listener = socket.create_server(('::', port), family=socket.AF_INET6, dualstack_ipv6=True)
for _ in range(9):
    with context.wrap_socket(listener.accept()[0], server_side=True) as stream:
        print(len(stream.recv(9)), flush=True)";
    std::fs::write("/mnt/work/serve.py", script).unwrap();
    let start = |name: &str, last: &str, port| {
        let line = format!("python3 serve.py --cert /mnt/work/{name}.pem {last}:{port} >{name}.log");
        Server::start(&line, &servers::listening(port))
    };
    let _servers = [start("shop", "", 443), start("api", "--listen-urls=https://0.0.0.0", 2379)];
    // A renewal is known by its later start, which has whole seconds.
    let started = jiff::Timestamp::now().as_second();
    wait_until("another second", || jiff::Timestamp::now().as_second() > started);
    issue("api", "middle");
    let result = listed();
    assert_fields(
        row(&result, "listener", "[::]:443"),
        json!({"fingerprint": fingerprint("cat shop.crt"), "problem": null}),
    );
    assert_fields(row(&result, "listener", "[::]:2379"), json!({"problem": "stale", "used_by": ["python3"]}));
    wait_until("each to have got no data", || servers::run("cat shop.log api.log") == "0\n0");
}

#[test]
fn handshakes_are_shared_and_bounded_and_can_be_turned_off() {
    enter("shop");
    let _nginx = nginx(&site("9443 ssl", "shop", "shop.pem"), 9443);
    let before = connections();
    assert_unavailable(&call("list_certificates", of_listeners()), "listeners", "no_local_handshakes");
    let mut foreign = with_handshakes();
    foreign.args(["--host-root", "/proc/self/root"]);
    assert_unavailable(&call_with(foreign, "list_certificates", of_listeners()), "listeners", "--host-root");
    assert_eq!(connections(), before);

    // It never answers, and its port is enough for it to be tried.
    let silent = TcpListener::bind("127.0.0.1:443").unwrap();
    let daemon = Daemon::spawn(with_handshakes().env("FLEETMIND_TOKEN", TOKEN).args(["--port", "0"]));
    for _ in 0..3 {
        let result = daemon.call("list_certificates", of_listeners());
        assert_eq!(column(&result, "listener"), json!(["0.0.0.0:9443"]));
        assert_unavailable(&result, "127.0.0.1:443", "no answer in time");
    }
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().take(9).map_while(Result::ok).count(), 1);
}
