//! The certificate of each PostgreSQL cluster that has `ssl` on.

use std::path::{Path, PathBuf};

use super::config_files::ConfigFiles;
use super::instances::{Process, with_configs};
use super::settings::{Reader, Setting, normal_key};
use super::usage::{self, Need, Protocol, Site, Usage};
use crate::host::Host;
use crate::host::process::flag_value;

const USUAL: [&str; 4] = [
    "/etc/postgresql/*/*/postgresql.conf",
    "/var/lib/pgsql/data/postgresql.conf",
    "/var/lib/pgsql/*/data/postgresql.conf",
    "/var/lib/postgresql/data/postgresql.conf",
];
const KEYS: [&str; 4] = ["ssl", "ssl_cert_file", "data_directory", "config_file"];

pub(super) fn usages(host: &Host, processes: &[Process]) -> Vec<Usage> {
    let named = |process: &Process| {
        let given = last(&in_arguments(process), "config_file").and_then(|setting| process.path(host, &setting.value));
        // The server has since moved into its data directory, so a relative `-D` would now be resolved wrongly.
        let directory = flag_value(&process.arguments, &["-D"]).filter(|path| path.starts_with('/')).map(PathBuf::from);
        let in_directory = || Some(directory.or_else(|| process.working_directory(host))?.join("postgresql.conf"));
        given.or_else(in_directory).into_iter().collect()
    };
    let usual = ConfigFiles::new(host).all_matching(&USUAL);
    let instances = with_configs(host, processes, &["postgres", "postmaster"], usual, named);
    instances.into_iter().filter_map(|(process, config)| usage(host, process, &config)).collect()
}

fn usage(host: &Host, process: Option<&Process>, config: &Path) -> Option<Usage> {
    let files = ConfigFiles::new(host);
    let (reader, mut settings) = (Reader { files: &files, keys: &KEYS, joins_indented_lines: false }, Vec::new());
    reader.read(config, &mut settings);
    let configured = last(&settings, "data_directory").and_then(|setting| usage::path_in(None, &setting.value));
    let data = configured.or_else(|| process?.working_directory(host)).unwrap_or(config.parent()?.to_owned());
    reader.read(&data.join("postgresql.auto.conf"), &mut settings);
    settings.extend(process.map(in_arguments).unwrap_or_default());
    if !matches!(last(&settings, "ssl")?.value.to_ascii_lowercase().as_str(), "on" | "true" | "yes" | "1") {
        return None;
    }
    let named = last(&settings, "ssl_cert_file");
    let path = usage::path_in(Some(&data), named.map_or("server.crt", |setting| &setting.value))?;
    let mut usage = Usage::of("postgresql", process.map(|process| process.pid));
    usage.refer(path.clone(), named.or(last(&settings, "ssl")).map(|setting| setting.place.clone()), Need::Certificate);
    usage.sites.push(Site { certificates: vec![path], protocol: Protocol::Postgres, ..Site::default() });
    Some(usage)
}

fn last<'s>(settings: &'s [Setting], key: &str) -> Option<&'s Setting> {
    settings.iter().rfind(|setting| setting.key == key)
}

/// The settings that are given as `-c key=value` or `--key=value`. `-l` turns `ssl` on.
fn in_arguments(process: &Process) -> Vec<Setting> {
    let setting = |word: &String| {
        let (key, value) = if word == "-l" { ("ssl", "on") } else { word.split_once('=')? };
        let key = normal_key(key.strip_prefix("--").or(key.strip_prefix("-c")).unwrap_or(key));
        let place = format!("the arguments of pid {}", process.pid);
        KEYS.contains(&key.as_str()).then(|| Setting { scope: String::new(), key, value: value.to_owned(), place })
    };
    process.arguments.iter().filter_map(setting).collect()
}
