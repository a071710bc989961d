//! Everything that is wrong with the config, found without running a check.

mod startup;

use schemars::JsonSchema;
use serde::Serialize;

use super::config::{self, Config};
use super::kit::Check;
use crate::config::conform::Review;
use crate::config::settings::FileSettings;
use crate::config::{ConfigFile, Loaded, Place, Problem, Scope};

const MAX_PROBLEMS: usize = 20;

#[derive(Serialize, JsonSchema)]
pub struct Validation {
    /// False if there is any problem. Notes do not count.
    pub valid: bool,
    /// Absent if there is no config file, and the host modules run with their defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// The first 20.
    pub problems: Vec<Problem>,
    pub problem_count: usize,
    /// Advice; the first 20.
    pub notes: Vec<Problem>,
    /// Why the file could not be read at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_error: Option<String>,
}

/// The user who would start the daemon.
#[derive(Clone, Copy, PartialEq)]
pub enum DaemonUser {
    ThisUser,
    /// This process has given up privileges, so what it may not do says nothing about a daemon's start.
    Unknown,
}

/// Validates the config. It reads the files that the config names, and connects to nothing.
pub fn validate(file: &ConfigFile, scope: Scope, daemon_user: DaemonUser) -> Validation {
    let (mut review, loaded) = (Review { scope, ..Review::default() }, config::tree(file, scope));
    match &loaded {
        Err(problem) => review.problems.push(problem.clone()),
        Ok(loaded) => examine(file, loaded, daemon_user, &mut review),
    }
    review.sort();
    let Review { mut problems, mut notes, .. } = review;
    let problem_count = problems.len();
    problems.truncate(MAX_PROBLEMS);
    notes.truncate(MAX_PROBLEMS);
    Validation {
        valid: problem_count == 0,
        config: file.path().map(|path| path.display().to_string()),
        problems,
        problem_count,
        notes,
        load_error: loaded.err().map(|problem| problem.to_string()),
    }
}

fn examine(file: &ConfigFile, Loaded { root, is_blank, notes }: &Loaded, daemon_user: DaemonUser, review: &mut Review) {
    review.notes.extend(notes.iter().cloned());
    if *is_blank {
        review.notes.push(Place::whole(&root.place.file).problem("it is empty, which is a WARN finding"));
    }
    let daemon_settings = FileSettings::read(root);
    if file.path().is_some() {
        review.problems.extend(startup::find(file, root, &daemon_settings, review.scope, daemon_user));
    }
    review.problems.extend(daemon_settings.unresolved.into_iter().chain(daemon_settings.problems));

    let config = Config::read(root, review);
    review.problems.extend(config.misspelt);
    for configured in config.checks.into_iter().filter(|_| review.scope == Scope::ThisHost) {
        if let (Check::Service(service), Some(place)) = (configured.check, configured.place) {
            let note = |text| place.problem(format!("{}: {text}", configured.name));
            review.notes.extend(service.advice().into_iter().map(note));
        }
    }
}
