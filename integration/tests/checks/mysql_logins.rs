//! What a DSN says of TLS, and who is shown the password.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::mysql::{one, sql, start, start_mysql};
use super::servers::{self, REMOTE};
use super::*;

pub const MARIADB_TLS: &str =
    "--ssl-cert=/mnt/work/misnamed.crt --ssl-key=/mnt/work/misnamed.key --ssl-ca=/mnt/work/ca.pem";
pub const PLUGINS: &str = "--plugin-dir=/mnt/servers/usr/lib/mysql/plugin --plugin-load-add=auth_ed25519";

pub fn enter() {
    servers::enter();
    servers::certificates();
    servers::add_remote();
}

fn remote(user: &str, query: &str) -> Report {
    one(&format!("mysql://{user}:${{PW}}@{REMOTE}/?{query}"))
}

#[test]
fn tls_is_tried_unasked_and_each_drivers_words_for_it_are_honoured() {
    enter();
    let _servers = (start(3306, &format!("{MARIADB_TLS} {PLUGINS}")), start(3307, "--skip-ssl"));
    let create = |user: &str, how: &str| format!("CREATE USER {user} {how}; GRANT SLAVE MONITOR ON *.* TO {user};");
    let by_password = format!("IDENTIFIED BY '{PASSWORD}'");
    sql(3306, &create("secure", &format!("{by_password} REQUIRE SSL")));
    sql(3306, &create("mutual", &format!("{by_password} REQUIRE X509")));
    sql(3306, &create("signing", &format!("IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')")));
    [3306, 3307].into_iter().for_each(|port| drop(sql(port, &create("anyhow", &by_password))));

    let ca = "ssl-ca=/mnt/work/ca.pem";
    for query in ["", "useSSL=true", "ssl-mode=REQUIRED", ca, &format!("sslaccept=strict&{ca}")] {
        remote("secure", query).assert_faults(&[]);
    }
    remote("signing", "").assert_faults(&[]);
    remote("mutual", "ssl-cert=/mnt/work/good.crt&ssl-key=/mnt/work/good.key").assert_faults(&[]);
    remote("mutual", "").assert_says("db", "reachability", "refused the user");
    remote("secure", "useSSL=false").assert_says("db", "reachability", "refused the user");
    for query in ["sslaccept=strict", "useSSL=true&verifyServerCertificate=true", "ssl-ca=/mnt/work/own.crt"] {
        remote("secure", query).assert_says("db", "reachability", "not from a trusted authority");
    }
    let misnamed = |mode: &str| one(&format!("secure:${{PW}}@tcp(localhost)/?ssl-mode={mode}&{ca}"));
    misnamed("VERIFY_CA").assert_faults(&[]);
    misnamed("VERIFY_IDENTITY").assert_says("db", "reachability", "not valid for name");

    let without_tls = |query: &str| one(&format!("anyhow:${{PW}}@tcp({REMOTE}:3307)/?{query}"));
    for query in ["useSSL=true", "sslaccept=strict", ca] {
        without_tls(query).assert_says("db", "reachability", "offers no TLS");
    }
    assert!(!servers::works("grep 'Connect.*anyhow@' 3307.log"), "it logged in without TLS");
    without_tls("").assert_faults(&[]);

    one("anyhow:${PW}@unix(/mnt/work/3306.sock)/?tls=preferred").assert_faults(&[]);
    assert_contains(servers::run("grep 'Connect.*anyhow@' 3306.log"), "using Socket");
    one("secure:${PW}@unix(/mnt/work/3306.sock)/?tls=skip-verify").assert_faults(&[]);
    let (status, printed) = Config::only("", "mysql: {targets: ['me:${PW}@tcp(db)/?ssl-crl=/a']}").run(&["validate"]);
    assert!(status != 0 && printed.contains("ssl-crl is not supported"), "{printed}");
}

#[test]
fn pam_gets_a_password_only_if_its_server_is_local_verified_or_allowed() {
    enter();
    sh("mount -t tmpfs pam /etc/pam.d
        printf '%s\\n' 'auth required pam_exec.so expose_authtok quiet /usr/bin/tee /mnt/work/heard' \
          'auth required pam_permit.so' 'account required pam_permit.so' >/etc/pam.d/mysql");
    let _server =
        start(3306, &format!("{MARIADB_TLS} {PLUGINS} --plugin-load-add=auth_pam_v1 --pam-use-cleartext-plugin"));
    sql(3306, "CREATE USER clear IDENTIFIED VIA pam; GRANT SLAVE MONITOR ON *.* TO clear");
    let is_heard = |dsn: &str| {
        servers::run(": >heard");
        one(dsn);
        servers::run("cat heard").contains(PASSWORD)
    };
    let at_remote = |query: &str| format!("clear:${{PW}}@tcp({REMOTE})/?{query}");
    for query in ["", "tls=false", "tls=skip-verify", "tls=true", "allowPublicKeyRetrieval=true"] {
        assert!(!is_heard(&at_remote(query)), "{query}");
    }
    for query in ["ssl-ca=/mnt/work/ca.pem", "tls=false&allowCleartextPasswords=1", "enable-cleartext-plugin"] {
        assert!(is_heard(&at_remote(query)), "{query}");
    }
    assert!(is_heard("clear:${PW}@tcp(127.0.0.1)/?tls=false") && is_heard("clear:${PW}@unix(/mnt/work/3306.sock)/"));
    sh("echo 'auth required pam_exec.so expose_authtok quiet /bin/false' >/etc/pam.d/mysql");
    one(&at_remote("")).assert_says("db", "reachability", "allowCleartextPasswords=true");
}

#[test]
#[ignore = "needs MySQL itself: just test-mysql"]
fn mysql_fills_its_cache_of_passwords_only_if_it_is_local_verified_or_allowed() {
    enter();
    let _server = start_mysql("");
    servers::run(&format!("mariadb --no-defaults --comments -S 3306.sock -u root <{}", servers::grant("mysql")));
    let uncached = |check: &dyn Fn() -> Report| {
        sql(3306, "FLUSH PRIVILEGES");
        check()
    };
    for query in ["", "tls=false", "ssl-mode=REQUIRED"] {
        uncached(&|| remote("fleetmind", query)).assert_says("db", "reachability", "has not proved who it is");
    }
    for query in ["ssl-ca=/mnt/work/ca.pem", "allowPublicKeyRetrieval=true", "tls=false&get-server-public-key"] {
        uncached(&|| remote("fleetmind", query)).assert_faults(&[]).assert_says("db", "reachability", "version 9.");
    }
    for place in ["unix(/mnt/work/3306.sock)/", "tcp(127.0.0.1)/", "tcp(127.0.0.1)/?tls=false"] {
        uncached(&|| one(&format!("fleetmind:${{PW}}@{place}"))).assert_faults(&[]);
    }
    let trusting = format!("mysql: {{ca_cert: /mnt/work/ca.pem, targets: ['fleetmind:${{PW}}@tcp({REMOTE})/']}}");
    uncached(&|| check(&trusting)).assert_faults(&[]);
    // Once it is cached, a scramble is enough.
    remote("fleetmind", "").assert_faults(&[]);
    one(&format!("fleetmind:${{WRONG}}@tcp({REMOTE})/?ssl-ca=/mnt/work/ca.pem")).assert_says(
        "db",
        "reachability",
        "refused the user",
    );
    sql(3306, "CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT=9");
    remote("fleetmind", "").assert_says("db", "replication", "IO thread for 127.0.0.1:9 is stopped");
    assert_eq!(
        sql(3306, "SELECT sum(SUM_CONNECT_ERRORS + COUNT_HANDSHAKE_ERRORS) FROM performance_schema.host_cache"),
        "0"
    );
}

#[test]
fn rows_without_end_stop_at_the_cap() {
    enter_namespaces();
    let listener = TcpListener::bind("127.0.0.1:3306").unwrap();
    let server = std::thread::spawn(move || {
        let packet = |body: &[u8]| [&(body.len() as u32).to_le_bytes()[..], body].concat();
        let (mut stream, _) = listener.accept().unwrap();
        let greeting = [&b"\x0a8.0.0\0"[..], &[0; 13], &[0, 0x82], &[0; 29]].concat();
        for said in [greeting, vec![0; 7]] {
            stream.write_all(&packet(&said)).unwrap();
            assert!(stream.read(&mut [0; 512]).unwrap() > 0);
        }
        stream.write_all(&[packet(&[1]), packet(b"\0\0\0\0\x01n"), packet(&[0xfe])].concat()).unwrap();
        let row = packet(&[&[250][..], &[b'x'; 250]].concat()).repeat(4096);
        (0..64).take_while(|_| stream.write_all(&row).is_ok()).count()
    });
    one("me@tcp(127.0.0.1)/").assert_says("db", "reachability", "larger than 4 MiB");
    assert!(server.join().unwrap() < 64);
}
