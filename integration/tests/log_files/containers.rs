//! Containers' logs, as their runtimes lay them out. The virtual machine has the real runtimes.

use super::*;

const OUTPUT: [&str; 4] =
    ["listening", "ERROR <b> \"lost\" token=Sword|fish-7 and fou|nd", "\tat a.B(B.java:1)", "done"];
const MESSAGES: [&str; 3] = ["listening", "ERROR <b> \"lost\" token=[redacted] and found\n\tat a.B(B.java:1)", "done"];

/// Writes each line in the parts that `|` separates. `record` is given the part, and whether it is the last.
fn written(lines: &[&str], record: impl Fn(&str, bool) -> Vec<u8>) -> Vec<u8> {
    let parts = lines.iter().flat_map(|line| line.split_inclusive('|'));
    parts.flat_map(|part| record(part.trim_end_matches('|'), !part.ends_with('|'))).collect()
}

fn json_file(part: &str, is_last: bool) -> Vec<u8> {
    let log = format!("{part}{}", if is_last { "\n" } else { "" });
    let record = json!({"log": log, "stream": "stdout", "time": "2026-01-31T08:00:00.000000001Z"});
    format!("{record}\n").replace('<', "\\u003c").into()
}

fn local(part: &str, is_last: bool) -> Vec<u8> {
    let time = 1_769_846_400_000_000_001u64;
    let time = (0..9).map(|index| (time >> (7 * index)) as u8 & 0x7f | if index < 8 { 0x80 } else { 0 });
    let mut message = Vec::from_iter(b"\x0a\x06stdout\x10".iter().copied().chain(time));
    message.extend([&[0x1a, part.len() as u8], part.as_bytes(), &[0x20, 1, 0x2a, 2, 0x08, u8::from(is_last)]].concat());
    let length = (message.len() as u32).to_be_bytes();
    [&length[..], &message, &length].concat()
}

fn cri(part: &str, is_last: bool) -> Vec<u8> {
    format!("2026-01-31T09:00:00.000000001+01:00 stdout {} {part}\n", if is_last { 'F' } else { 'P' }).into()
}

/// Returns the tree and the container's directory.
fn docker(tree: Tree, top: &str, digit: &str, driver: &str) -> (Tree, String) {
    let id = digit.repeat(64);
    let directory = format!("{top}var/lib/docker/containers/{id}");
    let config = json!({"ID": id, "Name": format!("/{driver}"), "State": {"StartedAt": "2026-01-31T08:00:00Z"}});
    let tree = tree.file(&format!("{directory}/config.v2.json"), config.to_string());
    (tree.file(&format!("{directory}/hostconfig.json"), json!({"LogConfig": {"Type": driver}}).to_string()), directory)
}

#[test]
fn each_runtimes_files_give_the_lines_that_the_program_wrote() {
    let (tree, of_json) = docker(host(), "", "a", "json-file");
    let (tree, of_local) = docker(tree, "", "b", "local");
    let (tree, _) = docker(tree, "", "c", "fluentd");
    let of_pod = "var/log/pods/shop_web-0_1/app/0.log";
    let mut tree =
        tree.link(&format!("var/log/containers/web-0_shop_app-{}.log", "d".repeat(64)), &format!("/{of_pod}"));
    for (path, rotated, record) in [
        (format!("{of_json}/{}-json.log", "a".repeat(64)), "1", json_file as fn(&str, bool) -> Vec<u8>),
        (format!("{of_local}/local-logs/container.log"), "1", local),
        (of_pod.to_owned(), "20260131-080000", cri),
    ] {
        tree = tree.file(&path, written(&OUTPUT[3..], record)).mode(&path, 0o640);
        tree = tree.file(&format!("{path}.{rotated}"), written(&OUTPUT[..3], record));
        sh(&format!("gzip {}/{path}.{rotated}", tree.root()));
    }
    for name in ["json-file", "local", "web-0/app"] {
        let result = tree.call("read_log", json!({"container": name}));
        assert_eq!(messages(&result), MESSAGES, "{result}");
        assert_fields(
            &result["rows"][1],
            json!({"time": "2026-01-31T08:00:00.000000001Z", "level": "err", "source": name}),
        );
        for pattern in ["and found", "<b> \"lost\"", "B.java"] {
            assert_eq!(messages(&tree.call("read_log", json!({"container": name, "match": pattern}))), MESSAGES[1..2]);
        }
    }
    let errors = tree.call("read_log", json!({"level": "err"}));
    let mut sources = Vec::from_iter(rows(&errors).iter().map(|row| row["source"].as_str().unwrap()));
    sources.sort_unstable();
    assert_eq!(sources, ["json-file", "local", "web-0/app"]);
    assert_unavailable(&tree.call("read_log", json!({"container": "fluentd"})), "the log of fluentd", "keeps none");
    assert_unavailable(&tree.call("read_log", json!({"container": "locl"})), "the container locl", "local");
}

#[test]
fn a_container_that_logs_to_the_journal_is_read_from_there() {
    let (tree, _) = docker(Tree::new().dir("journal"), "files/", "a", "journald");
    let lab = Lab::boot(&tree);
    let lines = OUTPUT.map(|line| ("a", line.replace('|', "")));
    for (digit, line) in lines.iter().chain(&[("b", "of another container".to_owned())]) {
        let fields = format!("MESSAGE={line}\nPRIORITY=6\nCONTAINER_ID_FULL={}", digit.repeat(64));
        lab.sh(&format!("logger --journald <<'END'\n{fields}\nEND"));
    }
    lab.wait_until("journalctl -o cat | grep 'of another container'");
    let pages = all_pages(json!({"container": "journald", "lines": 1}), |page| lab.call("read_log", page));
    assert_eq!(messages(&pages), MESSAGES);
    assert_eq!(messages(&lab.call("read_log", json!({"container": "journald", "level": "err"}))), MESSAGES[1..2]);
}
