//! The systemd unit and the container that a control group belongs to.

use crate::host::escapes::decode;

const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

#[derive(Debug, PartialEq)]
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

/// The short id of a Docker, containerd, CRI-O or Podman container, or the name of an LXC or nspawn one.
fn container(path: &str) -> Option<String> {
    let by_id = |part: &str| {
        let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
        let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        // conmon's group has the container's id in its name, but conmon runs outside the container.
        (is_id && !part.contains("conmon")).then(|| id[..12].to_owned())
    };
    let by_name = |part: &str| {
        let nspawn = || part.strip_prefix("systemd-nspawn@")?.strip_suffix(".service");
        part.strip_prefix("lxc.payload.").or_else(nspawn).map(decode)
    };
    let old_lxc = || path.strip_prefix("/lxc/")?.split('/').next().map(str::to_owned);
    path.rsplit('/').find_map(|part| by_id(part).or_else(|| by_name(part))).or_else(old_lxc)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_containers_are_found_in_every_layout() {
        let id = "0123456789abcdef".repeat(4);
        let short = Some("0123456789ab");
        for (text, unit, container) in [
            ("0::/system.slice/nginx.service", Some("nginx.service"), None),
            ("0::/user.slice/user-1.slice/user@1.service/app.slice/a.service", Some("user@1.service"), None),
            ("2:cpu:/\n1:name=systemd:/system.slice/a:b.service\n0::/", Some("a:b.service"), None),
            ("0::/system.slice/docker-ID.scope", Some("docker-ID.scope"), short),
            ("4:memory:/kubepods/burstable/pod1-2/ID\n0::/", None, short),
            ("0::/machine.slice/libpod-conmon-ID.scope", Some("libpod-conmon-ID.scope"), None),
            ("0::/lxc.payload.web/system.slice/ssh.service", None, Some("web")),
            ("0::/", None, None),
        ] {
            let cgroup = Cgroup::parse(&text.replace("ID", &id));
            assert_eq!(cgroup.unit, unit.map(|unit| unit.replace("ID", &id)), "{text}");
            assert_eq!(cgroup.container.as_deref(), container, "{text}");
        }
    }
}
