//! The systemd unit and the container that a control group belongs to.

use crate::host::escapes::decode;

const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup {
    pub path: Option<String>,
    pub unit: Option<String>,
    pub container: Option<String>,
}

impl Cgroup {
    pub fn at(path: &str) -> Self {
        Self { path: Some(path.to_owned()), unit: unit(path), container: container(path) }
    }

    /// Parses /proc/PID/cgroup, in the v1, v2 or hybrid layout.
    pub(in crate::host) fn parse(text: &str) -> Self {
        let mut lines: Vec<_> = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).collect();
        // Any path is preferred to the root, and after that systemd's hierarchy is preferred to the others.
        lines.sort_by_key(|(controllers, path)| (*path == "/", !matches!(*controllers, "" | "name=systemd")));
        Self {
            path: lines.first().map(|(_, path)| (*path).to_owned()),
            unit: lines.iter().find_map(|(_, path)| unit(path)),
            container: lines.iter().find_map(|(_, path)| container(path)),
        }
    }
}

/// Returns the outermost unit, as ps does. Groups below it are managed by that unit.
fn unit(path: &str) -> Option<String> {
    let first = path.split('/').find(|part| !matches!(*part, "" | "..") && !part.ends_with(".slice"))?;
    UNIT_SUFFIXES.iter().any(|suffix| first.ends_with(suffix)).then(|| first.to_owned())
}

/// The innermost container on the path, by its id or else its name.
fn container(path: &str) -> Option<String> {
    let parts: Vec<&str> = path.split('/').collect();
    parts
        .windows(2)
        .rev()
        .find_map(|pair| container_by_id(pair[0], pair[1]).or_else(|| container_by_name(pair[0], pair[1])))
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn container_by_id(parent: &str, group: &str) -> Option<String> {
    // Docker, containerd, CRI-O and Podman. conmon's group has the id in its name too, but runs outside the container.
    let id = group.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    if is_hex(id, 64) && !group.contains("conmon") {
        return Some(id[..12].to_owned());
    }
    // On Fargate all of a task's containers start with the task's id, so a short form would not tell them apart.
    let (first, rest) = group.split_once('-')?;
    let is_fargate = is_hex(first, 32) && rest.parse::<u64>().is_ok();
    // Cloud Foundry and Mesos use a UUID, or the start of one.
    let is_uuid = is_hex(first, 8) && rest.split('-').all(|part| is_hex(part, 4) || is_hex(part, 12));
    (is_fargate || (matches!(parent, "garden" | "mesos") && is_uuid)).then(|| group.to_owned())
}

fn container_by_name(parent: &str, group: &str) -> Option<String> {
    let between = |start: &str, end: &str| group.strip_prefix(start)?.strip_suffix(end);
    // LXC has had three layouts.
    let below_lxc = Some(group).filter(|_| matches!(parent, "lxc" | "lxc.payload"));
    // libvirt puts a pid before the name. Its virtual machines are `machine-qemu`, and are no containers.
    let of_libvirt = || {
        let name = between("machine-lxc\\x2d", ".scope").or_else(|| between("lxc-", ".libvirt-lxc"))?;
        let name = decode(name);
        let without_pid = name.split_once('-').filter(|(pid, _)| pid.parse::<u32>().is_ok());
        Some(without_pid.map_or(name.as_str(), |(_, name)| name).to_owned())
    };
    let name = below_lxc.or_else(|| between("lxc.payload.", "")).or_else(|| between("systemd-nspawn@", ".service"));
    name.filter(|name| !name.is_empty()).map(decode).or_else(of_libvirt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_containers_are_found_in_every_layout() {
        let id = "0123456789abcdef".repeat(4);
        let short = Some("0123456789ab");
        let fargate = format!("{}-1234567890", &id[..32]);
        for (text, unit, container) in [
            ("0::/system.slice/nginx.service", Some("nginx.service"), None),
            ("0::/user.slice/user-1.slice/user@1.service/app.slice/a.service", Some("user@1.service"), None),
            ("2:cpu:/\n1:name=systemd:/system.slice/a:b.service\n0::/", Some("a:b.service"), None),
            ("0::/system.slice/docker-ID.scope", Some("docker-ID.scope"), short),
            ("4:memory:/kubepods/burstable/pod1-2/ID\n0::/", None, short),
            ("0::/machine.slice/libpod-conmon-ID.scope", Some("libpod-conmon-ID.scope"), None),
            ("0::/lxc.payload.web/system.slice/ssh.service", None, Some("web")),
            ("4:memory:/lxc.payload/web/system.slice/ssh.service", None, Some("web")),
            ("4:memory:/lxc/101/ns/init.scope", None, Some("101")),
            ("4:memory:/lxc.payload/web/docker/ID", None, short),
            ("4:memory:/lxc.monitor/web\n3:cpu:/lxc.payload\n0::/lxc.monitor.web", None, None),
            ("4:memory:/ecs/TASK/TASK-1234567890", None, Some(fargate.as_str())),
            ("4:memory:/ecs/TASK/ID", None, short),
            ("4:memory:/ecs/TASK", None, None),
            ("4:memory:/garden/6f265890-5165-7fab-6b52-18d1", None, Some("6f265890-5165-7fab-6b52-18d1")),
            ("4:memory:/mesos/agent", None, None),
            (
                r"0::/machine.slice/machine-lxc\x2d71\x2dmy\x2ddb.scope",
                Some(r"machine-lxc\x2d71\x2dmy\x2ddb.scope"),
                Some("my-db"),
            ),
            (r"0::/machine.slice/machine-qemu\x2d1\x2dvm.scope", Some(r"machine-qemu\x2d1\x2dvm.scope"), None),
            ("0::/", None, None),
        ] {
            let cgroup = Cgroup::parse(&text.replace("ID", &id).replace("TASK", &id[..32]));
            assert_eq!(cgroup.unit, unit.map(|unit| unit.replace("ID", &id)), "{text}");
            assert_eq!(cgroup.container.as_deref(), container, "{text}");
        }
    }
}
