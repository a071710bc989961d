//! The config's `files`.

use std::fs;
use std::process::Command;

use super::*;

fn host() -> Tree {
    Tree::new()
        .files("etc", "open.conf=port = 1|closed.conf=port = 2|shadow=a|shop/a.conf=port = 3")
        .files("opt/shop", "a.yml=port: 4|deeper/b.yml=port: 5|logs/a.txt=started")
        .mode("etc/closed.conf", 0o600)
}

fn configured(tree: &Tree, config: &str) -> Command {
    fs::write(tree.path("config.yml"), format!("check_interval_seconds: 0\n{config}")).unwrap();
    let mut command = tree.under(fleetmind());
    command.env("FLEETMIND_CONFIG", tree.path("config.yml"));
    command
}

#[track_caller]
fn read(tree: &Tree, config: &str, path: &str) -> Value {
    call_with(configured(tree, config), "read_file", json!({"path": path}))
}

#[test]
fn allow_waives_the_place_and_the_mode_and_deny_wins() {
    let tree = host();
    let refused = read(&tree, "", "/etc/closed.conf");
    assert_fields(&refused["unavailable"][0], json!({"kind": "forbidden", "what": "/etc/closed.conf"}));
    assert_contains(refused["unavailable"][0]["fix"].as_str().unwrap(), "add /etc/closed.conf to `files.allow`");
    let config = "files: {allow: [/etc, '/opt/shop/*.yml', /opt/shop/logs], deny: [/etc/shop]}";
    assert_eq!(read(&tree, config, "/etc/closed.conf")["text"], "port = 2\n");
    assert_eq!(read(&tree, config, "/opt/shop/a.yml")["text"], "port: 4\n");
    assert_eq!(read(&tree, config, "/opt/shop/logs/a.txt")["kind"], "other_log");
    assert_refused(&read(&tree, config, "/opt/shop/deeper/b.yml"), "outside the readable set");
    assert_refused(&read(&tree, config, "/etc/shadow"), "never read");
    assert_refused(&read(&tree, config, "/etc/shop/a.conf"), "`files.deny` rules it out");
}

#[test]
fn a_link_neither_escapes_deny_nor_stretches_allow() {
    let tree = host().link("etc/alias", "shop").link("etc/other", "shop/a.conf").link("opt/shop/c.yml", "deeper/b.yml");
    for config in ["files: {deny: /etc/shop}", "files: {deny: '/etc/alias/*.conf'}", "files: {deny: '**/a.conf'}"] {
        for path in ["/etc/shop/a.conf", "/etc/alias/a.conf", "/etc/other"] {
            assert_refused(&read(&tree, config, path), "`files.deny` rules it out");
        }
    }
    assert_refused(&read(&tree, "files: {allow: '/opt/shop/*.yml'}", "/opt/shop/c.yml"), "outside the readable set");
}

#[test]
fn included_files_add_to_the_lists_and_are_themselves_never_read() {
    let tree = host().file("etc/more.yml", "files: {deny: [/etc/shop]}").file("etc/role", "web");
    let config = "include: etc/more.yml\nlabels: {role: '${file:etc/role}'}\nfiles: {deny: [/etc/open.conf]}";
    for (path, why) in
        [("shop/a.conf", "deny"), ("open.conf", "deny"), ("more.yml", "own config"), ("role", "own config")]
    {
        assert_refused(&read(&tree, config, &format!("/etc/{path}")), why);
    }
}

#[test]
fn the_switch_holds_for_call_for_mcp_and_for_serve() {
    let (tree, off, arguments) = (host(), "files: {enabled: false}", json!({"path": "/etc/open.conf"}));
    assert_refused(&read(&tree, off, "/etc/open.conf"), "turned off");
    let mut session = Session::of(configured(&tree, off).arg("mcp"));
    session.send(call_request("read_file", arguments.clone()).to_string());
    assert_contains(session.reply().to_string(), "turned off");
    let daemon = Daemon::spawn(configured(&tree, off).env("FLEETMIND_TOKEN", TOKEN).args(["--port", "0"]));
    assert_refused(&daemon.call("read_file", arguments), "turned off");
}

#[test]
fn mcp_goes_on_despite_a_broken_config_but_gives_no_file() {
    let tree = host();
    for broken in ["files: {deny: [a]}", "file: {enabled: false}", "files: {deny: [/etc"] {
        let mut session = Session::of(configured(&tree, broken).arg("mcp"));
        session.send(call_request("read_file", json!({"path": "/etc/open.conf"})).to_string());
        assert_contains(session.reply().to_string(), "could not be taken up");
    }
}

#[test]
fn a_reload_takes_up_the_keys_and_one_that_fails_closes_every_file() {
    let tree = host();
    let daemon = Daemon::spawn(configured(&tree, "").env("FLEETMIND_TOKEN", TOKEN).args(["--port", "0"]));
    let after = |config: &str| {
        configured(&tree, config);
        daemon.reload();
        daemon.call("read_file", json!({"path": "/etc/open.conf"}))
    };
    let bad_certificate = "tls_cert: /none\ntls_key: /none";
    assert_refused(&after("files: {deny: /etc}"), "`files.deny`");
    assert_refused(&after("files: {enabled: no}"), "turned off");
    for broken in
        ["files: {deny: [/etc", "file: {enabled: false}", &format!("files: {{deny: /opt}}\n{bad_certificate}")]
    {
        assert_eq!(after("")["text"], "port = 1\n");
        assert_refused(&after(broken), "could not be taken up");
    }
    assert_contains(daemon.log(), "no file's contents are given out until a reload succeeds");
    after("");
    assert_eq!(after(bad_certificate)["text"], "port = 1\n");
}

#[test]
fn a_mistake_in_the_keys_stops_call_and_serve_and_names_its_line() {
    let tree = host();
    for (config, message) in [
        ("files: off", "takes the keys"),
        ("files: {enable: false}", "did you mean `enabled`"),
        ("files: {enabled: maybe}", "takes true or false"),
        ("files: {enabled: }", "takes true or false"),
        ("files: {deny: ['*.pem']}", "item 1: it must start with /, or with **/"),
        ("files: {deny: [/a, '/b/[c']}", "item 2: not a glob"),
        ("files: {deny: [/etc/../opt]}", "would match nothing"),
        ("files: {deny: ['${UNSET}']}", "UNSET is not set"),
    ] {
        let said = fails(configured(&tree, config).args(["call", "read_file", r#"{"path": "/etc/open.conf"}"#]));
        assert_contains(&said, message);
        assert_contains(&said, "line 2");
    }
    let broken = || configured(&tree, "files: {deny: [a]}");
    assert_contains(fails(broken().args(["serve", "--port", "0"])), "`files.deny`");
    let validated = broken().arg("validate").output().unwrap();
    assert!(!validated.status.success() && String::from_utf8_lossy(&validated.stdout).contains("`files.deny`"));
}
