//! SIGHUP.

use std::fs;
use std::process::Command;

use crate::support::*;

const RELOADED: &str = "reloaded the config";
const FAILED: &str = "the reload failed";
const WITH_TLS: &str = "tls_cert: tls.pem\ntls_key: tls.key\n";

fn with_config(tree: &Tree, mut command: Command) -> Command {
    command.env("FLEETMIND_CONFIG", tree.path("config.yml")).env("FLEETMIND_STATE_DIR", tree.path("state"));
    command
}

fn serving(tree: &Tree) -> Daemon {
    Daemon::spawn(with_config(tree, fleetmind()).env("FLEETMIND_TOKEN", TOKEN).arg("--port=0"))
}

fn reload_with(daemon: &Daemon, tree: &Tree, config: &str) -> String {
    fs::write(tree.path("config.yml"), config).unwrap();
    daemon.reload()
}

/// Puts a new certificate and key in place, as a renewal does. Only root may read the key.
fn renew(tree: &Tree, name: &str) {
    sh(&format!(
        "cd {}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout new.key -out new.pem 2>&1
         chmod 600 new.key; chmod 644 new.pem; mv new.key tls.key; mv new.pem tls.pem",
        tree.root()
    ));
}

fn shown_certificate(daemon: &Daemon, field: &str) -> String {
    sh(&format!("openssl s_client -connect {} </dev/null 2>/dev/null | openssl x509 -noout {field}", daemon.address))
}

fn status_with(daemon: &Daemon, header: (&str, &str)) -> u16 {
    daemon.post(&[header], &json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})).status
}

fn passes(daemon: &Daemon, token: &str) -> bool {
    status_with(daemon, ("authorization", &format!("Bearer {token}"))) == 200
}

#[test]
fn a_renewed_certificate_is_served_and_a_broken_one_is_not() {
    require_root();
    for way in [["serve", "--port=0"], ["mcp", "--listen=0"]] {
        let tree = Tree::new().file("config.yml", WITH_TLS);
        renew(&tree, "first");
        let daemon = Daemon::spawn(with_config(&tree, fleetmind()).env("FLEETMIND_TOKEN", TOKEN).args(way));
        let mut open = daemon.connect();
        renew(&tree, "second");
        assert_contains(shown_certificate(&daemon, "-subject"), "first");
        assert_contains(daemon.reload(), RELOADED);
        assert_contains(shown_certificate(&daemon, "-subject"), "second");
        open.send(&call_request("list_dmi", json!({})));
        assert!(open.reply().starts_with("HTTP/1.1 200"));

        // Only half of the next renewal has arrived.
        let key = fs::read(tree.path("tls.key")).unwrap();
        renew(&tree, "third");
        fs::write(tree.path("tls.key"), key).unwrap();
        let said = daemon.reload();
        assert!(said.contains(FAILED) && said.contains("does not fit the certificate"), "{said}");
        assert_contains(shown_certificate(&daemon, "-subject"), "second");
    }
}

#[test]
fn a_key_that_the_daemon_may_no_longer_read_is_named_at_the_start_and_when_it_is_renewed() {
    require_root();
    let tree = Tree::new().file("config.yml", WITH_TLS);
    renew(&tree, "first");
    // A container's root has no such capability by default.
    let mut command = with_config(&tree, isolated(Command::new("setpriv")));
    let daemon = Daemon::spawn(command.args(["--bounding-set=-dac_read_search", BINARY, "--port=0"]));
    wait_until("the warning", || daemon.log().contains("cannot read its `tls_key` again"));
    assert_contains(reload_with(&daemon, &tree, &format!("{WITH_TLS}label: {{role: db}}")), RELOADED);
    renew(&tree, "second");
    let said = daemon.reload();
    assert!(said.contains(FAILED) && said.contains("tls.key") && said.contains("CAP_DAC_READ_SEARCH"), "{said}");
    assert_contains(shown_certificate(&daemon, "-subject"), "first");
    sh(&format!("chown $(ps -o uid= -p {}) {}/tls.key", daemon.process.pid(), tree.root()));
    assert_contains(daemon.reload(), RELOADED);
    assert_contains(shown_certificate(&daemon, "-subject"), "second");
}

#[test]
fn settings_change_together_or_not_at_all() {
    let tree = Tree::new().file("config.yml", "label: {role: web}");
    let daemon = serving(&tree);
    let state = || {
        let filter = json!({"where": ["name = ORD-123"], "limit": 1});
        let calls = daemon.audit(0).len();
        daemon.call("list_processes", filter);
        wait_until("the audit line", || daemon.audit(0)[calls..].iter().any(|line| line["tool"] == "list_processes"));
        let line = daemon.audit(0).into_iter().rfind(|line| line["tool"] == "list_processes").unwrap();
        json!({
            "labels": row(&daemon.roster(), "self", true)["labels"],
            "host": status_with(&daemon, ("host", "ops.example.org")),
            "origin": status_with(&daemon, ("origin", "https://ui.example.org")),
            "lists_core": listed_tools(&daemon, "/mcp") == core_tools(&daemon),
            "hides": !line.to_string().contains("ORD-123"),
        })
    };
    let before = json!({"labels": ["role=web"], "host": 403, "origin": 403, "lists_core": false, "hides": false});
    let changed = "labels: {env: prod}\nlabel: {role: db}\nallow_host: ops.example.org\nallow_origin: https://ui.example.org\n\
        tools: core\nlog_level: debug\nredact: {patterns: 'ORD-[0-9]+'}\n";
    for (config, why) in [
        (format!("{changed}prot: 1"), "line 8: unknown key `prot`"),
        (format!("{changed}{WITH_TLS}"), "tls.pem: No such file"),
        (format!("{changed}node_name: ${{UNSET}}"), "UNSET is not set"),
        (format!("{changed}require_tls: true\nallow_plain_http: true"), "contradict"),
        (String::new(), "is empty or gone"),
    ] {
        let said = reload_with(&daemon, &tree, &config);
        assert!(said.contains(FAILED) && said.contains(why), "{said}");
    }
    assert_eq!(state(), before);
    assert!(!daemon.log().contains("answered"));
    let metrics = || daemon.request("GET", "/metrics", &[], "").body;
    assert_contains(metrics(), "fleetmind_config_last_reload_successful 0");

    let said = reload_with(&daemon, &tree, changed);
    assert!(said.contains(RELOADED) && !said.contains("restart"), "{said}");
    let labels = json!(["env=prod", "role=db"]);
    assert_eq!(state(), json!({"labels": labels, "host": 200, "origin": 200, "lists_core": true, "hides": true}));
    assert_contains(metrics(), "fleetmind_config_last_reload_successful 1");
    wait_until("a line at debug level", || daemon.log().contains("answered"));
    reload_with(&daemon, &tree, "label: {role: web}");
    assert_eq!(state(), before);
}

#[test]
fn a_node_makes_a_certificate_once_it_needs_one_and_keeps_it_until_it_gains_a_name() {
    let tree = Tree::new().file("config.yml", "checks: {}");
    let daemon = serving(&tree);
    reload_with(&daemon, &tree, "require_tls: true");
    assert_eq!(status_with(&daemon, ("host", "localhost")), 403);
    let first = shown_certificate(&daemon, "-fingerprint");
    daemon.reload();
    assert_eq!(shown_certificate(&daemon, "-fingerprint"), first);
    assert_contains(reload_with(&daemon, &tree, "require_tls: true\nallow_host: ops.example.org"), "is replaced");
    assert_contains(shown_certificate(&daemon, "-ext subjectAltName"), "ops.example.org");
}

#[test]
fn what_needs_a_restart_is_named_until_it_is_undone() {
    let tree = Tree::new().file("config.yml", "history_max_mib: 8");
    let daemon = serving(&tree);
    // The flag wins over `port`, and `bind` has its default.
    let config = "port: 1\nbind: 127.0.0.1\ncall_timeout_seconds: 3\nnode_name: new\nlabel: {a: b}";
    for _ in 0..2 {
        let said = reload_with(&daemon, &tree, config);
        assert_contains(said, r#""changed":"call_timeout_seconds, node_name, history_max_mib""#);
    }
    assert_eq!(row(&daemon.roster(), "self", true)["labels"], json!(["a=b"]));
    assert!(!reload_with(&daemon, &tree, "history_max_mib: 8").contains("restart"));
}

#[test]
fn a_lone_node_changes_its_token_and_each_use_of_the_previous_one_leaves_a_trace() {
    const NEW: &str = "the-next-token-for-the-tests";
    let tree = Tree::new().file("config.yml", "checks: {}").file("state/token", TOKEN);
    let daemon = Daemon::spawn(with_config(&tree, fleetmind()).arg("--port=0"));
    let client_token = || succeeds(with_config(&tree, fleetmind()).args(["token", "--client"]));
    let old_client = client_token();
    let fleet = |words: &[&str]| {
        succeeds(with_config(&tree, fleetmind()).arg("fleet").args(words).args(["--url", &daemon.url()]))
    };
    fleet(&["silence", "*", "--for", "1h", "--reason", "planned work"]);
    assert_eq!(daemon.request("GET", "/metrics", &[], "").status, 200);
    fs::rename(tree.path("state/token"), tree.path("state/previous-token")).unwrap();
    assert_contains(daemon.reload(), FAILED);
    fs::write(tree.path("state/token"), NEW).unwrap();
    assert!(!passes(&daemon, NEW) && !daemon.log().contains("previous_token_used"));

    assert_contains(daemon.reload(), RELOADED);
    assert!(passes(&daemon, NEW) && passes(&daemon, &client_token()));
    assert_eq!(daemon.request("GET", "/metrics", &[], "").status, 200);
    assert!(passes(&daemon, &old_client));
    let traces = wait_for("the traces", || {
        let lines: Vec<Value> = daemon.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let traces: Vec<Value> = lines.into_iter().filter(|line| line["event"] == "previous_token_used").collect();
        (traces.len() == 2).then_some(traces)
    });
    assert_fields(&traces[0], json!({"path": "/metrics", "credential": "previous_token"}));
    assert_fields(&traces[1], json!({"path": "/mcp", "credential": "previous_client_token"}));

    fs::remove_file(tree.path("state/previous-token")).unwrap();
    daemon.reload();
    assert_eq!([NEW, TOKEN, &old_client].map(|token| passes(&daemon, token)), [true, false, false]);
    assert!(!daemon.log().contains(NEW));

    // The silence was signed again, so it outlasts a restart with the new token alone.
    drop(daemon);
    let daemon = Daemon::spawn(with_config(&tree, fleetmind()).arg("--port=0"));
    let fleet = |words: &[&str]| {
        succeeds(with_config(&tree, fleetmind()).arg("fleet").args(words).args(["--url", &daemon.url()]))
    };
    // Giving an order waits until the stored ones have been checked.
    fleet(&["silence", "*", "--for", "1h", "--reason", "more"]);
    assert_contains(fleet(&["silences"]), "planned work");
}

fn new_labels_reach_the_other_nodes_and_a_new_token_waits_for_a_restart(link: &Link) {
    let tree = Tree::new().file("config.yml", "label: {role: web}").file("state/token", TOKEN);
    let [a, b] = link.fleet(|number, command| {
        command.args(QUICK);
        if number == 1 {
            command.env("FLEETMIND_CONFIG", tree.path("config.yml")).env("FLEETMIND_STATE_DIR", tree.path("state"));
            command.env_remove("FLEETMIND_TOKEN");
        }
    });
    fs::write(tree.path("state/token"), "the-next-token-for-the-tests").unwrap();
    for (config, labels) in [("label: {role: db}", json!(["role=db"])), ("label: {a: b}", json!(["a=b"]))] {
        let said = reload_with(&b, &tree, config);
        assert!(said.contains("the token files") && said.contains("only after a restart"), "{said}");
        wait_until("the labels", || row(&a.roster(), "node", "b")["labels"] == labels);
    }
    assert_eq!(a.ask(json!({"tool": "system_info", "nodes": ["a=b"]}))["answered"], 1);
    let many: String = (0..100).map(|at| format!("{}{at}: x, ", "k".repeat(100))).collect();
    assert_contains(reload_with(&b, &tree, &format!("label: {{{many}}}")), "would refuse these labels");
}

crate::on_both_links!(new_labels_reach_the_other_nodes_and_a_new_token_waits_for_a_restart);

#[test]
fn new_labels_choose_the_checks() {
    enter_namespaces();
    let checks = "checks: {tcp: {when: role = db, targets: '127.0.0.1:1'}}";
    let tree = Tree::new().file("config.yml", format!("label: {{role: web}}\n{checks}"));
    let daemon = serving(&tree);
    assert_eq!(daemon.call("check_targets", json!({}))["count"], 0);
    reload_with(&daemon, &tree, &format!("label: {{role: db}}\n{checks}"));
    assert_eq!(daemon.call("check_targets", json!({}))["count"], 1);
}

#[test]
fn a_mistake_in_the_checks_fails_the_reload_but_holds_back_nothing_else() {
    let tree = Tree::new().file("config.yml", "checks: {}");
    let daemon = Daemon::start(&["--config", tree.path("config.yml").to_str().unwrap()]);
    assert_contains(reload_with(&daemon, &tree, "label: {role: db}\nchecks: {tcp: {tragets: a}}"), FAILED);
    assert_contains(daemon.request("GET", "/metrics", &[], "").body, "fleetmind_config_last_reload_successful 0");
    assert_eq!(daemon.roster()["rows"][0]["labels"], json!(["role=db"]));
}
