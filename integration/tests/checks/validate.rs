//! `validate`, against what a daemon does with the same file.

use super::*;

fn with_keys(text: &str) -> Config {
    let config = Config::of(text);
    for name in ["a", "b"] {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test";
        sh(&format!("cd {}; openssl {request} -keyout {name}.key -out {name}.pem 2>&1", config.0.root()));
    }
    config
}

#[test]
fn it_fails_where_a_daemon_does_and_names_the_key() {
    enter_namespaces();
    // With each, the key on the second line is at fault. The last says whether it would be on any host.
    for (text, key, is_portable_fault) in [
        ("tls_key: a.key\ntls_cert: absent.pem", "tls_cert", false),
        ("tls_cert: a.pem\ntls_key: absent.key", "tls_key", false),
        ("tls_cert: a.pem\ntls_key: b.key", "tls_key", false),
        // One path is a part of the other, and one file is named for both keys.
        ("tls_cert: a.pem\ntls_key: a.pe", "tls_key", false),
        ("tls_key: a.key\ntls_cert: a.key", "tls_cert", false),
        ("tls_cert: a.pem\ntls_key: a.pem", "tls_key", false),
        ("nats_cert: a.pem\nnats_key: b.key\nnats_url: 127.0.0.1", "nats_key", false),
        ("\ntls_cert: a.pem", "tls_cert", true),
        ("nats_url: 127.0.0.1\nnats_ca: absent.pem", "nats_ca", false),
        ("nats_url: 127.0.0.1\nnats_creds: a.pem", "nats_creds", false),
        ("nats_url: 127.0.0.1\nnats_key: a.key", "nats_key", true),
        ("nats_url: 127.0.0.1\njoin_url: 127.0.0.1:1", "join_url", true),
        ("fleet: true\nbind: 0.0.0.0", "bind", true),
        ("\nheartbeat_seconds: 60", "heartbeat_seconds", true),
        ("require_tls: true\nallow_plain_http: true", "allow_plain_http", true),
        ("\nbind: 192.0.2.1", "bind", false),
        ("\nuser: no-such-account", "user", false),
        ("\nhost_root: absent", "host_root", false),
    ] {
        let config = with_keys(text);
        fails(config.command().env("FLEETMIND_TOKEN", TOKEN).args(["--port=0", "--state-dir", config.0.root()]));
        let (status, said) = config.run(&["validate"]);
        assert!(status == 1 && said.contains("has 1 problem"), "{text}: {said}");
        assert_contains(said, &format!("line 2: `{key}` keeps a daemon from starting"));
        assert_eq!(config.run(&["validate", "--portable"]).0, i32::from(is_portable_fault), "{text}");
    }
}

#[test]
fn it_fails_where_the_file_leaves_a_daemon_no_token() {
    enter_namespaces();
    for (text, key) in [("state_dir: token/below", "state_dir"), ("state_dir: .\nbind: 0.0.0.0", "bind")] {
        let config = Config(Config::of(text).0.file("token", "short-word"));
        let command = || {
            let mut command = config.command();
            command.env_remove("FLEETMIND_STATE_DIR").current_dir(config.0.root());
            command
        };
        let validation = command().arg("validate").output().unwrap();
        assert_contains(String::from_utf8_lossy(&validation.stdout), &format!("`{key}` keeps a daemon from starting"));
        fails(command().arg("--port=0"));
    }
}

#[test]
fn it_fails_where_the_user_who_runs_it_could_not_start_a_daemon() {
    let place = scratch();
    sh(&format!(
        "cd {place}; mkdir -m 777 open full; mkdir -m 755 closed damaged; echo >damaged/token; ln -s absent dangling
         mount -t tmpfs -o size=4k none full; head -c 4096 /dev/zero >full/filler"
    ));
    for (text, cause, stops_root) in [
        ("state_dir: /proc/nope", "`state_dir` keeps a daemon from starting: /proc is on one of the kernel's", true),
        ("state_dir: /sys/nope", "no token can be stored", true),
        ("state_dir: /mnt/full/state", "full filesystem", true),
        ("state_dir: /mnt/dangling", "is no directory", true),
        ("state_dir: /mnt/damaged", "is not a usable token", true),
        ("state_dir: /mnt/closed/state", "this user may not write in /mnt/closed", false),
        ("state_dir: /mnt/open\nport: 80", "`port` keeps a daemon from starting: this user may not listen", false),
    ] {
        let config = Config::of(text);
        let with_config = |command: Command| {
            let mut command = config.given_to(command);
            command.env_remove("FLEETMIND_STATE_DIR");
            command
        };
        let validate = |command: Command| with_config(command).arg("validate").output().unwrap();
        fails(with_config(unprivileged()).arg("serve"));
        let said = String::from_utf8(validate(unprivileged()).stdout).unwrap();
        assert!(said.contains(cause) && said.contains("has 1 problem"), "{text}: {said}");
        succeeds(with_config(unprivileged()).args(["validate", "--portable"]));
        assert_eq!(validate(fleetmind()).status.success(), !stops_root, "{text}");
        if stops_root {
            fails(with_config(fleetmind()).arg("serve"));
        }
    }
    // This daemon holds its port, and has given up the privilege with which it took it.
    let config = Config::of("port: 80");
    let daemon = Daemon::spawn(config.command().env("FLEETMIND_TOKEN", TOKEN));
    assert_eq!(daemon.call("check_validate", json!({}))["problems"], json!([]));
    assert_eq!(config.run(&["validate"]).0, 0);
}

#[test]
fn it_passes_where_a_daemon_starts_with_the_flags_and_variables_that_it_has() {
    enter_namespaces();
    // A relative path starts at the file, wherever the daemon is started.
    let config = with_keys("tls_cert: a.pem\ntls_key: a.key");
    drop(config.daemon());
    assert_eq!(config.run(&["validate"]).0, 0);

    let config = Config::of("heartbeat_seconds: 60\nbind: 192.0.2.1");
    succeeds(
        config.command().env("FLEETMIND_EVICTION_SECONDS", "200").env("FLEETMIND_BIND", "127.0.0.1").arg("validate"),
    );
    let daemon = Daemon::spawn(config.command().env("FLEETMIND_TOKEN", TOKEN).args([
        "--port=0",
        "--eviction-seconds=200",
        "--bind=127.0.0.1",
    ]));
    assert_eq!(daemon.call("check_validate", json!({}))["problems"], json!([]));
    std::fs::write(config.0.path("config.yml"), "heartbeat_seconds: 60\nuser: no-such-account").unwrap();
    assert_fields(&daemon.call("check_validate", json!({})), json!({"valid": false, "problem_count": 1}));
}

#[test]
fn portable_skips_what_only_the_other_host_has_and_nothing_else() {
    let text = "include: [/absent/role.yml, '${ROLE}.yml']\ntls_cert: /absent.pem\ntls_key: ${KEY}\nstate_dir: ${STATE}\nretries: ${RETRIES}\nchecks:\n  \
        certs: {enabled: '${ON}', warn_days: '${DAYS}', ansible_inventory: /absent}\n  mysql:\n    targets:\n      \
        - {dsn: '${file:/absent}', name: a}\n      - ${DSN}\n      - {dsn: 'me@tcp(db)/', password_env: UNSET}\n";
    assert_eq!(Config::of(text).run(&["validate"]).0, 1);
    let validation = Config::of(text).json(&["validate", "--portable"]);
    assert_eq!(
        (&validation["problems"], validation["notes"].as_array().unwrap().len()),
        (&json!([]), 8),
        "{validation}"
    );

    for (right, wrong, line) in [
        ("name: a", "nmae: a", 10),
        ("me@tcp(db)/", "me@db", 12),
        ("${DAYS}", "${a b}", 7),
        ("warn_days", "warn_day", 7),
    ] {
        let validation = Config::of(text.replace(right, wrong)).json(&["validate", "--portable"]);
        assert_eq!(
            (&validation["problem_count"], &validation["problems"][0]["line"]),
            (&json!(1), &json!(line)),
            "{validation}"
        );
    }
}
