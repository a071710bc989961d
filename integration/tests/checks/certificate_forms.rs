//! Certificates of unusual forms. curl and psql say which ones a client takes.

use super::servers::{self, Server};
use super::*;

/// Each certificate, whether curl takes it, and why FleetMind does not.
const FORMS: [(&str, bool, &str); 19] = [
    ("version-1", true, ""),
    ("version-1-deep", true, ""),
    ("common-name", true, ""),
    ("marked", true, ""),
    ("pss-signed", true, ""),
    ("pss-key", true, ""),
    ("pss-bound-key", true, ""),
    ("p521-signed", true, ""),
    ("p521-key", true, ""),
    ("p521-forged", false, "signature in its chain"),
    ("pss-forged", false, "signature in its chain"),
    ("long-salt", true, "RSA-PSS with a salt"),
    ("ed448", true, "Ed448"),
    ("other-common-name", false, "not valid for name"),
    ("overruled-common-name", false, "not valid for name"),
    ("forged", false, "signature in its chain"),
    ("out-of-bounds", false, "may not issue"),
    ("by-a-leaf", false, "intermediate"),
    ("for-clients", false, "server authentication"),
];

fn make() {
    servers::enter();
    servers::run(
        "ec='ec -pkeyopt ec_paramgen_curve:P-256'; san=subjectAltName=DNS:localhost; pss='-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen'
         root() { openssl req -x509 -newkey $2 -nodes -keyout $1.key -out $1.crt -subj /CN=${3:-$1} -days 999; }
         issue() { # name, issuer, key, common name, extensions, options
           tr ' ' '\\n' <<<$5 >extensions
           openssl req -new -newkey $3 -nodes -keyout $1.key -subj /CN=$4 |
             openssl x509 -req -CA $2.crt -CAkey $2.key -days 90 -out $1.crt ${5:+-extfile extensions} ${6:-}
           cat $2.crt >>$1.crt; chmod 600 $1.key
         }
         root root \"$ec\"; root rsa rsa:2048; root pss rsa-pss; root edwards ed448
         wide='ec -pkeyopt ec_paramgen_curve:P-521'; root wide \"$wide\"; root false-wide \"$wide\" wide; root false-pss rsa-pss pss
         root impostor \"$ec\" root
         cat root.crt rsa.crt pss.crt edwards.crt wide.crt >trusted.pem
         issue middle root \"$ec\" middle basicConstraints=CA:TRUE
         issue bounded root \"$ec\" bounded 'basicConstraints=CA:TRUE nameConstraints=critical,permitted;DNS:lab.test'
         issue version-1 root \"$ec\" localhost ''
         issue version-1-deep middle \"$ec\" localhost ''
         issue common-name root \"$ec\" localhost basicConstraints=CA:FALSE
         issue marked root \"$ec\" marked \"$san basicConstraints=CA:TRUE\"
         issue pss-signed rsa \"$ec\" a $san \"$pss:digest\"
         issue pss-key pss rsa-pss a $san \"$pss:digest\"
         issue pss-bound-key root 'rsa-pss -pkeyopt rsa_pss_keygen_md:sha256 -pkeyopt rsa_pss_keygen_mgf1_md:sha256 -pkeyopt rsa_pss_keygen_saltlen:32' a $san
         issue p521-signed wide \"$ec\" a $san
         issue p521-key wide \"$wide\" a $san -sha512
         issue p521-forged false-wide \"$ec\" localhost ''
         issue pss-forged false-pss \"$ec\" localhost '' \"$pss:digest\"
         issue long-salt rsa \"$ec\" a $san \"$pss:max\"
         issue ed448 edwards \"$ec\" a $san
         issue other-common-name root \"$ec\" other.test ''
         issue overruled-common-name root \"$ec\" localhost subjectAltName=DNS:other.test
         issue forged impostor \"$ec\" localhost ''
         issue out-of-bounds bounded \"$ec\" db.other.test ''
         issue by-a-leaf other-common-name \"$ec\" localhost ''
         issue for-clients root \"$ec\" localhost extendedKeyUsage=clientAuth",
    );
}

#[test]
fn a_certificate_that_curl_takes_is_taken_or_else_the_cause_is_told_and_its_expiry_is_read() {
    make();
    let serve = |port: u16, name: &str, more: &str| {
        let line = format!(
            "openssl s_server -www -accept {port} -cert {name}.crt -cert_chain {name}.crt -key {name}.key {more}"
        );
        Server::start(&line, &servers::listening(port))
    };
    let _servers: Vec<Server> = (8440..).zip(FORMS).map(|(port, (name, ..))| serve(port, name, "")).collect();
    let urls: String = (8440..)
        .zip(FORMS)
        .map(|(port, (name, ..))| format!("{{name: {name}, url: 'https://localhost:{port}'}}, "))
        .collect();
    let addresses: String = (8440..).zip(FORMS).map(|(port, _)| format!("'localhost:{port}', ")).collect();
    let trust = "ca_cert: /mnt/work/trusted.pem";
    let report = check(&format!("http: {{{trust}, targets: [{urls}]}}, certs: {{{trust}, targets: [{addresses}]}}"));
    for (port, (name, curl_takes_it, cause)) in (8440..).zip(FORMS) {
        assert_eq!(
            servers::works(&format!("curl -s --cacert trusted.pem https://localhost:{port}")),
            curl_takes_it,
            "curl {name}"
        );
        let target = format!("localhost:{port}");
        assert_near(&report.finding(&target, "expiry")["value"], 90.0, 0.2);
        assert_eq!(
            report.faults().iter().any(|fault| fault.contains(&target)),
            !cause.is_empty(),
            "{name}: {:#}",
            report.0
        );
        match cause {
            "" => report.assert_says(name, "response", "200"),
            cause => report.assert_says(name, "certificate", cause),
        };
    }
    let _older = serve(8439, "version-1", "-tls1_2");
    check(&format!("http: {{{trust}, targets: ['https://localhost:8439']}}")).assert_faults(&[]);
}

/// PostgreSQL's manual makes its certificates so: of version 1, with the host in the common name alone.
#[test]
fn the_certificate_of_postgresqls_manual_is_verified_as_psql_verifies_it() {
    let _server = postgres_logins::server("hostssl all all all trust");
    servers::run(
        "openssl req -new -key good.key -subj /CN=localhost | openssl x509 -req -CA ca.pem -CAkey ca.key -days 90 >plain.crt
         cat plain.crt good.key >good.pem",
    );
    postgres::sql(5432, "SELECT pg_reload_conf()");
    wait_until("the reload", || {
        servers::works(
            "openssl s_client -starttls postgres -connect localhost:5432 </dev/null | grep -E 'subject=CN ?= ?localhost'",
        )
    });
    for (words, connects) in [
        ("host=localhost sslmode=verify-full sslrootcert=/mnt/work/ca.pem", true),
        ("host=127.0.0.1 sslmode=verify-ca sslrootcert=/mnt/work/ca.pem", true),
        ("host=127.0.0.1 sslmode=verify-full sslrootcert=/mnt/work/ca.pem", false),
        ("host=localhost sslmode=verify-full sslrootcert=/mnt/work/own.crt", false),
    ] {
        postgres_logins::agrees_with_psql(words, connects);
    }
}
