//! The config's `files`, which widens or narrows the readable set.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::config::{Content, Problem, YamlNode, canonical};

pub const KEY: &str = "files";
const MAX_GLOBS: usize = 256;
const MAX_GLOB_BYTES: usize = 1024;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

#[derive(Clone, Debug, PartialEq)]
pub struct FileRules {
    pub is_enabled: bool,
    pub allow: PathGlobs,
    pub deny: PathGlobs,
}

impl Default for FileRules {
    fn default() -> Self {
        Self { is_enabled: true, allow: PathGlobs::default(), deny: PathGlobs::default() }
    }
}

impl FileRules {
    /// Reads the value of the `files` key.
    pub fn read(section: &YamlNode) -> Result<Self, Problem> {
        if matches!(section.content, Content::Text(_) | Content::List(_)) {
            return Err(section.place.problem("`files` takes the keys `enabled`, `allow` and `deny`"));
        }
        let (mut rules, mut seen) = (Self::default(), Vec::new());
        for (written, node) in section.entries().iter().filter(|(_, node)| node.content != Content::Unknown) {
            let key = canonical(written);
            match key.as_str() {
                _ if seen.contains(&key) => return Err(node.place.problem(format!("`files.{key}` is set twice"))),
                "enabled" => rules.is_enabled = switch(node)?,
                "allow" => rules.allow = PathGlobs::read(&key, node)?,
                "deny" => rules.deny = PathGlobs::read(&key, node)?,
                _ => return Err(node.place.unknown("key", written, ["enabled", "allow", "deny"])),
            }
            seen.push(key);
        }
        Ok(rules)
    }
}

/// An empty value is an error, since a variable that came out empty must not turn reading on.
fn switch(node: &YamlNode) -> Result<bool, Problem> {
    match node.text()?.unwrap_or_default().trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(node.place.problem("`files.enabled` takes true or false")),
    }
}

/// In these, `*` stays within one name and `**` crosses directories. A path with no wildcard covers all below it.
#[derive(Clone, Debug, Default)]
pub struct PathGlobs {
    texts: Vec<String>,
    /// Each glob's directories up to its first wildcard, or all of it if it has none.
    fixed_starts: Vec<PathBuf>,
    set: GlobSet,
}

impl PartialEq for PathGlobs {
    fn eq(&self, other: &Self) -> bool {
        self.texts == other.texts
    }
}

impl PathGlobs {
    fn read(key: &str, list: &YamlNode) -> Result<Self, Problem> {
        let mut texts = Vec::new();
        for (index, item) in list.items().iter().enumerate().filter(|(_, item)| item.content != Content::Unknown) {
            let wrong = |why: &str| item.place.problem(format!("`files.{key}`, item {}: {why}", index + 1));
            if texts.len() == MAX_GLOBS {
                return Err(wrong(&format!("there may be at most {MAX_GLOBS}; join some with {{a,b}}")));
            }
            let text = item.text()?.ok_or_else(|| wrong("write a path or a glob, in single quotes"))?;
            Self::new(&[&text]).map_err(|why| wrong(&why))?;
            texts.push(text);
        }
        Self::new(&texts).map_err(|why| list.place.problem(format!("`files.{key}`: {why}")))
    }

    pub fn new(texts: &[impl AsRef<str>]) -> Result<Self, String> {
        let (mut globs, mut set) = (Self::default(), GlobSetBuilder::new());
        for text in texts.iter().map(|text| text.as_ref().trim()) {
            if text.len() > MAX_GLOB_BYTES {
                return Err(format!("it may be at most {MAX_GLOB_BYTES} bytes long"));
            }
            if !text.starts_with('/') && !text.starts_with("**/") {
                return Err("it must start with /, or with **/ for any directory".into());
            }
            if text.contains("//") || text.split('/').any(|name| name == "." || name == "..") {
                return Err("it would match nothing, since a resolved path has no `.`, `..` or `//`".into());
            }
            let name = text.trim_end_matches('/');
            let covers_all_below = name != text || !text.contains(WILDCARDS);
            for glob in [name.to_owned()].into_iter().chain(covers_all_below.then(|| format!("{name}/**"))) {
                let glob = GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).build();
                set.add(glob.map_err(|error| format!("not a glob: {}", error.kind()))?);
            }
            let fixed = Path::new(text).iter().take_while(|name| !name.to_string_lossy().contains(WILDCARDS));
            globs.fixed_starts.push(fixed.collect());
            globs.texts.push(text.to_owned());
        }
        Ok(Self { set: set.build().map_err(|_| "the globs are too complex")?, ..globs })
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.set.is_match(path)
    }

    /// Whether a glob matches the path, or a directory above it.
    pub fn matches_or_is_above(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.matches(path))
    }

    pub fn fixed_starts(&self) -> impl Iterator<Item = &Path> {
        self.fixed_starts.iter().map(PathBuf::as_path).filter(|start| start.is_absolute())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_a_name_and_a_directory_covers_all_below() {
        for (glob, path, is_match) in [
            ("/opt/a/*.yml", "/opt/a/b.yml", true),
            ("/opt/a/*.yml", "/opt/a/b/c.yml", false),
            ("/opt/a/*.yml", "/opt/A/b.yml", false),
            ("/opt/*/conf/", "/opt/a/conf/b/c", true),
            ("/opt/a", "/opt/a/b/c", true),
            ("/opt/a", "/opt/ab", false),
            ("/", "/opt/a", true),
            ("**/*.{ini,yml}", "/opt/a/.b.ini", true),
        ] {
            assert_eq!(PathGlobs::new(&[glob]).unwrap().matches(Path::new(path)), is_match, "{glob} {path}");
        }
    }
}
