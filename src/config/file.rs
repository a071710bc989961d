//! Reading the config file.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::include::IncludeReader;
use super::settle::read_after;
use super::{Content, Place, Problem, YamlNode, variables};
use crate::config::package::advice_on_file;
use crate::text;

pub(super) const MAX_MEBIBYTES: usize = 1;
const MAX_REMEMBERED_FILES: usize = 1024;
const MAX_REMEMBERED_PATHS: usize = 16_384;

/// The config file. It is read anew at each use, so that an edit needs no restart.
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    path: Option<PathBuf>,
    /// True if the user named this path, so that the file must exist. A file at the default path need not.
    is_named: bool,
    /// The text of a config that is a pipe. It is kept because a pipe can be read only once.
    piped: Arc<OnceLock<Result<String, String>>>,
    /// By path, the last text that was seen to be whole.
    settled: Arc<Mutex<HashMap<PathBuf, Arc<str>>>>,
    /// This file, those that it includes, and those that `${file:PATH}` names.
    paths_read: Arc<Mutex<BTreeSet<PathBuf>>>,
    /// By key, the daemon's settings that come from a flag, a variable or the snap, each written as a flag. They win
    /// over the file's.
    pub overrides: HashMap<String, Vec<OsString>>,
}

/// Which host a config is read for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Scope {
    #[default]
    ThisHost,
    /// Another host, which may have the variables and files that this one lacks.
    AnyHost,
}

pub struct Loaded {
    /// A map, which may be empty. Under `checks`, a module has an entry for each file that names it, earliest first.
    pub root: YamlNode,
    /// True if the file holds nothing, not even a comment. A failed write leaves a file like that.
    pub is_blank: bool,
    pub notes: Vec<Problem>,
}

impl ConfigFile {
    pub fn new(named: Option<PathBuf>, default: Option<PathBuf>) -> Self {
        Self { is_named: named.is_some(), path: named.or(default), ..Self::default() }
    }

    pub fn is_named(&self) -> bool {
        self.is_named
    }

    /// The file's path, or `None` if there is no config.
    pub fn path(&self) -> Option<&Path> {
        // If FleetMind's config directory exists but cannot be entered, it may hold a config. A home directory that
        // cannot be entered does not suggest one.
        let may_exist = |path: &Path| path.try_exists().unwrap_or_else(|_| path.parent().is_some_and(Path::is_dir));
        self.path.as_deref().filter(|path| self.is_named || may_exist(path))
    }

    pub fn read(&self) -> Result<YamlNode, Problem> {
        self.load(Scope::ThisHost).map(|loaded| loaded.root)
    }

    pub fn load(&self, scope: Scope) -> Result<Loaded, Problem> {
        let Some(path) = self.path() else {
            let place = Place::whole(self.path.as_deref().unwrap_or(Path::new("")));
            return Ok(Loaded {
                root: YamlNode { place, content: Content::Empty },
                is_blank: false,
                notes: Vec::new(),
            });
        };
        let is_pipe = path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
        let text = if is_pipe { self.piped.get_or_init(|| read_limited(path)).clone() } else { self.text_of(path) };
        let text = text
            .map_err(|why| Place::whole(path).problem(why.replace(&path.display().to_string(), "the config file")))?;
        let mut reader = IncludeReader::new(self, scope);
        let mut root = reader.tree(&text, path, 0)?;
        variables::require_small(&root)?;
        self.remember(variables::files_named(&root));
        if scope == Scope::AnyHost {
            root.forget_missing_variables(&mut reader.notes);
        }
        Ok(Loaded { root, is_blank: !is_pipe && text.trim().is_empty(), notes: reader.notes })
    }

    /// Every file that the config has been made of since this process started.
    pub fn paths_read(&self) -> Vec<PathBuf> {
        self.paths_read.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    fn remember(&self, paths: impl IntoIterator<Item = PathBuf>) {
        let mut known = self.paths_read.lock().unwrap_or_else(PoisonError::into_inner);
        let room = MAX_REMEMBERED_PATHS.saturating_sub(known.len());
        known.extend(paths.into_iter().take(room));
    }

    /// The text of this file or of one that it includes, once that file has stopped changing.
    pub(super) fn text_of(&self, path: &Path) -> Result<String, String> {
        self.remember([path.to_owned()]);
        let settled = || self.settled.lock().unwrap_or_else(PoisonError::into_inner);
        let known = settled().get(path).cloned();
        let text = read_after(path, known.as_deref().unwrap_or_default())?;
        let mut settled = settled();
        if settled.len() >= MAX_REMEMBERED_FILES
            || settled.values().map(|text| text.len()).sum::<usize>() > (4 * MAX_MEBIBYTES) << 20
        {
            settled.clear();
        }
        settled.insert(path.to_owned(), text.as_str().into());
        Ok(text)
    }
}

/// The text of a file that the config is made of or names. The error names the file.
pub fn read_limited(path: &Path) -> Result<String, String> {
    read_up_to(path, MAX_MEBIBYTES)
}

pub(super) fn read_up_to(path: &Path, max_mebibytes: usize) -> Result<String, String> {
    let (mut bytes, max_bytes) = (Vec::new(), max_mebibytes << 20);
    let length = File::open(path)
        .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}{}", path.display(), advice_on_file(path, &error)))?;
    if length > max_bytes {
        return Err(format!("{} may be at most {max_mebibytes} MiB", path.display()));
    }
    Ok(text::decode(&bytes).into_owned())
}
