//! Where a service's program keeps its configuration. systemd does not know, so this goes by the service's command line
//! and by the custom of naming it after the program.

use std::path::Path;

use super::name;
use crate::host::Host;

/// The services whose files are not where the custom would put them, or are only some of those there. An empty list is
/// for one that notices changes by itself, or whose name leads to the files of others.
const EXCEPTIONS: &[(&[&str], &[&str])] = &[
    (&["ssh", "sshd"], &["/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d"]),
    (&["mariadb", "mysql", "mysqld"], &["/etc/mysql", "/etc/my.cnf", "/etc/my.cnf.d"]),
    (&["named", "bind9"], &["/etc/bind", "/etc/named.conf"]),
    (&["chrony", "chronyd"], &["/etc/chrony", "/etc/chrony.conf"]),
    (&["docker"], &["/etc/docker/daemon.json"]),
    (&["auditd"], &["/etc/audit/auditd.conf"]),
    (&["NetworkManager"], &["/etc/NetworkManager/NetworkManager.conf", "/etc/NetworkManager/conf.d"]),
    (&["systemd-networkd"], &["/etc/systemd/network", "/etc/systemd/networkd.conf"]),
    (&["atd", "cron", "crond", "cups", "dbus", "fleetmind", "systemd-udevd", "user"], &[]),
];
/// A service that runs one of these is not configured by the interpreter's or the wrapper's own directory.
const WRAPPERS: [&str; 9] = ["bash", "docker", "env", "java", "perl", "php", "python", "ruby", "sh"];
const CONFIG_EXTENSIONS: [&str; 10] = ["cfg", "cnf", "conf", "hcl", "ini", "json", "properties", "toml", "yaml", "yml"];
const SCRIPT_EXTENSIONS: [&str; 7] = ["jar", "js", "php", "pl", "py", "rb", "sh"];

/// The files and directories of a service. `commands` are the programs that it starts, each with its arguments.
pub(super) fn of(unit: &str, commands: &[(String, Vec<String>)]) -> Vec<String> {
    let stem = name::without_type(unit).split('@').next().unwrap_or_default();
    if let Some((_, paths)) = EXCEPTIONS.iter().find(|(names, _)| names.contains(&stem)) {
        return paths.iter().map(|path| (*path).to_owned()).collect();
    }
    if let Some(part) = stem.strip_prefix("systemd-") {
        return vec![format!("/etc/systemd/{part}.conf"), format!("/etc/systemd/{part}.conf.d")];
    }
    // Debian names each cluster's unit after its directory, as in postgresql@15-main.
    if let Some(cluster) = name::without_type(unit).strip_prefix("postgresql@") {
        return vec![format!("/etc/postgresql/{}", cluster.replacen('-', "/", 1))];
    }
    let words = commands.iter().flat_map(|(_, words)| words.iter().skip(1));
    let mut paths: Vec<String> = words.filter_map(|word| named_in(word)).collect();
    // Several services may share one program's directory. One that names its own file there is not tied to the rest.
    let names_own_file = !paths.is_empty();
    let programs = commands.iter().filter_map(|(program, _)| program.rsplit('/').next());
    let is_wrapper =
        |program: &&str| WRAPPERS.contains(&program.trim_end_matches(|c: char| c == '.' || c.is_numeric()));
    let programs = programs.filter(|program| !is_wrapper(program) && !names_own_file);
    let own_name = Some(stem).filter(|_| !(names_own_file && unit.contains('@')));
    for name in programs.chain(own_name).filter(|name| !name.is_empty()) {
        for directory in ["/etc", "/usr/local/etc"] {
            paths.extend(["", ".conf", ".d", ".conf.d"].map(|ending| format!("{directory}/{name}{ending}")));
        }
    }
    paths
}

/// The path in an argument such as `/etc/app.conf` or `--config=/opt/app/app.yml`, if it looks like configuration.
fn named_in(word: &str) -> Option<String> {
    let path = word.rsplit('=').next().filter(|path| path.starts_with('/'))?.trim_end_matches('/');
    let is_data = ["/run/", "/var/", "/tmp/"].iter().any(|top| path.starts_with(top));
    (path.starts_with("/etc/") || (has_extension(path, &CONFIG_EXTENSIONS) && !is_data)).then(|| path.to_owned())
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    Path::new(path).extension().is_some_and(|own| extensions.iter().any(|each| own == *each))
}

/// The programs and scripts that a service runs and that the distribution did not install.
pub(super) fn own_programs(commands: &[(String, Vec<String>)]) -> impl Iterator<Item = String> {
    let paths = commands.iter().flat_map(|(program, words)| {
        words.iter().skip(1).filter(|word| has_extension(word, &SCRIPT_EXTENSIONS)).chain([program])
    });
    paths.filter(|path| ["/opt/", "/srv/", "/usr/local/", "/var/www/"].iter().any(|top| path.starts_with(top))).cloned()
}

/// The config files at the top of a service's working directory. JSON there is as often the service's own data.
pub(super) fn in_working_directory(host: &Host, directory: &str) -> Vec<String> {
    const MAX_FILES: usize = 20;
    // systemd marks a directory that may be missing with `!`.
    let directory = directory.trim_start_matches('!').trim_end_matches('/');
    let Some(relative) = directory.strip_prefix('/').filter(|relative| *relative != "root") else { return Vec::new() };
    let mut paths = Vec::new();
    // A directory that cannot be listed only costs a hint.
    let _ = host.each_name(relative, |name| {
        let name = String::from_utf8_lossy(name);
        let is_config = has_extension(&name, &CONFIG_EXTENSIONS) && !name.ends_with(".json");
        if (is_config || matches!(&*name, ".env" | "config.json")) && paths.len() < MAX_FILES {
            paths.push(format!("{directory}/{name}"));
        }
    });
    paths
}

/// Whether a program would read a file of this name. It passes over backups and a package's spare copies.
pub(super) fn is_in_force(path: &str) -> bool {
    const ENDINGS: [&str; 8] = ["~", ".bak", ".disabled", ".old", ".orig", ".rpmnew", ".rpmsave", ".save"];
    let name = path.rsplit('/').next().unwrap_or_default();
    !ENDINGS.iter().any(|ending| name.ends_with(ending)) && ![".dpkg-", ".ucf-"].iter().any(|mark| name.contains(mark))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::config_tree::is_within;

    #[test]
    fn a_service_is_tied_to_its_own_files_and_not_to_its_neighbours() {
        for (unit, command, own, other) in [
            ("nginx.service", "/usr/sbin/nginx -g daemon", "/etc/nginx/conf.d/a.conf", "/etc/nginx-ui/app.ini"),
            ("web.service", "/usr/sbin/nginx", "/etc/nginx/nginx.conf", "/etc/hosts"),
            ("ssh.service", "/usr/sbin/sshd -D", "/etc/ssh/sshd_config.d/a.conf", "/etc/ssh/ssh_config"),
            (
                "app.service",
                "/usr/bin/python3.11 a.py --config=/opt/a/b.yml",
                "/opt/a/b.yml",
                "/etc/python3.11/site.py",
            ),
            ("app.service", "/usr/bin/perl /opt/app --state /var/lib/a.json", "/etc/app.conf", "/var/lib/a.json"),
            ("redis@a.service", "/usr/bin/redis /etc/redis/a.conf", "/etc/redis/a.conf", "/etc/redis/b.conf"),
            (
                "postgresql@15-a-b.service",
                "/usr/bin/pg_ctlcluster",
                "/etc/postgresql/15/a-b/x",
                "/etc/postgresql/15/c/x",
            ),
            (
                "systemd-logind.service",
                "/lib/systemd/systemd-logind",
                "/etc/systemd/logind.conf",
                "/etc/systemd/a.conf",
            ),
        ] {
            let words: Vec<String> = command.split(' ').map(str::to_owned).collect();
            let paths = of(unit, &[(words[0].clone(), words)]);
            let has = |path| paths.iter().any(|top| is_within(path, top));
            assert!(has(own) && !has(other), "{unit}: {paths:?}");
        }
    }
}
