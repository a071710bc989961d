//! `list_containers` against real runtimes, whose own `inspect` is the oracle. `just test-runtimes` runs these.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::*;

const SECRET: &str = "Swordfish-7";

/// It ends, with all that runs in it, when it is dropped.
struct Runtimes {
    supervisor: Child,
    init: String,
}

impl Runtimes {
    fn boot() -> Self {
        require_root();
        let repository = env!("CARGO_MANIFEST_DIR");
        let packages = format!("{repository}/target/tools/runtimes");
        assert!(std::fs::exists(&packages).unwrap(), "the runtimes are not unpacked; just test-runtimes does it");
        let mut boot = isolated(Command::new(format!("{repository}/integration/labs/runtimes")));
        boot.args(["boot", &packages]).env("BINARY", BINARY).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut supervisor = boot.spawn().unwrap();
        let init = BufReader::new(supervisor.stdout.take().unwrap()).lines().next();
        Self { supervisor, init: init.expect("the lab did not boot").unwrap() }
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = isolated(Command::new("nsenter"));
        command.args(["--all", "--target", &self.init]).args(words);
        command
    }

    /// `tenant COMMAND` in the script runs it as the lab's ordinary user.
    fn script(&self, script: &str) -> Command {
        let tenant = "tenant() { setpriv --reuid 4321 --regid 4321 --clear-groups \
            env HOME=/home/tenant XDG_RUNTIME_DIR=/run/user/4321 \"$@\"; }";
        self.command(&["bash", "-euo", "pipefail", "-c", &format!("{tenant}; {script}")])
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        succeeds(&mut self.script(script))
    }

    #[track_caller]
    fn wait_until(&self, script: &str) {
        wait_until(script, || self.script(script).output().unwrap().status.success());
    }

    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        let result = call_with(self.command(&["/run/fleetmind"]), tool, arguments);
        assert!(!result.to_string().contains(SECRET), "{result}");
        result
    }

    /// Starts a container in each state that Docker and Podman share. `runtime` is the command.
    fn stage(&self, runtime: &str, options: &str) {
        self.sh(&format!(
            "{runtime} import /var/image.tar localhost/shop:1; mkdir -p /srv/site; image=localhost/shop:1
             {runtime} run -d --name web -e DB_LOGIN={SECRET} -v /srv/site:/site:ro -v data:/data --add-host db:192.0.2.9 \
               --health-cmd false --health-retries 1 {options} $image sleep 600
             {runtime} run --name job --network none $image sh -c 'exit 3' || true
             {runtime} create --name idle --network none $image true"
        ));
    }

    /// Holds each of the runtime's containers against its `inspect`, and returns the listing.
    #[track_caller]
    fn assert_agrees_with(&self, runtime: &str) -> Value {
        let listing = self.call("list_containers", all_fields());
        let inspected: Value =
            serde_json::from_str(&self.sh(&format!("{runtime} inspect $({runtime} ps -aq)"))).unwrap();
        for oracle in inspected.as_array().unwrap() {
            let (row, state) = (row(&listing, "container", &oracle["Id"].as_str().unwrap()[..12]), &oracle["State"]);
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let has_process = state["Pid"] != 0;
            let mut mounts: Vec<&Value> = oracle["Mounts"].as_array().unwrap().iter().collect();
            mounts.sort_by_key(|mount| text(&mount["Destination"]));
            let mount = |mount: &&Value| {
                let source = text(&mount[if mount["Type"] == "bind" { "Source" } else { "Name" }]);
                format!("{source}:{}{}", text(&mount["Destination"]), if mount["RW"] == true { "" } else { ":ro" })
            };
            let networks = oracle["NetworkSettings"]["Networks"].as_object().into_iter().flatten();
            let addresses: Vec<String> =
                networks.map(|(_, each)| text(&each["IPAddress"])).filter(|ip| !ip.is_empty()).collect();
            let expected = json!({
                "name": text(&oracle["Name"]).trim_start_matches('/'),
                "image": oracle["Config"]["Image"],
                "state": state["Status"],
                "pid": has_process.then_some(&state["Pid"]),
                "exit_code": (state["Status"] == "exited").then_some(&state["ExitCode"]),
                "oom_killed": state["OOMKilled"],
                "restarts": oracle["RestartCount"],
                "extra_hosts": oracle["HostConfig"]["ExtraHosts"].as_array().cloned().unwrap_or_default(),
                "mounts": mounts.iter().map(mount).collect::<Vec<_>>(),
            });
            assert_fields(row, expected);
            assert!(row["addresses"] == json!(addresses), "{row} {addresses:?}");
            if has_process {
                assert_eq!(row["started_at"].as_str().unwrap()[..19], text(&state["StartedAt"])[..19]);
            }
        }
        listing
    }
}

impl Drop for Runtimes {
    fn drop(&mut self) {
        // Waiting closes its stdin, which is the signal.
        let _ = self.supervisor.wait();
    }
}

#[test]
#[ignore = "just test-runtimes"]
fn docker_with_a_moved_data_root() {
    let lab = Runtimes::boot();
    lab.sh("dockerd --data-root /srv/docker --storage-driver vfs >/var/log/dockerd 2>&1 &");
    lab.wait_until("docker network create shop");
    lab.stage("docker", "--network shop --network-alias front -p 127.0.0.1:8080:80 --health-interval 1s");
    lab.sh("docker run --name hungry --network none -m 8m --memory-swap 8m localhost/shop:1 tail /dev/zero || true
         docker run -d --name flaky --network none --restart on-failure:2 localhost/shop:1 false
         docker run -d --name frozen --network none localhost/shop:1 sleep 600; docker pause frozen");
    lab.wait_until("docker inspect -f '{{.State.Status}} {{.RestartCount}}' flaky | grep 'exited 2'");
    lab.wait_until("docker inspect -f '{{.State.Health.Status}}' web | grep unhealthy");
    let listing = lab.assert_agrees_with("docker");
    assert_fields(&listing, json!({"total": 6, "unavailable": null}));
    let web = &rows(&listing)[0];
    let expected = json!({
        "name": "web", "health": "unhealthy", "runtime": "docker", "networks": ["shop"], "aliases": ["front"],
        "ports": ["127.0.0.1:8080->80/tcp"],
    });
    assert_fields(web, expected);
    assert!(web["memory_bytes"].as_u64() > Some(0) && web["cpu_percent"].is_number(), "{web}");
    assert_fields(row(&listing, "name", "hungry"), json!({"exit_code": 137}));
    let names = json!({"container": web["container"], "container_name": "web", "image": "localhost/shop:1"});
    assert_fields(&lab.call("get_process", json!({"pid": web["pid"]})), names);

    // The daemon dies first, so that it cannot record the container's end.
    lab.sh(&format!(
        "echo '{{\"data-root\": \"/srv/docker\"}}' >/etc/docker/daemon.json; kill -KILL $(cat /run/docker.pid) {}",
        web["pid"]
    ));
    let listing = wait_for("the container to end", || {
        Some(lab.call("list_containers", json!({}))).filter(|listing| row(listing, "name", "web")["state"] != "running")
    });
    assert_fields(row(&listing, "name", "web"), json!({"state": "exited", "exit_code": null, "health": null}));
    assert_unavailable(&listing, "exit_code of web", "its process is gone");
}

#[test]
#[ignore = "just test-runtimes"]
fn podman_of_root_and_of_a_user() {
    let lab = Runtimes::boot();
    lab.sh(
        "printf '[storage]\\ndriver = \"vfs\"\\nrunroot = \"/run/containers/storage\"\\ngraphroot = \"/srv/storage\"' \
              >/etc/containers/storage.conf
         printf '[engine]\\ncgroup_manager = \"cgroupfs\"\\nruntime = \"runc\"\\n[containers]\\ndefault_ulimits = []' \
              >/etc/containers/containers.conf
         podman network create --disable-dns shop",
    );
    lab.stage("podman", "--network shop -p 127.0.0.1:8080-8081:80-81");
    lab.stage("tenant podman", "--network none");
    lab.sh("podman pod create --name basket --network shop; podman run -d --pod basket --name cart localhost/shop:1 sleep 600
         podman healthcheck run web || true; tenant podman healthcheck run web || true");
    lab.assert_agrees_with("tenant podman");
    let listing = lab.assert_agrees_with("podman");
    assert_eq!(listing["total"], 8, "{listing}");
    let of_user = row(&listing, "container", &lab.sh("tenant podman inspect -f '{{.Id}}' web")[..12]);
    assert_fields(of_user, json!({"user": "tenant", "state": "running", "health": "unhealthy"}));
    let web = row(&listing, "container", &lab.sh("podman inspect -f '{{.Id}}' web")[..12]);
    let ports = ["127.0.0.1:8080-8081->80-81/tcp"];
    assert_fields(web, json!({"user": null, "health": "unhealthy", "networks": ["shop"], "ports": ports}));
    let groups = lab.call("list_cgroups", json!({"where": "container_name = cart", "fields": "pod,image"}));
    assert_fields(&rows(&groups)[0], json!({"pod": "basket", "image": "localhost/shop:1"}));
}

#[test]
#[ignore = "just test-runtimes"]
fn containerd_with_its_own_client() {
    let lab = Runtimes::boot();
    lab.sh("containerd --root /srv/containerd >/var/log/containerd 2>&1 &");
    lab.wait_until("ctr version");
    lab.sh(&format!(
        "ctr -n shop run -d --null-io --env DB_LOGIN={SECRET} --mount type=bind,src=/srv,dst=/site,options=rbind:ro \
           --rootfs /var/image web /bin/sleep 600
         ctr -n shop run --null-io --rootfs /var/image job /bin/true"
    ));
    let pid: u32 = lab.sh("ctr -n shop task ls | awk '$1 == \"web\" { print $2 }'").parse().unwrap();
    let listing = lab.call("list_containers", all_fields());
    let web = row(&listing, "container", "web");
    let expected = json!({"state": "running", "pid": pid, "namespace": "shop", "mounts": ["/srv:/site:ro"]});
    assert_fields(web, expected);
    assert!(web["memory_bytes"].as_u64() > Some(0), "{web}");
    assert_fields(row(&listing, "container", "job"), json!({"state": "exited", "runtime": "containerd"}));
}
