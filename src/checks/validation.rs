//! Everything that is wrong with the config, found without running a check.

mod startup;

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::config::{self, Config, Labels};
use super::kit::Check;
use super::{TableQuery, expect};
use crate::config::conform::Review;
use crate::config::settings::FileSettings;
use crate::config::{ConfigFile, Loaded, Place, Problem, Scope, YamlNode, canonical};
use crate::text::suggest::excerpt;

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

/// Validates a config. It reads the files that the config names, and connects to nothing.
pub struct Validator {
    pub scope: Scope,
    pub daemon_user: DaemonUser,
    /// The node's, for `when`.
    pub labels: Labels,
    pub table_query: TableQuery,
}

impl Validator {
    pub fn validate(&self, file: &ConfigFile) -> Validation {
        let mut review = Review { scope: self.scope, ..Review::default() };
        let load_error = self.examine(file, &mut review).err();
        review.problems.extend(load_error.clone());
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
            load_error: load_error.map(|problem| problem.to_string()),
        }
    }

    fn examine(&self, file: &ConfigFile, review: &mut Review) -> Result<(), Problem> {
        let Loaded { root, is_blank, notes } = file.load(self.scope)?;
        let root = config::with_expectations_as_targets(root);
        let for_others = (self.scope == Scope::ThisHost && config::uses_when(&root)).then(|| root.clone());
        let (root, _) = config::for_node(root, (self.scope == Scope::ThisHost).then_some(&self.labels), review)?;
        review.notes.extend(notes);
        if is_blank {
            review.notes.push(Place::whole(&root.place.file).problem("it is empty, which is a WARN finding"));
        }
        let daemon_settings = FileSettings::read(&root);
        if file.path().is_some() {
            review.problems.extend(startup::find(file, &root, &daemon_settings, review.scope, self.daemon_user));
        }
        review.problems.extend(daemon_settings.unresolved.into_iter().chain(daemon_settings.problems));
        self.examine_checks(&root, review);

        // One config serves a whole fleet, so a mistake in what is meant for other nodes is a problem here too.
        if let Some(mut root) = for_others {
            let mut elsewhere = Review { scope: Scope::AnyHost, ..Review::default() };
            root.forget_missing_variables(&mut elsewhere.notes);
            self.examine_checks(&config::for_node(root, None, &mut elsewhere)?.0, &mut elsewhere);
            review.problems.extend(elsewhere.problems);
        }
        Ok(())
    }

    fn examine_checks(&self, root: &YamlNode, review: &mut Review) {
        let config = Config::read(root, review);
        review.problems.extend(config.minor_problems);
        let unscheduled =
            config.modules.iter().filter(|module| module.interval.is_none()).map(|module| module.about.name);
        if let Some(names) = Some(unscheduled.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty()) {
            let text = format!("these modules have no schedule, so they alert on nothing until someone asks: {names}");
            review.notes.push(Place::whole(&root.place.file).problem(text));
        }
        let places = places_of_expectations(root);
        for module in &config.modules {
            for (check, place) in module.blocks.iter().filter_map(|(check, place)| Some((check, place.as_ref()?))) {
                match check {
                    Check::Service(service) if review.scope == Scope::ThisHost => {
                        let note = |text| place.problem(format!("{}: {text}", module.about.name));
                        review.notes.extend(service.advice().into_iter().map(note));
                    }
                    Check::Expect(expectations) => {
                        for expectation in &expectations.targets {
                            let place = places.get(&expectation.name).copied().unwrap_or(place);
                            let problem =
                                |why| place.problem(format!("the expectation `{}`: {why}", excerpt(&expectation.name)));
                            review.problems.extend(expectation.problem(self.table_query).map(problem));
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Where each expectation stands, by its name.
fn places_of_expectations(root: &YamlNode) -> HashMap<String, &Place> {
    let blocks = root.get("checks").map_or(&[][..], YamlNode::entries).iter();
    let lists =
        blocks.filter(|(name, _)| canonical(name) == expect::ABOUT.name).filter_map(|(_, block)| block.get("targets"));
    lists.flat_map(YamlNode::items).filter_map(|item| Some((item.get("name")?.text().ok()??, &item.place))).collect()
}
