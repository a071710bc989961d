//! Reading the config file, and those that it includes.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::{Content, Node, Place, Problem, canonical, variables, yaml};
use crate::snap::advice_on_file;

const MAX_BYTES: usize = 1 << 20;
const MAX_INCLUDE_DEPTH: usize = 4;
const MAX_FILES: usize = 256;

/// It is read anew each time, so that an edit needs no restart.
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    path: Option<PathBuf>,
    /// One that was asked for must exist.
    is_named: bool,
    /// A pipe can be read only once.
    piped: Arc<OnceLock<Result<String, String>>>,
}

impl ConfigFile {
    pub fn new(named: Option<PathBuf>, default: Option<PathBuf>) -> Self {
        Self { is_named: named.is_some(), path: named.or(default), ..Self::default() }
    }

    /// `None` if there is no config.
    pub fn path(&self) -> Option<&Path> {
        // A closed directory of FleetMind's may well hold one. A closed home says nothing.
        let may_exist = |path: &Path| path.try_exists().unwrap_or_else(|_| path.parent().is_some_and(Path::is_dir));
        self.path.as_deref().filter(|path| self.is_named || may_exist(path))
    }

    /// A map, which may be empty.
    pub fn read(&self) -> Result<Node, Problem> {
        let Some(path) = self.path() else {
            return Ok(Node { place: Place::whole(Path::new("")), content: Content::Empty });
        };
        let is_pipe = path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
        let text = if is_pipe { self.piped.get_or_init(|| read_limited(path)).clone() } else { read_limited(path) };
        let text = text
            .map_err(|why| Place::whole(path).problem(why.replace(&path.display().to_string(), "the config file")))?;
        let root = Reading { bytes: 0, files: 0 }.tree(&text, path, 0)?;
        variables::require_small(&root)?;
        Ok(root)
    }
}

/// The text of a file that the config is made of or names. The error names the file.
pub fn read_limited(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {}: {error}{}", path.display(), advice_on_file(path, &error)))?
        > MAX_BYTES
    {
        return Err(format!("{} may be at most 1 MiB", path.display()));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// What has been read so far, so that includes cannot multiply the limits.
struct Reading {
    bytes: usize,
    files: usize,
}

impl Reading {
    fn tree(&mut self, text: &str, path: &Path, depth: usize) -> Result<Node, Problem> {
        let mut own = yaml::parse(&variables::hide_braces(text), path)?;
        if !matches!(own.content, Content::Empty | Content::Map(_)) {
            return Err(own.place.problem("expected keys with values, such as `port: 8765` or `checks:`"));
        }
        let Some(include) = own.get("include").cloned() else { return Ok(own) };
        variables::require_small(&include)?;
        if depth == MAX_INCLUDE_DEPTH {
            return Err(include.place.problem(format!("includes form a loop, or nest over {MAX_INCLUDE_DEPTH} deep")));
        }
        if let Content::Map(entries) = &mut own.content {
            entries.retain(|(key, _)| canonical(key) != "include");
        }
        let mut all = Node { place: own.place.clone(), content: Content::Empty };
        for item in include.items() {
            let name = item.text()?.ok_or_else(|| item.place.problem("`include` takes paths"))?;
            for path in files_at(&item.place.resolve(&name)).map_err(|why| item.place.problem(why))? {
                let text = read_limited(&path).map_err(|why| item.place.problem(why))?;
                (self.bytes, self.files) = (self.bytes + text.len(), self.files + 1);
                if self.bytes > MAX_BYTES || self.files > MAX_FILES {
                    return Err(item.place.problem(format!("includes may be at most 1 MiB, in {MAX_FILES} files")));
                }
                overlay(&mut all, self.tree(&text, &path, depth + 1)?, 2);
            }
        }
        overlay(&mut all, own, 2);
        Ok(all)
    }
}

/// The file, or a directory's YAML files in order of name.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, String> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let is_yaml = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "yml" || kind == "yaml");
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(is_yaml).collect();
    files.sort();
    Ok(files)
}

/// Maps are merged for `levels` levels, so a module that is written twice is taken whole from the later file.
fn overlay(base: &mut Node, over: Node, levels: usize) {
    match (&mut base.content, over.content) {
        (Content::Map(_), Content::Empty) if levels > 0 => {}
        (Content::Map(entries), Content::Map(more)) if levels > 0 => {
            let known: HashMap<_, _> = entries.iter().enumerate().map(|(at, (key, _))| (canonical(key), at)).collect();
            for (key, node) in more {
                match known.get(&canonical(&key)) {
                    Some(at) => overlay(&mut entries[*at].1, node, levels - 1),
                    None => entries.push((key, node)),
                }
            }
        }
        (_, content) => *base = Node { place: over.place, content },
    }
}
