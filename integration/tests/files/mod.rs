//! The readable set, and `read_file`.

mod door;
mod read_file;
mod rows;
mod settings;

use std::collections::BTreeMap;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::*;

/// Every file that must not be given out holds this. It looks like no secret, so redaction would let it through.
const CANARY: &str = "the canary sings";

/// A daemon on a host whose /var/log, /usr/local/etc, /srv and /run are the test's own.
struct Stage {
    /// What stands before a path of the host, for the test's own commands.
    root: &'static str,
    daemon: Daemon,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Live,
    /// As in the snap, whose filter denies that call.
    WithoutOpenat2,
    UnderHostRoot,
}

/// Runs a test once in each way, each in namespaces of its own.
fn in_each_way(test: impl Fn(&Stage) + Sync) {
    for way in [Way::Live, Way::WithoutOpenat2, Way::UnderHostRoot] {
        std::thread::scope(|scope| scope.spawn(|| test(&Stage::new(way))).join().unwrap());
    }
}

/// It holds for this thread, and for all that it starts.
fn deny_openat2() {
    let rules = BTreeMap::from([(libc::SYS_openat2, Vec::new())]);
    let (denied, architecture) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, denied, architecture).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
    assert_contains(fails(fleetmind().args(["--host-root", "/mnt", "call", "system_info"])), "needs openat2");
}

impl Stage {
    fn new(way: Way) -> Self {
        let scratch = scratch();
        let root = if way == Way::UnderHostRoot { scratch } else { "" };
        let places = "/var/log /usr/local/etc /srv /run";
        sh(&format!(
            "for place in {places}; do mkdir -p {root}$place; mount -t tmpfs -o mode=755 stage {root}$place; done"
        ));
        sh(&format!("echo 'check_interval_seconds: 0 # {CANARY}' >{root}/usr/local/etc/own.yml"));
        sh(&format!(
            "mkdir {root}/srv/state; echo {CANARY} >{root}/srv/state/notes; chmod -R a+rX {root}/usr/local/etc"
        ));
        let mut command = fleetmind();
        command.env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_STATE_DIR", format!("{root}/srv/state"));
        command.args(["--port", "0", "--config", &format!("{root}/usr/local/etc/own.yml")]);
        match way {
            Way::Live => {}
            Way::WithoutOpenat2 => deny_openat2(),
            Way::UnderHostRoot => {
                sh(&format!("cd {root}; mkdir proc etc; mount -t proc proc proc; cp /etc/passwd /etc/group etc"));
                command.args(["--host-root", root]);
            }
        }
        Self { root, daemon: Daemon::spawn(&mut command) }
    }

    /// In the script, `$R` stands before each path of the host, and `$E` is a directory of configuration.
    fn sh(&self, script: &str) -> String {
        sh(&format!("umask 022; R={0}; E={0}/usr/local/etc; CANARY='{CANARY}'; {script}", self.root))
    }

    #[track_caller]
    fn read(&self, path: &str) -> Value {
        let result = self.daemon.call("read_file", json!({"path": path.replace("$E", "/usr/local/etc")}));
        assert!(!result.to_string().contains(CANARY), "{path} leaked: {result}");
        result
    }

    #[track_caller]
    fn assert_kind(&self, paths: &str, kind: &str) {
        for path in paths.split_whitespace() {
            let result = self.read(path);
            assert_eq!(result["kind"], kind, "{path}: {result}");
        }
    }

    #[track_caller]
    fn assert_refused(&self, paths: &str, why: &str) {
        for path in paths.split_whitespace() {
            assert_refused(&self.read(path), why);
        }
    }
}

#[track_caller]
fn assert_refused(result: &Value, why: &str) {
    assert_eq!(result.as_object().unwrap().keys().collect::<Vec<_>>(), ["unavailable"], "{result}");
    assert_unavailable(result, "", why);
}
