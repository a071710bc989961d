use crate::support::*;

/// Logs the script's output as the unit `NAME.service`. A line may begin with its priority, as in `<3>`.
pub fn log(lab: &Lab, name: &str, script: &str) {
    // It stays alive, since the journal cannot tell which unit a process that has gone was in.
    // And it waits, so that systemd's word on its start comes before its own lines.
    let started = format!("until journalctl -u {name} -o cat | grep -q Started; do sleep 0.02; done");
    lab.sh(&format!("cat >/run/{name} <<'END'\n{started}\n{script}\necho '<7>done'; exec sleep 600\nEND\nsystemd-run --quiet --unit={name} bash /run/{name}"));
    lab.wait_until(&format!("journalctl -u {name} -p debug..debug -o cat | grep -x done"));
}

pub fn messages(result: &Value) -> Vec<&str> {
    rows(result).iter().map(|row| row["message"].as_str().unwrap()).collect()
}

#[test]
fn a_level_is_what_a_message_says_whatever_its_priority() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    let lines = ["2026-01-31 08:00:00 ERROR lost", r#"{"level":"warn"}"#, "level=info", "<3>0 errors"];
    log(&lab, "app", &format!("printf '%s\\n' '{}'", lines.join("' '")));
    let rows = lab.call("read_journal", json!({"unit": "app", "level": "warning"}));
    assert_eq!(
        [column(&rows, "level"), column(&rows, "priority")],
        [json!(["err", "warning"]), json!(["info", "info"])]
    );
    assert_eq!(lab.call("read_journal", json!({"unit": "app", "level": "error", "summarize": true}))["matched"], 1);
}

#[test]
fn the_entries_are_those_of_journalctl_under_every_filter() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    log(&lab, "early", "for n in $(seq 60); do echo \"<$((n % 8))>Request $n of 60\"; done");
    let between = lab.sh("date +%FT%T.%6NZ");
    log(&lab, "late", "echo '<3>connection REFUSED'; echo '<4>Connection refused'; echo retrying");
    let spaced = between.replace('T', " ").replace('Z', " UTC");
    let pid = lab.show("late", "MainPID");
    for (arguments, flags) in [
        (json!({}), "".to_owned()),
        (json!({"unit": "early"}), "-u early".to_owned()),
        (json!({"unit": "*a*e.service", "priority": "Warn"}), "-u '*a*e.service' -p warning".to_owned()),
        (json!({"identifier": "bash", "priority": "err"}), "-t bash -p err".to_owned()),
        (json!({"identifier": "systemd", "unit": "late"}), "-t systemd -u late".to_owned()),
        (json!({"pid": pid.parse::<u32>().unwrap()}), format!("_PID={pid}")),
        (json!({"pid": pid, "identifier": "bash", "boot": 0}), format!("-b -t bash _PID={pid}")),
        (json!({"match": "request", "since": "1h"}), "--grep request".to_owned()),
        (json!({"priority": 3, "boot": 0}), "-p 3 -b".to_owned()),
        (json!({"since": between}), format!("--since '{spaced}'")),
        (json!({"since": "1 hour ago", "until": between}), format!("--until '{spaced}'")),
        (json!({"match": "refused|^request \\d of"}), "--grep 'refused|^request \\d of'".to_owned()),
        (json!({"match": "Connection"}), "--grep Connection".to_owned()),
        (json!({"match": "^\\w+ \\d{2} ", "unit": "early"}), "-u early --grep '^\\w+ \\d{2} '".to_owned()),
    ] {
        let printed = lab.sh(&format!("journalctl -o json {flags}"));
        let theirs: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        // In pages of seven, from the newest back.
        let (mut ours, mut paged) = (Vec::new(), arguments.clone());
        paged["lines"] = json!(7);
        loop {
            let page = lab.call("read_journal", paged.clone());
            ours.splice(0..0, rows(&page).clone());
            assert_eq!(page["truncated"], page["cursor"].is_string());
            let Some(cursor) = page.get("cursor") else { break };
            paged["cursor"] = cursor.clone();
        }
        assert!(!theirs.is_empty() && ours.len() == theirs.len(), "{arguments}: {} and {}", ours.len(), theirs.len());
        for (ours, theirs) in ours.iter().zip(theirs) {
            let time: jiff::Timestamp = ours["time"].as_str().unwrap().parse().unwrap();
            assert_eq!(theirs["__REALTIME_TIMESTAMP"], time.as_microsecond().to_string());
            assert_eq!(
                (&ours["message"], ours["pid"].to_string().as_str()),
                (&theirs["MESSAGE"], theirs["_PID"].as_str().unwrap_or("null"))
            );
        }
    }
    let newest_error = lab.call("read_journal", json!({"priority": "error", "lines": 1}));
    assert_fields(
        &newest_error["rows"][0],
        json!({"message": "connection REFUSED", "priority": "err", "unit": "late.service", "identifier": "bash"}),
    );
}

#[test]
fn odd_entries_are_kept_and_secrets_cannot_be_seen_or_searched_for() {
    let tree = Tree::new();
    let lab = Lab::boot(&tree);
    log(
        &lab,
        "odd",
        "printf 'bytes \\xff\\x01\\n'; printf 'x%.0s' {1..5000}; echo; echo 'login with password=hunter2 ok'; echo '--unit=x'",
    );
    let read = |more: Value| {
        let mut arguments = json!({"unit": "odd", "priority": "info"});
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        lab.call("read_journal", arguments)
    };
    assert_eq!(
        messages(&read(json!({"lines": 4}))),
        ["bytes \u{fffd}\u{1}", &"x".repeat(5000), "login with password=[redacted] ok", "--unit=x"]
    );
    assert_unavailable(&read(json!({})), "long messages", "size budget");
    assert_eq!(messages(&read(json!({"match": "--unit"}))), ["--unit=x"]);
    let nothing = read(json!({"match": "no-such-text"}));
    assert_eq!(nothing, json!({"rows": [], "truncated": false}));
    assert_eq!(read(json!({"match": "hunter"})), nothing);
    for probe in ["password=(h|\\[)", "password=(x|\\[)", "redacted", "=\\[red"] {
        assert_eq!(rows(&read(json!({"match": probe}))).len(), 1, "{probe}");
    }
    assert_unavailable(&read(json!({"unit": "--file"})), "the unit", "of a unit --file.service");
    assert_unavailable(&read(json!({"unit": "systemd-jornald"})), "the unit", "systemd-journald.service");
    assert_contains(lab.call_error("read_journal", json!({"unit": "a --file=/etc/shadow"})), "not a unit name");
    assert_contains(lab.call_error("read_journal", json!({"cursor": "s=1"})), "not a cursor");
}

#[test]
fn no_entries_no_permission_no_such_boot_and_not_persistent_are_four_answers() {
    let tree = Tree::new().dir("journal");
    let first = Lab::boot(&tree);
    log(&first, "before", "echo '<2>the last words'");
    first.sh("journalctl --sync");
    drop(first);
    let lab = Lab::boot(&tree);
    let last_words = |boot: i32| lab.call("read_journal", json!({"boot": boot, "priority": "crit"}));
    assert_eq!(messages(&last_words(-1)), ["the last words"]);
    assert_eq!(last_words(0), json!({"rows": [], "truncated": false}));
    assert_contains(lab.call_error("read_journal", json!({"boot": -50, "match": "anything"})), "no such boot");

    let nobody =
        || lab.command(&["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "/usr/local/bin/fleetmind"]);
    assert_unavailable(&call_with(nobody(), "read_journal", json!({"boot": -1})), "journal", "permission denied");
    let status = call_with(nobody(), "unit_status", json!({"unit": "dbus"}));
    assert_fields(&status, json!({"why": "active (running)", "journal": null}));
    assert_unavailable(&status, "journal", "permission denied");

    let tree = Tree::new();
    let volatile = Lab::boot(&tree);
    assert_contains(volatile.call_error("read_journal", json!({"boot": -1})), "the journal is not persistent");
    assert_unavailable(
        &volatile.call("read_journal", json!({"since": "2001-01-01"})),
        "before this boot",
        "not persistent",
    );
}

#[test]
fn a_journal_file_that_cannot_be_read_or_has_been_rotated_away_is_not_an_empty_log() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    let cursor = lab.call("read_journal", json!({"lines": 1}))["cursor"].take();
    // The copy gets a flag that says it needs a newer reader.
    lab.sh(
        "journalctl --sync; mkdir -p /srv/var/log/journal; cp /var/log/journal/*/system.journal /srv/var/log/journal/
            printf '\\x80' | dd of=/srv/var/log/journal/system.journal bs=1 seek=13 conv=notrunc status=none",
    );
    let mut under_root = lab.fleetmind();
    under_root.args(["--host-root", "/srv"]);
    assert_unavailable(&call_with(under_root, "read_journal", json!({})), "journal", "unsupported feature");
    lab.sh("journalctl --rotate; rm /var/log/journal/*/system@*");
    assert_unavailable(&lab.call("read_journal", json!({"cursor": cursor})), "cursor", "rotated");
}

#[test]
fn a_summary_makes_noise_small_and_keeps_the_rare_error_even_when_time_runs_out() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    let noise = "seq 2000 | sed 's/.*/GET \\/items\\/& from 10.0.0.7 took 12ms/'";
    log(
        &lab,
        "noisy",
        &format!("echo '<3>checksum mismatch in block 7'; {noise}; echo 'upstream refused the call'; {noise}"),
    );
    let summary = |timeout: &str| {
        let mut command = lab.fleetmind();
        command.args(["--call-timeout-seconds", timeout]);
        call_with(command, "read_journal", json!({"unit": "noisy", "summarize": true}))
    };
    let whole = summary("60");
    assert_eq!(whole["truncated"], false);
    let patterns = json!({"rows": whole["patterns"]});
    assert_eq!(
        column(&patterns, "example").as_array().unwrap()[..2],
        ["checksum mismatch in block 7", "upstream refused the call"]
    );
    assert_fields(
        &whole["patterns"][2],
        json!({"pattern": "GET <*> from <*> took <*>", "count": 4000, "source": "noisy.service"}),
    );
    assert_fields(
        &whole,
        json!({"scanned": sh_json(&format!("echo {}", lab.sh("journalctl -u noisy -o cat | wc -l"))), "omitted": 0}),
    );
    assert!(whole.to_string().len() < 1600, "{whole}");

    // From here on, a reading of all priorities stalls after its first lines, however quick the machine is.
    lab.sh(r#"mv /usr/bin/journalctl /srv/; cat >/usr/bin/journalctl <<'END'; chmod +x /usr/bin/journalctl
#!/bin/bash
[[ $* != *--priority* ]] || exec /srv/journalctl "$@"
/srv/journalctl "$@" --lines=100
exec /srv/journalctl --follow --quiet --identifier=silent
END"#);
    let cut = summary("5");
    assert_unavailable(&cut, "older entries", "deadline");
    assert_eq!((&cut["truncated"], &cut["patterns"][0]["priority"]), (&json!(true), &json!("err")));
    assert!(cut["scanned"].as_u64().unwrap() <= 101, "{cut}");
    assert_eq!(lab.sh("pidof journalctl || true"), "");
}
