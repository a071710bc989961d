//! Finds an inventory's files where Ansible does. A file that cannot be used is reported, and the others are still
//! read.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::variables::Variables;
use super::{DiscoveryFailure, add_to_count};
use crate::config::package::advice_on_file;
use crate::config::{Content, read_settled, yaml};

/// The most files that are read for an inventory's hosts, or for one group's or host's variables.
const MAX_FILES: usize = 1024;
const MAX_FILE_MEBIBYTES: usize = 8;
/// Parsing takes about half a kilobyte for each key and value, and the daemon may have only 256 MiB.
pub const YAML_LIMITS: yaml::Allowance = yaml::Allowance::new(300_000, MAX_FILE_MEBIBYTES << 20);
const MAX_PROBLEMS: usize = 20;
/// In a directory, Ansible skips files with these endings.
const IGNORED_ENDINGS: [&str; 12] =
    ["~", ".bak", ".cfg", ".md", ".orig", ".pyc", ".pyo", ".retry", ".rpm", ".rst", ".swp", ".txt"];
const IGNORED_NAMES: [&str; 3] = ["group_vars", "host_vars", "vars_plugins"];
/// A group's or a host's file may have these endings. Only the first that exists is read.
const VARIABLE_ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

#[derive(Default)]
pub struct Problems {
    first: Vec<DiscoveryFailure>,
    more: usize,
}

impl Problems {
    pub fn add(&mut self, source: &Path, why: String) {
        if self.first.len() < MAX_PROBLEMS {
            self.first.push(DiscoveryFailure { source: source.display().to_string(), why });
        } else {
            self.more += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    pub fn finish(mut self, inventory: &Path) -> Vec<DiscoveryFailure> {
        if self.more > 0 {
            let why = format!("{} more parts of the inventory could not be used", self.more);
            self.first.push(DiscoveryFailure { source: inventory.display().to_string(), why });
        }
        self.first
    }
}

pub fn read(file: &Path) -> Result<String, String> {
    read_settled(file, MAX_FILE_MEBIBYTES, |_| false)
}

pub fn is_vault(text: &str) -> bool {
    text.starts_with("$ANSIBLE_VAULT")
}

/// The files that list hosts, in the order that they are read.
pub fn sources(inventory: &Path, problems: &mut Problems) -> Vec<PathBuf> {
    let is_source = |name: &str, _: &Path| {
        !IGNORED_NAMES.contains(&name) && !IGNORED_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    files_under(inventory, is_source, problems)
}

/// Returns `top` if it is a file. For a directory, it returns the files below it that are not hidden and that `keeps`
/// accepts, in order of name.
fn files_under(top: &Path, keeps: fn(&str, &Path) -> bool, problems: &mut Problems) -> Vec<PathBuf> {
    let (mut pending, mut entered, mut files) = (vec![top.to_owned()], HashSet::new(), Vec::new());
    while let Some(path) = pending.pop() {
        if files.len() + entered.len() > MAX_FILES {
            problems.add(top, format!("only its first {MAX_FILES} files and directories are read"));
            break;
        }
        if !path.is_dir() {
            // A pipe or a socket would never answer. A link that leads nowhere is reported when it is read.
            if path == top || path.is_file() || !path.exists() {
                files.push(path);
            }
        } else if entered.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            let entries = entries(&path, problems).into_iter().rev();
            pending.extend(
                entries.filter(|(name, path)| !name.starts_with('.') && keeps(name, path)).map(|(_, path)| path),
            );
        }
    }
    files
}

fn entries(directory: &Path, problems: &mut Problems) -> BTreeMap<String, PathBuf> {
    let named = |entry: std::fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    let entries = directory.read_dir().and_then(|entries| entries.map(|entry| entry.map(named)).collect());
    entries.unwrap_or_else(|error| {
        let advice = advice_on_file(directory, &error);
        problems.add(directory, format!("cannot read {}: {error}{advice}", directory.display()));
        BTreeMap::new()
    })
}

/// The files of a `group_vars` or `host_vars` directory.
pub struct VariableFiles {
    directory: PathBuf,
    entries: BTreeMap<String, PathBuf>,
    ignores_vaults: bool,
    vaults: Vec<PathBuf>,
}

impl VariableFiles {
    /// Ansible looks in a directory that is given as the inventory, or beside a file, and never further down.
    pub fn beside(inventory: &Path, name: &str, ignores_vaults: bool, problems: &mut Problems) -> Self {
        let directory = if inventory.is_dir() { inventory.join(name) } else { inventory.with_file_name(name) };
        let entries = if directory.is_dir() { entries(&directory, problems) } else { BTreeMap::new() };
        Self { directory, entries, ignores_vaults, vaults: Vec::new() }
    }

    /// Reads the variables of one group or host, and adds their number to `held`.
    pub fn read(&mut self, owner: &str, held: &mut usize, problems: &mut Problems) -> Variables {
        let found = VARIABLE_ENDINGS.iter().find_map(|ending| self.entries.get(&format!("{owner}{ending}")));
        let Some(found) = found else { return Variables::default() };
        let holds_variables = |name: &str, path: &Path| match name.rfind('.') {
            None => !name.ends_with('~'),
            Some(dot) => !path.is_dir() && VARIABLE_ENDINGS.contains(&&name[dot..]),
        };
        let mut layers = Vec::new();
        for file in files_under(found, holds_variables, problems) {
            match self.read_file(&file, held) {
                Ok(variables) => layers.push(variables),
                Err(why) => problems.add(&file, format!("{why}; if it sets an address, that is not the one checked")),
            }
        }
        Variables::merged(layers)
    }

    fn read_file(&mut self, file: &Path, held: &mut usize) -> Result<Variables, String> {
        let text = read(file)?;
        if is_vault(&text) {
            self.vaults.push(file.to_owned());
            return Ok(Variables::default());
        }
        let root = yaml::parse_leniently(&text, file, YAML_LIMITS).map_err(|problem| problem.to_string())?;
        if root.entries().is_empty() && !root.items().is_empty() && root.content != Content::Map(Vec::new()) {
            return Err(format!("{}: expected keys with values, such as `ansible_host: 192.0.2.1`", root.place));
        }
        let variables = Variables::of(&root);
        *held = add_to_count(*held, variables.count())?;
        Ok(variables)
    }

    pub fn report_vaults(&self, problems: &mut Problems) {
        let Some(first) = self.vaults.first().filter(|_| !self.ignores_vaults) else { return };
        let which = match self.vaults.len() {
            1 => format!("{} is", first.display()),
            count => format!("{} and {} more are", first.display(), count - 1),
        };
        let advice = "if none is set there, write `ansible_ignore_vaults: true`";
        problems.add(
            &self.directory,
            format!("{which} encrypted, so an address that is set there is not the one checked; {advice}"),
        );
    }
}
