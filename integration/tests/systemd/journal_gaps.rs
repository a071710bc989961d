//! Entries that are there are found, and an empty answer that proves nothing says so.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};

use super::journal::{log, messages};
use crate::support::*;

const MACHINE: &str = "0123456789abcdef0123456789abcdef";

fn under(lab: &Lab, root: &str) -> Command {
    let mut command = lab.fleetmind();
    command.args(["--host-root", root]);
    command
}

#[test]
fn a_user_who_has_only_a_journal_of_their_own_is_told_of_the_rest() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    lab.sh("echo ordinary:x:1234:1234::/:/bin/sh >>/etc/passwd");
    let as_user = ["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"];
    lab.sh(&format!("{} systemd-cat -t mine echo my words", as_user.join(" ")));
    lab.wait_until("journalctl -t mine | grep 'my words'");
    // journald grants this with an ACL, which not every filesystem has.
    lab.sh("chmod 755 /var/log/journal /var/log/journal/*; chown 1234 /var/log/journal/*/user-1234.journal");
    let call = |tool, arguments| {
        call_with(lab.command(&[&as_user[..], &["/usr/local/bin/fleetmind"]].concat()), tool, arguments)
    };
    assert_eq!(messages(&call("read_journal", json!({}))), ["my words"]);
    for (tool, arguments) in [
        ("read_journal", json!({})),
        ("read_journal", json!({"unit": "dbus"})),
        ("read_journal", json!({"boot": -1})),
        ("read_journal", json!({"priority": "err", "summarize": true})),
        ("unit_status", json!({"unit": "dbus"})),
    ] {
        assert_unavailable(&call(tool, arguments), "the system's", "permission denied");
    }

    lab.sh(&format!("mkdir -p /srv/var/log/journal/{MACHINE}"));
    assert_unavailable(&call_with(under(&lab, "/srv"), "read_journal", json!({})), "the journal", "no journal files");
}

#[test]
fn a_name_that_no_entry_has_gets_the_names_that_exist() {
    let tree = Tree::new().dir("journal").unit("idle.service", "[Service]|ExecStart=/bin/true");
    let lab = Lab::boot(&tree);
    log(&lab, "storefront", "echo order placed | systemd-cat -t shopd");
    lab.wait_until("journalctl -t shopd | grep order");
    lab.sh("mkdir /srv/copy; cp -a --parents /etc/machine-id /etc/systemd /var/log/journal /srv/copy");
    for root in ["/", "/srv/copy"] {
        let read = |arguments| call_with(under(&lab, root), "read_journal", arguments);
        assert_eq!(messages(&read(json!({"identifier": "shopd"}))), ["order placed"]);
        for (arguments, what, why) in [
            (json!({"unit": "shopd"}), "the unit", "shopd is an identifier"),
            (json!({"unit": "shop*", "summarize": true}), "the unit", "shopd is an identifier"),
            (json!({"unit": "storefornt"}), "the unit", "the nearest are storefront.service"),
            (json!({"unit": "storefornt*"}), "the unit", "the nearest are storefront.service"),
            (json!({"unit": "idle"}), "the unit", "though it is installed"),
            (json!({"identifier": "Shopd"}), "the identifier", "the nearest are shopd"),
            (json!({"identifier": "storefront"}), "the identifier", "storefront.service is a unit"),
            (json!({"pid": 4_000_000}), "the pid", "process 4000000"),
            (json!({"since": "in 5 hours"}), "the window", "in the future"),
            (json!({"since": "30d", "until": "29d"}), "entries before", "does not reach back"),
        ] {
            let result = read(arguments);
            assert_eq!(result.get("rows").or(result.get("patterns")), Some(&json!([])));
            assert_unavailable(&result, what, why);
        }
        for quiet in [json!({"unit": "storefront"}), json!({"identifier": "shopd"}), json!({"pid": 1})] {
            let mut arguments = quiet;
            arguments["priority"] = json!("emerg");
            assert_eq!(read(arguments), json!({"rows": [], "truncated": false}));
        }
    }
}

#[test]
fn a_time_of_day_keeps_its_offset_and_the_result_gives_its_window() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    let since = lab.sh("date +%FT%TZ");
    log(&lab, "shop", "echo order placed");
    // One of two zones half a day apart is far from midnight.
    let is_midday = |zone: &&str| ("03".."21").contains(&lab.sh(&format!("TZ={zone} date +%H")).as_str());
    let zone = ["WEST+5", "EAST-7"].into_iter().find(is_midday).unwrap();
    let local = lab.sh(&format!("TZ={zone} date -d {since} +%T%:z"));
    let result = lab.call("read_journal", json!({"since": local, "until": "2100-01-01", "match": "order"}));
    assert_eq!(result["window"], json!({"since": since, "until": "2100-01-01T00:00:00Z"}));
    assert_eq!(messages(&result), ["order placed"]);
    assert_contains(lab.call_error("read_journal", json!({"since": "1M"})), "months or minutes");
}

#[test]
fn namespaces_and_aliases_are_read_and_other_machines_are_not() {
    let speaks = |words: &str| format!("[Service]|ExecStart=/bin/bash -c 'echo {words}; exec sleep 600'");
    let tree = Tree::new()
        .dir("journal")
        .unit("apart.service", &format!("{}|LogNamespace=apart", speaks("in a namespace")))
        .unit("mariadb.service", &format!("{}|[Install]|Alias=mysql.service", speaks("ready")))
        .unit("worker@.service", &format!("{}|[Install]|Alias=hand@.service", speaks("working on %i")));
    // Its first boot plays another machine, whose entries were sent here.
    let first = Lab::boot(&tree);
    log(&first, "stranger", "echo from elsewhere");
    first.sh("journalctl --sync");
    drop(first);
    sh(&format!("cd {}/journal; mv {MACHINE} remote; cp -a remote ffffffffffffffffffffffffffffffff", tree.root()));

    let lab = Lab::boot(&tree);
    lab.sh("systemctl enable mariadb worker@.service; systemctl start apart mariadb worker@7");
    lab.wait_until("[ $(journalctl --namespace='*' -t bash -o cat | wc -l) = 3 ]");
    lab.sh("mkdir '/srv/a [copy]'; cp -a --parents /etc/machine-id /etc/systemd /var/log/journal '/srv/a [copy]'");
    let check = |root: &str| {
        let read = |arguments| call_with(under(&lab, root), "read_journal", arguments);
        for (unit, words) in [("apart", "in a namespace"), ("mysql", "ready"), ("hand@7", "working on 7")] {
            let result = read(json!({"unit": unit, "identifier": "bash", "boot": 0}));
            assert_eq!(messages(&result), [words], "{root}: {result}");
        }
        let (mut paged, mut count) = (json!({"identifier": "bash", "lines": 1, "since": "1h"}), 1);
        while let Some(cursor) = read(paged.clone()).get("cursor") {
            (paged["cursor"], count) = (cursor.clone(), count + 1);
            assert!(count <= 3);
        }
        assert_eq!(count, 3);
        read(json!({"match": "from elsewhere"}))
    };
    for root in ["/", "/srv/a [copy]"] {
        assert_eq!(check(root), json!({"rows": [], "truncated": false}));
    }
    assert_contains(lab.call("unit_status", json!({"unit": "apart"}))["journal"].to_string(), "in a namespace");

    lab.sh(&format!("echo torn >'/srv/a [copy]/var/log/journal/{MACHINE}/torn.journal~'"));
    assert_unavailable(&check("/srv/a [copy]"), "torn.journal~", "journalctl says");
}

#[test]
fn a_step_of_the_clock_hides_no_entry_from_a_search() {
    let tree = Tree::new().dir("journal");
    let lab = Lab::boot(&tree);
    // Each entry gets a time of its own, by which it is then found in the file.
    for words in ["needle one", "stepped", "needle two"] {
        lab.sh(&format!("systemd-cat -t clock echo {words}"));
        lab.wait_until(&format!("journalctl -t clock | grep '{words}'"));
    }
    lab.sh("journalctl --sync; cp -a --parents /etc/machine-id /var/log/journal /srv");
    let stepped = lab.call("read_journal", json!({"match": "^stepped"}));
    let time: Timestamp = stepped["rows"][0]["time"].as_str().unwrap().parse().unwrap();
    let set_back = time.checked_sub(SignedDuration::from_hours(5)).unwrap();
    let [time, set_back] = [time, set_back].map(|time| time.as_microsecond().to_le_bytes());
    let file = lab.path(&format!("/srv/var/log/journal/{MACHINE}/system.journal"));
    let mut bytes = std::fs::read(&file).unwrap();
    bytes.chunks_exact_mut(8).filter(|word| **word == time).for_each(|word| word.copy_from_slice(&set_back));
    std::fs::write(file, bytes).unwrap();

    assert_eq!(lab.sh("journalctl --root /srv --reverse --since -1h --grep needle -o cat"), "needle two");
    for pattern in ["needle", "^\\w{6} \\w{3}$"] {
        let result = call_with(under(&lab, "/srv"), "read_journal", json!({"match": pattern, "since": "1h"}));
        assert_eq!(messages(&result), ["needle one", "needle two"], "{pattern}");
    }
}
