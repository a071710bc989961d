//! Programs that number, date or word their logs in their own way.

use super::*;

fn ago(span: &str) -> String {
    sh(&format!("date -u -d '{span} ago' +%FT%TZ"))
}

#[test]
fn a_newer_generation_is_read_though_its_name_comes_after_an_old_one() {
    let line = |span: &str, text: &str| format!("{} {text}\n", ago(span));
    let tree = with_app_log(line("1 minute", "third"))
        .file("var/log/app.log.1", line("1 day", "first"))
        .file("var/log/app.log.2", line("10 minutes", "second"))
        .file("var/log/w.log", line("2 hours", "turned over").repeat(20_000))
        .file("var/log/w.log.1", line("1 minute", "still written"));
    sh(&format!("cd {}/var/log; gzip app.log.?; touch -d '1 day ago' app.log.1.gz", tree.root()));
    assert_eq!(messages(&app_log(&tree, json!({}))), ["first", "second", "third"]);
    assert_eq!(messages(&app_log(&tree, json!({"since": "1h"}))), ["second", "third"]);
    assert_eq!(messages(&tree.call("read_log", json!({"path": "/var/log/w.log", "since": "1h"}))), ["still written"]);
}

#[test]
fn the_newest_dated_file_stands_for_its_log() {
    let tree = host().file("var/log/pg-2026-01-30.log", "a\n").file("var/log/pg-2026-01-31.log", "b\n");
    let read = |day: u8| tree.call("read_log", json!({"path": format!("/var/log/pg-2026-01-{day}.log")}));
    assert_eq!([messages(&read(31)), messages(&read(30))], [vec!["a", "b"], vec!["a"]]);
}

#[test]
fn a_program_that_writes_utc_on_a_host_in_another_zone_has_its_true_times() {
    for zone in ["Europe/Berlin", "America/New_York"] {
        let (earlier, now) = (ago("5 minutes"), ago("0 minutes"));
        let line = |time: &str| format!("{} ERROR\n", time.replace(['T', 'Z'], " "));
        let tree = in_zone(zone).file("var/log/app.log", line(&now)).file("var/log/app.log.1", line(&earlier));
        assert_eq!(column(&app_log(&tree, json!({"since": "10m"})), "time"), json!([earlier, now]));
    }
}

#[test]
fn a_long_run_from_a_wrong_clock_hides_nothing_before_it() {
    let old = format!("{} old\n", ago("2 hours")).repeat(10);
    let wrong = "2020-01-01T00:00:00Z the clock is not set yet\n".repeat(30_000);
    let tree = with_app_log(format!("{old}{} before\n{wrong}{} after\n", ago("10 minutes"), ago("1 minute")));
    assert_eq!(messages(&app_log(&tree, json!({"since": "1h"}))), ["before", "after"]);
}

#[test]
fn a_log_with_no_times_that_a_page_has_no_room_for_is_named() {
    let tree =
        with_app_log(format!("{} routine\n", ago("1 minute")).repeat(200)).file("var/log/c.log", "panic: boom\n");
    assert_unavailable(&tree.call("read_log", json!({"since": "10m"})), "c.log", "no room");
}

#[test]
fn traces_that_end_in_different_exceptions_are_different_patterns() {
    let frames = "  File \"/srv/shop/orders.py\", line 8, in load\n".repeat(60);
    let trace =
        |end: &str| format!("{} ERROR failed\nTraceback (most recent call last):\n{frames}{end}\n", ago("1 minute"));
    let tree = with_app_log(trace("OSError: No space left") + &trace("KeyError: 'a'"));
    let summary = app_log(&tree, json!({"summarize": true}));
    assert_eq!(summary["patterns"].as_array().unwrap().len(), 2, "{summary}");
    assert_contains(summary.to_string(), "No space left");
    assert!(messages(&app_log(&tree, json!({})))[0].ends_with("OSError: No space left"));
}

#[test]
fn each_programs_own_mark_gives_the_level_and_the_time() {
    for (line, level) in [
        ("[31-Jan-2026 08:00:00 UTC] PHP Fatal error:  Uncaught Error: x", "crit"),
        ("[31/Jan/2026 08:00:00] \"GET /x HTTP/1.1\" 500 145", "err"),
        ("[2026-01-31T08:00:00.000Z] \"GET / HTTP/1.1\" 404", "warning"),
        ("2026-01-31T08:00:00Z web haproxy[7]: 10.0.0.1:5 [31/Jan/2026:08:00:00.1] a b/c 0/0/-1/-1/3 503 217", "err"),
        ("1769846400.000 5 10.0.0.1 TCP_MISS/502 0 GET", "err"),
        (r#"{"ts":1.7698464e+09,"request":"GET /","status":502}"#, "err"),
        ("2026-01-31T08:00:00Z web dovecot: imap(a): Error: no mailbox", "err"),
        ("2026-01-31 10:00:00 GMT+02:00 E! [agent] no output", "err"),
        ("2026-01-31 08:00:00 -12 items left WARN", "warning"),
    ] {
        let result = app_log(&with_app_log(format!("{line}\n")), json!({}));
        assert_fields(&result["rows"][0], json!({"level": level, "time": "2026-01-31T08:00:00Z"}));
    }
}
