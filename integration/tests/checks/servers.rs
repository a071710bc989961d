//! Real servers. Each test has a network of its own with nothing but loopback, so ports are fixed and nothing gets out.

use std::cell::Cell;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal};

use super::PASSWORD;
use crate::support::*;

/// The servers' programs are then in /mnt/servers, and /mnt/work is for their files.
pub fn enter() {
    let servers = format!("{}/target/tools/servers", env!("CARGO_MANIFEST_DIR"));
    assert!(fs::exists(&servers).unwrap(), "the servers are not unpacked; scripts/setup does it");
    scratch();
    sh(&format!(
        "cd /mnt; mkdir servers; mount --bind '{servers}' servers; mkdir -m 777 work
         echo 'nameserver 127.0.0.1' >resolv.conf; mount --bind resolv.conf /etc/resolv.conf
         sysctl -q net.ipv4.ip_unprivileged_port_start=53"
    ));
    if USES_NEWER.get() {
        let newer = format!("{}/target/tools/newer-servers", env!("CARGO_MANIFEST_DIR"));
        assert!(fs::exists(&newer).unwrap(), "the newer servers are not installed; just test-newer-servers does it");
        sh(&format!("mkdir /mnt/newer; mount --bind '{newer}' /mnt/newer"));
    }
}

thread_local! {
    static USES_NEWER: Cell<bool> = const { Cell::new(false) };
}

/// Runs a test on Valkey and a recent PostgreSQL, in place of the distribution's Redis and PostgreSQL.
pub fn on_newer(test: fn()) {
    USES_NEWER.set(true);
    test();
}

/// An address of the test's own network that is not loopback, so both ends take it for another machine's.
pub const REMOTE: &str = "other.test";

pub fn add_remote() {
    sh(&format!(
        "ip address add 192.0.2.1/32 dev lo; cd /mnt
         printf '127.0.0.1 localhost\\n192.0.2.1 {REMOTE}\\n' >hosts; mount --bind hosts /etc/hosts"
    ));
}

/// Never as root: no server can then set the clock, or write outside its directory.
fn command(script: &str) -> Command {
    let mut command = isolated(Command::new("setpriv"));
    command.env(
        "PATH",
        "/mnt/newer/bin:/mnt/servers/postgresql:/mnt/servers/usr/sbin:/mnt/servers/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    );
    command.args([&format!("--reuid={NOBODY}"), &format!("--regid={NOBODY}"), "--clear-groups", "--pdeathsig=KILL"]);
    command.args(["bash", "-euo", "pipefail", "-c", &format!("cd /mnt/work; {script}")]);
    command
}

#[track_caller]
pub fn run(script: &str) -> String {
    succeeds(&mut command(script))
}

pub fn works(script: &str) -> bool {
    command(script).output().unwrap().status.success()
}

/// Killed with its children when dropped.
pub struct Server(pub Process);

impl Server {
    /// Returns once the script `ready` succeeds.
    #[track_caller]
    pub fn start(line: &str, ready: &str) -> Self {
        let log = tempfile::NamedTempFile::new_in("/mnt").unwrap();
        let mut command = command(&format!("exec {line}"));
        let mut server =
            Self(Process::spawn(command.process_group(0).stdout(log.reopen().unwrap()).stderr(log.reopen().unwrap())));
        wait_until(line, || {
            assert!(server.0.0.try_wait().unwrap().is_none(), "{line}: {}", fs::read_to_string(log.path()).unwrap());
            works(ready)
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.0.0), Signal::KILL);
    }
}

pub fn listening(port: u16) -> String {
    format!("[[ $(ss -Hlntu sport = :{port}) ]]")
}

/// What `fleetmind perms` prints, with a password put in as it says.
pub fn grant(module: &str) -> String {
    fs::write("/mnt/work/grant", succeeds(fleetmind().args(["perms", module])).replace("CHANGE_ME", PASSWORD) + "\n")
        .unwrap();
    "/mnt/work/grant".to_owned()
}

/// An authority, `ca.pem`, and certificates from it for `localhost`, each with its key in the same file.
pub fn certificates() {
    run("key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         faketime -f -100d openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=authority -days 999
         issue() {
           faketime -f $3 openssl req -x509 $key -keyout $1.key -out $1.crt -subj /CN=$1 -days $2 -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:${4:-localhost}
           cat $1.crt $1.key >$1.pem; chmod 600 $1.pem
         }
         issue good 91 -1d; issue expiring 90 -70d; issue urgent 90 -87d; issue expired 5 -10d; issue early 90 +5d
         issue misnamed 91 -1d other.test
         openssl req -x509 $key -keyout own.key -out own.crt -subj /CN=own -days 90 -addext subjectAltName=DNS:localhost
         cat own.crt own.key >own.pem");
}
