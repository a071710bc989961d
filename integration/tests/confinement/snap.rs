//! The snap's manifest, and its settings and token against a stand-in for snapctl.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use super::{REPOSITORY, with_stand_ins};
use crate::support::*;

const OBSERVE: [&str; 6] =
    ["hardware-observe", "kernel-module-observe", "log-observe", "mount-observe", "network-observe", "system-observe"];

#[test]
fn the_plugs_are_exactly_the_eight_and_there_is_no_other_way_out() {
    let text = fs::read_to_string(format!("{REPOSITORY}/snap/snapcraft.yaml")).unwrap();
    let recipe: Value = serde_saphyr::from_str(&text).unwrap();
    let names = |list: &Value| serde_json::from_value::<BTreeSet<String>>(list.clone()).unwrap();
    let eight = names(&json!([&OBSERVE[..], &["network", "network-bind"]].concat()));
    let [apps, hooks] = ["apps", "hooks"].map(|key| recipe[key].as_object().unwrap());
    assert_eq!(apps.keys().collect::<Vec<_>>(), ["daemon", "fleetmind"]);
    assert!(apps.values().all(|app| names(&app["plugs"]) == eight));
    assert!(hooks.values().all(|hook| names(&hook["plugs"]).is_subset(&eight)));
    assert!(apps.values().chain(hooks.values()).all(|entry| entry.get("slots").is_none()));
    assert_fields(&recipe, json!({"confinement": "strict", "plugs": null, "slots": null, "passthrough": null}));
    assert_fields(&recipe, json!({"platforms": {"amd64": null, "arm64": null}}));
    assert_fields(&apps["daemon"], json!({"daemon": "simple", "restart-condition": "on-failure"}));
    for plug in OBSERVE {
        sh(&format!("test -x {REPOSITORY}/snap/hooks/connect-plug-{plug}"));
    }
}

struct Installed(Tree);

impl Installed {
    fn new() -> Self {
        Self(Tree::new().dir("common").file("config.json", "{}"))
    }

    fn fleetmind(&self, arguments: &[&str]) -> Command {
        let mut command = fleetmind();
        command.env_remove("FLEETMIND_CONFIG").env("PATH", with_stand_ins()).env("SNAP_NAME", "fleetmind");
        // This machine has no snap_daemon.
        command.env("SNAP_COMMON", self.0.path("common")).env("FLEETMIND_USER", "root").args(arguments);
        command
    }

    fn config(&self) -> Value {
        serde_json::from_slice(&fs::read(self.0.path("config.json")).unwrap()).unwrap()
    }

    /// The configure hook, after `snap set`.
    fn hook_after(&self, changes: &Value) -> Command {
        let mut config = self.config();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        fs::write(self.0.path("config.json"), config.to_string()).unwrap();
        self.fleetmind(&["snap", "configure"])
    }

    fn set(&self, changes: Value) {
        succeeds(&mut self.hook_after(&changes));
    }

    fn token(&self) -> String {
        succeeds(&mut self.fleetmind(&["token"]))
    }
}

#[test]
fn a_snap_key_loses_to_the_environment_and_wins_over_the_file() {
    let snap = Installed(Installed::new().0.file("common/config.yml", "port: 1001\nbind: 127.0.0.3"));
    snap.set(json!({"port": 1002}));
    let client_config = || snap.fleetmind(&["client-config", "codex"]);
    assert_contains(succeeds(&mut client_config()), "//127.0.0.3:1002/");
    assert_contains(succeeds(client_config().env("FLEETMIND_PORT", "1003")), "//127.0.0.3:1003/");
    assert_contains(succeeds(client_config().arg("--stdio")), r#""/snap/bin/fleetmind""#);
    // Another snap's terminal is not this snap.
    assert_contains(
        succeeds(
            client_config().env("SNAP_NAME", "code").env("FLEETMIND_TOKEN", TOKEN).args(["--config", "/dev/null"]),
        ),
        ":8765/",
    );
}

#[test]
fn the_file_that_the_daemon_can_write_cannot_make_it_root() {
    let snap = Installed(Installed::new().0.file("common/config.yml", "user: root"));
    assert_contains(fails(&mut snap.hook_after(&json!({}))), "only from `snap set`");
}

#[test]
fn the_token_is_in_the_config_only_if_asked_for_and_on_a_lone_node() {
    let snap = Installed::new();
    snap.set(json!({}));
    let made = snap.token();
    assert_eq!(made.len(), 64);
    let assert_private = || assert_fields(&snap.config(), json!({"token": null, "token-checksum": null}));
    assert_private();
    // The config of a release that published by default: a copy of the token, and no word on publishing.
    for silence in [json!(""), json!(false)] {
        snap.set(json!({"publish-token": true}));
        snap.set(json!({"publish-token": silence}));
        assert_private();
    }
    snap.set(json!({"publish-token": true}));
    assert_eq!((&snap.config()["token"], snap.token()), (&json!(made), made.clone()));
    for (key, on, off) in [("fleet", json!(true), json!(false)), ("join-url", json!("http://127.0.0.1:1"), json!(""))] {
        let before_joining = snap.config();
        for change in [json!({key: on}), json!({key: off}), before_joining] {
            snap.set(change);
            assert_private();
        }
        snap.set(json!({"token": key}));
        assert_eq!(snap.config()["token"], key);
    }
    snap.set(json!({"fleet": true, "token": 1_234_567_890, "previous-token": made}));
    assert_fields(&snap.config(), json!({"token": null, "previous-token": null}));
    let files =
        || sh(&format!("cd {}/common; for name in *token; do stat -c %a $name; cat $name; done", snap.0.root()));
    assert_eq!(files(), format!("600\n{made}\n600\n1234567890"));
    snap.set(json!({"previous-token": ""}));
    assert_eq!(files(), "600\n1234567890");
}

#[test]
fn the_config_that_a_revert_brings_back_does_not_bring_back_its_token() {
    let snap = Installed::new();
    snap.set(json!({"token": "older", "publish-token": true}));
    let before_the_refresh = snap.config();
    snap.set(json!({"token": "newer"}));
    snap.set(before_the_refresh);
    assert_eq!((snap.token(), &snap.config()["token"]), ("newer".into(), &json!("newer")));
    snap.set(json!({"token": "older"}));
    assert_eq!(snap.token(), "older");
}

#[test]
fn the_hook_refuses_what_the_daemon_would_and_keeps_the_token() {
    for (changes, message) in [
        (json!({"port": "http"}), "the snap's port: invalid value 'http'"),
        (json!({"fleet": "perhaps"}), "the snap's fleet"),
        (json!({"join-url": "ftp://x"}), "the snap's join-url"),
        (json!({"fleet": true, "bind": "0.0.0.0"}), "no address that a peer can dial"),
        (json!({"bind": "0.0.0.0"}), "needs 16 characters"),
        (json!({"token": "two words"}), "the snap's token is not a usable token"),
        (json!({"host-root": "/proc"}), "which snapd denies to a snap"),
        (json!({"publish-token": 3}), "true or false"),
        (json!({"tls-cert": "/no/cert", "tls-key": "/no/key"}), "a snap reads only its own files"),
    ] {
        let snap =
            Installed(Installed::new().0.file("common/token", "kept").file("config.json", r#"{"token": "new"}"#));
        assert_contains(fails(&mut snap.hook_after(&changes)), message);
        assert_eq!(sh(&format!("cat {}/common/token", snap.0.root())), "kept");
    }
}

#[test]
fn files_that_a_snap_cannot_reach_get_advice() {
    let snap = Installed::new();
    assert_contains(fails(&mut snap.fleetmind(&["token", "--config", "/no/such"])), "~/snap/fleetmind/common");
    let own = snap.0.path("common/tls.pem");
    let said = fails(&mut snap.hook_after(&json!({"tls-cert": own, "tls-key": own})));
    assert!(said.contains("tls.pem: No such file") && !said.contains("copy it"), "{said}");
    snap.set(json!({"tls-cert": "", "tls-key": ""}));
    let install = |dir: &str| snap.fleetmind(&["skill", "install", "--dir", snap.0.path(dir).to_str().unwrap()]);
    assert_contains(fails(&mut install("elsewhere")), "--dir ~/snap/fleetmind/common");
    succeeds(&mut install("common"));
}
