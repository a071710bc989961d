//! The changes and the past versions of config files, with `diff` and `patch` as oracles.

use std::fs;

use super::*;

const APP: &str = "etc/app/app.conf";
const FIRST: &str = "# The shop.\nport = 80\nworkers = 4\npassword = first-hunter2\n";

fn with_files() -> Tree {
    let accounts = host().file("etc/passwd", "root:x:0:0::/:/bin/sh\nwww:x:33:33::/:/bin/sh\n");
    accounts
        .file("etc/group", "root:x:0:\nwww:x:33:\n")
        .file(APP, FIRST)
        .file("config.yml", "check_interval_seconds: 0")
}

/// Returns once the first versions have been taken.
fn watching(tree: &Tree) -> Daemon {
    let daemon = Daemon::spawn(on(tree).arg(QUICKLY).env("FLEETMIND_CONFIG", tree.path("config.yml")));
    wait_for_samples(&daemon, 2);
    changes(&daemon);
    daemon
}

/// The changes of files, oldest first.
fn changes(daemon: &Daemon) -> Vec<Value> {
    let query = json!({"where": "kind = file", "fields": "subject, before, after, by", "sort": "time", "limit": 5000});
    wait_for("the recorder", || {
        let result = daemon.call("list_changes", query.clone());
        (!result.to_string().contains("the recorder is still")).then(|| rows(&result).clone())
    })
}

/// Runs a script in the host's root, and returns the changes that it made.
fn after(tree: &Tree, daemon: &Daemon, script: &str) -> Value {
    let earlier = changes(daemon).len();
    sh(&format!("cd {}; {script}", tree.root()));
    changes(daemon).split_off(earlier).into()
}

/// A time that is later than every earlier edit, and earlier than every later one, by the kernel's coarse clock too.
fn moment() -> Timestamp {
    let time = Timestamp::now() + jiff::SignedDuration::from_millis(2);
    wait_until("the clock", || Timestamp::now().duration_since(time).as_millis() > 15);
    time
}

fn read(daemon: &Daemon, mut arguments: Value) -> Value {
    arguments["path"] = format!("/{APP}").into();
    daemon.call("read_file", arguments)
}

fn assert_store_lacks(tree: &Tree, secrets: &[&str]) {
    let stored = String::from_utf8_lossy(&fs::read(&store_files(tree)[0]).unwrap()).into_owned();
    assert!(stored.contains("/etc/passwd"), "the store has no files at all");
    for secret in secrets {
        assert!(!stored.contains(secret), "{secret} is in the store");
    }
}

#[test]
fn each_kind_of_change_to_a_file_is_told_and_the_first_survey_is_none() {
    let tree = with_files().file("etc/private.conf", "key = private-hunter2\n").mode("etc/private.conf", 0o600);
    let daemon = watching(&tree);
    assert_eq!(changes(&daemon), [] as [Value; 0]);
    let app = "/etc/app/app.conf";
    for (script, subject, before, state) in [
        ("sed -i 's/80/81\\nhost = a/' etc/app/app.conf", app, Some("file"), Some("edited: +2 -1 lines")),
        ("sed -i s/first-/second-/ etc/app/app.conf", app, Some("file"), Some("edited: only hidden values")),
        ("chown 33 etc/app/app.conf", app, Some("owner root:root"), Some("owner www:root")),
        ("chmod 640 etc/app/app.conf", app, Some("mode 0644"), Some("mode 0640, no longer in the readable set")),
        ("chmod 700 etc/app", "/etc/app", Some("mode 0755"), Some("mode 0700")),
        ("echo a >>etc/private.conf", "/etc/private.conf", Some("file"), Some("written: its text is not kept")),
        ("mkdir etc/b; echo a >etc/b/new", "/etc/b/new", None, Some("created, 0644 root:root")),
        ("ln -s b/new etc/link", "/etc/link", None, Some("link to b/new")),
        ("ln -sfT group etc/link", "/etc/link", Some("link to b/new"), Some("link to group")),
        ("rm -r etc/b", "/etc/b/new", Some("file, 0644 root:root"), None),
    ] {
        // sed's own temporary file may be seen to come and go.
        let told = after(&tree, &daemon, script);
        let told: Vec<&Value> =
            told.as_array().unwrap().iter().filter(|row| !row.to_string().contains("/sed")).collect();
        assert_eq!(told.len(), 1, "{script}: {told:?}");
        assert_fields(told[0], json!({"subject": subject, "before": before, "after": state, "by": null}));
    }
    assert_eq!(after(&tree, &daemon, "touch etc/group; echo a >etc/.group.swp; mkfifo etc/pipe"), json!([]));
    stop(daemon);
    let digests =
        ["md5sum", "sha1sum", "sha256sum"].map(|sum| sh(&format!("{sum} <{}/{APP} | head -c 16", tree.root())));
    assert_store_lacks(&tree, &["hunter2", &digests[0], &digests[1], &digests[2]]);
}

#[test]
fn every_version_is_served_and_each_diff_is_the_one_that_diff_makes_and_patch_applies() {
    let lines = |range: std::ops::Range<u32>| range.map(|n| format!("setting_{n} = on\n")).collect::<String>();
    let texts = [
        lines(0..40),
        lines(0..5) + "port = 1\n" + &lines(6..30) + &lines(32..40),
        lines(0..3).replace('\n', "\r\n"),
        lines(0..3) + "no_line_feed = 1",
        String::new(),
    ];
    let tree = with_files().file(APP, &texts[0]);
    let daemon = watching(&tree);
    let mut times = vec![moment()];
    for text in &texts[1..] {
        replace(&tree, APP, text);
        let suggested = daemon.call("list_changes", json!({}))["next"][0].take();
        let own = read(&daemon, json!({"diff_since": times.last()}));
        assert_eq!(daemon.call(suggested["tool"].as_str().unwrap(), suggested["arguments"].clone()), own);
        times.push(moment());
    }
    for (old, new) in [(0, 1), (1, 2), (2, 3), (0, 3), (3, 4)] {
        assert_eq!(read(&daemon, json!({"at": times[old]}))["text"], texts[old].replace('\r', ""));
        let result = read(&daemon, json!({"diff_since": times[old], "at": times[new]}));
        assert_fields(&result, json!({"text": null, "unavailable": null}));
        let work = Tree::new()
            .file("old", &texts[old])
            .file("new", &texts[new])
            .file("diff", result["diff"].as_str().unwrap());
        let label = format!("--label /{APP}");
        sh(&format!(
            "cd {}; cmp diff <(diff -u {label} {label} old new); patch --binary old diff; cmp old new",
            work.root()
        ));
    }
    let page = read(&daemon, json!({"diff_since": times[0], "at": times[1], "match": "^[+]port"}));
    assert_fields(&page, json!({"diff": "+port = 1\n", "change": "+1 -3 lines"}));
    assert_fields(&read(&daemon, json!({"diff_since": times[4]})), json!({"change": "none", "diff": null}));
}

#[test]
fn hidden_values_are_said_to_differ_and_are_never_shown() {
    let tree = with_files();
    let daemon = watching(&tree);
    let start = moment();
    replace(&tree, APP, &FIRST.replace("first", "second"));
    assert_fields(&read(&daemon, json!({"diff_since": start})), json!({"change": "only hidden values", "diff": null}));
    replace(&tree, APP, FIRST);
    assert_fields(&read(&daemon, json!({"diff_since": start})), json!({"change": "none", "diff": null}));
    replace(&tree, APP, &FIRST.replace("first", "third").replace("80", "81"));
    for arguments in [json!({"diff_since": start}), json!({"at": start})] {
        let result = read(&daemon, arguments.clone()).to_string();
        assert!(result.contains("password = [redacted]") && !result.contains("hunter2"), "{result}");
        let mut probe = arguments;
        probe["match"] = "hunter".into();
        assert_eq!(read(&daemon, probe)["matched_lines"], 0);
    }
}

#[test]
fn the_past_is_served_only_while_the_file_is_in_the_set() {
    let tree = with_files();
    let daemon = watching(&tree);
    let start = moment();
    replace(&tree, APP, "port = 81\n");
    for (close, reopen) in [
        ("chmod 600 etc/app/app.conf", "chmod 644 etc/app/app.conf"),
        ("chmod 750 etc/app", "chmod 755 etc/app"),
        ("mv etc/app/app.conf aside", "mv aside etc/app/app.conf"),
    ] {
        after(&tree, &daemon, close);
        let meanwhile = moment();
        for arguments in [json!({"at": start}), json!({"diff_since": start})] {
            let result = read(&daemon, arguments);
            assert_fields(&result, json!({"text": null, "diff": null, "change": null}));
            assert_unavailable(&result, "its past versions", "only while the file is in the readable set");
        }
        after(&tree, &daemon, reopen);
        assert_contains(read(&daemon, json!({"at": start}))["text"].as_str().unwrap(), "port = 80");
        if !close.contains("750") {
            assert_unavailable(&read(&daemon, json!({"at": meanwhile})), "the file at", " then");
        }
    }

    after(&tree, &daemon, "chmod 600 etc/app/app.conf; echo 'note = while-private' >etc/app/app.conf");
    let private = moment();
    after(&tree, &daemon, "echo 'port = 82' >etc/app/app.conf; chmod 644 etc/app/app.conf");
    assert_unavailable(&read(&daemon, json!({"at": private})), "the file at", "not in the readable set then");
    stop(daemon);
    assert_store_lacks(&tree, &["while-private"]);
}

#[test]
fn what_was_edited_while_the_daemon_was_down_is_told_and_new_rules_cover_old_versions() {
    let tree = with_files().file("etc/owner.conf", "owner = site-42\n").file("etc/gone", "a\n").file("etc/same", FIRST);
    stop(watching(&tree));
    let start = moment();
    let tree = tree.file(APP, FIRST.replace("80", "81")).file("etc/same", FIRST.replace("first", "other"));
    let tree = tree.file("config.yml", "{check_interval_seconds: 0, redact: {patterns: ['site-[0-9]+']}}");
    fs::remove_file(tree.path("etc/gone")).unwrap();
    let edited_at = Timestamp::try_from(fs::metadata(tree.path(APP)).unwrap().modified().unwrap()).unwrap();
    let arguments = json!({"path": format!("/{APP}"), "diff_since": start});
    assert_contains(call_with(on(&tree), "read_file", arguments)["diff"].as_str().unwrap(), "-port = 80\n+port = 81\n");

    let daemon = watching(&tree);
    let told = daemon.call("list_changes", json!({"where": "kind = file", "fields": "*"}));
    assert_eq!(told["matched"], 3, "{told}");
    let edit = row(&told, "subject", format!("/{APP}"));
    assert_eq!(
        (time(&edit["time"]).as_millisecond(), &edit["after"]),
        (edited_at.as_millisecond(), &json!("edited: +1 -1 lines"))
    );
    assert_eq!(row(&told, "subject", "/etc/same")["after"], "written: at most its hidden values differ");
    assert!(row(&told, "subject", "/etc/gone")["not_before"].is_string());

    replace(&tree, "etc/owner.conf", "owner = site-42\nport = 1\n");
    let result = daemon.call("read_file", json!({"path": "/etc/owner.conf", "diff_since": start}));
    assert!(result["diff"].as_str().unwrap().ends_with(" owner = [redacted]\n+port = 1\n"), "{result}");
    assert_eq!(changes(&daemon).pop().unwrap()["after"], "edited: +1 -0 lines");
    // The new process knows the bytes of a file that it has not seen change.
    assert_eq!(after(&tree, &daemon, "touch etc/same"), json!([]));
}

#[test]
fn what_the_history_does_not_cover_is_said() {
    let tree = with_files();
    let before_any = json!({"path": format!("/{APP}"), "diff_since": "1h"});
    assert_unavailable(&call_with(on(&tree), "read_file", before_any), "the history", "no daemon has recorded");
    let daemon = watching(&tree);
    let start = moment();
    replace(&tree, APP, "port = 81\n");
    let (then, since) = (read(&daemon, json!({"at": "1h"})), read(&daemon, json!({"diff_since": "1h"})));
    assert_fields(&then, json!({"text": null, "mode": null}));
    assert_contains(since["diff"].as_str().unwrap(), "-port = 80\n");
    for result in [then, since] {
        assert_unavailable(&result, "the file at", "does not reach back");
    }

    after(&tree, &daemon, "echo a >etc/new; ln -s new etc/link");
    let created = daemon.call("read_file", json!({"path": "/etc/link", "diff_since": start}));
    assert_fields(&created, json!({"change": "created", "diff": "--- /dev/null\n+++ /etc/new\n@@ -0,0 +1 @@\n+a\n"}));
    assert_unavailable(&created, "what this path led to then", "/etc/link");
    for (arguments, error) in [
        (json!({"path": "/etc/new", "at": "soon"}), "not a time"),
        (json!({"path": "/etc/new", "at": "in 1h"}), "in the future"),
        (json!({"path": "/etc/new", "at": "2h", "diff_since": "1h"}), "is not before at"),
    ] {
        assert_contains(daemon.call_error("read_file", arguments), error);
    }
}

#[test]
fn nothing_is_recorded_of_files_that_are_turned_off_or_denied() {
    let configured =
        |tree: Tree, files: &str| tree.file("config.yml", format!("{{check_interval_seconds: 0, files: {files}}}"));
    let tree = configured(with_files().file("etc/denied.conf", "note = is-denied\n"), "{deny: [/etc/denied.conf]}");
    stop(watching(&tree));
    let tree = configured(tree, "{enabled: false}");
    let daemon = watching(&tree);
    assert_eq!(after(&tree, &daemon, "echo 'note = while-off' >etc/app/app.conf"), json!([]));
    assert_unavailable(&daemon.call("list_changes", json!({})), "changes to files", "turned off");
    let while_off = moment();
    replace(&tree, APP, "port = 82\n");
    stop(daemon);

    let tree = configured(tree, "{deny: [/etc/denied.conf]}");
    let daemon = watching(&tree);
    assert_eq!(changes(&daemon), [] as [Value; 0]);
    assert_unavailable(&read(&daemon, json!({"at": while_off})), "the file at", "not being recorded then");
    stop(daemon);
    assert_store_lacks(&tree, &["is-denied", "while-off"]);
}

#[test]
fn a_packages_hundred_files_are_told_as_its_own_and_drown_no_edit() {
    let tree = with_files().file("var/lib/dpkg/status", "").dir("var/lib/dpkg/updates").dir("var/lib/dpkg/info");
    let install = |version: u32| {
        let control =
            format!("Package: big\\nVersion: {version}\\nArchitecture: all\\nMaintainer: none\\nDescription: none\\n");
        format!(
            "mkdir -p big/DEBIAN; printf '{control}' >big/DEBIAN/control
             for n in $(seq 100); do mkdir -p big/etc/big/$n; echo 'size = {version}' >big/etc/big/$n/a.conf; echo /etc/big/$n/a.conf; done >big/DEBIAN/conffiles
             dpkg-deb --build big; dpkg --root=$PWD --log=/dev/null --install big.deb"
        )
    };
    sh(&format!("cd {}; {}", tree.root(), install(1)));
    let daemon = Daemon::spawn(on(&tree).args(["--history-interval-seconds=60", &tree.unscheduled()]));
    wait_until("the first versions", || read(&daemon, json!({"at": "1h"})).to_string().contains("does not reach back"));
    after(&tree, &daemon, "echo 'port = 81' >etc/app/app.conf");
    let upgrade = after(&tree, &daemon, &install(2));
    assert_eq!(upgrade.as_array().unwrap().iter().filter(|row| row["by"] == "package big").count(), 100, "{upgrade}");
    assert_fields(&after(&tree, &daemon, "echo 'size = 9' >etc/big/7/a.conf")[0], json!({"by": null}));

    let listed = daemon.call("list_changes", json!({}));
    assert_eq!(column(&listed, "more").as_array().unwrap().iter().flat_map(Value::as_u64).collect::<Vec<_>>(), [99]);
    assert_eq!(
        (rows(&listed).len(), &listed["next"][1]["arguments"]["path"]),
        (4, &json!(format!("/{APP}"))),
        "{listed}"
    );
    assert_unavailable(&listed, "99 of the 103 changes", "folded");
    assert_eq!(daemon.call("list_changes", json!({"limit": 200}))["total"], 103);
    let merged = daemon.call("fleet_query", json!({"tool": "list_changes", "merge": {"group_by": "kind"}}));
    assert_eq!(row(&merged, "kind", "file")["count"], 102);
}
