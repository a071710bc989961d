//! The daemon's keys in the config file.

use std::collections::HashMap;
use std::ffi::OsString;

use clap::CommandFactory;

use super::fleet::parse_label;
use super::{Settings, redaction};
use crate::config::{CHECK_KEYS, Content, INERT_KEYS, Node, Problem, canonical, package};

/// Every command goes by these, so none may guess at them.
const ALWAYS_NEEDED: [&str; 2] = ["state_dir", "host_root"];

#[derive(Default)]
pub struct InFile {
    /// By key: the same setting as it would be typed.
    pub flags: HashMap<String, Vec<OsString>>,
    /// Those of the checks' `labels` that can be a node's.
    pub(super) labels: Vec<(String, String)>,
    pub problems: Vec<Problem>,
    /// Variables that cannot be replaced here. The daemon's environment may have them, and only it needs them.
    pub unresolved: Vec<Problem>,
}

impl InFile {
    pub fn read(root: &Node) -> Self {
        let command = Settings::command();
        let keys: Vec<String> = command.get_arguments().filter_map(|flag| flag.get_long().map(canonical)).collect();
        // Not the directories: a state directory that moved would take the token and the history out of view.
        let is_file = |key: &str| {
            let flag = command.get_arguments().find(|flag| flag.get_long().is_some_and(|long| canonical(long) == key));
            flag.and_then(|flag| flag.get_value_names()?.first()).is_some_and(|name| name == "FILE")
        };
        let (mut flags, mut places, mut problems, mut unresolved) =
            (HashMap::new(), HashMap::new(), Vec::new(), Vec::new());
        // An `x-` key is a place to keep anchors.
        for (written, node) in root.entries().iter().filter(|(key, _)| !key.starts_with("x-")) {
            let key = canonical(written);
            let mut read = || match places.insert(key.clone(), &node.place) {
                Some(first) => Err(node.place.problem(format!("`{key}` is also set at {first}"))),
                None if CHECK_KEYS.contains(&key.as_str()) || INERT_KEYS.contains(&key.as_str()) => Ok(None),
                None if key == redaction::KEY => redaction::patterns(node).map(|_| None),
                None if key == "token" => {
                    Err(node.place.problem("the token does not belong in the config file; set FLEETMIND_TOKEN"))
                }
                // There the daemon can write the file, and so could make itself root at its next start.
                None if key == "user" && package::current().is_some() => {
                    Err(node.place.problem("a snap takes `user` only from `snap set`"))
                }
                None if !keys.contains(&key) => Err(node.place.unknown(
                    "key",
                    written,
                    keys.iter().map(String::as_str).chain(CHECK_KEYS).chain([redaction::KEY]),
                )),
                None => {
                    let value = |word: String| match is_file(&key) && !word.is_empty() {
                        true => node.place.resolve(&word).into_os_string(),
                        false => word.into(),
                    };
                    let values: Vec<OsString> = match words(node) {
                        Err(problem) if !ALWAYS_NEEDED.contains(&key.as_str()) => {
                            unresolved.push(problem);
                            return Ok(None);
                        }
                        words => words?.into_iter().map(value).collect(),
                    };
                    super::as_flags(&key.replace('_', "-"), &values).map(Some).map_err(|why| node.place.problem(why))
                }
            };
            match read() {
                Ok(words) => flags.extend(words.map(|words| (key, words))),
                Err(problem) => problems.push(problem),
            }
        }
        let labels = root.get("labels").and_then(|labels| words(labels).ok()).unwrap_or_default();
        let labels = labels.iter().filter_map(|label| parse_label(label).ok()).collect();
        Self { flags, labels, problems, unresolved }
    }
}

fn words(node: &Node) -> Result<Vec<String>, Problem> {
    match &node.content {
        Content::List(items) => Ok(items.iter().map(words).collect::<Result<Vec<_>, _>>()?.concat()),
        // Labels.
        Content::Map(pairs) => {
            pairs.iter().map(|(key, value)| Ok(format!("{key}={}", words(value)?.concat()))).collect()
        }
        _ => Ok(Vec::from_iter(node.text()?.map(|text| text.trim().to_owned()))),
    }
}
