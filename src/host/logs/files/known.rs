//! Finds the logs that a caller means: one file, a container's, those that a directory or a glob covers, or all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{Log, Search, names, source_name};
use crate::answer::{Gap, ToolError};
use crate::host::containers::{self, Container};
use crate::host::{Host, readable};
use crate::text::glob::Glob;
use crate::text::suggest;

const LOG_DIRECTORY: &str = "/var/log";
/// The journal has a tool of its own, and the others hold many files and no log.
const SKIPPED_DIRECTORIES: [&str; 3] = ["/var/log/journal", "/var/log/sudo-io", "/var/log/sysstat"];
/// It is a link to documentation, which would be a gap in every search of all logs.
const NOTE_FROM_SYSTEMD: &str = "/var/log/README";
const MAX_DEPTH: usize = 5;
const MAX_NAMES: usize = 50_000;
const MAX_LOGS: usize = 2000;

pub enum Target {
    One(Log),
    Many(Vec<Log>),
    /// It is a container that logs to the journal.
    Journal {
        id: String,
        source: String,
    },
    /// The reason has been noted.
    Nothing,
}

/// With neither a path nor a container, it finds every known log.
pub fn find(host: &Host, path: Option<&Path>, container: Option<&str>, search: &Search) -> Target {
    if !readable::is_enabled(host) {
        let refusal = readable::open_log(host, path.unwrap_or(Path::new(LOG_DIRECTORY))).err();
        refusal.into_iter().for_each(|refusal| host.note(refusal.gap()));
        return Target::Nothing;
    }
    if let Some(name) = container {
        // Most nodes of a fleet rightly lack a container, so that is no error.
        let unknown = |error: ToolError| {
            host.note(Gap::absent(format!("the container {name}"), error.0, "call list_containers"));
            Target::Nothing
        };
        return containers::find(host, name).map_or_else(unknown, |container| of_container(host, &container));
    }
    let Some(path) = path else { return many(host, all(host), search, "logs") };
    let text = path.to_string_lossy();
    let glob = Glob::new(&text).ok().filter(|_| text.contains(['*', '?']));
    if glob.is_none() && !host.exists(names::under_root(path).join(".")) {
        let log = Log::at(host, path);
        return if note_if_missing(host, &log) { Target::Nothing } else { Target::One(log) };
    }
    let is_covered = |file: &PathBuf| match &glob {
        Some(glob) => glob.fits(&file.to_string_lossy()),
        None => file.starts_with(path),
    };
    let logs = all(host).into_iter().filter(|log| log.files.iter().any(is_covered));
    many(host, logs.collect(), search, &format!("logs at {text}"))
}

/// A name that finds the container again.
fn source_of(container: &Container) -> String {
    source_name(&container.pod.as_ref().map_or(container.name.clone(), |pod| format!("{pod}/{}", container.name)))
}

fn log_of(host: &Host, container: &Container, path: &Path) -> Log {
    let owner = container.is_rootless().then_some(container.owner_uid);
    Log { source: source_of(container), owner, ..Log::at(host, path) }
}

fn of_container(host: &Host, container: &Container) -> Target {
    let source = source_of(container);
    match (container.log_driver.as_deref(), &container.log_path) {
        (Some("journald"), _) => Target::Journal { id: container.full_id.clone(), source },
        (_, Some(path)) => Target::One(log_of(host, container, path)),
        (driver, None) => {
            let why = format!("its log driver, {}, keeps none on this host", driver.unwrap_or("which is unknown"));
            host.note(Gap::absent(format!("the log of {source}"), why, "look where that driver sends it"));
            Target::Nothing
        }
    }
}

/// Names the nearest logs, if this one has no file.
fn note_if_missing(host: &Host, log: &Log) -> bool {
    if log.files.len() > 1 || !readable::open_log(host, &log.path).is_err_and(|refusal| refusal.is_missing()) {
        return false;
    }
    let known = host.without_gaps(|| under_log_directory(host));
    let nearest = suggest::nearest(&log.source, known.iter().map(|log| log.source.as_str()), 3).join(", ");
    let fix = match nearest.is_empty() {
        true => "leave path out to read every known log, or call read_journal".to_owned(),
        false => format!("did you mean {nearest}? Or leave path out to read every known log"),
    };
    host.note(Gap::absent(&log.source, "not present, nor is any rotated generation of it", fix));
    true
}

/// Drops the links to logs that are there already, and puts the logs in the order that is quickest to read.
fn many(host: &Host, logs: Vec<Log>, search: &Search, what: &str) -> Target {
    let (mut seen, mut sized) = (HashSet::new(), Vec::new());
    let paths = HashSet::<PathBuf>::from_iter(logs.iter().map(|log| log.path.clone()));
    for log in logs {
        let file = readable::open_log(host, &log.path).ok();
        let resolved = file.as_ref().map_or(&log.path, |file| &file.path);
        if (*resolved == log.path || !paths.contains(resolved)) && seen.insert(resolved.clone()) {
            sized.push((file.map(|file| file.stat).filter(|stat| stat.size_bytes > 0), log));
        }
    }
    sized.sort_by_key(|(stat, _)| Reverse(stat.map(|stat| stat.modified_at)));
    if sized.len() > MAX_LOGS {
        sized.truncate(MAX_LOGS);
        host.note(Gap::truncated(format!("all but the {MAX_LOGS} latest logs"), "there are too many", "pass path"));
    }
    // A page fills soonest from the latest logs. A search reads them all, and the largest can best be cut short.
    if search.is_census || search.matcher.is_some() || search.level.is_some() {
        sized.sort_by_key(|(stat, _)| stat.map_or(u64::MAX, |stat| stat.size_bytes));
    }
    if sized.is_empty() {
        let why = "none is under /var/log, is a container's, or is a *.log that a process writes";
        host.note(Gap::absent(what, why, "call read_journal"));
        return Target::Nothing;
    }
    Target::Many(sized.into_iter().map(|(_, log)| log).collect())
}

fn all(host: &Host) -> Vec<Log> {
    let mut logs = BTreeMap::from_iter(under_log_directory(host).into_iter().map(|log| (log.path.clone(), log)));
    for container in host.ignoring_absences(|| containers::list(host)) {
        let Some(path) = &container.log_path else { continue };
        match logs.get_mut(path) {
            Some(log) if !container.is_rootless() => log.source = source_of(&container),
            Some(_) => {}
            None => _ = logs.insert(path.clone(), Log { is_named: false, ..log_of(host, &container, path) }),
        }
    }
    // A log may be open under the name of one of its generations.
    let files = HashSet::<PathBuf>::from_iter(logs.values().flat_map(|log| log.files.clone()));
    for open in
        host.ignoring_absences(|| readable::open_logs(host)).into_iter().filter(|open| !files.contains(&open.path))
    {
        logs.insert(open.path.clone(), Log { is_named: false, ..Log::at(host, &open.path) });
    }
    logs.into_values().collect()
}

fn under_log_directory(host: &Host) -> Vec<Log> {
    let (mut logs, mut name_count, listed_at) = (Vec::new(), 0, Some(Timestamp::now()));
    let mut directories = vec![(PathBuf::from(LOG_DIRECTORY), 1)];
    while let Some((directory, depth)) = directories.pop() {
        if name_count > MAX_NAMES || depth > MAX_DEPTH {
            let why = format!("only {MAX_NAMES} names in {MAX_DEPTH} levels are looked at");
            host.note_of("directories", directory.display(), Gap::truncated("the logs", why, "pass a file's path"));
            continue;
        }
        let entries = match host.list(names::under_root(&directory)) {
            Err(error) if error.is_missing() => None,
            entries => host.known_of("the logs", "directories", directory.display(), entries),
        };
        let mut generations: HashMap<String, Vec<String>> = HashMap::new();
        for entry in entries.unwrap_or_default() {
            name_count += 1;
            let path = directory.join(&entry.name);
            if path == Path::new(NOTE_FROM_SYSTEMD) {
                continue;
            }
            if !entry.is_dir {
                let name = entry.name.to_string_lossy().into_owned();
                generations.entry(names::log_name(&name)).or_default().push(name);
            } else if !SKIPPED_DIRECTORIES.iter().any(|skipped| path == Path::new(skipped)) {
                directories.push((path, depth + 1));
            }
        }
        logs.extend(generations.into_iter().map(|(name, names)| {
            let path = directory.join(name);
            let (source, files) = (source_name(&path.to_string_lossy()), names::in_order(host, &path, names));
            Log { path, source, files, listed_at, is_named: false, owner: None }
        }));
    }
    logs
}
