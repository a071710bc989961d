//! `list_files` with `as_user`, against real attempts by that user.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::file_listing::own_accounts;
use crate::support::*;

const USERS: [&str; 3] = ["root", "ann", "bob"];
const GROUPS: [&str; 4] = ["root", "ann", "bob", "team"];

/// Tries each path in its arguments, and prints what worked. No file is a program, so a permitted exec fails otherwise.
const ATTEMPTS: &str = r#"
import errno, json, os, sys
def works(attempt):
    try:
        attempt()
    except OSError as error:
        return error.errno == errno.ENOEXEC
    return True
def create(directory):
    os.close(os.open(directory, os.O_TMPFILE | os.O_WRONLY))
def letters(path):
    if os.path.isdir(path):
        attempts = [lambda: os.listdir(path), lambda: create(path), lambda: os.chdir(path)]
    else:
        flags = os.O_WRONLY | (os.O_CREAT if os.path.exists(path) else 0)
        attempts = [lambda: os.close(os.open(path, 0)), lambda: os.close(os.open(path, flags)), lambda: os.execv(path, ["x"])]
    return "".join(letter if works(attempt) else "-" for letter, attempt in zip("rwx", attempts))
print(json.dumps({path: letters(path) for path in sys.argv[1:]}))
"#;

fn as_user(user: &str) -> std::process::Command {
    let mut command = isolated(std::process::Command::new("setpriv"));
    command.args(["--reuid", user, "--regid", user, "--init-groups"]);
    command
}

#[derive(Clone, Debug)]
struct Node {
    /// 0 to 2 make a directory, 3 to 6 a file, and the rest a link.
    kind: u8,
    parent: prop::sample::Index,
    target: prop::sample::Index,
    mode: u32,
    owner: (&'static str, &'static str),
    acl: Vec<String>,
    /// A mount option for a directory, or an attribute for either.
    extra: &'static str,
}

fn node() -> impl Strategy<Value = Node> {
    let mode = prop_oneof![0..0o1000u32, (0..0o1000u32).prop_map(|mode| mode | 0o111), Just(0o1777), Just(0o755)];
    let owner = (prop::sample::select(&USERS[..]), prop::sample::select(&GROUPS[..]));
    let acl = prop::collection::vec("(u:ann|u:bob|g:team|g:ann|g:|m:):[0-7]", 0..4);
    let acl = prop_oneof![Just(Vec::new()), acl];
    let extra = prop_oneof![5 => Just(""), 2 => prop::sample::select(&["ro", "noexec", "nosymfollow", "+i", "+a"][..])];
    (0..10u8, any::<[prop::sample::Index; 2]>(), mode, owner, acl, extra).prop_map(
        |(kind, [parent, target], mode, owner, acl, extra)| Node { kind, parent, target, mode, owner, acl, extra },
    )
}

/// Returns the script that makes the tree. Mounts and attributes come last, since they would stop the rest.
fn script_of(top: &str, nodes: &[Node]) -> String {
    let (mut directories, mut paths) = (vec![top.to_owned()], vec![format!("{top}/none")]);
    let (mut script, mut attributes, mut mounts) = (format!("mkdir {top}\n"), String::new(), String::new());
    for (number, Node { kind, parent, target, mode, owner: (user, group), acl, extra }) in nodes.iter().enumerate() {
        let parent = parent.get(&directories).clone();
        let path = format!("{parent}/n{number}");
        paths.push(path.clone());
        if *kind > 6 {
            let target = target.get(&paths);
            let climb = "../".repeat(parent.matches('/').count());
            let target = if *kind == 7 { target.clone() } else { format!("{climb}.{target}") };
            script += &format!("ln -s {target} {path}; chown -h {user}:{group} {path}\n");
            continue;
        }
        let make = if *kind < 3 { "mkdir" } else { "touch" };
        script += &format!("{make} {path}; chown {user}:{group} {path}; chmod {mode:o} {path}\n");
        script.extend(acl.iter().map(|entry| format!("setfacl -m {entry} {path}\n")));
        match *extra {
            "+i" | "+a" => attributes += &format!("chattr {extra} {path}\n"),
            "" => {}
            option => mounts += &format!("mount --bind -o {option} {path} {path}\n"),
        }
        if *kind < 3 {
            directories.push(path);
        }
    }
    script + &attributes + &mounts
}

#[test]
fn access_is_what_the_kernel_lets_each_user_do_in_random_trees() {
    own_accounts();
    let config = Config {
        cases: 16,
        rng_seed: RngSeed::Fixed(0x5EED),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let count = std::cell::Cell::new(0);
    let check = |nodes: Vec<Node>| {
        let top = format!("/mnt/tree{}", count.replace(count.get() + 1));
        sh(&script_of(&top, &nodes));
        for user in USERS {
            let arguments = json!({"path": top, "depth": 32, "as_user": user, "limit": 1000, "fields": "path,type,acl,access,denied_at,denied_because"});
            let result = call("list_files", arguments);
            assert_eq!((rows(&result).len(), &result["unavailable"]), (nodes.len() + 1, &Value::Null));
            let paths = rows(&result).iter().map(|row| row["path"].as_str().unwrap());
            let real: BTreeMap<String, String> =
                serde_json::from_str(&succeeds(as_user(user).args(["python3", "-ISc", ATTEMPTS]).args(paths))).unwrap();
            for row in rows(&result) {
                let path = row["path"].as_str().unwrap();
                assert_eq!(row["access"], real[path], "{user}: {row}\n{}", sh(&format!("namei -l {path} || true")));
                assert!(real[path].starts_with("rw") || row["denied_because"].is_string(), "{row}");
                if user == "ann" && row["type"] != "symlink" {
                    assert_barrier_is_that_of_namei(row, user);
                    assert_acl_is_that_of_getfacl(row);
                }
            }
        }
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(node(), 24), check).unwrap();
}

/// namei stops at the first name that it may not look up.
fn assert_barrier_is_that_of_namei(row: &Value, user: &str) {
    let path = row["path"].as_str().unwrap();
    let output = String::from_utf8(as_user(user).args(["namei", path]).output().unwrap().stdout).unwrap();
    let passed: Vec<&str> = output.lines().filter_map(|line| line.strip_prefix(" d ")).skip(1).collect();
    let barrier = output.contains("Permission denied").then(|| format!("/{}", passed.join("/")));
    assert_eq!(row["denied_at"].as_str().filter(|at| *at != path), barrier.as_deref(), "{row}\n{output}");
}

fn assert_acl_is_that_of_getfacl(row: &Value) {
    let text = succeeds(std::process::Command::new("getfacl").args(["-cEsp", row["path"].as_str().unwrap()]));
    let entries: Vec<&str> =
        text.lines().filter(|line| !line.starts_with("user::") && !line.starts_with("other::")).collect();
    assert_eq!(row["acl"], json!(Some(entries).filter(|entries| !entries.is_empty())), "{row}");
}

#[test]
fn each_kind_of_denial_is_named() {
    own_accounts();
    sh("cd /mnt; mkdir -m 750 closed; mkdir ro noexec nodev; touch closed/a ro/a named masked frozen; ln -s closed/a link
        ln -s gone dangling; install /dev/null noexec/a; mknod -m 666 nodev/null c 1 3; chmod 666 ro/a frozen; chattr +i frozen
        setfacl -m u:ann:--- named; setfacl -m u:ann:rw,m::r masked; install -m 640 -g team /dev/null teams
        for option in ro noexec nodev; do mount --bind -o $option $option $option; done");
    let result = call("list_files", json!({"path": "/mnt", "depth": 2, "as_user": "ann"}));
    for (path, access, at, because) in [
        ("closed/a", "---", "closed", "search: 0750 root:root gives others ---"),
        ("link", "---", "closed", "search: 0750 root:root gives others ---"),
        ("dangling", "---", "gone", "it does not exist"),
        ("teams", "r--", "teams", "write: 0640 root:team gives its group r--"),
        ("named", "---", "named", "read, write: its ACL gives this user ---"),
        ("masked", "r--", "masked", "write: its ACL's mask is r--"),
        ("frozen", "r--", "frozen", "write: it is immutable (chattr +i)"),
        ("ro/a", "r--", "ro/a", "write: /mnt/ro is mounted read-only"),
        (
            "noexec/a",
            "r--",
            "noexec/a",
            "write: 0755 root:root gives others r-x; execute: /mnt/noexec is mounted noexec",
        ),
        ("nodev/null", "---", "nodev/null", "read, write: /mnt/nodev is mounted nodev"),
    ] {
        let expected = json!({"access": access, "denied_at": format!("/mnt/{at}"), "denied_because": because});
        assert_fields(row(&result, "path", format!("/mnt/{path}")), expected);
    }
    let error = fails(fleetmind().args(["call", "list_files", r#"{"path": "/mnt", "as_user": "anne"}"#]));
    assert_contains(error, "no user \"anne\"; did you mean ann?");
    // A daemon has given up root, and runs under its filter of system calls.
    let through_daemon = Daemon::start(&[]).call("list_files", json!({"path": "/mnt", "depth": 2, "as_user": "ann"}));
    assert_eq!(through_daemon, result);
}

/// These settings are the whole machine's, so the test does not change them, and stages them instead.
#[test]
fn the_protections_of_sticky_directories_hold_even_for_root() {
    let tree = Tree::new()
        .file("etc/passwd", "root:x:0:0::/:\n")
        .file("tmp/lock", "")
        .link("tmp/link", "/etc")
        .mode("tmp", 0o1777);
    sh(&format!("chown -h 1000 {}/tmp/*", tree.root()));
    let access =
        |tree: &Tree, path: &str| tree.call("list_files", json!({"path": path, "as_user": "root", "depth": 0}));
    let tree = tree.files("proc/sys/fs", "protected_symlinks=1|protected_regular=2");
    assert_contains(
        row(&access(&tree, "/tmp/link"), "type", "symlink")["denied_because"].to_string(),
        "fs.protected_symlinks",
    );
    assert_contains(access(&tree, "/tmp/lock")["rows"][0]["denied_because"].to_string(), "fs.protected_regular");
    assert_eq!(access(&tree, "/tmp/link/passwd")["rows"][0]["access"], "rw-");
    let tree = tree.files("proc/sys/fs", "protected_symlinks=0|protected_regular=0");
    assert_eq!(access(&tree, "/tmp/lock")["rows"][0]["access"], "rw-");
}
