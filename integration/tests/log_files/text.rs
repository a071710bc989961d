//! What a log's bytes may be, and what must not come out of them.

use super::*;

const LINES: &str = "2026-01-31T08:00:00Z INFO up\n2026-01-31T08:00:01Z ERROR café closed\n\tat a.B(B.java:1)\n";

#[test]
fn a_file_gives_the_same_rows_however_it_was_saved() {
    let clean = app_log(&with_app_log(LINES), json!({}));
    assert_eq!(
        clean,
        json!({"rows": [
            {"time": "2026-01-31T08:00:00Z", "level": "info", "source": APP, "message": "INFO up"},
            {"time": "2026-01-31T08:00:01Z", "level": "err", "source": APP, "message": "ERROR café closed\n\tat a.B(B.java:1)"},
        ], "truncated": false})
    );
    for text in [
        LINES.replace('\n', "\r\n"),
        format!("\u{feff}{LINES}"),
        format!("\n\n{}", LINES.trim_end()),
        LINES.replace("ERROR", "\x1b[1;31mERROR\x1b[0m"),
        LINES.replace("up\n", &format!("up\n{}", "\0".repeat(700_000))),
        "\0".repeat(700_000) + LINES,
    ] {
        let tree = with_app_log(text);
        assert_eq!(app_log(&tree, json!({})), clean);
        assert_eq!(rows(&app_log(&tree, json!({"match": "error café"}))), &rows(&clean)[1..]);
    }
}

#[test]
fn a_hole_of_a_terabyte_is_not_read() {
    let tree = with_app_log("");
    sh(&format!("cd {}/var/log; truncate -s 1T app.log; echo after >>app.log", tree.root()));
    assert_fields(&app_log(&tree, json!({"match": "after|before"})), json!({"truncated": false, "unavailable": null}));
}

#[test]
fn odd_lines_are_found_and_what_is_no_text_is_named() {
    let long = format!("start {}end", "word ".repeat(200_000));
    let tree = with_app_log([b"caf\xe9 bad\n{\"m\":\"caf\\u00e9\"}\n", long.as_bytes(), b"\nlast\n"].concat());
    assert_eq!(messages(&app_log(&tree, json!({"match": "caf. bad|café"}))), ["caf\u{fffd} bad", r#"{"m":"café"}"#]);
    let all = app_log(&tree, json!({"lines": 9}));
    assert!(matches!(messages(&all)[..], [_, _, cut, "last"] if cut.starts_with("start") && cut.ends_with('…')));
    assert_unavailable(&app_log(&tree, json!({"match": "nowhere"})), "the ends of long lines", "first 64.0 KiB");

    let utf16 = Vec::from_iter(LINES.encode_utf16().flat_map(u16::to_le_bytes));
    assert_unavailable(&app_log(&with_app_log(utf16), json!({})), APP, "not text");
}

#[test]
fn no_argument_tells_anything_of_a_secret() {
    let log = |secret: &str| {
        let line = |n| format!("2026-01-31T08:00:0{n}Z login {n} password={secret} ok\n");
        with_app_log(String::from_iter((0..4).map(line)))
    };
    let trees = [log("Swordfish-7"), log("ERROR-of-another-length")];
    let patterns = ["swordf", "=S", "fish-7 ok", r"=\S{11} ", r"\[redacted\] ok", "d=.r", "dact", "."];
    for pattern in patterns {
        for more in [json!({"lines": 2}), json!({"summarize": true}), json!({"level": "err"})] {
            let mut arguments = more.clone();
            arguments["match"] = pattern.into();
            let [one, other] = trees.each_ref().map(|tree| {
                let result = app_log(tree, arguments.clone()).to_string();
                let inode = sh(&format!("printf %x $(stat -c %i {}{APP})", tree.root()));
                result.replace(&format!(".{inode}."), ".")
            });
            assert_eq!(one, other, "{arguments}");
            assert_eq!(one.contains("[redacted]"), patterns[4..].contains(&pattern) && more.get("level").is_none());
        }
    }
}

#[test]
fn only_logs_of_the_readable_set_are_read() {
    let tree = host().file("etc/app.conf", "canary\n").file("srv/notes.log", "canary\n");
    let tree = tree.file("var/log/root.log", "canary\n").mode("var/log/root.log", 0o600);
    let tree = tree.file("var/log/app.log", "fine\n").link("var/log/app.log.1", "/etc/app.conf");
    let tree = tree.link("var/log/app.log.2", "../../srv/notes.log").fifo("var/log/app.log.3");
    for path in ["/etc/app.conf", "/srv/notes.log", "/var/log/root.log", APP, "/var/log", "/var/log/../../etc/app.conf"]
    {
        let result = tree.call("read_log", json!({"path": path}));
        assert!(!result.to_string().contains("canary") && result["unavailable"][0]["kind"] == "forbidden", "{result}");
    }
}

#[test]
fn a_mistake_is_named() {
    let tree = with_app_log(LINES);
    let cursor = app_log(&tree, json!({"lines": 1}))["cursor"].clone();
    for (arguments, why) in [
        (json!({"path": "app.log"}), "must start with /"),
        (json!({"path": APP, "container": "web"}), "not both"),
        (json!({"level": "eror2"}), "argument `level`"),
        (json!({"cursor": "s=1"}), "argument `cursor`"),
        (json!({"cursor": cursor}), "the same path"),
    ] {
        assert_contains(tree.call_error("read_log", arguments), why);
    }
    let missing = tree.call("read_log", json!({"path": "/var/log/ap.log"}));
    assert_contains(missing["unavailable"][0]["fix"].as_str().unwrap(), "did you mean /var/log/app.log");
    std::fs::write(tree.path("var/log/app.log"), "other\n").unwrap();
    assert_unavailable(&app_log(&tree, json!({"cursor": cursor})), "entries at the cursor", "rotated out");
}

#[test]
fn a_compressed_file_that_swells_or_is_damaged_says_so_and_the_others_are_read() {
    let tree = host().file("var/log/app.log.9", "oldest\n");
    let make = |script: &str| {
        sh(&format!("cd {}/var/log; rm -f app.log.1*; set +o pipefail; {script}", tree.root()));
        let result = app_log(&tree, json!({"match": "oldest|first|second"}));
        assert_eq!(messages(&result)[0], "oldest");
        result
    };
    for program in ["gzip", "xz -0", "zstd"] {
        let joined = make(&format!("for word in first second; do echo $word | {program}; done >app.log.1.gz"));
        assert_eq!(messages(&joined), ["oldest", "first", "second"], "{program}");
        let damaged = make(&format!("seq 100000 | {program} | head -c 9000 >app.log.1.gz"));
        assert_unavailable(&damaged, "app.log.1.gz", "damaged");
    }
    // A hundred gigabytes would take far longer than the call may.
    let swollen = make(
        "head -c 100M /dev/zero | zstd >part; for n in $(seq 1000); do echo part; done | xargs cat >app.log.1.zst",
    );
    assert_unavailable(&swollen, "app.log.1.zst", "swelled past the limit: 32.0 MiB and 200 times");
    assert_unavailable(&make("echo first | zstd --long=30 >app.log.1.zst"), "app.log.1.zst", "memory");
    assert_unavailable(&make("echo first | xz --lzma2=dict=256M,mf=hc3 >app.log.1.xz"), "app.log.1.xz", "memory");
    assert_unavailable(&make("echo BZh91AY >app.log.1.bz2"), "app.log.1.bz2", "bzip2");
}
