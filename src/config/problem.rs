//! What is wrong with a config file, and where.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use crate::text::{redact, suggest};

/// A file and, where it is known, a line in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub file: Arc<Path>,
    pub line: Option<u64>,
}

impl Place {
    pub fn whole(file: &Path) -> Self {
        Self { file: file.into(), line: None }
    }

    /// Resolves a path that is written at this place. A relative one starts from this file's directory.
    pub fn resolve(&self, path: &str) -> PathBuf {
        // A config that comes from a pipe has no directory of its own, so its paths start from the working directory.
        let is_real = |directory: &&Path| !["/dev", "/dev/fd", "/proc/self/fd"].map(Path::new).contains(directory);
        self.file.parent().filter(is_real).unwrap_or(Path::new("")).join(path)
    }

    /// The message must hold no value from the file: any of them may be a secret.
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { file: self.file.display().to_string(), line: self.line, message: message.into(), suggestion: None }
    }

    pub fn unknown<'a>(&self, noun: &str, given: &str, valid: impl IntoIterator<Item = &'a str> + Clone) -> Problem {
        // A DSN that was put on a line of its own can parse as a key.
        let is_name = given.chars().all(|c| c.is_alphanumeric() || "_-. ".contains(c));
        let shown = if is_name { given } else { redact::REDACTED };
        let suggestion = suggest::nearest(given, valid.clone(), 1).pop().map(str::to_owned);
        Problem { suggestion, ..self.problem(suggest::unknown(noun, shown, valid)) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, " line {line}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Problem {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    pub message: String,
    /// The name that was probably meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Place { file: Path::new(&self.file).into(), line: self.line }, self.message)
    }
}

impl std::error::Error for Problem {}
