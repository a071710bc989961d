//! Joining a config file with those that it includes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{ConfigFile, Content, Problem, Scope, YamlNode, canonical, variables, yaml};

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 4;
const MAX_FILES: usize = 256;
/// Lists of rules, outside `checks`, that every file adds to. A later file's come first, since the first rule wins.
const RULE_LISTS: [&str; 6] = ["runbooks", "maintenance", "depends_on", "redact.patterns", "files.allow", "files.deny"];

/// Reads a file with all that it includes. It counts bytes, values and files across them, so that includes cannot
/// multiply the limits.
pub(super) struct IncludeReader<'a> {
    file: &'a ConfigFile,
    scope: Scope,
    bytes: usize,
    files: usize,
    allowance: yaml::Allowance,
    pub notes: Vec<Problem>,
}

impl<'a> IncludeReader<'a> {
    pub fn new(file: &'a ConfigFile, scope: Scope) -> Self {
        Self { file, scope, bytes: 0, files: 0, allowance: yaml::Allowance::default(), notes: Vec::new() }
    }

    /// Parses one file's text, and lays it over the files that it includes.
    pub fn tree(&mut self, text: &str, path: &Path, depth: usize) -> Result<YamlNode, Problem> {
        let mut own = yaml::parse_within(&variables::hide_braces(text), path, &mut self.allowance)?;
        if !matches!(own.content, Content::Empty | Content::Map(_)) {
            return Err(own.place.problem("expected keys with values, such as `port: 8765` or `checks:`"));
        }
        let Some(mut include) = own.get("include").cloned() else { return Ok(own) };
        variables::require_small(&include)?;
        if depth == MAX_DEPTH {
            return Err(include.place.problem(format!("includes form a loop, or nest over {MAX_DEPTH} deep")));
        }
        if let Content::Map(entries) = &mut own.content {
            entries.retain(|(key, _)| canonical(key) != "include");
        }
        if self.scope == Scope::AnyHost {
            include.forget_missing_variables(&mut self.notes);
        }
        let mut all = YamlNode { place: own.place.clone(), content: Content::Empty };
        for item in include.items().iter().filter(|item| item.content != Content::Unknown) {
            let name = item.text()?.ok_or_else(|| item.place.problem("`include` takes paths"))?;
            let named = item.place.resolve(&name);
            if self.scope == Scope::AnyHost && !named.exists() {
                self.notes.push(item.place.problem(format!("not checked: {} is not on this host", named.display())));
                continue;
            }
            let paths = files_at(&named).map_err(|why| item.place.problem(why))?;
            let too_much = || item.place.problem(format!("includes may be at most 1 MiB, in {MAX_FILES} files"));
            // A directory with no YAML file counts as one, since it was listed all the same.
            self.files += paths.len().max(1);
            if self.files > MAX_FILES {
                return Err(too_much());
            }
            for path in paths {
                let text = self.file.text_of(&path).map_err(|why| item.place.problem(why))?;
                self.bytes += text.len();
                if self.bytes > MAX_BYTES {
                    return Err(too_much());
                }
                let included = self.tree(&text, &path, depth + 1)?;
                self.overlay("", &mut all, included);
            }
        }
        let place = own.place.clone();
        self.overlay("", &mut all, own);
        Ok(YamlNode { place, ..all })
    }

    /// Lays a later file's value of `key` over an earlier one's. A nested key is written with dots, as
    /// `redact.patterns` is.
    fn overlay(&mut self, key: &str, base: &mut YamlNode, over: YamlNode) {
        if RULE_LISTS.contains(&key) {
            base.content = Content::List([over.items(), base.items()].concat());
            return;
        }
        match (&mut base.content, over.content) {
            (Content::Map(_), Content::Empty) => {}
            // Each file's block for a module is kept, since only the module knows which of its keys are lists.
            (Content::Map(blocks), Content::Map(more)) if key == "checks" => {
                let known: HashSet<_> = blocks.iter().map(|(_, block)| block.place.file.clone()).collect();
                blocks.extend(more.into_iter().filter(|(_, block)| !known.contains(&block.place.file)));
            }
            (Content::Map(entries), Content::Map(more)) => {
                let known: HashMap<_, _> =
                    entries.iter().enumerate().map(|(at, (key, _))| (canonical(key), at)).collect();
                for (written, node) in more {
                    let inner = canonical(&written);
                    let path = if key.is_empty() { inner.clone() } else { format!("{key}.{inner}") };
                    match known.get(&inner) {
                        Some(at) => self.overlay(&path, &mut entries[*at].1, node),
                        None => entries.push((written, node)),
                    }
                }
            }
            (earlier, content) => {
                let is_lost = matches!(earlier, Content::List(_) | Content::Map(_)) && *earlier != content;
                if is_lost && !key.starts_with("x_") {
                    self.notes
                        .push(over.place.problem(format!("this takes the place of all that is at {}", base.place)));
                }
                *base = YamlNode { place: over.place, content };
            }
        }
    }
}

/// The file, or a directory's YAML files in order of name.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, String> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    files.retain(|path| {
        let is_yaml = |kind: &OsStr| kind.eq_ignore_ascii_case("yml") || kind.eq_ignore_ascii_case("yaml");
        // Editors and copying tools leave such files beside the real one: `.#a.yml`, `._a.yml`, `~$a.yml`.
        let is_left_over = |name: &OsStr| matches!(name.as_encoded_bytes(), [b'.' | b'#' | b'~', ..]);
        // A link that leads nowhere stays, since it stands for checks that are missing.
        let is_no_file = || path.metadata().is_ok_and(|found| !found.is_file());
        path.extension().is_some_and(is_yaml) && !path.file_name().is_some_and(is_left_over) && !is_no_file()
    });
    files.sort();
    Ok(files)
}
