//! Logging in to a NATS broker, in each way that it can ask.

use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use nkeys::KeyPair;

use crate::support::*;

const PASSWORD: &str = "Swordfish-7";

fn assert_works(link: &Link, prepare: impl Fn(&mut Command)) {
    let [a, b, c] = link.fleet(|_, command| prepare(command));
    a.assert_missing(3, 10.0, &[]);
    // The broker's own notice must get through as well.
    drop(c);
    b.assert_missing(3, 10.0, &[("c", "not connected to the broker")]);
    assert!(!a.log().contains("WARN") && !a.log().contains(PASSWORD), "{}", a.log());
}

#[track_caller]
fn assert_refused(command: &mut Command, why: &str) {
    let node = Daemon::spawn(command.args(["--log-level", "debug"]).args(QUICK));
    wait_until(why, || node.roster()["unavailable"].to_string().contains(why));
    assert!(!node.log().contains(PASSWORD) && !node.roster().to_string().contains(PASSWORD));
}

fn certificates() -> Tree {
    let tree = Tree::new();
    sh(&format!(
        "cd {}; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; $new -subj /CN=ca -keyout ca.key -out ca.pem 2>&1
         $new -subj /CN=any -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
           -keyout broker.key -out broker.pem 2>&1; chmod 755 .; chmod 644 *",
        tree.root()
    ));
    tree
}

#[test]
fn the_manuals_config_works_and_a_wrong_password_or_authority_is_named() {
    enter_namespaces();
    let (_, rest) = include_str!("../../../docs/nats.md").split_once("```text\n# nats-server.conf").unwrap();
    let (config, files) = (rest.split_once("```").unwrap().0.replace("CHANGE_ME", PASSWORD), certificates());
    let authority = files.path("ca.pem");
    let link = Link::Nats(Broker::start_in(files, 4222, &config));
    let url = |password: &str| format!("tls://fleetmind:{password}@127.0.0.1");
    assert_works(&link, |command| {
        _ = command.env("FLEETMIND_NATS_URL", url(PASSWORD)).env("FLEETMIND_NATS_CA", &authority)
    });
    assert_refused(link.node("x", None).env("FLEETMIND_NATS_URL", url(PASSWORD)), "UnknownIssuer");
    let wrong = url(&format!("not-{PASSWORD}"));
    assert_refused(
        link.node("x", None).env("FLEETMIND_NATS_URL", wrong).env("FLEETMIND_NATS_CA", &authority),
        "authorization",
    );
}

#[test]
fn a_password_goes_to_a_broker_on_another_machine_only_in_tls_unless_allowed() {
    let link = Link::nats(&format!("authorization: {{user: fleetmind, password: \"{PASSWORD}\"}}"));
    sh("ip addr add 192.0.2.10/32 dev lo; mount -t tmpfs none /run");
    let _capture =
        Process::spawn(&mut shell("exec tcpdump -Z root --immediate-mode -U -i lo -w /run/wire port 4222 2>/run/log"));
    wait_until("tcpdump", || sh("cat /run/log || true").contains("listening"));
    let has_crossed = |text: &str| sh(&format!("grep -ac '{text}' /run/wire || true")) != "0";
    let url = format!("nats://fleetmind:{PASSWORD}@192.0.2.10");
    assert_refused(link.node("x", None).env("FLEETMIND_NATS_URL", &url), "--nats-allow-cleartext-password");
    wait_until("the broker's greeting", || has_crossed("auth_required"));
    assert!(!has_crossed(PASSWORD));
    assert_works(&link, |command| _ = command.env("FLEETMIND_NATS_URL", &url).arg("--nats-allow-cleartext-password"));
    wait_until("the password", || has_crossed(PASSWORD));
}

#[test]
fn a_client_certificate_and_an_nkey_seed_log_in() {
    enter_namespaces();
    let user = KeyPair::new_user();
    let files = certificates().file("seed", format!("\u{feff}{}\r\n", user.seed().unwrap()));
    let paths = [("CA", "ca.pem"), ("CERT", "broker.pem"), ("KEY", "broker.key"), ("CREDS", "seed")];
    let settings = paths.map(|(name, file)| (format!("FLEETMIND_NATS_{name}"), files.path(file)));
    let tls = "tls: {cert_file: broker.pem, key_file: broker.key, ca_file: ca.pem, verify: true}";
    let config = format!("{tls}\nauthorization: {{users: [{{nkey: {}}}]}}", user.public_key());
    assert_works(&Link::Nats(Broker::start_in(files, 4222, &config)), |command| _ = command.envs(settings.clone()));
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let expires = claims.as_object_mut().unwrap().remove("exp").unwrap_or(0.into());
    let claims = json!({"iat": 1, "exp": expires, "iss": issuer.public_key(), "sub": subject.public_key(), "name": "test", "nats": claims});
    let signed =
        [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

/// A broker that takes the users of this account.
fn broker_for(account: &KeyPair) -> Link {
    let operator = KeyPair::new_operator();
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "wildcards": true});
    Link::nats(&format!(
        "operator: {}\nresolver: MEMORY\nresolver_preload: {{{}: {}}}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        account.public_key(),
        jwt(&operator, account, json!({"type": "account", "limits": limits})),
    ))
}

/// The credentials file of a new user, as an editor on Windows would save it. An expiry of 0 is none.
fn credentials(account: &KeyPair, expires: i64) -> String {
    let user = KeyPair::new_user();
    let block = |name: &str, text: String| format!("-----BEGIN {name}-----\r\n{text}\r\n------END {name}------");
    let own = jwt(account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1, "exp": expires}));
    format!("\u{feff}{}\r\n\r\n{}", block("NATS USER JWT", own), block("USER NKEY SEED", user.seed().unwrap()))
}

#[test]
fn renewed_credentials_are_used_when_the_first_expire() {
    let account = KeyPair::new_account();
    let link = broker_for(&account);
    let files = Tree::new().file("user.creds", credentials(&account, 0));
    let start = |name: &str| {
        Daemon::spawn(link.node(name, None).args(QUICK).env("FLEETMIND_NATS_CREDS", files.path("user.creds")))
    };
    let write = |text: String| std::fs::write(files.path("user.creds"), text).unwrap();
    let connections = |node: &Daemon| node.log().matches("connected to the NATS broker").count();
    let a = start("a");
    wait_until("a connection", || connections(&a) == 1);
    write(credentials(&account, jiff::Timestamp::now().as_second() + 3));
    let c = start("c");
    wait_until("a refusal", || c.log().contains("authorization violation"));
    write("half a fi".into());
    wait_until("the warning", || c.log().contains("logging in with the earlier ones"));
    let before = connections(&c);
    write(credentials(&account, 0));
    wait_until("a new connection", || connections(&c) > before);
    wait_until("its answer", || a.ask(json!({"tool": "system_info"}))["answered"] == 2);
}

#[test]
fn a_node_answers_again_after_its_subscriptions_were_refused_for_a_while() {
    let config = |denied: &str| {
        format!(
            "authorization: {{users: [{{user: me, password: x, permissions: {{subscribe: {{deny: '{denied}'}}}}}}]}}"
        )
    };
    let link = Link::nats(&config("other"));
    let Link::Nats(broker) = &link else { unreachable!() };
    let [a, b] = link.fleet(|_, command| _ = command.args(QUICK).env("FLEETMIND_NATS_URL", "me:x@127.0.0.1"));
    broker.reload(&config(">"));
    wait_until("the refusals", || {
        [&a, &b].iter().all(|node| node.log().contains("Permissions Violation for Subscription"))
    });
    // This one is refused from its start.
    let c = Daemon::spawn(link.node("c", Some(&a)).args(QUICK).env("FLEETMIND_NATS_URL", "me:x@127.0.0.1"));
    wait_until("its refusal", || c.log().contains("Permissions Violation for Subscription"));
    broker.reload(&config("other"));
    for node in [&a, &b, &c] {
        wait_until("every answer", || node.ask(json!({"tool": "system_info", "timeout_seconds": 2}))["answered"] == 3);
    }
}

/// Debian's broker is too old for `handshake_first`. A proxy that ends TLS before it looks the same to a client.
/// Like the broker, it hangs up if TLS has not begun within `seconds`.
fn with_tls_first(files: &Tree, port: u16, seconds: u64) -> impl Drop + use<> {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    let config = rustls::ServerConfig::builder_with_provider(fleetmind_actors::mesh::crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(files.path("broker.pem")).unwrap()],
            PrivateKeyDer::from_pem_file(files.path("broker.key")).unwrap(),
        );
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let listener = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let handshake = tokio::time::timeout(std::time::Duration::from_secs(seconds), acceptor.accept(client));
                tokio::spawn(async move {
                    let mut client = handshake.await??;
                    let mut broker = tokio::net::TcpStream::connect("127.0.0.1:4222").await?;
                    tokio::io::copy_bidirectional(&mut client, &mut broker).await
                });
            }
        });
        drop(stopped.await);
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    stop
}

#[test]
fn a_broker_that_waits_for_tls_to_begin_needs_no_setting() {
    let (link, files) = (Link::nats(""), certificates());
    // The first gives up before the node does, and the second after.
    let _proxies = [with_tls_first(&files, 4443, 2), with_tls_first(&files, 4444, 60)];
    let url = "tls://127.0.0.1:4443";
    let untrusting = Daemon::spawn(link.node("x", None).args(QUICK).env("FLEETMIND_NATS_URL", "tls://127.0.0.1:4444"));
    let [a, _b] = link.fleet(|_, command| {
        command.args(QUICK).env("FLEETMIND_NATS_URL", url).env("FLEETMIND_NATS_CA", files.path("ca.pem"));
    });
    a.assert_missing(2, 10.0, &[]);
    wait_until("the true cause", || untrusting.roster()["unavailable"].to_string().contains("UnknownIssuer"));
}

#[test]
fn a_credentials_file_logs_in_however_it_was_saved() {
    let account = KeyPair::new_account();
    let link = broker_for(&account);
    let files = Tree::new().file("user.creds", credentials(&account, 0));
    assert_works(&link, |command| _ = command.env("FLEETMIND_NATS_CREDS", files.path("user.creds")));
    assert_refused(&mut link.node("x", None), "authorization");
}

#[test]
fn a_login_that_may_not_publish_is_named_with_the_brokers_words() {
    let link = Link::nats("authorization: {users: [{user: mute, password: x, permissions: {publish: {deny: '>'}}}]}");
    assert_refused(link.node("x", None).env("FLEETMIND_NATS_URL", "mute:x@127.0.0.1"), "Permissions Violation");
}

#[test]
fn mistakes_in_the_settings_stop_the_start_and_show_no_password() {
    enter_namespaces();
    let files = Tree::new().file("junk", "junk").file("bad.seed", "SUNOTASEED");
    let junk = format!("{}/junk", files.root());
    for (flags, advice) in [
        ("--join-url=a:1".to_owned(), "not both"),
        (format!("--nats-url=http://me:{PASSWORD}@b"), "nats://"),
        (format!("--nats-url=nats://me:{PASSWORD},2@b"), "%2C"),
        (format!("--nats-url=nats://{PASSWORD}@b/path"), "nats://"),
        (format!("--nats-creds={junk}"), "cannot parse"),
        (format!("--nats-creds={}/bad.seed", files.root()), "seed"),
        (format!("--nats-ca={junk}"), "PEM"),
        (format!("--nats-ca={junk}.absent"), "junk.absent"),
        (format!("--nats-key={junk}"), "go together"),
    ] {
        let said = fails(fleetmind().env("FLEETMIND_TOKEN", TOKEN).args(["--nats-url=127.0.0.1", &flags]));
        assert!(said.contains(advice) && !said.contains(PASSWORD), "{said}");
    }
    assert_contains(fails(fleetmind().env("FLEETMIND_TOKEN", "short").arg("--nats-url=127.0.0.1")), "16 characters");
}
