//! certs, http and tcp, against nginx.

use super::servers::{self, Server};
use super::*;

const CERTIFICATES: [&str; 7] = ["good", "expiring", "urgent", "expired", "early", "misnamed", "own"];

/// Plain on 8080, each certificate from 8440 on, and 8450 for clients with a certificate.
fn nginx() -> Server {
    servers::enter();
    servers::certificates();
    let tls = |port: usize, name: &str, more: &str| {
        format!(
            "server {{ listen {port} ssl; ssl_certificate {name}.pem; ssl_certificate_key {name}.pem; {more} location / {{ return 200 secure; }} location /down {{ return 302 http://$host:8080/well?$args; }} }}"
        )
    };
    let secured: String = CERTIFICATES.iter().enumerate().map(|(at, name)| tls(8440 + at, name, "")).collect();
    let temporary: String =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log access.log; {temporary} root .; {secured} {}
         server {{ listen 8080;
           location /well {{ return 200 'all is well'; }}
           location /broken {{ return 503; }}
           location /moved {{ return 302 https://localhost:8440/; }}
           location /port {{ return 302 https://localhost:8440/other-origin; }}
           location /away {{ return 302 http://127.0.0.2:8080/elsewhere; }}
           location /loop {{ return 302 /loop; }}
           location /private {{ auth_basic lab; auth_basic_user_file users; }}
           location /packed {{ gzip_static always; }}
           location /brotli {{ add_header Content-Encoding br; return 200 opaque; }}
           location /slow {{ limit_rate 100; return 200 ok; }}
         }} }}",
        tls(8450, "good", "ssl_verify_client on; ssl_client_certificate ca.pem;")
    );
    std::fs::write("/mnt/work/nginx.conf", config).unwrap();
    servers::run(&format!(
        "echo 'me:{{PLAIN}}{PASSWORD}' >users; (seq 100000; echo needle) >large; gzip <large >packed.gz; echo hello >private"
    ));
    Server::start("nginx -p /mnt/work -c nginx.conf -e stderr", &servers::listening(8080))
}

#[test]
fn certificates_are_judged_by_their_dates_their_name_and_their_chain() {
    let server = nginx();
    let targets = (8440..8447).map(|port| format!("'localhost:{port}', ")).collect::<String>();
    let report = check(&format!("certs: {{verify_chain: false, targets: [{targets} 'localhost:8080']}}"));
    report.assert_faults(&[
        "ERROR localhost:8080 reachability",
        "BAD localhost:8442 expiry",
        "BAD localhost:8443 expiry",
        "BAD localhost:8444 expiry",
        "BAD localhost:8445 name",
        "WARN localhost:8441 expiry",
    ]);
    let end = servers::run("date -ud \"$(openssl x509 -in expiring.crt -noout -enddate | cut -d= -f2)\" +%FT%TZ");
    report.assert_says("localhost:8441", "expiry", &end).assert_says("localhost:8443", "expiry", "expired");
    report.assert_says("localhost:8444", "expiry", "not valid until").assert_says(
        "localhost:8445",
        "name",
        "other.test",
    );
    assert_near(&report.finding("localhost:8440", "expiry")["value"], 90.0, 0.2);

    let with = |keys: &str| check(&format!("certs: {{port: 8440, targets: [localhost, 'localhost:8446'], {keys}}}"));
    with("").assert_faults(&["WARN localhost:8440 chain", "WARN localhost:8446 chain"]);
    with("ca_cert: /mnt/work/ca.pem").assert_faults(&["WARN localhost:8446 chain"]);
    with("ca_cert: /mnt/work/own.crt, verify_chain: true").assert_faults(&["BAD localhost:8440 chain"]);
    let with = |keys: &str| with(&format!("verify_chain: false, {keys}"));
    with("server_name: other.test").assert_faults(&["BAD localhost:8440 name", "BAD localhost:8446 name"]);
    with("server_name: other.test, verify_name: false").assert_faults(&[]);
    with("warn_days: 100").assert_faults(&["WARN localhost:8440 expiry", "WARN localhost:8446 expiry"]);
    drop(server);
    let report = with("");
    report.assert_faults(&["ERROR localhost:8440 reachability", "ERROR localhost:8446 reachability"]);
    report.assert_says("localhost:8440", "reachability", "Connection refused");
}

#[test]
fn urls_are_judged_by_status_body_and_time() {
    let server = nginx();
    let targets = "
        {name: well, url: 'http://localhost:8080/well', expect_body: is well, max_latency_ms: 60000},
        {name: large, url: 'http://localhost:8080/large', expect_body: needle},
        {name: packed, url: 'http://localhost:8080/packed', expect_body: needle},
        {name: packed-without, url: 'http://localhost:8080/packed', expect_body: thread},
        {name: brotli, url: 'http://localhost:8080/brotli', expect_body: needle},
        {name: moved, url: 'http://localhost:8080/moved', expect_body: secure},
        {name: port, url: 'http://me:${PW}@localhost:8080/port'},
        {name: redirect, url: 'http://localhost:8080/away', expect_status: 302},
        'http://me:${PW}@localhost:8080/private?key=${PW}',
        {name: wrong-password, url: 'http://me:${WRONG}@localhost:8080/private'},
        {name: away, url: 'http://localhost:8080/away'},
        {name: body, url: 'http://localhost:8080/well', expect_body: is unwell},
        {name: broken, url: 'http://localhost:8080/broken'},
        {name: expired, url: 'https://localhost:8443/'},
        {name: loop, url: 'http://localhost:8080/loop'},
        {name: misnamed, url: 'https://localhost:8445/'},
        {name: slow, url: 'http://localhost:8080/slow', max_latency_ms: 100},
        {name: mutual, url: 'https://localhost:8450/'}";
    let files = "ca_cert: /mnt/work/ca.pem, client_cert: /mnt/work/good.crt, client_key: /mnt/work/good.key";
    let report = check(&format!("http: {{{files}, targets: [{}]}}", targets.replace('\n', "")));
    report.assert_faults(&[
        "ERROR brotli reachability",
        "BAD away response",
        "BAD body response",
        "BAD broken response",
        "BAD expired certificate",
        "BAD loop response",
        "BAD misnamed certificate",
        "BAD packed-without response",
        "BAD wrong-password response",
        "WARN slow response",
    ]);
    assert!(servers::works("curl -s --compressed localhost:8080/packed | grep needle"));
    assert!(!servers::works("curl -s localhost:8080/packed | grep -a needle"), "the body is not packed");
    report.assert_says("broken", "response", "503").assert_says("wrong-password", "response", "401");
    report.assert_says("http://localhost:8080/private", "response", "200");
    // The third field is the user of basic authentication.
    assert_eq!(servers::run("awk '/port|other-origin/ { print $3, $7 }' access.log"), "me /port\n- /other-origin");
    assert!(!servers::run("cat access.log").contains("elsewhere"), "a host that the config does not name was asked");

    // The second keeps its number, whichever aspects the two have.
    let namesakes = "{name: web, url: 'http://localhost:9/'}, {name: web, url: 'http://localhost:8080/broken'}";
    let config = Config::only("", &format!("http: {{targets: [{namesakes}]}}"));
    config.check().assert_faults(&["ERROR web reachability", "BAD web #2 response"]);
    assert_contains(config.run(&["validate"]).1, "targets called web apart only by their order");

    let mutual =
        |files: &str| check(&format!("http: {{{files} targets: [{{name: m, url: 'https://localhost:8450/'}}]}}"));
    mutual("ca_cert: /mnt/work/ca.pem,").assert_faults(&["BAD m response"]);
    mutual("").assert_says("m", "certificate", "not from a trusted authority");
    mutual("ca_cert: /mnt/work/none,").assert_faults(&["ERROR m reachability"]).assert_says(
        "m",
        "reachability",
        "/mnt/work/none",
    );
    drop(server);
    mutual("").assert_faults(&["ERROR m reachability"]);
}

#[test]
fn credentials_cross_a_network_only_in_tls_unless_the_target_allows_it() {
    let _server = nginx();
    servers::add_remote();
    let one = |url: &str, keys: &str| {
        let url = url.replace("REMOTE", servers::REMOTE);
        check(&format!("http: {{ca_cert: /mnt/work/ca.pem, targets: [{{name: web, url: '{url}', {keys}}}]}}"))
    };
    let in_clear = [
        "http://me:${PW}@REMOTE:8080/private",
        "http://${PW}@REMOTE:8080/well",
        "http://REMOTE:8080/well?page=1&api_key=${PW}",
        "https://REMOTE:8445/down?token=${PW}",
    ];
    for url in in_clear {
        let remedy = "or give the target `allow_cleartext_password: true` to send them so";
        one(url, "").assert_faults(&["ERROR web reachability"]).assert_says("web", "reachability", remedy);
    }
    assert_eq!(servers::run("awk '{ print $7 }' access.log"), format!("/down?token={PASSWORD}"));
    for url in in_clear {
        one(url, "allow_cleartext_password: true").assert_faults(&[]);
    }
    for url in [
        "http://REMOTE:8080/well?page=1",
        "https://me:${PW}@REMOTE:8445/?token=${PW}",
        "https://me:${PW}@REMOTE:8445/down",
    ] {
        one(url, "").assert_faults(&[]);
    }
    // The third field is the user of basic authentication.
    assert_eq!(servers::run("tail -n 2 access.log | awk '{ print $3, $7 }'"), "me /down\n- /well?");
}

#[test]
fn ports_are_judged_by_connection_tls_and_greeting() {
    let _server = nginx();
    let greeter = std::net::TcpListener::bind("127.0.0.1:2222").unwrap();
    let greet = move || {
        let greeted = greeter.incoming().take(2).map(Result::unwrap);
        greeted
            .inspect(|mut stream| std::io::Write::write_all(&mut stream, b"SSH-2.0-lab\x1b[2J\r\n").unwrap())
            .collect::<Vec<_>>()
    };
    let greeting = std::thread::spawn(greet);
    let targets = "'localhost:8080', {name: tls, address: 'localhost:8446', tls: true}, {name: plain, address: 'localhost:8080', tls: true}, \
        {name: ssh, address: '127.0.0.1:2222', expect_banner: SSH-2.0}, {name: smtp, address: '127.0.0.1:2222', expect_banner: ESMTP}, \
        {name: stopped, address: '127.0.0.1:9'}, {name: nameless, address: 'nowhere.test:1'}";
    let report = Config::only("timeout_seconds: 8", &format!("tcp: {{targets: [{targets}]}}")).check();
    report.assert_faults(&[
        "ERROR nameless reachability",
        "ERROR plain reachability",
        "ERROR stopped reachability",
        "BAD smtp banner",
        "WARN tls certificate",
    ]);
    report.assert_says("smtp", "banner", "SSH-2.0-lab");
    greeting.join().unwrap();
    let targets = "{address: 'localhost:8440', tls: true}, {address: 'localhost:8446', tls: true}";
    let with = |keys: &str| check(&format!("tcp: {{ca_cert: /mnt/work/ca.pem, targets: [{targets}], {keys}}}"));
    with("").assert_faults(&["WARN localhost:8446 certificate"]);
    with("verify_chain: true").assert_faults(&["BAD localhost:8446 certificate"]);
    with("verify_chain: false").assert_faults(&[]);
}
