//! Flags, the environment, the config file and the token.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

/// `client-config` prints the address that the settings come to.
fn with_config(tree: &Tree) -> Command {
    let mut command = fleetmind();
    command.env("FLEETMIND_TOKEN", TOKEN).args(["client-config", "codex", "--config"]).arg(tree.path("config.yml"));
    command
}

fn config(text: impl AsRef<[u8]>) -> Tree {
    Tree::new().file("config.yml", text)
}

#[test]
fn a_flag_wins_over_the_environment_and_that_over_the_file() {
    let tree = config("port: 1001\nbind: 127.0.0.3\n");
    assert_contains(succeeds(&mut with_config(&tree)), "//127.0.0.3:1001/");
    assert_contains(succeeds(with_config(&tree).env("FLEETMIND_PORT", "")), "//127.0.0.3:1001/");
    assert_contains(succeeds(with_config(&tree).env("FLEETMIND_PORT", "1002")), "//127.0.0.3:1002/");
    // A flag counts even when it repeats the default.
    let flags = ["--port", "8765", "--bind", "127.0.0.1"];
    assert_contains(succeeds(with_config(&tree).env("FLEETMIND_PORT", "1002").args(flags)), "//127.0.0.1:8765/");
}

#[test]
fn lists_in_the_file_and_the_environment_reach_the_daemon() {
    let tree = config("allow_origin:\n  - https://a.example\n  - https://b.example\nport: 0\n");
    let environment = [("FLEETMIND_TOKEN", TOKEN), ("FLEETMIND_ALLOW_HOST", "one.example, two.example")];
    let daemon = Daemon::spawn(fleetmind().envs(environment).env("FLEETMIND_CONFIG", tree.path("config.yml")));
    let headers = [("origin", "https://b.example"), ("host", "two.example")];
    assert_eq!(daemon.post(&headers, &call_request("list_dmi", json!({}))).status, 200);
}

#[test]
fn the_file_reads_the_same_however_it_was_saved() {
    let utf16: Vec<u8> = "\u{feff}port: 1001\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        ["\u{feff}# mine\r\n\r\nport: 1001\r\n", "---\nPort: \"1001\" # quoted\nAllow-Origin:\n", "{\"port\": 1001}"];
    for text in texts.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
        assert_contains(succeeds(&mut with_config(&config(text))), ":1001/");
    }
    for empty in ["", "\n# nothing\n"] {
        assert_contains(succeeds(&mut with_config(&config(empty))), ":8765/");
    }
}

#[test]
fn a_bad_setting_is_one_line_that_says_where_it_is() {
    for (text, message) in [
        ("bind: ::1\nprot: 1\n", "config.yml line 2: unknown key `prot`; did you mean `port`?"),
        ("\n\nport: 99999\n", "config.yml line 3: invalid value '99999'"),
        ("port: 1\nport: 2\n", "line 2"),
        ("port: 1\nPORT: 2\n", "is also set at"),
        ("port: [1\n", "line"),
        ("token: abc\n", "does not belong in the config file"),
        (&"#".repeat(2 << 20), "at most 1 MiB"),
    ] {
        assert_contains(fails(&mut with_config(&config(text))), message);
    }
    assert_contains(fails(&mut with_config(&Tree::new())), "cannot read the config file");
    assert_contains(fails(fleetmind().env("FLEETMIND_PORT", "http")), "FLEETMIND_PORT: invalid value 'http'");
    assert_contains(fails(fleetmind().args(["--prot", "1"])), "'--port'");
    assert_contains(fails(fleetmind().args(["serve", "--allow-origin", "example.org"])), "such as https://");
    assert_contains(
        fails(fleetmind().args(["call", "cpu_info", "--host-root", "/no/such"])),
        "/no/such as the host root",
    );
}

#[test]
fn a_busy_port_is_one_line() {
    let daemon = Daemon::start(&[]);
    let port = daemon.address.rsplit(':').next().unwrap();
    assert_contains(
        fails(fleetmind().args(["--port", port])),
        &format!("{}: the port is already in use", daemon.address),
    );
}

#[test]
fn the_token_is_made_once_kept_private_and_never_printed_at_start_up() {
    let tree = Tree::new();
    let in_state = |arguments: &[&str]| {
        let mut command = fleetmind();
        command.args(arguments).arg("--state-dir").arg(tree.path("state"));
        command
    };
    let daemon = Daemon::spawn(&mut in_state(&["serve", "--port", "0"]));
    let file = tree.path("state/token");
    let token = succeeds(&mut in_state(&["token"]));
    assert_eq!((token.len(), fs::read_to_string(&file).unwrap().trim()), (64, token.as_str()));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(daemon.banner.contains(file.to_str().unwrap()) && !daemon.banner.contains(&token));
    drop(daemon);

    let restarted = Daemon::spawn(&mut in_state(&["--port", "0"]));
    assert_contains(succeeds(&mut in_state(&["call", "system_info", "--url", &restarted.address])), "hostname");
    assert_eq!(succeeds(in_state(&["token"]).env("FLEETMIND_TOKEN", "mine")), "mine");
    fs::write(&file, "\n").unwrap();
    assert_contains(fails(&mut in_state(&["--port", "0"])), "is not a usable token");
}

#[test]
fn a_token_with_a_byte_order_mark_works_from_a_file_a_variable_and_a_header() {
    let saved = format!("\u{feff}{TOKEN}\r\n");
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [saved.as_bytes(), &utf16] {
        let state = Tree::new().file("token", bytes);
        assert_eq!(succeeds(fleetmind().args(["token", "--state-dir"]).arg(state.root())), TOKEN);
    }
    assert_eq!(succeeds(fleetmind().arg("token").env("FLEETMIND_TOKEN", &saved)), TOKEN);

    let daemon = Daemon::start(&[]);
    let status = |token: &str| {
        // The tests' own client sends only ASCII in a header.
        let header = format!("authorization: Bearer \u{feff}{token}");
        let url = format!("http://{}/metrics", daemon.address);
        succeeds(Command::new("curl").args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "-H",
            &header,
            &url,
        ]))
    };
    assert_eq!([status(TOKEN), status("another")], ["200", "401"]);
}

#[test]
fn an_ordinary_user_has_the_xdg_folders() {
    let tree = Tree::new().file(".config/fleetmind/config.yml", "port: 1001\n").mode(".", 0o777);
    let printed = succeeds(
        unprivileged().env_remove("FLEETMIND_CONFIG").env("HOME", tree.root()).args(["client-config", "cursor"]),
    );
    assert_contains(&printed, ":1001/");
    let mut client_token = fleetmind();
    assert_contains(
        &printed,
        &succeeds(client_token.args(["token", "--client", "--state-dir"]).arg(tree.path(".local/state/fleetmind"))),
    );
}

#[test]
fn mcp_listen_takes_its_token_only_from_the_environment() {
    let listen = ["mcp", "--listen", "127.0.0.1:0"];
    assert_contains(fails(fleetmind().args(listen)), "CHECKFLEET_MCP_TOKEN");
    for variable in ["FLEETMIND_TOKEN", "CHECKFLEET_MCP_TOKEN"] {
        assert!(
            Daemon::spawn(fleetmind().args(listen).env(variable, TOKEN)).call("memory_info", json!({}))["total_bytes"]
                .is_u64()
        );
    }
}

#[test]
fn an_empty_join_url_is_a_fleet_of_one() {
    let daemon = Daemon::start(&["--fleet", "--join-url", ""]);
    assert_fields(&daemon.call("list_fleet", json!({})), json!({"total": 1, "unavailable": null}));
}
