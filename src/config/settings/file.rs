//! The daemon's keys in the config file.

use std::collections::HashMap;
use std::ffi::OsString;

use clap::{Arg, Command, CommandFactory};

use super::files::{self, FileRules};
use super::fleet::parse_label;
use super::{Settings, redaction};
use crate::config::{CHECK_KEYS, Content, INERT_KEYS, Problem, YamlNode, canonical, package};

/// Every command uses these keys, so a variable in one of them that cannot be replaced is an error for all.
const ALWAYS_NEEDED: [&str; 2] = ["state_dir", "host_root"];

/// The daemon's settings as the config file gives them.
#[derive(Default)]
pub struct FileSettings {
    /// By key, the setting as it would be typed on the command line.
    pub flags: HashMap<String, Vec<OsString>>,
    /// The entries of the checks' `labels` that are also valid as a node's labels.
    pub(super) labels: Vec<(String, String)>,
    pub problems: Vec<Problem>,
    /// Variables that cannot be replaced here. The daemon's environment may have them, and only it needs them.
    pub unresolved: Vec<Problem>,
}

impl FileSettings {
    pub fn read(root: &YamlNode) -> Self {
        let command = Settings::command();
        let mut settings = Self::default();
        let mut places = HashMap::new();
        // A key that starts with `x-` is ignored, so that users can keep YAML anchors there.
        for (written, node) in root.entries().iter().filter(|(key, _)| !key.starts_with("x-")) {
            let key = canonical(written);
            if let Some(first) = places.insert(key.clone(), &node.place) {
                settings.problems.push(node.place.problem(format!("`{key}` is also set at {first}")));
            } else if let Err(problem) = settings.read_key(&command, written, node) {
                settings.problems.push(problem);
            }
        }
        let labels = root.get("labels").and_then(|labels| words(labels).ok()).unwrap_or_default();
        settings.labels = labels.iter().filter_map(|label| parse_label(label).ok()).collect();
        settings
    }

    fn read_key(&mut self, command: &Command, written: &str, node: &YamlNode) -> Result<(), Problem> {
        let key = canonical(written);
        if CHECK_KEYS.contains(&key.as_str()) || INERT_KEYS.contains(&key.as_str()) {
            return Ok(());
        }
        if key == redaction::KEY {
            return redaction::patterns(node).map(drop);
        }
        if key == files::KEY {
            return FileRules::read(node).map(drop);
        }
        if key == "token" {
            return Err(node.place.problem("the token does not belong in the config file; set FLEETMIND_TOKEN"));
        }
        // In the snap the daemon can write this file, and so could make itself root at its next start.
        if key == "user" && package::current().is_some() {
            return Err(node.place.problem("a snap takes `user` only from `snap set`"));
        }
        let key_of = |flag: &Arg| flag.get_long().map(canonical);
        let Some(flag) = command.get_arguments().find(|flag| key_of(flag).as_ref() == Some(&key)) else {
            let keys: Vec<String> = command.get_arguments().filter_map(key_of).collect();
            let valid = keys.iter().map(String::as_str).chain(CHECK_KEYS).chain([files::KEY, redaction::KEY]);
            return Err(node.place.unknown("key", written, valid));
        };
        let words = match words(node) {
            Ok(words) => words,
            Err(problem) if ALWAYS_NEEDED.contains(&key.as_str()) => return Err(problem),
            Err(problem) => {
                self.unresolved.push(problem);
                return Ok(());
            }
        };
        // A relative path to a file starts from the config's directory. A relative path to a directory starts from the
        // working directory, since moving the state directory would lose the token and the history.
        let is_file = flag.get_value_names().and_then(|names| names.first()).is_some_and(|name| name == "FILE");
        let value = |word: String| {
            if is_file && !word.is_empty() { node.place.resolve(&word).into_os_string() } else { word.into() }
        };
        let values: Vec<OsString> = words.into_iter().map(value).collect();
        let flags = super::as_flags(&key.replace('_', "-"), &values).map_err(|why| node.place.problem(why))?;
        self.flags.insert(key, flags);
        Ok(())
    }
}

/// The values that the node gives its flag.
fn words(node: &YamlNode) -> Result<Vec<String>, Problem> {
    match &node.content {
        Content::List(items) => Ok(items.iter().map(words).collect::<Result<Vec<_>, _>>()?.concat()),
        // Labels are written as a map, and their flag takes KEY=VALUE.
        Content::Map(pairs) => {
            pairs.iter().map(|(key, value)| Ok(format!("{key}={}", words(value)?.concat()))).collect()
        }
        _ => Ok(Vec::from_iter(node.text()?.map(|text| text.trim().to_owned()))),
    }
}
