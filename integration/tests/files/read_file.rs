//! What `read_file` gives of a file that is in the set.

use super::*;

fn read(tree: &Tree, mut arguments: Value) -> Value {
    arguments["path"] = "/etc/a.conf".into();
    tree.call("read_file", arguments)
}

fn with(content: impl AsRef<[u8]>) -> Tree {
    Tree::new().file("etc/passwd", "root:x:0:0:::\n").file("etc/a.conf", content)
}

#[test]
fn it_agrees_with_cat_stat_and_grep() {
    let tree = with("# The shop\nPort = 80\n\nworkers = 4\nreport = on");
    let path = format!("{}/etc/a.conf", tree.root());
    let format = r#"{"mode": "0%a", "owner": "%U", "total_lines": 5, "unavailable": null, "truncated": null}"#;
    let whole = read(&tree, json!({}));
    assert_fields(&whole, sh_json(&format!("stat -c '{format}' {path}")));
    assert_fields(
        &whole,
        json!({"text": sh(&format!("cat {path}")), "modified_at": sh(&format!("date -r {path} +%FT%TZ"))}),
    );
    let found = json!({"text": sh(&format!("grep -i port {path}")), "line_numbers": [2, 5], "matched_lines": 2});
    assert_fields(&read(&tree, json!({"match": "port"})), found);
    assert_fields(&read(&tree, json!({"match": "Port"})), json!({"text": "Port = 80\n"}));
    assert_fields(&read(&tree, json!({"lines": 2, "offset": 1})), json!({"text": "Port = 80\n\n", "next_offset": 3}));
    assert_fields(
        &read(&tree, json!({"match": "=", "offset": 1, "lines": 1})),
        json!({"line_numbers": [4], "next_offset": 2}),
    );
    assert_fields(&read(&tree, json!({"offset": 9})), json!({"text": "", "total_lines": 5, "next_offset": null}));
}

#[test]
fn its_pages_join_up_to_the_file() {
    let content: String = (0..1200).map(|number| format!("host_{number} = \"é\"\t# of the shop\n")).collect();
    let tree = with(&content);
    let (mut joined, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let page = read(&tree, json!({"offset": offset}));
        joined.push_str(page["text"].as_str().unwrap());
        offset = page["next_offset"].clone();
    }
    assert_eq!(joined, content);
    assert_eq!(read(&tree, json!({"lines": 10_000}))["text"], content);
}

#[test]
fn a_line_that_is_too_long_for_a_page_is_cut_and_says_so() {
    let tree = with(format!("hosts = {}\nport = 1\n", "\"a\", ".repeat(5000)));
    let page = read(&tree, json!({}));
    assert_unavailable(&page, "the end of line 1", "size budget");
    assert_eq!(page["next_offset"], 1);
    assert_eq!(read(&tree, json!({"lines": 1}))["text"].as_str().unwrap().len(), 25_009);
}

#[test]
fn no_argument_tells_two_hidden_values_apart() {
    let tree = |secret: &str| {
        let tree = with(format!("port: 1\npassword: {secret}\nsecret: |\n  {secret}\n  {secret}\nworkers: 2\n"));
        sh(&format!("touch -d 2026-01-01 {}/etc/a.conf", tree.root()));
        tree
    };
    let (one, other) = (tree("walnut"), tree("a-much-longer-chestnut"));
    let patterns = ["walnut", "wal", "password: w", "^  w", "password: .{6}$", "nut$", "redacted", "."];
    let cuts = (0..6).map(|offset| json!({"offset": offset, "lines": 1}));
    for arguments in patterns.map(|pattern| json!({"match": pattern})).into_iter().chain(cuts).chain([json!({})]) {
        let result = read(&one, arguments.clone());
        assert!(result["text"].is_string() && !result.to_string().contains("nut"), "{result}");
        assert_eq!(result, read(&other, arguments));
    }
}

#[test]
fn a_file_as_people_save_it_reads_as_a_clean_one_and_one_that_is_no_text_is_refused() {
    let text_of = |content: &[u8]| read(&with(content), json!({"match": "^(port|workers) = .$"}));
    assert_fields(
        &text_of(b"\xef\xbb\xbfport = 1\r\nworkers = 2\r\n"),
        json!({"text": "port = 1\nworkers = 2\n", "line_ends": "crlf"}),
    );
    assert_fields(&text_of(b"# caf\xe9\nport = 1\n\0\0\0\0workers = 2\n"), json!({"text": "port = 1\nworkers = 2\n"}));
    assert_fields(&read(&with(""), json!({})), json!({"text": "", "total_lines": 0}));
    assert_refused(&text_of(b"port\0 = 1\0\n"), "not text");
    assert_refused(&text_of(&vec![b'\n'; (4 << 20) + 1]), "larger than 4.0 MiB");
}

#[test]
fn a_log_is_left_to_read_log() {
    let tree = Tree::new().file("var/log/shop.log", CANARY);
    let result = tree.call("read_file", json!({"path": "/var/log/shop.log", "match": "sings"}));
    assert_fields(&result, json!({"kind": "log", "text": null, "matched_lines": null}));
    assert_fields(
        &result["next"][0],
        json!({"tool": "read_log", "arguments": {"path": "/var/log/shop.log", "match": "sings"}}),
    );
}

#[test]
fn bad_arguments_are_errors_and_what_this_user_may_not_open_is_denied() {
    let tree = with("a").file("var/log/syslog", "a").mode("var/log/syslog", 0o600);
    for (arguments, why) in [
        (json!({"path": "etc/a.conf"}), "must start with /"),
        (json!({"path": "/etc/a\0"}), "cannot hold a NUL"),
        (json!({"path": "/a".repeat(3000)}), "at most 4096 bytes"),
        (json!({"path": "/etc/a.conf", "match": "("}), "argument `match`"),
    ] {
        assert_contains(tree.call_error("read_file", arguments), why);
    }
    let as_nobody = |path: &str| call_with(tree.under(unprivileged()), "read_file", json!({"path": path}));
    assert_eq!(as_nobody("/etc/a.conf")["text"], "a");
    assert_eq!(as_nobody("/var/log/syslog")["unavailable"][0]["kind"], "denied");
}

#[test]
fn a_merge_folds_like_files_and_tells_apart_those_that_differ_past_the_first_page() {
    let long = "workers = 1\n".repeat(2000);
    let hosts = [("1", "walnut"), ("1", "chestnut"), ("2", "walnut")]
        .map(|(port, secret)| with(format!("password = {secret}\n{long}port = {port}\n")));
    let [a, _b, _c] = fleet_of(|number, command| {
        command.args(["--host-root", hosts[number].root(), &hosts[number].unscheduled()]);
    });
    let merged = |arguments: Value| a.ask(json!({"tool": "read_file", "arguments": arguments, "merge": {}}));
    assert_eq!(column(&merged(json!({"path": "/etc/a.conf"})), "nodes"), json!([["a", "b"], ["c"]]));
    let ports = merged(json!({"path": "/etc/a.conf", "match": "^port"}));
    assert_fields(row(&ports, "text", "port = 1\n"), json!({"count": 2, "mode": "0644", "nodes": ["a", "b"]}));
    assert_fields(row(&ports, "text", "port = 2\n"), json!({"nodes": ["c"]}));
    let refused = merged(json!({"path": "/etc/shadow"}));
    let gap = refused["unavailable"].as_array().unwrap().iter().find(|gap| gap["what"] == "/etc/shadow").unwrap();
    assert_fields(gap, json!({"kind": "forbidden", "node_count": 3}));
}
