//! Services that hang. Each starts from the first look.

use super::scene::{Scene, Service};
use super::script::{has, mentions};
use crate::support::*;

fn locking(path: &str) -> String {
    format!("open ${path}, '>>', '/run/{path}.lock'; flock ${path}, 2")
}

/// Returns once the waits have lasted long enough to be told from those that pass.
fn investigate(scene: &Scene, fault: &str, evidence: Value) {
    wait_until("the wait to last", || {
        let result = scene.daemon().call("list_waits", json!({}));
        has(&result["rows"], evidence.clone())
            && rows(&result).iter().all(|row| row["waiting_seconds"].as_f64() >= Some(1.0))
    });
    scene.investigate(fault, |result| has(&result["rows"], evidence.clone()));
}

fn shell_service(scene: &Scene, script: &str) -> String {
    let name = random_name();
    scene.write(&format!("/opt/{name}"), script);
    scene.lab.sh(&format!("systemd-run --quiet --unit {name} bash /opt/{name}"));
    name + ".service"
}

fn stop(scene: &Scene, service: &Service) {
    scene.lab.sh(&format!("kill -STOP {}", service.pid));
}

#[test]
fn jobs_that_pile_up_behind_one_that_hangs() {
    let (scene, lock) = (Scene::new(), random_name());
    let holder = scene.service(&locking(&lock), "", "");
    let jobs: Vec<Service> = (0..random(2..6)).map(|_| scene.service("", &locking(&lock), "")).collect();
    let evidence =
        json!({"unit": jobs[0].unit, "object": format!("/run/{lock}.lock (flock)"), "root_unit": holder.unit});
    investigate(&scene, "Jobs piling up behind a lock", evidence);
}

#[test]
fn a_daemon_that_has_inherited_a_deploy_scripts_lock() {
    let scene = Scene::new();
    let (daemon, command) = scene.program("sleep 900");
    scene.lab.sh(&format!(
        "systemd-run --quiet --wait -p KillMode=process bash -c 'exec 9>/run/deploy.lock; flock 9; {command} &'"
    ));
    let next = shell_service(&scene, "exec 9>/run/deploy.lock; flock 9; true");
    investigate(&scene, "A lock inherited by a daemon", json!({"unit": next, "kind": "lock", "root": daemon}));
}

#[test]
fn two_services_that_take_two_locks_in_opposite_order() {
    let (scene, [one, other]) = (Scene::new(), [random_name(), random_name()]);
    let later = |lock| format!("select undef, undef, undef, 0.01 until -e '/run/go'; {}", locking(lock));
    let pids =
        [scene.service(&locking(&one), &later(&other), "").pid, scene.service(&locking(&other), &later(&one), "").pid];
    scene.lab.sh("touch /run/go");
    investigate(&scene, "A deadlock of two services", json!({"cycle": pids}));
}

#[test]
fn a_service_that_someone_has_stopped() {
    let scene = Scene::new();
    let service = scene.service("", "", "");
    stop(&scene, &service);
    investigate(&scene, "A service stopped by a signal", json!({"unit": service.unit, "kind": "stopped"}));
}

#[test]
fn a_logger_that_no_longer_reads_its_pipe() {
    let scene = Scene::new();
    let ((app, writes), (logger, stalls)) =
        (scene.program("print 'x' x 999 while 1"), scene.program("sysread STDIN, $_, 99; sleep 900"));
    shell_service(&scene, &format!("{writes} | {stalls}"));
    investigate(&scene, "A logger that stopped reading", json!({"process": app, "kind": "pipe", "root": logger}));
}

#[test]
fn a_parent_that_waits_before_it_reads_its_childs_output() {
    let scene = Scene::new();
    let parent = scene.service("", "open $output, '-|', 'seq', '999999'; wait", "");
    investigate(
        &scene,
        "A parent and child in deadlock",
        json!({"process": "seq", "blocked_by_pid": parent.pid, "root": null}),
    );
}

#[test]
fn an_export_to_a_fifo_whose_reader_has_gone() {
    let (scene, fifo) = (Scene::new(), format!("/run/{}", random_name()));
    let unit = shell_service(&scene, &format!("mkfifo {fifo}; flock /run/export.lock cp /etc/passwd {fifo}; true"));
    investigate(
        &scene,
        "A FIFO with no reader",
        json!({"unit": unit, "object": format!("{fifo}, whose other end no one opens")}),
    );
}

#[test]
fn a_collector_that_is_stopped_holds_up_its_sender() {
    let (scene, port) = (Scene::new(), random(2000..30_000));
    let listen = format!("$server = IO::Socket::INET->new(LocalAddr => '127.0.0.1:{port}', Listen => 5)");
    let collector = scene.service(&listen, "$client = $server->accept; mkdir '/run/accepted'", "");
    let sender = scene.service(
        &format!("$link = IO::Socket::INET->new('127.0.0.1:{port}')"),
        "print $link 'x' x 9999 while 1",
        "",
    );
    scene.lab.wait_until("[ -e /run/accepted ]");
    stop(&scene, &collector);
    investigate(
        &scene,
        "A stopped collector",
        json!({"unit": sender.unit, "kind": "socket", "root_unit": collector.unit, "root_state": "T"}),
    );
}

#[test]
fn a_filesystem_that_a_backup_left_frozen() {
    struct Thaw<'a>(&'a Scene, String);
    impl Drop for Thaw<'_> {
        fn drop(&mut self) {
            self.0.lab.sh(&format!("fsfreeze --unfreeze {}", self.1));
        }
    }
    let scene = Scene::new();
    let disk = Thaw(&scene, scene.disk(16, 100));
    let writes = "select undef, undef, undef, 0.05 while syswrite $data, 'x'";
    let service = scene.service(&format!("open $data, '>', '{}/data'", disk.1), writes, "");
    scene.lab.sh(&format!("fsfreeze --freeze {}", disk.1));
    wait_until("the wait to last", || {
        scene.daemon().call("list_waits", json!({}))["rows"][0]["waiting_seconds"].as_f64() >= Some(1.0)
    });
    scene.investigate("A filesystem left frozen", |result| {
        has(&result["rows"], json!({"unit": service.unit, "kind": "disk"}))
            && mentions(&result["rows"], &format!("{}/data, on a filesystem that may be frozen", disk.1))
    });
}
