//! A healthy host to break: the systemd lab, with a network, a few idle services and a confined daemon.

use std::cell::OnceCell;
use std::fs;

use super::script::{investigate, patient};
use crate::support::*;

/// Turns off every other host module, since it would report on the machine that runs the tests, whose kernel the lab
/// shares.
pub fn config_with_only(modules: &[&str]) -> String {
    let all = host_modules();
    config_without(&Vec::from_iter(all.iter().map(String::as_str).filter(|module| !modules.contains(module))))
}

pub fn config_without(modules: &[&str]) -> String {
    modules.iter().fold("checks:\n".to_owned(), |config, module| format!("{config}  {module}: {{enabled: false}}\n"))
}

pub struct Scene {
    daemon: OnceCell<Daemon>,
    pub lab: Lab,
    /// The first three numbers of its addresses. It is `.2`, and its gateway is `.1`.
    pub subnet: String,
    pub interface: String,
    tree: Tree,
}

/// A running service, whose program has the service's name.
pub struct Service {
    pub name: String,
    pub unit: String,
    pub pid: u32,
}

impl Scene {
    pub fn new() -> Self {
        let scene = Self::unwatched();
        // The default, which also keeps the tests' daemon from turning its recorder off.
        scene.watch(&["--history-interval-seconds", "10"]);
        scene
    }

    pub fn with_helper() -> Self {
        let scene = Self::unwatched();
        scene.watch(&["--history-interval-seconds", "10", "--helper", "--helper-socket", "/run/helper"]);
        scene
    }

    /// The test's thread joins the lab's network.
    pub fn unwatched() -> Self {
        let tree =
            Tree::new().file("files/etc/fleetmind/config.yml", config_with_only(&["disk", "units", "saturation"]));
        let idle = |tree: Tree, _| tree.enabled(&format!("{}.service", random_name()), "[Service]|ExecStart=sleep 900");
        let tree = (0..random(3..8)).fold(tree, idle);
        let lab = Lab::boot(&tree);
        lab.join_network();
        let (subnet, interface) = (format!("10.{}.{}", random(1..250), random(1..250)), random_name());
        sh(&format!(
            "ip link add {interface} up type veth peer name far; ip link set far up; ip addr add {subnet}.2/24 dev {interface}
             ip route add default via {subnet}.1; ip neigh add {subnet}.1 lladdr 02:00:00:00:00:01 dev {interface}"
        ));
        wait_until("the link", || sh(&format!("ip -br link show {interface}")).contains(" UP "));
        Self { daemon: OnceCell::new(), lab, subnet, interface, tree }
    }

    pub fn watch(&self, flags: &[&str]) {
        let mut command = self.lab.fleetmind();
        // The scene has a network of its own, so every listener that the daemon finds is the test's.
        command.env_remove("FLEETMIND_NO_LOCAL_HANDSHAKES").env("FLEETMIND_TOKEN", TOKEN);
        command.args(["--port", "0", "--config", "/etc/fleetmind/config.yml"]).args(flags);
        let daemon = self.daemon.get_or_init(|| Daemon::spawn(&mut command));
        // A call that came during the daemon's first run of the checks would share it, and miss a later fault.
        daemon.call("check_run", json!({}));
    }

    pub fn daemon(&self) -> &Daemon {
        self.daemon.get().unwrap()
    }

    /// An empty ext4 on a loop device, which goes with the lab. Returns its mount point.
    pub fn disk(&self, mebibytes: u64, inodes: u64) -> String {
        let (image, place) = (self.tree.path(random_name()), format!("/srv/{}", random_name()));
        let image = image.display();
        let device = sh(&format!(
            "truncate -s {mebibytes}M {image}; mkfs.ext4 -q -m 0 -N {inodes} {image}; losetup -f --show {image}"
        ));
        sh(&format!("cp -a {device} {}", self.lab.path("/dev").display()));
        let mounted = self.lab.command(&["sh", "-c", &format!("mkdir {place} && mount {device} {place}")]).status();
        sh(&format!("losetup -d {device}"));
        assert!(mounted.unwrap().success());
        place
    }

    /// Installs a Perl script as a program with a name of its own, and returns the name and the command.
    pub fn program(&self, perl: &str) -> (String, String) {
        let name = random_name();
        fs::write(self.lab.path(&format!("/opt/{name}")), format!("use IO::Socket::INET; $| = 1; {perl}")).unwrap();
        self.lab.sh(&format!("ln /usr/bin/perl /usr/local/bin/{name}"));
        (name.clone(), format!("/usr/local/bin/{name} /opt/{name}"))
    }

    /// Returns once `prepare` has run. `then` runs after it, and then the service sleeps.
    pub fn service(&self, prepare: &str, then: &str, properties: &str) -> Service {
        let (name, command) = self.program(&format!("{prepare}; mkdir qq(/run/ready-$$); {then}; sleep 900"));
        let unit = format!("{name}.service");
        self.lab.sh(&format!("systemd-run --quiet --unit {unit} {properties} {command}"));
        let pid = self.lab.show(&unit, "MainPID").parse().unwrap();
        wait_until("the service", || self.lab.path(&format!("/run/ready-{pid}")).exists());
        Service { name, unit, pid }
    }

    /// Copies a program that `scripts/setup` has unpacked under target/tools, with its libraries, to /usr/sbin.
    pub fn install(&self, program: &str) {
        self.install_file(&format!("{}/target/tools/{program}", env!("CARGO_MANIFEST_DIR")));
    }

    pub fn install_file(&self, program: &str) {
        let root = self.lab.path("/");
        assert!(fs::exists(program).unwrap(), "{program} is missing: run scripts/setup");
        sh(&format!(
            "cp {program} {root}/usr/sbin/
             for library in $(ldd {program} | grep -o '/[^ ]*'); do [ -L {root}$library ] || cp -nL $library {root}$library || [ -e {root}$library ]; done",
            root = root.display()
        ));
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.lab.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Starts the real nginx as Debian lays it out, with one site in /etc/nginx/conf.d/site.conf.
    pub fn nginx(&self, site: &str) {
        self.install("servers/usr/sbin/nginx");
        self.write(
            "/etc/nginx/nginx.conf",
            "user www-data;\npid /run/nginx.pid;\nerror_log /var/log/nginx/error.log;\nevents {}\n\
             http {\n  access_log /var/log/nginx/access.log;\n  include /etc/nginx/conf.d/*.conf;\n}\n",
        );
        self.write("/etc/nginx/conf.d/site.conf", site);
        self.write(
            "/etc/systemd/system/nginx.service",
            "[Service]\nType=forking\nPIDFile=/run/nginx.pid\nExecStartPre=/usr/sbin/nginx -t -q\n\
             ExecStart=/usr/sbin/nginx\nExecReload=/usr/sbin/nginx -s reload\n[Install]\nWantedBy=multi-user.target\n",
        );
        self.lab.sh("mkdir -p /var/log/nginx /var/lib/nginx; systemctl daemon-reload; systemctl enable --now nginx");
    }

    /// Returns once the recorder has seen the host as it is now.
    pub fn let_the_recorder_look(&self) {
        wait_until("the recorder", || {
            !self.daemon().call("list_changes", json!({})).to_string().contains("the recorder is still")
        });
    }

    #[track_caller]
    pub fn investigate(&self, fault: &str, is_evidence: impl Fn(&Value) -> bool) {
        self.investigate_from(("host_overview", patient()), fault, is_evidence);
    }

    /// For a fault that no check finds. `start` is the call that the skill gives for the complaint.
    #[track_caller]
    pub fn investigate_from(&self, start: (&str, Value), fault: &str, is_evidence: impl Fn(&Value) -> bool) {
        investigate(fault, self.daemon(), start, is_evidence);
    }
}

#[test]
fn the_scene_itself_is_healthy() {
    let overview = Scene::new().daemon().call("host_overview", patient());
    assert_fields(&overview, json!({"worst": "OK", "findings": [], "reboot_required": false}));
    let is_of_the_machine =
        |sign: &Value| ["cpu", "memory", "disk", "io", "departure"].map(Value::from).contains(&sign["kind"]);
    assert!(
        ["saturated", "unusual"].iter().flat_map(|list| overview[list].as_array().unwrap()).all(is_of_the_machine),
        "{overview}"
    );
}
