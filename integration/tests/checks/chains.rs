//! Chains of more than one certificate, and short lives. curl says which chains a client takes.

use super::servers::{self, Server};
use super::*;

/// Each is served from port 8440 on, with the others that the server sends.
const CHAINS: [(&str, &str); 10] = [
    ("whole", "middle"),
    ("whole", ""),
    ("whole", "middle lapsed-root crossed"),
    ("doomed", "brief"),
    ("orphan", "lapsed"),
    ("rootless", ""),
    ("last-of-root", ""),
    ("young", "middle"),
    ("due", "middle"),
    ("overdue", "middle"),
];

fn nginx() -> Server {
    servers::enter();
    servers::run(
        "make() { # name, issuer, days, age, whether it is an authority
           faketime -f -$4 openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -out $1.crt \
             -subj /CN=$1 -days $3 ${2:+-CA $2.crt -CAkey $2.key} -addext basicConstraints=critical,CA:$5 \
             -addext subjectAltName=DNS:localhost
         }
         make root '' 999 99d TRUE; make lapsed-root '' 50 99d TRUE; make ending-root '' 110 99d TRUE
         make middle root 999 99d TRUE; make brief root 2 1h TRUE; make lapsed root 50 99d TRUE
         faketime -f -99d openssl req -x509 -key root.key -out crossed.crt -subj /CN=root -days 50 -CA lapsed-root.crt -CAkey lapsed-root.key
         make whole middle 90 1h FALSE; make doomed brief 80 1h FALSE; make orphan lapsed 90 1h FALSE
         make rootless lapsed-root 90 1h FALSE; make last-of-root ending-root 90 1h FALSE
         make young middle 7 1h FALSE; make due middle 7 5d FALSE; make overdue middle 7 160h FALSE
         cat root.crt lapsed-root.crt ending-root.crt >trusted.pem",
    );
    let serve = |(at, (leaf, others)): (usize, &(&str, &str))| {
        servers::run(&format!("for name in {leaf} {others}; do cat $name.crt; done >{at}.chain"));
        format!(
            "server {{ listen {} ssl; ssl_certificate {at}.chain; ssl_certificate_key {leaf}.key; return 200; }}",
            8440 + at
        )
    };
    let sites: String = CHAINS.iter().enumerate().map(serve).collect();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary} {sites} }}"
    );
    std::fs::write("/mnt/work/nginx.conf", config).unwrap();
    let server = Server::start("nginx -p /mnt/work -c nginx.conf -e stderr", &servers::listening(8449));
    sh("mount -t tmpfs store /etc/ssl/certs; cp /mnt/work/trusted.pem /etc/ssl/certs/ca-certificates.crt");
    server
}

#[test]
fn a_chain_is_judged_by_the_hosts_store_and_by_the_soonest_end_of_what_is_used() {
    let _server = nginx();
    let ports = 8440..8440 + CHAINS.len();
    let targets: String = ports.clone().map(|port| format!("{{address: 'localhost:{port}', tls: true}}, ")).collect();
    let refused = ports.clone().filter(|port| !servers::works(&format!("curl -s https://localhost:{port}")));
    let refused: Vec<String> = refused.map(|port| format!("WARN localhost:{port} certificate")).collect();
    assert_eq!(refused.len(), 3, "{refused:?}");
    assert_eq!(check(&format!("tcp: {{targets: [{targets}]}}")).faults(), refused);

    let targets: String = ports.map(|port| format!("'localhost:{port}', ")).collect();
    let mut faults = vec![
        "BAD localhost:8443 expiry",
        "BAD localhost:8444 expiry",
        "BAD localhost:8445 expiry",
        "BAD localhost:8449 expiry",
        "WARN localhost:8441 chain",
        "WARN localhost:8446 expiry",
        "WARN localhost:8448 expiry",
    ];
    let report = check(&format!("certs: {{targets: [{targets}]}}"));
    report.assert_faults(&faults).assert_says("localhost:8441", "chain", "lacks an intermediate");
    let end = servers::run("date -ud \"$(openssl x509 -in brief.crt -noout -enddate | cut -d= -f2)\" +%FT%TZ");
    report.assert_says("localhost:8443", "expiry", &format!("CN=brief, in its chain, expires in 1.9 days, at {end}"));
    report.assert_says("localhost:8444", "expiry", "CN=lapsed, in its chain, expired");
    report.assert_says("localhost:8446", "expiry", "CN=ending-root").assert_says(
        "localhost:8447",
        "expiry",
        "lifetime is 7 days",
    );
    assert_near(&report.finding("localhost:8442", "expiry")["value"], 90.0, 0.2);

    faults.retain(|fault| !fault.ends_with("chain"));
    check(&format!("certs: {{verify_chain: false, targets: [{targets}]}}")).assert_faults(&faults);
    sh("rm /etc/ssl/certs/ca-certificates.crt");
    check("certs: {targets: ['localhost:8440']}").assert_says("localhost:8440", "chain", "trust store is empty");
}
