//! What `list_files` lists, what it keeps back, and its limits.

use crate::stuck::{OPEN_TO_ALL, hang};
use crate::support::*;

/// Gives this thread /mnt, and the accounts ann and bob. Only ann is in the group team.
pub fn own_accounts() {
    scratch();
    sh("mount -t tmpfs none /srv; cd /srv; cp /etc/passwd /etc/group .; chmod 755 /mnt
        printf '%s\\n' ann:x:7001:7001::/: bob:x:7002:7002::/: >>passwd
        printf '%s\\n' ann:x:7001: bob:x:7002: team:x:7003:ann >>group
        mount --bind passwd /etc/passwd; mount --bind group /etc/group");
}

fn with_config(tree: &Tree, config: &str, arguments: Value) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut command = tree.under(fleetmind());
    command.env("FLEETMIND_CONFIG", file.path());
    call_with(command, "list_files", arguments)
}

#[test]
fn entries_are_those_that_find_prints() {
    own_accounts();
    sh(r"cd /mnt; mkdir -p a/b/c; echo text >'a/two words'; mkfifo a/pipe; mknod a/b/null c 1 3; ln -s ../.. a/b/up
         install -m 4750 -o ann -g team /bin/true a/b/program; touch -d 2020-02-02 a/b/c/too-deep a/old; chown 7009:7009 a/old");
    let result = call("list_files", json!({"path": "/mnt/a/", "depth": 2, "fields": "*"}));
    let line = |row: &Value| {
        let fields = ["path", "mode", "owner", "group", "size_bytes", "link_target", "modified_at", "changed_at"];
        fields
            .map(|field| row[field].as_str().map_or_else(|| row[field].to_string().replace("null", ""), str::to_owned))
            .join("|")
    };
    let expected = sh(r"find /mnt/a -maxdepth 2 -printf '%p|%04m|%u|%g|' \( -type f -printf %s -o -true \) \
                        -printf '|%l|%TY-%Tm-%TdT%TH:%TM:%.2TSZ|%CY-%Cm-%CdT%CH:%CM:%.2CSZ\n' | sort -t'|' -k1,1");
    assert_eq!(rows(&result).iter().map(line).collect::<Vec<_>>().join("\n"), expected);
    assert_eq!(row(&result, "path", "/mnt/a/b/null")["type"], "character_device");

    let through_link = call("list_files", json!({"path": "/mnt/a/b/up"}));
    assert_eq!(column(&through_link, "path"), json!(["/mnt", "/mnt/a", "/mnt/a/b/up"]));
    assert_unavailable(
        &call("list_files", json!({"path": "/mnt/a/none/x"})),
        "/mnt/a/none/x",
        "/mnt/a/none does not exist",
    );
}

#[test]
fn the_kernels_views_of_processes_are_closed_however_they_are_reached() {
    scratch();
    sh("cd /mnt; mkdir other; mount -t proc proc other; ln -s /proc/1/root root");
    for path in ["/proc/1/fd", "/proc/self/cwd", "/sys/kernel", "/mnt/other/1", "/mnt/root/etc"] {
        let result = call("list_files", json!({"path": path}));
        assert_eq!((&result["rows"], &result["unavailable"][0]["kind"]), (&json!([]), &json!("forbidden")), "{path}");
    }
    assert_eq!(call("list_files", json!({"path": "/dev/null", "as_user": "nobody"}))["rows"][0]["access"], "rw-");
}

#[test]
fn denied_paths_are_not_named_and_none_is_listed_when_files_are_off() {
    let tree = Tree::new()
        .files("srv", "open=x|hidden.key=x|vault/hidden=x|real/hidden=x")
        .link("srv/alias", "real")
        .link("way", "srv/vault");
    let config = "files: {deny: ['**/*.key', /srv/vault, '/srv/alias/*']}";
    let result = with_config(&tree, config, json!({"path": "/srv", "depth": 3}));
    assert_eq!(column(&result, "path"), json!(["/srv", "/srv/alias", "/srv/open", "/srv/real"]));
    assert!(!result.to_string().contains("hidden"), "{result}");
    assert_unavailable(&result, "some paths", "files.deny");
    let answer = |path: &str| with_config(&tree, config, json!({"path": path}));
    for path in ["/srv/vault/hidden", "/way/hidden", "/srv/real/hidden"] {
        assert_eq!(answer(path), answer("/srv/vault/absent"), "{path}");
    }
    let off = with_config(&tree, "files: {enabled: false}", json!({"path": "/srv"}));
    assert_eq!(off["rows"], json!([]));
    assert_unavailable(&off, "files", "files.enabled is false");
}

#[test]
fn a_huge_directory_is_cut_and_a_condition_still_searches_all_of_it() {
    scratch();
    sh("cd /mnt; seq 30000 | xargs touch; echo x >needle; seq 30001 60000 | xargs touch");
    let result = call("list_files", json!({"path": "/mnt", "limit": 1}));
    assert_eq!(result["total"], 20_000);
    assert_unavailable(&result, "the remaining entries", "no more than 20,000");
    let found = call("list_files", json!({"path": "/mnt", "where": ["size_bytes > 0", "type = file"]}));
    assert_eq!((column(&found, "path"), &found["unavailable"]), (json!(["/mnt/needle"]), &Value::Null));
}

#[test]
fn a_hung_mount_costs_neither_its_neighbours_nor_the_cron_jobs_that_name_it() {
    let _hung = hang(scratch(), 1, OPEN_TO_ALL);
    sh("touch /mnt/fine; mount -t tmpfs none /var/spool; mkdir -p /var/spool/cron/crontabs
        echo '* * * * * /mnt/hung0/x >/mnt/hung0/log' >/var/spool/cron/crontabs/nobody");
    let result = call("list_files", json!({"path": "/mnt", "depth": 3, "as_user": "nobody"}));
    assert_eq!(row(&result, "path", "/mnt/fine")["access"], "r--");
    assert_unavailable(&result, "/mnt/hung0", "");
    assert_unavailable(&call("list_files", json!({"path": "/mnt/hung0/x"})), "/mnt/hung0/x", "unresponsive");
    let jobs = call("list_cron_jobs", json!({"where": "user = nobody"}));
    assert!(jobs["matched"] == 1 && !jobs.to_string().contains("stuck"), "{jobs}");
}

fn configured(secret: &str) -> Tree {
    let tree = Tree::new().files("etc", "same.conf=a|twin.conf=a|private.conf=a").mode("etc/private.conf", 0o600);
    tree.file("etc/app.conf", format!("password = {secret}\r\n"))
        .file("etc/binary", "a\0b\0c\0\n")
        .file("srv/outside", "a\r\n")
}

#[test]
fn only_a_file_of_the_set_has_facts_about_its_content() {
    let result = configured("x")
        .daemon()
        .call("list_files", json!({"path": "/", "depth": 2, "fields": "path,readable,line_ends,digest"}));
    assert_fields(row(&result, "path", "/etc/app.conf"), json!({"readable": true, "line_ends": "crlf"}));
    for path in ["/etc/private.conf", "/etc/binary", "/srv/outside"] {
        assert_eq!(*row(&result, "path", path), json!({"path": path, "readable": false}));
    }
    let no_node = configured("x").call("list_files", json!({"path": "/etc/app.conf", "fields": "digest"}));
    assert_eq!(no_node["rows"], json!([{}]));
    assert_unavailable(&no_node, "digest", "no node");
}

#[test]
fn nodes_of_one_fleet_give_equal_digests_for_equal_files() {
    let hosts = [configured("one"), configured("two")];
    let [a, _b] = fleet_of(|number, command| {
        command.args(["--host-root", hosts[number].root()]);
    });
    let merge = json!({"where": "readable = true", "group_by": ["path", "digest"], "sort": "path"});
    let merged = a.ask(json!({"tool": "list_files", "arguments": {"path": "/etc"}, "merge": merge}));
    assert_eq!(column(&merged, "path"), json!(["/etc/app.conf", "/etc/app.conf", "/etc/same.conf", "/etc/twin.conf"]));
    assert_eq!(column(&merged, "count"), json!([1, 1, 2, 2]));
    let digest = |row: &Value| {
        row["digest"].as_str().unwrap().split_once(':').map(|(id, mac)| (id.to_owned(), mac.to_owned())).unwrap()
    };
    let (same, twin) = (digest(&merged["rows"][2]), digest(&merged["rows"][3]));
    assert!(same.0 == twin.0 && same.1 != twin.1);

    let mut of_another_fleet = hosts[0].under(fleetmind());
    let stranger = Daemon::spawn(of_another_fleet.env("FLEETMIND_TOKEN", "another-token").args(["--port", "0"]));
    let headers = [("authorization", "Bearer another-token")];
    let reply = stranger
        .post(&headers, &call_request("list_files", json!({"path": "/etc/same.conf", "fields": "digest"})))
        .json();
    let other = digest(&reply["result"]["structuredContent"]["rows"][0]);
    assert!(other.0 != same.0 && other.1 != same.1);
}
