use std::fs;

use crate::support::*;

/// These fields of each row, as a manager's own command prints them.
fn lines(result: &Value, fields: &[&str]) -> String {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let line = |row: &Value| fields.iter().map(|field| text(&row[field])).collect::<Vec<_>>().join(" ");
    let mut lines: Vec<String> = rows(result).iter().map(line).collect();
    lines.sort();
    lines.join("\n")
}

#[test]
fn packages_agree_with_dpkg_query() {
    // A copy, since something else may be installing packages meanwhile.
    let tree = Tree::new().file("var/lib/dpkg/status", fs::read("/var/lib/dpkg/status").unwrap());
    let fields = ["name", "version", "architecture", "source", "status"];
    let format = "${Package} ${Version} ${Architecture} ${source:Package} ${db:Status-Status}\\n";
    let expected = sh(&format!(
        "dpkg-query --admindir {}/var/lib/dpkg -Wf '{format}' | grep -Ev '(config-files|not-installed)$' | sort",
        tree.root()
    ));
    assert_eq!(lines(&tree.call("list_packages", json!({"fields": fields, "limit": 100_000})), &fields), expected);

    let live = call("list_packages", json!({"where": "name = libc6", "limit": 1}));
    let written = sh("date -d @\"$(dpkg-query -Wf '${db-fsys:Last-Modified}\\n' libc6 | sort | tail -1)\" +%FT%TZ");
    assert_eq!(rows(&live)[0]["installed_at"], written);
}

/// Installs packages with the real rpm into `var/lib/rpm`, and erases one. Their headers are of very different sizes.
fn install_rpms(tree: &Tree) {
    let package = |number: usize| {
        let (epoch, text) =
            (if number.is_multiple_of(2) { "Epoch: 2\n" } else { "" }, "word ".repeat(number * number * 20));
        format!(
            "%package -n lib-{number}\n{epoch}Summary: s\n%description -n lib-{number}\n{text}\n%files -n lib-{number}\n"
        )
    };
    let head =
        "Name: from-source\nVersion: 1.2\nRelease: 3.el9\nSummary: s\nLicense: MIT\nBuildArch: noarch\n%description\n";
    fs::write(tree.path("spec"), head.to_owned() + &(0..12).map(package).collect::<String>()).unwrap();
    sh(&format!(
        "cd {}; rpmbuild --quiet -bb --define \"_topdir $PWD/built\" spec
         rpm --dbpath $PWD/var/lib/rpm --install --justdb built/RPMS/noarch/*; rpm --dbpath $PWD/var/lib/rpm --erase --justdb lib-3",
        tree.root()
    ));
}

fn rpm_query(tree: &Tree, backend: &str) -> String {
    let format = "%{NAME} %{EVR} %{ARCH} %{SIZE} from-source";
    sh(&format!(
        "rpm --define '_db_backend {backend}' --dbpath {}/var/lib/rpm -qa --qf '%{{INSTALLTIME}} {format}\\n' |
         while read -r time rest; do echo \"$rest $(date -d @$time +%FT%TZ)\"; done | sort",
        tree.root()
    ))
}

fn ours(tree: &Tree) -> String {
    let fields = ["name", "version", "architecture", "size_bytes", "source", "installed_at"];
    lines(&tree.call("list_packages", all_fields()), &fields)
}

fn headers(tree: &Tree) -> Vec<(u32, Vec<u8>)> {
    let database = rusqlite::Connection::open(tree.path("var/lib/rpm/rpmdb.sqlite")).unwrap();
    let mut statement = database.prepare("SELECT hnum, blob FROM Packages").unwrap();
    statement.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_database_in_another_mount_namespace_is_not_taken_for_ours_of_the_same_name() {
    enter_namespaces();
    let tree = Tree::new();
    install_rpms(&tree);
    let (root, mut other) = (tree.root(), std::process::Command::new("unshare"));
    let script = format!("cd {root}/var/lib; mount -t tmpfs none rpm; echo other >rpm/rpmdb.sqlite; exec sleep 600");
    let other = Process::spawn(other.args(["--mount", "sh", "-ec", &script]));
    let their_root = format!("/proc/{}/root{root}", other.pid());
    wait_until("the mount", || {
        std::fs::read(format!("{their_root}/var/lib/rpm/rpmdb.sqlite")).is_ok_and(|all| all == b"other\n")
    });
    let mut command = fleetmind();
    command.args(["--host-root", &their_root]);
    let result = call_with(command, "list_packages", json!({}));
    assert_unavailable(&result, "rpm packages", "another mount namespace");
    assert_eq!(result["total"], 0);
}

#[test]
fn each_format_of_rpms_database_agrees_with_rpm_and_is_left_untouched() {
    let tree = Tree::new();
    install_rpms(&tree);
    let expected = rpm_query(&tree, "sqlite");
    assert_eq!(expected.lines().count(), 11);
    let state = || sh(&format!("stat -c '%n %s %y %z' {}/var/lib/rpm/{{.,*}}", tree.root()));
    let before = state();
    assert_eq!(ours(&tree), expected);
    assert_eq!(state(), before);

    // This rpm only reads Berkeley DB, so that library's own loader writes it. Large pages hold small headers inline.
    let headers = headers(&tree);
    for page_bytes in [4096, 65_536] {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let records = [(0, vec![12, 0, 0, 0])].into_iter().chain(headers.clone());
        let records: String =
            records.map(|(key, value)| format!(" {}\n {}\n", hex(&key.to_ne_bytes()), hex(&value))).collect();
        let dump = format!(
            "VERSION=3\nformat=bytevalue\ntype=hash\ndb_pagesize={page_bytes}\nHEADER=END\n{records}DATA=END\n"
        );
        let old = Tree::new().file("dump", dump).dir("var/lib/rpm");
        sh(&format!("cd {}; db_load -f dump var/lib/rpm/Packages", old.root()));
        assert_eq!(ours(&old), expected);
        if page_bytes == 4096 {
            assert_eq!(rpm_query(&old, "bdb_ro"), expected);
        }
    }

    // Debian's rpm is built without ndb, so this file is laid out here, around the real headers.
    let block =
        |magic: &[u8], words: [usize; 3]| [magic, &words.map(|word| (word as u32).to_le_bytes()).concat()].concat();
    let (mut slots, mut blobs) =
        ([block(b"RpmP", [0, 1, 1]), vec![0; 16], block(b"Slot", [0; 3])].concat(), Vec::new());
    for (number, header) in headers {
        let (start, blocks) = (blobs.len(), (16 + header.len() + 12).div_ceil(16));
        slots.extend(block(b"Slot", [number as usize, (4096 + start) / 16, blocks]));
        blobs.extend([block(b"BlbS", [number as usize, 1, header.len()]), header].concat());
        blobs.resize(start + blocks * 16, 0);
    }
    slots.resize(4096, 0);
    assert_eq!(ours(&Tree::new().file("usr/lib/sysimage/rpm/Packages.db", [slots, blobs].concat())), expected);
}

#[test]
fn an_rpm_that_holds_a_kernel_needs_a_reboot_and_a_signing_key_is_no_package() {
    let package = |name: &str, file: &str| {
        format!("%package -n {name}\nSummary: s\n%description -n {name}\n%files -n {name}\n{file}\n")
    };
    let (image, header) = ("/lib/modules/6.9.1/vmlinuz", "/usr/src/kernels/6.9.1/vmlinux.h");
    let spec = format!(
        "Name: all\nVersion: 1\nRelease: 1\nSummary: s\nLicense: MIT\nBuildArch: noarch\nAutoReqProv: no\n%description\n\
         %install\nfor file in {image} {header} /boot/a; do install -Dm644 /dev/null %{{buildroot}}$file; done\n{}{}{}",
        package("kernel-ml-core", &format!("/boot/a\n{image}")),
        package("kernel-ml-devel", header),
        package("gpg-pubkey", ""),
    );
    let tree = Tree::new().file("spec", spec).files("proc", "stat=btime 1700000000");
    sh(&format!(
        "cd {}; rpmbuild --quiet -bb --define \"_topdir $PWD/built\" spec
         rpm --dbpath $PWD/var/lib/rpm --install --justdb --nodeps built/RPMS/noarch/*",
        tree.root()
    ));
    assert_contains(sh(&format!("rpm --dbpath {}/var/lib/rpm -qa", tree.root())), "gpg-pubkey");
    let result = tree.call("list_packages", json!({"sort": "name"}));
    assert_eq!(column(&result, "name"), json!(["kernel-ml-core", "kernel-ml-devel"]));
    assert_eq!(result["reboot_required_by"], json!(["kernel-ml-core"]));
}

#[test]
fn rpms_log_is_a_gap_only_while_it_holds_changes_that_the_database_lacks() {
    let tree = Tree::new();
    install_rpms(&tree);
    let database = rusqlite::Connection::open(tree.path("var/lib/rpm/rpmdb.sqlite")).unwrap();
    let after = |statements: &str| {
        database.execute_batch(statements).unwrap();
        assert!(fs::metadata(tree.path("var/lib/rpm/rpmdb.sqlite-wal")).unwrap().len() > 0);
        let result = tree.call("list_packages", json!({}));
        (result["total"].as_u64().unwrap(), result["unavailable"].to_string().contains("rpm is running"))
    };
    let erase = "PRAGMA foreign_keys = OFF; DELETE FROM Packages WHERE hnum = (SELECT max(hnum) FROM Packages)";
    assert_eq!(after(erase), (11, true));
    assert_eq!(after("VACUUM; PRAGMA wal_checkpoint(FULL)"), (10, false));
    // This starts the log again from its top, and leaves the vacuum's frames behind the new ones.
    assert_eq!(after(erase), (10, true));
    assert_eq!(after("PRAGMA wal_checkpoint(FULL)"), (9, false));
}
